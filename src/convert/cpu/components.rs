//! Reads and writes the components of a frame in any of the formats, a line at a time.

use gst::BufferRef;
use gst_video::prelude::*;
use gst_video::{VideoFormatInfo, VideoFrameRef};
use rayon::prelude::*;

use crate::convert::cuda::sample::Layout;
use crate::error::Result;

/// Fewer rows are stored sooner than they are handed to another thread.
const ROWS_PER_TASK: usize = 32;

/// Where one component lies in its plane.
#[derive(Clone, Copy)]
pub struct Component {
    plane: u32,
    offset: usize,
    /// The bytes from one sample to the next, and the size of the little-endian word that holds a sample.
    step: usize,
    word_bytes: usize,
    shift: u32,
    pub largest: u32,
}

impl Component {
    /// Y, U, V or R, G, B, and then alpha or the padding of RGBx if there is any.
    pub fn all(format: &VideoFormatInfo) -> Result<Vec<Self>> {
        let layout = Layout::of(format.format())?;
        let component = |index: usize| {
            let depth = format.depth()[index];
            let bytes = depth.div_ceil(8);
            let (offset, word_bytes, shift) = match layout {
                Layout::TenBits if index == 3 => (0, 4, 30),
                Layout::TenBits => (0, 4, 10 * layout.components(format)[index] as u32),
                // For 16-bit samples GStreamer gives an offset of 1, where it is 2 bytes.
                _ => (
                    format.poffset()[index].next_multiple_of(bytes),
                    bytes,
                    format.shift()[index],
                ),
            };
            Self {
                plane: format.plane()[index],
                offset: offset as usize,
                step: format.pixel_stride()[index] as usize,
                word_bytes: word_bytes as usize,
                shift,
                largest: (1 << depth) - 1,
            }
        };
        let mut all: Vec<_> = (0..format.n_components() as usize).map(component).collect();
        if layout == Layout::Packed && !format.has_alpha() {
            all.push(Self {
                offset: 3,
                ..all[0]
            });
        }
        Ok(all)
    }

    /// The rows of this component in `frame`, or its columns if `transposed`.
    pub fn lines<'a>(self, frame: &'a VideoFrameRef<&BufferRef>, transposed: bool) -> Lines<'a> {
        let stride = frame.plane_stride()[self.plane as usize] as usize;
        let (along, between) = if transposed {
            (stride, self.step)
        } else {
            (self.step, stride)
        };
        Lines {
            component: self,
            bytes: &frame
                .plane_data(self.plane)
                .expect("the format has this plane")[self.offset..],
            along,
            between,
        }
    }

    /// Stores `rows` of codes, from row `top` down.
    pub fn write_rows<'a>(
        self,
        frame: &mut VideoFrameRef<&mut BufferRef>,
        top: usize,
        rows: impl IndexedParallelIterator<Item = &'a [u16]>,
    ) {
        let stride = frame.plane_stride()[self.plane as usize] as usize;
        let plane = frame
            .plane_data_mut(self.plane)
            .expect("the format has this plane");
        (plane[top * stride..].par_chunks_mut(stride).zip(rows))
            .with_min_len(ROWS_PER_TASK)
            .for_each(|(row, codes)| self.write_row(&mut row[self.offset..], codes));
    }

    fn write_row(self, row: &mut [u8], codes: &[u16]) {
        let byte = |bytes: &mut [u8], code: u16| bytes[0] = code as u8;
        match (self.word_bytes, self.step) {
            // Steps that are known when compiling make the commonest loops faster.
            (1, 1) => store(row, 1, codes, byte),
            (1, 2) => store(row, 2, codes, byte),
            (1, 3) => store(row, 3, codes, byte),
            (1, 4) => store(row, 4, codes, byte),
            (1, step) => store(row, step, codes, byte),
            (2, step) => store(row, step, codes, |bytes, code| {
                bytes[..2].copy_from_slice(&(code << self.shift).to_le_bytes())
            }),
            (_, step) => store(row, step, codes, |bytes, code| {
                let others = word(bytes) & !(self.largest << self.shift);
                bytes[..4].copy_from_slice(&(others | u32::from(code) << self.shift).to_le_bytes());
            }),
        }
    }
}

#[inline(always)]
fn store(row: &mut [u8], step: usize, codes: &[u16], write: impl Fn(&mut [u8], u16)) {
    // The last sample may have less than a whole step after it.
    let Some((&last, others)) = codes.split_last() else {
        return;
    };
    write(&mut row[others.len() * step..], last);
    for (bytes, &code) in row.chunks_exact_mut(step).zip(others) {
        write(bytes, code);
    }
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

pub struct Lines<'a> {
    component: Component,
    bytes: &'a [u8],
    /// The bytes from one sample of a line to the next, and from one line to the next.
    along: usize,
    between: usize,
}

impl Lines<'_> {
    /// Adds `weight` times the samples of a line, from `first` on and scaled to 0..1, to `sums`.
    pub fn add(&self, line: usize, first: usize, weight: f32, sums: &mut [f32]) {
        let Component { shift, largest, .. } = self.component;
        let bytes = &self.bytes[line * self.between + first * self.along..];
        let weight = weight / largest as f32;
        match (self.component.word_bytes, self.along) {
            // Steps that are known when compiling let the commonest loops be vectorised.
            (1, 1) => add::<1>(bytes, 1, weight, sums, |[byte]| byte.into()),
            (1, 2) => add::<1>(bytes, 2, weight, sums, |[byte]| byte.into()),
            (1, 4) => add::<1>(bytes, 4, weight, sums, |[byte]| byte.into()),
            (1, step) => add::<1>(bytes, step, weight, sums, |[byte]| byte.into()),
            (2, 2) => add(bytes, 2, weight, sums, |it| u16::from_le_bytes(it) >> shift),
            (2, step) => add(bytes, step, weight, sums, |it| {
                u16::from_le_bytes(it) >> shift
            }),
            (_, step) => add(bytes, step, weight, sums, |it| {
                (u32::from_le_bytes(it) >> shift & largest) as u16
            }),
        }
    }
}

#[inline(always)]
fn add<const BYTES: usize>(
    bytes: &[u8],
    step: usize,
    weight: f32,
    sums: &mut [f32],
    code: impl Fn([u8; BYTES]) -> u16,
) {
    let add = |sum: &mut f32, word: &[u8]| {
        *sum += weight * f32::from(code(std::array::from_fn(|n| word[n])))
    };
    // The last sample may have less than a whole step after it.
    let Some((last, others)) = sums.split_last_mut() else {
        return;
    };
    add(last, &bytes[others.len() * step..]);
    for (sum, word) in others.iter_mut().zip(bytes.chunks_exact(step)) {
        add(sum, word);
    }
}
