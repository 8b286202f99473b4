//! The H.265 sequence parameter set (clause 7.3.2.2).

use std::sync::Arc;

use super::references::{Candidates, ShortTermSet};
use crate::codec::syntax::bits::BitReader;
use crate::codec::syntax::{Chroma, Codec, Coding, Crop, MAX_SIDE, Sequence, Signal, Vui, ratio};

const PROFILE_BITS: u32 = 88;
const BITS_BEFORE_SOURCE_FLAGS: u32 = 40;
const EXTENDED_ASPECT: u32 = 255;
/// Table E.1, from `aspect_ratio_idc` 1.
#[rustfmt::skip]
const PIXEL_ASPECTS: [(u32, u32); 16] = [
    (1, 1), (12, 11), (10, 11), (16, 11), (40, 33), (24, 11), (20, 11), (32, 11),
    (80, 33), (18, 11), (15, 11), (64, 33), (160, 99), (4, 3), (3, 2), (2, 1),
];

pub struct Sps {
    pub id: u32,
    pub sub_layers: u32,
    pub separate_colour_planes: bool,
    pub order_count_bits: u32,
    /// The length of `slice_segment_address`, if the block sizes can be read.
    pub address_bits: Option<u32>,
    /// `None` if that part of the SPS cannot be read.
    pub reference_sets: Option<Candidates>,
    /// Picture timing messages have a `pic_struct`.
    pub has_pic_struct: bool,
    pub sequence: Arc<Sequence>,
}

/// The VUI's `field_seq_flag` and `frame_field_info_present_flag`.
#[derive(Default)]
struct Scan {
    field_pictures: bool,
    has_pic_struct: bool,
}

pub fn read(bits: &mut BitReader) -> Option<Sps> {
    bits.skip(4)?;
    let sub_layers = bits.u(3)? + 1;
    bits.skip(1)?;
    let progressive_source = read_profiles(bits, sub_layers)?;
    let id = bits.ue_up_to(15)?;
    let chroma = Chroma::from_idc(bits.ue()?)?;
    let separate_colour_planes = chroma == Chroma::Yuv444 && bits.flag()?;
    let mut side = || bits.ue_up_to(MAX_SIDE).filter(|&side| side > 0);
    let (width, height) = (side()?, side()?);
    let mut margins = [0; 4];
    if bits.flag()? {
        margins = [bits.ue()?, bits.ue()?, bits.ue()?, bits.ue()?];
    }
    let coding = Coding {
        codec: Codec::H265,
        width,
        height,
        chroma,
        luma_depth: bits.ue_up_to(8)? + 8,
        chroma_depth: bits.ue_up_to(8)? + 8,
    };
    let order_count_bits = bits.ue_up_to(12)? + 4;
    let lower_layers = if bits.flag()? { sub_layers - 1 } else { 0 };
    bits.skip_golombs(3 * lower_layers)?;
    let references = bits.ue_up_to(16)?;
    let reorder = bits.ue_up_to(16)?;
    bits.skip_golombs(1)?;

    // What cannot be read of the VUI is left out: the pictures decode without it.
    let mut vui = Vui::default();
    let mut scan = Scan::default();
    let address_bits = read_address_bits(bits, &coding);
    let reference_sets = address_bits.and_then(|_| read_coding_tools(bits, order_count_bits));
    if reference_sets.is_some() && bits.flag() == Some(true) {
        read_vui(bits, &mut vui, &mut scan);
    }
    let sequence = Arc::new(Sequence {
        coding,
        crop: Crop::from_margins(&coding, margins, 1),
        interlaced: scan.has_pic_struct && !scan.field_pictures && !progressive_source,
        field_pictures: scan.field_pictures,
        references,
        reorder,
        presumed_in_order: false,
        scaled_references: false,
        vui,
    });
    Some(Sps {
        id,
        sub_layers,
        separate_colour_planes,
        order_count_bits,
        address_bits,
        reference_sets,
        has_pic_struct: scan.has_pic_struct,
        sequence,
    })
}

/// Clause 7.3.3. Says whether the source is known to be progressive throughout.
fn read_profiles(bits: &mut BitReader, sub_layers: u32) -> Option<bool> {
    bits.skip(BITS_BEFORE_SOURCE_FLAGS)?;
    let (progressive, interlaced) = (bits.flag()?, bits.flag()?);
    bits.skip(PROFILE_BITS - BITS_BEFORE_SOURCE_FLAGS - 2 + 8)?;
    let mut length = if sub_layers > 1 {
        2 * (9 - sub_layers)
    } else {
        0
    };
    for _ in 1..sub_layers {
        length += PROFILE_BITS * bits.u(1)? + 8 * bits.u(1)?;
    }
    bits.skip(length)?;
    Some(progressive && !interlaced)
}

/// Reads the sizes of coding blocks. An address has enough bits for every coding tree block (7.4.7.1).
fn read_address_bits(bits: &mut BitReader, coding: &Coding) -> Option<u32> {
    let side = 8 << (bits.ue_up_to(3)? + bits.ue_up_to(3)?);
    let blocks = coding.width.div_ceil(side) * coding.height.div_ceil(side);
    Some(blocks.next_power_of_two().ilog2())
}

/// Everything from the sizes of transform blocks to the flag that announces the VUI.
fn read_coding_tools(bits: &mut BitReader, order_count_bits: u32) -> Option<Candidates> {
    bits.skip_golombs(4)?;
    let scaling_lists_enabled = bits.flag()?;
    if scaling_lists_enabled && bits.flag()? {
        skip_scaling_lists(bits)?;
    }
    bits.skip(2)?;
    let pcm_enabled = bits.flag()?;
    if pcm_enabled {
        bits.skip(8)?;
        bits.skip_golombs(2)?;
        bits.skip(1)?;
    }
    let mut short_term = Vec::new();
    for _ in 0..bits.ue_up_to(64)? {
        short_term.push(ShortTermSet::read(bits, &short_term, false)?);
    }
    let mut long_term = None;
    if bits.flag()? {
        let pictures =
            (0..bits.ue_up_to(32)?).map(|_| Some((bits.u(order_count_bits)?, bits.flag()?)));
        long_term = Some(pictures.collect::<Option<_>>()?);
    }
    bits.skip(2)?;
    Some(Candidates {
        short_term,
        long_term,
    })
}

/// Clause 7.3.4.
fn skip_scaling_lists(bits: &mut BitReader) -> Option<()> {
    for (lists, values) in [(6, 16), (6, 64), (6, 65), (2, 65)] {
        for _ in 0..lists {
            let explicit = bits.flag()?;
            bits.skip_golombs(if explicit { values } else { 1 })?;
        }
    }
    Some(())
}

/// Clause E.2.1.
fn read_vui(bits: &mut BitReader, vui: &mut Vui, scan: &mut Scan) -> Option<()> {
    if bits.flag()? {
        vui.pixel_aspect = match bits.u(8)? {
            EXTENDED_ASPECT => ratio(bits.u(16)?, bits.u(16)?),
            index => PIXEL_ASPECTS.get((index as usize).wrapping_sub(1)).copied(),
        };
    }
    let overscan_bits = bits.u(1)?;
    bits.skip(overscan_bits)?;
    if bits.flag()? {
        bits.skip(3)?;
        let full_range = bits.flag()?;
        let mut description = None;
        if bits.flag()? {
            let [_, codes @ ..] = bits.u(24)?.to_be_bytes();
            description = Some(codes);
        }
        vui.signal = Some(Signal::new(full_range, description));
    }
    if bits.flag()? {
        vui.chroma_location = Some(bits.ue()?);
        bits.skip_golombs(1)?;
    }
    bits.skip(1)?;
    (scan.field_pictures, scan.has_pic_struct) = (bits.flag()?, bits.flag()?);
    let has_display_window = bits.flag()?;
    bits.skip_golombs(if has_display_window { 4 } else { 0 })?;
    if bits.flag()? {
        let ticks = bits.u(32)?;
        vui.frame_rate = ratio(bits.u(32)?, ticks);
    }
    Some(())
}
