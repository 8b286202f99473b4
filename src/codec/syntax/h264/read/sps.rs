//! Reads the H.264 sequence parameter set, and tolerates the faults that decoders tolerate.

use h264_reader::nal::sps::{
    FrameMbsFlags, Level, PicOrderCntType, SeqParameterSet, VuiParameters,
};
use h264_reader::rbsp::{self, BitRead, BitReader, BitReaderError, Integer, Primitive};

use crate::codec::syntax::h264::levels::{MAX_DPB_FRAMES, dpb_capacity};
use crate::codec::syntax::h264::profile::profile_idc;
use crate::codec::syntax::{Chroma, Codec, Coding, Crop, MAX_SIDE, Sequence, Signal, Vui, ratio};

/// With `constraint_set3_flag`, these profiles have intra pictures only.
const INTRA_PROFILES: [u8; 6] = [44, 86, 100, 110, 122, 244];

pub fn read(nal: &[u8]) -> Option<(SeqParameterSet, Sequence)> {
    let mut payload = rbsp::decode_nal(nal).ok()?.into_owned();
    // Cameras often state too low a level, which h264-reader refuses. It skips that check for an
    // unknown level, so it is shown one.
    let level_idc = std::mem::replace(payload.get_mut(2)?, u8::MAX);
    // They also cut the VUI short or get its last part wrong. Try the whole SPS, then without the
    // bitstream restrictions, then without the VUI.
    let flags_to_clear = [
        "",
        "bitstream_restriction_flag",
        "vui_parameters_present_flag",
    ];
    let mut sps = flags_to_clear.into_iter().find_map(|cleared| {
        let bits = BitReader::new(&payload[..]);
        SeqParameterSet::from_bits(LenientReader { bits, cleared }).ok()
    })?;
    sps.level_idc = level_idc;
    let sequence = describe(&sps)?;
    Some((sps, sequence))
}

fn describe(sps: &SeqParameterSet) -> Option<Sequence> {
    let interlaced = sps.frame_mbs_flags != FrameMbsFlags::Frames;
    let fields = 1 + u32::from(interlaced);
    let coding = Coding {
        codec: Codec::H264,
        width: sps.pic_width_in_mbs().checked_mul(16)?,
        height: sps.pic_height_in_map_units().checked_mul(16 * fields)?,
        chroma: Chroma::from_idc(sps.chroma_info.chroma_format.to_u32())?,
        luma_depth: u32::from(sps.chroma_info.bit_depth_luma_minus8) + 8,
        chroma_depth: u32::from(sps.chroma_info.bit_depth_chroma_minus8) + 8,
    };
    if coding.width.max(coding.height) > MAX_SIDE {
        return None;
    }
    let margins = sps.frame_cropping.as_ref().map_or([0; 4], |crop| {
        [
            crop.left_offset,
            crop.right_offset,
            crop.top_offset,
            crop.bottom_offset,
        ]
    });
    let signalled = signalled_reorder(sps);
    Some(Sequence {
        coding,
        crop: Crop::from_margins(&coding, margins, fields),
        interlaced,
        field_pictures: false,
        references: sps.max_num_ref_frames.min(MAX_DPB_FRAMES),
        reorder: signalled.unwrap_or_else(|| dpb_frames(sps.level(), &coding)),
        presumed_in_order: signalled.is_none() && has_no_b_frames(sps),
        scaled_references: false,
        vui: sps.vui_parameters.as_ref().map(vui).unwrap_or_default(),
    })
}

/// `max_num_reorder_frames`, if the SPS states or implies it.
fn signalled_reorder(sps: &SeqParameterSet) -> Option<u32> {
    let intra = sps.constraint_flags.flag3() && INTRA_PROFILES.contains(&sps.profile_idc.into());
    if intra || sps.pic_order_cnt == PicOrderCntType::TypeTwo {
        return Some(0);
    }
    let restrictions = sps
        .vui_parameters
        .as_ref()?
        .bitstream_restrictions
        .as_ref()?;
    Some(restrictions.max_num_reorder_frames.min(MAX_DPB_FRAMES))
}

fn has_no_b_frames(sps: &SeqParameterSet) -> bool {
    let flags = sps.constraint_flags;
    u8::from(sps.profile_idc) == profile_idc::BASELINE || flags.flag0() || flags.flag5()
}

/// `MaxDpbFrames` of clause A.3.1. A picture too large for its level gets the most.
fn dpb_frames(level: Level, coding: &Coding) -> u32 {
    let macroblocks = (coding.width / 16) * (coding.height / 16);
    dpb_capacity(level, macroblocks)
        .filter(|frames| (1..MAX_DPB_FRAMES).contains(frames))
        .unwrap_or(MAX_DPB_FRAMES)
}

fn vui(vui: &VuiParameters) -> Vui {
    let aspect = vui.aspect_ratio_info.as_ref().and_then(|info| info.get());
    let timing = vui.timing_info.as_ref();
    Vui {
        pixel_aspect: aspect.and_then(|(x, y)| ratio(x.into(), y.into())),
        frame_rate: timing.and_then(|t| ratio(t.time_scale, t.num_units_in_tick.checked_mul(2)?)),
        signal: vui.video_signal_type.as_ref().map(|signal| {
            let description = signal.colour_description.as_ref().map(|colour| {
                [
                    colour.colour_primaries,
                    colour.transfer_characteristics,
                    colour.matrix_coefficients,
                ]
            });
            Signal::new(signal.video_full_range_flag, description)
        }),
        chroma_location: vui
            .chroma_loc_info
            .as_ref()
            .map(|at| at.chroma_sample_loc_type_top_field),
    }
}

/// Reads one named flag as zero, and ignores whatever follows the last syntax element.
struct LenientReader<'a> {
    bits: BitReader<&'a [u8]>,
    cleared: &'static str,
}

type Read<T> = Result<T, BitReaderError>;

impl BitRead for LenientReader<'_> {
    fn read_bit(&mut self, name: &'static str) -> Read<bool> {
        if name == self.cleared {
            Ok(false)
        } else {
            self.bits.read_bit(name)
        }
    }

    fn finish_rbsp(self) -> Read<()> {
        Ok(())
    }

    fn read_ue(&mut self, name: &'static str) -> Read<u32> {
        self.bits.read_ue(name)
    }

    fn read_se(&mut self, name: &'static str) -> Read<i32> {
        self.bits.read_se(name)
    }

    fn read<const BITS: u32, I: Integer>(&mut self, name: &'static str) -> Read<I> {
        self.bits.read::<BITS, I>(name)
    }

    fn read_var<I: Integer>(&mut self, count: u32, name: &'static str) -> Read<I> {
        self.bits.read_var(count, name)
    }

    fn read_to<V: Primitive>(&mut self, name: &'static str) -> Read<V> {
        self.bits.read_to(name)
    }

    fn skip(&mut self, count: u32, name: &'static str) -> Read<()> {
        self.bits.skip(count, name)
    }

    fn byte_aligned(&self) -> bool {
        self.bits.byte_aligned()
    }

    fn has_more_rbsp_data(&mut self, name: &'static str) -> Read<bool> {
        self.bits.has_more_rbsp_data(name)
    }

    fn finish_sei_payload(self) -> Read<()> {
        self.bits.finish_sei_payload()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1920x1080 High at level 4, from x264.
    const SPS: [u8; 27] = [
        0x67, 0x64, 0x00, 0x28, 0xac, 0xd9, 0x40, 0x78, 0x02, 0x27, 0xe5, 0xc0, 0x44, 0x00, 0x00,
        0x03, 0x00, 0x04, 0x00, 0x00, 0x03, 0x00, 0xf0, 0x3c, 0x60, 0xc6, 0x58,
    ];

    #[test]
    fn a_wrong_level_or_a_cut_vui_does_not_lose_the_stream() {
        let (_, whole) = read(&SPS).unwrap();
        assert_eq!(
            (whole.crop.width, whole.crop.height, whole.reorder),
            (1920, 1080, 2)
        );
        assert_eq!(whole.vui.frame_rate, Some((60, 2)));

        let mut low_level = SPS;
        low_level[3] = 10;
        assert_eq!(read(&low_level).unwrap().1, whole);

        let (_, no_restrictions) = read(&SPS[..24]).unwrap();
        assert_eq!(
            (no_restrictions.vui, no_restrictions.reorder),
            (whole.vui, 4)
        );
        assert_eq!(read(&SPS[..13]).unwrap().1.crop, whole.crop);
    }
}
