//! Whether a recording ends where its header says.

use super::Input;
use super::reader::{Reader, time_of};

/// An input is taken to be cut off if it ends this many seconds before it said it would.
pub const SHORTFALL: f64 = 0.5;

/// The seconds by which a recording is cut off, if it is.
pub fn shortfall(input: &Input) -> Option<f64> {
    let stated = input.end.filter(|_| !input.is_mpeg)?;
    Some(stated - end_of_longest_track(input)?).filter(|&it| it > SHORTFALL)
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
