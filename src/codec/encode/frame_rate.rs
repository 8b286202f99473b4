//! Measures the frame rate from the timestamps, so that a bitrate holds over real time.
//!
//! Rate control gives each picture the bits of one frame period. Caps may have no frame rate or a wrong
//! one, and a screen capture changes its rate all the time. The period is therefore the mean of the recent
//! intervals, corrected by the time that earlier pictures were given too much or too little. It changes
//! only in steps, since each change reconfigures the backend. All times are in seconds.

use std::collections::VecDeque;

use gst::ClockTime;

/// The mean is taken over this time, and an error is corrected within about the same.
const WINDOW: f64 = 1.0;
/// Bounds the window where timestamps hardly advance.
const MAX_INTERVALS: usize = 240;
/// The period stays as it is while it is within this share of the right one.
const TOLERANCE: f64 = 0.08;
/// An error is forgotten over this time, so that caps that are nearly right never need a correction.
const MEMORY: f64 = 10.0;
/// From 1000 frames a second to one a minute.
const PERIODS: (f64, f64) = (0.001, 60.0);
/// A gap is an interval of more than this, and of more than four periods.
const SHORTEST_GAP: f64 = 0.25;
/// A gap is a pause, unless there was another within this many frames.
const FRAMES_BETWEEN_PAUSES: u32 = 60;

pub struct FrameRateMeter {
    /// What each picture is given.
    period: f64,
    /// `None` until the timestamps have contradicted the caps.
    measured: Option<(u32, u32)>,
    previous: Option<ClockTime>,
    /// The latest is first.
    intervals: VecDeque<f64>,
    /// The time that has passed and that no picture was given. It is negative if they were given more.
    credit: f64,
    frames_since_gap: u32,
    /// The length of the previous interval if that was taken for a pause, or else zero.
    pause: f64,
}

impl FrameRateMeter {
    /// `nominal` is the frame duration that the backend was opened with.
    pub fn new(nominal: ClockTime) -> Self {
        Self {
            period: nominal.seconds_f64(),
            measured: None,
            previous: None,
            intervals: VecDeque::new(),
            credit: 0.0,
            frames_since_gap: u32::MAX,
            pause: 0.0,
        }
    }

    /// Takes the next frame's running time. Gives the frame rate to budget it with, or `None` for that of
    /// the caps.
    pub fn measure(&mut self, time: Option<ClockTime>) -> Option<(u32, u32)> {
        let times = std::mem::replace(&mut self.previous, time).zip(time);
        if let Some(interval) = times.and_then(|(previous, time)| time.checked_sub(previous))
            && !self.is_pause(interval.seconds_f64())
        {
            self.follow(interval.seconds_f64());
        }
        self.measured
    }

    /// The bits of a pause are not spent afterwards, where they would exceed the rate of a network link.
    fn is_pause(&mut self, interval: f64) -> bool {
        self.frames_since_gap = self.frames_since_gap.saturating_add(1);
        let previous_pause = std::mem::take(&mut self.pause);
        if interval <= SHORTEST_GAP.max(4.0 * self.period) {
            return false;
        }
        if std::mem::take(&mut self.frames_since_gap) > FRAMES_BETWEEN_PAUSES {
            self.pause = interval;
            return true;
        }
        // Two gaps in a row are a low frame rate, so the first was no pause after all.
        self.credit += previous_pause.min(interval);
        false
    }

    fn follow(&mut self, interval: f64) {
        let mean = self.update_mean(interval);
        // Frames that all have one timestamp say nothing of their rate.
        if mean == 0.0 {
            return;
        }
        let window = WINDOW.max(2.0 * mean);
        self.credit = (self.credit * (-interval / MEMORY).exp()).clamp(-2.0 * window, window);
        let wanted = (mean * (1.0 + self.credit / window).max(0.25)).clamp(PERIODS.0, PERIODS.1);
        if (wanted / self.period - 1.0).abs() > TOLERANCE {
            self.period = wanted;
            self.measured = Some(((1000.0 / wanted).round() as u32, 1000));
        }
        self.credit += interval - self.period;
    }

    fn update_mean(&mut self, interval: f64) -> f64 {
        self.intervals.push_front(interval);
        let mut span = 0.0;
        let is_recent = |&&interval: &&f64| {
            span += interval;
            span <= WINDOW
        };
        let recent = self.intervals.iter().take_while(is_recent).count();
        self.intervals.truncate(recent.clamp(1, MAX_INTERVALS));
        let mean = self.intervals.iter().sum::<f64>() / self.intervals.len() as f64;

        // A steady run at quite another rate is a change of rate, and the intervals before it are void.
        let is_alike = |&&other: &&f64| (other - interval).abs() <= 0.2 * interval;
        let run = self.intervals.iter().take_while(is_alike).count();
        let is_steady = run >= 3 && run as f64 * interval >= 0.1;
        if is_steady && !(0.7 * mean..1.4 * mean).contains(&interval) {
            self.intervals.truncate(run);
            return interval;
        }
        mean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The period that each frame is given, with caps of 30 frames a second.
    fn periods(intervals: &[f64]) -> Vec<f64> {
        let mut meter = FrameRateMeter::new(ClockTime::SECOND / 30);
        let mut now = 100.0;
        meter.measure(Some(ClockTime::from_seconds_f64(now)));
        let period = |interval: &f64| {
            now += interval;
            let rate = meter.measure(Some(ClockTime::from_seconds_f64(now)));
            let (frames, seconds) = rate.unwrap_or((30, 1));
            f64::from(seconds) / f64::from(frames)
        };
        intervals.iter().map(period).collect()
    }

    #[test]
    fn right_caps_are_left_alone() {
        for (name, intervals) in [
            ("milliseconds", [0.033, 0.034, 0.033].repeat(3000)),
            ("29.97", vec![1.001 / 30.0; 9000]),
            ("no advance", vec![0.0; 500]),
            ("a pause", [&[0.0333; 99][..], &[5.0]].concat().repeat(3)),
            (
                "a jump back",
                [&[0.0333; 99][..], &[-3.0]].concat().repeat(3),
            ),
        ] {
            let periods = periods(&intervals);
            assert!(periods.iter().all(|&it| it == 1.0 / 30.0), "{name}");
        }
    }

    #[test]
    fn the_pictures_are_given_the_time_that_passes() {
        let mut random = fastrand::Rng::with_seed(1);
        let switching = [vec![1.0 / 60.0; 120], vec![0.5; 4]].concat();
        for (name, intervals) in [
            ("240", vec![1.0 / 240.0; 500]),
            ("28", vec![1.0 / 28.0; 280]),
            ("slides", vec![5.0; 40]),
            ("bursts", [0.001, 0.001, 0.498].repeat(40)),
            ("pairs", [0.0, 0.04].repeat(200)),
            ("switching", switching.repeat(5)),
            ("random", (0..400).map(|_| 0.1 * random.f64()).collect()),
        ] {
            let share = periods(&intervals).iter().sum::<f64>() / intervals.iter().sum::<f64>();
            assert!((share - 1.0).abs() < 0.05, "{name}: {share}");
        }
    }
}
