//! Whether a recording is shorter than its header says.

use super::Input;
use super::reader::{Reader, time_of};

/// An input is taken to be cut off if it ends this many seconds before it said it would.
pub const SHORTFALL: f64 = 0.5;

/// Reads the whole input, without decoding it. The header gives the length of the longest track, which may be the
/// sound or another camera.
pub fn is_cut_off(input: &Input) -> bool {
    let Some(stated) = input.end.filter(|_| !input.is_mpeg) else {
        return false;
    };
    let Ok(reader) = Reader::open(&input.location, None, |_, _| Some(String::new())) else {
        return true;
    };
    let sinks = Vec::from_iter(reader.streams.iter().filter_map(|it| it.sink.as_ref()));
    // Only the last buffers of each track are kept.
    sinks.iter().for_each(|sink| sink.set_drop(true));
    reader.play();
    let end = |sample: gst::Sample| {
        let length = sample.buffer()?.duration().unwrap_or_default();
        Some(time_of(&sample)? + length.seconds_f64())
    };
    for sink in sinks {
        loop {
            match reader.next(sink).map(|sample| sample.map(end)) {
                Ok(Some(end)) if end >= Some(stated - SHORTFALL) => return false,
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return true,
            }
        }
    }
    true
}
