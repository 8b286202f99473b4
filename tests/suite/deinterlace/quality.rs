//! Real clips are interlaced and deinterlaced again, and the result is held against FFmpeg's bwdif.

use super::fixture::{harness, info, play};
use crate::case;
use crate::support::{data, psnr, scratch, tool};

/// The frames of each clip that are used. Each becomes one field.
const FIRST_FRAME: usize = 40;
const FRAMES: usize = 20;

/// The PSNR over all planes of ours and of bwdif's.
fn scores(clip: &str, [width, height]: [u32; 2], bits: u32, order: &str) -> [f64; 2] {
    let (format, pixel_format) = match bits {
        8 => ("I420", "yuv420p"),
        _ => ("I420_10LE", "yuv420p10le"),
    };
    let graph = format!(
        "trim=start_frame={FIRST_FRAME}:end_frame={},format={pixel_format},split[original][whole];\
         [whole]tinterlace=interleave_{order},split[interlaced][woven];[woven]bwdif=send_field[bwdif]",
        FIRST_FRAME + FRAMES
    );
    let names = ["original", "interlaced", "bwdif"];
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg
        .args(["-v", "error", "-y", "-i"])
        .arg(data(&format!("clips/{clip}")));
    ffmpeg.args(["-filter_complex", &graph, "-vsync", "passthrough"]);
    for name in names {
        ffmpeg
            .args(["-map", &format!("[{name}]"), "-f", "rawvideo"])
            .arg(scratch(name));
    }
    assert!(ffmpeg.status().unwrap().success());
    let [original, interlaced, bwdif] = names.map(|name| std::fs::read(scratch(name)).unwrap());

    let caps = format!(
        "video/x-raw,format={format},width={width},height={height},framerate=25/1,\
         interlace-mode=interleaved,field-order={order}-field-first"
    );
    let frames = interlaced.chunks(info(&caps).size());
    let frames = frames.map(|bytes| gst::Buffer::from_slice(bytes.to_vec()));
    let mut ours = Vec::new();
    for buffer in play(&mut harness("cudadeinterlace", &caps), frames) {
        ours.extend_from_slice(&buffer.map_readable().unwrap());
    }
    let level = |sample: &[u8]| match *sample {
        [low, high] => f64::from(u16::from_le_bytes([low, high])) / 4.0,
        _ => f64::from(sample[0]),
    };
    [ours, bwdif].map(|result| {
        assert_eq!(result.len(), FRAMES * info(&caps).size());
        let step = bits.div_ceil(8) as usize;
        let pairs = result.chunks(step).zip(original.chunks(step));
        psnr(pairs.map(|(result, original)| level(result) - level(original)))
    })
}

fn assert_near_bwdif(clips: &[(&str, [u32; 2], u32, &str)]) {
    let shortfalls = Vec::from_iter(clips.iter().map(|&(clip, size, bits, order)| {
        let [ours, bwdif] = scores(clip, size, bits, order);
        println!("{clip}, {bits} bits, {order} field first: {ours:.2} dB, bwdif {bwdif:.2} dB");
        bwdif - ours
    }));
    assert!(
        shortfalls.iter().all(|&shortfall| shortfall < 0.5),
        "{shortfalls:?}"
    );
}

case!(
    clips_that_the_constants_were_fitted_on,
    [NoGpu],
    timeout = 300,
    {
        assert_near_bwdif(&[
            ("tennis.mp4", [1920, 1080], 8, "top"),
            ("animation.mp4", [1280, 720], 8, "top"),
            ("screen-scroll.webm", [1280, 720], 8, "top"),
            ("waterfall.mp4", [1280, 720], 8, "top"),
        ]);
    }
);

case!(other_clips, [NoGpu], timeout = 300, {
    assert_near_bwdif(&[
        ("street.mp4", [1920, 1080], 8, "top"),
        ("talking-head.mp4", [1080, 1920], 8, "top"),
        ("fade.mp4", [1920, 1080], 8, "top"),
        ("ai-generated.mp4", [1280, 720], 8, "top"),
        ("ai-generated.mp4", [1280, 720], 10, "bottom"),
    ]);
});
