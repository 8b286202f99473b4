//! Two fisheyes back to back, as in a 360 camera. They overlap only along their rims, which is too thin for most
//! features.

use std::f64::consts::{PI, TAU};

use glam::{DQuat, DVec3};
use rayon::prelude::*;

use super::fit::Fitter;
use super::model::{Camera, Match, Model, Unknown};
use super::patches::{self, Search};

/// Far enough for a lens whose field of view is 10 degrees off, with patches that fit into a thin overlap.
/// A rim is blurred and flared, so little correlation is asked for.
pub(super) const SEARCH: Search = Search {
    step: 1.6,
    reach: 18,
    count: 400,
    correlation: 0.55,
};

impl<'a> Fitter<'a> {
    /// The cameras back to back with each field of view, and with each quarter turn between their pictures.
    /// There are none unless the cameras may be such a pair.
    fn back_to_back(&self, fovs: &[f64]) -> Vec<Model<'a>> {
        let may_be = match self.sources {
            [a, b] => (a.circle.and(b.circle)).is_some() || self.hints.fov > Some(180.0),
            _ => false,
        };
        let model = |fov: f64, quarters: u8| {
            let mut model = Model::new(self.sources, 0.0, fov)?;
            model.known_lenses = self.known_lenses;
            model.rotations[1] =
                DQuat::from_rotation_y(PI) * DQuat::from_rotation_z(f64::from(quarters) * PI / 2.0);
            Some(model)
        };
        let fovs = self.hints.fov.as_ref().map_or(fovs, std::slice::from_ref);
        (fovs.iter().filter(|_| may_be))
            .flat_map(|&fov| (0..4).filter_map(move |quarters| model(fov, quarters)))
            .collect()
    }

    /// Matches of patches along the rims, from the first camera to the second.
    pub fn rim_matches(&self) -> Vec<Match> {
        let matches = |model| patches::found(&patches::search(model, self.textures, SEARCH));
        let models = self.back_to_back(&[193.0, 208.0]);
        let best = models.iter().map(matches).max_by_key(Vec::len);
        let ordered = |it: Match| it.reversed_if(it.cameras[0] == 1);
        best.into_iter().flatten().map(ordered).collect()
    }

    /// Aligns the rims as wholes. That is less exact than patches, but needs no corners: the edges of a bare
    /// room are enough. `None` unless the rims clearly show the same.
    pub fn align_rims(&self) -> Option<Model<'a>> {
        const MIN_CORRELATION: f64 = 0.48;
        let fovs: Vec<f64> = (184..=214).step_by(3).map(f64::from).collect();
        let starts = self.back_to_back(&fovs).into_par_iter();
        let (_, start) =
            (starts.map(|it| (correlation(&it), it))).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let model = aligned(start);
        (correlation(&model) > MIN_CORRELATION).then_some(model)
    }
}

/// Changes one unknown at a time, in ever smaller steps, while the rims agree better.
fn aligned(start: Model) -> Model {
    /// The correlation that a change of one standard deviation must gain.
    const STIFFNESS: f64 = 0.01;
    let shifts = [0, 1].map(|camera| [0, 1].map(|axis| (Unknown::Shift(camera, axis), 0.008)));
    let mut deviations = vec![(Unknown::Focal, 0.02), (Unknown::Turn(1, 2), 0.02)];
    deviations.extend(shifts.as_flattened());
    let score = |model: &Model| {
        let offsets = (deviations.iter())
            .map(|&(unknown, deviation)| (model.value(unknown) - start.value(unknown)) / deviation);
        correlation(model) - STIFFNESS * offsets.map(|it| it * it).sum::<f64>()
    };
    let mut best = (score(&start), start.clone());
    for step in [0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.1, 0.1, 0.1] {
        for &(unknown, deviation) in &deviations {
            for sign in [1.0, -1.0] {
                let mut moved = best.1.clone();
                moved.change(unknown, sign * step * deviation);
                let score = score(&moved);
                if score > best.0 {
                    best = (score, moved);
                }
            }
        }
    }
    best.1
}

/// How alike the two cameras show the band between them, up to 1.
fn correlation(model: &Model) -> f64 {
    let [front, back] = [0, 1].map(|index| steps_along_rim(&model.camera(index)));
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    (dot(&front, &back) / (dot(&front, &front) * dot(&back, &back)).sqrt().max(1.0)).into()
}

/// The steps in brightness along some circles near 90 degrees from the first camera's axis, with the large
/// ones compressed. Steps across the rim are left out, because the lens darkens there.
fn steps_along_rim(camera: &Camera) -> Vec<f32> {
    const POINTS: u32 = 360;
    let source = camera.source;
    let mut steps = Vec::new();
    for degrees in [-2.0, -1.0, 0.0, 1.0, 2.0f64] {
        let pixel = |index: u32| {
            let (sin, cos) = (f64::from(index) * TAU / f64::from(POINTS)).sin_cos();
            camera.pixel_within(DVec3::new(sin, cos, degrees.to_radians()), 0.0)
        };
        let pixels: Vec<_> = (0..POINTS + 3).map(pixel).collect();
        for moment in 0..super::MOMENTS {
            let sampler = source.sampler(moment, source.span() / 200.0);
            steps.extend(pixels.windows(4).map(|it| {
                let ends = it[0]
                    .zip(it[3])
                    .map(|(a, b)| [a, b].map(|it| sampler.at(it)));
                ends.map_or(0.0, |[a, b]| {
                    (8.0 * (a - b) / (a + b + 40.0)).clamp(-1.0, 1.0)
                })
            }));
        }
    }
    steps
}
