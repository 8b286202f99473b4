//! The inputs of `stitch` and `rig calibrate`: what they hold, and reading pictures and sound from them.
//!
//! Times are seconds of an input's running time.

pub mod ending;
pub mod moments;
mod probe;
pub mod reader;
pub mod sound_decoder;
mod timing;
pub mod workaround;
mod xvid;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use gstnvcodec::command::error::Result;
use gstnvcodec::command::output_file::{OutputFile, is_same_file};
use gstnvcodec::command::stitch::rig::MAX_CAMERAS;

use self::workaround::Workaround;
use crate::output::error;

/// Where an input is.
#[derive(Clone)]
pub struct Location {
    /// As the user wrote it, without a password.
    pub name: String,
    pub uri: String,
    path: Option<PathBuf>,
    pub workaround: Option<Workaround>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Still,
    Recording,
    Live,
}

pub struct Input {
    pub location: Location,
    pub kind: Kind,
    /// Each feeds one pad of the stitcher.
    pub tracks: Vec<Track>,
    /// The coded caps of its first sound track.
    pub sound: Option<gst::Structure>,
    /// The time at which the recording started: that of its first frame, less any gap that the file states
    /// before it.
    pub zero: f64,
    /// The time of its first frame.
    pub start: f64,
    /// Whether the end of a hidden frame comes before its first frame.
    pub has_remnant: bool,
    /// Where it says that it ends.
    pub end: Option<f64>,
    /// Whether it is an MPEG transport or program stream. Those have no header: `end` is found from the last frames,
    /// and the sound may change its format at any time.
    pub is_mpeg: bool,
    /// Whether each track needs a demuxer of its own. All but `qtdemux` end no track before the file ends, so the
    /// decoder of a short one would keep its last frames back while the others wait.
    pub has_demuxer_per_track: bool,
    pub is_seekable: bool,
    /// The caps of all its video streams, with any thumbnail.
    videos: Vec<gst::Structure>,
    /// The elements that decode its tracks, or none if that can be left to `uridecodebin`.
    decoder: Vec<String>,
}

/// A video track.
pub struct Track {
    /// Its place among the input's video streams.
    number: usize,
    pub coded: gst::Structure,
    /// Its frame rate by the timestamps, if `coded` has none or a wrong one.
    pub measured_rate: Option<gst::Fraction>,
    /// Whether its frames last for one tick of the encoder's clock, or for no stated time, by mistake.
    pub has_short_frames: bool,
    /// The timestamp at which its running time begins, if the demuxer gives the first frames another.
    pub origin: Option<gst::ClockTime>,
}

impl Location {
    pub fn new(argument: &OsStr) -> Result<Self> {
        let name = argument.to_string_lossy().into_owned();
        if name.contains("://") && !Path::new(argument).exists() {
            let path = glib::filename_from_uri(&name).ok().map(|(path, _)| path);
            let shown = without_password(&name);
            return Ok(Self {
                name: shown,
                uri: name,
                path,
                workaround: None,
            });
        }
        let unreadable = |cause| error!(NotFound, "cannot read {name}: {cause}");
        let path = Path::new(argument).canonicalize().map_err(unreadable)?;
        let file_type = path.metadata().map_err(unreadable)?.file_type();
        let uri = if file_type.is_char_device() {
            format!("v4l2://{}", path.display())
        } else if file_type.is_file() {
            let uri = glib::filename_to_uri(&path, None);
            uri.expect("the path is absolute").into()
        } else {
            return Err(error!(
                NotFound,
                "cannot read {name}: it is a folder or a pipe; name a video, a picture, a camera or a URI"
            ));
        };
        let path = Some(path);
        Ok(Self {
            name,
            uri,
            path,
            workaround: None,
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.uri == other.uri || other.path.as_ref().is_some_and(|path| self.is_file(path))
    }

    /// The same, to be read in another way. `None` if it cannot be, or has a workaround already.
    fn with(&self, workaround: Workaround) -> Option<Self> {
        Some(Self {
            uri: Workaround::uri(&self.uri).filter(|_| self.workaround.is_none())?,
            workaround: Some(workaround),
            ..self.clone()
        })
    }

    fn is_file(&self, other: &Path) -> bool {
        (self.path.as_ref()).is_some_and(|path| is_same_file(path, other))
    }
}

/// Names go into messages and rig files, which people pass on.
fn without_password(uri: &str) -> String {
    let (scheme, rest) = uri.split_once("://").unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    let host = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}

pub fn locate(arguments: &[OsString]) -> Result<Vec<Location>> {
    if arguments.len() > MAX_CAMERAS {
        let count = arguments.len();
        return Err(error!(
            Settings,
            "there are {count} inputs, and the limit is {MAX_CAMERAS}"
        ));
    }
    arguments.iter().map(|it| Location::new(it)).collect()
}

/// An input that is given twice.
pub fn repeated(locations: &[Location]) -> Option<&Location> {
    let is_repeated = |(index, it): &(usize, &Location)| {
        (locations[..*index].iter()).any(|earlier| earlier.is_same(it))
    };
    Some(locations.iter().enumerate().find(is_repeated)?.1)
}

/// Checks the name of an output before any work is done. Only `force` lets it replace a file.
pub fn output_file(name: &Path, inputs: &[Location], force: bool) -> Result<OutputFile> {
    let shown = name.display();
    if inputs.iter().any(|input| input.is_file(name)) {
        return Err(error!(
            Settings,
            "{shown} is one of the inputs; give the output another name"
        ));
    }
    if !force && name.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
        return Err(error!(
            Settings,
            "{shown} exists; add --force to replace it, or choose another name"
        ));
    }
    OutputFile::new(name, "a file that may be replaced", move |_| force)
}

/// Finds out what each input holds.
pub fn open(locations: Vec<Location>) -> Result<Vec<Input>> {
    let inputs = at_once(locations, probe::probe)?;
    let of_kind = |kind| inputs.iter().find(|input| input.kind == kind);
    if let Some((live, recording)) = of_kind(Kind::Live).zip(of_kind(Kind::Recording)) {
        return Err(error!(
            Settings,
            "{} is live and {} is a recording; give only cameras or only recordings",
            live.name(),
            recording.name()
        ));
    }
    Ok(inputs)
}

/// Works on every item in a thread of its own. The work mostly waits for a pipeline.
pub fn at_once<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let start = |item| scope.spawn(|| work(item));
        let threads = Vec::from_iter(items.into_iter().map(start));
        let join = |thread: std::thread::ScopedJoinHandle<_>| {
            (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

impl Input {
    pub fn name(&self) -> &str {
        &self.location.name
    }

    /// When the frame starts whose start is nearest to `time`, if the frames come at a known `rate`.
    pub fn nearest_frame(&self, time: f64, rate: Option<f64>) -> f64 {
        rate.map_or(time, |rate| {
            self.start + ((time - self.start) * rate).round() / rate
        })
    }

    /// The name of a track's pad on `uridecodebin`. It is empty if any video pad will do.
    pub fn pad_name(&self, track: &Track) -> String {
        // Of coded streams, those of the type `image` come last.
        let is_coded = !self.decoder.is_empty();
        let is_last = |it: usize| is_coded && self.videos[it].name().starts_with("image/");
        let earlier = (0..self.videos.len())
            .filter(|&it| (is_last(it), it) < (is_last(track.number), track.number));
        match self.videos.len() > 1 || is_coded {
            true => format!("src_{}", earlier.count()),
            false => String::new(),
        }
    }

    /// The caps at which `uridecodebin` hands out its video as the demuxer gives it.
    fn coded_video_caps(&self) -> String {
        // An MPEG program stream has the same type as its video.
        let coded = |it: &gst::Structure| match it.has_field("systemstream") {
            true => format!("{},systemstream=false", it.name()),
            false => it.name().to_string(),
        };
        Vec::from_iter(BTreeSet::from_iter(self.videos.iter().map(coded))).join(";")
    }

    /// The caps at which `uridecodebin` is to stop. Unless `decodes_sound`, that stays as it is coded.
    pub fn decoded_caps(&self, decodes_sound: bool) -> String {
        let video = match self.decoder.is_empty() {
            true => "video/x-raw(ANY)".into(),
            false => self.coded_video_caps(),
        };
        match &self.sound {
            Some(_) if decodes_sound => format!("{video};audio/x-raw"),
            Some(coded) => format!("{video};{}", coded.name()),
            None => video,
        }
    }

    /// The elements that mix PCM channels without positions, which `audioconvert` does not do by itself. Each is
    /// followed by `!`. The first two channels become left and right, and the others go to both.
    pub fn downmix(&self) -> String {
        let is_unpositioned = |pcm: &&gst::Structure| {
            pcm.has_name("audio/x-raw")
                && !(pcm.get::<gst::Bitmask>("channel-mask")).is_ok_and(|it| it.0 != 0)
        };
        let pcm = self.sound.as_ref().filter(is_unpositioned);
        let Some(channels @ 3..) = pcm.and_then(|it| it.get::<i32>("channels").ok()) else {
            return String::new();
        };
        let row = |other_side| {
            let gain = |channel| f32::from(channel != other_side) / (channels - 1) as f32;
            Vec::from_iter((0..channels).map(|it| format!("(float){}", gain(it)))).join(",")
        };
        format!(
            "audioconvert mix-matrix=<<{}>,<{}>> ! audio/x-raw,channels=2,channel-mask=(bitmask)3 !",
            row(1),
            row(0)
        )
    }

    /// The elements that take a track from `uridecodebin` to a format that our converters read.
    pub fn adapters(&self, track: &Track) -> impl Iterator<Item = &str> {
        let converter = (!track.is_ours_to_decode()).then_some("videoconvert");
        self.decoder.iter().map(String::as_str).chain(converter)
    }
}

impl Track {
    fn is_ours_to_decode(&self) -> bool {
        self.coded.has_name("video/x-h264") || self.coded.has_name("video/x-h265")
    }

    /// Whether it is sure to decode to a format that the stitcher takes.
    pub fn suits_stitcher(&self) -> bool {
        self.is_ours_to_decode()
            && self.coded.get("bit-depth-luma") == Ok(8u32)
            && self.coded.get("chroma-format") == Ok("4:2:0")
    }

    pub fn exact_rate(&self) -> Option<gst::Fraction> {
        let rate = self.measured_rate.or(self.coded.get("framerate").ok());
        rate.filter(|rate| rate.numer() > 0)
    }

    /// Frames a second, if that is known.
    pub fn rate(&self) -> Option<f64> {
        (self.exact_rate()).map(|rate| f64::from(rate.numer()) / f64::from(rate.denom()))
    }

    /// The seconds from one frame to the next, or 0 if that is not known.
    pub fn period(&self) -> f64 {
        self.rate().map_or(0.0, f64::recip)
    }
}

/// The time that every recording covers, if each one's time 0 is at its entry in `offsets`. The end is
/// infinite if none states its length.
pub fn common_span(inputs: &[Input], offsets: &[f64]) -> Result<Range<f64>> {
    let recordings = || (inputs.iter().zip(offsets)).filter(|(it, _)| it.kind == Kind::Recording);
    let starts = recordings().map(|(it, offset)| (offset + it.start, it));
    let ends = recordings().filter_map(|(it, offset)| Some((offset + it.end?, it)));
    let last_start = starts.max_by(|a, b| a.0.total_cmp(&b.0));
    let first_end = ends.min_by(|a, b| a.0.total_cmp(&b.0));
    match (last_start, first_end) {
        (Some((start, late)), Some((end, early))) if start >= end => Err(error!(
            Settings,
            "{} starts {:.1} s after {} has ended, so the cameras have no time in common; check --offset",
            late.name(),
            start - end,
            early.name()
        )),
        _ => Ok(last_start.map_or(0.0, |it| it.0)..first_end.map_or(f64::INFINITY, |it| it.0)),
    }
}
