//! A pipeline that reads one input into the command.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst_app::AppSink;
use gstnvcodec::command::error::{Error, Result};
use parking_lot::Mutex;

use super::{Input, Location};
use crate::output::error;

/// How long an input may keep the command waiting for its streams, or for its next frame.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long after its video a live source may add more streams. `rtpsrc` never says that it has no more.
const STREAMS_PATIENCE: Duration = Duration::from_secs(3);
const POLL: gst::ClockTime = gst::ClockTime::from_mseconds(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Video,
    Sound,
    Subtitles,
}

impl Media {
    fn of(caps: &gst::StructureRef) -> Option<Self> {
        match caps.name().split_once('/')?.0 {
            "video" | "image" => Some(Self::Video),
            "audio" => Some(Self::Sound),
            "text" | "subpicture" => Some(Self::Subtitles),
            _ => None,
        }
    }

    fn is_decoded_by(self, factory: &gst::ElementFactory) -> bool {
        use gst::ElementFactoryType as Type;
        let media = match self {
            Self::Video => Type::MEDIA_VIDEO | Type::MEDIA_IMAGE,
            Self::Sound => Type::MEDIA_AUDIO,
            Self::Subtitles => Type::MEDIA_SUBTITLE,
        };
        factory.has_type(Type::DECODER | media)
    }
}

/// A stream that `uridecodebin` has found.
#[derive(Clone)]
pub struct Stream {
    pub media: Media,
    pub caps: gst::Structure,
    id: Option<glib::GString>,
    /// `None` if it is not read.
    pub sink: Option<AppSink>,
}

/// What the pipeline's threads have found so far.
#[derive(Default)]
struct Found {
    container: Option<gst::Structure>,
    streams: Vec<Stream>,
    states_length: bool,
    is_complete: bool,
    failure: Option<glib::Error>,
}

pub struct Reader {
    pipeline: gst::Pipeline,
    name: String,
    container: Option<gst::Structure>,
    /// In the order of `uridecodebin`'s pads for each kind of media.
    pub streams: Vec<Stream>,
    pub is_live: bool,
    /// Whether the length was known before any frame had been read.
    pub states_length: bool,
}

impl Reader {
    /// Opens the input and finds its streams, of which only those of the media `decoded` are decoded, as
    /// far as `caps`. `branch` describes the elements in front of a stream's sink, each followed by `!`,
    /// or gives `None` to leave the stream unread. A reader that is not live starts paused.
    pub fn open(
        location: &Location,
        decoded: Option<(Media, &str)>,
        branch: impl Fn(Media, &gst::Caps) -> Option<String> + Send + Sync + 'static,
    ) -> Result<Self> {
        let source = gst::ElementFactory::make("uridecodebin")
            .property("uri", &location.uri)
            .build()
            .map_err(|cause| error!(MissingPlugin, "{cause}; install gst-plugins-base"))?;
        if let Some((_, caps)) = decoded {
            source.set_property_from_str("caps", caps);
        }
        if let Some(workaround) = location.workaround {
            workaround.apply(&source);
        }
        let found = Arc::new(Mutex::new(Found::default()));
        note_header(&source, found.clone());
        limit_decoding(&source, decoded.map(|it| it.0));
        link_streams(&source, found.clone(), branch);
        let mut reader = Self {
            pipeline: gst::Pipeline::new(),
            name: location.name.clone(),
            container: None,
            streams: Vec::new(),
            is_live: false,
            states_length: false,
        };
        (reader.pipeline.add(&source)).expect("the pipeline is empty");
        // A failure is posted on the bus.
        let change = reader.pipeline.set_state(gst::State::Paused);
        reader.is_live = change == Ok(gst::StateChangeSuccess::NoPreroll);
        if reader.is_live {
            reader.play();
        }
        let mut first_video = None;
        reader.wait(|| {
            let has_video = found
                .lock()
                .streams
                .iter()
                .any(|it| it.media == Media::Video);
            let since = (has_video && reader.is_live)
                .then(|| first_video.get_or_insert_with(Instant::now).elapsed());
            let is_complete = found.lock().is_complete || since > Some(STREAMS_PATIENCE);
            if !is_complete {
                std::thread::sleep(Duration::from_millis(1));
            }
            is_complete.then_some(())
        })?;
        let mut found = std::mem::take(&mut *found.lock());
        if let Some(cause) = found.failure {
            return Err(error!(
                MissingPlugin,
                "cannot read {}: {cause}", reader.name
            ));
        }
        found.streams.sort_by(|a, b| a.id.cmp(&b.id));
        (reader.container, reader.streams) = (found.container, found.streams);
        reader.states_length = found.states_length;
        Ok(reader)
    }

    /// Reads each track as upright SDR pictures in NV12, with square pixels. `longest_side` limits their
    /// size, given the size that a player shows.
    pub fn pictures(input: &Input, longest_side: fn(glam::UVec2) -> u32) -> Result<Self> {
        let adapters = input.adapters(&input.tracks[0]);
        let adapters: String = adapters.map(|name| format!("{name} ! ")).collect();
        let coded_size = shown_size(&input.tracks[0].coded.clone().into());
        let branch = move |media, caps: &gst::Caps| {
            let size = shown_size(caps).or(coded_size);
            let side = longest_side(size.unwrap_or(glam::UVec2::splat(4096))).max(2);
            (media == Media::Video).then(|| {
                format!(
                    "{adapters} rscudaconvertscale name=scale video-direction=auto add-borders=false \
                     ! video/x-raw,format=NV12,colorimetry=bt709,pixel-aspect-ratio=1/1,\
                     width=[1,{side}],height=[1,{side}] !"
                )
            })
        };
        let caps = input.decoded_caps(false);
        Self::open(&input.location, Some((Media::Video, &caps)), branch)
    }

    /// The sinks of the input's tracks. Those of other video streams, such as a thumbnail, drop all.
    pub fn track_sinks(&self, input: &Input) -> Result<Vec<AppSink>> {
        let sinks = Vec::from_iter(self.sinks(Media::Video));
        let numbers = Vec::from_iter(input.tracks.iter().map(|it| it.number));
        for (number, sink) in sinks.iter().enumerate() {
            sink.set_drop(self.is_live || !numbers.contains(&number));
        }
        let sinks = numbers.iter().map(|&number| sinks.get(number).copied());
        let sinks: Option<Vec<_>> = sinks.map(Option::<&AppSink>::cloned).collect();
        sinks.ok_or_else(|| self.lacks_frames())
    }

    pub fn sinks(&self, media: Media) -> impl Iterator<Item = &AppSink> {
        let streams = self.streams.iter().filter(move |it| it.media == media);
        streams.filter_map(|stream| stream.sink.as_ref())
    }

    /// The type of the input as a whole, such as `video/quicktime`.
    pub fn container_name(&self) -> &str {
        self.container.as_ref().map_or("", |it| it.name())
    }

    pub fn is_quicktime(&self) -> bool {
        self.container_name() == "video/quicktime"
    }

    pub fn is_matroska(&self) -> bool {
        matches!(self.container_name(), "video/x-matroska" | "video/webm")
    }

    pub fn is_avi(&self) -> bool {
        self.container_name() == "video/x-msvideo"
    }

    pub fn is_program_stream(&self) -> bool {
        self.is_mpeg() && self.container_name() == "video/mpeg"
    }

    /// Whether it is an MPEG transport or program stream.
    pub fn is_mpeg(&self) -> bool {
        let is_system = |it: &gst::Structure| it.get("systemstream") == Ok(true);
        self.container_name().starts_with("video/mpeg")
            && self.container.as_ref().is_some_and(is_system)
    }

    pub fn play(&self) {
        self.pipeline.set_state(gst::State::Playing).ok();
    }

    /// Plays, and stays playing when a seek flushes. A sink would otherwise pause to preroll, and one that does so
    /// while the pipeline is still starting may never be told to go on.
    pub fn play_through_seeks(&self) {
        let patience = gst::ClockTime::try_from(PATIENCE).ok();
        self.pipeline.state(patience).0.ok();
        for sink in self.streams.iter().filter_map(|it| it.sink.as_ref()) {
            sink.set_property("async", false);
        }
        self.play();
        self.pipeline.state(patience).0.ok();
    }

    /// The frame at which a paused reader stands. `None` at the end of the stream.
    pub fn current(&self, sink: &AppSink) -> Result<Option<gst::Sample>> {
        self.pull(sink, |sink| sink.try_pull_preroll(POLL))
    }

    /// The next frame or piece of sound of a playing reader. `None` at the end of the stream.
    pub fn next(&self, sink: &AppSink) -> Result<Option<gst::Sample>> {
        self.pull(sink, |sink| sink.try_pull_sample(POLL))
    }

    pub fn lacks_frames(&self) -> Error {
        error!(
            Corrupt,
            "{} has no picture that can be decoded; it may be damaged or cut off", self.name
        )
    }

    fn pull(
        &self,
        sink: &AppSink,
        pull: fn(&AppSink) -> Option<gst::Sample>,
    ) -> Result<Option<gst::Sample>> {
        // The pad is marked only once a sink has finished with EOS, which a paused one does not.
        let pad = sink.static_pad("sink").expect("a sink has one");
        self.wait(|| {
            let has_ended = sink.is_eos() || pad.pad_flags().contains(gst::PadFlags::EOS);
            let sample = pull(sink);
            (has_ended || sample.is_some()).then_some(sample)
        })
    }

    /// Calls `attempt`, which may block briefly, until it succeeds or the pipeline fails.
    fn wait<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        let (bus, started) = (self.pipeline.bus().expect("it has one"), Instant::now());
        let name = &self.name;
        while started.elapsed() < PATIENCE {
            if let Some(result) = attempt() {
                return Ok(result);
            }
            if let Some(message) = bus.pop_filtered(&[gst::MessageType::Error])
                && let gst::MessageView::Error(failure) = message.view()
            {
                return Err(unreadable(name, &failure.error()));
            }
        }
        let seconds = PATIENCE.as_secs();
        Err(error!(
            Unavailable,
            "{name} has sent nothing for {seconds} s; check that it is running and can be reached"
        ))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.pipeline.set_state(gst::State::Null).ok();
    }
}

fn unreadable(name: &str, cause: &glib::Error) -> Error {
    let remedy = if cause.matches(gst::CoreError::MissingPlugin) {
        "Install the GStreamer plugin for it, or check its name"
    } else if cause.matches(gst::StreamError::Demux) {
        "It is damaged or cut off"
    } else if cause.is::<gst::StreamError>() {
        "It is not a video or a picture, or it is damaged or cut off"
    } else {
        "Check its name, and that nothing else is using it"
    };
    let cause = cause.message().trim_end_matches('.');
    error!(Corrupt, "cannot read {name}: {cause}. {remedy}")
}

/// The first pad that `uridecodebin` looks at has the whole input, and the second is the demuxer's first.
fn note_header(source: &gst::Element, found: Arc<Mutex<Found>>) {
    let pads = AtomicUsize::new(0);
    source.connect("autoplug-continue", false, move |values| {
        let pad: gst::Pad = values[1].get().expect("the signal has a pad");
        let caps: gst::Caps = values[2].get().expect("the signal has caps");
        match pads.fetch_add(1, Ordering::Relaxed) {
            0 => found.lock().container = caps.structure(0).map(ToOwned::to_owned),
            1 => found.lock().states_length = pad.query_duration::<gst::ClockTime>().is_some(),
            _ => {}
        }
        Some(true.into())
    });
}

/// Has `uridecodebin` hand out the streams that are not to be decoded as they are coded.
fn limit_decoding(source: &gst::Element, decoded: Option<Media>) {
    source.connect("autoplug-select", false, move |values| {
        let factory: gst::ElementFactory = values[3].get().expect("the signal has a factory");
        let is_unwanted = factory.has_type(gst::ElementFactoryType::DECODER)
            && !decoded.is_some_and(|media| media.is_decoded_by(&factory));
        let results = glib::Type::from_name("GstAutoplugSelectResult");
        let results = glib::EnumClass::with_type(results?)?;
        results.to_value_by_nick(if is_unwanted { "expose" } else { "try" })
    });
}

fn link_streams(
    source: &gst::Element,
    found: Arc<Mutex<Found>>,
    branch: impl Fn(Media, &gst::Caps) -> Option<String> + Send + Sync + 'static,
) {
    let complete = found.clone();
    source.connect_no_more_pads(move |_| complete.lock().is_complete = true);
    source.connect_pad_added(move |source, pad| {
        let caps = pad.current_caps().unwrap_or_else(|| pad.query_caps(None));
        let Some((structure, media)) = caps.structure(0).and_then(|it| Some((it, Media::of(it)?)))
        else {
            return;
        };
        let sink = branch(media, &caps).map(|elements| attach(source, pad, media, &elements));
        let mut found = found.lock();
        match sink.transpose() {
            Ok(sink) => found.streams.push(Stream {
                media,
                caps: structure.to_owned(),
                id: pad.stream_id(),
                sink,
            }),
            Err(cause) => found.failure = Some(cause),
        }
    });
}

fn attach(
    source: &gst::Element,
    pad: &gst::Pad,
    media: Media,
    elements: &str,
) -> Result<AppSink, glib::Error> {
    let sink =
        "appsink name=sink sync=false max-buffers=2 enable-last-sample=false wait-on-eos=false";
    let bin = gst::parse::bin_from_description_full(
        &format!("identity name=first ! {elements} {sink}"),
        false,
        None,
        gst::ParseFlags::FATAL_ERRORS,
    )?;
    let bin: gst::Bin = bin.downcast().expect("a bin was asked for");
    // An element behind a `decodebin` is not linked yet either, so the parser cannot tell where the bin begins.
    let first = bin.by_name("first").expect("it has one");
    let entry = gst::GhostPad::with_target(&first.sink_pads()[0]).expect("it is not linked");
    bin.add_pad(&entry).expect("the bin has no pads");
    let pipeline: gst::Bin = source.parent().and_downcast().expect("it is in one");
    pipeline.add(&bin).expect("the bin is new");
    let sink: AppSink = bin.by_name("sink").and_downcast().expect("it has one");
    drop_gaps(&sink);
    // The other streams must not wait for the first subtitle.
    sink.set_property("async", media != Media::Subtitles);
    // If either fails, the source posts an error when it pushes.
    bin.sync_state_with_parent().ok();
    pad.link(&entry).ok();
    Ok(sink)
}

/// A paused sink would stop at a gap, as at an empty edit in an MP4 file, and never get a frame.
fn drop_gaps(sink: &AppSink) {
    let pad = sink.static_pad("sink").expect("a sink has one");
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, info| {
        match info.event().map(|it| it.type_()) {
            // `Drop` on a sink pad makes GStreamer 1.22 log a critical.
            Some(gst::EventType::Gap) => gst::PadProbeReturn::Handled,
            _ => gst::PadProbeReturn::Ok,
        }
    });
}

/// The size of the frames with square pixels, before any rotation.
pub fn shown_size(caps: &gst::Caps) -> Option<glam::UVec2> {
    let caps = caps.structure(0)?;
    let (width, height): (i32, i32) = (caps.get("width").ok()?, caps.get("height").ok()?);
    let aspect = caps.get::<gst::Fraction>("pixel-aspect-ratio").ok();
    let aspect = (aspect.filter(|it| it.numer() > 0))
        .map_or(1.0, |it| f64::from(it.numer()) / f64::from(it.denom()));
    let width = (f64::from(width) * aspect).round().max(1.0);
    Some(glam::UVec2::new(width as u32, height as u32))
}

pub fn time_segment(sample: &gst::Sample) -> Option<&gst::FormattedSegment<gst::ClockTime>> {
    sample.segment()?.downcast_ref()
}

/// A sample's running time, which starts again at a seek.
pub fn time_of(sample: &gst::Sample) -> Option<f64> {
    let time = time_segment(sample)?.to_running_time(sample.buffer()?.pts()?)?;
    Some(time.seconds_f64())
}

/// The running time at which a sample ends. It lasts at least `period` seconds, as its own duration may be wrong.
pub fn end_of(sample: &gst::Sample, period: f64) -> Option<f64> {
    let length = sample.buffer()?.duration().unwrap_or_default();
    Some(time_of(sample)? + length.seconds_f64().max(period))
}

/// The size and the packed luma of a sample from [`Reader::pictures`].
pub fn luma_of(sample: &gst::Sample) -> Option<(glam::UVec2, Vec<u8>)> {
    use gst_video::prelude::*;
    let info = gst_video::VideoInfo::from_caps(sample.caps()?).ok()?;
    let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(sample.buffer()?, &info).ok()?;
    let rows = (frame.plane_data(0).ok()?).chunks(frame.plane_stride()[0] as usize);
    let rows = (rows.take(info.height() as usize)).map(|row| &row[..info.width() as usize]);
    let size = glam::UVec2::new(info.width(), info.height());
    Some((size, Vec::from_iter(rows).concat()))
}
