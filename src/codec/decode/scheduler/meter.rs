//! Finds out whether the decoder is what holds a pipeline back, and by how much.

use std::time::Duration;

/// A verdict needs this many bytes of frames for each engine, within these counts, and this much
/// time. That is more than the queues of an ordinary player, which drinks at full speed at first.
const MIN_BYTES: usize = 96 << 20;
const MIN_FRAMES: (usize, usize) = (12, 32);
const MIN_TIME: Duration = Duration::from_millis(50);
/// The part of its time that the output may spend waiting for pictures before engines are added.
const TOLERATED_WAIT: f64 = 0.25;

/// What opening one more decoder costs. The driver opens them one at a time, and holds up those
/// that run meanwhile: six cost a 1080p file a quarter of a second on an H100.
const OPENING: Duration = Duration::from_millis(40);
/// A doubtful demand gets the engines that a stream this many times shorter would repay, or else
/// enough to measure again with.
const DOUBT: u64 = 4;
const TRIAL_ENGINES: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct Demand {
    /// The engines that would end downstream's waiting.
    pub engines: usize,
    /// What one engine takes for a frame.
    pub pace: Duration,
    /// It was measured on one engine, whose frames a queue takes at once however slow the element
    /// behind it is. So the number of engines may be far too high.
    pub doubtful: bool,
}

impl Demand {
    /// Takes in a later verdict. The first pace stays, since it is that of an undisturbed engine.
    pub fn update(&mut self, later: Self) {
        self.engines = match self.doubtful && !later.doubtful {
            true => later.engines,
            false => self.engines.max(later.engines),
        };
        self.doubtful &= later.doubtful;
    }

    /// The engines to open for a stream of `frames`.
    pub fn worthwhile(&self, frames: u64) -> usize {
        let best = self.fastest(frames);
        match self.doubtful {
            true => best.min(self.fastest(frames / DOUBT).max(TRIAL_ENGINES)),
            false => best,
        }
    }

    /// The engines that finish `frames` soonest, counting the time to open them.
    fn fastest(&self, frames: u64) -> usize {
        let openings = self.pace.div_duration_f64(OPENING) * frames as f64;
        // The nth engine saves 1/(n - 1) - 1/n of the time that one would take.
        let pays = |&engines: &usize| ((engines * (engines - 1)) as f64) < openings;
        (2..=self.engines).take_while(pays).last().unwrap_or(1)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Meter {
    min_frames: usize,
    frames: usize,
    starved: Duration,
    elapsed: Duration,
}

impl Meter {
    pub fn new(picture_bytes: usize) -> Self {
        Self {
            min_frames: (MIN_BYTES / picture_bytes).clamp(MIN_FRAMES.0, MIN_FRAMES.1),
            ..Self::default()
        }
    }

    /// Notes that delivering `frames` took `elapsed`, of which `starved` was spent waiting while
    /// input was at hand. Now and then it finds that more engines are needed.
    pub fn note(
        &mut self,
        frames: usize,
        starved: Duration,
        elapsed: Duration,
        engines: usize,
    ) -> Option<Demand> {
        self.frames += frames;
        self.starved += starved;
        self.elapsed += elapsed;
        if self.frames < self.min_frames * engines || self.elapsed < MIN_TIME {
            return None;
        }
        let waiting = self.starved.div_duration_f64(self.elapsed);
        let pace = self.elapsed.mul_f64(engines as f64 / self.frames as f64);
        *self = Self {
            min_frames: self.min_frames,
            ..Self::default()
        };
        (waiting > TOLERATED_WAIT).then(|| Demand {
            engines: (engines as f64 / (1.0 - waiting)).ceil() as usize,
            pace,
            doubtful: engines == 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(frames: usize, starved_us: u64, elapsed_us: u64) -> Option<usize> {
        let [starved, elapsed] = [starved_us, elapsed_us].map(Duration::from_micros);
        let mut meter = Meter::new(3 << 20);
        (0..frames).find_map(|_| Some(meter.note(1, starved, elapsed, 1)?.engines))
    }

    #[test]
    fn asks_for_as_many_engines_as_downstream_can_use() {
        assert_eq!(verdict(100, 900, 1500), Some(3));
        assert!(verdict(100, 1500, 1500).unwrap() > 100);
    }

    #[test]
    fn a_short_file_is_worth_fewer_engines() {
        let pace = Duration::from_micros(1500);
        let mut demand = Demand {
            engines: 7,
            pace,
            doubtful: true,
        };
        let engines =
            |demand: Demand| [30, 100, 300, 900, 6000, u64::MAX].map(|n| demand.worthwhile(n));
        assert_eq!(engines(demand), [1, 2, 3, 3, 7, 7]);
        demand.update(Demand {
            engines: 5,
            pace: 2 * pace,
            doubtful: false,
        });
        assert_eq!(engines(demand), [1, 2, 3, 5, 5, 5]);
    }

    #[test]
    fn playback_and_the_filling_of_a_queue_ask_for_none() {
        assert_eq!(verdict(1000, 6000, 33_000), None);
        assert_eq!(verdict(200, 180, 185), None);
        assert_eq!(verdict(30, 5900, 6000), None);
    }
}
