//! Which frames a live stitch leaves out when it cannot keep up. `docs/stitching.md` gives the rule to users.
//!
//! The base class skips frames only on the word of a sink that keeps time, which a recording does not have.

use gst::ClockTime;

/// No frame is stitched later than this.
const MAX_DELAY: ClockTime = ClockTime::SECOND;
/// A delay that grows by more than this is not the scheduler's noise.
const GROWTH: ClockTime = ClockTime::from_mseconds(100);
/// For this long a delay may grow, as it does when a start or a change makes several frames slow.
const GRACE: ClockTime = ClockTime::from_mseconds(500);
/// After this long without a skip, a delay is given time to pass again.
const RECOVERY: ClockTime = ClockTime::from_seconds(2);

/// An output frame whose turn has come. Times are running times.
pub struct Turn {
    pub now: ClockTime,
    pub start: ClockTime,
    pub duration: ClockTime,
    /// How long ago it should have gone out.
    pub delay: ClockTime,
    /// Where each camera's newest frame ends.
    pub cameras: Vec<Option<ClockTime>>,
}

#[derive(Default)]
pub struct Pace {
    /// Since when frames have been late, and the least delay since the grace ended.
    behind: Option<(ClockTime, ClockTime)>,
    last_skip: Option<ClockTime>,
    /// Why the frame before was skipped, if it was.
    skipping: Option<Reason>,
    /// `Turn::cameras` of the last frame that was not late.
    cameras: Vec<Option<ClockTime>>,
    pub processed: u64,
    pub skipped: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Late,
    /// A camera has yet to hand over the frames that piled up. It can do so only while none is being stitched.
    Backlog,
}

impl Pace {
    pub fn should_skip(&mut self, turn: Turn) -> bool {
        self.skipping = match turn.delay > turn.duration {
            true => self.is_overloaded(&turn).then_some(Reason::Late),
            false => {
                self.behind = None;
                self.has_backlog(&turn).then_some(Reason::Backlog)
            }
        };
        if self.skipping.is_some() {
            self.last_skip = Some(turn.now);
            self.skipped += 1;
        } else {
            self.processed += 1;
        }
        if self.skipping != Some(Reason::Late) {
            self.cameras = turn.cameras;
        }
        self.skipping.is_some()
    }

    /// Whether this frame is late, or the one before was skipped.
    pub fn lags(&self, turn: &Turn) -> bool {
        turn.delay > turn.duration || self.skipping.is_some()
    }

    fn is_overloaded(&mut self, turn: &Turn) -> bool {
        let (since, least) = self.behind.get_or_insert((turn.now, turn.delay));
        if turn.now < *since + GRACE || turn.delay < *least {
            *least = turn.delay;
        }
        turn.delay > MAX_DELAY
            || turn.delay > *least + GROWTH
            || (self.last_skip).is_some_and(|skip| turn.now < skip + RECOVERY)
    }

    /// A camera that gains nothing on the output is not waited for, because it is slow by itself.
    fn has_backlog(&self, turn: &Turn) -> bool {
        let least_gain = match self.skipping {
            None => return false,
            Some(Reason::Late) => ClockTime::ZERO,
            Some(Reason::Backlog) => turn.duration + turn.duration / 2,
        };
        let mut cameras = (turn.cameras.iter().zip(&self.cameras)).filter_map(|(a, b)| a.zip(*b));
        cameras.any(|(newest, before)| newest <= turn.start && newest > before + least_gain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = 40;

    /// The frames that go out of 1000, with the delay of each. `cost` gives a frame's milliseconds.
    fn play(cost: impl Fn(u64) -> u64) -> Vec<(u64, u64)> {
        let (mut pace, mut now, mut shown) = (Pace::default(), 0, Vec::new());
        for frame in 0..1000 {
            let start = frame * PERIOD;
            now = start.max(now);
            let [time, start, duration, delay] =
                [now, start, PERIOD, now - start].map(ClockTime::from_mseconds);
            let cameras = Vec::new();
            if !pace.should_skip(Turn {
                now: time,
                start,
                duration,
                delay,
                cameras,
            }) {
                shown.push((frame, delay.mseconds()));
                now += cost(frame);
            }
        }
        shown
    }

    #[test]
    fn a_delay_that_passes_costs_no_frame() {
        let start = |frame| {
            if frame % 300 < 2 {
                400
            } else {
                35 - frame % 2 * 10
            }
        };
        assert_eq!(play(start).len(), 1000);
    }

    #[test]
    fn any_overload_keeps_the_delay_bounded_and_the_stitcher_busy() {
        for cost in [41, 50, 100, 700, 3000] {
            let shown = play(|_| cost);
            assert!(shown.iter().all(|&(_, delay)| delay <= 1000), "{cost}");
            let settled = shown.iter().filter(|&&(frame, _)| frame > 200);
            assert!(settled.map(|it| it.1).max() <= Some(PERIOD), "{cost}");
            assert!(shown.len() as u64 >= 1000 * PERIOD / cost, "{cost}");
        }
    }
}
