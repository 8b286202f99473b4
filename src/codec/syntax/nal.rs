//! Finding NAL units in either framing, and reading their bits.

use h264_reader::rbsp::{BitRead, BitReader, ByteReader};

pub const START_CODE: [u8; 4] = [0, 0, 0, 1];

/// Where each three-byte start code begins.
pub fn start_codes(data: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(data, &START_CODE[1..])
}

/// The NAL units of an Annex B byte stream.
pub fn split_byte_stream(data: &[u8]) -> Vec<&[u8]> {
    let mut bounds: Vec<_> = start_codes(data).collect();
    bounds.push(data.len());
    let units = bounds.windows(2).filter_map(|pair| {
        let padded = &data[pair[0] + 3..pair[1]];
        let last = padded.iter().rposition(|&byte| byte != 0)?;
        Some(&padded[..=last])
    });
    units.collect()
}

/// The NAL units of a sample in which each follows its length, and whether all of it was there.
pub fn split_sample(mut data: &[u8], length_size: usize) -> (Vec<&[u8]>, bool) {
    let mut units = Vec::new();
    while let Some((length, rest)) = data.split_at_checked(length_size) {
        let length = length
            .iter()
            .fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (unit, rest) = rest.split_at(length.min(rest.len()));
        if !unit.is_empty() {
            units.push(unit);
        }
        if unit.len() < length {
            return (units, false);
        }
        data = rest;
    }
    (units, true)
}

/// Reads the syntax elements of a NAL unit. Every method gives `None` past the end.
pub struct Bits<'a>(BitReader<ByteReader<&'a [u8]>>);

impl<'a> Bits<'a> {
    /// `payload` is the NAL unit without its header.
    pub fn new(payload: &'a [u8]) -> Self {
        Self(BitReader::new(ByteReader::without_skip(payload)))
    }

    pub fn flag(&mut self) -> Option<bool> {
        self.0.read_bit("flag").ok()
    }

    pub fn unsigned(&mut self, bits: u32) -> Option<u32> {
        self.0.read_var(bits, "u(n)").ok()
    }

    pub fn skip(&mut self, bits: u32) -> Option<()> {
        self.0.skip(bits, "skipped").ok()
    }

    pub fn golomb(&mut self) -> Option<u32> {
        self.0.read_ue("ue(v)").ok()
    }

    pub fn golomb_up_to(&mut self, limit: u32) -> Option<u32> {
        self.golomb().filter(|&value| value <= limit)
    }

    /// Skips exponential-Golomb codes, signed or not.
    pub fn skip_golombs(&mut self, count: u32) -> Option<()> {
        (0..count).try_for_each(|_| self.golomb().map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_stream_padding_and_empty_units_are_dropped() {
        let data = [9, 0, 0, 0, 1, 7, 7, 0, 0, 0, 0, 1, 0, 0, 1, 8];
        assert_eq!(split_byte_stream(&data), [&[7, 7][..], &[8]]);
    }

    #[test]
    fn a_cut_sample_keeps_what_is_there() {
        let (units, whole) = split_sample(&[0, 1, 7, 0, 9, 8, 8], 2);
        assert_eq!(units, [&[7][..], &[8, 8]]);
        assert!(!whole);
    }
}
