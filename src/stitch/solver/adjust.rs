//! Bundle adjustment: moves the unknowns until the matches agree, by Levenberg and Marquardt's method.
//!
//! A match depends on two cameras only, so the normal equations are summed pair by pair. A general solver
//! would factor the whole Jacobian, which takes seconds for a large rig.

use std::collections::BTreeMap;

use glam::{DVec2, DVec3};
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::model::{Camera, Match, Model, Unknown, curvature};
use super::select::quantile;

/// Neighbouring matches share their errors, such as parallax. So however many there are, they weigh no more
/// against the priors than this many independent ones for each camera.
const INDEPENDENT_MATCHES: f64 = 25.0;
/// The error, in units, of a match that the model cannot map at all.
const LOST: f64 = 1e4;

/// A group of unknowns that is adjusted or left as a whole. The rotations are always adjusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    Focal,
    Factor,
    Radial,
    Zooms,
    Shifts,
}

/// What is expected of the shared lens before any match is seen.
#[derive(Debug, Clone, Copy)]
pub(super) struct Prior {
    pub focal: f64,
    pub factor: f64,
    /// No term of the lens is adjusted.
    pub is_fixed: bool,
}

impl Prior {
    /// How far an unknown is from what is expected, and the standard deviation of that.
    ///
    /// In the thin overlap of two fisheyes back to back, parallax looks like a turn or a zoom. So these are
    /// expected to be as a 360 camera is built: with equal lenses on one axis.
    fn offset(&self, unknown: Unknown, model: &Model, is_back_to_back: bool) -> (f64, f64) {
        let value = model.value(unknown);
        match unknown {
            Unknown::Focal => (value - self.focal, 0.5),
            Unknown::Factor => (value - curvature(self.factor), 0.25),
            Unknown::Radial(_) => (value, 0.01),
            Unknown::Turn(_, axis @ (0 | 1)) if is_back_to_back => {
                let [front, back] = [0, 1].map(|it| model.rotations[it] * DVec3::Z);
                (back.cross(front)[axis], 0.7f64.to_radians())
            }
            Unknown::Turn(..) => (0.0, f64::INFINITY),
            Unknown::Zoom(_) => (value, if is_back_to_back { 0.002 } else { 0.05 }),
            Unknown::Shift(..) => (value, if is_back_to_back { 0.008 } else { 0.015 }),
        }
    }
}

fn unknowns(model: &Model, terms: &[Term]) -> Vec<Unknown> {
    let cameras = 0..model.sources.len();
    let turns = |camera| (0..3).map(move |axis| Unknown::Turn(camera, axis));
    let mut unknowns: Vec<_> = cameras.clone().skip(1).flat_map(turns).collect();
    for term in terms.iter().filter(|_| model.known_lenses.is_none()) {
        match term {
            Term::Focal => unknowns.push(Unknown::Focal),
            Term::Factor => unknowns.push(Unknown::Factor),
            Term::Radial => unknowns.extend([0, 1].map(Unknown::Radial)),
            Term::Zooms => unknowns.extend(cameras.clone().map(Unknown::Zoom)),
            Term::Shifts => unknowns.extend(
                (cameras.clone()).flat_map(|it| [0, 1].map(|axis| Unknown::Shift(it, axis))),
            ),
        }
    }
    unknowns
}

/// The error, in units, beyond which a match counts as an outlier more than as a measurement.
pub(super) fn outlier_scale(model: &Model, matches: &[Match]) -> f64 {
    let cameras = model.cameras();
    let median = quantile(matches.iter().map(|it| it.error(&cameras)), 0.5);
    // With no matches the median is NaN, which `min` passes over.
    (1.5 * median.min(LOST)).max(0.1)
}

/// The mean of Cauchy's loss, which grows only slowly for errors beyond `scale`.
pub(super) fn loss(model: &Model, matches: &[Match], scale: f64) -> f64 {
    let cameras = model.cameras();
    let loss = |it: &Match| (it.error(&cameras).min(LOST) / scale).powi(2).ln_1p();
    matches.iter().map(loss).sum::<f64>() / matches.len().max(1) as f64
}

/// A model, what is expected of its lens, and the terms that are adjusted.
#[derive(Clone)]
pub(super) struct Fit<'a> {
    pub model: Model<'a>,
    pub prior: Prior,
    pub terms: Vec<Term>,
}

impl Fit<'_> {
    /// Adjusts twice, because the errors that count as outliers shrink as the model gets better.
    pub fn adjust(&mut self, matches: &[Match]) {
        for _ in 0..2 {
            self.adjust_at(matches, outlier_scale(&self.model, matches));
        }
    }

    /// Errors well beyond `scale` units have little say.
    pub fn adjust_at(&mut self, matches: &[Match], scale: f64) {
        let terms = if self.prior.is_fixed {
            &[]
        } else {
            &self.terms[..]
        };
        adjust(&mut self.model, matches, terms, self.prior, scale);
    }

    /// The fit with `term` added, or, if it has it, with the term taken out and set to its ideal.
    pub fn toggled(&self, term: Term) -> Self {
        let mut other = self.clone();
        other.terms.retain(|&it| it != term);
        let model = &mut other.model;
        match term {
            _ if !self.terms.contains(&term) => other.terms.push(term),
            Term::Focal => {}
            Term::Factor => model.factor = self.prior.factor,
            Term::Radial => model.radial = [0.0; 2],
            Term::Zooms => model.zooms.fill(0.0),
            Term::Shifts => model.shifts.fill(DVec2::ZERO),
        }
        other
    }
}

fn adjust(model: &mut Model, matches: &[Match], terms: &[Term], prior: Prior, scale: f64) {
    let unknowns = unknowns(model, terms);
    let mut by_pair: BTreeMap<[usize; 2], Vec<Match>> = BTreeMap::new();
    for it in matches {
        by_pair.entry(it.cameras).or_default().push(*it);
    }
    let count = matches.len() as f64;
    let weight = 3.0 * count.min(INDEPENDENT_MATCHES * model.sources.len() as f64);
    let is_back_to_back = model.is_back_to_back();
    let deviations = |model: &Model| {
        let deviation = |&unknown: &Unknown| {
            let (offset, deviation) = prior.offset(unknown, model, is_back_to_back);
            (offset / deviation, deviation)
        };
        unknowns.iter().map(deviation).collect::<Vec<_>>()
    };
    let cost = |model: &Model| {
        let priors: f64 = deviations(model).iter().map(|it| it.0 * it.0).sum();
        weight * loss(model, matches, scale) + priors
    };
    let (mut least, mut damping) = (cost(model), 1e-5);
    for _ in 0..30 {
        let (mut normal, mut gradient) = normal_equations(model, &by_pair, &unknowns, scale);
        normal *= weight / count.max(1.0);
        gradient *= weight / count.max(1.0);
        for (index, (offset, deviation)) in deviations(model).into_iter().enumerate() {
            normal[(index, index)] += deviation.powi(-2) + 1e-9;
            gradient[index] += offset / deviation;
        }
        let before = least;
        while least == before && damping < 1e3 {
            let mut damped = normal.clone();
            damped.set_diagonal(&(normal.diagonal() * (1.0 + damping)));
            let mut moved = model.clone();
            if let Some(factors) = damped.cholesky() {
                for (&unknown, step) in unknowns.iter().zip(&factors.solve(&gradient)) {
                    moved.change(unknown, -step);
                }
            }
            match cost(&moved) {
                lower if lower < least => (*model, least, damping) = (moved, lower, damping / 30.0),
                _ => damping = (damping * 10.0).max(1e-7),
            }
        }
        if before - least < 3e-4 * before {
            break;
        }
    }
}

/// JᵀWJ and JᵀWr, with the weights W that make least squares follow Cauchy's loss.
fn normal_equations(
    model: &Model,
    by_pair: &BTreeMap<[usize; 2], Vec<Match>>,
    unknowns: &[Unknown],
    scale: f64,
) -> (DMatrix<f64>, DVector<f64>) {
    const NUDGE: f64 = 1e-5;
    let cameras = model.cameras();
    let nudge = |&unknown: &Unknown| {
        let mut nudged = model.clone();
        nudged.change(unknown, NUDGE);
        nudged.cameras()
    };
    let nudged: Vec<Vec<Camera>> = unknowns.iter().map(nudge).collect();
    let sum_pair = |(pair, matches): (&[usize; 2], &Vec<Match>)| {
        let used: Vec<usize> = (0..unknowns.len())
            .filter(|&index| (unknowns[index].camera()).is_none_or(|it| pair.contains(&it)))
            .collect();
        // A row for each unknown, with its entry of the gradient last.
        let mut sums = vec![0.0; used.len() * (used.len() + 1)];
        let mut slopes: Vec<DVec2> = Vec::new();
        for it in matches {
            let Some(residual) = it.residual(&cameras) else {
                continue;
            };
            let slope = |&index: &usize| {
                (it.residual(&nudged[index]))
                    .map_or(DVec2::ZERO, |moved| (moved - residual) / NUDGE)
            };
            slopes.clear();
            slopes.extend(used.iter().map(slope).chain([residual]));
            let weight = 1.0 / (scale * scale + residual.length_squared());
            for (row, &slope) in sums.chunks_exact_mut(slopes.len()).zip(&slopes) {
                for (sum, &other) in row.iter_mut().zip(&slopes) {
                    *sum += weight * slope.dot(other);
                }
            }
        }
        (used, sums)
    };
    let mut normal = DMatrix::zeros(unknowns.len(), unknowns.len());
    let mut gradient = DVector::zeros(unknowns.len());
    for (used, sums) in by_pair.par_iter().map(sum_pair).collect::<Vec<_>>() {
        for (&row, sums) in used.iter().zip(sums.chunks_exact(used.len() + 1)) {
            gradient[row] += sums[used.len()];
            for (&column, sum) in used.iter().zip(sums) {
                normal[(row, column)] += sum;
            }
        }
    }
    (normal, gradient)
}
