//! Streams from which whole open GOPs were cut out.

use std::collections::HashMap;

use gst::ClockTime;

use crate::case;
use crate::support::{bytes_of, run, scratch, tool};

fn ffmpeg(arguments: &str) {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg
        .args(["-v", "error", "-y"])
        .args(arguments.split(' '));
    assert!(ffmpeg.current_dir(scratch("")).status().unwrap().success());
}

fn frames(name: &str) -> Vec<(Vec<u8>, Option<ClockTime>)> {
    let outcome = run(&format!(
        "filesrc location={} ! qtdemux ! h264parse ! nvh264dec ! video/x-raw ! appsink name=sink",
        scratch(name).display()
    ));
    let frame = |sample: &gst::Sample| (bytes_of(sample), sample.buffer().unwrap().pts());
    outcome.samples.iter().map(frame).collect()
}

// The order counts jump back at these joints, so a decoder may swap or drop a few frames there.
case!(frames_after_a_joint_keep_their_times, [NoGpu, Gpu], {
    ffmpeg(
        "-f lavfi -i testsrc2=s=64x64:r=25 -frames:v 240 -c:v libx264 \
         -x264-params open-gop=1:keyint=24:scenecut=0:b-adapt=0:bframes=3 whole.mp4",
    );
    let times = HashMap::<_, _>::from_iter(frames("whole.mp4"));
    for last in [44, 68] {
        ffmpeg(&format!(
            "-i whole.mp4 -c copy -bsf:v noise=amount=0:drop=between(n\\,21\\,{last}) cut.mp4"
        ));
        let cut = frames("cut.mp4");
        let after = &cut[30..];
        assert!(after.len() > 140, "{} frames", cut.len());
        let wrong = after
            .iter()
            .filter(|(bytes, time)| times.get(bytes) != Some(time));
        assert_eq!(wrong.count(), 0, "cut up to packet {last}");
    }
});
