//! Our own rig file: a short JSON list of cameras, written by hand.

use std::path::Path;

use glam::{DVec2, UVec2};
use serde::Deserialize;

use super::canvas::Canvas;
use super::{Calibration, MAX_MASK_CORNERS, check_image_count, frame_size, opencv};
use crate::error::{Result, error};
use crate::stitch::rig::{
    Camera, Lens, LensMapping, MAX_CAMERAS, Optics, Panotools, Pose, Shape, centre_of,
};

const VERSION: f64 = 1.0;

#[derive(Deserialize)]
struct Versioned {
    version: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RigFile {
    #[serde(rename = "version")]
    _version: f64,
    #[serde(default)]
    output: Canvas,
    cameras: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    name: String,
    input: Option<usize>,
    size: Option<[f64; 2]>,
    yaw: f64,
    pitch: f64,
    roll: f64,
    lens: Option<IdealLens>,
    fov: Option<f64>,
    centre: Option<[f64; 2]>,
    lens_file: Option<String>,
    model: Option<opencv::Model>,
    circle: Option<[f64; 3]>,
    masks: Vec<Vec<[f64; 2]>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum IdealLens {
    Rectilinear,
    Fisheye,
    Equisolid,
    Stereographic,
    Equirectangular,
}

pub(super) fn read(text: &str, folder: &Path) -> Result<Calibration> {
    let invalid = |cause| error!(Settings, "not a valid rig file: {cause}");
    // The version is read first, so that a newer file gets an error about its version and not about an
    // unknown field.
    let Versioned { version } = serde_json::from_str(text).map_err(invalid)?;
    if version != VERSION {
        return Err(error!(
            Settings,
            "this is a version {version} rig file, and only version {VERSION} is supported"
        ));
    }
    let file: RigFile = serde_json::from_str(text).map_err(invalid)?;
    check_image_count(file.cameras.len())?;
    let cameras = file.cameras.iter().enumerate().map(|(index, entry)| {
        entry
            .camera(index, folder)
            .map(Some)
            .map_err(|error| error.context(format_args!("camera {index}")))
    });
    let mut calibration = Calibration::new("rig file");
    calibration.set_images(cameras.collect::<Result<_>>()?)?;
    calibration.rig.canvas = file.output.view()?;
    Ok(calibration)
}

pub(super) fn check_input(input: usize) -> Result<usize> {
    let beyond = || {
        error!(
            Settings,
            "`input` is {input}, and must be below {MAX_CAMERAS}"
        )
    };
    (input < MAX_CAMERAS).then_some(input).ok_or_else(beyond)
}

impl Entry {
    fn camera(&self, index: usize, folder: &Path) -> Result<Camera> {
        let (lens, size) = self.lens(folder)?;
        let pose = Pose::new(self.yaw, self.pitch, self.roll);
        let mut camera = Camera::new(
            check_input(self.input.unwrap_or(index))?,
            size,
            Optics::Model { pose, lens },
        );
        camera.name.clone_from(&self.name);
        if let Some([x, y, radius]) = self.circle {
            if radius <= 0.0 {
                return Err(error!(
                    Settings,
                    "`circle` is [x, y, radius], with a radius above zero"
                ));
            }
            camera.area.crop = Some(Shape::Circle {
                centre: DVec2::new(x, y),
                radius,
            });
        }
        let corners = self.masks.iter().map(Vec::len);
        if corners.clone().any(|count| count < 3) || corners.sum::<usize>() > MAX_MASK_CORNERS {
            return Err(error!(
                Settings,
                "each mask needs three corners, and all together may have {MAX_MASK_CORNERS}"
            ));
        }
        let polygon = |corners: &Vec<[f64; 2]>| {
            Shape::Polygon(corners.iter().copied().map(DVec2::from).collect())
        };
        camera.area.masks = self.masks.iter().map(polygon).collect();
        Ok(camera)
    }

    fn lens(&self, folder: &Path) -> Result<(Lens, UVec2)> {
        let size = self
            .size
            .map(|[width, height]| frame_size(width, height))
            .transpose()?;
        let sizeless = || {
            error!(
                Settings,
                "give the frame size that was calibrated, as \"size\": [width, height]"
            )
        };
        match (self.lens, self.fov, &self.lens_file) {
            (Some(lens), Some(fov), None) if self.model.is_none() => {
                let (mapping, size) = (lens.mapping(), size.ok_or_else(sizeless)?);
                let impossible = || {
                    error!(
                        Settings,
                        "this type of lens cannot have a field of view of {fov}"
                    )
                };
                // A fisheye's field of view is quoted across its image circle.
                let width = self
                    .circle
                    .map_or(f64::from(size.x), |circle| 2.0 * circle[2]);
                let focal = mapping.focal_length(width, fov).ok_or_else(impossible)?;
                let centre = self
                    .centre
                    .or(self.circle.map(|[x, y, _]| [x, y]))
                    .map_or(centre_of(size), DVec2::from);
                Ok((
                    Lens::panotools(Panotools::ideal(mapping, focal, centre)),
                    size,
                ))
            }
            (None, None, Some(name)) if self.centre.is_none() => {
                let (lens, recorded) =
                    opencv::load(&folder.join(name.replace('\\', "/")), self.model)?;
                Ok((lens, recorded.or(size).ok_or_else(sizeless)?))
            }
            _ => Err(error!(
                Settings,
                "give either `lens` and `fov` (with `centre` if needed), or `lens_file` (with `model`)"
            )),
        }
    }
}

impl IdealLens {
    fn mapping(self) -> LensMapping {
        match self {
            Self::Rectilinear => LensMapping::RECTILINEAR,
            Self::Fisheye => LensMapping::EQUIDISTANT,
            Self::Equisolid => LensMapping::EQUISOLID,
            Self::Stereographic => LensMapping::STEREOGRAPHIC,
            Self::Equirectangular => LensMapping::Equirectangular,
        }
    }
}
