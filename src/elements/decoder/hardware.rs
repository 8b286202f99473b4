//! What this machine's GPUs decode. It decides the decoders' ranks, their GPU, and the streams they take.
//!
//! Asking the driver opens each GPU, which takes a few tenths of a second. So the answer is kept in
//! GStreamer's registry, and only a scan of the plugin asks.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::codec::decode::nvdec::{self, Capability};
use crate::codec::syntax::{Chroma, Codec, Coding};
use crate::driver::cuda;

/// The field of the plugin's cache data. Upstream's plugin keeps fields of its own there.
const CACHE_FIELD: &str = "rs-nvdec-capabilities";

/// In the order of `cuda-device-id`.
static GPUS: OnceLock<Vec<Gpu>> = OnceLock::new();

#[derive(Serialize, Deserialize)]
struct Gpu {
    name: String,
    /// `None` if the GPU could not be opened, as when it was full. It is then taken to decode anything,
    /// so that a passing shortage does not cost the decoders their rank.
    capabilities: Option<Vec<Capability>>,
}

/// Reads what the registry has stored, or else asks the GPUs.
pub fn load(plugin: &gst::Plugin) {
    let devices = cuda::devices().unwrap_or_default();
    let stored = || {
        let text = plugin.cache_data()?.get::<&str>(CACHE_FIELD).ok()?;
        let gpus: Vec<Gpu> = serde_json::from_str(text).ok()?;
        let names = gpus.iter().map(|gpu| &gpu.name);
        names
            .eq(devices.iter().map(|device| &device.name))
            .then_some(gpus)
    };
    let ask = |device: &'static cuda::Device| Gpu {
        name: device.name.clone(),
        capabilities: nvdec::capabilities(device).ok(),
    };
    GPUS.get_or_init(|| stored().unwrap_or_else(|| devices.iter().map(ask).collect()));
}

/// Adds what [`load`] found to the plugin's cache data. Upstream's init replaces that, so call this after it.
pub fn store(plugin: &gst::Plugin) {
    let mut data = (plugin.cache_data())
        .map_or_else(|| gst::Structure::new_empty("nvcodec"), ToOwned::to_owned);
    data.set(
        CACHE_FIELD,
        serde_json::to_string(gpus()).expect("it has only names and numbers"),
    );
    plugin.set_cache_data(data);
}

fn gpus() -> &'static [Gpu] {
    GPUS.get().map_or(&[], Vec::as_slice)
}

impl Gpu {
    fn has(&self, is_wanted: impl Fn(&Capability) -> bool) -> bool {
        (self.capabilities.as_ref()).is_none_or(|all| all.iter().any(is_wanted))
    }
}

/// The `cuda-device-id` of each GPU that decodes `codec`.
pub fn gpus_for(codec: Codec) -> Vec<u32> {
    let decodes = |(_, gpu): &(u32, &Gpu)| gpu.has(|capability| capability.codec == codec);
    (0..)
        .zip(gpus())
        .filter(decodes)
        .map(|(id, _)| id)
        .collect()
}

/// The stream that parsed caps describe, if they say enough, and `gpu` does not decode it.
pub fn unsupported_stream(gpu: u32, codec: Codec, caps: &gst::CapsRef) -> Option<Coding> {
    let coding = coding_in(codec, caps.structure(0)?)?;
    let decodes = gpus()
        .get(gpu as usize)?
        .has(|capability| capability.covers(&coding));
    (!decodes).then_some(coding)
}

/// Demuxers give only the profile, and parsers the chroma format and depth too.
fn coding_in(codec: Codec, fields: &gst::StructureRef) -> Option<Coding> {
    let profile = fields.get::<&str>("profile").ok();
    let (chroma, depth) = (PROFILES.iter())
        .find(|(of, _, _, names)| *of == codec && profile.is_some_and(|it| names.contains(&it)))
        .map(|&(_, chroma, depth, _)| (chroma, depth))
        .unzip();
    let chroma = match fields.get::<&str>("chroma-format") {
        Ok("4:0:0") => Chroma::Mono,
        Ok("4:2:0") => Chroma::Yuv420,
        Ok("4:2:2") => Chroma::Yuv422,
        Ok("4:4:4") => Chroma::Yuv444,
        _ => chroma?,
    };
    let luma_depth = fields.get::<u32>("bit-depth-luma").ok().or(depth)?;
    let chroma_depth = fields
        .get::<u32>("bit-depth-chroma")
        .ok()
        .filter(|_| chroma != Chroma::Mono);
    // The smallest block of each codec. Caps give the size after cropping.
    let block = match codec {
        Codec::H264 => 16,
        Codec::H265 => 8,
        Codec::Vp9 => 1,
    };
    let side = |name| {
        Some(
            u32::try_from(fields.get::<i32>(name).ok()?)
                .ok()?
                .next_multiple_of(block),
        )
    };
    Some(Coding {
        codec,
        width: side("width")?,
        height: side("height")?,
        chroma,
        luma_depth,
        chroma_depth: chroma_depth.unwrap_or(luma_depth),
    })
}

/// The profiles, as caps name them, whose streams have at most this chroma format and depth.
#[rustfmt::skip]
const PROFILES: [(Codec, Chroma, u32, &[&str]); 17] = [
    (Codec::H264, Chroma::Yuv420, 8, &["constrained-baseline", "baseline", "main", "high", "constrained-high", "progressive-high"]),
    (Codec::H264, Chroma::Yuv420, 10, &["high-10", "progressive-high-10", "high-10-intra"]),
    (Codec::H264, Chroma::Yuv422, 10, &["high-4:2:2", "high-4:2:2-intra"]),
    (Codec::H264, Chroma::Yuv444, 8, &["high-4:4:4", "high-4:4:4-intra", "cavlc-4:4:4-intra"]),
    (Codec::H265, Chroma::Yuv420, 8, &["main", "main-still-picture", "main-intra"]),
    (Codec::H265, Chroma::Yuv420, 10, &["main-10", "main-10-intra"]),
    (Codec::H265, Chroma::Yuv420, 12, &["main-12", "main-12-intra"]),
    (Codec::H265, Chroma::Yuv422, 10, &["main-422-10", "main-422-10-intra"]),
    (Codec::H265, Chroma::Yuv422, 12, &["main-422-12", "main-422-12-intra"]),
    (Codec::H265, Chroma::Yuv444, 8, &["main-444", "main-444-intra", "main-444-still-picture"]),
    (Codec::H265, Chroma::Yuv444, 10, &["main-444-10", "main-444-10-intra"]),
    (Codec::H265, Chroma::Yuv444, 12, &["main-444-12", "main-444-12-intra"]),
    (Codec::H265, Chroma::Mono, 8, &["monochrome"]),
    (Codec::Vp9, Chroma::Yuv420, 8, &["0"]),
    (Codec::Vp9, Chroma::Yuv444, 8, &["1"]),
    (Codec::Vp9, Chroma::Yuv420, 10, &["2"]),
    (Codec::Vp9, Chroma::Yuv444, 10, &["3"]),
];

/// `caps` with the profiles and sizes that some GPU decodes. They stay open if that is not known, or is none.
pub fn limited(codec: Codec, mut caps: gst::Caps) -> gst::Caps {
    let known: Option<Vec<_>> = gpus().iter().map(|gpu| gpu.capabilities.as_ref()).collect();
    let all: Vec<_> = known
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| it.codec == codec)
        .collect();
    let side = |of: fn((u32, u32)) -> u32| {
        let least = all.iter().map(|it| of(it.limits.min_size)).min()?;
        let most = all.iter().map(|it| of(it.limits.max_size)).max()?;
        Some(gst::IntRange::new(least as i32, most as i32))
    };
    if let (Some(width), Some(height)) = (side(|size| size.0), side(|size| size.1)) {
        let profiles = (PROFILES.iter())
            .filter(|(of, chroma, depth, _)| {
                all.iter()
                    .any(|it| (it.codec, it.chroma, it.depth) == (*of, *chroma, *depth))
            })
            .flat_map(|(.., names)| names.iter().copied());
        let writable = caps.make_mut();
        writable.set("profile", gst::List::new(profiles));
        writable.set("width", width);
        writable.set("height", height);
    }
    caps
}
