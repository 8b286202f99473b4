//! Hugin's .pto.

use glam::DVec2;

use super::script::{Image, Line, Script, number};
use super::{Calibration, MAX_MASK_CORNERS, check_image_count};
use crate::error::Result;
use crate::stitch::rig::{Camera, Photometry, Projection, Response, Shape, View};

pub(super) fn read(script: &Script) -> Result<Calibration> {
    let mut calibration = Calibration::new("Hugin project");
    let lines: Vec<_> = script.lines('i').collect();
    check_image_count(lines.len())?;
    let images: Vec<_> = (0..lines.len())
        .map(|index| Image { all: &lines, index })
        .collect();
    let panorama = script.panorama()?;
    let exposure = panorama.number("E")?.unwrap_or(0.0);
    let mut cameras = Vec::new();
    for &image in &images {
        let line = image.line();
        if line
            .comment("hugin")
            .is_some_and(|comment| comment.split_whitespace().any(|word| word == "disabled"))
        {
            cameras.push(None);
            continue;
        }
        let mut camera = image.camera(
            image.index,
            image.size()?,
            line.crop("S")?.or(line.crop("C")?),
            false,
        )?;
        camera.photometry = photometry(image, exposure, &mut calibration)?;
        cameras.push(Some(camera));
    }
    add_masks(script, &images, &mut cameras)?;
    calibration.set_images(cameras)?;
    calibration.rig.canvas = canvas(panorama, &mut calibration)?;
    calibration.control_points = script.control_points(0);
    Ok(calibration)
}

fn canvas(line: &Line, calibration: &mut Calibration) -> Result<View> {
    let warnings = calibration.warnings.len();
    let mut canvas = line.canvas(calibration)?;
    if canvas.projection == Projection::Equirectangular && canvas.fov == Some(360.0) {
        canvas.width = canvas.width.saturating_add(canvas.width % 2);
    }
    // A new warning means that the projection was replaced, and the crop does not apply to the replacement.
    if calibration.warnings.len() == warnings {
        canvas.crop = line.crop("S")?.map(|sides| sides.map(|side| side as u32));
    }
    canvas.view().map_err(|cause| line.error(cause))
}

fn photometry(
    image: Image,
    output_exposure: f64,
    calibration: &mut Calibration,
) -> Result<Photometry> {
    const RADIAL: u32 = 1;
    const FLAT_FIELD: u32 = 2;
    let exposure = super::gain_of(image.value("Eev", 0.0)? - output_exposure);
    let (red, blue) = (image.value("Er", 1.0)?, image.value("Eb", 1.0)?);
    if red.min(blue) < 1e-6 {
        return Err(image
            .line()
            .error("the white balance (`Er`, `Eb`) must be above zero"));
    }
    let mut photometry = Photometry {
        gain: [exposure / red, exposure, exposure / blue],
        ..Photometry::default()
    };
    let mode = image.value("Vm", f64::from(RADIAL))? as u32;
    if mode & FLAT_FIELD != 0 {
        calibration.warn_of_photometry("flat-field vignetting correction is not applied");
    } else if mode & RADIAL != 0 {
        let [b, c, d, x, y] = image.values(["Vb", "Vc", "Vd", "Vx", "Vy"])?;
        // Old projects write Va0 for no correction.
        let a = Some(image.value("Va", 1.0)?)
            .filter(|&a| a > 0.0)
            .unwrap_or(1.0);
        (photometry.vignetting, photometry.vignetting_shift) = ([a, b, c, d], DVec2::new(x, y));
    }
    if image.value("Rt", 0.0)? == 1.0 {
        photometry.response = Response::LINEAR;
    } else if image.values(["Ra", "Rb", "Rc", "Rd", "Re"])? != [0.0; 5] {
        calibration.warn_of_photometry(
            "the fitted camera response (Ra to Re) is replaced by a typical one",
        );
    }
    Ok(photometry)
}

fn add_masks(script: &Script, images: &[Image], cameras: &mut [Option<Camera>]) -> Result<()> {
    let mut corner_counts = vec![0; images.len()];
    for line in script.lines('k') {
        let index = line.required("i", "the mask's image")?;
        let Some(&image) = images.get(index as usize).filter(|_| index >= 0.0) else {
            return Err(line.error(format_args!(
                "the mask is for image {index}, but there are {} images",
                images.len()
            )));
        };
        // Types 2 and 3 apply to every image of the stack, and type 4 to every image of the lens. Hugin marks
        // those groups by linking the parameter `j` or `v`.
        let (is_include, shared_by) = match line.number("t")?.unwrap_or(0.0) {
            0.0 => (false, None),
            1.0 => (true, None),
            2.0 => (false, Some("j")),
            3.0 => (true, Some("j")),
            4.0 => (false, Some("v")),
            other => {
                return Err(line.error(format_args!(
                    "mask type t{other} is not supported, only 0 to 4"
                )));
            }
        };
        let corners = polygon(line)?;
        if corners.len() < 3 {
            // It encloses nothing.
            continue;
        }
        let shape = Shape::Polygon(corners.as_slice().into());
        for (other, camera) in images.iter().zip(&mut *cameras) {
            let applies = match shared_by {
                Some(key) => other.owner(key)?.index == image.owner(key)?.index,
                None => other.index == image.index,
            };
            let Some(Camera { area, .. }) = camera.as_mut().filter(|_| applies) else {
                continue;
            };
            corner_counts[other.index] += corners.len();
            if corner_counts[other.index] > MAX_MASK_CORNERS {
                return Err(line.error(format_args!(
                    "an image's masks may have {MAX_MASK_CORNERS} corners in all"
                )));
            }
            if is_include {
                &mut area.include_masks
            } else {
                &mut area.masks
            }
            .push(shape.clone());
        }
    }
    Ok(())
}

fn polygon(line: &Line) -> Result<Vec<DVec2>> {
    let numbers: Option<Vec<f64>> = line
        .text("p")
        .and_then(|text| text.split_whitespace().map(number).collect());
    match numbers.as_deref().map(<[f64]>::as_chunks) {
        Some((corners, [])) => Ok(corners.iter().copied().map(DVec2::from).collect()),
        _ => Err(line.error("a mask's `p` must hold pairs of numbers")),
    }
}
