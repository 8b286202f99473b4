//! Describes a [`ToneMap`] to `tone.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::colour::{Curve, ToneMap};

/// Mirrors `Curve` in `tone.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct CurveParams {
    kind: u32,
    exponent: f32,
}

/// The kernel argument. Mirrors `ToneMap` in `tone.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ToneParams {
    from: CurveParams,
    to: CurveParams,
    gamut: [[f32; 4]; 3],
    knee_light: f32,
    knee: f32,
    input_peak: f32,
    output_peak: f32,
}

impl From<&ToneMap> for ToneParams {
    fn from(map: &ToneMap) -> Self {
        let curve = |curve, exponent_of: fn(f32) -> f32| {
            let (kind, exponent) = match curve {
                Curve::Gamma(gamma) => (0, exponent_of(gamma)),
                Curve::Srgb => (1, 0.0),
                Curve::Pq => (2, 0.0),
                Curve::Hlg => (3, 0.0),
            };
            CurveParams { kind, exponent }
        };
        let plain = Self {
            from: curve(map.from, |gamma| gamma),
            to: curve(map.to, f32::recip),
            gamut: [0, 1, 2].map(|row| map.gamut.row(row).extend(0.0).into()),
            knee_light: f32::MAX,
            ..Self::zeroed()
        };
        map.roll_off.map_or(plain, |roll_off| Self {
            knee_light: Curve::Pq.to_light(roll_off.knee),
            knee: roll_off.knee,
            input_peak: roll_off.input_peak,
            output_peak: roll_off.output_peak,
            ..plain
        })
    }
}
