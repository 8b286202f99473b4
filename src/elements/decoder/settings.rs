//! The properties that a user sets, with upstream's names, ranges and defaults.

use gst::prelude::*;

use crate::codec::decode::nvdec;

const DEFAULT_MAX_GPU_MEMORY: u64 = 2 << 30;
/// The longest side that any NVDEC generation decodes.
const MAX_SIDE: u32 = 8192;
/// Keeps the engine busy while a picture is copied out.
const FILE_DISPLAY_DELAY: u32 = 2;
/// The most output surfaces that a session can have.
const MAX_OUTPUT_SURFACES: u32 = 64;
const ALWAYS_COPY: u32 = 1;
/// With `num-output-surfaces=0`: the frame being pushed, and the one that a sink keeps.
const LIVE_LOANS: u32 = 2;
/// A file's decoder also runs ahead of the output.
const FILE_LOANS: u32 = 4;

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

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub backend: Backend,
    max_display_delay: i32,
    /// Absent until it is set.
    output_surfaces: Option<u32>,
    init_max_width: u32,
    init_max_height: u32,
    max_engines: u32,
    max_gpu_memory: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            max_display_delay: -1,
            output_surfaces: None,
            init_max_width: 0,
            init_max_height: 0,
            max_engines: 0,
            max_gpu_memory: DEFAULT_MAX_GPU_MEMORY,
        }
    }
}

impl Settings {
    pub fn specs() -> Vec<glib::ParamSpec> {
        let count = |name, nick, maximum| {
            glib::ParamSpecUInt::builder(name)
                .nick(nick)
                .maximum(maximum)
                .mutable_ready()
        };
        vec![
            glib::ParamSpecEnum::builder::<Backend>("backend")
                .nick("Backend")
                .blurb("What decodes the stream")
                .mutable_ready()
                .build(),
            glib::ParamSpecInt::builder("max-display-delay")
                .nick("Maximum display delay")
                .blurb("Frames by which decoding runs ahead of the output (-1: 0 if live, else 2)")
                .minimum(-1)
                .maximum(16)
                .default_value(-1)
                .mutable_ready()
                .build(),
            count(
                "num-output-surfaces",
                "Output surfaces",
                MAX_OUTPUT_SURFACES,
            )
            .blurb("NVDEC surfaces that may be downstream, uncopied (0: automatic, 1: always copy)")
            .default_value(ALWAYS_COPY)
            .build(),
            count("init-max-width", "Initial maximum width", MAX_SIDE)
                .blurb("Width up to which a change of size keeps the NVDEC session")
                .build(),
            count("init-max-height", "Initial maximum height", MAX_SIDE)
                .blurb("Height up to which a change of size keeps the NVDEC session")
                .build(),
            count("max-engines", "Maximum engines", 64)
                .blurb(
                    "Decode engines that a stream may use at once if it is not live (0: automatic)",
                )
                .build(),
            glib::ParamSpecUInt64::builder("max-gpu-memory")
                .nick("Maximum GPU memory")
                .blurb("Bytes that extra engines and the frames they finish early may take")
                .default_value(DEFAULT_MAX_GPU_MEMORY)
                .mutable_ready()
                .build(),
        ]
    }

    pub fn set(&mut self, name: &str, value: &glib::Value) {
        const CHECKED: &str = "GObject checks the type";
        match name {
            "backend" => self.backend = value.get().expect(CHECKED),
            "max-display-delay" => self.max_display_delay = value.get().expect(CHECKED),
            "num-output-surfaces" => self.output_surfaces = Some(value.get().expect(CHECKED)),
            "init-max-width" => self.init_max_width = value.get().expect(CHECKED),
            "init-max-height" => self.init_max_height = value.get().expect(CHECKED),
            "max-engines" => self.max_engines = value.get().expect(CHECKED),
            "max-gpu-memory" => self.max_gpu_memory = value.get().expect(CHECKED),
            _ => unreachable!("GObject checks the name"),
        }
    }

    pub fn get(&self, name: &str) -> glib::Value {
        match name {
            "backend" => self.backend.to_value(),
            "max-display-delay" => self.max_display_delay.to_value(),
            "num-output-surfaces" => self.output_surfaces.unwrap_or(ALWAYS_COPY).to_value(),
            "init-max-width" => self.init_max_width.to_value(),
            "init-max-height" => self.init_max_height.to_value(),
            "max-engines" => self.max_engines.to_value(),
            "max-gpu-memory" => self.max_gpu_memory.to_value(),
            _ => unreachable!("GObject checks the name"),
        }
    }

    pub fn display_delay(&self, live: bool) -> u32 {
        let automatic = if live { 0 } else { FILE_DISPLAY_DELAY };
        self.max_display_delay.try_into().unwrap_or(automatic)
    }

    fn loans(&self, live: bool) -> u32 {
        // A session cannot change its size in place while a surface is downstream.
        let has_headroom = self.init_max_width > 0 || self.init_max_height > 0;
        match self.output_surfaces {
            None if live && !has_headroom => LIVE_LOANS,
            None | Some(ALWAYS_COPY) => 0,
            Some(0) if live => LIVE_LOANS,
            Some(0) => FILE_LOANS,
            Some(surfaces) => surfaces.min(MAX_OUTPUT_SURFACES - 1),
        }
    }

    pub fn for_nvdec(&self, live: bool, may_lend: bool) -> nvdec::Settings {
        nvdec::Settings {
            live,
            display_delay: self.display_delay(live),
            loans: if may_lend { self.loans(live) } else { 0 },
            headroom: (self.init_max_width, self.init_max_height),
            max_engines: if self.max_engines == 0 {
                usize::MAX
            } else {
                self.max_engines as usize
            },
            max_memory: self.max_gpu_memory.try_into().unwrap_or(usize::MAX),
        }
    }
}
