//! The pipeline that does a job. The command plays the same line that it prints.

use std::path::Path;

use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::View;

use super::job::{Format, Job, VIEW_SIZE};
use super::sound::{self, Encoder, Sound};
use crate::footage::moments::SETTLING;
use crate::footage::{Input, Kind, Track};
use crate::launch::Line;

/// How long a live frame waits for the slowest camera, in nanoseconds.
const LIVE_LATENCY: u64 = 200_000_000;
/// How long live sound is waited for before silence takes its place, in nanoseconds.
const SOUND_LATENCY: u64 = 1_000_000_000;

pub fn describe(job: &Job, rig: &Path, output: &Path) -> Result<Line> {
    let mut line = Line::default();
    line.words("videostitcher name=st").path("pts", rig)?;
    if let Some(keyframes) = job.keyframes {
        line.path("keyframes", keyframes)?;
    }
    stitcher_properties(&mut line, job);
    line.row();
    if let Some(canvas) = &job.canvas {
        crop(&mut line, canvas);
    }
    trim(&mut line, job);
    match job.format {
        Format::Picture(format) => {
            line.words(format_args!("! {}", format.elements()));
        }
        Format::Video { muxer } => video(&mut line, job, muxer),
    }
    line.words("! filesink name=file")
        .path("location", output)?;
    let mut pads = 0..;
    for (number, input) in job.inputs.iter().enumerate() {
        let sound = job.sound.filter(|sound| sound.input == number);
        let encoder = sound.and_then(|it| it.encoder);
        let mut source = format!("in{number}");
        add_source(&mut line, &source, input, encoder.is_some());
        for (index, (track, pad)) in input.tracks.iter().zip(&mut pads).enumerate() {
            if index > 0 && input.has_demuxer_per_track {
                source = format!("in{number}_{pad}");
                add_source(&mut line, &source, input, false);
            }
            line.row()
                .words(format_args!("{source}.{}", input.pad_name(track)));
            for (step, adapter) in input.adapters(track).enumerate() {
                // By the name, an error is traced to its input.
                line.words(format_args!("! {adapter} name=in{number}_{pad}_{step}"));
            }
            // It cuts deep formats to 8 bits, and maps HDR to SDR as it does so.
            if input.kind != Kind::Still && !track.suits_stitcher() {
                line.words("! cudaconvert");
            }
            retime(&mut line, input, track);
            line.words(format_args!("! queue ! st.sink_{pad}"));
        }
        if sound.is_some() {
            line.row().words(format_args!("in{number}."));
            if let Some(encoder) = encoder {
                encode_sound(&mut line, input, encoder);
            }
            line.words("! aacparse ! trim.audio_sink trim.audio_src ! mux.audio_0");
        }
    }
    Ok(line)
}

fn add_source(line: &mut Line, name: &str, input: &Input, decodes_sound: bool) {
    line.row()
        .words(format_args!("uridecodebin name={name}"))
        .text("uri", &input.location.uri)
        .text("caps", &input.decoded_caps(decodes_sound));
    if let Some(workaround) = input.location.workaround {
        line.words(format_args!("source::workaround={}", workaround.nick()));
    }
}

fn retime(line: &mut Line, input: &Input, track: &Track) {
    let origin = track.origin.map(|it| format!("origin={}", it.nseconds()));
    let rate = track.rate().filter(|_| track.has_short_frames);
    let duration = rate.map(|it| format!("frame-duration={}", nanoseconds(it.recip())));
    // Without GAP events the stitcher waits for the next frame, which a second track could keep from coming.
    let is_alone =
        input.kind == Kind::Recording && (input.tracks.len() == 1 || input.has_demuxer_per_track);
    let gaps = is_alone.then(|| "drop-gaps=true".to_owned());
    let corrections = Vec::from_iter([origin, duration, gaps].into_iter().flatten());
    if !corrections.is_empty() {
        line.words(format_args!("! videoretime {}", corrections.join(" ")));
    }
}

fn stitcher_properties(line: &mut Line, job: &Job) {
    line.words("span=shared exposure=vignetting");
    if job.is_live() {
        line.words(format_args!(
            "latency={LIVE_LATENCY} start-time-selection=first"
        ));
    }
    // The CPU's default is the quicker feathering, which only a live video has need of.
    line.words(match job.is_live() && job.format.is_video() {
        true => "parallax=flow",
        false => "blend=multiband",
    });
    if job.keyframes.is_some() || !job.format.is_video() {
        line.words("interpolation=bicubic");
    }
    if job.keyframes.is_some() {
        let width = job.width.unwrap_or(VIEW_SIZE.x);
        let height = width * VIEW_SIZE.y / VIEW_SIZE.x / 2 * 2;
        line.words(format_args!("width={width} height={height}"));
    } else if let Some(canvas) = job.canvas {
        let (whole, _) = canvas.uncropped();
        line.words(format!("projection={:?}", canvas.projection()).to_lowercase());
        line.words(format_args!(
            "fov={} width={} height={}",
            canvas.fov(),
            whole.x,
            whole.y
        ));
    } else if let Some(width) = job.width {
        line.words(format_args!("width={width}"));
    }
    for (name, degrees) in ["yaw", "pitch", "roll"].into_iter().zip(job.turn) {
        if degrees != 0.0 {
            line.words(format_args!("{name}={degrees}"));
        }
    }
    for (pad, input) in job.pads().enumerate() {
        if job.inputs[input].kind == Kind::Still && (job.format.is_video() || job.is_live()) {
            line.words(format_args!("sink_{pad}::repeat-after-eos=true"));
        }
        if let Some(skipped) = skipped(job, input) {
            line.words(format_args!("sink_{pad}::ts-offset=-{skipped}"));
        }
    }
}

/// The stitcher's properties can only describe a canvas that is centred, so one that is not is cut from that.
fn crop(line: &mut Line, canvas: &View) {
    let (whole, origin) = canvas.uncropped();
    if whole != canvas.size() {
        let rest = whole - canvas.size() - origin;
        line.words(format_args!(
            "! video/x-raw ! videocrop left={} right={} top={} bottom={}",
            origin.x, rest.x, origin.y, rest.y
        ));
    }
}

/// The nanoseconds that are left out at an input's start, unless there are none.
fn skipped(job: &Job, input: usize) -> Option<i64> {
    Some(nanoseconds(job.skips[input])).filter(|&skipped| skipped > 0)
}

fn nanoseconds(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

fn trim(line: &mut Line, job: &Job) {
    line.words("! avtrim name=trim");
    if job.is_live() && !job.format.is_video() {
        line.words(format_args!("start={}", SETTLING.as_nanos()));
    }
    if let Some(limit) = job.limit {
        line.words(format_args!("duration={}", nanoseconds(limit)));
    }
    let offset = |sound: Sound| -nanoseconds(job.skips[sound.input] + sound.delay);
    if let Some(offset) = job.sound.map(offset).filter(|&it| it != 0) {
        line.words(format_args!("audio-offset={offset}"));
    }
}

fn video(line: &mut Line, job: &Job, muxer: &str) {
    let tracks = || job.inputs.iter().flat_map(|input| &input.tracks);
    let mut caps = "video/x-raw(ANY),format=NV12,colorimetry=bt709".to_owned();
    // The stitcher would go by the rates in its cameras' caps.
    if let Some(rate) = tracks().filter_map(Track::exact_rate).max()
        && tracks().any(|track| track.measured_rate.is_some() || track.has_short_frames)
    {
        caps += &format!(",framerate={}/{}", rate.numer(), rate.denom());
    }
    line.words(format_args!(
        "! {caps} ! nvh264enc name=encoder rc-mode=vbr const-quality={} bframes=3 b-adapt=true \
         rc-lookahead=32 temporal-aq=true",
        job.quality
    ));
    line.row().words("! h264parse");
    if job.is_live() && job.sound.is_some() {
        // It holds the video while the muxer waits for late sound.
        line.words(format_args!(
            "! queue max-size-buffers=0 max-size-bytes=0 max-size-time={}",
            5 * SOUND_LATENCY
        ));
    }
    line.words(format_args!("! {muxer} name=mux"));
    if let Some([top, bottom]) = job.sphere {
        line.words("! mp4spherical");
        if top + bottom > 0.0 {
            line.words(format_args!("crop-top={top:.3} crop-bottom={bottom:.3}"));
        }
    }
}

fn encode_sound(line: &mut Line, input: &Input, encoder: Encoder) {
    let mut caps = format!("audio/x-raw,rate={}", sound::RATE);
    if let Some(coded) = input
        .sound
        .as_ref()
        .filter(|_| input.is_mpeg || input.kind == Kind::Live)
    {
        // The channels may change, and the muxer's cannot. Sound that begins as mono may go on in stereo.
        let channels = coded.get::<i32>("channels").unwrap_or(2).max(2);
        caps += &format!(",channels={channels}");
    }
    let downmix = input.downmix();
    line.words(format_args!(
        "! {downmix} audioconvert ! audioresample ! {caps}"
    ));
    if input.kind == Kind::Live {
        // The muxer would hold up the video for as long as a camera's sound stays away.
        line.words(format_args!("! audiomixer latency={SOUND_LATENCY}"));
    } else {
        // It fills a gap with silence. Many players would close it up.
        line.words("! audiorate skip-to-first=true");
    }
    line.words(format_args!(
        "! audioconvert ! {} bitrate=192000",
        encoder.name
    ));
}
