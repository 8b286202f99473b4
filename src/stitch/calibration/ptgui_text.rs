//! PTGui's .pts up to version 10, and the Panotools stitching scripts that it descends from.

use glam::UVec2;

use super::script::{Image, Line, Script, number};
use super::{Calibration, check_image_count, frame_size, mask};
use crate::error::Result;
use crate::stitch::rig::Camera;

pub(super) const VIEWPOINT_UNSUPPORTED: &str =
    "viewpoint correction is not supported; reset it in PTGui and optimise again";
pub(super) const PHOTOMETRY_IGNORED: &str =
    "PTGui's vignetting, flare and camera curve are not applied";

pub(super) fn read(script: &Script) -> Result<Calibration> {
    let mut calibration = Calibration::new("PTGui text project");
    let lines: Vec<_> = script.lines('o').collect();
    // The dummy image holds the lens values that the real ones link to.
    let first = usize::from(lines[0].comment("dummyimage").is_some());
    check_image_count(lines.len() - first)?;
    let panorama = script.panorama()?;
    let cameras = (first..lines.len())
        .map(|index| {
            camera(
                Image { all: &lines, index },
                index - first,
                &mut calibration,
            )
            .map(Some)
        })
        .collect::<Result<_>>()?;
    calibration.set_images(cameras)?;

    let mut canvas = panorama.canvas(&mut calibration)?;
    if let (Ok(crop), []) = (
        panorama.comment_numbers("outputcrop")?.try_into(),
        &calibration.warnings[..],
    ) {
        canvas.crop_to_fractions(crop);
    }
    calibration.rig.canvas = canvas.view().map_err(|cause| panorama.error(cause))?;
    if panorama
        .comment("imginactive")
        .is_some_and(|images| !images.is_empty())
    {
        calibration
            .warnings
            .push("images that are turned off in PTGui are stitched all the same".into());
    }
    for name in ["vignettingparams", "cameracurve"] {
        if panorama
            .comment_numbers(name)?
            .iter()
            .any(|&value| value != 0.0)
        {
            calibration.warn_of_photometry(PHOTOMETRY_IGNORED);
        }
    }
    calibration.control_points = script.control_points(first);
    Ok(calibration)
}

fn camera(image: Image, pad: usize, calibration: &mut Calibration) -> Result<Camera> {
    let line = image.line();
    if line
        .comment_numbers("viewpoint")?
        .iter()
        .any(|&value| value != 0.0)
    {
        return Err(line.error(VIEWPOINT_UNSUPPORTED));
    }
    let file = line
        .comment("imgfile")
        .map(|comment| image_file(line, comment))
        .transpose()?;
    let size = file.map_or_else(|| image.size(), |(size, _)| Ok(size))?;
    let frame = line.crop("C")?;
    let mut camera = image.camera(pad, size, frame.or(line.crop("S")?), frame.is_some())?;
    if let Some((_, name)) = file {
        camera.name = name.to_owned();
    }
    if let Some(encoded) = line.comment("sourcemask") {
        mask::MaskImage::from_base64(encoded)
            .map_err(|cause| line.error(cause))?
            .apply(&mut camera);
    }
    if let [red, blue, flare, exposure] = line.comment_numbers("exposureparams")?[..] {
        camera.photometry.gain = [red, 0.0, blue].map(|stops| super::gain_of(stops + exposure));
        if flare != 0.0 {
            calibration.warn_of_photometry(PHOTOMETRY_IGNORED);
        }
    }
    Ok(camera)
}

/// Reads `WIDTH HEIGHT "name"`.
fn image_file<'a>(line: &Line, comment: &'a str) -> Result<(UVec2, &'a str)> {
    let (size, name) = comment.split_once('"').unwrap_or((comment, ""));
    let sides: Option<Vec<f64>> = size.split_whitespace().map(number).collect();
    let Some(&[width, height]) = sides.as_deref() else {
        return Err(line.error("the `#-imgfile` comment above it must give a width and a height"));
    };
    let size = frame_size(width, height).map_err(|cause| line.error(cause))?;
    Ok((size, name.trim_end_matches('"')))
}
