//! The argument of the kernel. The structs mirror those of `deinterlace.cu`.

use crate::deinterlace::Window;
use crate::deinterlace::interpolate::Packing;
use crate::driver::cuda::Launch;
use crate::error::Result;
use crate::memory::{DeviceFrame, plane_size, shape, shape_mismatch};

const BLOCK: [u32; 2] = [32, 8];

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Rows {
    address: u64,
    pitch: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct PlaneParams {
    /// The current frame, its adjacent, near and far neighbours, and the target.
    frames: [Rows; 5],
    row_bytes: u32,
    rows: u32,
    first_pair: u32,
    is_aligned: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeinterlaceParams {
    planes: [PlaneParams; 4],
    field: u32,
    has_neighbours: u32,
    step: u32,
    shift: u32,
    depth: u32,
    padding: u32,
}

impl DeinterlaceParams {
    /// It fails unless all the frames have one format and size, so the kernel stays inside them.
    pub fn new(window: &Window<DeviceFrame>, target: &DeviceFrame) -> Result<(Self, Launch)> {
        let (info, current) = (target.info(), &window.current);
        let Packing { step, shift, depth } = Packing::of(info)?;
        if window
            .frames()
            .any(|frame| shape(frame.info()) != shape(info))
        {
            return Err(shape_mismatch());
        }
        let neighbours = window.neighbours();
        let frames = match &neighbours {
            Some(it) => [current, it.adjacent, it.near, it.far, target],
            None => [current, current, current, current, target],
        };
        let mut planes = [PlaneParams::default(); 4];
        let (mut words, mut pairs) = (0, 0);
        for (index, plane) in planes.iter_mut().enumerate() {
            // A plane that the format lacks has no rows, and starts after all the others.
            plane.first_pair = pairs;
            if index >= info.n_planes() as usize {
                continue;
            }
            let (row_bytes, rows) = plane_size(info, index);
            (plane.row_bytes, plane.rows) = (row_bytes as u32, rows as u32);
            plane.frames = frames.map(|frame| Rows {
                address: frame.planes()[index].ptr,
                pitch: frame.planes()[index].pitch as u64,
            });
            let is_aligned = |rows: &Rows| (rows.address | rows.pitch).is_multiple_of(4);
            plane.is_aligned = plane.frames.iter().all(is_aligned).into();
            words = plane.row_bytes.div_ceil(4).max(words);
            pairs += plane.rows.div_ceil(2);
        }
        let params = Self {
            planes,
            field: window.field as u32,
            has_neighbours: neighbours.is_some().into(),
            step,
            shift,
            depth,
            padding: 0,
        };
        Ok((params, Launch::covering([words, pairs], BLOCK)))
    }
}
