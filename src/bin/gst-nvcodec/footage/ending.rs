//! Where a recording's tracks really end. Its header gives only the length of the longest, and may be wrong.

use std::fs::File;
use std::os::unix::fs::FileExt;

use gst::prelude::*;
use gstnvcodec::command::error::Result;

use super::Input;
use super::reader::{Media, Reader, end_of, time_of};

/// A recording may end this many seconds early for no fault of its own.
pub const SHORTFALL: f64 = 0.5;

/// Why a recording's pictures have ended at `time`, unless a camera's track is simply that short. `None` too if it
/// cannot be read, as the stitching has then failed and told of that.
pub fn fault(input: &Input, time: f64) -> Option<String> {
    let (name, ends) = (input.name(), track_ends(input)?);
    let videos = Vec::from_iter(ends.iter().filter(|it| it.0 == Media::Video));
    let cameras = input.tracks.iter().filter_map(|it| videos.get(it.number));
    let undecoded = cameras.map(|it| it.1).reduce(f64::min)? - time;
    if undecoded > SHORTFALL {
        return Some(format!(
            "the last {undecoded:.1} s of {name} cannot be decoded, so it is damaged"
        ));
    }
    let missing = input.end? - ends.iter().map(|it| it.1).fold(0.0, f64::max);
    (missing > SHORTFALL && !input.is_mpeg).then(|| {
        format!("{name} ends {missing:.1} s earlier than its header says, so it is cut off or damaged there; \
             `ffmpeg -i IN -c copy OUT.mkv` saves anything that follows the damage")
    })
}

/// The same for an AVI file that has ended at `time`. Its demuxer gives the length of only what it can read, but
/// the file is a row of RIFF chunks that state their sizes.
pub fn avi_fault(input: &Input, time: f64) -> Option<String> {
    let file = File::open(input.location.path.as_ref()?).ok()?;
    let (length, mut end, mut header) = (file.metadata().ok()?.len(), 0, [[0; 4]; 2]);
    while file.read_exact_at(header.as_flattened_mut(), end).is_ok() && header[0] == *b"RIFF" {
        // A file that was written to a pipe states the largest size.
        let size = Some(u32::from_le_bytes(header[1])).filter(|&it| it != u32::MAX)?;
        end += 8 + u64::from(size);
    }
    // Some writers count the chunk's own header too.
    (end > length + 8 && time > input.end? - SHORTFALL).then(|| {
        let name = input.name();
        format!("{name} is shorter than its header says, so it is cut off or damaged; copy it from the camera again")
    })
}

/// Whether a recording's first sound track is over by this time. It is read that far, without decoding it.
pub fn is_silent_after(input: &Input, time: f64) -> Result<bool> {
    let sound_only = |media, _: &gst::Caps| (media == Media::Sound).then(String::new);
    let reader = Reader::open(&input.location, None, sound_only)?;
    let mut sinks = reader.sinks(Media::Sound);
    let Some(sink) = sinks.next() else {
        return Ok(true);
    };
    sinks.for_each(|other| other.set_drop(true));
    reader.play();
    while let Some(sample) = reader.next(sink)? {
        if time_of(&sample).is_some_and(|it| it >= time) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads the whole input, without decoding it.
fn track_ends(input: &Input) -> Option<Vec<(Media, f64)>> {
    /// How many of each track's last buffers are kept. The last to be stored may not be the last to be shown.
    const KEPT: u32 = 17;
    // Video is taken before its parser, which would drop frames that are damaged.
    let uridecodebin = gst::ElementFactory::make("uridecodebin").build().ok()?;
    let usual: gst::Caps = uridecodebin.property("caps");
    let caps = format!("{usual};{}", input.coded_video_caps());
    let all = |_, _: &gst::Caps| Some(String::new());
    let reader = Reader::open(&input.location, Some((Media::Video, &caps)), all).ok()?;
    let tracks = || (reader.streams.iter()).filter_map(|it| Some((it.media, it.sink.as_ref()?)));
    for (_, sink) in tracks() {
        sink.set_max_buffers(KEPT);
        sink.set_drop(true);
    }
    reader.play();
    let period = input.tracks[0].period();
    let mut ends = Vec::new();
    for (media, sink) in tracks() {
        let mut last = 0.0;
        while let Some(sample) = reader.next(sink).ok()? {
            last = end_of(&sample, period).unwrap_or_default().max(last);
        }
        ends.push((media, last));
    }
    Some(ends)
}
