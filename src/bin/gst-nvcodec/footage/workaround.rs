//! Ways to read a file that its demuxer gets wrong by itself. `recordingsrc` carries them out.

use gst::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Workaround {
    /// For a transport stream with no program clock, to whose frames `tsdemux` gives no times.
    Broadcast,
    /// For an MP4 file. `qtdemux` skips a track which lasts under a fifth of the movie, as in the later parts of a
    /// split recording. Before 1.28 it also counts frames that an edit list hides, and so ends the tracks early.
    HideDuration,
    /// For any other MPEG stream, whose demuxer would close up a stretch that is lost.
    KeepGaps,
}

impl Workaround {
    /// The URI that makes `uridecodebin` choose `recordingsrc`. `None` if `uri` is no file.
    pub fn uri(uri: &str) -> Option<String> {
        Some(format!("recording:{}", uri.strip_prefix("file:")?))
    }

    /// The value of the source's property `workaround`.
    pub fn nick(self) -> &'static str {
        match self {
            Self::Broadcast => "broadcast",
            Self::HideDuration => "hide-duration",
            Self::KeepGaps => "keep-gaps",
        }
    }

    pub fn apply(self, uridecodebin: &gst::Element) {
        uridecodebin.connect("source-setup", false, move |values| {
            let source: gst::Element = values[1].get().expect("the signal has the source");
            source.set_property_from_str("workaround", self.nick());
            None
        });
    }
}
