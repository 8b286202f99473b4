//! The backend that decodes on the GPU's NVDEC engines.

mod capabilities;
mod engine;
mod idle;
mod inheritance;
mod picture;
mod session_state;
mod spare_pool;
mod surface_map;
mod wait;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use once_cell::sync::Lazy;
use parking_lot::Mutex;

pub use self::capabilities::{Capability, capabilities};
use self::engine::Engine;
pub use self::picture::DevicePicture;
use self::picture::{NeutralChroma, SurfaceLayout};
use self::spare_pool::SparePool;
use super::{Budget, CAT, Costs, Decoder, DecoderFactory, Parallel, output_format};
use crate::codec::syntax::{Chroma, Codec, Coding, Crop, Sequence};
use crate::driver::cuda::{Context, Stream};
pub use crate::driver::nvdec::load;
use crate::driver::nvdec::{
    self, ChromaFormat, CodecType, Limits, MAX_SURFACES, Profile, SessionConfig,
};
use crate::error::{Result, error};
use crate::trace::Metrics;

/// The estimated memory of a session beyond its surfaces: motion vectors, as a percentage of each surface, and
/// a fixed amount for bitstream buffers.
const SURFACE_OVERHEAD_PERCENT: usize = 25;
const SESSION_OVERHEAD_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub live: bool,
    /// Pictures that are queued on the engine ahead of the one being read.
    pub display_delay: u32,
    /// The output surfaces that may be downstream at once. With none, every picture is copied.
    pub downstream_surfaces: u32,
    /// The size up to which a session is reconfigured and not replaced.
    pub init_max_size: (u32, u32),
    pub max_engines: usize,
    pub max_memory: usize,
    /// How long a session stays open after its use. With none, the stream takes no idle session either.
    pub idle_time: Duration,
}

/// Fails, with the reason, unless the GPU can decode the sequence.
pub fn check(context: &Context, sequence: &Sequence) -> Result<Limits> {
    let coding = &sequence.coding;
    let gpu = &context.device().name;
    let deep_rgb = coding.luma_depth > 8
        && gst_video::VideoFormatInfo::from_format(output_format(sequence)).is_rgb();
    let limits = nvdec::limits(context, profile_of(coding))?
        .ok_or_else(|| error!(Unsupported, "NVDEC on the {gpu} does not decode {coding}"))?;
    if coding.chroma == Chroma::Yuv422 || coding.luma_depth != coding.chroma_depth || deep_rgb {
        return Err(error!(
            Unsupported,
            "backend=nvdec has no output format for {coding}"
        ));
    }
    if sequence.scaled_references {
        // Upstream's decoder found the pictures broken, and drops them.
        return Err(error!(
            Unsupported,
            "NVDEC does not decode {} that changes its size between key frames", coding.codec
        ));
    }
    let Limits {
        min_size: (min_width, min_height),
        max_size: (max_width, max_height),
        ..
    } = limits;
    if limits.allow(coding.width, coding.height) {
        return Ok(limits);
    }
    Err(error!(
        Unsupported,
        "NVDEC on the {gpu} does not decode {coding}: its sizes go from {min_width}x{min_height} to \
         {max_width}x{max_height}, with at most {} macroblocks",
        limits.max_macroblocks
    ))
}

/// Whether a decoder that was opened for one coding can go on with another.
pub fn can_continue(from: &Coding, to: &Coding) -> bool {
    profile_of(from) == profile_of(to)
}

pub fn open(
    context: &Context,
    sequence: &Sequence,
    settings: Settings,
    metrics: Metrics,
) -> Result<Box<dyn Decoder>> {
    static STREAMS: AtomicU64 = AtomicU64::new(0);
    let (limits, profile) = (check(context, sequence)?, profile_of(&sequence.coding));
    let size = (sequence.coding.width, sequence.coding.height);
    let expected = settings.config(
        profile,
        &limits,
        size,
        sequence.references + 1,
        Some(sequence.crop),
    );
    let shared = SharedState {
        id: STREAMS.fetch_add(1, Relaxed),
        limits,
        profile,
        context: context.clone(),
        settings,
        current_config: Mutex::new(expected),
        is_announced: AtomicBool::new(false),
        has_inherited: AtomicBool::new(false),
        spare_pool: SparePool::default(),
        neutral_chroma: NeutralChroma::default(),
        read_stream: Stream::new(context, &format!("{} output", metrics.name()))?,
        metrics,
    };
    // The session is normally opened at the first picture, when the parser says how many surfaces it needs.
    // If it may not fit, it is opened now, while a failure still lets `auto` take another backend.
    let may_not_fit = context.free_memory()? < 2 * session_bytes(&expected);
    let engine = Engine::new(Arc::new(shared), may_not_fit.then_some(expected))?;
    Ok(Box::new(engine))
}

/// Call it when an element stops. Whoever made a context that is not ours may destroy it afterwards, so no session
/// stays in it.
pub fn leave(context: &Context) {
    if !context.is_primary() {
        idle::close(|other| other == context);
    }
}

/// An estimate of the GPU memory that a session takes.
fn session_bytes(config: &SessionConfig) -> usize {
    let surface = SurfaceLayout::new(config.profile, config.max_size).bytes();
    let surfaces = (config.decode_surfaces + config.output_surfaces) as usize;
    surfaces * surface * (100 + SURFACE_OVERHEAD_PERCENT) / 100 + SESSION_OVERHEAD_BYTES
}

/// What one engine of an H100 takes for an H.264 picture.
fn usual_frame_time((width, height): (u32, u32)) -> Duration {
    Duration::from_micros(130) + Duration::from_nanos(u64::from(width * height) * 2 / 3)
}

fn profile_of(coding: &Coding) -> Profile {
    profile(coding.codec, coding.chroma, coding.luma_depth)
}

fn profile(codec: Codec, chroma: Chroma, depth: u32) -> Profile {
    Profile {
        codec: match codec {
            Codec::H264 => CodecType::cudaVideoCodec_H264,
            Codec::H265 => CodecType::cudaVideoCodec_HEVC,
            Codec::Vp9 => CodecType::cudaVideoCodec_VP9,
        },
        chroma: match chroma {
            Chroma::Mono => ChromaFormat::cudaVideoChromaFormat_Monochrome,
            Chroma::Yuv420 => ChromaFormat::cudaVideoChromaFormat_420,
            Chroma::Yuv422 => ChromaFormat::cudaVideoChromaFormat_422,
            Chroma::Yuv444 => ChromaFormat::cudaVideoChromaFormat_444,
        },
        depth,
    }
}

/// What the engines that decode one stream have in common.
struct SharedState {
    /// Tells the streams of the process apart.
    id: u64,
    context: Context,
    profile: Profile,
    limits: Limits,
    settings: Settings,
    /// The configuration for the latest sequence, with which further engines are opened.
    current_config: Mutex<SessionConfig>,
    /// That configuration is from the driver's parser, and no longer a guess from the headers.
    is_announced: AtomicBool,
    /// It has taken over a session from another stream.
    has_inherited: AtomicBool,
    spare_pool: SparePool,
    neutral_chroma: NeutralChroma,
    /// Copies pictures out of spare buffers. On an engine's own stream they would queue behind later pictures.
    read_stream: Stream,
    metrics: Metrics,
}

impl Settings {
    fn config(
        &self,
        profile: Profile,
        limits: &Limits,
        (width, height): (u32, u32),
        needed: u32,
        crop: Option<Crop>,
    ) -> SessionConfig {
        let Settings {
            init_max_size,
            display_delay,
            downstream_surfaces,
            ..
        } = *self;
        let limit = limits.max_size;
        let max_side =
            |size: u32, wanted: u32, limit: u32| size.max(wanted.next_multiple_of(16).min(limit));
        // A surface that goes downstream uncopied must have its chroma plane right after the visible rows, so
        // NVDEC crops the bottom. Otherwise the copy does the cropping.
        let wrapped_crop =
            crop.filter(|crop| downstream_surfaces > 0 && (crop.left, crop.top) == (0, 0));
        SessionConfig {
            profile,
            size: (width, height),
            max_size: (
                max_side(width, init_max_size.0, limit.0),
                max_side(height, init_max_size.1, limit.1),
            ),
            rows: wrapped_crop.map_or(height, |crop| crop.height.next_multiple_of(2).min(height)),
            // The parser takes an answer of one surface to mean "unchanged".
            decode_surfaces: (needed + display_delay).clamp(2, MAX_SURFACES),
            // One more than downstream may hold, so that decoding never waits for a surface.
            output_surfaces: downstream_surfaces + 1,
        }
    }
}

impl SharedState {
    /// The configuration for a sequence that a parser has announced.
    fn announce(&self, size: (u32, u32), needed: u32, crop: Option<Crop>) -> SessionConfig {
        let config = (self.settings).config(self.profile, &self.limits, size, needed, crop);
        *self.current_config.lock() = config;
        self.is_announced.store(true, Relaxed);
        config
    }

    /// `None` if the stream takes no idle sessions.
    fn request(&self, config: SessionConfig, may_inherit: bool) -> Option<idle::Request<'_>> {
        (!self.settings.idle_time.is_zero()).then_some(idle::Request {
            context: &self.context,
            config,
            stream: self.id,
            may_inherit,
        })
    }

    /// Closes all that are on this GPU, and says whether there were any.
    fn close_idle_sessions(&self) -> bool {
        idle::close(|other| other.device().id == self.context.device().id)
    }

    fn log_session(&self, action: &str, config: &SessionConfig) {
        let gpu = self.context.device();
        gst::debug!(
            CAT,
            "{}: {action} an NVDEC session on GPU {} ({}, {} engines): {config}, display delay {}",
            self.metrics.name(),
            gpu.id,
            gpu.name,
            self.limits.engines,
            self.settings.display_delay
        );
    }

    fn parallel(self: &Arc<Self>) -> Parallel {
        static BUDGETS: Lazy<Mutex<HashMap<u32, Budget>>> = Lazy::new(Mutex::default);
        Parallel {
            claim: BUDGETS
                .lock()
                .entry(self.context.device().id)
                .or_default()
                .claim(),
            engines: self.limits.engines,
            max_engines: self.settings.max_engines,
            max_memory: self.settings.max_memory,
            source: Arc::new(Arc::clone(self)),
        }
    }
}

impl DecoderFactory for Arc<SharedState> {
    fn is_ready(&self) -> bool {
        self.is_announced.load(Relaxed)
    }

    fn open(&self) -> Result<Box<dyn Decoder>> {
        let config = *self.current_config.lock();
        Ok(Box::new(Engine::new(Arc::clone(self), Some(config))?))
    }

    fn costs(&self) -> Costs {
        let config = *self.current_config.lock();
        Costs {
            decoder_bytes: session_bytes(&config),
            picture_bytes: SurfaceLayout::new(self.profile, config.size).footprint(),
            frame_time: usual_frame_time(config.size),
        }
    }

    fn idle_decoders(&self) -> usize {
        let config = *self.current_config.lock();
        self.request(config, true).as_ref().map_or(0, idle::count)
    }

    fn is_one_of_many(&self) -> bool {
        self.has_inherited.load(Relaxed)
    }

    fn free_memory(&self) -> usize {
        self.context.free_memory().unwrap_or(0)
    }
}
