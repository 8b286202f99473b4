//! Rations measurements that cost microseconds each, so that a fast pipeline is not slowed by them.

use super::clock::Nanos;

/// In the long run there is one measurement in this time.
const PERIOD: Nanos = 2_000_000;
/// How far measurements may run ahead of that rate before calls are passed over.
const BURST: Nanos = 250 * PERIOD;

#[derive(Default)]
pub struct Sampler {
    /// When the measurements so far will have been earned.
    paid_until: Nanos,
    /// Calls since the last measurement, and how many there are to be.
    calls: u64,
    stride: u64,
}

impl Sampler {
    /// If this call is to be measured, gives the number of calls that it stands for: itself, and
    /// those passed over before it.
    pub fn choose(&mut self, now: Nanos) -> Option<u64> {
        self.calls += 1;
        let excess = self.paid_until.saturating_sub(now + BURST);
        if excess > 0 && self.calls < self.stride {
            return None;
        }
        self.paid_until = self.paid_until.max(now) + PERIOD;
        // Choosing by the time would favour the calls after a pause, and a fixed stride could fall
        // in step with a GOP.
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
