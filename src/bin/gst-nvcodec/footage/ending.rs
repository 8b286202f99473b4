//! Where a recording's tracks really end. Its header gives only the length of the longest.

use super::Input;
use super::reader::{Media, Reader, time_of};

/// An input is taken to be cut off if it ends this many seconds before it said it would.
pub const SHORTFALL: f64 = 0.5;

/// The seconds by which a recording is cut off, if it is.
pub fn shortfall(input: &Input) -> Option<f64> {
    let stated = input.end.filter(|_| !input.is_mpeg)?;
    let last = track_ends(input)?.iter().map(|it| it.1).fold(0.0, f64::max);
    Some(stated - last).filter(|&it| it > SHORTFALL)
}

/// The end of the shortest camera in a recording that holds several, if its demuxer would not tell of that before
/// the file ends.
pub fn of_shortest_track(input: &Input) -> Option<f64> {
    if input.tracks.len() < 2 || !input.ends_tracks_together {
        return None;
    }
    let videos = track_ends(input)?
        .into_iter()
        .filter(|it| it.0 == Media::Video);
    let is_camera = |number| input.tracks.iter().any(|it| it.number == Some(number));
    let cameras = videos.enumerate().filter(|it| is_camera(it.0));
    cameras.map(|(_, (_, end))| end).reduce(f64::min)
}

/// Reads the whole input, without decoding it.
fn track_ends(input: &Input) -> Option<Vec<(Media, f64)>> {
    /// How many of each track's last buffers are kept. The last to be stored may not be the last to be shown.
    const KEPT: u32 = 17;
    let reader = Reader::open(&input.location, None, |_, _| Some(String::new())).ok()?;
    let tracks = || (reader.streams.iter()).filter_map(|it| Some((it.media, it.sink.as_ref()?)));
    for (_, sink) in tracks() {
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
    let mut ends = Vec::new();
    for (media, sink) in tracks() {
        let mut last = 0.0;
        while let Some(sample) = reader.next(sink).ok()? {
            last = end(sample).unwrap_or_default().max(last);
        }
        ends.push((media, last));
    }
    Some(ends)
}
