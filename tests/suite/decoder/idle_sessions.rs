//! Sessions stay open for a short time after their use.

use gst::prelude::*;
use gstnvcodec::testing::driver::cuda::DeviceBuffer;

use super::clip::{Clip, DecoderFixture, Frame};
use super::engines::{clip, sessions};
use crate::case;
use crate::support::contexts::private_context;
use crate::support::{Level, driver, level, primary_context, run, soon};

const FOR_LONG: &str = "idle-session-time=60000";

fn decode(properties: &str, clip: &Clip) -> Vec<Frame> {
    let mut fixture = DecoderFixture::new(&format!("nvh264dec {properties}"), false);
    fixture.push(&clip.caps, &clip.units);
    fixture.end()
}

case!(
    the_next_stream_takes_them_if_it_is_no_larger,
    [TestDriver],
    {
        for (size, opened) in [
            ((160, 96), 1),
            ((160, 96), 1),
            ((98, 66), 1),
            ((160, 96), 1),
            ((176, 96), 2),
        ] {
            let clip = clip(size.0, size.1, 12, "");
            clip.assert_complete(&decode(FOR_LONG, &clip));
            assert_eq!(sessions(), (opened, opened), "{size:?}");
        }
        let clip = clip(160, 96, 12, "");
        clip.assert_complete(&decode("idle-session-time=0", &clip));
        assert_eq!(sessions(), (2, 3));
    }
);

case!(
    one_short_file_after_another_gets_every_engine,
    [TestDriver],
    {
        // The demand is measured on two GOPs, which leaves the first file only three to spread.
        let file = clip(96, 64, 16, "keyint=16").file(5);
        let engines = || {
            let outcome = run(&format!(
                "{file} ! nvh264dec name=decoder {FOR_LONG} ! fakesink"
            ));
            super::engines::engines(&outcome.element("decoder"))
        };
        assert!(engines() < 4);
        // On a busy machine, a GOP may be decoded before the fourth has been read.
        assert!((0..20).any(|_| engines() == 4));
        assert_eq!(sessions(), (4, 4));
    }
);

case!(a_seek_keeps_the_extra_sessions, [TestDriver], {
    let clip = clip(96, 64, 64, "keyint=16");
    let mut fixture = DecoderFixture::new(
        &format!("nvh264dec eager-engines=true max-engines=2 {FOR_LONG}"),
        false,
    );
    for _ in 0..3 {
        fixture.push(&clip.caps, &clip.units);
        clip.assert_complete(&fixture.end());
        let segment = gst::FormattedSegment::<gst::ClockTime>::new();
        for event in [
            gst::event::FlushStart::new(),
            gst::event::FlushStop::new(true),
            gst::event::Segment::new(&segment),
        ] {
            assert!(fixture.harness.push_event(event));
        }
    }
    assert_eq!((fixture.engines(), sessions()), (2, (2, 2)));
});

case!(they_close_when_their_time_is_up, [TestDriver, Gpu], {
    let (clip, gpu) = (clip(640, 368, 6, ""), primary_context(0));
    let free = || gpu.free_memory().unwrap();
    // The first session makes the driver load what it keeps for good.
    decode("idle-session-time=0", &clip);
    let baseline = free();
    decode("", &clip);
    assert!(free() < baseline);
    assert!(
        soon(|| free() >= baseline),
        "{} bytes are missing",
        baseline - free()
    );
    drop(gpu);
    if level() == Level::TestDriver {
        driver::assert_nothing_lives();
    }
});

case!(they_close_when_the_gpu_runs_short, [TestDriver], {
    decode(FOR_LONG, &clip(96, 64, 6, ""));
    assert_eq!(sessions().0, 1);
    let gpu = primary_context(0);
    let free = gpu.free_memory().unwrap();
    let _others = DeviceBuffer::new(&gpu, free - (64 << 20)).unwrap();
    assert!(soon(|| sessions().0 == 0));
});

case!(
    they_make_room_for_a_stream_that_they_do_not_fit,
    [TestDriver],
    env = [(test_nvdec::MAX_SESSIONS, "1")],
    {
        for clip in [clip(96, 64, 6, ""), clip(160, 96, 6, "")] {
            clip.assert_complete(&decode(&format!("backend=nvdec {FOR_LONG}"), &clip));
        }
    }
);

case!(none_stays_in_an_applications_context, [TestDriver], {
    let clip = clip(96, 64, 6, "");
    let element = gst::parse::launch(&format!("nvh264dec {FOR_LONG}")).unwrap();
    element.set_context(&private_context(0));
    let mut harness = gst_check::Harness::with_element(&element, Some("sink"), Some("src"));
    harness.set_src_caps(clip.caps.clone());
    harness.push(clip.units[0].clone()).unwrap();
    assert_eq!(sessions().0, 1);
    drop(harness);
    assert_eq!(sessions().0, 0);
});

case!(
    a_damaged_stream_shows_nothing_of_the_one_before,
    [TestDriver, Gpu],
    {
        let (earlier, later) = (clip(176, 144, 24, ""), clip(176, 144, 12, ""));
        for damaged in [0, 1, 2] {
            let mut later = later.clone();
            let bytes = later.units[damaged].map_readable().unwrap().to_vec();
            let slice = memchr::memmem::rfind(&bytes, &[0, 0, 1]).unwrap();
            let rest =
                &bytes[..slice + ((bytes.len() - slice) / 2).max(12).min(bytes.len() - slice)];
            let mut unit = gst::Buffer::from_slice([rest, test_nvdec::DAMAGE_MARK].concat());
            unit.make_mut().set_pts(later.units[damaged].pts());
            later.units[damaged] = unit;
            let seen = |frames: Vec<Frame>| {
                Vec::from_iter(frames.iter().map(|it| (it.pts, it.corrupt, it.digest)))
            };
            let alone = seen(decode("idle-session-time=0", &later));
            assert!(
                alone.len() == 12 && alone.iter().any(|frame| frame.1),
                "unit {damaged}"
            );
            earlier.assert_complete(&decode(FOR_LONG, &earlier));
            assert_eq!(seen(decode("", &later)), alone, "unit {damaged}");
        }
    }
);
