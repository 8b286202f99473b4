//! Limits the rate of measurements that cost microseconds each, so that they do not slow a fast
//! pipeline. It is a token bucket: the first 250 calls are all measured, and then 500 a second.

use super::clock::Nanos;

/// In the long run there is one measurement in this time.
const PERIOD: Nanos = 2_000_000;
/// Every call is measured until the measurements are this far ahead of that rate.
const BURST: Nanos = 250 * PERIOD;

#[derive(Default)]
pub struct Sampler {
    /// The time at which the measurements so far would have been due, at one for each `PERIOD`.
    paid_until: Nanos,
    /// The calls since the last measurement. The next one is made when they reach `stride`.
    calls: u64,
    stride: u64,
}

impl Sampler {
    /// Decides whether to measure this call. If so, it returns the call's weight: one, plus the calls
    /// that were skipped since the last measurement.
    pub fn choose(&mut self, now: Nanos) -> Option<u64> {
        self.calls += 1;
        let excess = self.paid_until.saturating_sub(now + BURST);
        if excess > 0 && self.calls < self.stride {
            return None;
        }
        self.paid_until = self.paid_until.max(now) + PERIOD;
        // The stride is random. Choosing by time would favour the first call after a pause, and a fixed
        // stride could always hit the same frame of a GOP.
        self.stride = 1 + fastrand::u64(..=excess / (2 * PERIOD));
        Some(std::mem::take(&mut self.calls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index and the weight of each chosen call.
    fn choices(times: impl Iterator<Item = Nanos>) -> Vec<(usize, u64)> {
        fastrand::seed(1);
        let mut sampler = Sampler::default();
        let choose = |(index, time)| Some((index, sampler.choose(time)?));
        times.enumerate().filter_map(choose).collect()
    }

    #[test]
    fn short_runs_and_ordinary_rates_are_measured_in_full() {
        assert_eq!(choices((0..250).map(|_| 0)).len(), 250);
        assert_eq!(choices((0..9000).map(|call| call * PERIOD)).len(), 9000);
    }

    #[test]
    fn a_fast_run_is_sampled_and_every_place_in_a_batch_is_weighted_fairly() {
        const CALLS: u64 = 320_000;
        // Ten seconds of batches of four.
        let chosen = choices((0..CALLS).map(|call| call / 4 * 125_000));
        assert!((5000..5600).contains(&chosen.len()), "{}", chosen.len());
        let mut totals = [0; 4];
        for (index, weight) in chosen {
            totals[index % 4] += weight;
        }
        assert!(CALLS - totals.iter().sum::<u64>() < 200);
        let fair = |total: &u64| total.abs_diff(CALLS / 4) < CALLS / 40;
        assert!(totals.iter().all(fair), "{totals:?}");
    }
}
