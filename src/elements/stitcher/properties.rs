//! The stitcher's properties.

use std::path::PathBuf;

use glib::prelude::*;
use gst::prelude::*;

use crate::stitch::planner::{Framing, Look};
use crate::stitch::{plan, rig};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherBackend")]
pub enum Backend {
    #[default]
    #[enum_value(name = "CUDA where it can run, else the CPU", nick = "auto")]
    Auto,
    #[enum_value(name = "CUDA", nick = "cuda")]
    Cuda,
    #[enum_value(name = "All cores of the CPU", nick = "cpu")]
    Cpu,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherLayout")]
enum Layout {
    #[default]
    #[enum_value(
        name = "The calibration, or else an even ring of cameras",
        nick = "panorama"
    )]
    Panorama,
    #[enum_value(name = "A plain mosaic, row by row", nick = "grid")]
    Grid,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherBlend")]
enum Blend {
    #[default]
    #[enum_value(name = "Multiband on CUDA, feather on the CPU", nick = "auto")]
    Auto,
    #[enum_value(name = "A hard cut at the seam", nick = "none")]
    None,
    #[enum_value(name = "A cross-fade around the seam", nick = "feather")]
    Feather,
    #[enum_value(
        name = "Detail is cut at the seam, and coarser bands fade ever more widely",
        nick = "multiband"
    )]
    Multiband,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherSeams")]
enum Seams {
    #[default]
    #[enum_value(name = "Round what the cameras see differently", nick = "content")]
    Content,
    #[enum_value(name = "In the middle of each overlap", nick = "fixed")]
    Fixed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherExposure")]
enum Exposure {
    #[default]
    #[enum_value(name = "Leave the cameras as they are", nick = "off")]
    Off,
    #[enum_value(
        name = "Apply the calibration's exposure, white balance and vignetting",
        nick = "project"
    )]
    Project,
    #[enum_value(name = "Match gain and white balance from the overlaps", nick = "auto")]
    Auto,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherInterpolation")]
enum Interpolation {
    #[default]
    Bilinear,
    Bicubic,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstRsVideoStitcherProjection")]
enum Projection {
    #[default]
    #[enum_value(name = "As the calibration says, else equirectangular", nick = "auto")]
    Auto,
    Equirectangular,
    Cylindrical,
    Rectilinear,
    Fisheye,
    Stereographic,
    #[enum_value(
        name = "Right, left and up above down, front and back",
        nick = "cubemap"
    )]
    Cubemap,
}

const DEFAULT_HOLD_TIME: u64 = gst::ClockTime::SECOND.nseconds();

/// The files that calibrate the rig.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    pub map: Option<PathBuf>,
    pub project: Option<PathBuf>,
}

impl Paths {
    /// The paths with `map` or `pts` changed.
    pub fn with(mut self, name: &str, value: &glib::Value) -> Self {
        let path = get::<Option<String>>(value)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        *(if name == "map" {
            &mut self.map
        } else {
            &mut self.project
        }) = path;
        self
    }

    pub fn get(&self, name: &str) -> glib::Value {
        let path = if name == "map" {
            &self.map
        } else {
            &self.project
        };
        path.as_deref().and_then(|path| path.to_str()).to_value()
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    pub backend: Backend,
    /// Zero leaves the side to downstream and the calibration.
    pub width: u32,
    pub height: u32,
    hold_time: Option<u64>,
    layout: Layout,
    blend: Blend,
    seams: Seams,
    exposure: Exposure,
    interpolation: Interpolation,
    projection: Projection,
    yaw: f64,
    pitch: f64,
    roll: f64,
    fov: f64,
}

fn get<'a, T: glib::value::FromValue<'a>>(value: &'a glib::Value) -> T {
    value.get().expect("GObject checks the type")
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &glib::Value) {
        match name {
            "backend" => self.backend = get(value),
            "width" => self.width = get(value),
            "height" => self.height = get(value),
            "hold-time" => self.hold_time = Some(get(value)),
            "layout" => self.layout = get(value),
            "blend" => self.blend = get(value),
            "seams" => self.seams = get(value),
            "exposure" => self.exposure = get(value),
            "interpolation" => self.interpolation = get(value),
            "projection" => self.projection = get(value),
            "yaw" => self.yaw = get(value),
            "pitch" => self.pitch = get(value),
            "roll" => self.roll = get(value),
            "fov" => self.fov = get(value),
            _ => unreachable!("GObject checks the name"),
        }
    }

    pub fn get(&self, name: &str) -> glib::Value {
        match name {
            "backend" => self.backend.into(),
            "width" => self.width.into(),
            "height" => self.height.into(),
            "hold-time" => self.hold_time().to_value(),
            "layout" => self.layout.into(),
            "blend" => self.blend.into(),
            "seams" => self.seams.into(),
            "exposure" => self.exposure.into(),
            "interpolation" => self.interpolation.into(),
            "projection" => self.projection.into(),
            "yaw" => self.yaw.into(),
            "pitch" => self.pitch.into(),
            "roll" => self.roll.into(),
            "fov" => self.fov.into(),
            _ => unreachable!("GObject checks the name"),
        }
    }

    /// `None` is for ever.
    pub fn hold_time(&self) -> Option<gst::ClockTime> {
        let time = self.hold_time.unwrap_or(DEFAULT_HOLD_TIME);
        (time != u64::MAX).then(|| gst::ClockTime::from_nseconds(time))
    }

    pub fn look(&self, backend: Backend) -> Look {
        let settings = plan::Settings {
            blend: match (self.blend, backend) {
                (Blend::None, _) => plan::Blend::None,
                (Blend::Multiband, _) | (Blend::Auto, Backend::Cuda) => plan::Blend::Multiband,
                (Blend::Feather | Blend::Auto, _) => plan::Blend::Feather,
            },
            seams: match self.seams {
                Seams::Content => plan::Seams::Content,
                Seams::Fixed => plan::Seams::Fixed,
            },
            exposure: match self.exposure {
                Exposure::Off => plan::Exposure::Off,
                Exposure::Project => plan::Exposure::Project,
                Exposure::Auto => plan::Exposure::Auto,
            },
            interpolation: match self.interpolation {
                Interpolation::Bilinear => plan::Interpolation::Bilinear,
                Interpolation::Bicubic => plan::Interpolation::Bicubic,
            },
        };
        let projection = match self.projection {
            Projection::Auto => None,
            Projection::Equirectangular => Some(rig::Projection::Equirectangular),
            Projection::Cylindrical => Some(rig::Projection::Cylindrical),
            Projection::Rectilinear => Some(rig::Projection::Rectilinear),
            Projection::Fisheye => Some(rig::Projection::Fisheye),
            Projection::Stereographic => Some(rig::Projection::Stereographic),
            Projection::Cubemap => Some(rig::Projection::Cubemap),
        };
        let (fov, yaw, pitch, roll) = (
            (self.fov > 0.0).then_some(self.fov),
            self.yaw,
            self.pitch,
            self.roll,
        );
        Look {
            grid: self.layout == Layout::Grid,
            settings,
            framing: Framing {
                projection,
                fov,
                yaw,
                pitch,
                roll,
            },
        }
    }
}

/// The properties that are the stitcher's own.
pub fn specs() -> Vec<glib::ParamSpec> {
    fn choice<T>(name: &str, nick: &str, blurb: &str) -> glib::ParamSpec
    where
        T: StaticType
            + Default
            + glib::translate::FromGlib<i32>
            + glib::translate::IntoGlib<GlibType = i32>,
    {
        glib::ParamSpecEnum::builder::<T>(name)
            .nick(nick)
            .blurb(blurb)
            .mutable_playing()
            .build()
    }
    let file = |name, nick, blurb| {
        glib::ParamSpecString::builder(name)
            .nick(nick)
            .blurb(blurb)
            .mutable_playing()
            .build()
    };
    let side = |name, nick, blurb| {
        glib::ParamSpecUInt::builder(name)
            .nick(nick)
            .blurb(blurb)
            .maximum(rig::MAX_SIDE)
            .mutable_playing()
            .build()
    };
    let angle = |name, nick, blurb, least| {
        let spec = glib::ParamSpecDouble::builder(name).nick(nick).blurb(blurb);
        spec.minimum(least)
            .maximum(360.0)
            .controllable()
            .mutable_playing()
            .build()
    };
    vec![
        glib::ParamSpecEnum::builder::<Backend>("backend").nick("Backend").blurb("Where to stitch").mutable_ready().build(),
        glib::ParamSpecEnum::builder::<Backend>("active-backend").nick("Active backend").blurb("The backend of the last start (auto: not started yet)").read_only().build(),
        file("pts", "Calibration", "A Hugin .pto, a PTGui .pts or a JSON rig file. Pad sink_N is image N"),
        file("map", "Look-up table", "A map from `gst-nvcodec rig export-map`, used in place of pts where it fits"),
        side("width", "Width", "Output width (0: from downstream, else from the calibration)"),
        side("height", "Height", "Output height (0: from downstream, else from the calibration)"),
        choice::<Layout>("layout", "Layout", "How the cameras are arranged"),
        choice::<Blend>("blend", "Blend", "How cameras are joined where they overlap"),
        choice::<Seams>("seams", "Seams", "Where multiband blending puts the seams"),
        choice::<Exposure>("exposure", "Exposure", "How the brightness and colour of the cameras are matched"),
        choice::<Interpolation>("interpolation", "Interpolation", "How a camera is read between its pixels"),
        choice::<Projection>("projection", "Projection", "The projection of the output"),
        angle("yaw", "Yaw", "Degrees by which the view turns right", -360.0),
        angle("pitch", "Pitch", "Degrees by which the view tilts up", -360.0),
        angle("roll", "Roll", "Degrees by which the view rolls clockwise", -360.0),
        angle("fov", "Field of view", "Degrees across the output (0: from the calibration or the projection)", 0.0),
        glib::ParamSpecUInt64::builder("hold-time")
            .nick("Hold time")
            .blurb("Nanoseconds that the last frame of a stalled or ended camera stays before its neighbours fill in (-1: for ever)")
            .default_value(DEFAULT_HOLD_TIME)
            .mutable_playing()
            .build(),
    ]
}
