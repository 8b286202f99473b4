//! The backend that drives an installed software decoder.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use gst_video::VideoBufferFlags;
use gst_video::prelude::*;

use super::host_picture::{HostPicture, Repack};
use super::{
    CAT, Decoded, Decoder, Emit, FrameTag, Outcome, Parallel, Picture, Pixels, Unit, precedes,
};
use crate::codec::hosted::{Candidate, Hosted, HostedOutput};
use crate::codec::syntax::{
    Access, Chroma, Codec, Coding, Dependence, LeadingPicture, ParameterSetInserter, PictureHeader,
    Sequence, Structure,
};
use crate::error::{Error, Kind, Result, error};
use crate::trace::{Metrics, Stage};

const LIBAV: &str = "gstreamer1.0-libav";
const BAD: &str = "gstreamer1.0-plugins-bad";
const H264: &[Candidate] = &[
    Candidate {
        factory: "avdec_h264",
        package: LIBAV,
    },
    Candidate {
        factory: "openh264dec",
        package: BAD,
    },
];
const H265: &[Candidate] = &[
    Candidate {
        factory: "avdec_h265",
        package: LIBAV,
    },
    Candidate {
        factory: "libde265dec",
        package: BAD,
    },
];
const VP9: &[Candidate] = &[Candidate {
    factory: "vp9dec",
    package: "gstreamer1.0-plugins-good",
}];

fn candidates(codec: Codec) -> &'static [Candidate] {
    match codec {
        Codec::H264 => H264,
        Codec::H265 => H265,
        Codec::Vp9 => VP9,
    }
}

/// Fails, with the packages to install, if there is no software decoder for `codec`.
pub fn available(codec: Codec) -> Result<()> {
    let role = format!("decoder for {codec}");
    Hosted::new(&role, candidates(codec), gst::Caps::new_any()).map(drop)
}

/// A software decoder does not report the frames that it drops. A frame counts as dropped once the decoder has
/// output a later IDR picture, a later frame that is shown after it, or a frame this many places later.
const MAX_OVERTAKEN: u32 = 256;
/// With this many frames missing, the decoder is dropping everything. It is then drained, because it may keep a
/// record of each frame for ever.
const MAX_PENDING: usize = 2 * MAX_OVERTAKEN as usize;

/// No stream has more B-frames in a row than this.
const MAX_HELD: usize = 16;

/// A frame that is with the hosted decoder.
struct Submitted {
    tag: FrameTag,
    is_idr: bool,
    dependence: Dependence,
    order: Option<i32>,
    /// A decoder may drop this frame without any damage: it is not for display, a leading picture of an open
    /// GOP, or a first field whose second has not come.
    is_optional: bool,
}

/// A picture that has come out, and its place in display order.
struct Held {
    frame: u32,
    order: Option<i32>,
    picture: Picture,
}

pub struct Software {
    hosted: Hosted,
    feed: ParameterSetInserter,
    /// Identifies the reference timestamp meta that carries a frame's number through the decoder. A PTS cannot
    /// do that, since decoders reorder timestamps.
    meta_reference: gst::Caps,
    pending: VecDeque<Submitted>,
    /// B-frames come out before a picture that they refer to. They wait here until it is known whether the
    /// decoder has dropped that picture, unless the stream is live.
    held: VecDeque<Held>,
    live: bool,
    /// Every picture since the latest key frame may be a leading picture, which is shown before it.
    leading: bool,
    repack: Option<Arc<Repack>>,
    metrics: Metrics,
}

impl Software {
    pub fn new(sequence: &Sequence, live: bool, metrics: Metrics) -> Result<Self> {
        let Coding {
            codec,
            chroma,
            luma_depth,
            ..
        } = sequence.coding;
        // GStreamer's libav plugin has no format for these, and can crash on them.
        let is_deep_grey = codec == Codec::H265 && chroma == Chroma::Mono && luma_depth > 8;
        if is_deep_grey || ![8, 10, 12].contains(&luma_depth) {
            return Err(error!(
                Unsupported,
                "no software decoder takes {}. Convert it to 4:2:0 with 8 or 10 bits",
                sequence.coding
            ));
        }
        let mut candidates = candidates(codec);
        let b_frames = codec == Codec::H264 && sequence.reorder_delay(true) > 0;
        if sequence.interlaced || luma_depth > 8 || chroma != Chroma::Yuv420 || b_frames {
            // Only libav decodes these. OpenH264 takes B-frames, and gets them wrong.
            candidates = &candidates[..1];
        }
        let role = format!("decoder for {}", sequence.coding);
        let mut hosted = Hosted::new(
            &role,
            candidates,
            gst::Caps::new_empty_simple("video/x-raw"),
        )?;
        if live && hosted.element().has_property("thread-type") {
            // Frame threading adds one frame of latency for each thread.
            hosted
                .element()
                .set_property_from_str("thread-type", "slice");
        }
        if sequence.reorder_delay(live) < sequence.reorder
            && hosted.element().has_property("std-compliance")
        {
            // Otherwise it holds back as many frames as the stream's level would allow.
            hosted
                .element()
                .set_property_from_str("std-compliance", "normal");
        }
        let caps = gst::Caps::builder(codec.media_type())
            .field_if("stream-format", "byte-stream", codec.nal().is_some())
            .field_if("alignment", "au", codec.nal().is_some())
            .field_if("profile", "high", hosted.name() == "openh264dec");
        gst::debug!(
            CAT,
            "{}: opening {} for {}, live: {live}, reordering by {} frames",
            metrics.name(),
            hosted.name(),
            sequence.coding,
            sequence.reorder_delay(live)
        );
        hosted.set_caps(&caps.build())?;
        Ok(Self {
            hosted,
            feed: ParameterSetInserter::default(),
            meta_reference: gst::Caps::new_empty_simple("timestamp/x-nvcodec-frame"),
            pending: VecDeque::new(),
            held: VecDeque::new(),
            live,
            leading: false,
            repack: None,
            metrics,
        })
    }

    fn note_submitted(&mut self, frame: u32, header: &PictureHeader) {
        self.leading =
            header.access.is_key() || (self.leading && header.leading != LeadingPicture::Never);
        self.pending.push_back(Submitted {
            is_idr: header.access == Access::Idr,
            dependence: header.dependence,
            order: header.order,
            is_optional: !header.shown
                || (self.leading && header.leading == LeadingPicture::Open)
                || header.structure == Structure::FirstField,
            tag: FrameTag {
                frame,
                sequence: Arc::clone(&header.sequence),
            },
        });
    }

    fn collect(&mut self, emit: Emit) -> Result<()> {
        while let Some(output) = self.hosted.pull() {
            let Some(submitted) = self.take_submitted(&output.buffer) else {
                continue;
            };
            let lacks_reference = self.lacks_reference(&submitted);
            let Submitted {
                tag, is_idr, order, ..
            } = submitted;
            let horizon = (tag.frame).wrapping_sub(if is_idr { 0 } else { MAX_OVERTAKEN });
            let overtaken = |old: &Submitted| precedes(old.tag.frame, horizon);
            while self.pending.front().is_some_and(overtaken) {
                self.give_up(0, emit)?;
            }
            // While such a frame is pending, the base class may hand its timestamp to a later one.
            let is_passed = |old: &Submitted| {
                precedes(old.tag.frame, tag.frame) && is_shown_before(old.order, order)
            };
            while let Some(place) = self.pending.iter().position(is_passed) {
                self.give_up(place, emit)?;
            }
            let mut picture = self.picture(output, &tag.sequence)?;
            if lacks_reference {
                picture.damage = Some(missing_reference(&self.hosted));
            }
            let frame = tag.frame;
            self.held.push_back(Held {
                frame,
                order,
                picture,
            });
            self.emit_held(emit)?;
        }
        Ok(())
    }

    /// Emits the pictures that wait for no reference frame.
    fn emit_held(&mut self, emit: Emit) -> Result<()> {
        let may_hold = !self.live && self.held.len() <= MAX_HELD;
        let waits = |held: &Held| {
            self.pending
                .iter()
                .any(|old| old.is_needed_by(held.frame) && is_shown_before(held.order, old.order))
        };
        let is_due = |held: &Held| !may_hold || held.picture.damage.is_some() || !waits(held);
        while self.held.front().is_some_and(is_due)
            && let Some(Held { frame, picture, .. }) = self.held.pop_front()
        {
            let outcome = Outcome::Picture(picture);
            emit(Decoded { frame, outcome })?;
        }
        Ok(())
    }

    /// Whether a reference frame should have come out before `picture` and has not. That shows a dropped
    /// frame long before the frame is given up.
    fn lacks_reference(&mut self, picture: &Submitted) -> bool {
        let in_order = picture.tag.sequence.reorder == 0;
        let mut lacks_one = false;
        for old in &mut self.pending {
            let is_overdue = in_order || is_shown_before(old.order, picture.order);
            if is_overdue && old.is_needed_by(picture.tag.frame) {
                lacks_one = true;
                flag_dependants(&mut self.held, old, &self.hosted);
                // From a reference picture on, the element itself follows the damage.
                old.dependence.reference = !picture.dependence.reference;
            }
        }
        lacks_one && picture.dependence.recovery != Some(0)
    }

    fn take_submitted(&mut self, buffer: &gst::Buffer) -> Option<Submitted> {
        let mut metas = buffer.iter_meta::<gst::ReferenceTimestampMeta>();
        let frame = metas
            .find(|meta| meta.reference() == &self.meta_reference)?
            .timestamp()
            .nseconds();
        let index = self
            .pending
            .iter()
            .position(|submitted| u64::from(submitted.tag.frame) == frame)?;
        self.pending.remove(index)
    }

    /// Takes the frame at this place of `pending` to have been dropped.
    fn give_up(&mut self, place: usize, emit: Emit) -> Result<()> {
        let Some(dropped) = self.pending.remove(place) else {
            return Ok(());
        };
        flag_dependants(&mut self.held, &dropped, &self.hosted);
        self.emit_held(emit)?;
        let outcome = match dropped.is_optional {
            true => Outcome::Nothing,
            false => Outcome::Lost(error!(Corrupt, "{} gave no picture", self.hosted.name())),
        };
        let frame = dropped.tag.frame;
        emit(Decoded { frame, outcome })
    }

    fn picture(&mut self, output: HostedOutput, sequence: &Arc<Sequence>) -> Result<Picture> {
        let repack = match self.repack.take() {
            Some(repack) if repack.caps == output.caps && repack.sequence == *sequence => repack,
            _ => Arc::new(Repack::new(output.caps, Arc::clone(sequence))?),
        };
        self.repack = Some(Arc::clone(&repack));
        let buffer = output.buffer;
        let mut fields = buffer.video_flags()
            & (VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF | VideoBufferFlags::RFF);
        if repack.interleaved {
            fields |= VideoBufferFlags::INTERLACED;
        }
        Ok(Picture {
            fields,
            damage: (buffer.flags().contains(gst::BufferFlags::CORRUPTED))
                .then(|| error!(Corrupt, "{} found errors in it", self.hosted.name())),
            second_field: None,
            pixels: Pixels::Host(HostPicture { buffer, repack }),
        })
    }
}

impl Submitted {
    /// Whether a frame may be predicted from this one.
    fn is_needed_by(&self, frame: u32) -> bool {
        precedes(self.tag.frame, frame) && self.dependence.reference && !self.is_optional
    }
}

fn missing_reference(decoder: &Hosted) -> Error {
    let name = decoder.name();
    error!(
        Corrupt,
        "{name} gave no picture for an earlier reference frame"
    )
}

/// By picture order counts. It is false if either is unknown.
fn is_shown_before(order: Option<i32>, other: Option<i32>) -> bool {
    order.zip(other).is_some_and(|(own, other)| own < other)
}

fn flag_dependants(held: &mut VecDeque<Held>, dropped: &Submitted, decoder: &Hosted) {
    for held in held.iter_mut().filter(|it| dropped.is_needed_by(it.frame)) {
        held.picture.damage = Some(missing_reference(decoder));
    }
}

impl Decoder for Software {
    fn decode(&mut self, Unit { frame, coded, .. }: Unit, emit: Emit) -> Result<()> {
        let Some(coded) = coded else {
            return emit(Decoded {
                frame,
                outcome: Outcome::Nothing,
            });
        };
        let mut buffer = gst::Buffer::from_mut_slice(self.feed.packet(&coded).into_owned());
        let number = gst::ClockTime::from_nseconds(frame.into());
        gst::ReferenceTimestampMeta::add(buffer.make_mut(), &self.meta_reference, number, None);
        let span = self.metrics.span(Stage::Decode, frame.into());
        let pushed = self.hosted.push(buffer);
        drop(span);
        match pushed {
            Err(error) if error.kind() != Kind::Corrupt => return Err(error),
            Err(refusal) => emit(Decoded {
                frame,
                outcome: Outcome::Lost(refusal),
            })?,
            Ok(()) if coded.header.structure == Structure::SecondField => {
                if let Some(first) = self.pending.back_mut() {
                    first.is_optional &=
                        self.leading && coded.header.leading == LeadingPicture::Open;
                }
                emit(Decoded {
                    frame,
                    outcome: Outcome::Nothing,
                })?;
            }
            // libvpx gives nothing for a hidden frame.
            Ok(()) if !coded.header.shown && !coded.frames.is_empty() => emit(Decoded {
                frame,
                outcome: Outcome::Nothing,
            })?,
            Ok(()) => self.note_submitted(frame, &coded.header),
        }
        self.collect(emit)?;
        if self.pending.len() >= MAX_PENDING {
            self.drain(emit)?;
        }
        Ok(())
    }

    fn emit_delayed(&mut self, _emit: Emit) -> Result<bool> {
        Ok(false)
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        self.feed = ParameterSetInserter::default();
        match self.hosted.drain() {
            Err(error) if error.kind() != Kind::Corrupt => return Err(error),
            _ => self.collect(emit)?,
        }
        while !self.pending.is_empty() {
            self.give_up(0, emit)?;
        }
        self.emit_held(emit)
    }

    fn flush(&mut self) {
        self.feed = ParameterSetInserter::default();
        self.pending.clear();
        self.held.clear();
        self.hosted.flush();
    }

    fn parallel(&self) -> Option<Parallel> {
        None
    }
}
