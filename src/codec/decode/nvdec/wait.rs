//! Waiting for the engine at the least cost in CPU time, for a live stream.
//!
//! A live picture is mapped straight after it is queued, so the whole decode is spent in the driver's wait. How
//! that waits is not documented, and it may poll. Sleeping through most of the time first then saves CPU, and
//! otherwise costs a wake-up. So a session tries both ways on its first pictures, and keeps the cheaper.

use std::time::{Duration, Instant};

/// Pictures for each way.
const TRIALS: usize = 7;
/// The sleep as a part of the quickest decode so far. It ends before the decode does, and so adds no delay.
const SLEEP_SHARE: f64 = 0.7;
/// The kernel may overrun a sleep by about 50 us, which a shorter one has no room for.
const MIN_SLEEP: Duration = Duration::from_micros(300);

pub struct EngineWait {
    quickest: Duration,
    /// The CPU time of each trial, without the sleep and with it in turn.
    costs: Vec<Duration>,
    sleeps: bool,
}

impl EngineWait {
    /// `usual` is about what a picture of this size takes.
    pub fn new(usual: Duration) -> Self {
        Self {
            quickest: usual,
            costs: Vec::new(),
            sleeps: false,
        }
    }

    /// Runs `map`, which waits for the picture that was `queued` last.
    pub fn wait<T>(
        &mut self,
        name: impl FnOnce() -> String,
        queued: Instant,
        map: impl FnOnce() -> T,
    ) -> T {
        let trial = (self.costs.len() < 2 * TRIALS).then(thread_cpu_time);
        let sleep = (self.quickest.mul_f64(SLEEP_SHARE)).saturating_sub(queued.elapsed());
        if self.sleeps && sleep >= MIN_SLEEP {
            std::thread::sleep(sleep);
        }
        let result = map();
        self.quickest = self.quickest.min(queued.elapsed());
        if let Some(began) = trial
            && let Some([plain, asleep]) = self.note_trial(thread_cpu_time() - began)
        {
            gst::debug!(
                crate::codec::decode::CAT,
                "{}: waiting for a picture takes {plain:?} of CPU time, and {asleep:?} after a sleep. \
                 The quickest took {:?}",
                name(),
                self.quickest
            );
        }
        result
    }

    /// After the last trial it gives the median cost of each way.
    fn note_trial(&mut self, cost: Duration) -> Option<[Duration; 2]> {
        self.costs.push(cost);
        self.sleeps = !self.sleeps;
        (self.costs.len() == 2 * TRIALS).then(|| {
            let [plain, asleep] = [0, 1].map(|way| {
                let mut costs = Vec::from_iter(self.costs.iter().copied().skip(way).step_by(2));
                costs.sort();
                costs[TRIALS / 2]
            });
            self.sleeps = asleep < plain;
            [plain, asleep]
        })
    }
}

fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sleeps_only_where_that_is_cheaper() {
        for (plain, asleep, sleeps) in [(200, 90, true), (60, 80, false)] {
            let mut wait = EngineWait::new(Duration::ZERO);
            // The first picture pays for the driver's start.
            wait.note_trial(Duration::from_secs(1));
            for _ in 1..2 * TRIALS {
                let cost = if wait.sleeps { asleep } else { plain };
                wait.note_trial(Duration::from_micros(cost));
            }
            assert_eq!(wait.sleeps, sleeps);
        }
    }
}
