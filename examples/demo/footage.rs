//! Films the scene with a rig of four fisheye cameras.

use std::path::Path;

use glam::{UVec2, Vec3};
use gst::prelude::*;
use gstnvcodec::testing::stitch::rig::{Projection, View};
use rayon::prelude::*;

use crate::scene::{self, Bearing};
use crate::{Outcome, Running};

pub const FRAME_RATE: u64 = 30;
pub const CAMERAS: usize = 4;
/// Across the long side of a frame. The cameras lie on their sides, so together they see both poles.
const FOV: f64 = 200.0;

fn yaw(camera: usize) -> f64 {
    360.0 / CAMERAS as f64 * camera as f64
}

/// The rig as a Hugin project.
pub fn project(size: UVec2) -> String {
    let image = |camera| {
        format!(
            "i w{} h{} f3 v{FOV} y{} p0 r90 n\"camera{camera}.mp4\"\n",
            size.x,
            size.y,
            yaw(camera)
        )
    };
    let images: String = (0..CAMERAS).map(image).collect();
    format!("# hugin project file\np f2 w3840 h1920 v360\n{images}")
}

pub fn film(camera: usize, size: UVec2, frames: u64, path: &Path) -> Outcome {
    let view = View::new(Projection::Fisheye, size, FOV).rotated(yaw(camera), 0.0, 90.0);
    let bearings: Vec<Bearing> = (0..size.element_product())
        .into_par_iter()
        .map(|index| view.ray((index % size.x).into(), (index / size.x).into()))
        .map(|ray| scene::bearing(ray.unwrap_or_default().as_vec3()))
        .collect();
    let landscape: Vec<[u8; 4]> = bearings
        .par_iter()
        .map(|&at| to_pixel(scene::landscape(at)))
        .collect();

    let running = Running::new(&format!(
        "appsrc name=camera format=time block=true \
           caps=video/x-raw,format=RGBx,width={},height={},framerate={FRAME_RATE}/1 \
         ! videoconvert ! video/x-raw,format=NV12 ! nvh264enc bitrate=16000 ! h264parse ! mp4mux ! filesink name=out",
        size.x, size.y
    ))?;
    running.set_path("out", "location", path)?;
    running.play()?;
    let source = running
        .element("camera")
        .downcast::<gst_app::AppSrc>()
        .expect("it is an appsrc");
    // A failed pipeline takes no more frames. Stopping the source then ends a push that waits for room.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let pushed = (0..frames).try_for_each(|number| {
                source
                    .push_buffer(frame(number, &landscape, &bearings))
                    .map(drop)
            });
            pushed.and_then(|()| source.end_of_stream())
        });
        let outcome = running.wait(|_| ());
        source.set_state(gst::State::Null)?;
        outcome
    })
}

fn frame(number: u64, landscape: &[[u8; 4]], bearings: &[Bearing]) -> gst::Buffer {
    let balloons = scene::balloons(number as f32 / FRAME_RATE as f32);
    let mut pixels = landscape.to_vec();
    pixels
        .par_iter_mut()
        .zip(bearings)
        .for_each(|(pixel, &at)| {
            for balloon in balloons.iter().filter(|balloon| balloon.is_near(at)) {
                let behind = Vec3::new(pixel[0].into(), pixel[1].into(), pixel[2].into()) / 255.0;
                *pixel = to_pixel(balloon.paint_over(behind, at));
            }
        });
    let mut buffer = gst::Buffer::from_mut_slice(pixels.into_flattened());
    let time = |number: u64| gst::ClockTime::SECOND * number / FRAME_RATE;
    let timing = buffer.make_mut();
    timing.set_pts(time(number));
    timing.set_duration(time(number + 1) - time(number));
    buffer
}

fn to_pixel(colour: Vec3) -> [u8; 4] {
    (colour * 255.0 + 0.5)
        .extend(255.0)
        .to_array()
        .map(|value| value as u8)
}
