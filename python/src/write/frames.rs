//! Makes RGBx buffers of the images in a tensor, on the device that the tensor is on.

use gst::prelude::*;
use gst_video::{VideoFormat, VideoInfo};
use gstnvcodec::command::driver::cuda::Stream;
use gstnvcodec::python::{CudaMemory, MemoryAccess, Plane, TensorImage};
use pyo3::exceptions::{PyTypeError, PyValueError};

use crate::error::{Result, failed};
use crate::runtime;
use crate::tensor::ForeignTensor;

/// With sides of at least 16, a dimension of 3 can only be the channels.
const SIDES: std::ops::RangeInclusive<i64> = 16..=16384;
/// Full-range RGB with the transfer function and primaries of BT.709, which the encoder then states.
const COLORIMETRY: &str = "1:1:5:1";

pub struct Images<'a> {
    tensor: &'a ForeignTensor,
    first: TensorImage,
    count: i64,
    stride: i64,
}

impl<'a> Images<'a> {
    pub fn of(tensor: &'a ForeignTensor) -> Result<Self> {
        let element = tensor.element().ok_or_else(|| {
            PyTypeError::new_err(format!(
                "frames must be uint8, or floats from 0 to 1, not {}",
                tensor.type_name()
            ))
        })?;
        let mut axes = Vec::from_iter(tensor.shape.iter().copied().zip(tensor.strides.clone()));
        if axes.len() == 3 {
            axes.insert(0, (1, 0));
        }
        match axes[..] {
            [batch, rows, columns, (3, channel)] | [batch, (3, channel), rows, columns]
                if SIDES.contains(&rows.0) && SIDES.contains(&columns.0) =>
            {
                Ok(Self {
                    tensor,
                    first: TensorImage {
                        first: tensor.address,
                        strides: [rows.1, columns.1, channel],
                        width: columns.0 as u32,
                        height: rows.0 as u32,
                        element,
                    },
                    count: batch.0,
                    stride: batch.1,
                })
            }
            _ => Err(PyValueError::new_err(format!(
                "frames must be RGB, as (H, W, 3), (3, H, W) or a batch of either, with sides from {} \
                 to {}, not {:?}",
                SIDES.start(),
                SIDES.end(),
                tensor.shape
            ))
            .into()),
        }
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn size(&self) -> (u32, u32) {
        (self.first.width, self.first.height)
    }

    pub fn gpu(&self) -> Option<u32> {
        (self.tensor.stream.as_ref()).map(|stream| stream.context().device().id)
    }
}

/// Buffers of one size on one device.
pub struct FramePool {
    pub caps: gst::Caps,
    pub gpu: Option<u32>,
    size: (u32, u32),
    pool: gst::BufferPool,
}

impl FramePool {
    pub fn new(images: &Images, rate: gst::Fraction) -> Result<Self> {
        let (size, gpu) = (images.size(), images.gpu());
        let info = VideoInfo::builder(VideoFormat::Rgbx, size.0, size.1)
            .fps(rate)
            .colorimetry(&COLORIMETRY.parse()?)
            .build()?;
        let mut caps = info.to_caps()?;
        let pool = match gpu {
            Some(id) => {
                let features = gst::CapsFeatures::new(["memory:CUDAMemory"]);
                caps.make_mut().set_features(0, Some(features));
                runtime::gpu(id)?.new_pool()
            }
            None => gst::BufferPool::new(),
        };
        let mut config = pool.config();
        config.set_params(Some(&caps), info.size() as u32, 0, 0);
        pool.set_config(config)?;
        pool.set_active(true)?;
        Ok(Self {
            caps,
            gpu,
            size,
            pool,
        })
    }

    /// A finished copy of one image. The tensor is no longer being read on return.
    pub fn frame(&self, images: &Images, number: usize) -> Result<gst::Buffer> {
        assert!(number < images.len() && (images.size(), images.gpu()) == (self.size, self.gpu));
        let mut image = images.first;
        image.first = (image.first).wrapping_add_signed(number as i64 * images.stride);
        let mut buffer = (self.pool.acquire_buffer(None)).map_err(|_| {
            failed!("there is no memory for a frame. Free some, or use smaller frames")
        })?;
        match &images.tensor.stream {
            // SAFETY: the image is in the borrowed tensor, and the buffer has its size and GPU.
            Some(stream) => unsafe { convert_on_device(image, stream, &buffer) }?,
            None => {
                let mut frame = buffer.make_mut().map_writable()?;
                // SAFETY: the image is in the borrowed tensor, which is in host memory.
                unsafe { image.to_host_frame(&mut frame) }
            }
        }
        Ok(buffer)
    }
}

impl Drop for FramePool {
    fn drop(&mut self) {
        self.pool.set_active(false).ok();
    }
}

/// # Safety
/// The image, and an RGBx buffer of its size, must be on the stream's GPU.
unsafe fn convert_on_device(
    image: TensorImage,
    stream: &Stream,
    buffer: &gst::Buffer,
) -> Result<()> {
    let memory = CudaMemory::of(buffer).expect("the pool is of CUDA memory");
    let (address, pending) = memory.address_for(MemoryAccess::Write, stream.context(), None)?;
    pending.order_before(stream)?;
    let (offsets, strides) = memory.layout();
    let frame = Plane {
        ptr: address + offsets[0] as u64,
        pitch: strides[0] as usize,
        row_bytes: 4 * image.width as usize,
        rows: image.height as usize,
    };
    // SAFETY: the caller's promise, and the wait below ends before either is released.
    unsafe { image.to_device_frame(stream, frame) }?;
    Ok(stream.finish_short_work()?)
}
