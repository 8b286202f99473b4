//! Finds out what an input holds, without decoding it.

use gst::prelude::*;
use gst_app::AppSink;
use gstnvcodec::command::error::Result;

use super::reader::{Media, Reader, Stream};
use super::timing::Opening;
use super::workaround::Workaround;
use super::{Input, Kind, Location, Track};
use crate::output::error;

/// In frames a second. Slow-motion cameras store their frames at a lower rate.
const MAX_RATE: f64 = 2000.0;

pub fn probe(location: Location) -> Result<Input> {
    let video_only = |media, _: &gst::Caps| (media == Media::Video).then(String::new);
    let reader = match Reader::open(&location, None, video_only) {
        Ok(reader) => reader,
        Err(failure) => return skipped_video(&location).ok_or(failure),
    };
    let of_media = |media| reader.streams.iter().filter(move |it| it.media == media);
    let videos = Vec::from_iter(of_media(Media::Video));
    // A smaller track is a thumbnail or a preview, and no camera.
    let most = videos.iter().copied().map(pixels).max();
    let cameras = (videos.iter().enumerate()).filter(|(_, it)| Some(pixels(it)) == most);
    let tracks = Vec::from_iter(cameras.map(|(number, stream)| Track {
        number,
        coded: stream.caps.clone(),
        measured_rate: None,
        has_short_frames: false,
        origin: None,
    }));
    if tracks.is_empty() {
        return skipped_video(&location).ok_or(error!(
            Unsupported,
            "{} has no video, or none that GStreamer has a decoder for", location.name
        ));
    }
    let is_picture = reader.container_name().starts_with("image/");
    let has_demuxer_per_track = tracks.len() > 1 && !reader.is_live && !reader.is_quicktime();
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
        has_remnant: false,
        end: None,
        is_mpeg: reader.is_mpeg(),
        has_demuxer_per_track,
        is_seekable: false,
        videos: videos.iter().map(|it| it.caps.clone()).collect(),
        // Each `uridecodebin` would decode every track.
        decoder: Vec::from_iter(has_demuxer_per_track.then(|| "decodebin".into())),
    };
    // `qtdemux` gives such sound wrong times, and now and then only its first piece. That of 1.28 reads it.
    if gst::version() < (1, 28, 0, 0)
        && reader.is_quicktime()
        && let Some(pcm) = input.sound.as_ref().filter(|it| it.has_name("audio/x-raw"))
        && let Ok(rate @ 65536..) = pcm.get::<i32>("rate")
    {
        return Err(error!(
            Unsupported,
            "GStreamer misreads the {rate} Hz PCM of {}; convert it with `ffmpeg -i IN -c:v copy -c:a aac OUT`",
            input.name()
        ));
    }
    let sinks = reader.track_sinks(&input)?;
    // The tracks are read in turn, and one that waits must not stop the demuxer.
    sinks[1..].iter().for_each(|sink| sink.set_max_buffers(0));
    // A paused sink would pass over coded frames whose DTS lies before the segment.
    reader.play();
    let mut opening = None;
    for (number, sink) in sinks.iter().enumerate() {
        let first = reader.next(sink)?.ok_or_else(|| reader.lacks_frames())?;
        // A parser may add the depth and the rate only with the first frame.
        if let Some(caps) = first.caps().and_then(|caps| caps.structure(0)) {
            input.tracks[number].coded = caps.to_owned();
        }
        match input.kind {
            Kind::Live => {}
            Kind::Still => {
                let elements = still_decoder(&first).unwrap_or_default();
                input.decoder = elements.iter().map(|&it| it.into()).collect();
            }
            Kind::Recording => {
                if lacks_pcr(&reader, &first)
                    && let Some(broadcast) = input.location.with(Workaround::Broadcast)
                {
                    return probe(broadcast);
                }
                let frames = Opening::read(&reader, sink, first);
                time_track(&mut input, number, &frames)?;
                if frames.has_wrong_pts(&input.tracks[number].coded) {
                    let mut retime = "videoretime drop-pts=true".to_owned();
                    if let Some(delay) = frames.encoder_delay() {
                        retime += &format!(" encoder-delay={}", delay.nseconds());
                    }
                    input.decoder = vec![retime, decoder_of(&input.tracks[number].coded).into()];
                }
                opening = Some((frames, sink));
            }
        }
        if number + 1 < sinks.len() {
            sink.set_max_buffers(1);
            sink.set_drop(true);
        }
    }
    if let Some((opening, sink)) = opening {
        // A bare stream has no container, and its parser can only guess at its length.
        let is_bare = !input.is_mpeg && videos[0].caps.has_name(reader.container_name());
        // Of a file that was written as a stream, the demuxer tells only how far it has read, and it seeks badly.
        let is_streamed = reader.is_matroska() && !reader.states_length || is_fragmented(sink);
        // Nor is the length known to a demuxer that has a workaround.
        let is_guess = is_bare || is_streamed || input.location.workaround.is_some();
        let duration = sink.query_duration::<gst::ClockTime>();
        let duration = duration.filter(|it| !is_guess && !it.is_zero());
        let mut seeking = gst::query::Seeking::new(gst::Format::Time);
        let can_seek = duration.is_some() && sink.query(&mut seeking) && seeking.result().0;
        // `mpegpsdemux` does not seek to a key frame, so the pictures after a seek may be damaged.
        input.is_seekable = can_seek && !reader.is_program_stream();
        input.end = duration.map(|it| opening.end(sink, it));
        if gst::version() < (1, 28, 0, 0)
            && opening.is_edited()
            && let Some(edited) = input.location.with(Workaround::HideDuration)
        {
            // The demuxer may then show tracks that it has skipped here.
            let (end, is_seekable) = (input.end, input.is_seekable);
            return probe(edited).map(|it| Input {
                end,
                is_seekable,
                ..it
            });
        }
        let keeping_gaps = input.location.with(Workaround::KeepGaps);
        input.location = (keeping_gaps.filter(|_| input.is_mpeg)).unwrap_or(input.location);
    }
    Ok(input)
}

/// What decodes frames by their DTS. `decodebin` would add a parser of MPEG-4 Part 2, which splits the two frames that
/// Xvid and DivX pack into one chunk, and gives both the time of a third.
fn decoder_of(coded: &gst::Structure) -> &'static str {
    match coded.get("mpegversion") == Ok(4) || matches!(coded.get("divxversion"), Ok(4 | 5)) {
        true => "avdec_mpeg4",
        false => "decodebin",
    }
}

/// The input, if it seemed to have no video only because `qtdemux` took a short track for a preview.
fn skipped_video(location: &Location) -> Option<Input> {
    probe(location.with(Workaround::HideDuration)?).ok()
}

/// Whether `qtdemux` has told this sink that the file is in fragments.
fn is_fragmented(sink: &AppSink) -> bool {
    let pad = sink.static_pad("sink").expect("a sink has one");
    let mut events = (0..).map_while(|it| pad.sticky_event::<gst::event::Tag>(it));
    events.any(|it| {
        (it.tag().get::<gst::tags::ContainerFormat>()).is_some_and(|it| it.get() == "ISO fMP4")
    })
}

/// Whether `tsdemux` gives no times, because the stream has no program clock reference.
fn lacks_pcr(reader: &Reader, first: &gst::Sample) -> bool {
    reader.container_name() == "video/mpegts" && first.buffer().is_some_and(|it| it.pts().is_none())
}

/// Takes a track's rate and start from its first frames.
fn time_track(input: &mut Input, number: usize, opening: &Opening) -> Result<()> {
    let track = &mut input.tracks[number];
    track.measured_rate = opening.measured_rate(track.rate());
    let is_short = |rate| opening.has_short_frames(rate);
    track.has_short_frames = track.rate().is_some_and(is_short);
    track.origin = opening.origin();
    if let Some(rate) = track.rate().filter(|&rate| rate > MAX_RATE) {
        return Err(error!(
            Unsupported,
            "{} claims {rate} frames a second, and GStreamer finds no times to correct that by; \
             convert it with `ffmpeg -i IN -c copy OUT.mp4`",
            input.name()
        ));
    }
    let start = opening.start().unwrap_or_default();
    input.zero = input.zero.max(start - opening.gap());
    input.has_remnant |= opening.has_remnant();
    input.start = input.start.max(start);
    Ok(())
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
        ("image/jpeg", _) => Some(&["jpegparse", "jpegdec"]),
        // `pngdec` mixes up the channels of 16-bit colour.
        ("image/png", Some([16, 2 | 6])) => Some(&["gdkpixbufdec"]),
        _ => None,
    }
}
