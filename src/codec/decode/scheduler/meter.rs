//! Measures how long the output thread waits for decoded pictures, and from that how many engines would help.
//!
//! If it waits three quarters of the time on one engine, downstream could take the pictures of four.

use std::time::Duration;

/// A measurement takes this many bytes of frames for each engine, within `MIN_FRAMES`, and at least `MIN_TIME`.
/// That is more than the queues of an ordinary player hold. Those fill at full speed when playback starts.
const MIN_BYTES: usize = 96 << 20;
const MIN_FRAMES: (usize, usize) = (12, 32);
const MIN_TIME: Duration = Duration::from_millis(50);
/// The part of its time that the output may spend waiting for pictures before engines are added.
const TOLERATED_WAIT: f64 = 0.25;

/// What opening one more decoder costs. The driver opens them one at a time, and holds up those
/// that run meanwhile: six cost a 1080p file a quarter of a second on an H100.
const OPENING_TIME: Duration = Duration::from_millis(40);
/// While the demand is uncertain, the stream is taken to be this many times shorter, so that fewer engines
/// are opened. It still gets up to `TRIAL_ENGINES`, with which the demand can be measured properly.
const UNCERTAIN_DIVISOR: u64 = 4;
const TRIAL_ENGINES: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct EngineDemand {
    /// The engines that would end downstream's waiting.
    pub engines: usize,
    /// What one engine takes for a frame.
    pub frame_time: Duration,
    /// It was measured on one engine. A `queue` downstream takes that engine's frames without delay, however
    /// slow the element behind it is, so `engines` may be far too high.
    pub uncertain: bool,
}

impl EngineDemand {
    /// Takes in a later measurement. The first frame time stays, because it is that of an engine working alone.
    pub fn update(&mut self, later: Self) {
        // Several engines seem slower for as long as they stand idle, and more of them would not end that.
        let busy = self.frame_time.div_duration_f64(later.frame_time).min(1.0);
        let engines = (later.engines as f64 * busy).ceil() as usize;
        self.engines = match self.uncertain && !later.uncertain {
            true => engines,
            false => self.engines.max(engines),
        };
        self.uncertain &= later.uncertain;
    }

    /// The engines to use for a stream of `frames`, of which so many are `open` already.
    pub fn worthwhile(&self, frames: u64, open: usize) -> usize {
        let best = self.fastest(frames);
        let best = match self.uncertain {
            true => best.min(self.fastest(frames / UNCERTAIN_DIVISOR).max(TRIAL_ENGINES)),
            false => best,
        };
        best.max(open.min(self.engines))
    }

    /// The engines that finish `frames` soonest, counting the time to open them.
    fn fastest(&self, frames: u64) -> usize {
        let openings = self.frame_time.div_duration_f64(OPENING_TIME) * frames as f64;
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
    ) -> Option<EngineDemand> {
        self.frames += frames;
        self.starved += starved;
        self.elapsed += elapsed;
        if self.frames < self.min_frames * engines || self.elapsed < MIN_TIME {
            return None;
        }
        let waiting = self.starved.div_duration_f64(self.elapsed);
        let frame_time = self.elapsed.mul_f64(engines as f64 / self.frames as f64);
        *self = Self {
            min_frames: self.min_frames,
            ..Self::default()
        };
        (waiting > TOLERATED_WAIT).then(|| EngineDemand {
            engines: (engines as f64 / (1.0 - waiting)).ceil() as usize,
            frame_time,
            uncertain: engines == 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(frames: usize, starved_us: u64, elapsed_us: u64) -> Option<usize> {
        let [starved, elapsed] = [starved_us, elapsed_us].map(Duration::from_micros);
        let mut meter = Meter::new(3 << 20);
        (0..frames).find_map(|_| Some(meter.note(1, starved, elapsed, 1)?.engines))
    }

    #[test]
    fn asks_for_as_many_engines_as_downstream_can_use() {
        assert_eq!(measured(100, 900, 1500), Some(3));
        assert!(measured(100, 1500, 1500).unwrap() > 100);
    }

    #[test]
    fn a_short_file_is_worth_fewer_engines() {
        let frame_time = Duration::from_micros(1500);
        let mut demand = EngineDemand {
            engines: 7,
            frame_time,
            uncertain: true,
        };
        let engines = |demand: EngineDemand| {
            [30, 100, 300, 900, 6000, u64::MAX].map(|n| demand.worthwhile(n, 1))
        };
        assert_eq!(engines(demand), [1, 2, 3, 3, 7, 7]);
        demand.update(EngineDemand {
            engines: 10,
            frame_time: 2 * frame_time,
            uncertain: false,
        });
        assert_eq!(engines(demand), [1, 2, 3, 5, 5, 5]);
        assert_eq!([4, 7].map(|open| demand.worthwhile(30, open)), [4, 5]);
    }

    #[test]
    fn playback_and_the_filling_of_a_queue_ask_for_none() {
        assert_eq!(measured(1000, 6000, 33_000), None);
        assert_eq!(measured(200, 180, 185), None);
        assert_eq!(measured(30, 5900, 6000), None);
    }
}
