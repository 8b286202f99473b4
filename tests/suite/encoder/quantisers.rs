//! `qp-min` and `qp-max` hold in every rate control mode.

use h264_reader::Context;
use h264_reader::nal::pps::PicParameterSet;
use h264_reader::nal::slice::SliceHeader;
use h264_reader::nal::{Nal, RefNal};

use super::pictures;
use super::rig::*;

/// The QP in each picture's first slice header.
fn slice_qps(samples: &[gst::Sample]) -> Vec<i32> {
    let mut context = Context::new();
    context.put_seq_param_set(sps(&samples[0]));
    let mut qps = Vec::new();
    for unit in samples.iter().flat_map(units) {
        let nal = RefNal::new(&unit, &[], true);
        match unit[0] & 0x1f {
            PPS => {
                let pps = PicParameterSet::from_bits(&context, nal.rbsp_bits()).unwrap();
                context.put_pic_param_set(pps);
            }
            1 | IDR => {
                let header = nal.header().unwrap();
                let (slice, _, pps) =
                    SliceHeader::from_bits(&context, &mut nal.rbsp_bits(), header, None).unwrap();
                if slice.first_mb_in_slice == 0 {
                    qps.push(26 + pps.pic_init_qp_minus26 + slice.slice_qp_delta);
                }
            }
            _ => {}
        }
    }
    qps
}

on_every_encoder!(the_bounds_hold_in_every_mode, |backend| {
    for (properties, allowed) in [
        ("const-quality=40 qp-max=30", 0..=30),
        ("const-quality=10 qp-min=30", 30..=51),
        ("qp-const=40 qp-max=30", 30..=30),
        ("rc-mode=constqp qp-min=35", 35..=35),
        ("rc-mode=cbr bitrate=20 qp-max-p=20", 0..=20),
        ("rc-mode=vbr bitrate=9000 qp-min-p=35", 35..=51),
    ] {
        let mut rig = Rig::new(backend, properties);
        for number in 0..5 {
            rig.push(pictures::noise(&rig.info, number));
        }
        let qps = slice_qps(&rig.finish());
        assert_eq!(qps.len(), 5);
        let bounded = &qps[usize::from(properties.contains("-p="))..];
        assert!(
            bounded.iter().all(|qp| allowed.contains(qp)),
            "{properties}: {qps:?}"
        );
    }
});
