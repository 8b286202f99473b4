//! Nothing that belongs to one stream outlives it in the next.

use gst::prelude::*;

use super::clip::{Clip, DecoderFixture, FRAME, collect, indices};
use super::ffmpeg::{BASELINE, NO_B_FRAMES};
use super::sei::{self, HDR10, with_messages};
use crate::case;
use crate::support::{bytes_of, scratch};

fn begin_stream(fixture: &mut DecoderFixture, id: &str) {
    assert!(fixture.harness.push_event(gst::event::StreamStart::new(id)));
    let segment = gst::FormattedSegment::<gst::ClockTime>::new();
    assert!(
        fixture
            .harness
            .push_event(gst::event::Segment::new(&segment))
    );
}

case!(
    each_part_of_a_playlist_comes_out_as_it_does_alone,
    [NoGpu, TestDriver, Gpu],
    {
        let mut rich = Clip::new(
            320,
            240,
            6,
            "bframes=0:sar=4/3:colormatrix=bt2020nc:fullrange=on",
        );
        rich.units[0] = with_messages(
            "h264",
            &rich.units[0],
            &[&sei::hdr10()[..], &[sei::side_by_side()]].concat(),
        );
        let files =
            [("rich", rich), ("plain", BASELINE.clip("byte-stream"))].map(|(name, clip)| {
                clip.file(1);
                std::fs::rename(scratch("clip.h264"), scratch(name)).unwrap();
                format!("filesrc location={}", scratch(name).display())
            });
        let describe =
            |sample: &gst::Sample| (sample.caps_owned().unwrap(), md5::compute(bytes_of(sample)));
        for parser in ["", "! h264parse"] {
            let decode = |source: &str| {
                Vec::from_iter(
                    collect(&format!("{source} ! nvh264dec ! video/x-raw"))
                        .iter()
                        .map(describe),
                )
            };
            let [rich, plain] = files
                .each_ref()
                .map(|file| decode(&format!("{file} {parser}")));
            let has_hdr = |caps: &gst::Caps| caps.structure(0).unwrap().has_field(HDR10[0].0);
            assert!(has_hdr(&rich[0].0) && !has_hdr(&plain[0].0));
            let [first, second] = &files;
            let joined = decode(&format!(
                "{first} {parser} ! parts. {second} {parser} ! parts. concat name=parts"
            ));
            assert_eq!(joined, [rich, plain].concat(), "{parser}");
        }
    }
);

case!(
    parameter_sets_and_warnings_belong_to_one_stream,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = NO_B_FRAMES.clip("byte-stream");
        let key = clip.units[0].map_readable().unwrap().to_vec();
        let slice = memchr::memmem::find(&key, &[0, 0, 1, 0x65]).unwrap();
        let bare_key = gst::Buffer::from_slice(key[slice..].to_vec());
        let (mut fixture, bus) = (DecoderFixture::new("nvh264dec", false), gst::Bus::new());
        fixture.harness.element().unwrap().set_bus(Some(&bus));
        fixture.push(&clip.caps, &clip.units[..5]);
        for id in ["second", "third"] {
            begin_stream(&mut fixture, id);
            fixture.frames();
            fixture.push(
                &clip.caps,
                [&bare_key].into_iter().chain(&clip.units[1..25]),
            );
        }
        assert_eq!(indices(&fixture.end()), Vec::from_iter(20..25));
        assert_eq!(fixture.counted("lost"), 40);
        assert_eq!(super::refusals::complaints(&bus).len(), 2);
    }
);

case!(
    a_live_stream_after_a_file_is_decoded_without_delay,
    [NoGpu, TestDriver, Gpu],
    {
        let clip = NO_B_FRAMES.clip("avc");
        let mut fixture = DecoderFixture::new("nvh264dec", false);
        fixture.push(&clip.caps, &clip.units[..5]);
        // The caps, and with them the parameter sets, are not sent again.
        begin_stream(&mut fixture, "camera");
        assert_eq!(fixture.frames().len(), 5);
        fixture.harness.set_live(true);
        for (index, unit) in (0..5).zip(&clip.units) {
            fixture.push(&clip.caps, [unit]);
            let times = fixture.frames().into_iter().map(|frame| frame.pts);
            assert_eq!(Vec::from_iter(times), [Some(FRAME * index)]);
        }
    }
);
