//! `transcodebin`, inside `uritranscodebin`, with an encoding profile that names `nvh264enc`.

use super::ffmpeg::{self, TO_BGR, Video};
use super::footage::{Clip, HEIGHT, WIDTH};
use super::process;
use super::setup::Setup;
use crate::case;
use crate::support::{need_elements, scratch, tool};

/// `video_profile` is the part of the encoding profile that describes the video stream.
fn check_transcoding(clip: &Clip, video_profile: &str, expected: &Video) {
    need_elements(&["uritranscodebin", "vorbisenc"]);
    let samples = ffmpeg::sound(&clip.path).len();
    for &setup in Setup::for_encoding() {
        let file = scratch(&format!("{setup:?}.mkv"));
        let mut command = tool("gst-launch-1.0");
        // Its fault handler would wait for a debugger.
        command.args(["--no-fault", "uritranscodebin"]).args([
            format!("source-uri={}", clip.uri()),
            format!("dest-uri=file://{}", file.display()),
            format!("profile=video/x-matroska:{video_profile}:audio/x-vorbis"),
        ]);
        let ours = process::run(setup, &mut command);
        ours.trace.assert_decoded_by("nvh264dec");
        ours.trace.assert_encoded_by_nvh264enc();
        Video::bgr(&file).assert_encodes(expected, &format!("{setup:?}"));
        // Codecs work in blocks of about 1024 samples, and may add or drop one at each end.
        let found = ffmpeg::sound(&file).len();
        assert!(found.abs_diff(samples) <= 2048, "{found} samples");
    }
}

case!(transcodes_a_file, [NoGpu, TestDriver], {
    let clip = Clip::new();
    check_transcoding(&clip, "nvh264enc", &clip.video);
});

case!(scales_as_the_profile_says, [NoGpu, TestDriver], {
    let clip = Clip::new();
    let (width, height) = (WIDTH * 3 / 2, HEIGHT * 3 / 2);
    let filters = format!("scale={width}:{height}:flags=bilinear,{TO_BGR}");
    let profile = format!("video/x-raw,width={width},height={height}->nvh264enc");
    check_transcoding(&clip, &profile, &Video::filtered(&clip.path, &filters));
});
