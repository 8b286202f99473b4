//! Makes an RGBx frame of an image in a tensor, whose strides and element type no video format describes.

use crate::driver::cuda::{Launch, Plane, Ptx, Stream, ptx};
use crate::error::Result;

static TENSOR: Ptx = ptx!("tensor");

/// The type of a tensor's values. Floats run from 0 to 1, and are clamped to that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Element {
    U8,
    F16,
    Bf16,
    F32,
    F64,
}

/// An RGB image in host or device memory, laid out as in `tensor.cu`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct TensorImage {
    /// The address of the top left pixel's red.
    pub first: u64,
    /// Bytes to the next row, column and channel. They may be zero or negative.
    pub strides: [i64; 3],
    pub width: u32,
    pub height: u32,
    pub element: Element,
}

impl TensorImage {
    /// Queues the conversion of an image in device memory.
    ///
    /// # Safety
    /// The image, with aligned elements, and `frame`, with as many RGBx pixels, must be in the stream's
    /// context, and stay valid until the stream has passed the kernel.
    pub unsafe fn to_device_frame(self, stream: &Stream, frame: Plane) -> Result<()> {
        let kernel = stream.context().function(&TENSOR, c"tensor_to_rgbx")?;
        let shape = Launch::covering([self.width, self.height], [32, 8]);
        // SAFETY: these are the kernel's parameters, and the caller vouches for the memory.
        unsafe { stream.launch(&kernel, shape, &[&self, &frame.ptr, &(frame.pitch as u64)]) }
    }

    /// Converts an image in host memory into a frame without padding.
    ///
    /// # Safety
    /// Every element of the image must be readable.
    pub unsafe fn to_host_frame(self, frame: &mut [u8]) {
        let level = |value: f32| (value.clamp(0.0, 1.0) * 255.0 + 0.5) as u8;
        // SAFETY: the caller's promise, and each type has the size of its element.
        unsafe {
            match self.element {
                Element::U8 => self.convert(frame, |value: u8| value),
                Element::F16 => self.convert(frame, |bits| level(from_half(bits))),
                Element::Bf16 => self.convert(frame, |bits: u16| {
                    level(f32::from_bits(u32::from(bits) << 16))
                }),
                Element::F32 => self.convert(frame, level),
                Element::F64 => self.convert(frame, |value: f64| level(value as f32)),
            }
        }
    }

    /// # Safety
    /// Every element of the image must be readable as a `T`.
    unsafe fn convert<T>(self, frame: &mut [u8], level: impl Fn(T) -> u8) {
        let [down, across, channel] = self.strides;
        let rows = frame.chunks_exact_mut(4 * self.width as usize);
        for (y, row) in (0..i64::from(self.height)).zip(rows) {
            for (x, pixel) in (0..).zip(row.as_chunks_mut::<4>().0) {
                let read = |index: i64| {
                    let offset = y * down + x * across + index * channel;
                    let address = self.first.wrapping_add_signed(offset);
                    // SAFETY: the address is that of an element.
                    level(unsafe { (address as *const T).read_unaligned() })
                };
                *pixel = [read(0), read(1), read(2), 255];
            }
        }
    }
}

/// As in the kernel: the bits move into a float's places, and a product corrects the exponent's bias.
fn from_half(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000), u32::from(bits & 0x7fff));
    if magnitude > 0x7c00 {
        return 0.0;
    }
    f32::from_bits(sign << 16 | magnitude << 13) * 2f32.powi(112)
}
