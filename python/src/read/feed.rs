//! Demuxes the packets of a [`Run`], and marks them for the decoder.

use std::sync::Arc;

use gst::ClockTime;

use super::demux::Demuxer;
use super::index::{Index, Packet, digest};
use super::plan::{self, Run};
use crate::error::{Result, failed};
use crate::interrupt::Check;

/// The decoder gets this times a packet's slot as its timestamp, so a decoded frame tells which one it is.
pub const SLOT_DURATION: ClockTime = ClockTime::from_mseconds(40);

pub struct Feed {
    index: Arc<Index>,
    run: Arc<Run>,
    demuxer: Option<Demuxer>,
    next: usize,
}

impl Feed {
    pub fn new(index: Arc<Index>, run: Arc<Run>) -> Self {
        Self {
            next: run.first,
            index,
            run,
            demuxer: None,
        }
    }

    /// The next packet, or none after the run's last.
    pub fn next(&mut self, check: Check) -> Result<Option<gst::Sample>> {
        if self.next > self.run.last {
            return Ok(None);
        }
        let sample = match &mut self.demuxer {
            Some(demuxer) => demuxer.next(check)?,
            None => self.find_first(check)?,
        };
        let packet = &self.index.packets[self.next];
        let Some(sample) = sample.filter(|sample| holds(sample, packet)) else {
            return Err(failed!("it has changed since it was opened. Open it again"));
        };
        self.next += 1;

        let (mut buffer, caps) = (sample.buffer_owned(), sample.caps_owned());
        let (buffer, caps) = (buffer.as_mut().zip(caps)).expect("a packet has data and caps");
        let marked = buffer.make_mut();
        if let Some(change) = self.run.change_last.filter(|_| self.next > self.run.last) {
            let changed = change(&marked.map_readable()?);
            marked.replace_all_memory(gst::Memory::from_slice(changed));
        }
        marked.set_pts(SLOT_DURATION * packet.slot);
        marked.set_dts(None);
        marked.set_duration(SLOT_DURATION);
        marked.unset_flags(gst::BufferFlags::DISCONT | gst::BufferFlags::DECODE_ONLY);
        if self.run.slots.binary_search(&packet.slot).is_err() {
            marked.set_flags(gst::BufferFlags::DECODE_ONLY);
        }
        Ok(Some(
            gst::Sample::builder().buffer(buffer).caps(&caps).build(),
        ))
    }

    fn find_first(&mut self, check: Check) -> Result<Option<gst::Sample>> {
        if !plan::is_near(&self.index, 0, self.run.first) {
            let mut demuxer = Demuxer::new(&self.index.source, check)?;
            // Whatever goes wrong with the seek, counting from the start still finds the packet.
            if let Ok(Some(sample)) = self.seek(&mut demuxer, check) {
                self.demuxer = Some(demuxer);
                return Ok(Some(sample));
            }
        }
        let demuxer = self
            .demuxer
            .insert(Demuxer::new(&self.index.source, check)?);
        for _ in 0..self.run.first {
            demuxer.next(check)?;
        }
        demuxer.next(check)
    }

    /// The run's first packet, if a seek leads to it beyond doubt.
    fn seek(&self, demuxer: &mut Demuxer, check: Check) -> Result<Option<gst::Sample>> {
        let packets = &self.index.packets;
        let target = &packets[self.run.first];
        let is_alike = |other: &&Packet| (other.pts, other.digest) == (target.pts, target.digest);
        let is_unique = packets.iter().filter(is_alike).count() == 1;
        if !is_unique || !demuxer.seek(target, check)? {
            return Ok(None);
        }
        while let Some(sample) = demuxer.next(check)? {
            let pts = sample.buffer().and_then(|buffer| buffer.pts());
            if pts == target.pts && holds(&sample, target) {
                return Ok(Some(sample));
            }
            if pts > target.pts {
                break;
            }
        }
        Ok(None)
    }
}

fn holds(sample: &gst::Sample, packet: &Packet) -> bool {
    let data = sample.buffer().and_then(|it| it.map_readable().ok());
    sample.caps().is_some() && data.is_some_and(|data| digest(&data) == packet.digest)
}
