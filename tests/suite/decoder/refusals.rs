//! Pictures that a backend will not decode are announced and counted, and what depends on them is flagged.

use gst::prelude::*;

use super::clip::{Clip, DecoderFixture, Frame, indices};
use super::ffmpeg::NO_B_FRAMES;
use crate::case;
use crate::support::{driver, need_elements};

/// A live decoder, and the bus that it posts on.
pub fn decoder() -> (DecoderFixture, gst::Bus) {
    let (fixture, bus) = (DecoderFixture::new("nvh264dec", true), gst::Bus::new());
    fixture.harness.element().unwrap().set_bus(Some(&bus));
    (fixture, bus)
}

/// The errors, and the warnings about the stream, each with its debug text.
pub fn complaints(bus: &gst::Bus) -> Vec<String> {
    let text = |message: gst::Message| match message.view() {
        gst::MessageView::Error(error) => Some(format!("error: {}", error.error())),
        gst::MessageView::Warning(warning) if warning.error().is::<gst::StreamError>() => {
            Some(format!("{} {}", warning.error(), warning.debug()?))
        }
        _ => None,
    };
    bus.iter().filter_map(text).collect()
}

#[track_caller]
pub fn assert_complains_once(bus: &gst::Bus, words: &[&str]) {
    let complaints = complaints(bus);
    assert!(
        matches!(&complaints[..], [only] if words.iter().all(|word| only.contains(word))),
        "{complaints:?}"
    );
}

pub fn flagged(frames: &[Frame]) -> Vec<usize> {
    let corrupt = frames.iter().filter(|frame| frame.corrupt);
    corrupt.map(Frame::index).collect()
}

/// A P-frame of x264's, changed to name thousands of references after its four bits of `frame_num` and
/// the `order_bits` of its order count.
fn with_too_many_references(unit: &gst::Buffer, order_bits: u32) -> gst::Buffer {
    let mut unit = unit.copy_deep().unwrap();
    let mut bytes = unit.make_mut().map_writable().unwrap();
    let header = memchr::memmem::find(&bytes, &[0, 0, 1, 0x41]).unwrap() + 4;
    let start = bytes[header..].first_chunk_mut().unwrap();
    let kept = 11 + order_bits;
    let changed = u32::from_be_bytes(*start) & !(u32::MAX >> kept) | 0x8008_0000 >> kept;
    *start = changed.to_be_bytes();
    drop(bytes);
    unit
}

case!(libav_leaves_out_no_picture_unannounced, [NoGpu], {
    need_elements(&["avdec_h264"]);
    let clip = NO_B_FRAMES.clip("byte-stream");
    let mut units = clip.units.clone();
    for index in [25, 26, 59] {
        units[index] = with_too_many_references(&units[index], 0);
    }
    let (mut fixture, bus) = decoder();
    fixture.push(&clip.caps, &units[..45]);
    assert_eq!(fixture.dropped(), 2, "the next key frame shows the loss");
    fixture.push(&clip.caps, &units[45..]);
    let frames = fixture.end();
    assert_eq!(indices(&frames), Vec::from_iter((0..25).chain(27..59)));
    assert_eq!(flagged(&frames), Vec::from_iter(27..40));
    assert_eq!(fixture.dropped(), 3);
    let complaints = complaints(&bus);
    let is_about = |text: &str, what| text.contains(what) && text.contains("avdec_h264");
    assert!(
        matches!(&complaints[..], [damage, loss] if is_about(damage, "flagged as corrupt") && is_about(loss, "is left out")),
        "{complaints:?}"
    );
});

case!(
    b_frames_before_a_picture_that_libav_drops_are_flagged,
    [NoGpu],
    {
        need_elements(&["avdec_h264"]);
        let clip = reordered();
        // The first has a later picture to show the loss, and the last has only the end of the stream.
        for (dropped, wrong) in [
            (1, vec![1, 2, 4, 5, 6]),
            (4, vec![4, 5]),
            (11, vec![11, 12]),
        ] {
            let mut units = clip.units.clone();
            units[dropped] = with_too_many_references(&units[dropped], 5);
            let mut fixture = DecoderFixture::new("nvh264dec", false);
            fixture.push(&clip.caps, &units);
            let frames = fixture.end();
            assert_eq!((frames.len(), flagged(&frames)), (13, wrong));
            clip.assert_right(frames.iter().filter(|frame| !frame.corrupt));
        }
    }
);

case!(frames_that_libav_refuses_do_not_pile_up, [NoGpu], {
    need_elements(&["avdec_h264"]);
    let clip = NO_B_FRAMES.clip("byte-stream");
    let refused = with_too_many_references(&clip.units[1], 0);
    let (mut fixture, _bus) = decoder();
    fixture.push(&clip.caps, &clip.units[..1]);
    fixture.push(&clip.caps, std::iter::repeat_n(&refused, 1100));
    assert!(fixture.dropped() > 1000, "{}", fixture.dropped());
    fixture.frames();
    fixture.push(&clip.caps, &clip.units[20..]);
    let frames = fixture.end();
    assert_eq!(indices(&frames), Vec::from_iter(20..60));
    clip.assert_right(&frames);
});

/// Two GOPs of I P B B P B B in decoding order, so that each P-frame waits for reordering.
pub fn reordered() -> Clip {
    Clip::new(176, 144, 14, "keyint=7:bframes=2:b-pyramid=none")
}

case!(
    pictures_that_wait_for_the_end_do_not_vanish,
    [TestDriver],
    {
        let clip = reordered();
        for (status, words) in [
            (driver::OUT_OF_MEMORY, ["error", "Free GPU memory"]),
            (driver::UNLISTED_STATUS, ["is left out", "status 4242"]),
        ] {
            let (mut fixture, bus) = decoder();
            fixture.push(&clip.caps, &clip.units);
            driver::fail_once("cuvidParseVideoData", 0, status);
            fixture.harness.push_event(gst::event::Eos::new());
            assert_eq!(indices(&fixture.frames()), Vec::from_iter(0..13));
            assert_complains_once(&bus, &words);
        }
    }
);

case!(
    a_refused_reference_flags_the_rest_of_its_gop,
    [TestDriver],
    {
        let clip = reordered();
        for call in ["cuvidParseVideoData", "cuvidDecodePicture"] {
            let (mut fixture, bus) = decoder();
            // The key frame comes out after this refusal.
            driver::fail_once(call, 1, driver::UNLISTED_STATUS);
            fixture.push(&clip.caps, &clip.units);
            let frames = fixture.end();
            assert_eq!(flagged(&frames), [1, 2, 4, 5, 6], "{call}");
            assert_eq!((frames.len(), fixture.dropped()), (13, 1));
            assert_complains_once(&bus, &["is left out", call]);
        }
    }
);

case!(
    a_picture_that_is_refused_in_part_is_flagged,
    [TestDriver],
    {
        let clip = reordered();
        let (mut fixture, _bus) = decoder();
        driver::fail_once("cuvidParseVideoData-late", 2, driver::UNLISTED_STATUS);
        fixture.push(&clip.caps, &clip.units);
        let frames = fixture.end();
        assert_eq!((frames.len(), flagged(&frames)), (14, vec![1]));
    }
);
