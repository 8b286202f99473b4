//! The delay of Xvid's B-frames.
//!
//! The encoder gives nothing while it holds more frames back than it ever has, and an AVI file then stores an empty
//! chunk. So all later frames are late by another period.

use memchr::memmem;

/// The B-frames in a row that Xvid is usually allowed.
const USUAL_RUN: u64 = 2;
/// ISO/IEC 14496-2, 6.2.5. The two bits that follow give the frame's type.
const VOP_START_CODE: &[u8] = &[0, 0, 1, 0xb6];
const B_VOP: u8 = 2;

/// Xvid names itself in the first chunk, and DivX too if it packs B-frames as that does.
pub fn packs_b_frames(first_chunk: &[u8]) -> bool {
    [b"XviD0", b"DivX5"]
        .iter()
        .all(|it| memmem::find(first_chunk, *it).is_some())
}

/// In periods, from a file's first `chunks` and the number of `empty` ones among them.
pub fn delay(chunks: &[u8], empty: u64) -> Option<u64> {
    let starts = memmem::find_iter(chunks, VOP_START_CODE);
    let types = Vec::from_iter(starts.filter_map(|at| Some(chunks.get(at + 4)? >> 6)));
    let run = types.split(|&it| it != B_VOP).map(<[u8]>::len).max()? as u64;
    // FFmpeg may add one for the delay of the sound's encoder. Any more stand for frames that the camera dropped.
    let so_far = empty.min(run + 1);
    (!types.is_empty()).then(|| so_far + USUAL_RUN.saturating_sub(run))
}
