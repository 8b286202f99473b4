//! Reads and writes the components of a frame in any of the formats, a line at a time.

use gst::BufferRef;
use gst_video::prelude::*;
use gst_video::{VideoFormatInfo, VideoFrameRef};

use crate::convert::cuda::sample::Layout;
use crate::error::Result;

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

    pub fn write_row(self, frame: &mut VideoFrameRef<&mut BufferRef>, y: usize, codes: &[u16]) {
        let stride = frame.plane_stride()[self.plane as usize] as usize;
        let plane = frame
            .plane_data_mut(self.plane)
            .expect("the format has this plane");
        let samples = plane[y * stride + self.offset..]
            .chunks_mut(self.step)
            .zip(codes);
        match self.word_bytes {
            1 => samples.for_each(|(bytes, code)| bytes[0] = *code as u8),
            2 => samples.for_each(|(bytes, code)| {
                bytes[..2].copy_from_slice(&(code << self.shift).to_le_bytes())
            }),
            _ => samples.for_each(|(bytes, code)| {
                let others = word(bytes) & !(self.largest << self.shift);
                bytes.copy_from_slice(&(others | u32::from(*code) << self.shift).to_le_bytes());
            }),
        }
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
