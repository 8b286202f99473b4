//! The packets of a file's first video stream.

mod element;
mod mp4;
mod transport_packets;
mod transport_stream;

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::path::PathBuf;

use self::element::ElementDemuxer;
use self::mp4::{EditList, FragmentTimes};
use self::transport_stream::TransportStream;
use super::index::Packet;
use crate::error::{Error, Result, failed};
use crate::interrupt::Check;
use crate::pipeline::descriptor_path;

/// How much of a file is read to recognise its container.
const PROBED_BYTES: u64 = 64 << 10;
const NO_VIDEO: &str = "it has no video stream";

pub enum Source {
    /// The file is open only while it is read, so a data set can hold any number of readers.
    Path(PathBuf),
    Memory(File),
}

impl Source {
    pub fn copy_of(data: &[u8]) -> Result<Self> {
        // SAFETY: the name is a C string, and a descriptor that the call returns is new.
        let mut file = unsafe {
            match libc::memfd_create(c"video".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(std::io::Error::last_os_error().into()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.write_all(data)?;
        Ok(Self::Memory(file))
    }

    fn open(&self) -> Result<File> {
        match self {
            // Opening a pipe would wait for its writer.
            Self::Path(path) if !path.metadata()?.is_file() => Err(failed!(
                "it is not a regular file. Pass the path of a video file, or its bytes"
            )),
            Self::Path(path) => Ok(File::open(path)?),
            Self::Memory(file) => Ok(File::open(descriptor_path(file))?),
        }
    }
}

pub enum Demuxer {
    Element(ElementDemuxer),
    TransportStream(Box<TransportStream>),
}

impl Demuxer {
    pub fn new(source: &Source, check: Check) -> Result<Self> {
        let file = source.open()?;
        let mut start = Vec::new();
        (&file).take(PROBED_BYTES).read_to_end(&mut start)?;
        if start.is_empty() {
            return Err(failed!("it is empty"));
        }
        let found = gst_base::type_find_helper_for_data(gst::Object::NONE, &start).ok();
        let kind = found.as_ref().and_then(|(caps, _)| caps.structure(0));
        let factory = match kind.map_or("unknown data", |kind| kind.name().as_str()) {
            "video/quicktime" | "video/mj2" | "audio/x-m4a" | "application/x-3gp" => "qtdemux",
            "video/x-matroska" | "video/webm" | "audio/x-matroska" | "audio/webm" => {
                "matroskademux"
            }
            "video/mpegts" => {
                let size = kind.and_then(|kind| kind.get::<i32>("packetsize").ok());
                let stream = TransportStream::new(file, size.unwrap_or(188) as usize, check)?;
                return Ok(Self::TransportStream(Box::new(stream)));
            }
            other => {
                return Err(failed!(
                    "it holds {other}, and not MP4, MOV, MKV, WebM or TS. Convert it to one of those"
                ));
            }
        };
        ElementDemuxer::new(file, factory).map(Self::Element)
    }

    /// The next packet in decoding order, or none at the end.
    pub fn next(&mut self, check: Check) -> Result<Option<gst::Sample>> {
        match self {
            Self::Element(demuxer) => demuxer.next(check),
            Self::TransportStream(stream) => stream.next(check),
        }
    }

    /// Tries to go on from `target`, or from a key frame before it.
    pub fn seek(&mut self, target: &Packet, check: Check) -> Result<bool> {
        Ok(match self {
            Self::Element(demuxer) => {
                demuxer.next(check)?.is_some()
                    && target.stream_time.is_some_and(|time| demuxer.seek(time))
            }
            Self::TransportStream(stream) => {
                let pts = target.pts.inspect(|&pts| stream.seek(target.position, pts));
                pts.is_some()
            }
        })
    }

    /// Whether the last packet that has come may lack its end.
    pub fn may_be_cut_off(&self) -> bool {
        matches!(self, Self::TransportStream(stream) if stream.may_be_cut_off())
    }

    pub fn edits(&self) -> Option<&EditList> {
        match self {
            Self::Element(demuxer) => demuxer.edits.as_ref(),
            Self::TransportStream(_) => None,
        }
    }

    /// What corrects the packets' timestamps, if they need it.
    pub fn fragment_times(&self, check: Check) -> Result<Option<FragmentTimes>> {
        match self {
            Self::Element(demuxer) => demuxer.fragment_times(check),
            Self::TransportStream(_) => Ok(None),
        }
    }

    /// The `video-direction` that turns the frames upright. A packet must have come already.
    pub fn direction(&self) -> &'static str {
        match self {
            Self::Element(demuxer) => demuxer.direction(),
            Self::TransportStream(_) => "identity",
        }
    }
}

/// The error for a video stream in another codec than ours.
pub fn unsupported(codec: &str) -> Error {
    failed!("its video is {codec}, and not H.264, H.265, VP8 or VP9. Convert it to one of those")
}

pub fn encrypted() -> Error {
    failed!("its video is encrypted. Decrypt it first")
}
