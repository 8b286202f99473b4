//! Finds out what an input holds, without decoding it.

use gst::prelude::*;
use gstnvcodec::command::error::Result;

use super::reader::{Media, Reader, Stream, time_of, time_segment};
use super::{Input, Kind, Location, Track};
use crate::output::error;

/// In frames a second. Slow-motion cameras store their frames at a lower rate.
const MAX_RATE: f64 = 2000.0;

pub fn probe(location: Location) -> Result<Input> {
    let video_only = |media, _: &gst::Caps| (media == Media::Video).then(String::new);
    let reader = Reader::open(&location, None, video_only)?;
    let of_media = |media| reader.streams.iter().filter(move |it| it.media == media);
    let videos = Vec::from_iter(of_media(Media::Video));
    // A smaller track is a thumbnail or a preview, and no camera.
    let most = videos.iter().copied().map(pixels).max();
    let cameras = (videos.iter().enumerate()).filter(|(_, it)| Some(pixels(it)) == most);
    let tracks = Vec::from_iter(cameras.map(|(number, stream)| Track {
        number: (videos.len() > 1).then_some(number),
        coded: stream.caps.clone(),
        measured_rate: None,
    }));
    if tracks.is_empty() {
        return Err(error!(
            Unsupported,
            "{} has no video, or none that GStreamer has a decoder for", location.name
        ));
    }
    let is_picture = (reader.container.as_ref()).is_some_and(|name| name.starts_with("image/"));
    let mut input = Input {
        location,
        kind: match (reader.is_live, is_picture) {
            (true, _) => Kind::Live,
            (false, true) => Kind::Still,
            (false, false) => Kind::Recording,
        },
        tracks,
        sound: of_media(Media::Sound).next().map(|it| it.caps.clone()),
        zero: 0.0,
        start: 0.0,
        end: None,
        is_seekable: false,
        still_decoder: None,
    };
    // `qtdemux` gives such sound wrong times, and now and then only its first piece. That of 1.28 reads it.
    if gst::version() < (1, 28, 0, 0)
        && reader.container.as_deref() == Some("video/quicktime")
        && let Some(pcm) = input.sound.as_ref().filter(|it| it.has_name("audio/x-raw"))
        && let Ok(rate @ 65536..) = pcm.get::<i32>("rate")
    {
        return Err(error!(
            Unsupported,
            "GStreamer misreads the {rate} Hz PCM of {}; convert it with `ffmpeg -i IN -c:v copy -c:a aac OUT`",
            input.name()
        ));
    }
    // A paused sink would pass over coded frames whose DTS lies before the segment.
    reader.play();
    for (number, sink) in reader.track_sinks(&input)?.iter().enumerate() {
        let first = reader.next(sink)?.ok_or_else(|| reader.lacks_frames())?;
        // A parser may add the depth and the rate only with the first frame.
        if let Some(caps) = first.caps().and_then(|caps| caps.structure(0)) {
            input.tracks[number].coded = caps.to_owned();
        }
        match input.kind {
            Kind::Live => {}
            Kind::Still => input.still_decoder = still_decoder(&first),
            Kind::Recording => {
                let restart = (input.tracks.len() == 1).then(|| restart(&reader, sink, &first));
                let times = restart.flatten().or(time_of(&first).map(|it| [it; 2]));
                let [first_frame, start] = times.unwrap_or_default();
                if let [track] = &mut input.tracks[..] {
                    track.measured_rate = measured_rate(&reader, sink, track);
                }
                let is_clock = |rate: &f64| *rate > MAX_RATE;
                if let Some(rate) = input.tracks[number].rate().filter(is_clock) {
                    return Err(error!(
                        Unsupported,
                        "{} claims {rate} frames a second, and GStreamer finds no times to correct that by; \
                         convert it with `ffmpeg -i IN -c copy OUT.mp4`",
                        input.name()
                    ));
                }
                // An empty edit in an MP4 file becomes the base of the segment.
                let gap = time_segment(&first)
                    .and_then(|it| it.base())
                    .unwrap_or_default();
                input.zero = input.zero.max(first_frame - gap.seconds_f64());
                input.start = input.start.max(start);
                // A bare stream has no container, and its parser can only guess at its length.
                let is_bare = reader.container.as_deref() == Some(videos[0].caps.name().as_str());
                let duration = sink.query_duration::<gst::ClockTime>();
                let duration = duration.filter(|it| !is_bare && !it.is_zero());
                input.end = duration.map(gst::ClockTime::seconds_f64);
                let mut seeking = gst::query::Seeking::new(gst::Format::Time);
                input.is_seekable =
                    input.end.is_some() && sink.query(&mut seeking) && seeking.result().0;
            }
        }
    }
    Ok(input)
}

/// If `first` is not in step with the rest: its right time, and that of the first frame that is in step.
/// `matroskademux` counts from the first frame in the file, and begins again if it then finds earlier sound,
/// as in FFmpeg's files with AAC.
fn restart(reader: &Reader, sink: &gst_app::AppSink, first: &gst::Sample) -> Option<[f64; 2]> {
    /// More than are stored ahead of the earliest B-frame.
    const FRAMES: usize = 8;
    (reader.container.as_deref()).filter(|it| ["video/x-matroska", "video/webm"].contains(it))?;
    let frames = std::iter::from_fn(|| reader.next(sink).ok().flatten()).take(FRAMES);
    let later = frames.filter(|frame| frame.segment() != first.segment());
    let times = later.filter_map(|frame| Some((time_of(&frame)?, frame.buffer()?.pts()?)));
    let (start, pts) = times.min_by_key(|(_, pts)| *pts)?;
    let since_first = pts.saturating_sub(first.buffer()?.pts()?);
    Some([start - since_first.seconds_f64(), start])
}

/// The rate of the next frames, where the track states another by mistake. That is the rate of the encoder's
/// clock in some H.264 and H.265 headers, and in an MP4 file an average that counts gaps and hidden frames.
fn measured_rate(reader: &Reader, sink: &gst_app::AppSink, track: &Track) -> Option<gst::Fraction> {
    const FRAMES: usize = 40;
    /// Beyond this, few cameras' frames and most clocks lie.
    const HIGH_RATE: f64 = 240.0;
    let stated = track.rate()?;
    let is_average = reader.container.as_deref() == Some("video/quicktime");
    if !is_average && stated <= HIGH_RATE {
        return None;
    }
    let frames = std::iter::from_fn(|| reader.next(sink).ok().flatten()).take(FRAMES);
    let mut times = Vec::from_iter(frames.filter_map(|it| Some(it.buffer()?.pts()?.nseconds())));
    times.sort_unstable();
    times.dedup();
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    steps.sort_unstable();
    let median = *steps.get(steps.len() / 2)?;
    // Times are rounded, so the steps near the median are averaged.
    steps.retain(|step| step.abs_diff(median) <= median / 4);
    let step = gst::ClockTime::from_nseconds(steps.iter().sum::<u64>() / steps.len() as u64);
    let ratio = step.seconds_f64() * stated;
    let is_clock = stated > HIGH_RATE && ratio > 2.0;
    let own = gst::Fraction::approximate_f64((1000.0 / step.seconds_f64()).round() / 1000.0);
    (is_clock || is_average && ratio < 0.98).then(|| gst_video::guess_framerate(step).or(own))?
}

fn pixels(stream: &Stream) -> i64 {
    let side = |name| i64::from(stream.caps.get::<i32>(name).unwrap_or(0));
    side("width") * side("height")
}

fn still_decoder(start: &gst::Sample) -> Option<&'static [&'static str]> {
    let bytes = start.buffer()?.map_readable().ok()?;
    // The header of a PNG has its bit depth and colour type here.
    match (
        start.caps()?.structure(0)?.name().as_str(),
        bytes.get(24..26),
    ) {
        // Only the parser reads the Exif orientation, and GStreamer 1.22 does not plug it.
        ("image/jpeg", _) => Some(&["jpegparse", "jpegdec", "videoconvert"]),
        // `pngdec` mixes up the channels of 16-bit colour.
        ("image/png", Some([16, 2 | 6])) => Some(&["gdkpixbufdec", "videoconvert"]),
        _ => None,
    }
}
