//! NVDEC through libnvcuvid: what a GPU decodes, the driver's parser, and decoder sessions.

mod api;
mod parser;
mod session;

use std::collections::hash_map::{Entry, HashMap};

use nvidia_video_codec_sdk::sys::cuviddec::CUVIDDECODECAPS;
pub use nvidia_video_codec_sdk::sys::cuviddec::{
    cudaVideoChromaFormat as ChromaFormat, cudaVideoCodec as CodecType,
};
use once_cell::sync::Lazy;
use parking_lot::Mutex;
pub use parser::{CodedPicture, DisplayInfo, Parser, ParserCallbacks};
pub use session::{DecodeStatus, IdleSession, MappedSurface, Session, SessionConfig};

use super::cuda::Context;
use crate::error::{Result, error};

/// The most decode surfaces that a session can have.
pub const MAX_SURFACES: u32 = 32;

/// What a session cannot change once it is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Profile {
    pub codec: CodecType,
    pub chroma: ChromaFormat,
    pub depth: u32,
}

/// What a GPU can do with a [`Profile`]. Sizes are coded widths and heights.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub engines: usize,
    pub min_size: (u32, u32),
    pub max_size: (u32, u32),
    pub max_macroblocks: u32,
}

impl Limits {
    pub fn allow(&self, width: u32, height: u32) -> bool {
        (self.min_size.0..=self.max_size.0).contains(&width)
            && (self.min_size.1..=self.max_size.1).contains(&height)
            && width * height / 256 <= self.max_macroblocks
    }
}

/// Fails, with the remedy, if the driver's decode library cannot be used.
pub fn load() -> Result<()> {
    api::get().map(drop)
}

/// Gives `None` if the GPU does not decode the profile, and `Unavailable` if the driver refuses the query.
/// Answers are cached.
pub fn limits(context: &Context, profile: Profile) -> Result<Option<Limits>> {
    type Answers = HashMap<(u32, Profile), Option<Limits>>;
    static KNOWN: Lazy<Mutex<Answers>> = Lazy::new(Mutex::default);
    Ok(match KNOWN.lock().entry((context.device().id, profile)) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(unknown) => *unknown.insert(query_limits(context, profile)?),
    })
}

fn query_limits(context: &Context, profile: Profile) -> Result<Option<Limits>> {
    let api = api::get()?;
    let _current = context.enter()?;
    let mut caps = CUVIDDECODECAPS {
        eCodecType: profile.codec,
        eChromaFormat: profile.chroma,
        nBitDepthMinus8: profile.depth - 8,
        ..Default::default()
    };
    // SAFETY: the structure is initialised and a context is current.
    let status = unsafe { (api.cuvidGetDecoderCaps)(&mut caps) };
    if status != 0 {
        return Err(error!(
            Unavailable,
            "the driver will not say what NVDEC on the {} decodes (cuvidGetDecoderCaps: status {status}). \
             This happens in containers that get only some of a host's GPUs: give it all of them and choose \
             one with CUDA_VISIBLE_DEVICES, or update the driver",
            context.device().name
        ));
    }
    Ok((caps.bIsSupported != 0).then(|| Limits {
        engines: usize::from(caps.nNumNVDECs).max(1),
        min_size: (caps.nMinWidth.into(), caps.nMinHeight.into()),
        max_size: (caps.nMaxWidth, caps.nMaxHeight),
        max_macroblocks: caps.nMaxMBCount,
    }))
}
