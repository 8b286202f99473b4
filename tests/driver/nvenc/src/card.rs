//! The H.264 capabilities of real cards.
//!
//! The values are those that `NVEncC --check-features` printed on each card, as published in the
//! folder `GPUFeatures` of <https://github.com/rigaya/NVEnc>.

use nvidia_video_codec_sdk::sys::nvEncodeAPI::NV_ENC_CAPS::{self, *};

use crate::control;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Card {
    /// GeForce GTX 1080.
    Pascal,
    /// GeForce RTX 2070.
    Turing,
    /// GeForce RTX 4090.
    #[default]
    Ada,
    /// GeForce RTX 5090.
    Blackwell,
}

impl Card {
    /// The card that the option `cards` gives to a GPU, or `None` for a GPU without NVENC.
    pub fn of_gpu(ordinal: usize) -> Option<Self> {
        let Some(list) = control::text("cards") else {
            return Some(Self::default());
        };
        match list.split(',').take(ordinal + 1).last()? {
            "none" => None,
            "pascal" => Some(Self::Pascal),
            "turing" => Some(Self::Turing),
            "ada" => Some(Self::Ada),
            "blackwell" => Some(Self::Blackwell),
            other => panic!("the stand-in knows no card named {other}"),
        }
    }

    /// The answer of `nvEncGetEncodeCaps`, unless an option overrides it.
    pub fn capability(self, which: NV_ENC_CAPS) -> u32 {
        control::number(&format!("{which:?}")).unwrap_or_else(|| self.published(which))
    }

    fn published(self, which: NV_ENC_CAPS) -> u32 {
        let by_card = |values: [u32; 4]| values[self as usize];
        match which {
            NV_ENC_CAPS_NUM_ENCODER_ENGINES => by_card([2, 1, 2, 3]),
            NV_ENC_CAPS_SUPPORT_BFRAME_REF_MODE => by_card([2, 2, 3, 3]),
            NV_ENC_CAPS_SUPPORT_FIELD_ENCODING => by_card([1, 0, 0, 1]),
            NV_ENC_CAPS_SUPPORT_HIERARCHICAL_PFRAMES | NV_ENC_CAPS_SUPPORT_HIERARCHICAL_BFRAMES => {
                by_card([0, 0, 1, 1])
            }
            NV_ENC_CAPS_WIDTH_MIN => by_card([33, 145, 145, 145]),
            NV_ENC_CAPS_HEIGHT_MIN => by_card([17, 49, 49, 49]),
            NV_ENC_CAPS_SUPPORT_MULTIPLE_REF_FRAMES => by_card([0, 1, 1, 1]),
            NV_ENC_CAPS_SUPPORT_10BIT_ENCODE => by_card([0, 0, 0, 1]),
            NV_ENC_CAPS_NUM_MAX_BFRAMES | NV_ENC_CAPS_NUM_MAX_TEMPORAL_LAYERS => 4,
            NV_ENC_CAPS_SUPPORTED_RATECONTROL_MODES => 0x3f,
            NV_ENC_CAPS_WIDTH_MAX | NV_ENC_CAPS_HEIGHT_MAX => 4096,
            NV_ENC_CAPS_LEVEL_MIN => 10,
            NV_ENC_CAPS_LEVEL_MAX => 62,
            NV_ENC_CAPS_NUM_MAX_LTR_FRAMES => 8,
            NV_ENC_CAPS_MB_NUM_MAX => 65536,
            // The dumps leave this one out. It is the limit of level 5.1.
            NV_ENC_CAPS_MB_PER_SEC_MAX => 983_040,
            // The dumps made on Linux have no asynchronous mode.
            NV_ENC_CAPS_ASYNC_ENCODE_SUPPORT
            | NV_ENC_CAPS_SUPPORT_MONOCHROME
            | NV_ENC_CAPS_SUPPORT_FMO
            | NV_ENC_CAPS_SUPPORT_DYN_RCMODE_CHANGE
            | NV_ENC_CAPS_PREPROC_SUPPORT
            | NV_ENC_CAPS_SUPPORT_SAO
            | NV_ENC_CAPS_SUPPORT_ALPHA_LAYER_ENCODING => 0,
            _ => 1,
        }
    }
}
