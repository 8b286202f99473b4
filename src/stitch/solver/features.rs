//! SIFT features, which match without any knowledge of the rig.

use glam::DVec2;
use lowe_sift::{GrayImage, Sift, SiftConfig};
use nalgebra::DMatrix;

use super::picture::Grid;
use super::select::{quantile, spread};
use super::source::Source;

/// The most that the distance to the best descriptor may be, over that to the second best.
const RATIO: f32 = 0.82;

/// How closely pictures are searched for features.
#[derive(Debug, Clone, Copy)]
pub(super) struct Detail {
    /// The side of a square as large as the picture in which features are detected.
    span: f64,
    count: usize,
}

impl Detail {
    pub const USUAL: Self = Self {
        span: 620.0,
        count: 1500,
    };

    /// For overlaps that are thin or have only fine detail. Matching takes time by the square of all
    /// features, so each of many cameras gets fewer.
    pub fn high(cameras: usize) -> Self {
        Self {
            span: 1000.0,
            count: (24_000 / cameras).clamp(Self::USUAL.count, 4000),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Keypoint {
    pub pixel: DVec2,
    /// In pixels.
    pub size: f64,
}

pub(super) struct Features {
    pub keypoints: Vec<Keypoint>,
    /// A column of length 1 for each keypoint.
    descriptors: DMatrix<f32>,
}

impl Features {
    pub fn detect(source: &Source, moment: usize, detail: Detail) -> Self {
        let step = (source.span() / detail.span).max(source.unit());
        let grid = source.grid(moment, step);
        let mut found = sift(&grid).unwrap_or_default();
        let keypoint = |it: &lowe_sift::Feature| Keypoint {
            pixel: grid.pixel(it.keypoint.x.into(), it.keypoint.y.into()),
            size: f64::from(it.keypoint.scale) * step,
        };
        found.retain(|it| source.edge_distance(keypoint(it).pixel) > 2.0 * keypoint(it).size);
        found.sort_by(|a, b| (b.keypoint.response.abs()).total_cmp(&a.keypoint.response.abs()));
        let found = spread(found, detail.count, source.span() / 12.0, |it| {
            keypoint(it).pixel
        });
        // With square roots, the distance between descriptors is Hellinger's, which suits histograms.
        let roots = found.iter().flat_map(|it| {
            let values = it.descriptor.as_slice();
            let sum = values.iter().sum::<f32>().max(f32::MIN_POSITIVE);
            values.map(|value| (value / sum).sqrt())
        });
        Self {
            keypoints: found.iter().map(keypoint).collect(),
            descriptors: DMatrix::from_iterator(lowe_sift::DESCRIPTOR_LEN, found.len(), roots),
        }
    }

    /// The keypoints that are each other's best match, by a clear margin.
    pub fn matches(&self, other: &Self) -> Vec<[Keypoint; 2]> {
        if self.keypoints.is_empty() || other.keypoints.is_empty() {
            return Vec::new();
        }
        let likeness = other.descriptors.transpose() * &self.descriptors;
        let mut best_of_other = vec![f32::MIN; other.keypoints.len()];
        let mut candidates = Vec::new();
        let columns = likeness.as_slice().chunks_exact(other.keypoints.len());
        for (own, column) in columns.enumerate() {
            let (mut best, mut second, mut partner) = (0.0, 0.0, 0);
            for (index, (&value, theirs)) in column.iter().zip(&mut best_of_other).enumerate() {
                *theirs = if value > *theirs { value } else { *theirs };
                if value > best {
                    (second, best, partner) = (best, value, index);
                } else if value > second {
                    second = value;
                }
            }
            if 1.0 - best < RATIO * RATIO * (1.0 - second) {
                candidates.push((own, partner, best));
            }
        }
        candidates.retain(|&(_, partner, best)| best == best_of_other[partner]);
        (candidates.iter())
            .map(|&(own, partner, _)| [self.keypoints[own], other.keypoints[partner]])
            .collect()
    }
}

/// Brightens a dark picture, and asks for less contrast in a smooth one.
fn sift(grid: &Grid) -> Option<Vec<lowe_sift::Feature>> {
    let some = grid.values.iter().step_by(17);
    let middle = quantile(some.map(|&value| f64::from(value) / 255.0), 0.6).clamp(0.01, 0.99);
    let power = (0.4f64.ln() / middle.ln()).clamp(0.5, 1.0) as f32;
    let values: Vec<f32> = (grid.values.iter())
        .map(|value| (value / 255.0).powf(power))
        .collect();
    let steps = values.windows(3).map(|it| (it[2] - it[0]).abs());
    let roughness = steps.sum::<f32>() / values.len() as f32;
    let config = SiftConfig {
        double_image: false,
        contrast_threshold: (0.2 * roughness).clamp(0.002, 0.015),
        ..SiftConfig::default()
    };
    let image = GrayImage::new(grid.width, grid.height, values).ok()?;
    Some(Sift::new(config).ok()?.detect_and_compute(&image))
}
