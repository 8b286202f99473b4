//! The picture timing message (D.1.3), whose layout depends on the SPS.

use h264_reader::nal::sps::VuiParameters;

use crate::codec::syntax::sei::{PayloadBits, TimeCode, Timing};

/// `NumClockTS` for each `pic_struct` (Table D-1).
const TIMESTAMP_COUNTS: [u32; 9] = [1, 1, 1, 2, 2, 3, 3, 2, 3];
const CT_TYPE_PROGRESSIVE: u32 = 0;
const CT_TYPE_INTERLACED: u32 = 1;

/// Fills `timing` as far as the message goes. `last` is the stream's latest time code.
pub fn read(
    mut bits: PayloadBits,
    vui: &VuiParameters,
    last: &mut TimeCode,
    timing: &mut Timing,
) -> Option<()> {
    let hrd = (vui.nal_hrd_parameters.as_ref()).or(vui.vcl_hrd_parameters.as_ref());
    if let Some(hrd) = hrd {
        bits.skip(
            u32::from(hrd.cpb_removal_delay_length_minus1 + hrd.dpb_output_delay_length_minus1) + 2,
        )?;
    }
    let pic_struct = bits.u(4).filter(|_| vui.pic_struct_present_flag)?;
    let count = *TIMESTAMP_COUNTS.get(pic_struct as usize)?;
    timing.pic_struct = Some(pic_struct);
    for index in 0..count {
        if bits.flag()? {
            let ct_type = bits.u(2)?;
            last.interlaced = ct_type == CT_TYPE_INTERLACED;
            if let CT_TYPE_PROGRESSIVE | CT_TYPE_INTERLACED = ct_type {
                timing.source_is_interlaced = Some(last.interlaced);
            }
            last.field = timing.field_of_timestamp(index);
            last.read_next(&mut bits, 8, 2)?;
            timing.time_codes.push(*last);
            bits.skip(hrd.map_or(24, |hrd| hrd.time_offset_length.into()))?;
        }
    }
    Some(())
}
