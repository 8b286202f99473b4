//! The packets of 188 bytes in a transport stream, and the tables that say which of them hold video.

use std::fs::File;
use std::os::unix::fs::FileExt;

use mpeg2ts_reader::demultiplex::{
    Demultiplex, DemuxContext, FilterChangeset, FilterRequest, NullPacketFilter, PatPacketFilter,
    PmtPacketFilter,
};
use mpeg2ts_reader::packet::{Packet, Pid};
use mpeg2ts_reader::{StreamType, packet_filter_switch};

use crate::error::Result;
use crate::interrupt::Check;

const READ_BYTES: usize = 64 << 10;
const VIDEO_TYPES: [StreamType; 5] = [
    StreamType::H264,
    StreamType::H265,
    StreamType::ISO_11172_VIDEO,
    StreamType::H262,
    StreamType::ISO_14496_2_VISUAL,
];

pub struct TransportPackets {
    file: File,
    /// From one packet to the next. Blu-ray and error correction add bytes between them.
    stride: usize,
    /// The part of the file that has been read last, and where that begins.
    window: Vec<u8>,
    window_start: u64,
    position: u64,
    /// A packet ends just before `position`.
    is_in_step: bool,
    /// The file has ended within a packet.
    pub is_cut: bool,
}

impl TransportPackets {
    pub fn new(file: File, stride: usize) -> Self {
        Self {
            file,
            stride,
            window: Vec::new(),
            window_start: 0,
            position: 0,
            is_in_step: false,
            is_cut: false,
        }
    }

    /// Goes on from the first packet at or after this byte of the file.
    pub fn seek(&mut self, position: u64) {
        self.window.clear();
        (self.window_start, self.position) = (position, position);
        (self.is_in_step, self.is_cut) = (false, false);
    }

    /// The next packet, and where it is in the file. Bytes that belong to none are passed over.
    pub fn next(&mut self, check: Check) -> Result<Option<(u64, Packet<'_>)>> {
        loop {
            if self.position + self.stride as u64 >= self.window_start + self.window.len() as u64 {
                check()?;
                self.window.resize(READ_BYTES, 0);
                let length = self.file.read_at(&mut self.window, self.position)?;
                self.window.truncate(length);
                self.window_start = self.position;
            }
            let (position, at) = (self.position, (self.position - self.window_start) as usize);
            let is_sync = |at| self.window.get(at).map(|&it| Packet::is_sync_byte(it));
            let is_packet = is_sync(at) == Some(true)
                && (self.is_in_step || is_sync(at + self.stride) != Some(false));
            if at + Packet::SIZE > self.window.len() {
                self.is_cut = is_packet;
                return Ok(None);
            }
            self.is_in_step = is_packet;
            self.position += if is_packet { self.stride as u64 } else { 1 };
            if is_packet {
                let packet = Packet::new(&self.window[at..at + Packet::SIZE]);
                return Ok(Some((position, packet)));
            }
        }
    }

    /// Reads on until a program map table lists a video stream.
    pub fn find_video(&mut self, check: Check) -> Result<Option<(Pid, StreamType)>> {
        let mut tables = Tables::default();
        let mut demultiplex = Demultiplex::new(&mut tables);
        while tables.video.is_none()
            && let Some((_, packet)) = self.next(check)?
        {
            demultiplex.push(&mut tables, packet.buffer());
        }
        Ok(tables.video)
    }
}

packet_filter_switch! {
    Filter<Tables> {
        Pat: PatPacketFilter<Tables>,
        Pmt: PmtPacketFilter<Tables>,
        Null: NullPacketFilter<Tables>,
    }
}

#[derive(Default)]
pub struct Tables {
    changeset: FilterChangeset<Filter>,
    video: Option<(Pid, StreamType)>,
}

impl DemuxContext for Tables {
    type F = Filter;

    fn filter_changeset(&mut self) -> &mut FilterChangeset<Filter> {
        &mut self.changeset
    }

    fn construct(&mut self, request: FilterRequest) -> Filter {
        match request {
            FilterRequest::ByPid(pid) if pid == mpeg2ts_reader::psi::pat::PAT_PID => {
                return Filter::Pat(PatPacketFilter::default());
            }
            FilterRequest::Pmt {
                pid,
                program_number,
            } => return Filter::Pmt(PmtPacketFilter::new(pid, program_number)),
            FilterRequest::ByStream {
                stream_type,
                stream_info,
                ..
            } if VIDEO_TYPES.contains(&stream_type) => {
                (self.video).get_or_insert((stream_info.elementary_pid(), stream_type));
            }
            _ => {}
        }
        Filter::Null(NullPacketFilter::default())
    }
}
