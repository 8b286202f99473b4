//! One camera's frame, and the conversion of its samples to output colours.

use glam::Vec2;
use gst_video::prelude::*;

use super::Frame;
use super::alpha::has_transparency;
use super::sample::{Channel, Scratch, Sites, clamp_to};
use crate::colour::Affine;
use crate::error::Result;
use crate::rounding::round_to_u32;
use crate::stitch::render::colours::PhotometryParams;
use crate::stitch::render::sample_luma::FULL_TAP;
use crate::stitch::rig::Camera;

/// Three components at each of `N` sites.
pub type Colours<const N: usize> = [[f32; N]; 3];

pub struct CameraSource<'a> {
    pub channels: [Channel<'a>; 3],
    /// `None` if the whole frame is opaque.
    pub alpha: Option<Channel<'a>>,
    pub is_rgb: bool,
    decoding: Affine,
    to_rgb: [f32; 12],
    /// Applies to R'G'B', if the calibration's photometry is in force.
    photometry: Option<PhotometryParams>,
    /// Converts to the output's components minus its black. The input is R'G'B' if there is photometry, and
    /// otherwise raw samples.
    pub to_output: [f32; 12],
}

impl<'a> CameraSource<'a> {
    pub fn new(frame: &'a Frame, camera: &Camera, has_photometry: bool) -> Result<Self> {
        let channel = |component| Channel::new(frame, component);
        let decoding = Affine::to_rgb(frame.info());
        Ok(Self {
            channels: [channel(0)?, channel(1)?, channel(2)?],
            alpha: has_transparency(frame).then(|| channel(3)).transpose()?,
            is_rgb: frame.info().is_rgb(),
            decoding,
            to_rgb: decoding.rows(),
            photometry: has_photometry.then(|| PhotometryParams::of(camera)),
            to_output: decoding.rows(),
        })
    }

    /// Sets `to_output`. `from_rgb` must have no offset.
    pub fn set_output(&mut self, from_rgb: Affine) {
        self.to_output = match self.photometry {
            Some(_) => from_rgb.rows(),
            None => self.decoding.then(from_rgb).rows(),
        };
    }

    pub fn has_photometry(&self) -> bool {
        self.photometry.is_some()
    }

    /// For each site, the integer sum of the luma at all its taps, as [`crate::stitch::render::sample_luma`]
    /// defines it. `place` gives a position from the tap, the axis and the site.
    #[inline(always)]
    pub fn luma_sums<const N: usize>(
        &self,
        taps: usize,
        place: impl Fn(usize, usize, usize) -> f32,
    ) -> [u32; N] {
        let channels = &self.channels[..if self.is_rgb { 3 } else { 1 }];
        let (mut scratch, mut sums) = (Scratch::<N>::default(), [[0.0; N]; 3]);
        for tap in 0..taps {
            let sites = Sites::from_fn(
                #[inline(always)]
                |axis, lane| place(tap, axis, lane),
            );
            let add = |sum, value: f32, _| sum + round_to_u32(value * FULL_TAP) as f32;
            scratch.tap(channels, &sites, Vec2::ZERO, &mut sums, add);
        }
        let mut totals = [0; N];
        for (lane, total) in totals.iter_mut().enumerate() {
            *total = round_to_u32(match self.is_rgb {
                true => sums[0][lane] + 2.0 * sums[1][lane] + sums[2][lane],
                false => 4.0 * sums[0][lane],
            });
        }
        totals
    }

    /// Converts samples to R'G'B', and applies the photometry if there is any.
    #[inline(always)]
    pub fn make_rgb<const N: usize>(&self, colours: &mut Colours<N>, vignetting_gain: &[f32; N]) {
        let samples = std::mem::replace(colours, [[0.0; N]; 3]);
        for (row, values) in self.to_rgb.as_chunks().0.iter().zip(&mut *colours) {
            add_component(row, &samples, &[1.0; N], values);
        }
        let Some(photometry) = &self.photometry else {
            return;
        };
        for (values, gain) in colours.iter_mut().zip(photometry.gain) {
            for lane in 0..N {
                let (value, gain) = (clamp_to(values[lane], 1.0), gain * vignetting_gain[lane]);
                values[lane] = gain * value / (1.0 + (gain - 1.0) * photometry.knee * value);
            }
        }
    }
}

/// Applies one row of a matrix to each colour, and adds the weighted result.
#[inline(always)]
pub fn add_component<const N: usize>(
    &[x, y, z, offset]: &[f32; 4],
    [a, b, c]: &Colours<N>,
    weights: &[f32; N],
    sums: &mut [f32; N],
) {
    for lane in 0..N {
        sums[lane] += (x * a[lane] + y * b[lane] + z * c[lane] + offset) * weights[lane];
    }
}
