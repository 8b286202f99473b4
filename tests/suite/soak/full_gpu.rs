//! A GPU whose memory another process has taken.

use gstnvcodec::testing::driver::cuda::{Context, DeviceBuffer};

use super::{clip, only_on_request, open_gpu};
use crate::case;
use crate::support::tool;

const STEP_BYTES: usize = 128 << 20;

/// Takes all but about `spare` bytes, the last of them in steps that can be given back one by one.
fn fill(gpu: &Context, spare: usize) -> Vec<DeviceBuffer> {
    let mut taken = Vec::new();
    for (size, floor) in [(1 << 30, 6 << 30), (STEP_BYTES, spare + STEP_BYTES)] {
        while gpu.free_memory().unwrap() > floor {
            taken.push(DeviceBuffer::new(gpu, size).unwrap());
        }
    }
    taken
}

// The pipeline gets more room each time, so that it runs short at one stage after another, until it plays.
case!(gives_a_clear_error, [Gpu], timeout = 600, {
    only_on_request();
    let description = format!(
        "filesrc location={} ! h264parse ! nvh264dec backend=nvdec \
         ! videostitcher backend=cuda width=4096 height=2048 ! nvh264enc backend=cuda ! fakesink",
        clip(3840, 2160, "").display()
    );
    let mut taken = fill(&open_gpu().unwrap(), 16 << 20);
    for refusals in 0.. {
        let mut command = tool("gst-launch-1.0");
        let output = command
            .args(description.split_whitespace())
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            assert!(refusals > 0, "the pipeline played on a full GPU");
            return;
        }
        assert!(output.status.code().is_some(), "{}: {text}", output.status);
        assert!(text.contains("nvidia-smi shows who holds"), "{text}");
        assert!(
            taken.pop().is_some(),
            "the pipeline fails on an empty GPU: {text}"
        );
    }
});
