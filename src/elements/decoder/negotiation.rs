//! Agreeing with downstream on the format and the memory of a sequence's frames.

use gst::prelude::*;
use gst_video::prelude::*;
use gst_video::{VideoDecoder, VideoInfo, VideoInterlaceMode};

use super::CAT;
use super::format::Format;
use crate::codec::decode::{OUTPUT_FORMATS, PLANAR_FORMATS, planar_format};
use crate::error::{Result, error};
use crate::memory::{self, Contexts, MemoryKind, OutputChoice};

/// Elements may answer every negotiation with a request for another, so there is a limit.
const MAX_ROUNDS: usize = 4;

pub fn template_caps() -> gst::Caps {
    let system = [&OUTPUT_FORMATS[..], &PLANAR_FORMATS].concat();
    let mut caps = memory::template_caps(&[MemoryKind::Cuda, MemoryKind::Gl], &OUTPUT_FORMATS);
    caps.merge(memory::template_caps(&[MemoryKind::System], &system));
    caps
}

/// Whether a bin such as `decodebin` has chosen the element, where it might have chosen libav.
pub fn is_autoplugged(element: &VideoDecoder) -> bool {
    let bin = element.parent().and_downcast::<gst::Element>();
    bin.is_some_and(|bin| {
        bin.metadata(gst::ELEMENT_METADATA_KLASS)
            .is_some_and(|klass| klass.contains("Bin/Decoder"))
    })
}

/// Sets the source pad's caps, which has the base class call `decide_allocation`.
///
/// The first caps are what makes `decodebin` expose its pad, and an application then links that while
/// the allocation query is still on its way. So it negotiates again until downstream stops asking.
pub fn negotiate(
    element: &VideoDecoder,
    contexts: &Contexts,
    format: &Format,
    on_gpu: bool,
) -> Result<()> {
    let pad = element.src_pad();
    let refused = || {
        error!(
            Unsupported,
            "Downstream does not take {}. Put a converter such as cudaconvertscale after the decoder",
            format.caps
        )
    };
    // A muxer takes no change of format, so a planar one stays while it will do.
    let mut prefers_planar = pad
        .current_caps()
        .and_then(|caps| VideoInfo::from_caps(&caps).ok())
        .is_some_and(|info| PLANAR_FORMATS.contains(&info.format()));
    // libav calls such a stream interleaved, and pipelines ask for that.
    let interleaved = (format.info.interlace_mode() == VideoInterlaceMode::Mixed).then(|| {
        let mut caps = format.caps.clone();
        caps.make_mut().set("interlace-mode", "interleaved");
        caps
    });
    for _ in 0..MAX_ROUNDS {
        pad.check_reconfigure();
        // A branch for I420 may join a `tee` later, when a `queue` before it is full of frames.
        let planar = prefers_planar || (is_autoplugged(element) && memory::has_tee_downstream(pad));
        let choice = |frames| choose(pad, contexts, format, frames, on_gpu, planar);
        let caps = choice(&format.caps)
            .or_else(|| choice(interleaved.as_ref()?))
            .ok_or_else(refused)?;
        let info = VideoInfo::from_caps(&caps).map_err(|_| refused())?;
        // Setting caps succeeds whatever downstream thinks of them.
        let taken = pad.peer_query_accept_caps(&caps);
        element
            .set_output_state(
                info.format(),
                info.width(),
                info.height(),
                format.input.as_ref(),
            )
            .and_then(|mut state| {
                state.set_info(info);
                state.set_caps(&caps);
                element.negotiate(state)
            })
            .map_err(|_| refused())?;
        gst::debug!(CAT, obj = element, "Negotiated {caps} out");
        if pad.needs_reconfigure() {
            continue;
        }
        // Nothing is linked yet, and the first frame may wait in a pad probe until something is. It is made
        // in libav's planar format, which any pipeline that works with libav accepts.
        if memory::awaits_link(pad) && !std::mem::replace(&mut prefers_planar, true) {
            continue;
        }
        return taken.then_some(()).ok_or_else(refused);
    }
    Ok(())
}

/// The output caps. They have the backend's own format, such as NV12, if downstream works with that. If not,
/// they have the planar one that libav gives, such as I420, on which `decodebin ! vp8enc` relies. Planar
/// formats exist only in system memory.
fn choose(
    pad: &gst::Pad,
    contexts: &Contexts,
    format: &Format,
    frames: &gst::Caps,
    on_gpu: bool,
    prefers_planar: bool,
) -> Option<gst::Caps> {
    let in_best_memory = |frames: &gst::CapsRef, kinds: &[MemoryKind]| {
        OutputChoice {
            pad,
            contexts,
            frames,
            kinds,
        }
        .by_asking_downstream()
    };
    let planar = || {
        let coding = &format.sequence.coding;
        let planar = planar_format(
            format.info.format(),
            coding.luma_depth.max(coding.chroma_depth),
        )?;
        let mut caps = frames.clone();
        caps.make_mut().set("format", planar.to_str());
        in_best_memory(&caps, &[MemoryKind::System])
    };
    let own = in_best_memory(frames, MemoryKind::preferred(on_gpu));
    let is_on_gpu = own
        .as_ref()
        .is_some_and(|caps| MemoryKind::of_caps(caps) != MemoryKind::System);
    if !is_on_gpu && (prefers_planar || memory::is_unlisted_downstream(pad, format.info.format())) {
        return planar().or(own);
    }
    own.or_else(planar)
}
