//! The properties that a user sets, with upstream's names and ranges.

use std::time::Duration;

use gst::prelude::*;

use super::imp::{NvDecoder, Registered};
use super::variants::Variant;
use crate::codec::decode::nvdec;
use crate::elements::base::properties::{
    HasProperties, Property, boolean, enumeration, int, setting, uint,
};
use crate::fallback;

/// In milliseconds.
const DEFAULT_IDLE_SESSION_TIME: u32 = 2000;
const MAX_IDLE_SESSION_TIME: u32 = 60_000;
/// The longest side that any NVDEC generation decodes.
const MAX_SIDE: u32 = 8192;
/// Keeps the engine busy while a picture is copied out.
const FILE_DISPLAY_DELAY: u32 = 2;
/// The most output surfaces that a session can have.
const MAX_OUTPUT_SURFACES: u32 = 64;
/// Values of `num-output-surfaces`.
const AUTOMATIC: u32 = 0;
const ALWAYS_COPY: u32 = 1;
/// The surfaces of a live stream that may be downstream: the frame being pushed, and the one that a sink keeps.
const LIVE_SURFACES: u32 = 2;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvDecoderBackend")]
pub enum Backend {
    #[default]
    #[enum_value(
        name = "NVDEC if it can decode the stream, else software",
        nick = "auto"
    )]
    Auto,
    #[enum_value(name = "The GPU's decode engines", nick = "nvdec")]
    Nvdec,
    #[enum_value(name = "An installed software decoder", nick = "software")]
    Software,
}

impl fallback::Backend for Backend {
    const VERB: &str = "decode";
    const AUTO: Self = Self::Auto;
    const ON_GPU: &[Self] = &[Self::Nvdec];
    const ON_CPU: Self = Self::Software;

    fn nick(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Nvdec => "nvdec",
            Self::Software => "software",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub backend: Backend,
    max_display_delay: i32,
    output_surfaces: u32,
    init_max_width: u32,
    init_max_height: u32,
    max_engines: u32,
    max_gpu_memory: u64,
    pub eager_engines: bool,
    idle_session_time: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            max_display_delay: -1,
            output_surfaces: AUTOMATIC,
            init_max_width: 0,
            init_max_height: 0,
            max_engines: 0,
            max_gpu_memory: u64::MAX,
            eager_engines: false,
            idle_session_time: DEFAULT_IDLE_SESSION_TIME,
        }
    }
}

impl<V: Variant> HasProperties for NvDecoder<V>
where
    Self: Registered,
{
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        let count = |name, maximum| uint(name, maximum).mutable_ready();
        let active = enumeration::<Backend>("active-backend").nick("Active backend")
            .blurb("What is decoding the stream (auto: not known yet)").read_only();
        let time = glib::ParamSpecUInt64::builder("time").build();
        let times = gst::ParamSpecArray::builder("wanted-times").nick("Wanted times")
            .blurb("Stream times of the only frames to output, in nanoseconds (empty: all frames)")
            .element_spec(&time).mutable_playing();
        let mut properties = vec![
            setting!(enumeration("backend").mutable_ready(), backend, "Backend", "What decodes the stream"),
            setting!(int("max-display-delay", -1, 16).mutable_ready(), max_display_delay, "Maximum display delay",
                "Frames by which decoding runs ahead of the output (-1: 0 if live, else 2)"),
            setting!(count("num-output-surfaces", MAX_OUTPUT_SURFACES), output_surfaces, "Output surfaces",
                "NVDEC surfaces that may be downstream, uncopied (0: two if the stream is live, else none; 1: always copy)"),
            setting!(count("init-max-width", MAX_SIDE), init_max_width, "Initial maximum width",
                "Width up to which a change of size keeps the NVDEC session"),
            setting!(count("init-max-height", MAX_SIDE), init_max_height, "Initial maximum height",
                "Height up to which a change of size keeps the NVDEC session"),
            setting!(count("max-engines", 64), max_engines, "Maximum engines",
                "Decode engines that a stream may use at once if it is not live (0: automatic)"),
            setting!(glib::ParamSpecUInt64::builder("max-gpu-memory").mutable_ready(), max_gpu_memory, "Maximum GPU memory",
                "Bytes that extra engines and the frames they finish early may take, within a quarter of the free GPU memory"),
            setting!(boolean("eager-engines").mutable_ready(), eager_engines, "Eager engines",
                "Give each GOP an engine from the start, however fast downstream is and however short the stream"),
            setting!(count("idle-session-time", MAX_IDLE_SESSION_TIME), idle_session_time, "Idle session time",
                "Milliseconds for which an NVDEC session stays open for a seek or another stream (0: sessions are not shared)"),
            Property::<Self>::new(times.build(), |it| gst::Array::new(it.wanted_times.lock().iter().copied()), |it, times: gst::Array| {
                let mut times = Vec::from_iter(times.iter().filter_map(|time| time.get::<u64>().ok()));
                times.sort_unstable();
                *it.wanted_times.lock() = times;
            }),
            Property::<Self>::read_only(active.build(), |it| it.status.lock().backend),
        ];
        properties.extend(Property::<Self>::common(|it| &it.contexts, Self::stats));
        properties
    }
}

impl Settings {
    pub fn display_delay(&self, live: bool) -> u32 {
        let automatic = if live { 0 } else { FILE_DISPLAY_DELAY };
        self.max_display_delay.try_into().unwrap_or(automatic)
    }

    /// How many surfaces may be downstream at once.
    fn downstream_surfaces(&self, live: bool) -> u32 {
        // A session cannot change its size in place while a surface is downstream.
        let resizes_in_place = self.init_max_width > 0 || self.init_max_height > 0;
        match self.output_surfaces {
            AUTOMATIC if live && !resizes_in_place => LIVE_SURFACES,
            AUTOMATIC | ALWAYS_COPY => 0,
            surfaces => surfaces.min(MAX_OUTPUT_SURFACES - 1),
        }
    }

    pub fn for_nvdec(&self, live: bool, may_wrap: bool) -> nvdec::Settings {
        nvdec::Settings {
            live,
            display_delay: self.display_delay(live),
            downstream_surfaces: if may_wrap {
                self.downstream_surfaces(live)
            } else {
                0
            },
            init_max_size: (self.init_max_width, self.init_max_height),
            max_engines: if self.max_engines == 0 {
                usize::MAX
            } else {
                self.max_engines as usize
            },
            max_memory: self.max_gpu_memory.try_into().unwrap_or(usize::MAX),
            idle_time: Duration::from_millis(self.idle_session_time.into()),
        }
    }
}
