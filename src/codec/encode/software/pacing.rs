//! Chooses the frame rate for which the hosted element's bitrate is set, picture by picture.
//!
//! That is the measured one, with two corrections. x264 applies a new bitrate to the picture that leaves
//! its lookahead, so each rate waits until its own picture is due. And both elements take seconds to follow
//! a change, so the bits by which they missed are given to, or taken from, the next pictures.

use std::collections::VecDeque;

use crate::codec::encode::config::{Config, per_second};

/// A miss is made up within about this many seconds, and this many pictures.
const HORIZON: (f64, f64) = (0.7, 5.0);
/// The largest correction, as a share of the bitrate, and the steps in which it changes.
const MAX_CORRECTION: f64 = 0.5;
const CORRECTION_STEP: f64 = 0.05;
/// A miss is forgotten over this many seconds.
const MEMORY: f64 = 5.0;

#[derive(Default)]
pub struct Pacing {
    /// The measured frame rates of the pictures in the lookahead, the oldest first.
    waiting: VecDeque<Option<(u32, u32)>>,
    /// The duration and the bitrate of each picture whose packet has not come out.
    budgets: VecDeque<(f64, f64)>,
    /// The seconds' worth of bits that were not spent. It is negative if too many were.
    surplus: f64,
    frame_rate: Option<(u32, u32)>,
}

impl Pacing {
    /// `None` while the caps are right.
    pub fn frame_rate(&self) -> Option<(u32, u32)> {
        self.frame_rate
    }

    /// Notes a picture that is about to be submitted, and tells whether the frame rate has changed.
    pub fn submit(&mut self, config: &Config, lookahead: usize) -> bool {
        let duration = 1.0 / per_second(config.actual_frame_rate());
        let pending: f64 = self.budgets.iter().map(|(duration, _)| duration).sum();
        let horizon = HORIZON.0.max(HORIZON.1 * duration).max(pending);
        self.budgets
            .push_back((duration, config.average_bitrate().into()));
        let limit = MAX_CORRECTION * horizon;
        self.surplus = self.surplus.clamp(-limit, limit);

        self.waiting.push_back(config.measured_frame_rate);
        let due = match self.waiting.len() > lookahead {
            true => self.waiting.pop_front().flatten(),
            false => None,
        };
        // With a quality target, or only a peak, it is no miss to stay below the rate.
        if due.is_none() || config.rate.average.is_none() || config.has_quality_target() {
            self.surplus = 0.0;
        }
        let gain = 1.0 + (self.surplus / horizon / CORRECTION_STEP).round() * CORRECTION_STEP;
        let corrected =
            due.map(|(frames, seconds)| (frames, (f64::from(seconds) * gain).round() as u32));
        std::mem::replace(&mut self.frame_rate, corrected) != corrected
    }

    /// Notes the size of the next packet.
    pub fn collect(&mut self, bytes: usize) {
        if let Some((duration, bitrate)) = self.budgets.pop_front() {
            self.surplus *= (-duration / MEMORY).exp();
            self.surplus += duration - 8.0 * bytes as f64 / bitrate;
        }
    }
}
