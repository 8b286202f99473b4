//! A track's start, rate and end, as the times of its coded frames give them.

use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};
use gst_app::AppSink;

use super::reader::{Reader, time_segment};
use super::xvid;

/// The first frames of a track, in the order in which they are stored.
pub struct Opening<'a> {
    reader: &'a Reader,
    frames: Vec<Frame>,
    has_untimed_frames: bool,
    /// The DTS of all frames that have one, also of those with no PTS.
    decoding_times: Vec<ClockTime>,
    /// Their bytes, if they are from an AVI file in which Xvid has packed B-frames.
    xvid_chunks: Vec<u8>,
}

struct Frame {
    pts: ClockTime,
    dts: Option<ClockTime>,
    duration: Option<ClockTime>,
    segment: FormattedSegment<ClockTime>,
    is_discont: bool,
}

impl Frame {
    fn of(sample: gst::Sample) -> Option<Self> {
        let buffer = sample.buffer()?;
        Some(Self {
            pts: buffer.pts()?,
            dts: buffer.dts(),
            duration: buffer.duration(),
            segment: time_segment(&sample)?.clone(),
            is_discont: buffer.flags().contains(gst::BufferFlags::DISCONT),
        })
    }
}

impl<'a> Opening<'a> {
    /// Reads on from `first`. Frames that have no time are left out.
    pub fn read(reader: &'a Reader, sink: &AppSink, first: gst::Sample) -> Self {
        const FRAMES: usize = 40;
        let is_xvid = reader.is_avi() && bytes(&first).is_some_and(|it| xvid::packs_b_frames(&it));
        let samples = std::iter::once(first).chain(rest(reader, sink));
        let (mut decoding_times, mut xvid_chunks) = (Vec::new(), Vec::new());
        let note = |it: &gst::Sample| {
            decoding_times.extend(it.buffer().and_then(|it| it.dts()));
            if is_xvid && let Some(chunk) = bytes(it) {
                xvid_chunks.extend_from_slice(&chunk);
            }
        };
        let frames = Vec::from_iter(samples.take(FRAMES).inspect(note).map(Frame::of));
        Self {
            reader,
            decoding_times,
            xvid_chunks,
            has_untimed_frames: frames.iter().any(Option::is_none),
            frames: frames.into_iter().flatten().collect(),
        }
    }

    /// Whether only some frames have a PTS, from which a decoder would guess the others wrongly.
    pub fn has_wrong_pts(&self, coded: &gst::Structure) -> bool {
        // `avidemux` takes a key frame to be shown at once, though the B-frames that follow it may come first.
        // In a program stream, any later frame may begin in the packet of another.
        self.reader.is_avi() && (self.has_untimed_frames || !self.xvid_chunks.is_empty())
            || self.reader.is_program_stream() && coded.has_name("video/mpeg")
    }

    /// How late the frames come to be, in an AVI file with B-frames from Xvid.
    pub fn encoder_delay(&self) -> Option<ClockTime> {
        let period = self.frames.first()?.duration?;
        let span = (*self.decoding_times.last()?).checked_sub(self.decoding_times[0])?;
        let chunks = ((span + period / 2).checked_div(period.nseconds())?).nseconds() + 1;
        // The parser has split the packed frames, whose second gets the DTS of the next chunk.
        let filled = self
            .decoding_times
            .chunk_by(|a, b| a.absdiff(*b) < period / 2);
        let empty = chunks.saturating_sub(filled.count() as u64);
        Some(period * xvid::delay(&self.xvid_chunks, empty)?)
    }

    /// The segment that the first frames should have had, if they have another. `matroskademux` counts from
    /// the first frame in the file, and begins again if it then finds earlier sound, as in FFmpeg's files with AAC.
    fn restart(&self) -> Option<&FormattedSegment<ClockTime>> {
        let first = &self.frames.first()?.segment;
        let segments = self.frames.iter().map(|it| &it.segment);
        let earliest = segments.min_by_key(|it| it.start())?;
        (self.reader.is_matroska() && earliest.start() < first.start()).then_some(earliest)
    }

    /// Whether an edit list hides the file's first frames. The sink has then dropped the one that is marked.
    pub fn is_edited(&self) -> bool {
        self.reader.is_quicktime() && self.frames.first().is_some_and(|it| !it.is_discont)
    }

    /// Whether a frame that an edit list hides reaches into the edit, if only by a rounded nanosecond.
    pub fn has_remnant(&self) -> bool {
        self.is_edited() && (self.frames.iter()).any(|it| Some(it.pts) < it.segment.start())
    }

    /// The time of the first frame that is shown.
    pub fn start(&self) -> Option<f64> {
        let first = self.frames.first()?;
        // B-frames may be shown before the first frame that is stored. If nothing is hidden, they lack what
        // they refer to.
        let is_shown = |it: &&Frame| self.is_edited() || it.pts >= first.pts;
        let time = |it: &Frame| (self.restart().unwrap_or(&it.segment)).to_running_time(it.pts);
        let times = self.frames.iter().filter(is_shown).filter_map(time);
        times.min().map(ClockTime::seconds_f64)
    }

    /// The timestamp at which running time begins after a [`restart`](Self::restart).
    pub fn origin(&self) -> Option<ClockTime> {
        let restart = self.restart()?;
        Some(restart.start()?.saturating_sub(restart.base()?))
    }

    /// The seconds of an empty edit before the first frame of an MP4 file, which are the base of its segment.
    pub fn gap(&self) -> f64 {
        let base = self.frames.first().and_then(|it| it.segment.base());
        base.unwrap_or_default().seconds_f64()
    }

    /// The rate of the frames, where none is `stated`, or another by mistake. That is the rate of the encoder's
    /// clock in some H.264 and H.265 headers, in an MP4 file an average that counts gaps and hidden frames, and
    /// in an AVI file one that counts the empty chunks which FFmpeg puts between the frames that it copies.
    pub fn measured_rate(&self, stated: Option<f64>) -> Option<gst::Fraction> {
        /// Beyond this, few cameras' frames and most clocks lie.
        const HIGH_RATE: f64 = 240.0;
        let mut times = match self.reader.is_avi() {
            true => Vec::from_iter(self.decoding_times.iter().map(|it| it.nseconds())),
            false => Vec::from_iter(self.frames.iter().map(|it| it.pts.nseconds())),
        };
        times.sort_unstable();
        times.dedup();
        let mut steps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        steps.sort_unstable();
        let median = *steps.get(steps.len() / 2)?;
        let is_padded = |stated| ClockTime::from_nseconds(steps[0]).seconds_f64() * stated > 1.5;
        let is_padded = self.reader.is_avi() && stated.is_some_and(is_padded);
        // Times are rounded, so the steps near the median are averaged.
        steps.retain(|step| step.abs_diff(median) <= median / 4);
        let step = ClockTime::from_nseconds(steps.iter().sum::<u64>() / steps.len() as u64);
        let usual = gst_video::guess_framerate(step);
        let is_wrong = stated.is_none_or(|stated| {
            let ratio = step.seconds_f64() * stated;
            let is_clock = stated > HIGH_RATE && ratio > 2.0;
            // A few missing frames lower an average only a little, which shows if the true rate is a usual one.
            let least = if usual.is_some() { 0.998 } else { 0.98 };
            is_clock || is_padded || self.reader.is_quicktime() && ratio < least
        });
        let own = gst::Fraction::approximate_f64((1000.0 / step.seconds_f64()).round() / 1000.0);
        usual.or(own).filter(|_| is_wrong)
    }

    /// Whether the frames say that they last much less than they do at this `rate`.
    pub fn has_short_frames(&self, rate: f64) -> bool {
        let is_short = |it: &Frame| it.duration.unwrap_or_default().seconds_f64() * rate < 0.5;
        !self.frames.is_empty() && self.frames.iter().all(is_short)
    }

    /// The time at which a file ends that is said to have this `duration`. It may seek.
    pub fn end(&self, sink: &AppSink, duration: ClockTime) -> f64 {
        let found = if self.reader.is_matroska() {
            self.matroska_end(sink, duration)
        } else if self.reader.is_mpeg() {
            self.mpeg_end(sink, duration)
        } else if self.reader.container_name() == "video/x-flv" {
            // The demuxer states the last timestamp, however late the first is.
            (self.frames.first()).and_then(|it| duration.checked_sub(it.segment.start()?))
        } else {
            None
        };
        found.unwrap_or(duration).seconds_f64()
    }

    /// If the timestamps begin late, FFmpeg states the last of them, and other muxers the length. Only in the
    /// second case are there frames beyond it.
    fn matroska_end(&self, sink: &AppSink, duration: ClockTime) -> Option<ClockTime> {
        let origin = self
            .restart()
            .unwrap_or(&self.frames.first()?.segment)
            .start()?;
        let end = duration.checked_sub(origin).filter(|_| !origin.is_zero())?;
        let mut frames = self.frames_from(sink, end)?;
        frames.all(|it| it.pts() < Some(duration)).then_some(end)
    }

    /// The demuxer's estimate is a few frames off, so the last frames are read.
    fn mpeg_end(&self, sink: &AppSink, estimate: ClockTime) -> Option<ClockTime> {
        /// An end that is further from the estimate comes from timestamps that jump.
        const REACH: ClockTime = ClockTime::SECOND;
        let first = self.frames.first()?;
        let position = first.segment.time()? + estimate.saturating_sub(REACH * 2);
        // In a program stream, only some frames have a PTS.
        let frames = self.frames_from(sink, position)?;
        let times = Vec::from_iter(frames.filter_map(|it| it.dts_or_pts()));
        let &[before, last] = times.last_chunk()?;
        let length =
            (last + last.checked_sub(before)?).checked_sub(first.dts.unwrap_or(first.pts))?;
        let end = first.segment.to_running_time(first.pts + length);
        end.filter(|it| it.absdiff(estimate) < REACH)
    }

    /// The frames from the key frame before `position` on.
    fn frames_from(
        &self,
        sink: &AppSink,
        position: ClockTime,
    ) -> Option<impl Iterator<Item = gst::Buffer>> {
        let flags = gst::SeekFlags::FLUSH | gst::SeekFlags::KEY_UNIT | gst::SeekFlags::SNAP_BEFORE;
        sink.seek_simple(flags, position).ok()?;
        Some(rest(self.reader, sink).filter_map(|it| it.buffer_owned()))
    }
}

/// The frames that come until the track ends or fails.
fn rest(reader: &Reader, sink: &AppSink) -> impl Iterator<Item = gst::Sample> {
    std::iter::from_fn(|| reader.next(sink).ok().flatten())
}

fn bytes(sample: &gst::Sample) -> Option<gst::BufferMap<'_, gst::buffer::Readable>> {
    sample.buffer()?.map_readable().ok()
}
