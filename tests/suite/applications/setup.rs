//! What an application finds on the machine: the plugin or not, and which GPU.

use std::process::Command;
use std::{env, fs};

use crate::support::{Level, driver, level, nvdec, scratch};

/// Without a GPU our codecs have no rank, and no autoplugger would try them.
const RANKS: &str = "nvh264dec:257,nvh265dec:257,nvh264enc:257";
/// The NVENC stand-in answers `NV_ENC_ERR_UNSUPPORTED_DEVICE`, as the driver does on an H100.
const NO_NVENC: &str = "nvEncOpenEncodeSessionEx=2";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Setup {
    /// Neither the plugin nor a GPU.
    Stock,
    NoGpu,
    Gpu,
    GpuWithoutNvenc,
}

impl Setup {
    /// One for each of the encoder's backends at this level.
    pub fn for_encoding() -> &'static [Self] {
        match level() {
            Level::NoGpu => &[Self::NoGpu],
            _ => &[Self::Gpu, Self::GpuWithoutNvenc],
        }
    }

    pub fn for_decoding() -> Self {
        Self::for_encoding()[0]
    }

    pub fn decoder_backend(self) -> &'static str {
        match self {
            Self::Gpu | Self::GpuWithoutNvenc => "nvdec",
            Self::Stock | Self::NoGpu => "software",
        }
    }

    pub fn encoder_backend(self) -> &'static str {
        match self {
            Self::Gpu => "nvenc",
            Self::GpuWithoutNvenc => "cuda",
            Self::Stock | Self::NoGpu => "software",
        }
    }

    /// Changes the environment that `command` inherits from the case.
    pub fn apply(self, command: &mut Command) {
        command.env(test_nvdec::PICTURES, nvdec::pictures_folder());
        match self {
            Self::Stock => hide_plugin(command),
            Self::NoGpu => _ = command.env("GST_PLUGIN_FEATURE_RANK", RANKS),
            Self::Gpu => {}
            Self::GpuWithoutNvenc => _ = command.env("TEST_NVENC", NO_NVENC),
        }
    }
}

fn hide_plugin(command: &mut Command) {
    // A registry of its own spares each side a new scan after the other has run.
    let registry = scratch("registry-stock.bin");
    if !registry.exists() {
        fs::copy(env::var_os("GST_REGISTRY").unwrap(), &registry).unwrap();
    }
    command
        .env_remove("GST_PLUGIN_PATH")
        .env("GST_REGISTRY", registry)
        .env("CUDA_VISIBLE_DEVICES", "-1");
    if level() == Level::TestDriver {
        driver::hide_stand_ins(command);
    }
}
