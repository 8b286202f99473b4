//! A known panorama, cameras cut from it, and a way to run the stitcher on them.

use std::f64::consts::{PI, TAU};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use glam::{DMat3, DVec2, DVec3, UVec2};
use gst_video::prelude::*;
use gst_video::{VideoBufferFlags, VideoInfo};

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
    let pads = (0..frames[0].len()).map(|pad| vec![Clip::of(frames.iter().map(|it| &it[pad]))]);
    let stitched = stitch_clips(properties, &pads.collect::<Vec<_>>(), output).0;
    assert_eq!(stitched.len(), frames.len(), "{properties}");
    stitched
}

/// Stitches the same inputs once for each of `changes`, whose properties are set just before that frame.
pub fn stitch_changing(
    properties: &str,
    inputs: &[Frame],
    output: &VideoInfo,
    changes: &[&'static str],
) -> Vec<Frame> {
    let pads = Vec::from_iter(
        inputs
            .iter()
            .map(|it| vec![Clip::of(vec![it; changes.len()])]),
    );
    let stitched = stitch_clips_changing(properties, &pads, output, changes.to_vec()).0;
    assert_eq!(stitched.len(), changes.len(), "{properties}");
    stitched
}

/// One stream of one camera, at 30 frames a second.
#[derive(Clone)]
pub struct Clip {
    pub frames: Vec<Frame>,
    /// The value of its `image-orientation` tag.
    pub orientation: Option<&'static str>,
    pub flags: VideoBufferFlags,
    /// The time of its first frame, in frames.
    pub start: usize,
}

impl Clip {
    pub fn of<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Self {
        Self {
            frames: frames.into_iter().cloned().collect(),
            orientation: None,
            flags: VideoBufferFlags::empty(),
            start: 0,
        }
    }

    fn play_from(&self, source: &gst_app::AppSrc) {
        source.set_caps(Some(&self.frames[0].info.to_caps().unwrap()));
        let time = |index: usize| gst::ClockTime::SECOND * index as u64 / 30;
        for (index, frame) in (self.start..).zip(&self.frames) {
            let mut buffer = gst::Buffer::from_slice(frame.bytes.clone());
            let writable = buffer.make_mut();
            writable.set_pts(time(index));
            writable.set_duration(time(index + 1) - time(index));
            writable.set_video_flags(self.flags);
            source.push_buffer(buffer).unwrap();
        }
        source.end_of_stream().unwrap();
    }
}

/// Plays each pad's clips one after the other. Gives the output and the warnings.
pub fn stitch_clips(
    properties: &str,
    pads: &[Vec<Clip>],
    output: &VideoInfo,
) -> (Vec<Frame>, Vec<String>) {
    stitch_clips_changing(properties, pads, output, Vec::new())
}

fn stitch_clips_changing(
    properties: &str,
    pads: &[Vec<Clip>],
    output: &VideoInfo,
    changes: Vec<&'static str>,
) -> (Vec<Frame>, Vec<String>) {
    let backend = if level() == Level::NoGpu {
        "cpu"
    } else {
        "cuda"
    };
    let mut description =
        format!("videostitcher name=st backend={backend} {properties} ! appsink name=sink");
    for (pad, clips) in pads.iter().enumerate() {
        let mut to = format!("st.sink_{pad}");
        if clips.len() > 1 {
            description += &format!(" concat name=list{pad} ! {to}");
            to = format!("list{pad}.");
        }
        for (index, clip) in clips.iter().enumerate() {
            let tag = |tag| format!("taginject tags=image-orientation={tag} !");
            let tag = clip.orientation.map(tag).unwrap_or_default();
            description += &format!(" appsrc name=in{pad}_{index} format=time ! {tag} {to}");
        }
    }
    let pipeline = launch(&description);
    let (stitcher, changes) = (
        pipeline.by_name("st").unwrap(),
        Mutex::new(changes.into_iter()),
    );
    stitcher.set_property("emit-signals", true);
    stitcher.connect("samples-selected", false, move |values| {
        let change = changes.lock().unwrap().next().unwrap_or_default();
        for (name, value) in change.split(' ').filter_map(|it| it.split_once('=')) {
            values[0]
                .get::<gst::Element>()
                .unwrap()
                .set_property_from_str(name, value);
        }
        None
    });
    let sink = pipeline.by_name("sink").unwrap();
    sink.set_property("caps", output.to_caps().unwrap());
    for (pad, clips) in pads.iter().enumerate() {
        for (index, clip) in clips.iter().enumerate() {
            let source = pipeline.by_name(&format!("in{pad}_{index}"));
            clip.play_from(&source.and_downcast().unwrap());
        }
    }
    let is_tagged = Arc::new(AtomicBool::new(false));
    let seen = is_tagged.clone();
    sink.sink_pads()[0].add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, info| {
        if let Some(gst::EventView::Tag(event)) = info.event().map(|event| event.view()) {
            let orientation = event.tag().get::<gst::tags::ImageOrientation>();
            seen.fetch_or(orientation.is_some(), Ordering::Relaxed);
        }
        gst::PadProbeReturn::Ok
    });
    let outcome = run_pipeline(&pipeline);
    assert_eq!(outcome.error(), None, "{description}");
    assert!(
        !is_tagged.load(Ordering::Relaxed),
        "a player would turn the panorama"
    );
    (
        outcome.samples.iter().map(Frame::of).collect(),
        outcome.warnings(),
    )
}
