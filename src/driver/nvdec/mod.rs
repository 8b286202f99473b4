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
pub use parser::{CodedPicture, Display, Listener, Parser};
pub use session::{Mapped, Session, Shape};

use self::api::call;
use super::cuda::Context;
use crate::error::Result;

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
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub engines: usize,
    pub min_size: (u32, u32),
    pub max_size: (u32, u32),
    pub max_macroblocks: u32,
}

/// Fails, with the remedy, if the driver's decode library cannot be used.
pub fn load() -> Result<()> {
    api::get().map(drop)
}

/// Gives `None` if the GPU does not decode the profile. The answer cannot change, so the driver is asked once.
pub fn limits(context: &Context, profile: Profile) -> Result<Option<Limits>> {
    type Answers = HashMap<(u32, Profile), Option<Limits>>;
    static KNOWN: Lazy<Mutex<Answers>> = Lazy::new(Mutex::default);
    Ok(match KNOWN.lock().entry((context.device().id, profile)) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(unknown) => *unknown.insert(ask_for_limits(context, profile)?),
    })
}

fn ask_for_limits(context: &Context, profile: Profile) -> Result<Option<Limits>> {
    let api = api::get()?;
    let _current = context.enter()?;
    let mut caps = CUVIDDECODECAPS {
        eCodecType: profile.codec,
        eChromaFormat: profile.chroma,
        nBitDepthMinus8: profile.depth - 8,
        ..Default::default()
    };
    // SAFETY: the structure is initialised and a context is current.
    unsafe { call!(api, cuvidGetDecoderCaps(&mut caps)) }?;
    Ok((caps.bIsSupported != 0).then(|| Limits {
        engines: usize::from(caps.nNumNVDECs).max(1),
        min_size: (caps.nMinWidth.into(), caps.nMinHeight.into()),
        max_size: (caps.nMaxWidth, caps.nMaxHeight),
        max_macroblocks: caps.nMaxMBCount,
    }))
}
