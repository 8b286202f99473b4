//! What a GPU's NVDEC decodes, in a form that can be stored and used without a CUDA context.

use serde::{Deserialize, Serialize};

use super::profile;
use crate::codec::syntax::{Chroma, Codec, Coding};
use crate::driver::cuda::{Context, Device};
use crate::driver::nvdec::{self, Limits};
use crate::error::Result;

const DEPTHS: [u32; 3] = [8, 10, 12];
/// This backend has no surface format for 4:2:2.
const CHROMA_FORMATS: [Chroma; 3] = [Chroma::Mono, Chroma::Yuv420, Chroma::Yuv444];

/// One kind of stream that a GPU decodes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Capability {
    pub codec: Codec,
    pub chroma: Chroma,
    pub depth: u32,
    pub limits: Limits,
}

impl Capability {
    pub fn covers(&self, coding: &Coding) -> bool {
        (self.codec, self.chroma) == (coding.codec, coding.chroma)
            && [coding.luma_depth, coding.chroma_depth] == [self.depth; 2]
            && self.limits.allow(coding.width, coding.height)
    }
}

/// Queries the driver, which opens the GPU for a moment. A query that the driver refuses, as it does in some
/// containers, counts as unsupported. An error means that the GPU could not be opened.
pub fn capabilities(device: &'static Device) -> Result<Vec<Capability>> {
    if nvdec::load().is_err() {
        return Ok(Vec::new());
    }
    let context = Context::primary(device)?;
    let mut found = Vec::new();
    for codec in [Codec::H264, Codec::H265, Codec::Vp9] {
        for chroma in CHROMA_FORMATS {
            for depth in DEPTHS {
                let limits = nvdec::limits(&context, profile(codec, chroma, depth));
                found.extend(limits.ok().flatten().map(|limits| Capability {
                    codec,
                    chroma,
                    depth,
                    limits,
                }));
            }
        }
    }
    Ok(found)
}
