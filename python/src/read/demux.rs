//! The packets of a file's first video stream.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use gst::prelude::*;

use super::edit_list::EditList;
use crate::error::{Result, failed};
use crate::interrupt::Check;
use crate::pipeline::{Pipeline, descriptor_path};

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

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Mp4,
    Matroska,
    TransportStream,
}

impl Container {
    fn of(file: &File) -> Result<Self> {
        let mut start = Vec::new();
        file.take(PROBED_BYTES).read_to_end(&mut start)?;
        if start.is_empty() {
            return Err(failed!("it is empty"));
        }
        let found = gst_base::type_find_helper_for_data(gst::Object::NONE, &start).ok();
        let kind = found.as_ref().and_then(|(caps, _)| caps.structure(0));
        match kind.map_or("unknown data", |kind| kind.name().as_str()) {
            "video/quicktime" | "video/mj2" | "audio/x-m4a" | "application/x-3gp" => Ok(Self::Mp4),
            "video/x-matroska" | "video/webm" | "audio/x-matroska" | "audio/webm" => {
                Ok(Self::Matroska)
            }
            "video/mpegts" => Ok(Self::TransportStream),
            other => Err(failed!(
                "it holds {other}, and not MP4, MOV, MKV, WebM or TS. Convert it to one of those"
            )),
        }
    }

    fn demuxer(self) -> &'static str {
        match self {
            Self::Mp4 => "qtdemux",
            Self::Matroska => "matroskademux",
            Self::TransportStream => "tsdemux",
        }
    }
}

pub struct Demuxer {
    pub container: Container,
    pub edits: Option<EditList>,
    pipeline: Pipeline,
    video: Arc<OnceLock<gst::Pad>>,
    _file: File,
}

impl Demuxer {
    pub fn new(source: &Source) -> Result<Self> {
        let file = source.open()?;
        let container = Container::of(&file)?;
        let pipeline = Pipeline::new(&format!(
            "filesrc name=file location={} ! {} name=demuxer  appsink name=sink max-buffers=64",
            descriptor_path(&file),
            container.demuxer()
        ))?;
        let edits = (container == Container::Mp4)
            .then(|| EditList::of(&file))
            .flatten();
        let bytes = pipeline.element::<gst::Element>("file").static_pad("src");
        if let Some((edits, bytes)) = edits.as_ref().zip(bytes) {
            edits.lengthen_on(&bytes);
        }
        let video = Arc::<OnceLock<gst::Pad>>::default();
        let demuxer: gst::Element = pipeline.element("demuxer");
        let sink: gst::Element = pipeline.element("sink");
        let (chosen, status) = (Arc::clone(&video), Arc::clone(&pipeline.status));
        demuxer.connect_pad_added(move |_, pad| {
            if pad.name().starts_with("video")
                && chosen.set(pad.clone()).is_ok()
                && let Err(cause) = link(container, pad, &sink)
            {
                status.fail(format!("its video stream cannot be read: {cause}"));
            }
        });
        let (chosen, status) = (Arc::clone(&video), Arc::clone(&pipeline.status));
        demuxer.connect_no_more_pads(move |_| {
            if chosen.get().is_none() {
                status.fail(NO_VIDEO.into());
            }
        });
        pipeline.play()?;
        Ok(Self {
            container,
            edits,
            pipeline,
            video,
            _file: file,
        })
    }

    /// The next packet in decoding order, or none at the end.
    pub fn next(&self, check: Check) -> Result<Option<gst::Sample>> {
        self.pipeline.pull(check)
    }

    /// Asks to go on from a key frame at or before this stream time. A packet must have come already.
    pub fn seek(&self, time: gst::ClockTime) -> bool {
        let flags = gst::SeekFlags::FLUSH | gst::SeekFlags::KEY_UNIT | gst::SeekFlags::SNAP_BEFORE;
        self.pipeline.bin.seek_simple(flags, time).is_ok()
    }

    /// The `video-direction` that turns the frames upright. A packet must have come already.
    pub fn direction(&self) -> &'static str {
        let tags =
            (0..).map_while(|index| self.video.get()?.sticky_event::<gst::event::Tag>(index));
        let tag = (tags.filter_map(|event| event.tag().get::<gst::tags::ImageOrientation>()))
            .map(|tag| tag.get().to_owned())
            .last();
        match tag.as_deref() {
            Some("rotate-90") => "90r",
            Some("rotate-180") => "180",
            Some("rotate-270") => "90l",
            Some("flip-rotate-0") => "horiz",
            Some("flip-rotate-90") => "ur-ll",
            Some("flip-rotate-180") => "vert",
            Some("flip-rotate-270") => "ul-lr",
            _ => "identity",
        }
    }
}

/// Only a transport stream needs a parser, since its packets need not be whole pictures.
fn link(
    container: Container,
    pad: &gst::Pad,
    sink: &gst::Element,
) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
    let media_type = caps.structure(0).map_or("", |it| it.name().as_str());
    let parser = match (container, media_type) {
        (Container::TransportStream, "video/x-h264") => Some("h264parse"),
        (Container::TransportStream, "video/x-h265") => Some("h265parse"),
        _ => None,
    };
    let mut next = sink.clone();
    if let Some(parser) = parser {
        let bin = sink.parent().and_downcast::<gst::Bin>();
        next = gst::ElementFactory::make(parser).build()?;
        bin.ok_or("the pipeline has ended")?.add(&next)?;
        let pictures = gst::Caps::builder(media_type)
            .field("stream-format", "byte-stream")
            .field("alignment", "au");
        sink.set_property("caps", pictures.build());
        next.link(sink)?;
        next.sync_state_with_parent()?;
    }
    pad.link(&next.static_pad("sink").ok_or("no sink pad")?)?;
    Ok(())
}
