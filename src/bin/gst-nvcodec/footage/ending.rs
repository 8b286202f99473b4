//! Where a recording's tracks really end. Its header gives only the length of the longest, and may be wrong.

use gstnvcodec::command::error::Result;

use super::Input;
use super::reader::{Media, Reader, time_of};

/// An input is taken to be cut off if it ends this many seconds before it said it would.
pub const SHORTFALL: f64 = 0.5;

/// The seconds by which a recording is cut off, if it is.
pub fn shortfall(input: &Input) -> Option<f64> {
    let stated = input.end.filter(|_| !input.is_mpeg)?;
    Some(stated - end_of_longest_track(input)?).filter(|&it| it > SHORTFALL)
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

/// Reads the whole input, without decoding it. `None` if that fails, as the stitching then has too.
fn end_of_longest_track(input: &Input) -> Option<f64> {
    /// How many of each track's last buffers are kept. The last to be stored may not be the last to be shown.
    const KEPT: u32 = 17;
    let reader = Reader::open(&input.location, None, |_, _| Some(String::new())).ok()?;
    let sinks = || reader.streams.iter().filter_map(|it| it.sink.as_ref());
    for sink in sinks() {
        sink.set_max_buffers(KEPT);
        sink.set_drop(true);
    }
    reader.play();
    // A frame's own duration may be wrong.
    let period = input.tracks[0].rate().map_or(0.0, f64::recip);
    let end = |sample: gst::Sample| {
        let length = sample.buffer()?.duration().unwrap_or_default();
        Some(time_of(&sample)? + length.seconds_f64().max(period))
    };
    let mut last = 0.0;
    for sink in sinks() {
        while let Some(sample) = reader.next(sink).ok()? {
            last = end(sample).unwrap_or_default().max(last);
        }
    }
    Some(last)
}
