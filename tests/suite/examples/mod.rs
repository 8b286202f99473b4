//! The programs in `examples/`, run as their users run them.

mod rust;

use std::path::PathBuf;

use crate::support::{run, scratch};

const FRAMES: usize = 12;
/// Coloured, and different in each frame.
const SCENE: &str = "videotestsrc pattern=ball foreground-color=0xffe08020 background-color=0xff2040c0 \
    num-buffers=12 ! video/x-raw,format=I420,width=320,height=180,framerate=30/1,colorimetry=bt709";

/// Records the scene through `coding`, under a name that gst-launch's syntax would trip over.
fn record(coding: &str) -> PathBuf {
    let (plain, awkward) = (scratch("clip"), scratch("my \"clip\" ! 1.mkv"));
    run(&format!(
        "{SCENE} ! {coding} ! matroskamux name=mux ! filesink location={} \
         audiotestsrc num-buffers=10 ! mux.",
        plain.display()
    ));
    std::fs::rename(plain, &awkward).unwrap();
    awkward
}
