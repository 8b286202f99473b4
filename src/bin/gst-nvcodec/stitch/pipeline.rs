//! The pipeline that does a job.

use std::path::Path;

use gstnvcodec::command::error::Result;
use gstnvcodec::command::stitch::rig::View;

use super::job::{Format, Job};
use super::sound::{self, Encoder};
use super::virtual_camera;
use crate::footage::workaround::Workaround;
use crate::footage::{Input, Kind, Track};
use crate::launch::Line;
use crate::output::error;

/// The muxer takes no sound until the video has come, and that may be minutes of skipped frames later.
/// With a limit, the queue would stop the demuxer before then.
const UNLIMITED_QUEUE: &str = "queue max-size-buffers=0 max-size-bytes=0 max-size-time=0";
/// The seconds by which counted sound outlasts the video. The muxer would otherwise wait for more of it.
const SOUND_SURPLUS: f64 = 0.025;
/// How long a live frame waits for the slowest camera, in nanoseconds.
const LIVE_LATENCY: u64 = 200_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    /// It sets the offset of the muxer's sound pad itself, and ends the streams when the first camera ends.
    Command,
    /// The line has to count the frames that the inputs say they share. It cannot give a pad a negative
    /// offset either, so it decodes the sound to skip its start.
    GstLaunch,
}

pub fn describe(job: &Job, rig: &Path, output: &Path, runner: Runner) -> Result<Line> {
    let counted = job.length().filter(|_| runner == Runner::GstLaunch);
    let mut line = Line::default();
    line.words("videostitcher name=st").path("pts", rig)?;
    stitcher_properties(&mut line, job);
    let skip = job.sound.and_then(|sound| skipped(job, sound.input));
    let skip = skip.filter(|_| runner == Runner::GstLaunch);
    let encoder = job.sound.and_then(|sound| sound.encoder(skip.is_some()));
    // The encoder's silence takes the place of as much sound, so that the rest is in step.
    let sound_start = encoder.map(|it| skip.unwrap_or(0) + it.delay());
    let sound_start = sound_start.or(skip).filter(|_| runner == Runner::GstLaunch);
    if let Some(start) = sound_start {
        line.words(format_args!("src::offset={start}"));
    }
    line.row();
    if let Some(canvas) = &job.canvas {
        crop(&mut line, canvas);
    }
    match job.format {
        Format::Picture(format) => {
            line.words(format_args!("! {}", format.elements()));
        }
        Format::Video { muxer } => video(&mut line, job, muxer, counted),
    }
    line.words("! filesink name=file")
        .path("location", output)?;
    let mut pads = 0..;
    for (number, input) in job.inputs.iter().enumerate() {
        let sound = job.sound.filter(|sound| sound.input == number);
        let decodes_sound = sound.and(encoder).is_some();
        line.row()
            .words(format_args!("uridecodebin name=in{number}"))
            .text("uri", &input.location.uri)
            .text("caps", &input.decoded_caps(decodes_sound));
        if runner == Runner::GstLaunch {
            work_around(&mut line, input)?;
        }
        for (track, pad) in input.tracks.iter().zip(&mut pads) {
            let source = track
                .number
                .map(|it| format!("src_{it}"))
                .unwrap_or_default();
            line.row().words(format_args!("in{number}.{source}"));
            for adapter in input.adapters(track) {
                // By the name, an error is traced to its input.
                line.words(format_args!("! {adapter} name=in{number}_{pad}_{adapter}"));
            }
            // It cuts deep formats to 8 bits, and maps HDR to SDR as it does so.
            if input.kind != Kind::Still && !track.suits_stitcher() {
                line.words("! cudaconvert");
            }
            if runner == Runner::GstLaunch {
                retime(&mut line, track);
            }
            line.words(format_args!("! queue ! st.sink_{pad}"));
        }
        if let Some(coded) = input.sound.as_ref().filter(|_| sound.is_some()) {
            line.row().words(format_args!("in{number}."));
            match encoder {
                Some(encoder) => encode_sound(&mut line, input, encoder, sound_start, counted),
                None => copy_sound(&mut line, coded, counted),
            }
            line.words(format_args!("! {UNLIMITED_QUEUE} name=sound ! mux.audio_0"));
        }
    }
    Ok(line)
}

/// Does with properties what the command does in [`Workaround::apply`].
fn work_around(line: &mut Line, input: &Input) -> Result<()> {
    match input.location.workaround {
        Some(Workaround::Broadcast) => drop(line.words("source::time-segment=true")),
        Some(Workaround::LateStart) => {
            return Err(error!(
                Unsupported,
                "gst-launch cannot read {}, as its times begin far from zero; leave out --print-pipeline, or \
                 convert it with `ffmpeg -i IN -c copy OUT`",
                input.name()
            ));
        }
        // No property does this, and a later GStreamer does not need it.
        Some(Workaround::EditList) | None => {}
    }
    Ok(())
}

/// Does with elements what the command does in [`super::retime`].
fn retime(line: &mut Line, track: &Track) {
    if track.restart.is_some() {
        // Within one segment, the stitcher fills the gap after a frame that comes too early with that frame.
        line.words("! identity single-segment=true");
    }
    if let Some(rate) = track.exact_rate().filter(|_| track.has_short_frames) {
        // `videorate` gives the frames the duration of its own rate. That is a little higher, so that it drops
        // none, which it allows only if the rate before it is said to be higher still.
        let rate = rate * gst::Fraction::new(5, 4);
        line.words(format_args!(
            "! video/x-raw(ANY) ! capssetter caps=video/x-raw,framerate={}/1 \
             ! videorate drop-only=true skip-to-first=true ! video/x-raw(ANY),framerate={}/{}",
            rate.numer() / rate.denom() + 1,
            rate.numer(),
            rate.denom()
        ));
    }
}

fn stitcher_properties(line: &mut Line, job: &Job) {
    line.words(format_args!("exposure={}", job.exposure));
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
    if job.has_virtual_camera || !job.format.is_video() {
        line.words("interpolation=bicubic");
    }
    if job.has_virtual_camera {
        let size = virtual_camera::size(job.width);
        line.words(format_args!(
            "projection=rectilinear width={} height={}",
            size.x, size.y
        ));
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
pub fn skipped(job: &Job, input: usize) -> Option<i64> {
    Some((job.skips[input] * 1e9).round() as i64).filter(|&skipped| skipped > 0)
}

fn video(line: &mut Line, job: &Job, muxer: &str, counted: Option<f64>) {
    let tracks = || job.inputs.iter().flat_map(|input| &input.tracks);
    let mut caps = "video/x-raw(ANY),format=NV12,colorimetry=bt709".to_owned();
    let rate = tracks().filter_map(Track::exact_rate).max();
    // The stitcher would go by the rates in its cameras' caps.
    if let Some(rate) = rate
        && tracks().any(|track| track.measured_rate.is_some() || track.has_short_frames)
    {
        caps += &format!(",framerate={}/{}", rate.numer(), rate.denom());
    }
    line.words(format_args!("! {caps}"));
    let rate = rate.map_or(30.0, |it| f64::from(it.numer()) / f64::from(it.denom()));
    end_after(line, counted.map(|seconds| seconds * rate));
    line.words(format_args!(
        "! nvh264enc name=encoder rc-mode=vbr const-quality={} bframes=3 b-adapt=true \
         rc-lookahead=32 temporal-aq=true",
        job.quality
    ));
    line.row()
        .words(format_args!("! h264parse ! {muxer} name=mux"));
    if let Some([top, bottom]) = job.sphere {
        line.words("! mp4spherical");
        if top + bottom > 0.0 {
            line.words(format_args!("crop-top={top:.3} crop-bottom={bottom:.3}"));
        }
    }
}

/// Encodes the sound from the running time `start` on.
fn encode_sound(
    line: &mut Line,
    input: &Input,
    encoder: Encoder,
    start: Option<i64>,
    counted: Option<f64>,
) {
    const MIXED_BUFFERS_A_SECOND: f64 = 100.0;
    let adapters = input.sound_adapters();
    let mut caps = format!("audio/x-raw,rate={}", sound::RATE);
    if let Some(coded) = input.sound.as_ref().filter(|_| input.is_mpeg) {
        // The channels may change, and the muxer's cannot. Sound that begins as mono may go on in stereo.
        let channels = coded.get::<i32>("channels").unwrap_or(2).max(2);
        caps += &format!(",channels={channels}");
    }
    line.words(format_args!(
        "! {adapters} audioconvert ! audioresample ! {caps}"
    ));
    if let Some(start) = start.filter(|_| input.kind != Kind::Live || counted.is_some()) {
        line.words(format_args!(
            "! audiomixer start-time-selection=set start-time={start}"
        ));
        end_after(
            line,
            counted.map(|it| (it + SOUND_SURPLUS) * MIXED_BUFFERS_A_SECOND),
        );
    }
    line.words(format_args!(
        "! audioconvert ! {} bitrate=192000 ! aacparse",
        encoder.name
    ));
}

fn copy_sound(line: &mut Line, coded: &gst::Structure, counted: Option<f64>) {
    const AAC_FRAME: f64 = 1024.0;
    line.words("! aacparse");
    if counted.is_some() {
        // `identity` refuses only one buffer, and the demuxer may send more. A queue that is never full
        // refuses all that come after it.
        line.words(format_args!("! {UNLIMITED_QUEUE}"));
    }
    let frames =
        |(seconds, rate): (f64, i32)| (seconds + SOUND_SURPLUS) * f64::from(rate) / AAC_FRAME;
    end_after(line, counted.zip(coded.get("rate").ok()).map(frames));
}

fn end_after(line: &mut Line, buffers: Option<f64>) {
    if let Some(buffers) = buffers {
        // `identity` drops the buffer at which its count runs out.
        let count = (buffers.round() + 1.0) as i32;
        line.words(format_args!("! identity eos-after={count}"));
    }
}
