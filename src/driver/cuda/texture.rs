//! Texture objects over pitched device memory.

use cudarc::driver::sys::{
    CUDA_RESOURCE_DESC, CUDA_RESOURCE_DESC_st__bindgen_ty_1 as Resource,
    CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_4 as Pitched,
    CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_5 as Reserved, CUDA_TEXTURE_DESC,
    CUaddress_mode, CUarray_format, CUfilter_mode, CUresourcetype,
};

use super::api::call;
use super::{Context, Plane};
use crate::error::{Result, error};

/// How one channel of a texel is stored. Kernels read integers as floats from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    U8,
    U16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TextureFormat {
    pub channel: Channel,
    /// 1, 2 or 4.
    pub channels: u32,
}

/// A view of a plane, addressed in texels (centres at +0.5), filtered linearly and clamped at the edges.
pub struct Texture {
    raw: u64,
    context: Context,
}

impl Texture {
    /// Fails unless the plane meets the device's texture alignments.
    ///
    /// # Safety
    /// The plane must be valid memory of `context`, now and whenever a kernel reads the texture.
    pub unsafe fn new(context: &Context, plane: Plane, format: TextureFormat) -> Result<Self> {
        let (array_format, bytes) = match format.channel {
            Channel::U8 => (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8, 1),
            Channel::U16 => (CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16, 2),
        };
        let (width, height) = (
            plane.row_bytes / (bytes * format.channels.max(1) as usize),
            plane.rows,
        );
        let [across, down] = context.device().largest_texture;
        if width > across || height > down {
            return Err(error!(
                Unsupported,
                "a plane of {width}x{height} samples is larger than the {across}x{down} that this GPU can read. Use a smaller size"
            ));
        }
        let mut res = Resource {
            reserved: Reserved { reserved: [0; 32] },
        };
        res.pitch2D = Pitched {
            devPtr: plane.ptr,
            format: array_format,
            numChannels: format.channels,
            width,
            height,
            pitchInBytes: plane.pitch,
        };
        let resource = CUDA_RESOURCE_DESC {
            resType: CUresourcetype::CU_RESOURCE_TYPE_PITCH2D,
            res,
            flags: 0,
        };
        let sampling = CUDA_TEXTURE_DESC {
            addressMode: [CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP; 3],
            filterMode: CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
            flags: 0,
            maxAnisotropy: 0,
            mipmapFilterMode: CUfilter_mode::CU_TR_FILTER_MODE_POINT,
            mipmapLevelBias: 0.0,
            minMipmapLevelClamp: 0.0,
            maxMipmapLevelClamp: 0.0,
            borderColor: [0.0; 4],
            reserved: [0; 12],
        };
        let _current = context.enter()?;
        let mut raw = 0;
        // SAFETY: the context is current, and both descriptions are read during the call.
        unsafe {
            call!(cuTexObjectCreate(
                &mut raw,
                &resource,
                &sampling,
                std::ptr::null()
            ))
        }?;
        Ok(Self {
            raw,
            context: context.clone(),
        })
    }

    /// The `cudaTextureObject_t` that a kernel takes.
    pub fn raw(&self) -> u64 {
        self.raw
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        self.context
            .release(|| unsafe { call!(cuTexObjectDestroy(self.raw)) });
    }
}
