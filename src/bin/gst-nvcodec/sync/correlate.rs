//! Finds the delay at which two signals agree best, and judges whether that is more than chance.

use rayon::prelude::*;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex;

/// The shortest stretch that two signals must share, in seconds.
const LEAST_SHARED: f64 = 1.0;
/// How many times higher than any other peak the best must be. Among the peaks of unrelated or of
/// periodic signals, the two highest are nearly equal.
const LEAST_MARGIN: f64 = 1.6;
/// The same for the median height of all delays. For Gaussian noise this is five standard deviations.
const LEAST_CONTRAST: f64 = 7.5;

/// Channels of equal length, each with a mean near zero.
pub struct Signal {
    /// The time of the first value.
    pub start: f64,
    pub channels: Vec<Vec<f32>>,
}

pub struct Match {
    /// The seconds by which the second signal's time 0 comes after the first's.
    pub delay: f64,
    /// How many times higher its peak is than the next.
    pub margin: f64,
}

impl Signal {
    fn len(&self) -> usize {
        self.channels.first().map_or(0, Vec::len)
    }

    /// Entry N is the energy of the first N values.
    fn running_energy(&self) -> Vec<f64> {
        let mut sums = vec![0.0];
        for at in 0..self.len() {
            let energy: f32 = self.channels.iter().map(|it| it[at] * it[at]).sum();
            sums.push(sums[at] + f64::from(energy));
        }
        sums
    }
}

/// `None` unless one delay stands out, and has at least the correlation coefficient `least`. Both signals
/// have `rate` values a second.
pub fn best_match(a: &Signal, b: &Signal, rate: f64, least: f64) -> Option<Match> {
    let (a_len, b_len) = (a.len() as isize, b.len() as isize);
    let shortest = (LEAST_SHARED * rate) as isize;
    if a_len.min(b_len) < shortest {
        return None;
    }
    let (products, a_energy, b_energy) = (products(a, b), a.running_energy(), b.running_energy());
    // A part of the whole energy is added, so that two nearly empty stretches cannot correlate well.
    let energy = |sums: &[f64], from: isize, count: isize| {
        sums[(from + count) as usize] - sums[from as usize] + 0.02 * sums[sums.len() - 1] + 1e-9
    };
    let shared = |lag: isize| a_len.min(b_len + lag) - lag.max(0);
    let coefficient = |lag: isize| {
        let product = products[lag.rem_euclid(products.len() as isize) as usize];
        let energies = energy(&a_energy, lag.max(0), shared(lag))
            * energy(&b_energy, (-lag).max(0), shared(lag));
        f64::from(product) / energies.sqrt()
    };
    // Chance gives a coefficient that falls with the root of the number of values.
    let lags = shortest - b_len..=a_len - shortest;
    let first_lag = *lags.start();
    let scores = Vec::from_iter(lags.map(|lag| coefficient(lag) * (shared(lag) as f64).sqrt()));
    let (best, margin) = clear_peak(&scores)?;
    let lag = first_lag + best as isize;
    (coefficient(lag) >= least).then(|| Match {
        delay: lag as f64 / rate + a.start - b.start,
        margin,
    })
}

/// For each lag, the sum of `a[t + lag] * b[t]` over all channels. Negative lags count from the end.
fn products(a: &Signal, b: &Signal) -> Vec<f32> {
    let length = (a.len() + b.len()).next_power_of_two();
    let mut planner = RealFftPlanner::<f32>::new();
    let (forward, inverse) = (
        planner.plan_fft_forward(length),
        planner.plan_fft_inverse(length),
    );
    let spectrum = |values: &[f32]| {
        let (mut padded, mut spectrum) = (forward.make_input_vec(), forward.make_output_vec());
        padded[..values.len()].copy_from_slice(values);
        (forward.process(&mut padded, &mut spectrum)).expect("the plan made both");
        spectrum
    };
    let cross = |(a, b): (&Vec<f32>, &Vec<f32>)| {
        let pairs = spectrum(a).into_iter().zip(spectrum(b));
        Vec::from_iter(pairs.map(|(a, b)| a * b.conj() / length as f32))
    };
    let add = |mut sum: Vec<Complex<f32>>, more: Vec<Complex<f32>>| {
        sum.iter_mut().zip(more).for_each(|(sum, it)| *sum += it);
        sum
    };
    let channels = a.channels.par_iter().zip(&b.channels);
    let mut sum = channels.map(cross).reduce(|| inverse.make_input_vec(), add);
    let mut products = inverse.make_output_vec();
    // It complains of an imaginary part in the first or last value, but leaves that out and goes on.
    inverse.process(&mut sum, &mut products).ok();
    products
}

/// The place of the highest score and its margin over the next peak, if it stands out.
fn clear_peak(scores: &[f64]) -> Option<(usize, f64)> {
    let (best, &height) = scores
        .iter()
        .enumerate()
        .max_by(|a, b| a.1.total_cmp(b.1))?;
    // The peak's own slopes end where the score has fallen to a half and begins to rise again.
    let is_slope = |near: f64, far: f64| near > height / 2.0 || far <= near;
    let before = scores[..=best].windows(2).rev();
    let start = best - before.take_while(|it| is_slope(it[1], it[0])).count();
    let after = scores[best..].windows(2);
    let end = best + after.take_while(|it| is_slope(it[0], it[1])).count();
    // The true peak may then lie beyond the delays that were tried.
    if best == 0 || best + 1 == scores.len() {
        return None;
    }
    let others = scores[..start].iter().chain(&scores[end + 1..]);
    let next = others.copied().max_by(f64::total_cmp)?;
    let mut sizes = Vec::from_iter(scores.iter().map(|score| score.abs()));
    let median = *sizes
        .select_nth_unstable_by(scores.len() / 2, f64::total_cmp)
        .1;
    let margin = height / next.max(height / 99.0);
    (height > LEAST_CONTRAST * median && margin >= LEAST_MARGIN).then_some((best, margin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_at_the_end_of_the_delays_is_not_believed() {
        let found = |place: usize| {
            let mut scores = Vec::from_iter((0..100).map(|it| f64::from(it % 3)));
            scores[place] = 50.0;
            clear_peak(&scores).map(|it| it.0)
        };
        assert_eq!([0, 1, 98, 99].map(found), [None, Some(1), Some(98), None]);
    }
}
