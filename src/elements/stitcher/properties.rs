//! The stitcher's properties.

use std::path::PathBuf;

use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::imp::Stitcher;
use crate::elements::base::KernelBackend;
use crate::elements::base::properties::{
    HasProperties, Property, double, enumeration, setting, uint,
};
use crate::error::Result;
use crate::property_enum::property_enum;
use crate::stitch::planner::{Framing, PictureOptions, Planner};
use crate::stitch::{plan, rig};
use crate::work_queue::catch_panic;

property_enum! {
    enum Layout = "GstRsVideoStitcherLayout" {
        Panorama("panorama", "The calibration, or else an even ring of cameras"),
        Grid("grid", "A plain mosaic, row by row"),
    }
}

property_enum! {
    enum Blend = "GstRsVideoStitcherBlend" {
        Auto("auto", "Multiband on CUDA, feather on the CPU"),
        None("none", "A hard cut at the seam"),
        Feather("feather", "A cross-fade around the seam"),
        Multiband("multiband", "Detail is cut at the seam, and coarser bands fade ever more widely"),
    }
}

property_enum! {
    enum Seams = "GstRsVideoStitcherSeams" {
        Content("content", "Round what the cameras see differently"),
        Fixed("fixed", "In the middle of each overlap"),
    }
}

property_enum! {
    enum Parallax = "GstRsVideoStitcherParallax" {
        Auto("auto", "Flow where the blend is multiband, else off"),
        Off("off", "Leave the cameras as they are calibrated"),
        Flow("flow", "Warp the cameras towards each other by the optical flow in each overlap"),
    }
}

property_enum! {
    enum Exposure = "GstRsVideoStitcherExposure" {
        Off("off", "Leave the cameras as they are"),
        Project("project", "Apply the calibration's exposure, white balance and vignetting"),
        Auto("auto", "Match gain and white balance from the overlaps"),
        Vignetting("vignetting", "Undo the calibration's vignetting, and then match as auto does"),
    }
}

property_enum! {
    enum Interpolation = "GstRsVideoStitcherInterpolation" {
        Bilinear("bilinear", "Bilinear"),
        Bicubic("bicubic", "Bicubic"),
    }
}

property_enum! {
    enum Projection = "GstRsVideoStitcherProjection" {
        Auto("auto", "As the calibration says, else equirectangular"),
        Equirectangular("equirectangular", "Equirectangular"),
        Cylindrical("cylindrical", "Cylindrical"),
        Rectilinear("rectilinear", "Rectilinear"),
        Fisheye("fisheye", "Fisheye"),
        Stereographic("stereographic", "Stereographic"),
        Cubemap("cubemap", "Right, left and up above down, front and back"),
    }
}

property_enum! {
    pub enum Span = "GstRsVideoStitcherSpan" {
        Longest("longest", "From the start until the last camera has ended"),
        Shared("shared", "From when every camera has a frame until the first has ended"),
    }
}

/// The value of `hold-time`. All bits set means for ever.
#[derive(Debug, Clone, Copy)]
struct HoldTime {
    nanoseconds: u64,
}

impl Default for HoldTime {
    fn default() -> Self {
        let nanoseconds = gst::ClockTime::SECOND.nseconds();
        Self { nanoseconds }
    }
}

/// The files that calibrate the rig and move the view.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    pub map: Option<PathBuf>,
    pub project: Option<PathBuf>,
    pub keyframes: Option<PathBuf>,
}

/// Picks one of the paths.
pub type PathField = fn(&mut Paths) -> &mut Option<PathBuf>;

impl Paths {
    pub fn with(mut self, field: PathField, path: Option<PathBuf>) -> Self {
        *field(&mut self) = path;
        self
    }

    pub fn load(&self) -> Result<Planner> {
        Planner::load(self.map.as_deref(), self.project.as_deref())?
            .with_keyframes(self.keyframes.as_deref())
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Settings {
    pub backend: KernelBackend,
    /// Zero leaves the side to downstream and the calibration.
    pub width: u32,
    pub height: u32,
    pub span: Span,
    hold_time: HoldTime,
    layout: Layout,
    blend: Blend,
    seams: Seams,
    parallax: Parallax,
    distance: f64,
    exposure: Exposure,
    interpolation: Interpolation,
    projection: Projection,
    yaw: f64,
    pitch: f64,
    roll: f64,
    fov: f64,
}

impl Settings {
    /// `None` is for ever.
    pub fn hold_time(&self) -> Option<gst::ClockTime> {
        let time = self.hold_time.nanoseconds;
        (time != u64::MAX).then(|| gst::ClockTime::from_nseconds(time))
    }

    pub fn options(&self, backend: KernelBackend) -> PictureOptions {
        let blend = match (self.blend, backend) {
            (Blend::None, _) => plan::Blend::None,
            (Blend::Multiband, _) | (Blend::Auto, KernelBackend::Cuda) => plan::Blend::Multiband,
            (Blend::Feather | Blend::Auto, _) => plan::Blend::Feather,
        };
        let settings = plan::Settings {
            blend,
            parallax: match (self.parallax, blend) {
                (Parallax::Flow, _) | (Parallax::Auto, plan::Blend::Multiband) => {
                    plan::Parallax::Flow
                }
                (Parallax::Off | Parallax::Auto, _) => plan::Parallax::Off,
            },
            seams: match self.seams {
                Seams::Content => plan::Seams::Content,
                Seams::Fixed => plan::Seams::Fixed,
            },
            exposure: match self.exposure {
                Exposure::Off => plan::Exposure::Off,
                Exposure::Project => plan::Exposure::Project,
                Exposure::Auto => plan::Exposure::Auto,
                Exposure::Vignetting => plan::Exposure::Vignetting,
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
        PictureOptions {
            grid: self.layout == Layout::Grid,
            settings,
            distance: (self.distance > 0.0).then_some(self.distance),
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

impl HasProperties for Stitcher {
    #[rustfmt::skip]
    fn declare() -> Vec<Property<Self>> {
        let side = |name| uint(name, rig::MAX_SIDE).mutable_playing();
        let angle = |name, minimum| double(name, minimum, 360.0).controllable().mutable_playing();
        let renegotiate = |it: &Self| it.obj().src_pad().mark_reconfigure();
        let active = enumeration::<KernelBackend>("active-backend").nick("Active backend")
            .blurb("The backend of the last start (auto: not started yet)").read_only();
        let mut properties = vec![
            setting!(enumeration("backend").mutable_ready(), backend, "Backend", "Where to stitch"),
            Property::<Self>::read_only(active.build(), |it| *it.active.lock()),
            file("pts", |paths| &mut paths.project, "Calibration",
                "A Hugin .pto, a PTGui .pts or a JSON rig file. Pad sink_N is image N"),
            file("map", |paths| &mut paths.map, "Look-up table",
                "A map from `gst-nvcodec rig export-map`, used in place of pts where it fits"),
            file("keyframes", |paths| &mut paths.keyframes, "Keyframes",
                "A table of time, yaw, pitch and fov for a rectilinear view, which replaces the view's properties"),
            setting!(side("width"), width, "Width",
                "Output width (0: from downstream, else from the calibration)").on_change(renegotiate),
            setting!(side("height"), height, "Height",
                "Output height (0: from downstream, else from the calibration)").on_change(renegotiate),
            setting!(enumeration("layout").mutable_playing(), layout, "Layout", "How the cameras are arranged"),
            setting!(enumeration("blend").mutable_playing(), blend, "Blend", "How cameras are joined where they overlap (auto: multiband on CUDA, feather on the CPU)"),
            setting!(enumeration("seams").mutable_playing(), seams, "Seams", "Where multiband blending puts the seams"),
            setting!(enumeration("parallax").mutable_playing(), parallax, "Parallax",
                "How near things, which the cameras see in different places, are aligned"),
            setting!(double("distance", 0.0, 1e6).controllable().mutable_playing(), distance, "Distance",
                "Metres from the rig at which cameras with positions agree (0: infinity)"),
            setting!(enumeration("exposure").mutable_playing(), exposure, "Exposure",
                "How the brightness and colour of the cameras are matched"),
            setting!(enumeration("interpolation").mutable_playing(), interpolation, "Interpolation",
                "How a camera is read between its pixels"),
            setting!(enumeration("projection").mutable_playing(), projection, "Projection", "The projection of the output"),
            setting!(angle("yaw", -360.0), yaw, "Yaw", "Degrees by which the view turns right"),
            setting!(angle("pitch", -360.0), pitch, "Pitch", "Degrees by which the view tilts up"),
            setting!(angle("roll", -360.0), roll, "Roll", "Degrees by which the view rolls clockwise"),
            setting!(angle("fov", 0.0), fov, "Field of view",
                "Degrees across the output (0: from the calibration or the projection)"),
            setting!(enumeration("span").mutable_ready(), span, "Span", "Which time the output covers"),
            setting!(glib::ParamSpecUInt64::builder("hold-time").mutable_playing(), hold_time.nanoseconds, "Hold time",
                "Nanoseconds that the last frame of an ended or a stalled live camera stays before its neighbours fill in (-1: for ever)"),
        ];
        properties.extend(Property::<Self>::common(|it| &it.contexts, |it| it.metrics.stats()));
        properties
    }
}

/// A property that names a file. An empty text unsets it.
fn file(name: &str, field: PathField, nick: &str, blurb: &str) -> Property<Stitcher> {
    let spec = glib::ParamSpecString::builder(name).nick(nick).blurb(blurb);
    Property::new(
        spec.mutable_playing().build(),
        move |it: &Stitcher| {
            Some(
                field(&mut it.calibration.lock().paths)
                    .as_ref()?
                    .to_str()?
                    .to_owned(),
            )
        },
        move |it, path| set_file(it, field, path),
    )
}

fn set_file(stitcher: &Stitcher, field: PathField, path: Option<String>) {
    let path = path.filter(|path| !path.is_empty()).map(PathBuf::from);
    // GObject calls this from C, where a panic would abort the process.
    let element = stitcher.obj().upcast_ref::<gst::Element>().downgrade();
    catch_panic(&element, || stitcher.recalibrate(field, path));
}

#[cfg(test)]
mod tests {
    use super::super::VideoStitcher;
    use super::*;
    use crate::work_queue::tests::assert_panic_was_posted;

    #[test]
    fn a_panic_in_a_recalibration_is_an_error_and_leaves_no_lock_held() {
        gst::init().unwrap();
        let (stitcher, bus) = (glib::Object::new::<VideoStitcher>(), gst::Bus::new());
        stitcher.set_bus(Some(&bus));
        stitcher.set_property("pts", "before.pto");
        set_file(stitcher.imp(), |_| panic!("on purpose"), None);
        assert_panic_was_posted(&bus, "on purpose");
        assert_eq!(stitcher.property::<String>("pts"), "before.pto");
        stitcher.set_property("pts", "after.pto");
        assert_eq!(stitcher.property::<String>("pts"), "after.pto");
    }
}
