//! Streams with open GOPs, from which many frames were cut out.

use gst::ClockTime;

use crate::case;
use crate::support::{bytes_of, ffmpeg, run, scratch};

type Frame = (md5::Digest, Option<ClockTime>);

/// The frames of a file, and the warnings.
fn decode(name: &str) -> (Vec<Frame>, Vec<String>) {
    let outcome = run(&format!(
        "filesrc location={} ! qtdemux ! h264parse ! nvh264dec ! video/x-raw ! appsink name=sink",
        scratch(name).display()
    ));
    let frame = |it: &gst::Sample| (md5::compute(bytes_of(it)), it.buffer().unwrap().pts());
    (
        outcome.samples.iter().map(frame).collect(),
        outcome.warnings(),
    )
}

/// Ten open GOPs of 24 frames. Three B-frames are shown before each key frame, and decoded after it.
fn whole() -> Vec<Frame> {
    ffmpeg(
        "-f lavfi -i testsrc2=s=64x64:r=25 -frames:v 240 -c:v libx264 \
         -x264-params open-gop=1:keyint=24:scenecut=0:b-adapt=0:bframes=3 whole.mp4",
    );
    let (frames, _) = decode("whole.mp4");
    assert_eq!(frames.len(), 240);
    frames
}

fn without_packets(first: usize, last: usize) -> (Vec<Frame>, Vec<String>) {
    ffmpeg(&format!(
        "-i whole.mp4 -c copy -bsf:v noise=amount=0:drop=between(n\\,{first}\\,{last}) cut.mp4"
    ));
    decode("cut.mp4")
}

// The order counts jump back at the first two joints, and forward at the third.
case!(
    frames_around_a_joint_keep_their_pixels_and_times,
    [NoGpu, Gpu],
    {
        let whole = whole();
        for key in [48, 72, 96] {
            let (cut, warnings) = without_packets(21, key - 4);
            assert_eq!(
                cut,
                [&whole[..21], &whole[key..]].concat(),
                "cut up to {key}"
            );
            let of_joint = warnings
                .iter()
                .filter(|it| it.contains("missing before a key frame"));
            assert_eq!(of_joint.count(), 1, "{warnings:?}");
        }
    }
);

// A decoder shuffles or drops frames where the order counts jump back.
case!(times_recover_from_a_long_loss_within_a_gop, [NoGpu, Gpu], {
    let whole = whole();
    for (first, last) in [(28, 50), (30, 58), (28, 76)] {
        let (cut, _) = without_packets(first, last);
        assert_eq!(cut[cut.len() - 144..], whole[96..], "{first} to {last}");
    }
});
