//! The files of OpenCV and ROS, and by way of `kalibr` those of Kalibr: as one lens, or as a whole rig.

use std::path::Path;

use glam::{DAffine3, DMat3, DVec2, DVec3, UVec2};
use serde::{Deserialize, Serialize};
use yaml_rust2::Yaml;

use super::yaml::{document, number, numbers, rotation_of};
use super::{Calibration, check_image_count, file, frame_size, kalibr};
use crate::error::{Result, error};
use crate::stitch::rig::{Camera, Intrinsics, Lens, Optics, Pose};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The names of a camera matrix and of its distortion coefficients.
type Keys = [&'static [&'static str]; 2];
const SINGLE: Keys = [
    &["camera_matrix", "cameraMatrix", "K", "k"],
    &[
        "distortion_coefficients",
        "dist_coeffs",
        "distCoeffs",
        "D",
        "d",
    ],
];
const STEREO: [Keys; 2] = [
    [&["M1", "K1", "cameraMatrix1"], &["D1", "distCoeffs1"]],
    [&["M2", "K2", "cameraMatrix2"], &["D2", "distCoeffs2"]],
];

/// A lens and, if the file has it, the calibrated size.
pub type LensFile = (Lens, Option<UVec2>);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    Pinhole,
    Fisheye,
}

/// The file's only lens. `model` is for files that do not record theirs.
pub fn load(path: &Path, model: Option<Model>) -> Result<LensFile> {
    load_camera(path, model, None)
}

/// The same, or the lens of the camera with this number in a file that has several.
pub(super) fn load_camera(
    path: &Path,
    model: Option<Model>,
    camera: Option<usize>,
) -> Result<LensFile> {
    let read = |text: &str| lens(&document(text)?, model, camera);
    file::parse_text(&file::read(path, MAX_FILE_BYTES)?, read)
        .map_err(|error| error.context(path.display()))
}

#[cfg(feature = "_testing")]
pub fn parse(bytes: &[u8], model: Option<Model>) -> Result<LensFile> {
    file::parse_text(bytes, |text| lens(&document(text)?, model, None))
}

/// Whether a line of a file shows that to be one of these.
pub(super) fn is_marker(line: &str) -> bool {
    let key = line.split_once(':').map_or("", |(key, _)| key);
    line.starts_with("%YAML")
        || ["cam0", "camera_matrix"].contains(&key)
        || STEREO[0][0].contains(&key)
}

/// A camchain or a stereo file as a rig, whose first camera faces forward and whose centre is the mean of the
/// cameras' positions.
pub(super) fn read_rig(text: &str) -> Result<Calibration> {
    let yaml = document(text)?;
    let chain = kalibr::cameras(&yaml);
    let (format, count) = match chain.len() {
        0 if is_stereo(&yaml) => ("OpenCV stereo file", STEREO.len()),
        0 => {
            return Err(error!(
                Settings,
                "there is no rig here, which would have `cam0`, or `M1`, `D1`, `M2`, `D2` and `R`; \
                 rename the keys of a stereo pair, or name a file with one lens as `lens_file` in a rig file"
            ));
        }
        count => ("Kalibr camchain", count),
    };
    check_image_count(count)?;
    let mut from_first = DAffine3::IDENTITY;
    let mut camera = |number: usize| -> Result<_> {
        let (lens, size) = lens(&yaml, None, Some(number))?;
        let size = size.ok_or_else(|| {
            error!(Settings, "there is no `image_width` and `image_height`; add them, or name the file as `lens_file` in a rig file")
        })?;
        if number > 0 {
            let from_previous = match chain.get(number) {
                Some(camera) => kalibr::from_previous(camera, chain[number - 1]),
                None => stereo_transform(&yaml),
            };
            from_first = from_previous? * from_first;
        }
        Ok(((lens, size), from_first))
    };
    let cameras =
        (0..count).map(|it| camera(it).map_err(|error| error.context(format_args!("camera {it}"))));
    let (lenses, mut transforms): (Vec<_>, Vec<_>) = cameras.collect::<Result<_>>()?;
    let mut calibration = Calibration::new(format);
    if let Some(corrected) = kalibr::corrected_by_imu(&chain, &transforms) {
        transforms = corrected;
        calibration
            .warnings
            .push("`T_cn_cnm1` contradicts `T_cam_imu`, which is used in its place".into());
    }
    let position = |transform: &DAffine3| transform.inverse().translation;
    let centre = transforms.iter().map(position).sum::<DVec3>() / count as f64;
    let camera = |(number, ((lens, size), transform)): (_, (_, DAffine3))| {
        let pose = Pose::from_rotation(transform.matrix3).at(position(&transform) - centre);
        Some(Camera::new(number, size, Optics::Model { pose, lens }))
    };
    calibration.set_images(
        lenses
            .into_iter()
            .zip(transforms)
            .enumerate()
            .map(camera)
            .collect(),
    )?;
    Ok(calibration)
}

/// ROS and others have a `K1` too, as a distortion coefficient beside their one matrix.
fn is_stereo(yaml: &Yaml) -> bool {
    let has = |[matrix, _]: Keys| matrix.iter().any(|&key| !yaml[key].is_badvalue());
    has(STEREO[0]) && !has(SINGLE)
}

fn stereo_transform(yaml: &Yaml) -> Result<DAffine3> {
    let translation = match numbers(yaml, &["T"])?.as_deref() {
        None => DVec3::ZERO,
        Some(&[x, y, z]) => DVec3::new(x, y, z),
        Some(_) => return Err(error!(Settings, "`T` must have three numbers")),
    };
    Ok(DAffine3::from_mat3_translation(
        stereo_rotation(yaml)?,
        translation,
    ))
}

fn stereo_rotation(yaml: &Yaml) -> Result<DMat3> {
    match numbers(yaml, &["R"])?.as_deref().map(<[f64]>::as_chunks) {
        Some((&[x, y, z], [])) => rotation_of([x, y, z]).map_err(|error| error.context("`R`")),
        _ => Err(error!(
            Settings,
            "there is no `R` of nine numbers; add it, or give it as `rotation` in a rig file"
        )),
    }
}

fn lens(yaml: &Yaml, model: Option<Model>, camera: Option<usize>) -> Result<LensFile> {
    let chain = kalibr::cameras(yaml);
    let keys = if is_stereo(yaml) {
        &STEREO[..]
    } else {
        &[SINGLE]
    };
    let count = if chain.is_empty() {
        keys.len()
    } else {
        chain.len()
    };
    let number = match camera {
        None if count > 1 => {
            return Err(error!(
                Settings,
                "it holds {count} cameras; use it as the whole rig, or choose one with `lens_camera` in a rig file"
            ));
        }
        Some(number) if number >= count => {
            return Err(error!(
                Settings,
                "`lens_camera` is {number}, and its cameras go from 0 to {}",
                count - 1
            ));
        }
        camera => camera.unwrap_or(0),
    };
    match chain.get(number) {
        Some(camera) => kalibr::lens(camera, model),
        None => opencv_lens(yaml, keys[number], model),
    }
}

fn opencv_lens(
    yaml: &Yaml,
    [matrices, distortions]: Keys,
    model: Option<Model>,
) -> Result<LensFile> {
    let listed = |keys: &[&str]| keys.join("`, `");
    let matrix = numbers(yaml, matrices)?;
    let Some(&[fx, skew, cx, _, fy, cy, _, _, _]) = matrix.as_deref() else {
        return Err(error!(
            Settings,
            "there is no camera matrix of nine numbers, as one of `{}`",
            listed(matrices)
        ));
    };
    if fx <= 0.0 || fy <= 0.0 || skew.abs() > 1e-4 * fx {
        return Err(error!(
            Settings,
            "the camera matrix needs positive focal lengths and no skew; calibrate with the skew fixed"
        ));
    }
    let intrinsics = Intrinsics {
        focal: DVec2::new(fx, fy),
        centre: DVec2::new(cx, cy),
    };
    let distortion = numbers(yaml, distortions)?.ok_or_else(|| {
        error!(
            Settings,
            "there are no distortion coefficients, as one of `{}`",
            listed(distortions)
        )
    })?;
    let lens = match choose_model(yaml, model, distortion.len())? {
        Model::Pinhole => Lens::pinhole(intrinsics, padded(&distortion)?),
        Model::Fisheye => Lens::fisheye(intrinsics, padded(&distortion)?),
    };
    let side = |keys: [&str; 2]| keys.iter().find_map(|&key| number(&yaml[key]));
    let sides = side(["image_width", "width"]).zip(side(["image_height", "height"]));
    let size = match (
        sides,
        numbers(yaml, &["resolution", "image_size", "imageSize"])?.as_deref(),
    ) {
        (Some((width, height)), _) | (None, Some(&[width, height])) => {
            Some(frame_size(width, height)?)
        }
        _ => None,
    };
    Ok((lens, size))
}

fn choose_model(yaml: &Yaml, given: Option<Model>, coefficients: usize) -> Result<Model> {
    let recorded = match (
        yaml["distortion_model"].as_str(),
        yaml["fisheye_model"].as_i64(),
    ) {
        (Some("plumb_bob" | "rational_polynomial"), _) | (None, Some(0)) => Some(Model::Pinhole),
        (Some("equidistant" | "fisheye"), _) | (None, Some(_)) => Some(Model::Fisheye),
        (Some(other), _) => {
            return Err(error!(
                Settings,
                "distortion model {other} is not supported"
            ));
        }
        (None, None) => None,
    };
    match (recorded, given) {
        (Some(recorded), _) => check_model(recorded, given).map(|()| recorded),
        (None, Some(model)) => Ok(model),
        (None, None) if coefficients != 4 => Ok(Model::Pinhole),
        (None, None) => Err(error!(
            Settings,
            "four distortion coefficients fit two models; set the camera's `model` to \"fisheye\" or \"pinhole\" in the rig file, or give --lens when calibrating"
        )),
    }
}

pub(super) fn check_model(recorded: Model, given: Option<Model>) -> Result<()> {
    match given.filter(|&given| given != recorded) {
        Some(given) => Err(error!(
            Settings,
            "it holds a {recorded:?} lens, but the rig file's `model` or --lens says {given:?}"
        )),
        None => Ok(()),
    }
}

pub(super) fn padded<const N: usize>(coefficients: &[f64]) -> Result<[f64; N]> {
    if coefficients.iter().skip(N).any(|&extra| extra != 0.0) {
        let count = coefficients.len();
        return Err(error!(
            Settings,
            "it has {count} distortion coefficients, and only {N} are supported for its model"
        ));
    }
    Ok(std::array::from_fn(|index| {
        coefficients.get(index).copied().unwrap_or(0.0)
    }))
}
