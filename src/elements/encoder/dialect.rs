//! The property names of `nvcudah264enc` and `nvautogpuh264enc` in GStreamer 1.22 and 1.24.
//!
//! They are added to the usual ones, which later releases of `nvautogpuh264enc` have.

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::subclass::prelude::*;
use once_cell::sync::Lazy;

use super::H264Encoder;
use crate::codec::encode::settings::{Preset, RcMode};
use crate::driver::plugin::empty_subclass;
use crate::elements::base;
use crate::elements::base::per_gpu;
use crate::error::Flow;

const DEFAULT_GOP: i32 = 30;

/// Each old name, and the property that it stands for.
const RENAMED: [(&str, &str); 11] = [
    ("b-frames", "bframes"),
    ("zero-reorder-delay", "zerolatency"),
    ("qp-i", "qp-const-i"),
    ("qp-p", "qp-const-p"),
    ("qp-b", "qp-const-b"),
    ("min-qp-i", "qp-min-i"),
    ("min-qp-p", "qp-min-p"),
    ("min-qp-b", "qp-min-b"),
    ("max-qp-i", "qp-max-i"),
    ("max-qp-p", "qp-max-p"),
    ("max-qp-b", "qp-max-b"),
];

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsNvEncoderRateControl")]
enum RateControl {
    #[enum_value(name = "Constant quantiser", nick = "cqp")]
    Cqp,
    #[default]
    #[enum_value(name = "Variable bitrate", nick = "vbr")]
    Vbr,
    #[enum_value(name = "Constant bitrate", nick = "cbr")]
    Cbr,
    #[enum_value(name = "Constant bitrate, low delay, high quality", nick = "cbr-ld-hq")]
    CbrLowDelayHq,
    #[enum_value(name = "Constant bitrate, high quality", nick = "cbr-hq")]
    CbrHq,
    #[enum_value(name = "Variable bitrate, high quality", nick = "vbr-hq")]
    VbrHq,
}

/// In the order of [`RateControl`].
const MODES: [(RateControl, RcMode); 6] = [
    (RateControl::Cqp, RcMode::ConstQp),
    (RateControl::Vbr, RcMode::Vbr),
    (RateControl::Cbr, RcMode::Cbr),
    (RateControl::CbrLowDelayHq, RcMode::CbrLowDelayHq),
    (RateControl::CbrHq, RcMode::CbrHq),
    (RateControl::VbrHq, RcMode::VbrHq),
];

fn specs() -> Vec<glib::ParamSpec> {
    use super::properties::{MAX_BFRAMES, choice, count, optional, switch};
    let renamed = RENAMED.map(|(old, new)| {
        let blurb = format!("Another name for {new}");
        match new {
            "bframes" => count(old, MAX_BFRAMES).blurb(&blurb).build(),
            "zerolatency" => switch(old).blurb(&blurb).build(),
            _ => optional(old, 51).default_value(-1).blurb(&blurb).build(),
        }
    });
    let own = [
        choice::<RateControl>("rate-control")
            .blurb("Another name for rc-mode, with other numbers")
            .build(),
        // These two hide the parent's, for the sake of their defaults.
        choice("preset")
            .default_value(Preset::P4)
            .blurb("Trade-off between speed and quality")
            .build(),
        optional("gop-size", i32::MAX)
            .default_value(DEFAULT_GOP)
            .blurb("Frames from one key frame to the next (-1 = endless, 0 = all intra)")
            .build(),
    ];
    renamed.into_iter().chain(own).collect()
}

fn usual_name(name: &str) -> &str {
    RENAMED
        .iter()
        .find(|(old, _)| *old == name)
        .map_or(name, |(_, new)| new)
}

#[derive(Default)]
pub struct Dialect;

impl Dialect {
    fn with_parent<T>(&self, work: impl FnOnce(&super::imp::H264Encoder) -> T) -> T {
        work(self.obj().upcast_ref::<H264Encoder>().imp())
    }
}

#[glib::object_subclass]
impl ObjectSubclass for Dialect {
    const NAME: &'static str = "GstRsNvCudaH264Enc";
    type Type = super::CudaH264Encoder;
    type ParentType = H264Encoder;
}

impl ObjectImpl for Dialect {
    fn properties() -> &'static [glib::ParamSpec] {
        static SPECS: Lazy<Vec<glib::ParamSpec>> = Lazy::new(specs);
        &SPECS
    }

    fn constructed(&self) {
        self.parent_constructed();
        self.obj()
            .set_properties(&[("preset", &Preset::P4), ("gop-size", &DEFAULT_GOP)]);
    }

    fn set_property(&self, _id: usize, value: &glib::Value, spec: &glib::ParamSpec) {
        // Under their usual names these would choose a constant quantiser, and here they do not.
        if spec.name().starts_with("qp-")
            && self.obj().property::<RcMode>("rc-mode") == RcMode::Default
        {
            self.obj().set_property("rc-mode", RcMode::Vbr);
        }
        self.with_parent(|parent| match value.get::<RateControl>() {
            Ok(mode) => parent.set_setting("rc-mode", &MODES[mode as usize].1.to_value()),
            Err(_) => parent.set_setting(usual_name(spec.name()), value),
        });
    }

    fn property(&self, _id: usize, spec: &glib::ParamSpec) -> glib::Value {
        if spec.name() != "rate-control" {
            return self.with_parent(|parent| parent.setting(usual_name(spec.name())));
        }
        let mode = self.obj().property::<RcMode>("rc-mode");
        let known = MODES.iter().find(|(_, usual)| *usual == mode);
        known.map_or(RateControl::Vbr, |(own, _)| *own).to_value()
    }
}

impl GstObjectImpl for Dialect {}
impl ElementImpl for Dialect {}

impl VideoEncoderImpl for Dialect {
    /// The default, `parent_handle_frame`, hands its reference to the parent and then drops it too.
    fn handle_frame(&self, frame: gst_video::VideoCodecFrame) -> Flow {
        self.with_parent(|parent| parent.handle_frame(frame))
    }
}

pub fn register(plugin: &gst::Plugin, on_gpu: bool, gpus: &[u32]) -> Result<(), glib::BoolError> {
    let class = super::CudaH264Encoder::static_type();
    base::register(plugin, "nvcudah264enc", gst::Rank::NONE, class, on_gpu)?;
    per_gpu::register(plugin, class, gst::Rank::NONE, gpus, |index| {
        format!("nvcudah264device{index}enc")
    })?;
    let auto_gpu = empty_subclass(class, "GstRsNvAutoGpuH264Enc");
    base::register(
        plugin,
        "nvautogpuh264enc",
        gst::Rank::NONE,
        auto_gpu,
        on_gpu,
    )
}
