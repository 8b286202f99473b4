//! Finds out whether a transport stream ends within its last picture.
//!
//! Its packets need not say how long a picture is, and libav reports nothing if one ends early. But a whole
//! picture decodes the same whatever bytes follow it, and differently without its last bytes. One that is
//! cut off fails the first test, or the second if so little is left that libav conceals all of it.

use std::sync::Arc;

use gst_video::{VideoFrameRef, VideoInfo};
use gstnvcodec::python::split_byte_stream;

use super::decode::Running;
use super::index::{Index, Start};
use super::plan::{Change, Run};
use crate::error::{Error, Result, failed};
use crate::interrupt::Check;

/// The same index, without a last picture that is cut off.
pub fn without_partial_frame(mut index: Arc<Index>, check: Check) -> Result<Arc<Index>> {
    let last = index.packets.last().map(|it| it.slot);
    let is_last = |&packet: &usize| Some(index.packets[packet].slot) == last;
    // A file's only frame stays, since a video cannot be empty.
    let frame = (index.frames.iter().rposition(is_last)).filter(|_| index.frames.len() > 1);
    let Some(frame) = frame.filter(|_| index.may_be_cut_off) else {
        return Ok(index);
    };
    match is_partial(&index, frame, check) {
        // Reading the frame reports a stream that cannot be decoded.
        Ok(false) | Err(Error::Failed(_)) => {}
        Ok(true) => Arc::make_mut(&mut index).remove_frame(frame),
        Err(interrupt) => return Err(interrupt),
    }
    Ok(index)
}

fn is_partial(index: &Arc<Index>, frame: usize, check: Check) -> Result<bool> {
    let decoder = format!("{} backend=software ! video/x-raw", index.decoder);
    let mut decode = |change: Change| {
        let mut run = Run::for_first(index, &[frame], Start::Likely);
        run.change_last = Some(change);
        let picture = Running::start(index, run, &decoder)?.next(check)?;
        picture.as_ref().map(pixels).transpose()
    };
    let own = decode(<[u8]>::to_vec)?;
    // One tail is not enough, since it may lead to an error that libav conceals just as it does the cut.
    for change in [
        followed_by::<0xff>,
        followed_by::<0x35>,
        followed_by::<0xca>,
    ] {
        if decode(change)? != own {
            return Ok(true);
        }
    }
    let less = decode(without_end)?;
    Ok(own.is_none() || less.is_none() || less == own)
}

fn followed_by<const BYTE: u8>(packet: &[u8]) -> Vec<u8> {
    [packet, &[BYTE; 4096]].concat()
}

fn without_end(packet: &[u8]) -> Vec<u8> {
    let mut units = split_byte_stream(packet);
    if let Some(last) = units.last_mut() {
        *last = &last[..last.len() - (last.len() / 2).min(16)];
    }
    units
        .iter()
        .flat_map(|unit| [&[0, 0, 1], *unit].concat())
        .collect()
}

/// A frame's bytes without its padding.
fn pixels(frame: &gst::Sample) -> Result<Vec<u8>> {
    let (buffer, caps) = (frame.buffer().zip(frame.caps())).ok_or_else(|| failed!("no frame"))?;
    let info = VideoInfo::from_caps(caps)?;
    let mut packed = gst::Buffer::from_mut_slice(vec![0; info.size()]);
    VideoFrameRef::from_buffer_ref_readable(buffer, &info)?.copy(
        &mut VideoFrameRef::from_buffer_ref_writable(packed.make_mut(), &info)?,
    )?;
    Ok(packed.map_readable()?.to_vec())
}
