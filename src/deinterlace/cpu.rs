//! Deinterlaces mapped frames, on rayon's thread pool.

use gst_video::VideoFrameRef;
use gst_video::prelude::*;
use rayon::prelude::*;

use super::Window;
use super::interpolate::{Column, Packing, motion_adaptive, within_field};
use crate::error::{Result, error};
use crate::memory::{plane_size, shape, shape_mismatch};

/// Fewer rows than this are not worth handing to another thread.
const ROWS_PER_TASK: usize = 32;

/// Writes the progressive frame for `window` into `target`, which has the same format and size.
pub fn deinterlace(
    window: &Window<VideoFrameRef<&gst::BufferRef>>,
    target: &mut VideoFrameRef<&mut gst::BufferRef>,
) -> Result<()> {
    let info = window.current.info();
    let packing = Packing::of(info)?;
    if window
        .frames()
        .any(|frame| shape(frame.info()) != shape(target.info()))
    {
        return Err(shape_mismatch());
    }
    for plane in 0..info.n_planes() {
        let (row_bytes, rows) = plane_size(info, plane as usize);
        let unreadable = || {
            error!(
                Corrupt,
                "plane {plane} of a frame is smaller than its caps promise. Correct the caps or the source"
            )
        };
        let pitch_of = |strides: &[i32]| {
            let pitch = usize::try_from(strides[plane as usize]).ok();
            pitch
                .filter(|&pitch| pitch >= row_bytes)
                .ok_or_else(unreadable)
        };
        let planes = window.try_map(|frame| -> Result<_> {
            Ok(Plane {
                pitch: pitch_of(frame.plane_stride())?,
                bytes: frame.plane_data(plane).map_err(|_| unreadable())?,
                row_bytes,
                rows,
            })
        })?;
        let pitch = pitch_of(target.plane_stride())?;
        let bytes = target.plane_data_mut(plane).map_err(|_| unreadable())?;
        let target_rows = bytes.par_chunks_mut(pitch).take(rows).enumerate();
        target_rows
            .with_min_len(ROWS_PER_TASK)
            .for_each(|(y, row)| {
                let row = &mut row[..row_bytes];
                // A plane of one row has no second field.
                if y % 2 == window.field as usize || rows == 1 {
                    return row.copy_from_slice(planes.current.row(y, 0));
                }
                match packing.step {
                    8 => fill_row::<1>(&planes, y, row, 0, 8),
                    16 => fill_row::<2>(&planes, y, row, packing.shift, packing.depth),
                    _ => {
                        for (shift, depth) in [(0, 10), (10, 10), (20, 10), (30, 2)] {
                            fill_row::<4>(&planes, y, row, shift, depth);
                        }
                    }
                }
            });
    }
    Ok(())
}

struct Plane<'a> {
    bytes: &'a [u8],
    pitch: usize,
    row_bytes: usize,
    rows: usize,
}

impl Plane<'_> {
    /// Row `y + offset`, or outside the plane the nearest row of the same field.
    fn row(&self, y: usize, offset: isize) -> &[u8] {
        let (wanted, last) = (y as isize + offset, self.rows as isize - 1);
        let row = wanted.clamp(wanted & 1, last - ((last ^ wanted) & 1));
        &self.bytes[row as usize * self.pitch..][..self.row_bytes]
    }
}

/// Interpolates the sample at bit `shift` of each word of `BYTES` bytes, in row `y`.
#[inline(always)]
fn fill_row<const BYTES: usize>(
    window: &Window<Plane<'_>>,
    y: usize,
    target: &mut [u8],
    shift: u32,
    depth: u32,
) {
    let target = target.as_chunks_mut::<BYTES>().0;
    let width = target.len();
    let widen = |word: [u8; BYTES]| {
        let mut bytes = [0; 4];
        bytes[..BYTES].copy_from_slice(&word);
        u32::from_le_bytes(bytes)
    };
    let read = |row: &[[u8; BYTES]], x: usize| (widen(row[x]) >> shift & ((1 << depth) - 1)) as i32;
    let write = |word: &mut [u8; BYTES], sample: u32| {
        // Only in a word of four bytes are there earlier samples to keep.
        let earlier = if BYTES == 4 {
            widen(*word) & ((1 << shift) - 1)
        } else {
            0
        };
        word.copy_from_slice(&(earlier | sample << shift).to_le_bytes()[..BYTES]);
    };
    // Rows of a known length let the compiler drop the bounds checks and use SIMD.
    macro_rules! rows {
        ($plane:expr, $($offset:literal),+) => {
            [$(&$plane.row(y, $offset).as_chunks::<BYTES>().0[..width]),+]
        };
    }
    macro_rules! column {
        ($rows:ident, $x:ident, $($index:literal),+) => { [$(read($rows[$index], $x)),+] };
    }
    let shown = rows!(window.current, -3, -1, 1, 3);
    let Some(neighbours) = window.neighbours() else {
        for (x, word) in target.iter_mut().enumerate() {
            write(word, within_field(column!(shown, x, 0, 1, 2, 3), depth));
        }
        return;
    };
    let other = rows!(window.current, -4, -2, 0, 2, 4);
    let adjacent = rows!(neighbours.adjacent, -4, -2, 0, 2, 4);
    let near = rows!(neighbours.near, -2, -1, 0, 1, 2);
    let far = rows!(neighbours.far, -1, 1);
    for (x, word) in target.iter_mut().enumerate() {
        let column = Column {
            shown: column!(shown, x, 0, 1, 2, 3),
            other: column!(other, x, 0, 1, 2, 3, 4),
            adjacent: column!(adjacent, x, 0, 1, 2, 3, 4),
            near: column!(near, x, 0, 1, 2, 3, 4),
            far: column!(far, x, 0, 1),
        };
        write(word, motion_adaptive(&column, depth));
    }
}
