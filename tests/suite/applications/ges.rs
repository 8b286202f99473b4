//! `ges-launch-1.0`, the command of GStreamer Editing Services, rendering a timeline.

use std::path::PathBuf;

use super::ffmpeg::{self, Video, assert_shows};
use super::footage::{Clip, FPS, FRAME_MS, HEIGHT, WIDTH};
use super::process;
use super::setup::Setup;
use crate::case;
use crate::support::{need_elements, scratch, tool};

/// It names no encoder, so encodebin chooses by rank.
const PROFILE: &str = "video/quicktime,variant=iso:video/x-h264|element-properties,bitrate=1000:audio/mpeg,mpegversion=4";
/// At the profile's bitrate, a crossfade falls below this PSNR if the caps name the wrong chroma site.
const LEAST_PSNR: f64 = 37.0;

/// A part of a clip on the timeline, in frames.
struct Cut<'a> {
    clip: &'a Clip,
    start: usize,
    inpoint: usize,
    duration: usize,
}

fn render(setup: Setup, timeline: &[Cut]) -> PathBuf {
    let file = scratch(&format!("{setup:?}.mp4"));
    let seconds = |frames| format!("{:.3}", (frames * FRAME_MS) as f64 / 1000.0);
    let mut command = tool("ges-launch-1.0");
    for cut in timeline {
        command.arg("+clip").arg(&cut.clip.path).args([
            format!("start={}", seconds(cut.start)),
            format!("inpoint={}", seconds(cut.inpoint)),
            format!("duration={}", seconds(cut.duration)),
        ]);
    }
    // Without a pixel aspect ratio, encodebin adds one once any encoder has given its first frame.
    // Its videorate loses a frame at that change of caps, and which one depends on the encoder's delay.
    let caps = format!(
        "video/x-raw,width={WIDTH},height={HEIGHT},framerate={FPS}/1,pixel-aspect-ratio=1/1"
    );
    command.args(["--no-interactive", "--video-caps", &caps]);
    command.args(["--format", PROFILE, "--outputuri"]);
    let finished = process::run(setup, command.arg(&file));
    if setup != Setup::Stock {
        finished.trace.assert_decoded_by("nvh264dec");
        finished.trace.assert_encoded_by_nvh264enc();
    }
    file
}

/// The samples themselves differ from one run to the next, with any video codecs.
fn assert_sounds_like(found: &[i16], expected: &[i16], context: &str) {
    const WINDOW: usize = 4096;
    assert_eq!(found.len(), expected.len(), "{context}: samples");
    let loudness = |part: &[i16]| {
        let magnitudes = part.iter().map(|sample| f64::from(*sample).abs());
        magnitudes.sum::<f64>() / part.len() as f64
    };
    for (found, expected) in found.chunks(WINDOW).zip(expected.chunks(WINDOW)) {
        let ratio = loudness(found) / loudness(expected);
        assert!((0.9..1.1).contains(&ratio), "{context}: loudness {ratio}");
    }
}

case!(renders_a_timeline, [NoGpu, TestDriver], {
    need_elements(&["nlecomposition", "avenc_aac"]);
    let (clip, wide) = (Clip::new(), Clip::with("wide", "testsrc=s=320x180", 660));
    let cut = |clip, start, inpoint, duration| Cut {
        clip,
        start,
        inpoint,
        duration,
    };
    // The first two overlap, which makes a crossfade. No in-point is a key frame.
    let timeline = [
        cut(&clip, 0, 13, 12),
        cut(&wide, 7, 4, 13),
        cut(&clip, 20, 2, 10),
    ];
    let stock = render(Setup::Stock, &timeline);
    let (expected, sound) = (Video::bgr(&stock), ffmpeg::sound(&stock));

    for &setup in Setup::for_encoding() {
        let (file, context) = (render(setup, &timeline), format!("{setup:?}"));
        let video = Video::bgr(&file);
        assert_eq!(video.times_ms, expected.times_ms, "{context}");
        assert_shows(
            &video.pictures.concat(),
            &expected.pictures,
            LEAST_PSNR,
            &context,
        );
        // Where the first clip is alone, the frames must also be its own.
        let alone = [&video.pictures[..7], &video.pictures[20..]].concat();
        let originals = [&clip.video.pictures[13..20], &clip.video.pictures[2..12]].concat();
        assert_shows(&alone.concat(), &originals, LEAST_PSNR, &context);
        assert_sounds_like(&ffmpeg::sound(&file), &sound, &context);
    }
});
