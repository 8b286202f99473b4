//! Where a recording's tracks really end. Its header gives only the length of the longest, and may be wrong.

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
        format!("{name} ends {missing:.1} s earlier than its header says, so it may be cut off")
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
