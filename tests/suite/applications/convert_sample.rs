//! The `convert-sample` signal of `playbin` and `playbin3`, with which players take screenshots.
//!
//! It converts the sink's last buffer in a pipeline of its own, which shares no context with the player.

use std::{env, fs};

use gst::prelude::*;
use gst::{ClockTime, MessageType, SeekFlags, State};

use super::ffmpeg::{MIN_PSNR_CONVERTED, Video, assert_shows};
use super::footage::{Clip, FRAME_MS, FRAMES};
use super::setup::Setup;
use crate::case;
use crate::support::pipeline::prepare;
use crate::support::{active_backend, bytes_of, need_elements, nvdec, scratch};

const SINKS: [&str; 4] = [
    "fakesink",
    "appsink drop=true max-buffers=1 wait-on-eos=false",
    "fakevideosink",
    "glimagesink",
];
/// The frame to seek to, which is not a key frame.
const SEEK_TARGET: usize = 13;

struct Player(gst::Element);

impl Player {
    fn new(factory: &str, sink: &str, clip: &Clip) -> Self {
        let unsynchronised = |sink| gst::parse::launch(&format!("{sink} sync=false")).unwrap();
        let player = gst::ElementFactory::make(factory)
            .property("uri", clip.uri())
            .property("video-sink", unsynchronised(sink))
            .property("audio-sink", unsynchronised("fakesink"));
        Self(player.build().unwrap())
    }

    fn wait_for(&self, awaited: MessageType) {
        let bus = self.0.bus().unwrap();
        let message = bus.timed_pop_filtered(30.seconds(), &[awaited, MessageType::Error]);
        let found = message.as_ref().map(|it| it.type_());
        assert_eq!(found, Some(awaited), "{message:?}");
    }

    fn pause(&self) {
        prepare(&self.0);
        self.0.set_state(State::Paused).unwrap();
        self.wait_for(MessageType::AsyncDone);
    }

    fn seek(&self, frame: usize) {
        let time = ClockTime::from_mseconds((frame * FRAME_MS) as u64);
        let flags = SeekFlags::FLUSH | SeekFlags::ACCURATE;
        self.0.seek_simple(flags, time).unwrap();
        self.wait_for(MessageType::AsyncDone);
    }

    fn play_to_end(&self) {
        self.0.set_state(State::Playing).unwrap();
        self.wait_for(MessageType::Eos);
    }

    fn decoder(&self) -> gst::Element {
        let elements = self.0.downcast_ref::<gst::Bin>().unwrap().iterate_recurse();
        let is_decoder = |it: &gst::Element| it.is::<gst_video::VideoDecoder>();
        elements.into_iter().flatten().find(is_decoder).unwrap()
    }

    fn screenshot(&self, caps: &str) -> gst::Sample {
        let caps: gst::Caps = caps.parse().unwrap();
        let sample: Option<_> = self.0.emit_by_name("convert-sample", &[&caps]);
        sample.unwrap_or_else(|| panic!("no sample in {caps}"))
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        let _ = self.0.set_state(State::Null);
    }
}

fn check_screenshots(factory: &str) {
    // SAFETY: no other thread reads the environment before the case's first pipeline.
    unsafe { env::set_var(test_nvdec::PICTURES, nvdec::pictures_folder()) };
    need_elements(&[factory, "fakevideosink", "glimagesink", "pngenc"]);
    let setup = Setup::for_decoding();
    if setup == Setup::NoGpu {
        let decoder = gst::ElementFactory::find("nvh264dec").unwrap();
        decoder.set_rank(gst::Rank::PRIMARY + 1);
    }
    let clip = Clip::new();
    let timestamps = clip.timestamps();
    let (mut pngs, mut shown) = (Vec::new(), Vec::new());
    for sink in SINKS {
        println!("{sink}");
        let player = Player::new(factory, sink, &clip);
        let mut check = |frame: usize| {
            let raw = player.screenshot("video/x-raw,format=BGR");
            assert_eq!(raw.buffer().unwrap().pts(), Some(timestamps[frame]));
            let expected = &clip.video.pictures[frame..=frame];
            assert_shows(&bytes_of(&raw), expected, MIN_PSNR_CONVERTED, sink);
            pngs.extend(bytes_of(&player.screenshot("image/png")));
            shown.extend_from_slice(expected);
        };
        player.pause();
        let decoder = player.decoder();
        assert_eq!(decoder.factory().unwrap().name(), "nvh264dec");
        assert_eq!(active_backend(&decoder), setup.decoder_backend());
        check(0);
        player.seek(SEEK_TARGET);
        check(SEEK_TARGET);
        player.play_to_end();
        check(FRAMES - 1);
    }
    // FFmpeg reads a run of PNG files as a video.
    let file = scratch("screenshots");
    fs::write(&file, pngs).unwrap();
    assert_shows(
        &Video::bgr(&file).pictures.concat(),
        &shown,
        MIN_PSNR_CONVERTED,
        "PNG",
    );
}

case!(playbin, [NoGpu, TestDriver], {
    check_screenshots("playbin")
});

case!(playbin3, [NoGpu, TestDriver], {
    check_screenshots("playbin3")
});
