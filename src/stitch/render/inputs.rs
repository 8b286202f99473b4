//! Brings the cameras' frames to where a renderer reads them, and makes interlaced ones progressive.

use std::collections::BTreeMap;
use std::sync::Arc;

use gst_video::video_frame::Readable;
use gst_video::{VideoFrame, VideoFrameRef, VideoInfo};
use parking_lot::Mutex;

use crate::deinterlace::cuda::Deinterlacer;
use crate::deinterlace::{self, Field, Window};
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, Importer, Incoming, shape};
use crate::stitch::rig::MAX_CAMERAS;
use crate::trace::Metrics;

pub type ByPad<T> = [Option<T>; MAX_CAMERAS];

#[derive(Clone)]
pub struct CameraFrame {
    pub buffer: gst::Buffer,
    pub info: VideoInfo,
    /// `None` if the frame is progressive.
    pub fields: Option<Fields>,
}

/// How to deinterlace a frame. The next one is not used, because waiting for it would add delay.
#[derive(Clone)]
pub struct Fields {
    pub first: Field,
    pub shown: Field,
    /// The frame just before, which has the same format and size.
    pub previous: Option<gst::Buffer>,
}

impl CameraFrame {
    fn is_in(&self, buffer: &gst::Buffer) -> bool {
        self.buffer.as_ptr() == buffer.as_ptr()
    }

    fn is_same_picture(&self, other: &Self) -> bool {
        let shown = |frame: &Self| frame.fields.as_ref().map(|fields| fields.shown);
        self.is_in(&other.buffer) && shown(self) == shown(other)
    }

    fn previous(&self) -> Option<&gst::Buffer> {
        self.fields.as_ref()?.previous.as_ref()
    }
}

impl Fields {
    fn window<T>(&self, previous: Option<T>, current: T) -> Window<T> {
        Window {
            previous,
            current,
            next: None,
            first: self.first,
            field: self.shown,
        }
    }
}

#[derive(Clone)]
pub struct CameraInput {
    pub pad: usize,
    pub frame: CameraFrame,
    pub importer: Arc<Importer>,
}

fn with_pad_name<T>(pad: usize, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.context(format_args!("sink_{pad}")))
}

/// The last frame of each pad, on the GPU. One that is held, or comes from a slower camera, is uploaded and
/// deinterlaced once.
#[derive(Clone, Default)]
pub struct DeviceInputs(BTreeMap<usize, Arc<DeviceInput>>);

struct DeviceInput {
    input: CameraInput,
    current: Arc<Incoming>,
    previous: Option<Arc<Incoming>>,
    progressive: Mutex<Option<DeviceFrame>>,
}

impl DeviceInputs {
    /// Starts the copies of the frames that are not on the GPU yet, and waits for none.
    pub fn fetch(&mut self, inputs: &[CameraInput], number: u64) -> Result<()> {
        (self.0).retain(|&pad, _| inputs.iter().any(|input| input.pad == pad));
        for input in inputs {
            let fetched = match self.0.remove(&input.pad) {
                Some(known) if known.input.frame.is_same_picture(&input.frame) => known,
                known => Arc::new(with_pad_name(
                    input.pad,
                    DeviceInput::new(input, known, number),
                )?),
            };
            self.0.insert(input.pad, fetched);
        }
        Ok(())
    }

    pub fn await_gl(&self) -> bool {
        self.0.values().any(|input| input.current.awaits_gl())
    }

    /// The progressive frames, for later work on `stream`, which must always be the same.
    pub fn ready_on(
        &self,
        stream: &Stream,
        metrics: &Metrics,
        number: u64,
    ) -> Result<ByPad<DeviceFrame>> {
        let mut frames = ByPad::default();
        for (&pad, input) in &self.0 {
            frames[pad] = Some(with_pad_name(pad, input.ready_on(stream, metrics, number))?);
        }
        Ok(frames)
    }
}

impl DeviceInput {
    /// Takes over the copies that it needs from the pad's `last` frame.
    fn new(input: &CameraInput, last: Option<Arc<Self>>, number: u64) -> Result<Self> {
        let frame = &input.frame;
        let copy_of = |buffer: &gst::Buffer| {
            let last = last.as_ref()?;
            match last.input.frame.previous() {
                _ if last.input.frame.is_in(buffer) => Some(last.current.clone()),
                Some(older) if older.as_ptr() == buffer.as_ptr() => last.previous.clone(),
                _ => None,
            }
        };
        let (current, previous) = (copy_of(&frame.buffer), frame.previous().and_then(copy_of));
        // Its memory can then serve for the new frame.
        drop(last);
        let current = match current {
            Some(current) => current,
            None => Arc::new(input.importer.fetch(&frame.buffer, &frame.info, number)?),
        };
        Ok(Self {
            input: input.clone(),
            current,
            previous,
            progressive: Mutex::default(),
        })
    }

    fn ready_on(&self, stream: &Stream, metrics: &Metrics, number: u64) -> Result<DeviceFrame> {
        let CameraInput {
            frame, importer, ..
        } = &self.input;
        let Some(fields) = &frame.fields else {
            return self.current.ready_on(stream);
        };
        let mut progressive = self.progressive.lock();
        if let Some(progressive) = &*progressive {
            return Ok(progressive.clone());
        }
        let window = (fields.window(self.previous.as_ref(), &self.current))
            .try_map(|frame| frame.ready_on(stream))?;
        let target = importer.scratch_frame(&frame.info)?;
        let kernel = Deinterlacer::new(stream.context())?;
        let queued = kernel.deinterlace(window, target, stream, metrics, number)?;
        Ok(progressive.insert(queued.into_frame()?).clone())
    }
}

/// The last interlaced frame of each pad, with its progressive picture in system memory.
#[derive(Default)]
pub struct HostInputs(BTreeMap<usize, (CameraFrame, gst::Buffer)>);

impl HostInputs {
    /// Gives `work` the progressive frames, by pad.
    pub fn with<T>(
        &mut self,
        inputs: &[CameraInput],
        number: u64,
        work: impl FnOnce(&[Option<VideoFrameRef<&gst::BufferRef>>]) -> Result<T>,
    ) -> Result<T> {
        let is_interlaced = |input: &&CameraInput| input.frame.fields.is_some();
        (self.0).retain(|&pad, _| (inputs.iter().filter(is_interlaced)).any(|it| it.pad == pad));
        let mut mapped = ByPad::default();
        for input in inputs {
            mapped[input.pad] = Some(with_pad_name(input.pad, self.map(input, number))?);
        }
        work(
            &mapped
                .each_ref()
                .map(|frame| frame.as_ref().map(VideoFrame::as_video_frame_ref)),
        )
    }

    fn map(&mut self, input: &CameraInput, number: u64) -> Result<VideoFrame<Readable>> {
        let (frame, info) = (&input.frame, &input.frame.info);
        let to_host = |buffer: &&gst::Buffer| input.importer.to_host(buffer, info, number);
        let Some(fields) = &frame.fields else {
            return to_host(&&frame.buffer);
        };
        let no_memory = || error!(Device, "there is no memory for a deinterlaced frame");
        let progressive = match self.0.remove(&input.pad) {
            Some((known, progressive)) if known.is_same_picture(frame) => progressive,
            last => {
                let mut buffer = match last {
                    Some((known, buffer)) if shape(&known.info) == shape(info) => buffer,
                    _ => gst::Buffer::with_size(info.size()).map_err(|_| no_memory())?,
                };
                let mapped = fields
                    .window(frame.previous(), &frame.buffer)
                    .try_map(to_host)?;
                let window = mapped.try_map(|frame| Result::<_>::Ok(frame.as_video_frame_ref()))?;
                let mut target = VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), info)
                    .map_err(|_| no_memory())?;
                deinterlace::cpu::deinterlace(&window, &mut target)?;
                drop(target);
                buffer
            }
        };
        self.0
            .insert(input.pad, (frame.clone(), progressive.clone()));
        VideoFrame::from_buffer_readable(progressive, info).map_err(|_| no_memory())
    }
}
