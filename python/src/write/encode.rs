//! The pipeline that encodes frames. It starts with the first of them, which tells the size and the GPU.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use gst::ClockTime;
use gst::prelude::*;
use gst_app::AppSrc;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::frames::{FramePool, Images};
use super::sound::{self, Sound};
use crate::error::{Result, failed};
use crate::interrupt::Check;
use crate::pipeline::{Pipeline, descriptor_path};
use crate::runtime;

/// OpenH264 ends at level 5.2.
const MOST_CPU_MACROBLOCKS: u32 = 36_864;
/// The most frames that wait for the encoder.
const QUEUED_FRAMES: u64 = 16;
const QUEUE_STEP: Duration = Duration::from_millis(1);

#[derive(FromPyObject)]
pub struct Settings {
    /// Frames, and the seconds that they take.
    rate: (i32, i32),
    quality: u32,
    /// In bits a second. It takes the place of `quality`.
    bitrate: Option<u64>,
    /// The frames from one key frame to the next.
    gop: u32,
    /// The N of the encoder's preset `pN`.
    preset: u32,
    /// Packets with low latency, and not a file.
    live: bool,
    software: bool,
    /// None follows the first tensor.
    gpu: Option<u32>,
}

pub struct Encoder {
    settings: Settings,
    sound: Option<Sound>,
    running: Option<Running>,
}

struct Running {
    pipeline: Pipeline,
    source: AppSrc,
    size: (u32, u32),
    pool: FramePool,
    frames: u64,
    /// Where the muxer keeps the media until it has written the index, which comes first in the file.
    _media: Option<File>,
}

impl Encoder {
    pub fn new(settings: Settings, sound: Option<Sound>) -> Self {
        Self {
            settings,
            sound,
            running: None,
        }
    }

    pub fn write(&mut self, images: &Images, key_frame: bool, check: Check) -> Result<()> {
        if images.len() == 0 {
            return Ok(());
        }
        let running = match &mut self.running {
            Some(running) => running,
            empty => empty.insert(Running::start(&self.settings, self.sound.as_ref(), images)?),
        };
        if images.size() != running.size {
            let ((width, height), (first_width, first_height)) = (images.size(), running.size);
            return Err(PyValueError::new_err(format!(
                "the frames are {width}x{height}, and the video is {first_width}x{first_height}. \
                 Resize them, or start another video"
            ))
            .into());
        }
        let rate = self.settings.rate;
        if images.gpu() != running.pool.gpu {
            running.pool = FramePool::new(images, rate.into())?;
        }
        let time =
            |frames: u64| ClockTime::SECOND.mul_div_round(frames * rate.1 as u64, rate.0 as u64);
        if key_frame {
            let request = gst_video::DownstreamForceKeyUnitEvent::builder()
                .running_time(time(running.frames))
                .all_headers(true);
            running.source.send_event(request.build());
        }
        for number in 0..images.len() {
            running.wait_for_room(check)?;
            let mut frame = running.pool.frame(images, number)?;
            let (start, end) = (time(running.frames), time(running.frames + 1));
            frame.make_mut().set_pts(start);
            (frame.make_mut()).set_duration(end.zip(start).map(|(end, start)| end - start));
            let sample = gst::Sample::builder()
                .buffer(&frame)
                .caps(&running.pool.caps);
            running.source.push_sample(&sample.build())?;
            running.frames += 1;
        }
        Ok(())
    }

    pub fn set_bitrate(&mut self, bitrate: u64) {
        self.settings.bitrate = Some(bitrate);
        if let Some(running) = &self.running {
            let encoder: gst::Element = running.pipeline.element("encoder");
            encoder.set_property("bitrate", kilobits(bitrate));
        }
    }

    fn running(&self) -> Result<&Running> {
        (self.running.as_ref()).ok_or_else(|| failed!("no frames were written. Write at least one"))
    }

    pub fn end(&self) -> Result<()> {
        Ok(self.running()?.source.end_of_stream().map(drop)?)
    }

    pub fn pull(&self, check: Check) -> Result<Option<gst::Buffer>> {
        let sample = self.running()?.pipeline.pull(check)?;
        Ok(sample.and_then(|sample| sample.buffer_owned()))
    }
}

impl Running {
    fn start(settings: &Settings, sound: Option<&Sound>, images: &Images) -> Result<Self> {
        let gpu = settings.gpu.or(images.gpu());
        gpu.map(runtime::gpu).transpose()?;
        let (width, height) = images.size();
        if settings.software && width.div_ceil(16) * height.div_ceil(16) > MOST_CPU_MACROBLOCKS {
            return Err(PyValueError::new_err(format!(
                "the frames are {width}x{height}, and the CPU encodes at most the area of 4096x2304. \
                 Resize them, or use a GPU"
            ))
            .into());
        }
        let mut description = format!(
            "appsrc name=source format=time max-bytes=0 ! rsnvh264enc name=encoder {}",
            properties(settings, gpu)
        );
        let media = (!settings.live).then(tempfile::tempfile).transpose();
        let media = media.map_err(|cause| {
            failed!("cannot make a temporary file: {cause}. Set TMPDIR to a folder that you may write to")
        })?;
        description += &match &media {
            Some(media) => format!(
                " ! h264parse ! mp4mux name=muxer faststart=true faststart-file={} \
                 ! appsink name=sink max-buffers=16",
                descriptor_path(media)
            ),
            None => " ! video/x-h264,stream-format=byte-stream,profile=constrained-baseline \
                     ! appsink name=sink"
                .into(),
        };
        if sound.is_some() {
            // With mid/side coding, FFmpeg 5.1 mixes unlike channels into each other.
            description += " appsrc name=sound format=time ! audioconvert ! audioresample \
                            ! avenc_aac name=aac aac-ms=false bitrate=192000 ! muxer.";
        }
        let pipeline = Pipeline::new(&description)?;
        let status = Arc::clone(&pipeline.status);
        let encoded = pipeline
            .element::<gst::Element>("encoder")
            .static_pad("src");
        (encoded.expect("an encoder has this pad")).add_probe(
            gst::PadProbeType::BUFFER,
            move |_, _| {
                status.note_progress();
                gst::PadProbeReturn::Ok
            },
        );
        pipeline.play()?;
        if let Some(Sound { caps, buffer }) = sound {
            sound::remove_delay(&pipeline.element("aac"));
            let source: AppSrc = pipeline.element("sound");
            source.push_sample(&gst::Sample::builder().buffer(buffer).caps(caps).build())?;
            source.end_of_stream()?;
        }
        Ok(Self {
            source: pipeline.element("source"),
            pipeline,
            size: images.size(),
            pool: FramePool::new(images, settings.rate.into())?,
            frames: 0,
            _media: media,
        })
    }

    /// The source could block by itself, but then neither an error nor Ctrl-C would end the wait.
    fn wait_for_room(&self, check: Check) -> Result<()> {
        self.pipeline.wait(check, QUEUE_STEP, || {
            let has_room = self.source.current_level_buffers() < QUEUED_FRAMES;
            if !has_room {
                std::thread::sleep(QUEUE_STEP);
            }
            has_room.then_some(())
        })
    }
}

fn properties(settings: &Settings, gpu: Option<u32>) -> String {
    let quality = settings.quality;
    let rate_control = match settings.bitrate.map(kilobits) {
        Some(bitrate) if settings.live => format!("rc-mode=cbr bitrate={bitrate}"),
        Some(bitrate) => format!("rc-mode=vbr bitrate={bitrate}"),
        // OpenH264 has no constant quality, and a constant quantiser is the nearest to it.
        None if settings.software => format!("qp-const={quality}"),
        None => format!("rc-mode=vbr const-quality={quality}"),
    };
    let tools = match settings.live {
        true => "tune=low-latency zerolatency=true",
        false => "bframes=3 b-adapt=true rc-lookahead=32 temporal-aq=true",
    };
    let backend = if settings.software {
        "software"
    } else {
        "auto"
    };
    let device = gpu.map_or(-1, i64::from);
    format!(
        "backend={backend} cuda-device-id={device} gop-size={} preset=p{} {rate_control} {tools}",
        settings.gop, settings.preset
    )
}

/// The encoder counts 1024 bits to the kbit.
fn kilobits(bitrate: u64) -> u32 {
    (bitrate / 1024) as u32
}
