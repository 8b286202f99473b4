//! Kalibr's camchain files, which list `cam0`, `cam1` and so on, each with its place beside the one before.

use glam::{DAffine3, DVec2, DVec3};
use yaml_rust2::Yaml;

use super::frame_size;
use super::opencv::{LensFile, Model, check_model, padded};
use super::yaml::{numbers, rotation_of};
use crate::error::{Result, error};
use crate::stitch::rig::{Intrinsics, Lens};

/// The file's cameras. There are none if it is no camchain.
pub fn cameras(yaml: &Yaml) -> Vec<&Yaml> {
    let cameras = (0..).map(|number| &yaml[format!("cam{number}").as_str()]);
    cameras.take_while(|it| !it.is_badvalue()).collect()
}

pub fn lens(camera: &Yaml, given: Option<Model>) -> Result<LensFile> {
    let required =
        |key| numbers(camera, &[key])?.ok_or_else(|| error!(Settings, "there is no `{key}`"));
    let name =
        |key: &str| (camera[key].as_str()).ok_or_else(|| error!(Settings, "there is no `{key}`"));
    let (xi, [fx, fy, cx, cy]) = match (name("camera_model")?, &required("intrinsics")?[..]) {
        ("pinhole", &[fx, fy, cx, cy]) => (None, [fx, fy, cx, cy]),
        ("omni", &[xi, fx, fy, cx, cy]) => (Some(xi), [fx, fy, cx, cy]),
        ("pinhole" | "omni", _) => {
            return Err(error!(
                Settings,
                "`intrinsics` must have four numbers for pinhole, and five for omni"
            ));
        }
        (other, _) => {
            return Err(error!(
                Settings,
                "camera model {other} is not supported; calibrate with pinhole or omni"
            ));
        }
    };
    if fx <= 0.0 || fy <= 0.0 || xi.is_some_and(|xi| xi < 0.0) {
        return Err(error!(
            Settings,
            "`intrinsics` needs positive focal lengths, and no negative xi"
        ));
    }
    let intrinsics = Intrinsics {
        focal: DVec2::new(fx, fy),
        centre: DVec2::new(cx, cy),
    };
    let distortion = || required("distortion_coeffs");
    let (model, lens) = match name("distortion_model")? {
        "none" => (Model::Pinhole, Lens::pinhole(intrinsics, [0.0; 8])),
        "radtan" => (
            Model::Pinhole,
            Lens::pinhole(intrinsics, padded(&distortion()?)?),
        ),
        "equidistant" => (
            Model::Fisheye,
            Lens::fisheye(intrinsics, padded(&distortion()?)?),
        ),
        other => {
            return Err(error!(
                Settings,
                "distortion model {other} is not supported; calibrate with radtan or equidistant"
            ));
        }
    };
    check_model(xi.map_or(model, |_| Model::Fisheye), given)?;
    let &[width, height] = &required("resolution")?[..] else {
        return Err(error!(
            Settings,
            "`resolution` must be a width and a height"
        ));
    };
    Ok((
        lens.unified(xi.unwrap_or(0.0)),
        Some(frame_size(width, height)?),
    ))
}

/// What takes a point from the axes of the camera `before` to those of this one. OpenVINS and others leave that
/// out, and place each camera beside the IMU.
pub fn from_previous(camera: &Yaml, before: &Yaml) -> Result<DAffine3> {
    let has = |key: &str| !camera[key].is_badvalue();
    if has("T_cn_cnm1") || !(has("T_cam_imu") || has("T_imu_cam")) {
        return transform(camera, "T_cn_cnm1");
    }
    let from_imu = |camera: &Yaml| match camera["T_imu_cam"].is_badvalue() {
        true => transform(camera, "T_cam_imu"),
        false => transform(camera, "T_imu_cam").map(|it| it.inverse()),
    };
    Ok(from_imu(camera)? * from_imu(before)?.inverse())
}

/// The cameras' transforms by `T_cam_imu`, if that contradicts `chained`. Files that were put together from
/// pairs keep each pair's `T_cn_cnm1`, which is then no chain. Some also store `T_cam_imu` the other way
/// round, so it is read in the direction that fits the first pair.
pub fn corrected_by_imu(cameras: &[&Yaml], chained: &[DAffine3]) -> Option<Vec<DAffine3>> {
    let imu = cameras.iter().map(|it| transform(it, "T_cam_imu").ok());
    let imu: Vec<_> = imu.collect::<Option<_>>()?;
    let first = *imu.first()?;
    let readings = [
        Vec::from_iter(imu.iter().map(|it| *it * first.inverse())),
        Vec::from_iter(imu.iter().map(|it| it.inverse() * first)),
    ];
    let agreeing = |reading: &Vec<DAffine3>| {
        let pairs = reading.iter().zip(chained);
        pairs
            .take_while(|(a, b)| a.matrix3.abs_diff_eq(b.matrix3, 0.1))
            .count()
    };
    (readings.into_iter().max_by_key(agreeing))
        .filter(|it| (2..chained.len()).contains(&agreeing(it)))
}

fn transform(camera: &Yaml, key: &str) -> Result<DAffine3> {
    let matrix = numbers(camera, &[key])?.filter(|it| it.len() == 16);
    let matrix = matrix.ok_or_else(|| {
        error!(
            Settings,
            "there is no `{key}` of four rows of four; calibrate the cameras together"
        )
    })?;
    let rows = std::array::from_fn(|row| std::array::from_fn(|column| matrix[4 * row + column]));
    let rotation = rotation_of(rows).map_err(|error| error.context(format_args!("`{key}`")))?;
    let translation = DVec3::new(matrix[3], matrix[7], matrix[11]);
    Ok(DAffine3::from_mat3_translation(rotation, translation))
}
