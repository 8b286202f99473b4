//! Video held in memory, so that an encoder can be fed and judged apart from any decoder.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};
use rayon::prelude::*;

use crate::harness::{check_elements, context, launch};

pub const GOPRO: &str = "rigs/gopro-fusion/GPFR7152_img1.jpg";
pub const BRIDGE: &str = "rigs/bridge-3fisheye/Media/CameraB.0001.jpg";

const PHOTO_FRAMES: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CameraMove {
    Pan,
    Zoom,
}

#[derive(Clone)]
pub struct Footage {
    pub caps: gst::Caps,
    pub buffers: Vec<gst::Buffer>,
}

fn data(path: &str) -> String {
    format!(
        "filesrc location=\"{}\"",
        crate::harness::data(path).display()
    )
}

pub fn sink_in(pipeline: &gst::Pipeline) -> gst_app::AppSink {
    pipeline.by_name("sink").and_downcast().unwrap()
}

fn nv12_caps(width: u32, height: u32) -> gst::Caps {
    VideoInfo::builder(VideoFormat::Nv12, width, height)
        .fps((30, 1))
        .build()
        .unwrap()
        .to_caps()
        .unwrap()
}

impl Footage {
    /// Everything that reaches the appsink `sink` with the caps that come last.
    pub fn collect(pipeline: &gst::Pipeline) -> Self {
        // Making the GPU's context anew would take longer than most of these pipelines.
        context();
        let (sink, bus) = (sink_in(pipeline), pipeline.bus().unwrap());
        sink.set_sync(false);
        pipeline.set_state(gst::State::Playing).ok();
        let mut samples = Vec::new();
        loop {
            if let Some(error) = bus.pop_filtered(&[gst::MessageType::Error]) {
                panic!("{error:?}");
            }
            match sink.try_pull_sample(gst::ClockTime::SECOND) {
                Some(sample) => samples.push(sample),
                None if sink.is_eos() => break,
                None => {}
            }
        }
        check_elements(pipeline);
        pipeline.set_state(gst::State::Null).unwrap();
        let caps = samples
            .last()
            .expect("the pipeline gives frames")
            .caps_owned()
            .unwrap();
        samples.retain(|sample| sample.caps() == Some(&caps));
        Self {
            caps,
            buffers: samples
                .iter()
                .filter_map(|sample| sample.buffer_owned())
                .collect(),
        }
    }

    /// Up to 100 frames of a conformance clip, taken as progressive.
    pub fn from_clip(name: &str) -> Self {
        let source = data(&format!("h264/{name}"));
        let decoded = Self::collect(&launch(&format!(
            "{source} ! h264parse ! nvh264dec ! video/x-raw,format=NV12 ! appsink name=sink"
        )));
        let info = decoded.info();
        let packed = |frame| {
            gst::Buffer::from_mut_slice([decoded.plane(frame, 0), decoded.plane(frame, 1)].concat())
        };
        Self {
            caps: nv12_caps(info.width(), info.height()),
            buffers: (0..decoded.buffers.len().min(100)).map(packed).collect(),
        }
    }

    /// A 1080p camera move over the middle of a photograph.
    pub fn over_photo(path: &'static str, movement: CameraMove) -> Self {
        type Made = HashMap<(&'static str, CameraMove), Footage>;
        static MADE: LazyLock<Mutex<Made>> = LazyLock::new(Mutex::default);
        let make = || {
            let source = data(path);
            let photo = Self::collect(&launch(&format!(
                "{source} ! jpegdec ! videoconvert ! video/x-raw,format=NV12 ! appsink name=sink"
            )));
            let (info, planes) = (photo.info(), [photo.plane(0, 0), photo.plane(0, 1)]);
            let frames = (0..PHOTO_FRAMES)
                .into_par_iter()
                .map(|time| view(&info, &planes, movement, time));
            Self {
                caps: nv12_caps(1920, 1080),
                buffers: frames.map(gst::Buffer::from_mut_slice).collect(),
            }
        };
        MADE.lock()
            .unwrap()
            .entry((path, movement))
            .or_insert_with(make)
            .clone()
    }

    fn info(&self) -> VideoInfo {
        VideoInfo::from_caps(&self.caps).unwrap()
    }

    /// One plane of an NV12 frame, without padding.
    pub fn plane(&self, frame: usize, plane: u32) -> Vec<u8> {
        let info = self.info();
        let mapped =
            VideoFrameRef::from_buffer_ref_readable(self.buffers[frame].as_ref(), &info).unwrap();
        let lines = mapped
            .plane_data(plane)
            .unwrap()
            .chunks(mapped.plane_stride()[plane as usize] as usize);
        let lines: Vec<_> = lines
            .take(info.height() as usize >> plane)
            .map(|line| &line[..info.width() as usize])
            .collect();
        lines.concat()
    }

    /// Past its end, the footage plays backwards and forwards again.
    pub fn frame(&self, number: usize) -> gst::Buffer {
        let period = (2 * self.buffers.len() - 2).max(1);
        let mut buffer = self.buffers[(number % period).min(period - number % period)].copy();
        let duration = gst::ClockTime::SECOND / 30;
        let stamped = buffer.make_mut();
        stamped.set_pts(duration * number as u64);
        stamped.set_dts(None);
        stamped.set_duration(duration);
        buffer
    }

    pub fn source_in(&self, pipeline: &gst::Pipeline) -> gst_app::AppSrc {
        let source: gst_app::AppSrc = pipeline.by_name("source").and_downcast().unwrap();
        source.set_caps(Some(&self.caps));
        source
    }

    /// A pipeline that feeds `frames` frames to `rest`.
    pub fn feeding(&self, rest: &str, frames: usize) -> gst::Pipeline {
        let pipeline = launch(&format!("appsrc name=source format=time ! {rest}"));
        let (footage, mut numbers) = (self.clone(), 0..frames);
        let feed = move |source: &gst_app::AppSrc, _| {
            // A refusal means that the pipeline is stopping.
            let _ = match numbers.next() {
                Some(number) => source.push_buffer(footage.frame(number)),
                None => source.end_of_stream(),
            };
        };
        self.source_in(&pipeline)
            .set_callbacks(gst_app::AppSrcCallbacks::builder().need_data(feed).build());
        pipeline
    }

    pub fn through(&self, elements: &str) -> Self {
        let result = Self::collect(&self.feeding(
            &format!("{elements} ! appsink name=sink"),
            self.buffers.len(),
        ));
        assert_eq!(
            result.buffers.len(),
            self.buffers.len(),
            "frames through {elements}"
        );
        result
    }
}

/// One 1080p frame of a camera move, sampled bilinearly.
fn view(photo: &VideoInfo, planes: &[Vec<u8>; 2], movement: CameraMove, time: usize) -> Vec<u8> {
    let (width, height) = (photo.width() as f32, photo.height() as f32);
    let progress = time as f32 / PHOTO_FRAMES as f32 - 0.5;
    let (share, shift) = match movement {
        CameraMove::Pan => (0.65, [0.13 * width * progress, 0.04 * height * progress]),
        CameraMove::Zoom => (0.65 - 0.2 * progress, [0.0; 2]),
    };
    let scale = share * width / 1920.0;
    let mut frame = Vec::with_capacity(1920 * 1080 * 3 / 2);
    for (samples, step) in planes.iter().zip([1usize, 2]) {
        let place = |at: usize, middle: f32, centre: f32| {
            centre / step as f32 + (at as f32 - middle / step as f32) * scale
        };
        for line in 0..1080 / step {
            let y = place(line, 540.0, height / 2.0 + shift[1]);
            frame.extend((0..1920).map(|byte| {
                let x = place(byte / step, 960.0, width / 2.0 + shift[0]);
                let corner = y as usize * width as usize + x as usize * step + byte % step;
                let along = |at: usize| {
                    f32::from(samples[at]) * (1.0 - x.fract())
                        + f32::from(samples[at + step]) * x.fract()
                };
                (along(corner) * (1.0 - y.fract())
                    + along(corner + width as usize) * y.fract()
                    + 0.5) as u8
            }));
        }
    }
    frame
}
