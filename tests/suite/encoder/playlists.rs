//! Nothing of one input stream shows in the next.

use gst::ClockTime;
use gst_video::{DownstreamForceKeyUnitEvent, UpstreamForceKeyUnitEvent};

use super::pictures;
use super::rig::*;
use crate::support::bytes_of;

fn next_stream(rig: &mut Rig, caps: &str) {
    assert!(rig.harness.push_event(gst::event::StreamStart::new("next")));
    let caps = format!("video/x-raw,format=NV12,width=160,height=64,framerate=30/1,{caps}");
    rig.set_caps(caps.parse().unwrap());
}

const SDR: &str = "colorimetry=bt709,chroma-site=mpeg2";
const HDR: &str = "colorimetry=bt2100-pq,chroma-site=cosited,content-light-level=(string)1000:400,\
    mastering-display-info=(string)34000:16000:13250:34500:7500:3000:15635:16450:10000000:1";

on_every_encoder!(a_stream_is_coded_as_if_it_were_the_first, |backend| {
    let encode = |before: Option<&str>| {
        let mut rig = Rig::new(
            backend,
            "rc-mode=cbr bitrate=200 preset=p1 zerolatency=true",
        );
        if let Some(caps) = before {
            next_stream(&mut rig, caps);
            // Still pictures at a third of the frame rate leave rate control far from its start.
            for number in 0..10 {
                rig.number = 3 * number;
                rig.push(pictures::frame(&rig.info, 0));
            }
        }
        next_stream(&mut rig, SDR);
        for number in 0..6 {
            rig.push(pictures::noise(&rig.info, number));
        }
        let mut samples = rig.finish();
        samples.split_off(samples.len() - 6)
    };
    let alone = encode(None);
    let hdr_without_colours = HDR.replace("colorimetry=bt2100-pq,chroma-site=cosited", SDR);
    for before in [SDR, HDR, &hdr_without_colours] {
        for (sample, expected) in encode(Some(before)).iter().zip(&alone) {
            assert_eq!(sample.caps(), expected.caps());
            assert!(bytes_of(sample) == bytes_of(expected), "after {before}");
        }
    }
});

on_every_encoder!(only_downstream_s_key_unit_requests_stay, |backend| {
    let mut rig = Rig::new(backend, "gop-size=1000");
    let time = |frame: u64| ClockTime::SECOND * frame / 30;
    rig.feed(2);
    let in_stream = DownstreamForceKeyUnitEvent::builder().running_time(time(6));
    assert!(rig.harness.push_event(in_stream.build()));
    let from_muxer = UpstreamForceKeyUnitEvent::builder().running_time(time(8));
    assert!(rig.harness.push_upstream_event(from_muxer.build()));
    rig.feed(2);
    next_stream(&mut rig, SDR);
    rig.feed(6);
    assert_eq!(idrs(&rig.finish()), [0, 4, 8]);
});
