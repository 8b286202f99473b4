//! Reads and writes syntax elements. The methods are named after the standards' descriptors: `u(n)`
//! is an unsigned number of n bits, and `ue(v)` and `se(v)` are unsigned and signed Exp-Golomb codes.

use std::io::BufRead;
use std::marker::PhantomData;

use bitstream_io::{BigEndian, BitWrite};
use h264_reader::rbsp::{self, BitRead, ByteReader};

/// Reads a NAL unit and removes its emulation prevention bytes. Every method gives `None` past the end.
pub struct BitReader<'a, R: BufRead + Clone = ByteReader<&'a [u8]>>(
    rbsp::BitReader<R>,
    PhantomData<&'a [u8]>,
);

impl<'a> BitReader<'a> {
    /// `payload` is the NAL unit without its header.
    pub fn new(payload: &'a [u8]) -> Self {
        Self(
            rbsp::BitReader::new(ByteReader::without_skip(payload)),
            PhantomData,
        )
    }
}

impl<'a> BitReader<'a, &'a [u8]> {
    /// For bytes from which the emulation prevention has been removed already.
    pub fn unescaped(bytes: &'a [u8]) -> Self {
        Self(rbsp::BitReader::new(bytes), PhantomData)
    }

    /// The bytes after the one that is being read.
    pub fn rest(&mut self) -> Option<&'a [u8]> {
        while !self.0.byte_aligned() {
            self.flag()?;
        }
        self.0.reader().copied()
    }
}

impl<R: BufRead + Clone> BitReader<'_, R> {
    pub fn flag(&mut self) -> Option<bool> {
        self.0.read_bit("flag").ok()
    }

    pub fn u(&mut self, bits: u32) -> Option<u32> {
        self.0.read_var(bits, "u(n)").ok()
    }

    pub fn skip(&mut self, bits: u32) -> Option<()> {
        self.0.skip(bits, "skipped").ok()
    }

    pub fn ue(&mut self) -> Option<u32> {
        self.0.read_ue("ue(v)").ok()
    }

    pub fn ue_up_to(&mut self, limit: u32) -> Option<u32> {
        self.ue().filter(|&value| value <= limit)
    }

    /// Skips `count` Exp-Golomb codes, signed or not.
    pub fn skip_golombs(&mut self, count: u32) -> Option<()> {
        (0..count).try_for_each(|_| self.ue().map(drop))
    }
}

/// Writes a NAL unit's payload before emulation prevention, which the standards call its RBSP.
pub struct BitWriter {
    writer: bitstream_io::BitWriter<Vec<u8>, BigEndian>,
    bit_count: u32,
}

impl BitWriter {
    pub fn new() -> Self {
        Self {
            writer: bitstream_io::BitWriter::new(Vec::new()),
            bit_count: 0,
        }
    }

    pub fn u(&mut self, bits: u32, value: impl Into<u32>) -> &mut Self {
        let written = self.writer.write_var(bits, value.into());
        written.expect("the value fits its syntax element");
        self.bit_count += bits;
        self
    }

    pub fn flag(&mut self, set: bool) -> &mut Self {
        self.u(1, set)
    }

    pub fn ue(&mut self, value: u32) -> &mut Self {
        let zeros = (value + 1).ilog2();
        self.u(zeros, 0u8).u(zeros + 1, value + 1)
    }

    pub fn se(&mut self, value: i32) -> &mut Self {
        self.ue(2 * value.unsigned_abs() - u32::from(value > 0))
    }

    pub fn bit_count(&self) -> u32 {
        self.bit_count
    }

    /// Fills the last byte with zeros.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.u(self.bit_count.wrapping_neg() % 8, 0u8);
        self.writer.into_writer()
    }
}
