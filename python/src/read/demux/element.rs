//! Demuxes MP4 and Matroska with GStreamer's elements.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use gst::prelude::*;

use super::mp4::{EditList, FragmentTimes, Track};
use super::{NO_VIDEO, encrypted};
use crate::error::{Error, Result, failed};
use crate::interrupt::Check;
use crate::pipeline::{Pipeline, descriptor_path};

pub struct ElementDemuxer {
    pub edits: Option<EditList>,
    pipeline: Pipeline,
    video: Arc<OnceLock<gst::Pad>>,
    track: Option<Track>,
    file: File,
}

impl ElementDemuxer {
    /// `factory` is `qtdemux` or `matroskademux`.
    pub fn new(file: File, factory: &str) -> Result<Self> {
        let pipeline = Pipeline::new(&format!(
            "filesrc name=file location={} ! {factory} name=demuxer  appsink name=sink max-buffers=64",
            descriptor_path(&file),
        ))?;
        let track = (factory == "qtdemux")
            .then(|| Track::first_video(&file))
            .flatten();
        // Where the file names a protection system, `qtdemux` only says that it finds no stream.
        if track.as_ref().is_some_and(|it| it.is_encrypted(&file)) {
            return Err(encrypted());
        }
        let (edits, mut patches) = (track.as_ref())
            .and_then(|track| EditList::of(&file, track))
            .unwrap_or_default();
        if let Some(track) = &track {
            patches.extend(track.hide_others(&file));
            patches.extend(track.lengthen_if_short(&file));
            patches.extend(FragmentTimes::patches(&file, track));
        }
        let bytes = pipeline.element::<gst::Element>("file").static_pad("src");
        let bytes = bytes.expect("a source has this pad");
        patches.into_iter().for_each(|it| it.apply_on(&bytes));
        let video = Arc::<OnceLock<gst::Pad>>::default();
        let demuxer: gst::Element = pipeline.element("demuxer");
        let sink = pipeline.element::<gst::Element>("sink").static_pad("sink");
        let sink = sink.expect("a sink has this pad");
        let (chosen, status) = (Arc::clone(&video), Arc::clone(&pipeline.status));
        demuxer.connect_pad_added(move |_, pad| {
            if pad.name().starts_with("video")
                && chosen.set(pad.clone()).is_ok()
                && let Err(cause) = pad.link(&sink)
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
        pipeline.play().map_err(|error| explain(error, &video))?;
        Ok(Self {
            edits,
            pipeline,
            video,
            track,
            file,
        })
    }

    /// The next packet in decoding order, or none at the end.
    pub fn next(&self, check: Check) -> Result<Option<gst::Sample>> {
        (self.pipeline.pull(check)).map_err(|error| explain(error, &self.video))
    }

    pub fn fragment_times(&self, check: Check) -> Result<Option<FragmentTimes>> {
        (self.track.as_ref()).map_or(Ok(None), |it| FragmentTimes::of(&self.file, it, check))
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

/// A demuxer that fails before it has found the `video` could not read the file's index or header.
fn explain(error: Error, video: &OnceLock<gst::Pad>) -> Error {
    match error {
        Error::Failed(cause) if video.get().is_none() && cause != NO_VIDEO => failed!(
            "its index is missing or damaged, as when a recording or a download is cut off. \
             Get the whole file, or repair it. The demuxer says: {cause}"
        ),
        other => other,
    }
}
