//! Video held in memory, so that an encoder can be fed and judged apart from any decoder.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameRef, VideoInfo};
use rayon::prelude::*;

use crate::harness::{CUDA, check_elements, context, launch};

const PHOTO: &str = "rigs/gopro-fusion/GPFR7152_img1.jpg";

const PHOTO_FRAMES: usize = 60;
const CLIP_FRAMES: usize = 120;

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

/// Plays a pipeline to its end, and passes on what reaches its appsink `sink`.
pub fn for_each_sample(pipeline: &gst::Pipeline, mut take: impl FnMut(gst::Sample)) {
    // Making the GPU's context anew would take longer than most of these pipelines.
    context();
    let (sink, bus) = (sink_in(pipeline), pipeline.bus().unwrap());
    sink.set_sync(false);
    sink.set_max_buffers(2);
    pipeline.set_state(gst::State::Playing).ok();
    loop {
        if let Some(error) = bus.pop_filtered(&[gst::MessageType::Error]) {
            panic!("{error:?}");
        }
        match sink.try_pull_sample(gst::ClockTime::SECOND) {
            Some(sample) => take(sample),
            None if sink.is_eos() => break,
            None => {}
        }
    }
    check_elements(pipeline);
    pipeline.set_state(gst::State::Null).unwrap();
}

impl From<gst::Sample> for Footage {
    fn from(sample: gst::Sample) -> Self {
        Self {
            caps: sample.caps_owned().unwrap(),
            buffers: Vec::from_iter(sample.buffer_owned()),
        }
    }
}

impl Footage {
    /// Everything that reaches the appsink `sink` with the caps that come last.
    pub fn collect(pipeline: &gst::Pipeline) -> Self {
        let mut samples = Vec::new();
        for_each_sample(pipeline, |sample| samples.push(sample));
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

    /// The start of a file in `clips`, at 30 frames a second.
    pub fn from_clip(name: &'static str) -> Self {
        static DECODED: LazyLock<Mutex<HashMap<&str, Footage>>> = LazyLock::new(Mutex::default);
        let decode = || {
            let source = data(&format!("clips/{name}"));
            let pipeline = launch(&format!(
                "{source} ! decodebin ! videoconvert ! video/x-raw,format=NV12 ! appsink name=sink"
            ));
            let (mut size, mut buffers) = ((0, 0), Vec::new());
            for_each_sample(&pipeline, |sample| {
                let frame = Self::from(sample);
                size = (frame.info().width(), frame.info().height());
                buffers.push(gst::Buffer::from_mut_slice(
                    [frame.plane(0, 0), frame.plane(0, 1)].concat(),
                ));
            });
            buffers.truncate(CLIP_FRAMES);
            Self {
                caps: nv12_caps(size.0, size.1),
                buffers,
            }
        };
        DECODED
            .lock()
            .unwrap()
            .entry(name)
            .or_insert_with(decode)
            .clone()
    }

    /// A 1080p pan over the middle of a photograph.
    pub fn photo_pan() -> Self {
        static MADE: LazyLock<Footage> = LazyLock::new(|| {
            let source = data(PHOTO);
            let photo = Footage::collect(&launch(&format!(
                "{source} ! jpegdec ! videoconvert ! video/x-raw,format=NV12 ! appsink name=sink"
            )));
            let (info, planes) = (photo.info(), [photo.plane(0, 0), photo.plane(0, 1)]);
            let frames = (0..PHOTO_FRAMES)
                .into_par_iter()
                .map(|time| view(&info, &planes, time));
            Footage {
                caps: nv12_caps(1920, 1080),
                buffers: frames.map(gst::Buffer::from_mut_slice).collect(),
            }
        });
        MADE.clone()
    }

    pub fn on_gpu(&self) -> Self {
        self.through(&format!("cudaupload ! {CUDA}"))
    }

    pub fn info(&self) -> VideoInfo {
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

    /// A pipeline that feeds each buffer once to `rest`, with the timestamps that it has.
    pub fn replaying(&self, rest: &str) -> gst::Pipeline {
        let pipeline = launch(&format!("appsrc name=source format=time ! {rest}"));
        let mut buffers = self.buffers.clone().into_iter();
        let feed = move |source: &gst_app::AppSrc, _| {
            // A refusal means that the pipeline is stopping.
            let _ = buffers.next().map_or_else(
                || source.end_of_stream(),
                |buffer| source.push_buffer(buffer),
            );
        };
        (self.source_in(&pipeline))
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

/// One 1080p frame of the pan, sampled bilinearly.
fn view(photo: &VideoInfo, planes: &[Vec<u8>; 2], time: usize) -> Vec<u8> {
    let (width, height) = (photo.width() as f32, photo.height() as f32);
    let progress = time as f32 / PHOTO_FRAMES as f32 - 0.5;
    let (scale, shift) = (
        0.65 * width / 1920.0,
        [0.13 * width * progress, 0.04 * height * progress],
    );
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
