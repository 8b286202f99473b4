//! One GPU: its engines, their limits, and how fast frames get to and from it.

use std::fmt;
use std::time::{Duration, Instant};

use gstnvcodec::command::driver::cuda::{Context, Device, DeviceBuffer, PinnedBuffer, Stream};
use gstnvcodec::command::driver::nvdec::{self, ChromaFormat, CodecType, Profile};
use gstnvcodec::command::driver::nvenc;
use gstnvcodec::command::error::Result;
use serde::Serialize;

use super::{field, finding};
use crate::output::Finding;

/// One 2160p NV12 frame.
const TRANSFER_BYTES: usize = 3840 * 2160 * 3 / 2;
const TRANSFER_ROUNDS: usize = 5;

const H264: &str = "H.264";
const PROFILES: [(&str, CodecType, u32); 7] = [
    (H264, CodecType::cudaVideoCodec_H264, 8),
    ("H.264 10-bit", CodecType::cudaVideoCodec_H264, 10),
    ("H.265", CodecType::cudaVideoCodec_HEVC, 8),
    ("H.265 10-bit", CodecType::cudaVideoCodec_HEVC, 10),
    ("H.265 12-bit", CodecType::cudaVideoCodec_HEVC, 12),
    ("VP9", CodecType::cudaVideoCodec_VP9, 8),
    ("VP9 10-bit", CodecType::cudaVideoCodec_VP9, 10),
];

#[derive(Serialize)]
pub struct Gpu {
    pub id: u32,
    name: String,
    compute_capability: String,
    memory_bytes: usize,
    free_memory_bytes: usize,
    nvdec: Vec<Decoding>,
    nvenc: Encoding,
    pinned: Rates,
    pageable: Rates,
}

#[derive(Serialize)]
struct Decoding {
    format: &'static str,
    engines: usize,
    min_size: (u32, u32),
    max_size: (u32, u32),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Encoding {
    Available {
        min_size: (u32, u32),
        max_size: (u32, u32),
        max_bframes: u32,
    },
    Unavailable {
        unavailable: String,
    },
}

/// In gigabytes a second.
#[derive(Serialize)]
struct Rates {
    to_gpu: f64,
    from_gpu: f64,
}

impl Gpu {
    /// Whether a session could be opened.
    pub fn has_nvenc(&self) -> bool {
        matches!(self.nvenc, Encoding::Available { .. })
    }

    pub fn decodes_h264(&self) -> bool {
        self.nvdec.iter().any(|decoding| decoding.format == H264)
    }
}

pub fn check(device: &'static Device, findings: &mut Vec<Finding>) -> Option<Gpu> {
    let subject = format!("GPU {}", device.id);
    let failed = |cause| {
        findings.push(finding(
            "gpu-unusable",
            &subject,
            &format!("{subject}: {cause}"),
        ))
    };
    examine(device).map_err(failed).ok()
}

fn examine(device: &'static Device) -> Result<Gpu> {
    let context = Context::primary(device)?;
    let stream = Stream::new(&context, "doctor")?;
    let (major, minor) = device.capability;
    Ok(Gpu {
        id: device.id,
        name: device.name.clone(),
        compute_capability: format!("{major}.{minor}"),
        memory_bytes: device.memory_bytes,
        free_memory_bytes: context.free_memory()?,
        nvdec: decoding(&context),
        nvenc: encoding(&stream),
        pinned: rates(&stream, &mut PinnedBuffer::new(&context, TRANSFER_BYTES)?)?,
        pageable: rates(&stream, &mut vec![1; TRANSFER_BYTES])?,
    })
}

fn decoding(context: &Context) -> Vec<Decoding> {
    let supported = |(format, codec, depth)| {
        let chroma = ChromaFormat::cudaVideoChromaFormat_420;
        let limits = nvdec::limits(
            context,
            Profile {
                codec,
                chroma,
                depth,
            },
        )
        .ok()??;
        let nvdec::Limits {
            engines,
            min_size,
            max_size,
            ..
        } = limits;
        Some(Decoding {
            format,
            engines,
            min_size,
            max_size,
        })
    };
    PROFILES.into_iter().filter_map(supported).collect()
}

fn encoding(stream: &Stream) -> Encoding {
    match nvenc::Session::open(stream.context(), stream).and_then(|session| session.limits()) {
        Ok(nvenc::Limits {
            min_size,
            max_size,
            max_bframes,
            ..
        }) => Encoding::Available {
            min_size,
            max_size,
            max_bframes,
        },
        Err(cause) => Encoding::Unavailable {
            unavailable: cause.to_string(),
        },
    }
}

fn rates(stream: &Stream, host: &mut [u8]) -> Result<Rates> {
    let buffer = DeviceBuffer::new(stream.context(), host.len())?;
    Ok(Rates {
        to_gpu: best_rate(|| buffer.write(stream, 0, host))?,
        from_gpu: best_rate(|| buffer.read(stream, 0, host))?,
    })
}

fn best_rate(mut copy: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut best = Duration::MAX;
    for _ in 0..TRANSFER_ROUNDS {
        let start = Instant::now();
        copy()?;
        best = best.min(start.elapsed());
    }
    Ok(TRANSFER_BYTES as f64 / best.as_secs_f64() / 1e9)
}

fn size_range(min: (u32, u32), max: (u32, u32)) -> String {
    format!("{}x{} to {}x{}", min.0, min.1, max.0, max.1)
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "GPU {}: {}", self.id, self.name)?;
        field(out, "Compute capability", &self.compute_capability)?;
        let (free, total) = (self.free_memory_bytes >> 20, self.memory_bytes >> 20);
        field(out, "Memory", &format!("{free} of {total} MiB free"))?;
        let engines = self
            .nvdec
            .first()
            .map(|decoding| decoding.engines.to_string());
        field(
            out,
            "NVDEC engines",
            engines.as_deref().unwrap_or("none that can be used"),
        )?;
        for Decoding {
            format,
            min_size,
            max_size,
            ..
        } in &self.nvdec
        {
            field(
                out,
                &format!("NVDEC {format}"),
                &size_range(*min_size, *max_size),
            )?;
        }
        match &self.nvenc {
            Encoding::Available {
                min_size,
                max_size,
                max_bframes,
            } => {
                let sizes = size_range(*min_size, *max_size);
                field(
                    out,
                    "NVENC H.264",
                    &format!("{sizes}, up to {max_bframes} B-frames"),
                )?;
            }
            Encoding::Unavailable { unavailable } => field(out, "NVENC", unavailable)?,
        }
        for (name, rates) in [
            ("Pinned copies", &self.pinned),
            ("Pageable copies", &self.pageable),
        ] {
            let Rates { to_gpu, from_gpu } = rates;
            field(
                out,
                name,
                &format!("{to_gpu:.1} GB/s to the GPU, {from_gpu:.1} GB/s from it"),
            )?;
        }
        Ok(())
    }
}
