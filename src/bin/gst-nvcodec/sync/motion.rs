//! Signals from the pictures of a recording, for those that have no sound in common.

use glam::{DVec2, Mat2, UVec2, Vec2};
use gstnvcodec::command::stitch::rig::{Camera, Rig, View};

use super::correlate::{Match, Signal, best_match};
use crate::footage::Input;
use crate::footage::reader::{Reader, luma_of, time_of};

/// The longest side to which the frames are scaled.
const SIDE: u32 = 128;
/// Values a second. It is well above the cameras' rates, which may differ.
const RATE: f64 = 240.0;
/// A change of fewer levels from frame to frame may be noise, or the encoder's key frame.
const NOISE: f32 = 2.0;
/// The most places of an overlap that are compared.
const MOST_POINTS: usize = 256;

/// Small copies of the frames of an input's first track.
pub struct Thumbnails {
    size: UVec2,
    times: Vec<f64>,
    frames: Vec<Vec<u8>>,
}

/// The first `seconds` of the input. `None` if fewer than three frames can be decoded.
pub fn watch(input: &Input, seconds: f64) -> Option<Thumbnails> {
    let reader = Reader::pictures(input, |_| SIDE).ok()?;
    let sinks = reader.track_sinks(input).ok()?;
    sinks[1..].iter().for_each(|other| other.set_drop(true));
    reader.play();
    let (mut size, mut times, mut frames) = (None, Vec::new(), Vec::new());
    while let Ok(Some(sample)) = reader.next(&sinks[0])
        && let Some((time, (own_size, luma))) = time_of(&sample).zip(luma_of(&sample))
        && time < times.first().unwrap_or(&time) + seconds
        && own_size == *size.get_or_insert(own_size)
    {
        if times.last().is_none_or(|&last| time > last) {
            times.push(time);
            frames.push(luma);
        }
    }
    (frames.len() > 2).then_some(Thumbnails {
        size: size?,
        times,
        frames,
    })
}

/// Compares how the brightness changes at places that the cameras on both `pads` see.
pub fn compare_overlap(
    rig: &Rig,
    pads: [usize; 2],
    a: &Thumbnails,
    b: &Thumbnails,
) -> Option<Match> {
    let sphere = View::sphere(UVec2::new(360, 180));
    let rays = (0..360 * 180).filter_map(|it| sphere.ray(f64::from(it % 360), f64::from(it / 360)));
    let place = |ray, pad, thumbnails: &Thumbnails| {
        let cameras = rig.cameras.iter().enumerate();
        (cameras.filter(|(_, camera)| camera.pad == pad)).find_map(|(number, camera)| {
            let hit = rig.locate(number, ray).filter(|hit| hit.edge > 0.0)?;
            Some(thumbnails.place_of(camera, hit.pixel))
        })
    };
    let both = |ray| Some([place(ray, pads[0], a)?, place(ray, pads[1], b)?]);
    let points = Vec::from_iter(rays.filter_map(both));
    let points = points
        .iter()
        .step_by(points.len().div_ceil(MOST_POINTS).max(1));
    let signal = |thumbnails: &Thumbnails, side: usize| {
        thumbnails.signal(points.clone().map(|it| thumbnails.changes_at(it[side])))
    };
    best_match(&signal(a, 0), &signal(b, 1), RATE, 0.25)
}

/// Compares how the whole picture's movement grows and shrinks, which is alike in all cameras of a rig
/// that moves, or else its direction, which is alike in those that look about the same way. `None` if one stands still.
pub fn compare_shaking(a: &Thumbnails, b: &Thumbnails) -> Option<Match> {
    let by_amount = best_match(&a.shaking()?, &b.shaking()?, RATE, 0.4);
    by_amount.or_else(|| best_match(&a.jerks(), &b.jerks(), RATE, 0.6))
}

impl Thumbnails {
    fn place_of(&self, camera: &Camera, pixel: DVec2) -> DVec2 {
        (pixel + 0.5) / camera.size.as_dvec2() * self.size.as_dvec2() - 0.5
    }

    /// The change of brightness at `place` from each frame to the next, less what may be noise.
    fn changes_at(&self, place: DVec2) -> Vec<f32> {
        let last = self.size - 1;
        let place = place.clamp(DVec2::ZERO, last.as_dvec2());
        let (corner, share) = (place.as_uvec2(), place.fract().as_vec2());
        let brightness = |frame: &Vec<u8>| {
            let at = |x, y| {
                let pixel = (corner + UVec2::new(x, y)).min(last);
                f32::from(frame[(pixel.y * self.size.x + pixel.x) as usize])
            };
            let row = |y| at(0, y) + (at(1, y) - at(0, y)) * share.x;
            row(0) + (row(1) - row(0)) * share.y
        };
        let levels = Vec::from_iter(self.frames.iter().map(brightness));
        (differences(&levels).map(|change| change - change.clamp(-NOISE, NOISE))).collect()
    }

    fn shaking(&self) -> Option<Signal> {
        let (mut movements, mut moving) = (Vec::new(), 0);
        for pair in self.frames.windows(2) {
            let changes = || (pair[0].iter().zip(&pair[1])).map(|(a, b)| f32::from(a.abs_diff(*b)));
            let changed = changes().filter(|&change| change > NOISE).count();
            moving += usize::from(changed > pair[0].len() / 5);
            movements.push((changes().sum::<f32>() / pair[0].len() as f32 + 0.5).ln());
        }
        (moving > movements.len() / 10).then(|| self.signal([differences(&movements).collect()]))
    }

    /// How the shift of the whole picture changes from frame to frame, across and down.
    fn jerks(&self) -> Signal {
        let shifts = Vec::from_iter(self.frames.windows(2).map(|it| self.shift(&it[0], &it[1])));
        let along = |axis: usize| Vec::from_iter(shifts.iter().map(|it| it[axis]));
        self.signal([0, 1].map(|axis| differences(&along(axis)).collect()))
    }

    /// The pixels by which the picture has moved, by one step of Lucas and Kanade's method.
    fn shift(&self, before: &[u8], after: &[u8]) -> Vec2 {
        /// Steeper gradients than this count no more, so that one bright edge does not decide.
        const STEEP: f32 = 5.0;
        let width = self.size.x as usize;
        let mean = |at: usize| (f32::from(before[at]) + f32::from(after[at])) / 2.0;
        let change = |at: usize| f32::from(before[at]) - f32::from(after[at]);
        let dimming = (0..before.len()).map(change).sum::<f32>() / before.len() as f32;
        let (mut normal, mut sum) = (Mat2::IDENTITY, Vec2::ZERO);
        let rows = width..before.len() - width;
        for at in rows.filter(|at| (1..width - 1).contains(&(at % width))) {
            let gradient = Vec2::new(
                mean(at + 1) - mean(at - 1),
                mean(at + width) - mean(at - width),
            ) / 2.0;
            let weighted = gradient / (gradient.length_squared() + STEEP * STEEP);
            normal += Mat2::from_cols(weighted * gradient.x, weighted * gradient.y);
            sum += weighted * (change(at) - dimming);
        }
        normal.inverse() * sum
    }

    /// Makes a signal of channels in which value N holds from frame N to the next.
    fn signal(&self, channels: impl IntoIterator<Item = Vec<f32>>) -> Signal {
        let (start, end) = (self.times[0], self.times[self.times.len() - 1]);
        let frame_at = |step| {
            self.times
                .partition_point(|&it| it <= start + step as f64 / RATE)
                - 1
        };
        let frames = Vec::from_iter((0..((end - start) * RATE) as usize).map(frame_at));
        let held = |values: Vec<f32>| {
            let steps = frames.iter().map(|&frame| values.get(frame).copied());
            steps.map(Option::unwrap_or_default).collect()
        };
        Signal {
            start,
            channels: channels.into_iter().map(held).collect(),
        }
    }
}

fn differences(values: &[f32]) -> impl Iterator<Item = f32> {
    values.windows(2).map(|pair| pair[1] - pair[0])
}
