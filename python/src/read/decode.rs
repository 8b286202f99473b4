//! Decodes a list of frames to RGB, with one pipeline for each [`Run`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst_app::{AppSrc, AppSrcCallbacks};
use gst_video::{VideoCropMeta, VideoInfo};
use pyo3::prelude::*;

use super::feed::{Feed, SLOT_DURATION};
use super::index::{Index, Start};
use super::plan::Run;
use crate::error::{Error, Result, failed};
use crate::interrupt::Check;
use crate::pipeline::Pipeline;

#[derive(FromPyObject)]
pub struct Settings {
    pub size: (u32, u32),
    /// None for frames in host memory.
    pub gpu: Option<u32>,
    pub channels_first: bool,
    /// Whether a frame that the decoder flags as damaged is taken.
    allow_damaged: bool,
    /// Whether the caller takes frames as fast as they come.
    eager: bool,
}

pub struct Decoder {
    index: Arc<Index>,
    settings: Settings,
    frames: Vec<usize>,
    done: usize,
    /// The least kind of packet at which a run begins.
    start: Start,
    running: Option<Running>,
}

impl Decoder {
    pub fn new(index: Arc<Index>, frames: Vec<usize>, settings: Settings) -> Self {
        Self {
            index,
            settings,
            frames,
            done: 0,
            start: Start::Likely,
            running: None,
        }
    }

    pub fn next_frame(&mut self, check: Check) -> Result<gst::Sample> {
        loop {
            let mut running = match self.running.take().filter(Running::has_more) {
                Some(running) => running,
                None => {
                    let run = Run::for_first(&self.index, &self.frames[self.done..], self.start);
                    Running::start(&self.index, run, &describe(&self.index, &self.settings))?
                }
            };
            let is_damaged = |frame: &gst::Sample| {
                (frame.buffer()).is_some_and(|it| it.flags().contains(gst::BufferFlags::CORRUPTED))
            };
            let frame = running.next(check)?;
            let number = self.frames[self.done];
            let packet = &self.index.packets[self.index.frames[number]];
            let is_whole =
                (frame.as_ref()).is_some_and(|it| !is_damaged(it) || packet.is_flagged_in_error);
            // The key frame may be to blame, so the frame gets another try from an IDR picture.
            let began_in_doubt = self.index.packets[running.run.first].start == Start::Likely;
            if !is_whole && began_in_doubt && self.start == Start::Likely {
                self.start = Start::Certain;
                continue;
            }
            let frame = frame.ok_or_else(|| {
                failed!("frame {number} is too damaged to decode. Leave it out, or repair the file")
            })?;
            if !is_whole && !self.settings.allow_damaged {
                return Err(failed!(
                    "frame {number} is damaged. Pass allow_damaged=True to take it as it is"
                ));
            }
            self.done += 1;
            self.running = Some(running);
            return Ok(frame);
        }
    }
}

pub struct Running {
    pipeline: Pipeline,
    run: Arc<Run>,
    done: usize,
    /// Ends the source's wait for the demuxer.
    stopping: Arc<AtomicBool>,
}

impl Running {
    /// `elements` lead from packets to frames.
    pub fn start(index: &Arc<Index>, run: Run, elements: &str) -> Result<Self> {
        let running = Self {
            pipeline: Pipeline::new(&format!(
                "appsrc name=source format=time ! {elements} ! appsink name=sink max-buffers=4"
            ))?,
            run: Arc::new(run),
            done: 0,
            stopping: Arc::default(),
        };
        let mut feed = Feed::new(Arc::clone(index), Arc::clone(&running.run));
        let status = Arc::clone(&running.pipeline.status);
        let stopping = Arc::clone(&running.stopping);
        let supply = move |source: &AppSrc, _| {
            let packet = feed.next(&mut || {
                // The demuxer has a limit of its own on doing nothing.
                status.note_progress();
                match stopping.load(Ordering::Relaxed) {
                    true => Err(failed!("the request has ended")),
                    false => Ok(()),
                }
            });
            // The source refuses input only when it is stopping.
            match packet {
                Ok(Some(packet)) => drop(source.push_sample(&packet)),
                Ok(None) => drop(source.end_of_stream()),
                Err(Error::Failed(cause)) => status.fail(cause),
                Err(Error::Python(_)) => status.fail("memory ran out while it was read".into()),
            }
        };
        let source: AppSrc = running.pipeline.element("source");
        source.set_callbacks(AppSrcCallbacks::builder().need_data(supply).build());
        let converter = running.pipeline.bin.by_name("converter");
        if let Some((converter, uncropped)) = converter.zip(index.uncropped_size) {
            crop(&converter, uncropped, index.size);
        }
        running.pipeline.play()?;
        Ok(running)
    }

    fn has_more(&self) -> bool {
        self.done < self.run.slots.len()
    }

    /// The next wanted frame, or none if the decoder has passed over it.
    pub fn next(&mut self, check: Check) -> Result<Option<gst::Sample>> {
        let wanted = Some(SLOT_DURATION * self.run.slots[self.done]);
        self.done += 1;
        while let Some(frame) = self.pipeline.pull(check)? {
            let pts = frame.buffer().and_then(|buffer| buffer.pts());
            if pts >= wanted {
                return Ok((pts == wanted).then_some(frame));
            }
        }
        Ok(None)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

/// Has the converter take only the top left part of the frames that are of the size `from`.
fn crop(converter: &gst::Element, from: (u32, u32), (width, height): (u32, u32)) {
    converter.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
        let format = pad
            .current_caps()
            .and_then(|it| VideoInfo::from_caps(&it).ok());
        if format.is_some_and(|it| (it.width(), it.height()) == from)
            && let Some(frame) = info.buffer_mut()
        {
            VideoCropMeta::add(frame.make_mut(), (0, 0, width, height));
        }
        gst::PadProbeReturn::Ok
    });
}

fn describe(index: &Index, settings: &Settings) -> String {
    let (width, height) = settings.size;
    let format = if settings.channels_first {
        "RGBP"
    } else {
        "RGB"
    };
    let (device, memory) = match settings.gpu {
        Some(id) => (format!("cuda-device-id={id}"), "(memory:CUDAMemory)"),
        None => Default::default(),
    };
    let decoder = match index.decoder {
        "vp8dec" => "vp8dec".into(),
        ours => format!("{ours} {device} eager-engines={}", settings.eager),
    };
    format!(
        "{decoder} ! rscudaconvertscale name=converter {device} add-borders=false video-direction={} \
         ! video/x-raw{memory},format={format},width={width},height={height},colorimetry=sRGB",
        index.direction
    )
}
