//! PTGui's .pts from version 11 on, which is JSON.

use glam::{DVec2, UVec2};
use serde_json::Value;

use super::canvas::{Canvas, DEFAULT_SIZE};
use super::ptgui_text::{PHOTOMETRY_IGNORED, VIEWPOINT_UNSUPPORTED};
use super::{Calibration, ControlPoint, check_image_count, frame_size, mask};
use crate::error::{Result, error};
use crate::stitch::rig::{
    Camera, Lens, LensMapping, Optics, Panotools, Pose, Projection, Shape, View, centre_of,
};

pub(super) fn read(file: &Value) -> Result<Calibration> {
    let mut calibration = Calibration::new("PTGui JSON project");
    let project = (["project", "project_v1"].map(|key| &file[key]).into_iter())
        .find(|project| project["imagegroups"].is_array())
        .ok_or_else(|| {
            error!(Settings, "no `imagegroups` found; PTGui's trial version encrypts its projects, so save it with a licensed copy")
        })?;
    let groups = list(&project["imagegroups"]);
    check_image_count(groups.len())?;
    let mut cameras = Vec::new();
    for (pad, group) in groups.iter().enumerate() {
        let image = Group { project, group };
        let used = group["images"][0]["include"] != false;
        let camera = used
            .then(|| image.camera(pad, &file["assets"], &mut calibration))
            .transpose();
        cameras.push(camera.map_err(|error| error.context(format_args!("image {pad}")))?);
    }
    calibration.set_images(cameras)?;
    calibration.rig.canvas = canvas(&project["panoramaparams"], &mut calibration)?;
    calibration.control_points = list(&project["controlpoints"])
        .iter()
        .filter_map(control_point)
        .collect();
    Ok(calibration)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn numbers<const N: usize>(value: &Value) -> Option<[f64; N]> {
    let numbers: Option<Vec<f64>> = list(value).iter().map(Value::as_f64).collect();
    numbers?.try_into().ok()
}

fn required(object: &Value, key: &str) -> Result<f64> {
    let number = object[key].as_f64().filter(super::is_usable);
    number.ok_or_else(|| error!(Settings, "`{key}` is missing or not a usable number"))
}

fn optional(object: &Value, key: &str) -> Result<f64> {
    if object[key].is_null() {
        Ok(0.0)
    } else {
        required(object, key)
    }
}

fn any_set<'a>(values: impl IntoIterator<Item = &'a Value>) -> bool {
    values
        .into_iter()
        .filter_map(Value::as_f64)
        .any(|value| value != 0.0)
}

/// One camera's entry in `imagegroups`.
#[derive(Clone, Copy)]
struct Group<'a> {
    project: &'a Value,
    group: &'a Value,
}

impl<'a> Group<'a> {
    fn camera(self, pad: usize, assets: &Value, calibration: &mut Calibration) -> Result<Camera> {
        let size = numbers(&self.group["size"])
            .ok_or_else(|| error!(Settings, "`size` must be a width and a height"));
        let size = size.and_then(|[width, height]| frame_size(width, height))?;
        let position = &self.group["position"]["params"];
        if any_set(["vpx", "vpy", "vpd"].map(|key| &position[key])) {
            return Err(error!(Settings, "{VIEWPOINT_UNSUPPORTED}"));
        }
        let pose = Pose::new(
            required(position, "yaw")?,
            required(position, "pitch")?,
            required(position, "roll")?,
        );
        let (lens, crop) = self.lens(size)?;
        let mut camera = Camera::new(pad, size, Optics::Model { pose, lens });
        camera.area.crop = crop;
        if let Some(id) = self.group["maskbitmap"].as_str() {
            let data = list(assets)
                .iter()
                .find(|asset| asset["id"] == id)
                .and_then(|asset| asset["data"].as_str());
            let data =
                data.ok_or_else(|| error!(Settings, "its mask is not among the file's `assets`"))?;
            mask::MaskImage::from_base64(data)?.apply(&mut camera);
        }
        let image = &self.group["images"][0];
        camera.name = image["filename"].as_str().unwrap_or_default().to_owned();
        let photometric = &image["photometric"];
        camera.photometry.gain = [super::gain_of(optional(photometric, "exposureoffset")?); 3];
        let vignetting = list(&self.global_lens()["photometric"]["vignettingcoefficients"]);
        if any_set(vignetting.iter().chain([&photometric["flare"]])) {
            calibration.warn_of_photometry(PHOTOMETRY_IGNORED);
        }
        if !photometric["whitepoint"].is_null() {
            calibration.warn_of_photometry("PTGui's white point is not applied");
        }
        if self.group["blendweight"]
            .as_f64()
            .is_some_and(|weight| weight != 100.0)
        {
            calibration
                .warnings
                .push(format!("image {pad}: its blend priority is ignored"));
        }
        Ok(camera)
    }

    fn global_lens(self) -> &'a Value {
        let index = self.group["globallens"].as_f64().unwrap_or(f64::MAX);
        &self.project["globallenses"][index as usize]
    }

    /// The parameters of one part of the lens, from the image itself if it has its own.
    fn part(self, name: &str) -> &'a Value {
        let own = &self.group[format!("individual{name}")];
        let part = if own.is_null() {
            &self.global_lens()[name]
        } else {
            own
        };
        part.get("params").unwrap_or(part)
    }

    /// Converts an offset to pixels. PTGui gives it along the sensor's long and short sides, as a fraction of
    /// the diagonal.
    fn offset(self, sides: &Value, size: UVec2) -> Result<DVec2> {
        let (long, short) = (optional(sides, "longside")?, optional(sides, "shortside")?);
        let offset = match (
            size.y > size.x,
            self.project["portraitcameraorientation"] == "clockwise",
        ) {
            (false, _) => DVec2::new(long, short),
            (true, true) => DVec2::new(-short, long),
            (true, false) => DVec2::new(short, -long),
        };
        Ok(offset * size.as_dvec2().length())
    }

    fn lens(self, size: UVec2) -> Result<(Lens, Option<Shape>)> {
        let (lens, extent) = (self.part("lens"), size.as_dvec2());
        let (mapping, circular) = match lens["projection"].as_str().unwrap_or("(none)") {
            "rectilinear" => (LensMapping::RECTILINEAR, false),
            "circularfisheye" => (LensMapping::Factor(optional(lens, "fisheyefactor")?), true),
            "fullframefisheye" => (LensMapping::Factor(optional(lens, "fisheyefactor")?), false),
            other => {
                return Err(error!(
                    Settings,
                    "lens projection {other} is not supported, only rectilinear and fisheye"
                ));
            }
        };
        if lens["mirrored"] == true {
            return Err(error!(
                Settings,
                "mirrored lenses are not supported; flip the video and calibrate that"
            ));
        }
        let pixels = |key: &str| -> Result<f64> {
            let length = required(lens, key)? * extent.length() / required(lens, "sensordiagonal")?;
            let unusable = || error!(Settings, "`{key}` and `sensordiagonal` must be above zero");
            (length.is_normal() && length > 0.0)
                .then_some(length)
                .ok_or_else(unusable)
        };
        let radius = circular.then(|| pixels("cropcircleradius")).transpose()?;
        let own_centre = Some(self.part("cropcenter")).filter(|centre| !centre.is_null());
        let centre =
            centre_of(size) + self.offset(own_centre.unwrap_or(&lens["cropcenteroffset"]), size)?;
        let shear = self.part("shear");
        if any_set([&shear["hshear"], &shear["vshear"]]) {
            return Err(error!(
                Settings,
                "shear is not supported in this format; set it to zero and optimise again"
            ));
        }
        let lens = Lens::panotools(Panotools {
            radial: [
                optional(lens, "a")?,
                optional(lens, "b")?,
                optional(lens, "c")?,
            ],
            radial_unit: radius.unwrap_or(extent.min_element() / 2.0),
            shift: self.offset(self.part("shift"), size)?,
            ..Panotools::ideal(mapping, pixels("focallength")?, centre)
        });
        Ok((lens, radius.map(|radius| Shape::Circle { centre, radius })))
    }
}

/// PTGui rarely stores a size in pixels, so the canvas gets the default width and the project's shape.
fn canvas(panorama: &Value, calibration: &mut Calibration) -> Result<View> {
    let projection = match panorama["projection"].as_str().unwrap_or("(none)") {
        "equirectangular" => Projection::Equirectangular,
        "cylindrical" => Projection::Cylindrical,
        "rectilinear" => Projection::Rectilinear,
        "circularfisheye" | "fullframefisheye" => Projection::Fisheye,
        "stereographic" => Projection::Stereographic,
        "mercator" => Projection::Mercator,
        other => {
            calibration.warnings.push(Canvas::unknown_projection(other));
            return Canvas::default().view();
        }
    };
    let (fov, vertical_fov) = (required(panorama, "hfov")?, required(panorama, "vfov")?);
    let height = View::new(projection, DEFAULT_SIZE, fov)
        .rows_for(vertical_fov)
        .round() as u32;
    let mut canvas = Canvas {
        projection,
        width: DEFAULT_SIZE.x,
        height,
        fov: Some(fov),
        crop: None,
    };
    if let Some([left, top, right, bottom]) = numbers(&panorama["outputcrop"]) {
        canvas.crop_to_fractions([left, right, top, bottom]);
    }
    canvas.view()
}

fn control_point(point: &Value) -> Option<ControlPoint> {
    let ends: [[f64; 4]; 2] = [numbers(&point["0"])?, numbers(&point["1"])?];
    (point["t"] == 0).then_some(ControlPoint {
        images: ends.map(|end| end[0] as usize),
        pixels: ends.map(|end| DVec2::new(end[2], end[3])),
    })
}
