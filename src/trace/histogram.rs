//! Percentiles of durations in constant memory, without locks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Each power of two is split into `1 << STEP_BITS` buckets, so a bucket's middle is within 3.2%.
const STEP_BITS: u32 = 4;
/// Longer durations (over an hour in nanoseconds) share the last bucket.
const LONGEST: u64 = (1 << 42) - 1;

pub struct Histogram {
    buckets: Box<[AtomicU64]>,
}

impl Default for Histogram {
    fn default() -> Self {
        let buckets = (0..=bucket(LONGEST)).map(|_| AtomicU64::new(0)).collect();
        Self { buckets }
    }
}

impl Histogram {
    #[inline]
    pub fn add(&self, nanoseconds: u64) {
        self.buckets[bucket(nanoseconds.min(LONGEST))].fetch_add(1, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The duration that `percent` of the samples do not exceed, or 0 with no samples.
    pub fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.count() * percent).div_ceil(100);
        let mut seen = 0;
        let reached = self.buckets.iter().position(|count| {
            seen += count.load(Relaxed);
            seen >= rank
        });
        reached.map_or(0, middle)
    }

    pub fn clear(&self) {
        for count in &self.buckets {
            count.store(0, Relaxed);
        }
    }
}

#[inline]
fn bucket(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(STEP_BITS);
    ((u64::from(shift) << STEP_BITS) + (value >> shift)) as usize
}

fn middle(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let shift = (bucket >> STEP_BITS).saturating_sub(1);
    ((bucket - (shift << STEP_BITS)) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn percentiles_are_close_to_those_of_the_sorted_samples(
            samples in proptest::collection::vec((0..LONGEST, 0..42u32), 1..200),
            percent in 1..=100u64,
        ) {
            let mut samples: Vec<u64> = samples.iter().map(|(value, shift)| value >> shift).collect();
            let histogram = Histogram::default();
            samples.iter().for_each(|&sample| histogram.add(sample));
            samples.sort();
            let exact = samples[(samples.len() * percent as usize).div_ceil(100) - 1];
            assert!(histogram.percentile(percent).abs_diff(exact) <= exact / 32);
        }
    }
}
