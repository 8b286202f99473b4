//! The rectified picture of one pair of cameras.
//!
//! It is a part of an equirectangular picture whose poles lie on the *baseline*, the line through both lenses.
//! Parallax only changes a point's latitude there. Rows are meridians, so the picture is as good at the zenith
//! as at the horizon.

use std::f64::consts::{PI, TAU};

use glam::{DMat3, DVec2, DVec3};

use super::MOST_WIDTH;
use super::coverage::Coverage;
use crate::stitch::plan::Scene;

/// The rows beyond each end of the overlap. Where it is a full circle, they repeat those of the other end.
const MARGIN: f64 = 8.0;
/// The number of longitudes at which the overlap's length is measured.
const SECTORS: usize = 180;

pub struct Rectification {
    /// The columns are the rays to longitude 0, to longitude 90 degrees, and along the baseline.
    axes: DMat3,
    /// The latitude of the seam, and the longitude at which the overlap starts.
    latitude: f64,
    longitude: f64,
    /// The angle of a pixel.
    pub pitch: f64,
    pub rows: usize,
    /// The angle that a picture with the seam in its middle needs to hold the overlap.
    pub overlap_width: f64,
}

impl Rectification {
    /// `None` if the cameras share nothing near their seam.
    pub fn new(
        scene: &Scene,
        coverage: &Coverage,
        cameras: [usize; 2],
        pitch: f64,
    ) -> Option<Self> {
        let baseline = baseline(scene, coverage, cameras)?;
        // A full circle is cut at the nadir, where people look least.
        let down = (DVec3::Y.reject_from(baseline).try_normalize())
            .unwrap_or(baseline.any_orthonormal_vector());
        let axes = DMat3::from_cols(down, baseline.cross(down), baseline);
        let seam = coverage.seams.get(&cameras)?.iter();
        let mut seam: Vec<_> = seam.map(|ray| angles(&axes, *ray).x).collect();
        seam.sort_by(f64::total_cmp);
        let limit = PI / 2.0 - MOST_WIDTH;
        let latitude = seam.get(seam.len() / 2)?.clamp(-limit, limit);

        let both = 1 << cameras[0] | 1 << cameras[1];
        let (mut sectors, mut reach) = ([false; SECTORS], 0f64);
        for texel in coverage
            .texels
            .iter()
            .filter(|it| it.cameras & both == both)
        {
            let at = angles(&axes, texel.ray);
            if (at.x - latitude).abs() < MOST_WIDTH / 2.0 {
                sectors[(at.y / TAU * SECTORS as f64) as usize % SECTORS] = true;
                reach = reach.max((at.x - latitude).abs());
            }
        }
        let (first, count) = shortest_arc(&sectors)?;
        let sector = TAU / SECTORS as f64;
        Some(Self {
            axes,
            latitude,
            longitude: first as f64 * sector,
            pitch,
            rows: 2 * (count as f64 * sector / pitch / 2.0 + MARGIN).ceil() as usize,
            overlap_width: 2.0 * (reach + 3.0 * pitch),
        })
    }

    /// The ray through a position, whose column is counted from the seam.
    pub fn ray(&self, at: DVec2) -> DVec3 {
        let latitude = self.latitude + at.x * self.pitch;
        let longitude = self.longitude + (at.y - MARGIN) * self.pitch;
        self.axes * (DVec2::from_angle(longitude) * latitude.cos()).extend(latitude.sin())
    }

    /// The inverse of [`Self::ray`].
    pub fn position(&self, ray: DVec3) -> DVec2 {
        let at = angles(&self.axes, ray);
        let from_start = (at.y - self.longitude).rem_euclid(TAU);
        DVec2::new(at.x - self.latitude, from_start) / self.pitch + DVec2::new(0.0, MARGIN)
    }
}

/// A ray's latitude and longitude.
fn angles(axes: &DMat3, ray: DVec3) -> DVec2 {
    let local = axes.transpose() * ray;
    DVec2::new(
        local.z.clamp(-1.0, 1.0).asin(),
        local.y.atan2(local.x).rem_euclid(TAU),
    )
}

/// The direction from the first lens to the second. Few calibrations have positions, but a camera that faces
/// outwards stands on the side of the rig to which it looks.
fn baseline(scene: &Scene, coverage: &Coverage, cameras: [usize; 2]) -> Option<DVec3> {
    let between = |place: &dyn Fn(usize) -> DVec3| place(cameras[1]) - place(cameras[0]);
    let seen = between(&|camera| coverage.centroid(|it| it.is_seen_by(camera)));
    let across_seam = match seen.length() > 0.1 {
        true => seen,
        false => between(&|camera| coverage.centroid(|it| it.owner == Some(camera))),
    }
    .try_normalize()?;
    // The rows must still cross the seam.
    let known = between(&|camera| scene.rig.cameras[camera].position()).normalize_or_zero();
    let agreement = known.dot(across_seam);
    Some(if agreement.abs() > 0.8 {
        known * agreement.signum()
    } else {
        across_seam
    })
}

/// The first sector and the length of the shortest arc that holds all that are set.
fn shortest_arc(sectors: &[bool; SECTORS]) -> Option<(usize, usize)> {
    let gap_before = |start: usize| {
        (1..SECTORS)
            .take_while(|back| !sectors[(start + SECTORS - back) % SECTORS])
            .count()
    };
    let starts = (0..SECTORS).filter(|it| sectors[*it]);
    starts
        .map(|start| (start, SECTORS - gap_before(start)))
        .min_by_key(|arc| arc.1)
}
