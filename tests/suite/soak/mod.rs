//! Long runs and hard conditions. On a GPU they have their full length and need it to themselves, so
//! there they run only on request. The other levels run the same cases briefly.

mod damage;
mod full_gpu;
mod growth;
mod many_pipelines;
mod sanitizer;
mod usage;

use std::path::{Path, PathBuf};

use gstnvcodec::testing::driver::cuda;

use crate::support::{Level, level, need_elements, run, scratch, skip};

const CLIP_FRAMES: usize = 10;

/// Skips a case on a GPU unless soaking was asked for.
fn only_on_request() {
    if level() == Level::Gpu && std::env::var_os("NVCODEC_SOAK").is_none() {
        skip("NVCODEC_SOAK is not set");
    }
}

/// How often a case repeats its work: `full` on a GPU, and `brief` elsewhere.
fn rounds(full: usize, brief: usize) -> usize {
    only_on_request();
    if level() == Level::Gpu { full } else { brief }
}

/// Holds the primary context, as an application that uses CUDA does. Otherwise each stop would
/// destroy it, and with it whatever had leaked.
fn open_gpu() -> Option<cuda::Context> {
    let device = cuda::device(0).ok()?;
    Some(cuda::Context::primary(device).unwrap())
}

/// Writes one GOP of moving colour bars as an H.264 byte stream. `options` are x264enc's properties.
fn clip(width: u32, height: u32, options: &str) -> PathBuf {
    need_elements(&["x264enc"]);
    let path = scratch(&format!(
        "{:x}.h264",
        md5::compute(format!("{width} {height} {options}"))
    ));
    run(&format!(
        "videotestsrc num-buffers={CLIP_FRAMES} horizontal-speed=3 \
         ! video/x-raw,format=I420,width={width},height={height},framerate=25/1 \
         ! x264enc speed-preset=veryfast threads=1 bitrate=200 {options} \
         ! video/x-h264,stream-format=byte-stream ! filesink location={}",
        path.display()
    ));
    path
}

/// Two cameras that play `clip` `times` over, decoded, stitched and encoded. It ends before its sink.
fn main_job(clip: &Path, times: usize) -> String {
    let camera = format!(
        "multifilesrc location={} loop=true num-buffers={times} caps=video/x-h264,stream-format=byte-stream,framerate=25/1 \
         ! h264parse ! nvh264dec ! queue ! st.",
        clip.display()
    );
    format!("{camera} {camera} videostitcher name=st width=128 height=64 ! nvh264enc")
}
