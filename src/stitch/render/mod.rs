//! Draws a [`Plan`], on the CPU or with CUDA. Both follow the same arithmetic.

mod alpha;
pub mod backend;
mod colours;
mod cpu;
mod cuda;
mod exposure;
pub mod inputs;
mod sample_luma;

pub use cpu::CpuRenderer;
pub use cuda::CudaRenderer;
use glam::UVec2;
use gst_video::{VideoFormat, VideoInfo};

use super::plan::{Plan, Scene};
use crate::error::{Result, error};

/// What the renderers read. Frames in other formats are converted first.
pub const INPUT_FORMATS: &[VideoFormat] = {
    use VideoFormat::*;
    &[
        Nv12, I420, P01010le, Uyvy, Yuy2, Y42b, Y444, Yv12, Rgba, Bgra, Rgbx, Bgrx,
    ]
};

pub const OUTPUT_FORMATS: &[VideoFormat] = {
    use VideoFormat::*;
    &[Nv12, I420, Rgba, Bgra, P01010le]
};

fn check_output(plan: &Plan, info: &VideoInfo) -> Result<()> {
    check_frame("the output", info, OUTPUT_FORMATS, plan.view().size())
}

/// The frame of each camera that the scene shows, checked against what was planned.
fn frames_by_camera<'a, F>(
    scene: &Scene,
    on_pad: impl Fn(usize) -> Option<&'a F>,
    info: impl Fn(&F) -> &VideoInfo,
) -> Result<Vec<Option<&'a F>>> {
    let mut frames = vec![None; scene.rig.cameras.len()];
    for &index in &scene.present {
        let camera = &scene.rig.cameras[index];
        let frame = on_pad(camera.pad).ok_or_else(|| {
            error!(
                Settings,
                "input {} was planned for but has no frame", camera.pad
            )
        })?;
        check_frame(
            format_args!("input {}", camera.pad),
            info(frame),
            INPUT_FORMATS,
            camera.size,
        )?;
        frames[index] = Some(frame);
    }
    Ok(frames)
}

fn check_frame(
    what: impl std::fmt::Display,
    info: &VideoInfo,
    formats: &[VideoFormat],
    size: UVec2,
) -> Result<()> {
    let (format, width, height) = (info.format(), info.width(), info.height());
    if !formats.contains(&format) {
        return Err(error!(
            Unsupported,
            "{what} is {format}, but the stitcher needs one of {formats:?}"
        ));
    }
    if UVec2::new(width, height) != size {
        return Err(error!(
            Settings,
            "{what} is {width}x{height}, but was planned as {}x{}", size.x, size.y
        ));
    }
    Ok(())
}
