//! A known panorama, cameras cut from it, and a way to run the stitcher on them.

use std::f64::consts::{PI, TAU};

use glam::{DMat3, DVec2, DVec3, UVec2};
use gst::prelude::*;
use gst_video::VideoInfo;

use super::frame::{Frame, info};
use crate::support::{Level, launch, level, run_pipeline, scratch};

pub const CANVAS: UVec2 = UVec2::new(384, 192);
pub const CAMERA: UVec2 = UVec2::new(192, 192);
const FOV: f64 = 170.0;

/// The yaw and pitch of four fisheyes that cover the sphere. One seam crosses the wrap, and one each pole.
pub const POSES: [(f64, f64); 4] = [(45.0, 35.0), (135.0, -35.0), (-135.0, 35.0), (-45.0, -35.0)];

/// Smooth, with different detail in each of red, green and blue, and dark enough for a gain of 1.4.
pub fn scenery(ray: DVec3) -> DVec3 {
    let wave = |direction: [f64; 3]| ray.dot(direction.into()).sin();
    let broad = DVec3::new(
        wave([3.0, 1.0, 0.0]),
        wave([0.0, 2.0, 3.0]),
        wave([-2.0, 3.0, 1.0]),
    );
    let fine = DVec3::new(
        wave([0.0, 9.0, -7.0]),
        wave([8.0, 0.0, 6.0]),
        wave([7.0, -9.0, 0.0]),
    );
    0.38 + 0.12 * broad + 0.09 * fine + 0.1 * wave([14.0, 17.0, 11.0])
}

pub fn turned(yaw: f64, pitch: f64) -> DMat3 {
    DMat3::from_rotation_y(yaw.to_radians()) * DMat3::from_rotation_x(pitch.to_radians())
}

/// What one of the fisheyes sees. It is white outside its circle, where nothing may be read.
pub fn capture(camera: usize, info: &VideoInfo, scene: impl Fn(DVec3) -> DVec3) -> Frame {
    let (size, turn) = (size_of(info), turned(POSES[camera].0, POSES[camera].1));
    Frame::paint(info, |pixel| {
        let point = ((pixel + 0.5) / size - 0.5) * FOV.to_radians();
        let ray = (point.normalize_or_zero() * point.length().sin()).extend(point.length().cos());
        if point.length() > FOV.to_radians() * 0.53 {
            DVec3::ONE
        } else {
            scene(turn * ray)
        }
    })
}

/// The frames of all four fisheyes, each with its own gain.
pub fn capture_all(format: &str, gains: [DVec3; 4], scene: impl Fn(DVec3) -> DVec3) -> Vec<Frame> {
    let info = info(format, CAMERA);
    (0..4)
        .map(|camera| capture(camera, &info, |ray| scene(ray) * gains[camera]))
        .collect()
}

/// The scene as a perfect equirectangular stitch would show it.
pub fn panorama(info: &VideoInfo, scene: impl Fn(DVec3) -> DVec3) -> Frame {
    Frame::paint(info, |pixel| {
        let angles = ((pixel + 0.5) / size_of(info) - 0.5) * DVec2::new(TAU, PI);
        scene(turned(angles.x.to_degrees(), -angles.y.to_degrees()) * DVec3::Z)
    })
}

pub fn size_of(info: &VideoInfo) -> DVec2 {
    UVec2::new(info.width(), info.height()).as_dvec2()
}

/// The property that names a project with this text.
pub fn project(text: &str) -> String {
    let path = scratch("rig.pto");
    std::fs::write(&path, text).unwrap();
    format!("pts={}", path.display())
}

/// The project of the four fisheyes, with more keys for each.
pub fn fisheyes_with(keys: [&str; 4]) -> String {
    let (width, height) = (CAMERA.x, CAMERA.y);
    let images = (POSES.iter().zip(keys)).map(|((yaw, pitch), keys)| {
        format!("i w{width} h{height} f2 v{FOV} y{yaw} p{pitch} r0 S0,{width},0,{height} {keys} n\"{yaw}.jpg\"\n")
    });
    project(&format!(
        "p f2 w{} h{} v360\n{}",
        CANVAS.x,
        CANVAS.y,
        images.collect::<String>()
    ))
}

pub fn fisheyes() -> String {
    fisheyes_with([""; 4])
}

/// Stitches one frame on the backend of this level.
pub fn stitch(properties: &str, inputs: &[Frame], output: &VideoInfo) -> Frame {
    stitch_all(properties, &[inputs], output).remove(0)
}

/// `frames` is by time, then pad. `properties` may name another backend.
pub fn stitch_all(properties: &str, frames: &[&[Frame]], output: &VideoInfo) -> Vec<Frame> {
    let backend = if level() == Level::NoGpu {
        "cpu"
    } else {
        "cuda"
    };
    let mut description =
        format!("videostitcher name=st backend={backend} {properties} ! appsink name=sink");
    for pad in 0..frames[0].len() {
        description += &format!(" appsrc name=in{pad} format=time ! st.sink_{pad}");
    }
    let pipeline = launch(&description);
    pipeline
        .by_name("sink")
        .unwrap()
        .set_property("caps", output.to_caps().unwrap());
    for pad in 0..frames[0].len() {
        let source: gst_app::AppSrc = pipeline
            .by_name(&format!("in{pad}"))
            .and_downcast()
            .unwrap();
        source.set_caps(Some(&frames[0][pad].info.to_caps().unwrap()));
        let time = |index: usize| gst::ClockTime::SECOND * index as u64 / 30;
        for (index, inputs) in frames.iter().enumerate() {
            let mut buffer = gst::Buffer::from_slice(inputs[pad].bytes.clone());
            buffer.make_mut().set_pts(time(index));
            buffer
                .make_mut()
                .set_duration(time(index + 1) - time(index));
            source.push_buffer(buffer).unwrap();
        }
        source.end_of_stream().unwrap();
    }
    let outcome = run_pipeline(&pipeline);
    assert_eq!(outcome.error(), None, "{description}");
    assert_eq!(outcome.samples.len(), frames.len(), "{description}");
    outcome.samples.iter().map(Frame::of).collect()
}
