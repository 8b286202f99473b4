//! The property names of `nvcudah264enc` and `nvautogpuh264enc` in GStreamer 1.22 and 1.24.
//!
//! They are added to the usual ones, which later releases of `nvautogpuh264enc` have.

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;

use super::H264Encoder;
use super::properties::{MAX_BFRAMES, count, optional, switch};
use crate::codec::encode::preset::{RateMode, ResolvedPreset};
use crate::codec::encode::settings::{Preset, RcMode};
use crate::driver::plugin::empty_subclass;
use crate::elements::base;
use crate::elements::base::per_gpu;
use crate::elements::base::properties::{HasProperties, Property, enumeration, object_properties};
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

impl HasProperties for CudaH264Encoder {
    fn declare() -> Vec<Property<Self>> {
        let renamed = RENAMED.map(|(old, new)| {
            let blurb = format!("Another name for {new}");
            match new {
                "bframes" => alias::<u32>(count(old, MAX_BFRAMES).blurb(&blurb).build(), new),
                "zerolatency" => alias::<bool>(switch(old).blurb(&blurb).build(), new),
                _ => {
                    let spec = optional(old, 51).default_value(-1).blurb(&blurb).build();
                    Property::new(
                        spec,
                        move |it: &Self| it.qp(new),
                        move |it, qp| it.set_qp(new, qp),
                    )
                }
            }
        });
        let rate_control = enumeration::<RateControl>("rate-control")
            .blurb("Another name for rc-mode, with other numbers")
            .mutable_playing();
        let preset = enumeration("preset")
            .default_value(Preset::P4)
            .blurb("Trade-off between speed and quality")
            .mutable_playing();
        let gop_size = optional("gop-size", i32::MAX)
            .default_value(DEFAULT_GOP)
            .blurb("Frames from one key frame to the next (-1 = endless, 0 = all intra)");
        let own = [
            Property::new(
                rate_control.build(),
                Self::rate_control,
                Self::set_rate_control,
            ),
            // These two hide the parent's, for the sake of their defaults.
            alias::<Preset>(preset.build(), "preset"),
            alias::<i32>(gop_size.build(), "gop-size"),
        ];
        renamed.into_iter().chain(own).collect()
    }
}

/// A property that stands for the parent's property `name`.
fn alias<V>(spec: glib::ParamSpec, name: &'static str) -> Property<CudaH264Encoder>
where
    V: ToValue + for<'a> glib::value::FromValue<'a>,
{
    Property::new(
        spec,
        move |it: &CudaH264Encoder| {
            let value = it.with_parent(|parent| parent.read(name));
            value.get::<V>().expect("both have the same type")
        },
        move |it, value| it.with_parent(|parent| parent.write(name, &value.to_value())),
    )
}

#[derive(Default)]
pub struct CudaH264Encoder;

impl CudaH264Encoder {
    fn with_parent<T>(&self, work: impl FnOnce(&super::imp::H264Encoder) -> T) -> T {
        work(self.obj().upcast_ref::<H264Encoder>().imp())
    }

    /// The mode that is in force. Where `rc-mode` is `default`, that depends on other properties.
    fn rate_control(&self) -> RateControl {
        let settings = self.with_parent(|parent| parent.settings().clone());
        let named = MODES.iter().find(|(_, usual)| *usual == settings.rc_mode);
        named.map_or_else(
            || match ResolvedPreset::new(&settings, 0).rate_mode {
                RateMode::ConstantQp => RateControl::Cqp,
                RateMode::Constant => RateControl::Cbr,
                RateMode::Variable => RateControl::Vbr,
            },
            |(own, _)| *own,
        )
    }

    fn set_rate_control(&self, mode: RateControl) {
        let is_in_force = mode == self.rate_control();
        let has_started = self.obj().sink_pad().is_active();
        self.with_parent(|parent| {
            let usual = &mut parent.settings().rc_mode;
            // Before the start, naming the default mode keeps a later `preset` from choosing another.
            // Otherwise the mode in force is left alone, since any change of `rc-mode` brings an IDR.
            if !is_in_force || (*usual == RcMode::Default && !has_started) {
                *usual = MODES[mode as usize].1;
            }
        });
    }

    fn qp(&self, name: &str) -> i32 {
        let value = self.with_parent(|parent| parent.read(name));
        value.get().expect("a QP is an integer")
    }

    /// With `rc-mode=default`, setting `qp-const-i` chooses a constant quantiser. Setting `qp-i` must not.
    fn set_qp(&self, name: &str, qp: i32) {
        let sets_constant = name.starts_with("qp-const") && qp != self.qp(name);
        self.with_parent(|parent| {
            if sets_constant && parent.settings().rc_mode == RcMode::Default {
                parent.settings().rc_mode = RcMode::Vbr;
            }
            parent.write(name, &qp.to_value());
        });
    }
}

#[glib::object_subclass]
impl ObjectSubclass for CudaH264Encoder {
    const NAME: &'static str = "GstRsNvCudaH264Enc";
    type Type = super::CudaH264Encoder;
    type ParentType = H264Encoder;
}

impl ObjectImpl for CudaH264Encoder {
    object_properties!();

    fn constructed(&self) {
        self.parent_constructed();
        self.obj()
            .set_properties(&[("preset", &Preset::P4), ("gop-size", &DEFAULT_GOP)]);
    }
}

impl GstObjectImpl for CudaH264Encoder {}
impl ElementImpl for CudaH264Encoder {}

impl VideoEncoderImpl for CudaH264Encoder {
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
