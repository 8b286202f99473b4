//! Checks that each available encoder backend preserves the pictures and timestamps that it is given.

use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde::Serialize;

use super::clip::{B_FRAMES, BITRATE_CHANGE, Clip, PLAIN, SIZE_CHANGE};
use super::field;
use super::gpu::Gpu;
use super::round_trip::{self, Codec, LIBAV, NVDEC, OPENH264};
use crate::output::Finding;

/// The driver may first have to compile the CUDA encoder's kernels.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The clips of one backend on one GPU.
#[derive(Serialize)]
pub struct Encoder {
    backend: &'static str,
    gpu: Option<u32>,
    clips: Vec<ClipResult>,
}

#[derive(Serialize)]
struct ClipResult {
    clip: &'static str,
    /// `None` if no decoder for the clip is installed, so that it was not tried.
    decoder: Option<&'static str>,
    problem: Option<String>,
}

pub fn check(gpus: &[Gpu], findings: &mut Vec<Finding>) -> Vec<Encoder> {
    if crate::plugin::tracer_factory().is_none() {
        return Vec::new();
    }
    let mut backends: Vec<(_, _, &[Clip])> = Vec::new();
    for gpu in gpus {
        if gpu.has_nvenc() {
            backends.push((
                "nvenc",
                Some(gpu.id),
                &[PLAIN, B_FRAMES, BITRATE_CHANGE, SIZE_CHANGE],
            ));
        }
        backends.push(("cuda", Some(gpu.id), &[PLAIN]));
    }
    backends.push(("software", None, &[PLAIN]));

    let mut encoders = Vec::new();
    for (backend, gpu, clips) in backends {
        let device_id = gpu.map_or(-1, i64::from);
        let codec = Codec::encoder()
            .with("backend", backend)
            .with("cuda-device-id", device_id);
        if codec.opens() {
            let clips = clips
                .iter()
                .map(|clip| check_clip(clip, &codec, gpus))
                .collect();
            encoders.push(Encoder {
                backend,
                gpu,
                clips,
            });
        }
    }
    findings.extend(encoders.iter().flat_map(Encoder::findings));
    encoders
}

/// FFmpeg's decoder comes first, since it shares nothing with the encoders. OpenH264's takes no `avc`.
fn decoder_for(clip: &Clip, gpus: &[Gpu]) -> Option<Codec> {
    let on_gpu = |gpu: &Gpu| {
        Codec::new(NVDEC)
            .with("backend", "nvdec")
            .with("cuda-device-id", gpu.id)
    };
    let nvdec = gpus.iter().find(|gpu| gpu.decodes_h264()).map(on_gpu);
    let openh264 = (clip.stream_format == "byte-stream").then(|| Codec::new(OPENH264));
    let candidates = [Some(Codec::new(LIBAV)), nvdec, openh264];
    candidates.into_iter().flatten().find(Codec::opens)
}

fn check_clip(clip: &'static Clip, encoder: &Codec, gpus: &[Gpu]) -> ClipResult {
    let decoder = decoder_for(clip, gpus);
    let name = decoder.as_ref().map(|decoder| decoder.element.factory);
    let problem = decoder.and_then(|decoder| {
        // The clip runs on its own thread, so that a driver that hangs does not hang the command.
        let (encoder, (sender, receiver)) = (encoder.clone(), mpsc::channel());
        std::thread::spawn(move || sender.send(round_trip::check(clip, &encoder, &decoder)));
        match receiver.recv_timeout(TIMEOUT) {
            Ok(outcome) => outcome.err(),
            Err(RecvTimeoutError::Timeout) => {
                Some("the clip is not finished within a minute".into())
            }
            Err(RecvTimeoutError::Disconnected) => Some("the check has panicked".into()),
        }
    });
    ClipResult {
        clip: clip.name,
        decoder: name,
        problem,
    }
}

impl Encoder {
    fn name(&self) -> String {
        match self.gpu {
            Some(gpu) => format!("{} on GPU {gpu}", self.backend),
            None => self.backend.into(),
        }
    }

    fn findings(&self) -> impl Iterator<Item = Finding> {
        self.clips.iter().filter_map(|result| {
            let (problem, decoder) = result.problem.as_ref().zip(result.decoder)?;
            Some(Finding {
                kind: "wrong-encoding",
                subject: self.backend.into(),
                problem: format!(
                    "nvh264enc with backend={} fails the {} clip, checked with {decoder}: {}.",
                    self.name(),
                    result.clip,
                    problem.trim_end_matches('.')
                ),
                remedy:
                    "Name a backend that passes in the property backend, or get upstream's encoder \
                         back as docs/upstream.md describes. Please report this with the output of \
                         gst-nvcodec doctor --json."
                        .into(),
            })
        })
    }
}

impl fmt::Display for Encoder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let describe = |result: &ClipResult| match (result.decoder, &result.problem) {
            (None, _) => format!("{}: not tried (install {})", result.clip, LIBAV.package),
            (_, None) => format!("{}: correct", result.clip),
            (_, Some(_)) => format!("{}: WRONG", result.clip),
        };
        let results: Vec<_> = self.clips.iter().map(describe).collect();
        field(out, &self.name(), &results.join("; "))
    }
}
