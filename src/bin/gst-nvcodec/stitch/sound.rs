//! Which sound the output gets, and whether that is copied or encoded.

use crate::footage::ending::is_silent_after;
use crate::footage::{Input, Kind, sound_decoder};
use crate::output;

/// The sample rate of sound that is encoded.
pub const RATE: i32 = 48_000;

/// The AAC encoders, the best first.
const ENCODERS: [Encoder; 3] = [
    Encoder {
        name: "avenc_aac",
        priming: 1024,
    },
    Encoder {
        name: "fdkaacenc",
        priming: 2048,
    },
    Encoder {
        name: "voaacenc",
        priming: 1600,
    },
];

#[derive(Clone, Copy)]
pub struct Encoder {
    pub name: &'static str,
    /// The samples of silence that it puts before the sound.
    priming: i32,
}

#[derive(Clone, Copy)]
pub struct Sound {
    pub input: usize,
    /// `None` if the sound is copied.
    pub encoder: Option<Encoder>,
    /// The seconds by which decoding and encoding make it late. Neither the timestamps nor the muxers allow for them.
    pub delay: f64,
}

impl Sound {
    /// That of the first input that has any, once the seconds in `skips` are left out.
    pub fn of(inputs: &[Input], skips: &[f64]) -> Option<Self> {
        // If the reading fails, the stitching will too, and tell of that.
        let has_ended =
            |it: usize| skips[it] > 0.0 && is_silent_after(&inputs[it], skips[it]).unwrap_or(false);
        let mut sounds =
            (inputs.iter().enumerate()).filter_map(|(n, it)| Some((n, it.sound.as_ref()?)));
        let (input, coded) = sounds.find(|it| !has_ended(it.0))?;
        let is_aac = coded.has_name("audio/mpeg") && matches!(coded.get("mpegversion"), Ok(2 | 4));
        let is_installed = |it: &Encoder| gst::ElementFactory::find(it.name).is_some();
        let can_decode = coded.has_name("audio/x-raw") || sound_decoder::find(coded).is_some();
        let encoder = (ENCODERS.into_iter().find(is_installed)).filter(|_| can_decode);
        if !is_aac && encoder.is_none() {
            output::warn(format_args!(
                "the video gets no sound, because GStreamer cannot turn {} into AAC; install gst-libav",
                coded.name()
            ));
            return None;
        }
        // A track of an MP4 file cannot follow a change of format, and only decoded sound can have its gaps filled.
        let is_copyable = is_aac && !inputs[input].is_mpeg && inputs[input].kind != Kind::Live;
        let encoder = encoder.filter(|_| !is_copyable);
        let decoding = sound_decoder::delay(coded);
        let delay = encoder.map_or(0.0, |it| decoding + f64::from(it.priming) / f64::from(RATE));
        Some(Self {
            input,
            encoder,
            delay,
        })
    }
}
