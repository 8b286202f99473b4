//! The entropy stage: from a picture's syntax elements in GPU memory to its slice data in host memory.

pub mod cabac;
mod cavlc;
mod context_tables;
pub mod contexts;

use super::kernels::{CodedPicture, Geometry};
use crate::codec::encode::pool::arrange;
use crate::driver::cuda::Stream;
use crate::error::Result;

/// CABAC's contexts for 4:2:0.
pub const CONTEXTS: usize = 460;

/// A coded picture.
pub struct SliceData<'a> {
    /// The first macroblock and the data of each slice, with its trailing bits and without emulation
    /// prevention. CAVLC's data starts with zeros where the last bits of the slice header go.
    pub slices: Vec<(u32, &'a [u8])>,
    /// All of CABAC's bins, or 0 for CAVLC.
    pub bins: u64,
    /// How many bins of 0 and of 1 each ctxIdx coded. Terminating bins are not counted here.
    pub counts: Option<&'a [[u32; 2]; CONTEXTS]>,
}

/// Codes one picture at a time, in memory of its own.
pub trait EntropyCoder: Send {
    /// Queues the coding of a picture. `header_bits` is the length of a slice header without
    /// `first_mb_in_slice`. CABAC does not need it, because its data starts at a byte boundary.
    ///
    /// # Safety
    /// The picture must have the coder's geometry and valid syntax elements, and its buffers must stay
    /// unchanged until it has been read. An earlier `write` must have finished, or be on the same stream.
    unsafe fn write(
        &mut self,
        stream: &Stream,
        picture: &CodedPicture,
        header_bits: u32,
        cabac_init_idc: u8,
    ) -> Result<()>;

    /// The result of the latest `write`. If it did not fit, this takes more memory, codes the picture again
    /// on `stream` and waits for that.
    ///
    /// # Safety
    /// The GPU must have finished that `write`, and the picture's buffers must be unchanged.
    unsafe fn read(&mut self, stream: &Stream) -> Result<SliceData<'_>>;
}

/// Loads the kernels of one entropy coder. Any stream may use it when this returns.
pub fn open(stream: &Stream, geometry: Geometry, cabac: bool) -> Result<Box<dyn EntropyCoder>> {
    if cabac {
        Ok(Box::new(cabac::Cabac::new(stream, geometry)?))
    } else {
        Ok(Box::new(cavlc::Cavlc::new(stream, geometry)?))
    }
}

/// How many `cabac_zero_word`s a picture needs, so that it has no more bins for each byte than 7.4.2.10
/// allows (9.3.4.6). `nal_bytes` is the size of its slices' NAL units, to which each word adds three.
pub fn cabac_zero_words(bins: u64, nal_bytes: usize, macroblocks: u32) -> usize {
    const RAW_MACROBLOCK_BITS: u64 = 384 * 8;
    let excess = (32 * bins).saturating_sub(RAW_MACROBLOCK_BITS * u64::from(macroblocks));
    let needed = (3 * excess).div_ceil(1024) as usize;
    needed.saturating_sub(nal_bytes).div_ceil(3)
}

#[cfg(test)]
mod tests {
    use super::cabac_zero_words;

    #[test]
    fn zero_words_are_the_fewest_that_keep_the_limit_on_bins() {
        for (bytes, macroblocks) in [(7, 1), (1000, 99), (50_000, 8160)] {
            // 7.4.2.10, times three: 32/3 bins for each byte, and 96 for each macroblock.
            let allowed = |bins: u64, words: usize| {
                3 * bins <= 32 * (bytes + 3 * words) as u64 + 3 * 96 * u64::from(macroblocks)
            };
            for bins in (0..400).chain((400..3_000_000).step_by(997)) {
                let words = cabac_zero_words(bins, bytes, macroblocks);
                assert!(allowed(bins, words), "{bins} bins");
                assert!(words == 0 || !allowed(bins, words - 1), "{bins} bins");
            }
        }
    }
}
