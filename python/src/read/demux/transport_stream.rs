//! The access units of a transport stream's first video stream (ITU-T H.222.0).
//!
//! `tsdemux` is made for playing, and does not suit an index. It derives timestamps from the program clock, which
//! shuffles them where frames are over half a second apart, and it drops the pictures at a lost packet.

use std::collections::VecDeque;
use std::fs::File;

use gst::ClockTime;
use gstnvcodec::python::{Cut, Framer, NalCodec, is_slice_of, split_byte_stream};
use mpeg2ts_reader::StreamType;
use mpeg2ts_reader::packet::{ContinuityCounter, Packet, Pid};
use mpeg2ts_reader::pes::{PesContents, PesHeader, PtsDts, Timestamp};

use super::transport_packets::TransportPackets;
use super::{NO_VIDEO, unsupported};
use crate::error::{Result, failed};
use crate::interrupt::Check;

/// After this many nanoseconds, timestamps begin at zero again.
const WRAP: u64 = nanoseconds(1 << 33);

const fn nanoseconds(ticks: u64) -> u64 {
    ticks * ClockTime::SECOND.nseconds() / Timestamp::TIMEBASE
}

pub struct TransportStream {
    packets: TransportPackets,
    pid: Pid,
    codec: NalCodec,
    caps: gst::Caps,
    framer: Framer,
    pending: Pending,
    /// The access unit that was given out last.
    latest: Option<gst::Buffer>,
}

/// The bytes of the video that have been read and not yet given out.
#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    /// How many of them are known to belong to the next access unit.
    framed: usize,
    /// How many bytes came before them. Places in `starts` and `losses` count those too.
    given: usize,
    starts: VecDeque<PesStart>,
    losses: VecDeque<usize>,
    /// The counter and the payload of the last packet.
    last: Option<(ContinuityCounter, Vec<u8>)>,
    /// That packet [`is_full`], so more of its PES packet is to be expected.
    is_unfinished: bool,
    last_pts: Option<u64>,
}

/// A PES packet's timestamp belongs to the first access unit that begins in it.
struct PesStart {
    place: usize,
    pts: Option<ClockTime>,
    /// In the file.
    position: u64,
}

impl TransportStream {
    pub fn new(file: File, packet_size: usize, check: Check) -> Result<Self> {
        let mut packets = TransportPackets::new(file, packet_size);
        let (pid, kind) = (packets.find_video(check)?).ok_or_else(|| failed!("{NO_VIDEO}"))?;
        let (codec, media_type) = match kind {
            StreamType::H264 => (NalCodec::H264, "video/x-h264"),
            StreamType::H265 => (NalCodec::H265, "video/x-h265"),
            StreamType::ISO_14496_2_VISUAL => return Err(unsupported("MPEG-4 Part 2")),
            _ => return Err(unsupported("MPEG-1 or MPEG-2")),
        };
        packets.seek(0);
        Ok(Self {
            packets,
            pid,
            codec,
            caps: gst::Caps::builder(media_type)
                .field("stream-format", "byte-stream")
                .field("alignment", "au")
                .build(),
            framer: Framer::new(codec),
            pending: Pending::default(),
            latest: None,
        })
    }

    /// Goes back to an access unit that had this offset and timestamp.
    pub fn seek(&mut self, position: u64, pts: ClockTime) {
        self.packets.seek(position);
        self.framer = Framer::new(self.codec);
        self.pending = Pending {
            last_pts: Some(pts.nseconds()),
            ..Pending::default()
        };
    }

    /// The next access unit. It is flagged as corrupted if a part of it was lost.
    pub fn next(&mut self, check: Check) -> Result<Option<gst::Sample>> {
        let mut is_at_end = false;
        loop {
            let unframed = &self.pending.bytes[self.pending.framed..];
            match self.framer.cut(unframed, is_at_end) {
                Cut::More(length) => self.pending.framed += length,
                Cut::End(length) => {
                    let sample = |buffer| {
                        let segment = gst::FormattedSegment::<ClockTime>::new();
                        let sample = gst::Sample::builder().buffer(&buffer).caps(&self.caps);
                        sample.segment(&segment).build()
                    };
                    let unit = self.pending.take(self.pending.framed + length);
                    self.latest = unit.clone().or(self.latest.take());
                    return Ok(unit.map(sample));
                }
            }
            is_at_end = !self.read_packet(check)?;
        }
    }

    pub fn may_be_cut_off(&self) -> bool {
        let ends_in_slice = |unit: &gst::Buffer| {
            let bytes = unit.map_readable().ok()?;
            Some(is_slice_of(self.codec, split_byte_stream(&bytes).last()?))
        };
        self.pending.is_unfinished && self.latest.as_ref().and_then(ends_in_slice) == Some(true)
    }

    /// Adds the video's next packet to what is pending. False at the end of the file.
    fn read_packet(&mut self, check: Check) -> Result<bool> {
        let pending = &mut self.pending;
        while let Some((position, packet)) = self.packets.next(check)? {
            let Some(mut payload) = packet.payload().filter(|_| packet.pid() == self.pid) else {
                continue;
            };
            let (counter, begins_pes) = (
                packet.continuity_counter(),
                packet.payload_unit_start_indicator(),
            );
            let is_announced =
                (packet.adaptation_field()).is_some_and(|field| field.discontinuity_indicator());
            if let Some((before, earlier)) = &pending.last {
                if (*before, &earlier[..]) == (counter, payload) {
                    continue;
                }
                // Nothing is lost between two whole PES packets, as where files were joined.
                let is_within_pes = !begins_pes || pending.is_unfinished;
                if !counter.follows(*before) && !is_announced && is_within_pes {
                    pending.note_loss();
                }
            } else if !begins_pes {
                continue;
            }
            let (_, mut copy) = pending.last.take().unwrap_or((counter, Vec::new()));
            payload.clone_into(&mut copy);
            (pending.last, pending.is_unfinished) = (Some((counter, copy)), is_full(&packet));
            if begins_pes {
                payload = pending.begin_pes(position, payload);
            }
            pending.bytes.extend_from_slice(payload);
            if packet.transport_error_indicator()
                || packet.transport_scrambling_control().is_scrambled()
            {
                pending.note_loss();
            }
            return Ok(true);
        }
        if self.packets.is_cut && pending.is_unfinished {
            pending.note_loss();
        }
        Ok(false)
    }
}

/// Whether a packet has no stuffing. The last of a PES packet nearly always has some.
fn is_full(packet: &Packet) -> bool {
    let header = match packet.adaptation_field() {
        Some(field) if field.pcr().is_ok() => 12,
        Some(field) if field.random_access_indicator() => 6,
        _ => 4,
    };
    (packet.payload()).is_some_and(|payload| header + payload.len() == Packet::SIZE)
}

impl Pending {
    fn note_loss(&mut self) {
        self.losses.push_back(self.given + self.bytes.len());
    }

    /// Reads the header at the start of `payload`, and gives what follows it.
    fn begin_pes<'a>(&mut self, position: u64, payload: &'a [u8]) -> &'a [u8] {
        let Some(PesContents::Parsed(Some(contents))) =
            PesHeader::from_bytes(payload).map(|header| header.contents())
        else {
            return payload;
        };
        let pts = match contents.pts_dts() {
            Ok(PtsDts::PtsOnly(Ok(pts)) | PtsDts::Both { pts: Ok(pts), .. }) => {
                // The first is put one wrap up, so that there is room for earlier ones.
                let wrapped = nanoseconds(pts.value());
                let near = self.last_pts.unwrap_or(wrapped + WRAP);
                let wraps = (near + WRAP / 2).saturating_sub(wrapped) / WRAP;
                Some(
                    *self
                        .last_pts
                        .insert(wrapped + wraps.min(u64::MAX / WRAP / 2) * WRAP),
                )
            }
            _ => None,
        };
        self.starts.push_back(PesStart {
            place: self.given + self.bytes.len(),
            pts: pts.map(ClockTime::from_nseconds),
            position,
        });
        contents.payload()
    }

    /// The first `length` bytes, unless that is none.
    fn take(&mut self, length: usize) -> Option<gst::Buffer> {
        let rest = self.bytes.split_off(length);
        let mut buffer = gst::Buffer::from_mut_slice(std::mem::replace(&mut self.bytes, rest));
        let unit = buffer.make_mut();
        let begun = self.starts.partition_point(|it| it.place <= self.given);
        if let Some(start) = self.starts.drain(..begun).next_back() {
            unit.set_pts(start.pts);
            unit.set_offset(start.position);
        }
        (self.given, self.framed) = (self.given + length, 0);
        let lost = self.losses.partition_point(|it| *it <= self.given);
        if self.losses.drain(..lost).len() > 0 {
            unit.set_flags(gst::BufferFlags::CORRUPTED);
        }
        (length > 0).then_some(buffer)
    }
}
