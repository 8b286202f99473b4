//! The uncompressed header of a frame (section 6.2), and the sizes of the parts after it.

use crate::codec::syntax::bits::BitReader;
use crate::codec::syntax::{Chroma, MAX_SIDE, Signal};

const FRAME_MARKER: u32 = 2;
const SYNC_CODE: u32 = 0x49_83_42;
const CS_RGB: u32 = 7;
/// The primaries and the matrix of each `color_space`, in the code points of ITU-T H.273.
const COLOR_SPACES: [[u8; 2]; 8] = [
    [2, 2],
    [2, 5],
    [1, 1],
    [6, 6],
    [7, 7],
    [9, 9],
    [2, 2],
    [1, 0],
];
const UNSPECIFIED: u8 = 2;
/// The length of each segmentation feature's value, with its sign.
const FEATURE_BITS: [u32; 4] = [9, 7, 2, 0];

type Bits<'a> = BitReader<'a, &'a [u8]>;
pub type Size = (u32, u32);

#[derive(Debug, Clone, Copy)]
pub struct ColorConfig {
    pub depth: u32,
    pub chroma: Chroma,
    pub signal: Signal,
}

pub enum Header {
    /// `show_existing_frame`, with the slot and the length of the header, which is all there is to it.
    ShowExisting { slot: usize, bytes: usize },
    Coded {
        /// Present in a key frame.
        key: Option<ColorConfig>,
        size: Size,
        shown: bool,
        /// `refresh_frame_flags`.
        refreshes: u8,
    },
}

/// `slots` has the size of each reference frame. It gives `None` for a frame that is damaged or cut short.
pub fn read(frame: &[u8], slots: &[Size; super::SLOTS]) -> Option<Header> {
    let bits = &mut Bits::unescaped(frame);
    expect(bits, 2, FRAME_MARKER)?;
    let profile = bits.u(1)? | bits.u(1)? << 1;
    if profile == 3 {
        expect(bits, 1, 0)?;
    }
    if bits.flag()? {
        let (slot, bytes) = (bits.u(3)? as usize, 1 + usize::from(profile == 3));
        return Some(Header::ShowExisting { slot, bytes });
    }
    let (is_key, shown, error_resilient) = (!bits.flag()?, bits.flag()?, bits.flag()?);
    let (mut key, mut refreshes) = (None, u8::MAX);
    let size = if is_key {
        expect(bits, 24, SYNC_CODE)?;
        key = Some(color_config(bits, profile)?);
        frame_size(bits, None)?
    } else {
        let intra_only = !shown && bits.flag()?;
        bits.skip(if error_resilient { 0 } else { 2 })?;
        if intra_only {
            expect(bits, 24, SYNC_CODE)?;
            if profile > 0 {
                color_config(bits, profile)?;
            }
        }
        refreshes = bits.u(8)? as u8;
        match intra_only {
            true => frame_size(bits, None)?,
            false => inter_frame_size(bits, slots)?,
        }
    };
    bits.skip(if error_resilient { 2 } else { 4 })?;
    skip_loop_filter_and_quantizers(bits)?;
    skip_segmentation(bits)?;
    let tiles = tile_count(bits, size.0)?;
    let compressed_header = bits.u(16).filter(|&bytes| bytes > 0)? as usize;
    check_tiles(bits.rest()?.get(compressed_header..)?, tiles)?;
    Some(Header::Coded {
        key,
        size,
        shown,
        refreshes,
    })
}

fn expect(bits: &mut Bits, length: u32, value: u32) -> Option<()> {
    (bits.u(length)? == value).then_some(())
}

/// Skips a flag, and `length` bits more if it is set.
fn skip_optional(bits: &mut Bits, length: u32) -> Option<()> {
    let is_present = bits.flag()?;
    bits.skip(if is_present { length } else { 0 })
}

fn color_config(bits: &mut Bits, profile: u32) -> Option<ColorConfig> {
    let depth = if profile >= 2 { 10 + 2 * bits.u(1)? } else { 8 };
    let space = bits.u(3)?;
    let full_range = space == CS_RGB || bits.flag()?;
    let chroma = match (profile % 2, space) {
        (0, CS_RGB) => return None,
        (0, _) => Chroma::Yuv420,
        (_, CS_RGB) => expect(bits, 1, 0).map(|()| Chroma::Yuv444)?,
        // The last bit is reserved. GStreamer has no format for 4:4:0.
        _ => match bits.u(3)? {
            0b000 => Chroma::Yuv444,
            0b100 => Chroma::Yuv422,
            _ => return None,
        },
    };
    let [primaries, matrix] = COLOR_SPACES[space as usize];
    let signal = Signal::new(full_range, Some([primaries, UNSPECIFIED, matrix]));
    Some(ColorConfig {
        depth,
        chroma,
        signal,
    })
}

/// Reads the size unless it is `known`, and skips the render size, which libvpx ignores too.
fn frame_size(bits: &mut Bits, known: Option<Size>) -> Option<Size> {
    let size = known.or_else(|| Some((bits.u(16)? + 1, bits.u(16)? + 1)))?;
    skip_optional(bits, 32)?;
    (size.0.min(size.1) > 0 && size.0.max(size.1) <= MAX_SIDE).then_some(size)
}

/// From the references up to the interpolation filter.
fn inter_frame_size(bits: &mut Bits, slots: &[Size; super::SLOTS]) -> Option<Size> {
    let mut reference = || Some(slots[bits.u(4)? as usize >> 1]);
    let references = [reference()?, reference()?, reference()?];
    let mut known = None;
    for size in references {
        if bits.flag()? {
            known = Some(size);
            break;
        }
    }
    let size = frame_size(bits, known)?;
    bits.skip(1)?;
    let is_switchable = bits.flag()?;
    bits.skip(if is_switchable { 0 } else { 2 })?;
    // Section 7.2 limits the scaling.
    let scales = |own: u32, other: u32| 2 * own >= other && own <= 16 * other;
    let is_usable = |other: &Size| scales(size.0, other.0) && scales(size.1, other.1);
    references.iter().any(is_usable).then_some(size)
}

fn skip_loop_filter_and_quantizers(bits: &mut Bits) -> Option<()> {
    bits.skip(6 + 3)?;
    let has_deltas = bits.flag()?;
    if has_deltas && bits.flag()? {
        (0..4 + 2).try_for_each(|_| skip_optional(bits, 7))?;
    }
    bits.skip(8)?;
    (0..3).try_for_each(|_| skip_optional(bits, 5))
}

fn skip_segmentation(bits: &mut Bits) -> Option<()> {
    if !bits.flag()? {
        return Some(());
    }
    if bits.flag()? {
        (0..7).try_for_each(|_| skip_optional(bits, 8))?;
        let prediction_probabilities = 3 * bits.u(1)?;
        (0..prediction_probabilities).try_for_each(|_| skip_optional(bits, 8))?;
    }
    if bits.flag()? {
        bits.skip(1)?;
        for length in [FEATURE_BITS; 8].into_iter().flatten() {
            skip_optional(bits, length)?;
        }
    }
    Some(())
}

/// Section 6.2.14. A tile is 4 to 64 superblocks wide.
fn tile_count(bits: &mut Bits, width: u32) -> Option<u32> {
    let superblocks = width.div_ceil(64);
    let mut columns_log2 = superblocks.div_ceil(64).next_power_of_two().ilog2();
    while superblocks >> (columns_log2 + 1) >= 4 && bits.flag()? {
        columns_log2 += 1;
    }
    let rows_log2 = if bits.flag()? { 1 + bits.u(1)? } else { 0 };
    Some(1 << (columns_log2 + rows_log2))
}

/// Each tile but the last follows its size.
fn check_tiles(mut data: &[u8], tiles: u32) -> Option<()> {
    for _ in 1..tiles {
        let (size, rest) = data.split_first_chunk()?;
        data = rest.get(u32::from_be_bytes(*size) as usize..)?;
    }
    (!data.is_empty()).then_some(())
}
