//! Deinterlacing, in fields a second. The element gets one frame again and again, so the source costs nothing.
//! The kernel takes no short cut on a still picture.

use crate::convert::rate;
use crate::harness::*;

inventory::submit!(Area(cases));

fn cases() -> Vec<Case> {
    let case = |name: &str, format: &str, memory: &str, frames: u64| {
        let chain = format!(
            "videotestsrc num-buffers=1 pattern=snow ! video/x-raw,format={format},width=1920,height=1080 \
             ! cudaupload ! {memory} ! imagefreeze num-buffers={frames} ! cudadeinterlace mode=interlaced ! {CUDA}"
        );
        Case::new(format!("deinterlace/{name}"), move |_| {
            rate(&chain, 2 * frames)
        })
    };
    vec![
        case("1080i-nv12", "NV12", CUDA, 5000).target(Target::AtLeast(10_000.0)),
        case("1080i-p010", "P010_10LE", CUDA, 5000).target(Target::AtLeast(10_000.0)),
        case("1080i-system-uyvy", "UYVY", "video/x-raw", 1000),
    ]
}
