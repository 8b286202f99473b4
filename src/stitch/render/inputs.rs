//! Brings the cameras' frames to where a renderer reads them, progressive, in a format that it reads and in the
//! output's dynamic range.

use std::collections::BTreeMap;
use std::sync::Arc;

use gst_video::video_frame::Readable;
use gst_video::{VideoFormat, VideoFrame, VideoFrameRef, VideoInfo};
use parking_lot::Mutex;

use super::INPUT_FORMATS;
use crate::colour::ToneMap;
use crate::convert::{self, Framing};
use crate::deinterlace::cuda::Deinterlacer;
use crate::deinterlace::{self, Field, Window};
use crate::driver::cuda::Stream;
use crate::error::{Result, error};
use crate::memory::{DeviceFrame, Importer, Incoming};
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
    /// `None` if the frame has the output's transfer function and primaries.
    pub tone: Option<ToneMap>,
    /// Whether the output has more than 8 bits, which a conversion must then keep.
    pub is_output_deep: bool,
    pub importer: Arc<Importer>,
}

impl CameraInput {
    /// Whether a renderer can read the frame as it is.
    fn is_plain(&self) -> bool {
        self.frame.fields.is_none() && !self.needs_conversion()
    }

    fn needs_conversion(&self) -> bool {
        self.tone.is_some() || !INPUT_FORMATS.contains(&self.frame.info.format())
    }

    fn is_same_picture(&self, other: &Self) -> bool {
        let shown = |input: &Self| input.frame.fields.as_ref().map(|fields| fields.shown);
        self.frame.is_in(&other.frame.buffer)
            && (shown(self), self.tone, self.is_output_deep)
                == (shown(other), other.tone, other.is_output_deep)
    }

    /// The frame after its conversion. Renderers look only at its matrix, range and chroma siting.
    fn converted_info(&self) -> Result<VideoInfo> {
        let info = &self.frame.info;
        let (colorimetry, is_420) = (info.colorimetry(), info.comp_height(1) < info.height());
        let in_format = |format| VideoInfo::builder(format, info.width(), info.height());
        let converted = match (info.has_alpha(), self.is_output_deep) {
            (true, _) => in_format(VideoFormat::Rgba),
            // The samples then only change their places.
            _ if is_420 && self.tone.is_none() => (in_format(VideoFormat::P01010le))
                .colorimetry(&colorimetry)
                .chroma_site(info.chroma_site()),
            (false, true) => in_format(VideoFormat::P01010le),
            (false, false) => in_format(VideoFormat::Rgbx),
        };
        (converted.build()).map_err(|cause| error!(Unsupported, "cannot convert a frame: {cause}"))
    }
}

fn with_pad_name<T>(pad: usize, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.context(format_args!("sink_{pad}")))
}

/// The last frame of each pad, on the GPU. One that is held, or comes from a slower camera, is uploaded and
/// prepared once.
#[derive(Clone, Default)]
pub struct DeviceInputs(BTreeMap<usize, Arc<DeviceInput>>);

struct DeviceInput {
    input: CameraInput,
    current: Arc<Incoming>,
    previous: Option<Arc<Incoming>>,
    prepared: Mutex<Option<DeviceFrame>>,
}

impl DeviceInputs {
    /// Starts the copies of the frames that are not on the GPU yet, and waits for none.
    pub fn fetch(&mut self, inputs: &[CameraInput], number: u64) -> Result<()> {
        (self.0).retain(|&pad, _| inputs.iter().any(|input| input.pad == pad));
        for input in inputs {
            let fetched = match self.0.remove(&input.pad) {
                Some(known) if known.input.is_same_picture(input) => known,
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

    /// The prepared frames, for later work on `stream`, which must always be the same.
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
            prepared: Mutex::default(),
        })
    }

    fn ready_on(&self, stream: &Stream, metrics: &Metrics, number: u64) -> Result<DeviceFrame> {
        if self.input.is_plain() {
            return self.current.ready_on(stream);
        }
        let mut prepared = self.prepared.lock();
        if let Some(prepared) = &*prepared {
            return Ok(prepared.clone());
        }
        let CameraInput {
            frame,
            tone,
            importer,
            ..
        } = &self.input;
        let mut picture = self.current.ready_on(stream)?;
        if let Some(fields) = &frame.fields {
            let previous = self.previous.as_ref().map(|frame| frame.ready_on(stream));
            let window = fields.window(previous.transpose()?, picture);
            let target = importer.scratch_frame(&frame.info)?;
            let kernel = Deinterlacer::new(stream.context())?;
            picture = kernel
                .deinterlace(window, target, stream, metrics, number)?
                .into_frame()?;
        }
        if self.input.needs_conversion() {
            let (from, to) = (&frame.info, &self.input.converted_info()?);
            let (context, whole) = (stream.context(), Framing::whole(from, to));
            let kernel =
                convert::cuda::Converter::with_tone_map(context, from, to, &whole, tone.as_ref())?;
            let target = importer.work_frame(to)?;
            picture = kernel
                .convert(picture, target, stream, metrics, number)?
                .into_frame()?;
        }
        Ok(prepared.insert(picture).clone())
    }
}

type HostFrame = Arc<VideoFrame<Readable>>;

/// The last frame of each pad with the picture that was prepared from it, if it needed that.
#[derive(Default)]
pub struct HostInputs(BTreeMap<usize, (CameraInput, HostFrame)>);

impl HostInputs {
    /// Gives `work` the prepared frames, by pad.
    pub fn with<T>(
        &mut self,
        inputs: &[CameraInput],
        number: u64,
        work: impl FnOnce(&[Option<VideoFrameRef<&gst::BufferRef>>]) -> Result<T>,
    ) -> Result<T> {
        self.0.retain(|&pad, (known, _)| {
            (inputs.iter()).any(|input| input.pad == pad && input.is_same_picture(known))
        });
        let mut frames = ByPad::default();
        for input in inputs {
            let frame = match self.0.get(&input.pad) {
                Some((_, frame)) => frame.clone(),
                None => Arc::new(with_pad_name(input.pad, prepare_on_host(input, number))?),
            };
            if !input.is_plain() {
                self.0.insert(input.pad, (input.clone(), frame.clone()));
            }
            frames[input.pad] = Some(frame);
        }
        work(
            &frames
                .each_ref()
                .map(|frame| frame.as_deref().map(VideoFrame::as_video_frame_ref)),
        )
    }
}

fn prepare_on_host(input: &CameraInput, number: u64) -> Result<VideoFrame<Readable>> {
    let (frame, from) = (&input.frame, &input.frame.info);
    let to_host = |buffer| input.importer.to_host(buffer, from, number);
    let mut picture = to_host(&frame.buffer)?;
    if let Some(fields) = &frame.fields {
        let mapped = fields.window(frame.previous().map(to_host).transpose()?, picture);
        let window = mapped.try_map(|frame| Result::<_>::Ok(frame.as_video_frame_ref()))?;
        picture = new_frame(from, |target| {
            deinterlace::cpu::deinterlace(&window, target)
        })?;
    }
    if input.needs_conversion() {
        let to = &input.converted_info()?;
        let whole = Framing::whole(from, to);
        let mut converter = convert::cpu::Converter::new(from, to, &whole, input.tone.as_ref())?;
        picture = new_frame(to, |target| {
            converter.run(&picture.as_video_frame_ref(), target);
            Ok(())
        })?;
    }
    Ok(picture)
}

fn new_frame(
    info: &VideoInfo,
    fill: impl FnOnce(&mut VideoFrameRef<&mut gst::BufferRef>) -> Result<()>,
) -> Result<VideoFrame<Readable>> {
    let no_memory = || error!(Device, "there is no memory for a copy of the frame");
    let mut buffer = gst::Buffer::with_size(info.size()).map_err(|_| no_memory())?;
    let target = VideoFrameRef::from_buffer_ref_writable(buffer.make_mut(), info);
    fill(&mut target.map_err(|_| no_memory())?)?;
    VideoFrame::from_buffer_readable(buffer, info).map_err(|_| no_memory())
}
