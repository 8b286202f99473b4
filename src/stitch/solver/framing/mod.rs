//! Chooses the direction, projection, size and crop of the panorama from what the cameras cover.

mod plane;
mod reproject;
mod seen;

use std::f64::consts::PI;

use glam::{DMat3, DQuat, DVec3};

pub use self::plane::Projection;
use self::plane::Rectangle;
use self::seen::Seen;
use super::model::{Camera, Model};
use super::select::quantile;
use super::{Hints, Input};
use crate::stitch::calibration::Canvas;
use crate::stitch::rig::rotation;

/// The share of the sphere from which a rig gives a whole sphere, and not a crop.
const WHOLE: f64 = 0.98;
/// The most degrees from the middle that are shown flat, from the horizon on a cylinder, and from the
/// middle of a stereographic picture.
const MAX_FLAT: f64 = 48.0;
const MAX_CYLINDER: f64 = 56.0;
const MAX_STEREOGRAPHIC: f64 = 75.0;
/// The share of what the cameras see below which the user is told of a crop, and that below which
/// [`Crop::Auto`] makes none.
const SMALL_CROP: f64 = 0.6;
const SMALLEST_CROP: f64 = 0.35;

/// Whether the panorama is cut down to a rectangle that the cameras fill.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "_command", derive(clap::ValueEnum))]
pub enum Crop {
    /// Unless that loses about two thirds of the picture
    #[default]
    Auto,
    /// However much is lost
    Always,
    /// Keep all that the cameras see, with black around it
    Never,
}

pub(super) struct Framing {
    pub canvas: Canvas,
    pub is_sphere: bool,
    /// The degrees by which the view was tilted up from the horizon to fit the pictures.
    pub tilt: Option<f64>,
    pub warning: Option<String>,
}

/// A rectangle of a projection.
#[derive(Clone, Copy)]
struct Layout {
    projection: Projection,
    area: Rectangle,
    /// The share of what the cameras see that it shows.
    kept: f64,
}

/// The cameras as they are turned now, and what they see of the sphere.
struct Coverage<'a> {
    cameras: Vec<Camera<'a>>,
    sphere: Seen,
}

/// Also turns the level rig until its panorama is centred, and then as the user asks. `None` if the panorama
/// would be empty.
pub(super) fn frame(model: &mut Model, inputs: &[Input], hints: &Hints) -> Option<Framing> {
    let mut coverage = Coverage::of(model);
    let share_of_sphere = coverage.sphere.share_of_sphere();
    let mut tilt = None;
    if share_of_sphere < WHOLE {
        centre(model, &mut coverage);
        if !hints.keeps_level {
            tilt = tilt_if_better(model, &mut coverage);
        }
    }
    if hints.turn != [0.0; 3] {
        let [yaw, pitch, roll] = hints.turn;
        coverage.turn(
            model,
            DQuat::from_mat3(&rotation(yaw, pitch, roll)).inverse(),
        );
    }
    let is_sphere = share_of_sphere >= WHOLE
        && (hints.projection).is_none_or(|it| it == Projection::Equirectangular);
    let (projection, area, warning) = match is_sphere {
        true => {
            let missing = (1e4 * (1.0 - share_of_sphere)).ceil() / 100.0;
            let warning = (missing > 0.0)
                .then(|| format!("no camera sees {missing:.2}% of the sphere, which stays black"));
            (Projection::Equirectangular, Rectangle::SPHERE, warning)
        }
        false => {
            let (layout, warning) = coverage.wanted_layout(hints)?;
            (layout.projection, layout.area, warning)
        }
    };
    let in_frames = |it: &Camera| {
        it.focal * f64::from(inputs[it.source.input].size.y) / f64::from(it.source.size.y)
    };
    let focal = quantile(coverage.cameras.iter().map(in_frames), 0.5);
    Some(Framing {
        canvas: projection.canvas(area, focal, hints),
        is_sphere,
        tilt,
        warning,
    })
}

/// Turns a rig that is no ring about the vertical, until its largest filled rectangle is in the middle.
fn centre<'a>(model: &mut Model<'a>, coverage: &mut Coverage<'a>) {
    if coverage.sphere.ring().is_some() {
        return;
    }
    let away_from_gap = PI - coverage.sphere.emptiest_yaw();
    coverage.turn(model, DQuat::from_rotation_y(away_from_gap));
    if let Some(angles) = coverage.area(Projection::Equirectangular, true) {
        coverage.turn(model, DQuat::from_rotation_y(-angles.middle().x));
    }
}

/// Faces the middle of the pictures in place of the horizon, if they sweep up or down or lie near a pole.
/// Gives the degrees by which the view then looks up.
fn tilt_if_better<'a>(model: &mut Model<'a>, coverage: &mut Coverage<'a>) -> Option<f64> {
    /// How many times as much the tilted view must keep, to be worth a horizon that is no longer straight.
    const MIN_GAIN: f64 = 1.3;
    /// How far below the horizon a picture may begin, and still show it or what lies just before it.
    const MAX_DROP: f64 = 15f64.to_radians();
    let level = coverage.layout(None, true);
    let kept = level.map_or(0.0, |it| it.kept);
    // Across a wide picture, tilting would bend the horizon, or the far side of a pitch, into an arch.
    let has_wide_horizon = level.is_some_and(|it| {
        it.projection != Projection::Rectilinear
            && it.area.sides().x > 2.0 * MAX_FLAT.to_radians()
            && it.area.min.y < MAX_DROP
            && it.area.max.y > 0.0
    });
    let is_stretched = level.is_some_and(|it| match it.projection {
        Projection::Stereographic | Projection::Fisheye => true,
        Projection::Equirectangular => !has_wide_horizon && it.area.middle().y.abs() > PI / 4.0,
        Projection::Rectilinear | Projection::Cylindrical => false,
    });
    if !is_stretched && (has_wide_horizon || kept * MIN_GAIN > 0.9) {
        return None;
    }
    let forward = coverage.sphere.centroid();
    // Near a pole the vertical does not tell which way up the picture is, but the cameras do.
    let right = match forward.y.abs() > 60f64.to_radians().sin() {
        true => coverage.cameras.iter().map(|it| it.rotation.x_axis).sum(),
        false => DVec3::Y.cross(forward),
    };
    let right = right.reject_from(forward).try_normalize()?;
    let mut tilted = model.clone();
    let axes = DMat3::from_cols(right, forward.cross(right), forward);
    tilted.turn(DQuat::from_mat3(&axes.transpose()));
    let other = Coverage::of(&tilted);
    let gain = other.layout(None, true)?.kept / kept;
    (gain > if is_stretched { 0.9 } else { MIN_GAIN }).then(|| {
        (*model, *coverage) = (tilted, other);
        -forward.y.asin().to_degrees()
    })
}

impl<'a> Coverage<'a> {
    fn of(model: &Model<'a>) -> Self {
        let cameras = model.cameras();
        Self {
            sphere: Seen::sphere(&cameras),
            cameras,
        }
    }

    fn turn(&mut self, model: &mut Model<'a>, by: DQuat) {
        model.turn(by);
        *self = Self::of(model);
    }

    /// The layout that the hints ask for, with a warning if it loses much or has black parts unasked.
    fn wanted_layout(&self, hints: &Hints) -> Option<(Layout, Option<String>)> {
        let layout = |is_cropped| self.layout(hints.projection, is_cropped);
        if hints.crop == Crop::Never {
            return Some((layout(false)?, None));
        }
        let cropped = layout(true);
        let kept = cropped.map_or(0.0, |it| it.kept);
        let percent = (100.0 * kept).floor();
        if hints.crop == Crop::Auto && hints.projection.is_none() && kept < SMALLEST_CROP {
            let warning = format!(
                "the panorama is not cropped, and what no camera sees stays black, because a filled \
                 rectangle would keep only {percent}% of the picture; --crop always crops it anyway"
            );
            return Some((layout(false)?, Some(warning)));
        }
        let remedy = match hints.projection {
            Some(_) => "try another --projection, or --crop never",
            None => "--crop never keeps it all",
        };
        let warning = (kept < SMALL_CROP)
            .then(|| format!("the crop keeps only {percent}% of what the cameras see; {remedy}"));
        Some((cropped?, warning))
    }

    /// Without a `projection`, it takes the one that suits the angles that are shown.
    fn layout(&self, projection: Option<Projection>, is_cropped: bool) -> Option<Layout> {
        let is_given = projection.is_some();
        let angles = || self.area(Projection::Equirectangular, is_cropped);
        let mut projection = projection.or_else(|| angles().map(projection_for))?;
        let mut area = self.area(projection, is_cropped)?;
        // Where the pictures leave a ragged outline, the flat rectangle may be another and much wider one.
        if !is_given
            && projection == Projection::Rectilinear
            && area.reach().max_element() > MAX_CYLINDER.to_radians().tan()
        {
            let (min, max) = (area.min.map(f64::atan), area.max.map(f64::atan));
            projection = projection_for(Rectangle { min, max });
            area = self.area(projection, is_cropped)?;
        }
        Some(Layout {
            projection,
            area,
            kept: self.sphere.share_in(projection, area),
        })
    }

    /// The largest filled rectangle if `is_cropped`, else the one that holds all the pictures.
    fn area(&self, projection: Projection, is_cropped: bool) -> Option<Rectangle> {
        let mut extent = projection.extent(&self.cameras)?;
        let goes_round = [Projection::Equirectangular, Projection::Cylindrical];
        let ring = goes_round.contains(&projection).then(|| self.sphere.ring());
        let Some(ring) = ring.flatten() else {
            return match is_cropped {
                true => Seen::new(&self.cameras, projection, extent).largest_rectangle(),
                false => Some(extent),
            };
        };
        (extent.min.x, extent.max.x) = (-PI, PI);
        if is_cropped {
            let height = |angle: f64| match projection {
                Projection::Cylindrical => angle.tan(),
                _ => angle,
            };
            extent.min.y = extent.min.y.max(height(ring.min.y));
            extent.max.y = extent.max.y.min(height(ring.max.y));
        }
        (extent.min.y < extent.max.y).then_some(extent)
    }
}

/// The projection for a rectangle of yaws and pitches. Only those around a centre treat a tall picture as
/// well as a wide one.
fn projection_for(angles: Rectangle) -> Projection {
    let reach = angles.reach() * 180.0 / PI;
    let is_tall = angles.sides().y > angles.sides().x;
    match reach.y {
        _ if reach.max_element() <= MAX_FLAT => Projection::Rectilinear,
        ..=MAX_STEREOGRAPHIC if is_tall => Projection::Stereographic,
        _ if is_tall => Projection::Fisheye,
        ..=MAX_CYLINDER => Projection::Cylindrical,
        _ => Projection::Equirectangular,
    }
}
