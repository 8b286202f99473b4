//! Our own rig file: a short JSON list of cameras, written by hand or by the solver.

use std::path::Path;

use glam::{DVec2, UVec2};
use serde::{Deserialize, Serialize};

use super::canvas::Canvas;
use super::{
    Calibration, MAX_MASK_CORNERS, check_image_count, frame_size, is_usable, opencv, yaml,
};
use crate::error::{Result, error};
use crate::stitch::rig::{
    Camera, Lens, LensMapping, MAX_CAMERAS, Optics, Panotools, Photometry, Pose, Shape, centre_of,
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

/// One camera. `docs/calibration.md` explains the fields.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<usize>,
    pub yaw: f64,
    pub pitch: f64,
    pub roll: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[[f64; 3]; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<[f64; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame_size: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lens: Option<Mapping>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fov: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub centre: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distortion: Option<[f64; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lens_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lens_camera: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<opencv::Model>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub circle: Option<[f64; 3]>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<Vec<[f64; 2]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vignetting: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Mapping {
    Named(IdealLens),
    /// The factor of [`LensMapping::Factor`].
    Factor(f64),
}

/// A derived implementation would not list the names in its error.
impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        match value.as_f64() {
            Some(factor) => Ok(Self::Factor(factor)),
            None => {
                (IdealLens::deserialize(value).map(Self::Named)).map_err(serde::de::Error::custom)
            }
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdealLens {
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

/// The text of a rig file, with a line for each camera.
pub fn write(output: &Canvas, cameras: &[Entry]) -> String {
    fn line(value: &impl Serialize) -> String {
        let text = serde_json::to_string_pretty(value).expect("the fields are numbers and text");
        // A line break within a name is escaped, so these are all between values.
        let words: Vec<&str> = text.lines().map(str::trim_start).collect();
        let spaced = |pair: &[&str]| match pair[0].ends_with('[') || pair[1].starts_with(']') {
            true => pair[1].to_owned(),
            false => format!(" {}", pair[1]),
        };
        words[0].to_owned() + &words.windows(2).map(spaced).collect::<String>()
    }
    let cameras: Vec<String> = cameras.iter().map(line).collect();
    format!(
        "{{\n  \"version\": {VERSION},\n  \"output\": {},\n  \"cameras\": [\n    {}\n  ]\n}}\n",
        line(output),
        cameras.join(",\n    ")
    )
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
        let pose = self.pose()?.at(self.position.unwrap_or_default().into());
        let mut camera = Camera::new(
            check_input(self.input.unwrap_or(index))?,
            size,
            Optics::Model { pose, lens },
        );
        camera.name.clone_from(&self.name);
        camera.squeezed_size = (self.frame_size)
            .map(|[width, height]| frame_size(width, height))
            .transpose()?;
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
        camera.photometry = self.photometry(size)?;
        Ok(camera)
    }

    fn pose(&self) -> Result<Pose> {
        match self.rotation {
            None => Ok(Pose::new(self.yaw, self.pitch, self.roll)),
            Some(rows) if [self.yaw, self.pitch, self.roll] == [0.0; 3] => {
                yaml::rotation_of(rows).map(Pose::from_rotation)
            }
            Some(_) => Err(error!(
                Settings,
                "give either `rotation` or `yaw`, `pitch` and `roll`"
            )),
        }
    }

    fn photometry(&self, size: UVec2) -> Result<Photometry> {
        let (gain, [b, c]) = (
            self.gain.unwrap_or(1.0),
            self.vignetting.unwrap_or_default(),
        );
        if gain <= 0.0 || ![gain, b, c].iter().all(is_usable) {
            return Err(error!(
                Settings,
                "`gain` must be above zero, and neither it nor `vignetting` can be that large"
            ));
        }
        // The radius is 1 at the edge of the circle in the file, and at the frame's corners in `Photometry`.
        let (shift, scale) = self.circle.map_or((DVec2::ZERO, 1.0), |[x, y, radius]| {
            let corner = size.as_dvec2().length() / 2.0;
            (
                DVec2::new(x, y) - centre_of(size),
                (corner / radius.max(1.0)).powi(2),
            )
        });
        Ok(Photometry {
            gain: [gain; 3],
            vignetting: [1.0, b * scale, c * scale * scale, 0.0],
            vignetting_shift: shift,
            ..Photometry::default()
        })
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
            (Some(lens), Some(fov), None) if self.model.is_none() && self.lens_camera.is_none() => {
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
                let mut lens = Panotools::ideal(mapping, focal, centre);
                if let Some(radial) = self.distortion {
                    if !radial.iter().all(is_usable) {
                        return Err(error!(Settings, "`distortion` is far too large"));
                    }
                    let half_side = f64::from(size.min_element()) / 2.0;
                    lens.radial = radial;
                    lens.radial_unit = self.circle.map_or(half_side, |circle| circle[2]);
                }
                Ok((Lens::panotools(lens), size))
            }
            (None, None, Some(name)) if self.centre.is_none() && self.distortion.is_none() => {
                let (lens, recorded) = opencv::load_camera(
                    &folder.join(name.replace('\\', "/")),
                    self.model,
                    self.lens_camera,
                )?;
                Ok((lens, recorded.or(size).ok_or_else(sizeless)?))
            }
            _ => Err(error!(
                Settings,
                "give either `lens` and `fov` (with `centre` and `distortion` if needed), or `lens_file` (with `model` and `lens_camera`)"
            )),
        }
    }
}

impl Mapping {
    fn mapping(self) -> LensMapping {
        match self {
            Self::Named(lens) => lens.mapping(),
            Self::Factor(factor) => LensMapping::Factor(factor),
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
