//! A sound track, copied from a tensor of samples.

use std::sync::OnceLock;

use gst::prelude::*;
use pyo3::exceptions::{PyTypeError, PyValueError};

use crate::error::Result;
use crate::tensor::ForeignTensor;

/// Sound may overshoot a little. Floats beyond this are on another scale, such as that of int16.
const MOST_LEVEL: f64 = 100.0;

pub struct Sound {
    pub caps: gst::Caps,
    /// All samples, interleaved.
    pub buffer: gst::Buffer,
}

impl Sound {
    pub fn copy_of(tensor: &ForeignTensor, rate: u32) -> Result<Self> {
        let format = match tensor.type_name().as_str() {
            "int16" => "S16LE",
            "float32" => "F32LE",
            "float64" => "F64LE",
            other => {
                let text = format!("audio must be float32, float64 or int16, not {other}");
                return Err(PyTypeError::new_err(text).into());
            }
        };
        let axes = Vec::from_iter(tensor.shape.iter().copied().zip(tensor.strides.clone()));
        let (samples, channels) = match axes[..] {
            [samples @ (1.., _)] => (samples, (1, 0)),
            [channels @ (1 | 2, _), samples @ (1.., _)]
            | [samples @ (1.., _), channels @ (1 | 2, _)] => (samples, channels),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "audio must be (samples,), (channels, samples) or (samples, channels), with one or \
                     two channels and some samples, not {:?}",
                    tensor.shape
                ))
                .into());
            }
        };

        // Strides may be negative, so the first element need not be the lowest.
        let reaches = [samples, channels].map(|(count, stride)| (count - 1) * stride);
        let lowest: i64 = reaches.iter().map(|reach| *reach.min(&0)).sum();
        let size = tensor.element_bytes();
        let mut span = vec![
            0;
            reaches
                .iter()
                .map(|it| it.unsigned_abs() as usize)
                .sum::<usize>()
                + size
        ];
        let from = tensor.address.wrapping_add_signed(lowest);
        // SAFETY: the span runs from the borrowed tensor's lowest element to its highest, and is not touched
        // until the copy has ended.
        unsafe {
            match &tensor.stream {
                Some(stream) => {
                    stream.download_bytes(from, span.as_mut_ptr(), span.len())?;
                    stream.synchronize()?;
                }
                None => span.as_mut_ptr().copy_from(from as *const u8, span.len()),
            }
        }
        let mut interleaved = Vec::new();
        for sample in 0..samples.0 {
            for channel in 0..channels.0 {
                let offset = sample * samples.1 + channel * channels.1 - lowest;
                interleaved.extend_from_slice(&span[offset as usize..][..size]);
            }
        }
        // The encoder would give up at such a sample, and the muxer would not notice.
        let is_valid = |sample: &[u8]| match (sample.try_into(), sample.try_into()) {
            (Ok(single), _) => f32::from_le_bytes(single).abs() < MOST_LEVEL as f32,
            (_, Ok(double)) => f64::from_le_bytes(double).abs() < MOST_LEVEL,
            _ => true,
        };
        if let Some(bad) = interleaved.chunks(size).position(|it| !is_valid(it)) {
            let sample = bad as i64 / channels.0;
            let text =
                format!("audio sample {sample} is NaN or far too large. Floats run from -1 to 1");
            return Err(PyValueError::new_err(text).into());
        }
        let mut buffer = gst::Buffer::from_mut_slice(interleaved);
        buffer.make_mut().set_pts(gst::ClockTime::ZERO);
        let caps = gst::Caps::builder("audio/x-raw")
            .field("format", format)
            .field("layout", "interleaved")
            .field("rate", rate as i32)
            .field("channels", channels.0 as i32)
            .build();
        Ok(Self { caps, buffer })
    }
}

/// An AAC encoder starts with a packet of silence, for which `mp4mux` writes no edit. The sound would be late
/// by that packet, so it is left out, and the next one fades in.
pub fn remove_delay(encoder: &gst::Element) {
    let pad = encoder.static_pad("src").expect("an encoder has this pad");
    let delay = OnceLock::new();
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, probed| {
        let packet = probed.buffer_mut().expect("it probes buffers").make_mut();
        let Some(&delay) = delay.get() else {
            delay.get_or_init(|| packet.duration().unwrap_or_default());
            return gst::PadProbeReturn::Drop;
        };
        let time = packet.pts().map(|time| time.saturating_sub(delay));
        packet.set_pts(time);
        packet.set_dts(time);
        gst::PadProbeReturn::Ok
    });
}
