//! The `nvenc` backend: the GPU's hardware encoder, which reads CUDA frames without a copy.

mod params;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use gst_video::VideoFormat;
use parking_lot::Mutex;

use super::backend::{
    CAT, Capabilities, DeviceInput, Encoder, Gpu, Packet, PendingPacket, PendingPackets, Picture,
};
use super::config::{Config, per_second};
use crate::driver::nvenc::{
    Bitstream, EncoderParams, FieldOrder, InputLayout, Limits, MappedInput, PictureParams,
    Registration, Session, SubmitStatus,
};
use crate::error::Result;
use crate::trace::{Metrics, Stage};

/// How many pictures may be with the engine, or waiting to be collected, at once.
const DEPTH: usize = 4;

/// A frame that NVENC may still read. The order of the fields unmaps it before the frame is released.
struct MappedFrame {
    mapped: MappedInput,
    _frame: DeviceInput,
}

/// The input frames whose packets have not been retrieved, by picture number.
type InputsInUse = Arc<Mutex<HashMap<u64, Arc<MappedFrame>>>>;

/// With B-frames, a bitstream buffer may receive another picture than the one it was submitted with. An
/// input frame is therefore held twice: here until its buffer is retrieved, and in `inputs_in_use`
/// until its own picture is.
struct NvencPacket {
    bitstream: Bitstream,
    _source: Arc<MappedFrame>,
    inputs_in_use: InputsInUse,
    /// The SPS and PPS to put before an IDR. They are empty if the driver writes them itself.
    parameter_sets: Arc<[u8]>,
    metrics: Metrics,
}

impl PendingPacket for NvencPacket {
    fn wait(self: Box<Self>) -> Result<Packet> {
        let mut picture = self.bitstream.retrieve(&self.metrics)?;
        let source = self.inputs_in_use.lock().remove(&picture.number);
        drop(source);
        if picture.is_idr {
            picture
                .data
                .splice(..0, self.parameter_sets.iter().copied());
        }
        Ok(Packet {
            number: picture.number,
            data: picture.data,
            average_qp: Some(picture.average_qp),
        })
    }
}

struct Nvenc {
    session: Arc<Session>,
    limits: Limits,
    params: EncoderParams,
    lookahead: u16,
    ignored: Vec<&'static str>,
    /// Fetched with the next picture, because only the thread that encodes may ask for them.
    parameter_sets: Option<Arc<[u8]>>,
    /// Submitted, and not yet safe to lock.
    waiting: VecDeque<NvencPacket>,
    /// How many of `waiting` had been submitted when `nvEncEncodePicture` last returned success.
    started: usize,
    inputs_in_use: InputsInUse,
    metrics: Metrics,
}

pub fn open(
    config: &Config,
    gpu: &Gpu,
    metrics: &Metrics,
) -> Result<Box<dyn Encoder<Frame = DeviceInput>>> {
    let session = Session::open(&gpu.context, &gpu.stream)?;
    let limits = session.limits()?;
    let params = params::from_config(config, &limits)?;
    let mut raw = session.raw_params(&params)?;
    session.initialize(&mut raw)?;
    let encoder = Nvenc {
        parameter_sets: None,
        ignored: params::ignored(config, &params),
        lookahead: raw.lookahead(),
        session,
        limits,
        params,
        waiting: VecDeque::new(),
        started: 0,
        inputs_in_use: InputsInUse::default(),
        metrics: metrics.clone(),
    };
    encoder.log("opened", config);
    Ok(Box::new(encoder))
}

impl Nvenc {
    fn log(&self, action: &str, config: &Config) {
        let params = &self.params;
        gst::debug!(
            CAT,
            "{}: NVENC {action}: {}x{}, preset P{}, {:?}, profile {}, GOP {}, {} B-frames, lookahead {}, {:.2} fps, {:?}",
            self.metrics.name(),
            config.width,
            config.height,
            config.preset.number,
            params.tuning,
            config.profile().name(),
            params.gop,
            params.bframes(),
            self.lookahead,
            per_second(params.frame_rate),
            params.rate
        );
    }

    /// The most pictures that the driver holds back.
    fn delay(&self) -> u16 {
        self.params.bframes() + self.lookahead
    }

    /// The SPS and PPS to put before an IDR, or nothing if the driver writes them itself.
    fn sets_to_insert(&mut self) -> Result<Arc<[u8]>> {
        let sets = match self.parameter_sets.take() {
            Some(known) => known,
            None if self.params.in_band_headers => Arc::default(),
            None => self.session.parameter_sets()?.into(),
        };
        Ok(Arc::clone(self.parameter_sets.insert(sets)))
    }

    fn register(&self, frame: &DeviceInput, number: u64) -> Result<Arc<Registration>> {
        let (luma, (width, height)) = (frame.planes()[0], self.params.size);
        let layout = InputLayout {
            address: luma.ptr,
            width,
            height,
            pitch: luma.pitch as u32,
            full_chroma: self.params.full_chroma,
        };
        frame.cached(self.session.id(), || {
            let _span = self.metrics.span(Stage::Registration, number);
            self.session.register(layout)
        })
    }

    fn release(&mut self, count: usize) -> PendingPackets {
        self.started = self.started.saturating_sub(count);
        self.waiting
            .drain(..count)
            .map(|packet| Box::new(packet) as Box<dyn PendingPacket>)
            .collect()
    }

    /// Reconfigures the running session, or returns `false`. Errors are not reported here: the caller
    /// then opens a new session, which fails with the same error if the config is at fault.
    fn change(&mut self, config: &Config, restart: bool) -> Result<bool> {
        let Ok(params) = params::from_config(config, &self.limits) else {
            return Ok(false);
        };
        if !params::can_change(&self.params, &params, &self.limits) {
            return Ok(false);
        }
        let params = EncoderParams {
            max_size: self.params.max_size,
            ..params
        };
        let mut raw = self.session.raw_params(&params)?;
        if let Err(error) = self.session.reconfigure(&mut raw, restart) {
            gst::debug!(CAT, "{}: {error}", self.metrics.name());
            return Ok(false);
        }
        self.parameter_sets = None;
        self.ignored = params::ignored(config, &params);
        self.params = params;
        self.log(if restart { "reset" } else { "reconfigured" }, config);
        Ok(true)
    }
}

impl Encoder for Nvenc {
    type Frame = DeviceInput;

    /// NVENC also takes RGB, but does not document the matrix that it applies, which the VUI must name.
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            formats: vec![if self.params.full_chroma {
                VideoFormat::Y444
            } else {
                VideoFormat::Nv12
            }],
            reorder: self.params.bframes().into(),
            delay: self.delay().into(),
            depth: DEPTH,
            ignored: self.ignored.clone(),
        }
    }

    /// NVENC takes one address and one pitch for all planes. It also refuses to register some memory,
    /// such as that from `cuMemAllocAsync`.
    fn can_read(&self, frame: &DeviceInput, number: u64) -> bool {
        let packed = frame.planes().is_sorted_by(|plane, next| {
            next.pitch == plane.pitch && next.ptr == plane.ptr + (plane.pitch * plane.rows) as u64
        });
        // The answer is kept with the memory, so that a refused one is not offered for every frame.
        let registers = || Ok(self.register(frame, number).is_ok());
        packed && (frame.cached(self.session.id(), registers)).is_ok_and(|accepted| *accepted)
    }

    fn submit(&mut self, picture: Picture<DeviceInput>) -> Result<PendingPackets> {
        let Picture {
            number,
            frame,
            force_idr,
            top_field_first,
            ..
        } = picture;
        let parameter_sets = self.sets_to_insert()?;
        let registration = self.register(&frame, number)?;
        let source = Arc::new(MappedFrame {
            mapped: self.session.map(registration)?,
            _frame: frame,
        });
        let bitstream = self.session.bitstream()?;
        // A stream of mixed interlacing has progressive frames too, which are coded as frames.
        let fields =
            top_field_first
                .filter(|_| self.params.fields)
                .map(|top_first| match top_first {
                    true => FieldOrder::TopFirst,
                    false => FieldOrder::BottomFirst,
                });
        let accepted = self.session.encode(&PictureParams {
            input: &source.mapped,
            output: &bitstream,
            number,
            force_idr,
            fields,
        })?;

        self.inputs_in_use
            .lock()
            .insert(number, Arc::clone(&source));
        self.waiting.push_back(NvencPacket {
            bitstream,
            _source: source,
            inputs_in_use: Arc::clone(&self.inputs_in_use),
            parameter_sets,
            metrics: self.metrics.clone(),
        });
        if accepted == SubmitStatus::Started {
            self.started = self.waiting.len();
        }
        // With lookahead, the driver reports success while it still holds pictures, and refuses to lock
        // their bitstream buffers. Like NVIDIA's samples, we stay behind by the lookahead plus the
        // B-frames.
        let held = if self.lookahead > 0 { self.delay() } else { 0 };
        Ok(self.release(
            self.started
                .min(self.waiting.len().saturating_sub(held as usize)),
        ))
    }

    fn finish(&mut self) -> Result<PendingPackets> {
        self.session.end_stream()?;
        Ok(self.release(self.waiting.len()))
    }

    fn parameter_sets(&mut self) -> Result<Vec<u8>> {
        self.session.parameter_sets()
    }

    fn set_rate(&mut self, config: &Config) -> Result<bool> {
        self.change(config, false)
    }

    /// A reset with lookahead is reported to make the driver hold more pictures each time.
    fn restart(&mut self, config: &Config) -> Result<bool> {
        Ok(self.lookahead == 0 && self.change(config, true)?)
    }
}
