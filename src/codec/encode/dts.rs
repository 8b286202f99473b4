//! Decoding timestamps, from the presentation timestamps of the input.
//!
//! Packet `k` in decoding order gets the PTS of input frame `k - reorder` as its DTS. With a reorder
//! depth of 1, frames shown at 0, 40 and 80 ms and coded as I, P, B get a DTS just before 0, then 0 and
//! 40. Such a DTS rises and never exceeds the packet's own PTS, even at a variable frame rate.
//! Subtracting a nominal duration would not guarantee that.

use std::collections::VecDeque;

use gst::ClockTime;

#[derive(Debug, Default)]
pub struct DtsGenerator {
    upcoming: VecDeque<Option<ClockTime>>,
    /// How many of the first `reorder` packets, which have no earlier PTS to take, are still to come.
    early_packets: u64,
    frame_duration: ClockTime,
    last: Option<ClockTime>,
}

impl DtsGenerator {
    /// Starts over for a new encoder, after all packets of the previous one have come out.
    pub fn start(&mut self, reorder: u32, frame_duration: ClockTime) {
        self.upcoming.clear();
        self.early_packets = reorder.into();
        self.frame_duration = frame_duration;
    }

    /// Notes the next input, in display order.
    pub fn push(&mut self, pts: Option<ClockTime>) {
        self.upcoming.push_back(pts);
    }

    /// The DTS of the next packet in decoding order, whose PTS is given.
    pub fn next_dts(&mut self, pts: Option<ClockTime>) -> Option<ClockTime> {
        let dts = if self.early_packets == 0 {
            self.upcoming.pop_front().flatten()
        } else {
            let first = self.upcoming.front().copied().flatten();
            let dts = first.map(|first| self.before(first));
            self.early_packets -= 1;
            dts
        };
        // The DTS must not exceed the PTS even if the input's timestamps go backwards.
        self.last = dts.zip(pts).map(|(dts, pts)| dts.min(pts));
        self.last
    }

    /// The DTS of an early packet. These are spaced evenly between the last DTS and the `first` PTS.
    fn before(&self, first: ClockTime) -> ClockTime {
        let floor = self.last.filter(|&last| last < first).unwrap_or_default();
        let step = self
            .frame_duration
            .min((first - floor) / (self.early_packets + 1));
        first - step * self.early_packets
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The decoding order of `count` pictures in groups of `bframes` B-frames and their anchor.
    fn decoding_order(count: usize, bframes: usize) -> Vec<usize> {
        let rest: Vec<_> = (1..count).collect();
        let groups = rest
            .chunks(bframes + 1)
            .flat_map(|group| group.iter().rev());
        std::iter::once(0).chain(groups.copied()).collect()
    }

    proptest! {
        #[test]
        fn dts_rises_and_never_exceeds_pts(
            runs in prop::collection::vec((0..5usize, prop::collection::vec(100..90_000_000u64, 1..20)), 1..5),
        ) {
            let mut dts = DtsGenerator::default();
            let (mut now, mut last) = (0, None);
            for (bframes, gaps) in runs {
                dts.start(bframes as u32, ClockTime::from_mseconds(40));
                let advance = |gap: &u64| {
                    now += gap;
                    Some(ClockTime::from_nseconds(now))
                };
                let times: Vec<_> = gaps.iter().map(advance).collect();
                times.iter().for_each(|&pts| dts.push(pts));
                for index in decoding_order(times.len(), bframes) {
                    let dts = dts.next_dts(times[index]);
                    prop_assert!(last < dts && dts <= times[index], "{last:?} {dts:?}");
                    last = dts;
                }
            }
        }
    }
}
