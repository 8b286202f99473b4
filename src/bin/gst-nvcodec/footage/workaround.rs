//! Ways to read a file that its demuxer gets wrong by itself.

use gst::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Workaround {
    /// For a transport stream with no program clock, to whose frames `tsdemux` gives no times. From
    /// `pushfilesrc` it takes the file for a broadcast, and goes by the frames' own timestamps.
    Broadcast,
    /// Hides an MP4 file's duration from `qtdemux`. That skips a track which lasts under a fifth of it, as in
    /// the later parts of a split recording.
    LateStart,
    /// The same for a clip with an edit list. Before 1.28, `qtdemux` counts the hidden frames towards the
    /// duration, and so ends the tracks early.
    EditList,
}

impl Workaround {
    /// The URI from which to read a file. `None` if `uri` is no file, or the source is not installed.
    pub fn uri(self, uri: &str) -> Option<String> {
        let path = uri.strip_prefix("file:")?;
        match self {
            Self::Broadcast => {
                gst::ElementFactory::find("pushfilesrc").map(|_| format!("pushfile:{path}"))
            }
            Self::LateStart | Self::EditList => Some(uri.into()),
        }
    }

    pub fn apply(self, uridecodebin: &gst::Element) {
        uridecodebin.connect("source-setup", false, move |values| {
            let source: gst::Element = values[1].get().expect("the signal has the source");
            match self {
                Self::Broadcast => source.set_property("time-segment", true),
                Self::LateStart | Self::EditList => hide_duration(&source),
            }
            None
        });
    }
}

/// Makes the duration in the movie header 0, which means unknown, when the demuxer pulls the `moov` box.
fn hide_duration(source: &gst::Element) {
    let pad = source.static_pad("src").expect("a source has one");
    let pulled = gst::PadProbeType::PULL | gst::PadProbeType::BUFFER;
    pad.add_probe(pulled, |_, info| {
        if let Some(buffer) = info.buffer_mut()
            && let Some(field) = (buffer.map_readable().ok()).and_then(|it| duration_field(&it))
            && let Ok(mut bytes) = buffer.make_mut().map_writable()
        {
            bytes[field].fill(0);
        }
        gst::PadProbeReturn::Ok
    });
}

/// Where the duration is, if `bytes` are a `moov` box that begins with its `mvhd` (ISO/IEC 14496-12, 8.2.2).
fn duration_field(bytes: &[u8]) -> Option<std::ops::Range<usize>> {
    let start = bytes.get(..48)?;
    let has_long_times = start[16] == 1;
    (&start[4..8] == b"moov" && &start[12..16] == b"mvhd").then_some(if has_long_times {
        40..48
    } else {
        32..36
    })
}
