//! Texture objects over pitched memory. `host/texture.h` reads them.

use std::ops::Range;

use crate::device::{
    MAX_TEXTURE_HEIGHT, MAX_TEXTURE_WIDTH, TEXTURE_ALIGNMENT, TEXTURE_PITCH_ALIGNMENT,
};
use crate::driver::{Driver, Handle, call};
use crate::status::{Out, Result, Status, give, require, violation};

const PITCH_2D: u32 = 3;
const UNSIGNED_INT8: u32 = 1;
const UNSIGNED_INT16: u32 = 2;
const WRAP: u32 = 0;
const CLAMP: u32 = 1;
const LINEAR: u32 = 1;

/// `CUDA_RESOURCE_DESC`, with the `pitch2D` member of its union.
#[repr(C)]
pub struct ResourceDesc {
    kind: u32,
    data: usize,
    format: u32,
    channels: u32,
    width: usize,
    height: usize,
    pitch: usize,
    rest_of_union: [u32; 22],
    flags: u32,
}

/// The start of `CUDA_TEXTURE_DESC`.
#[repr(C)]
pub struct TextureDesc {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
}

/// Mirrors `Texture` in `host/texture.h`.
#[repr(C)]
pub struct Texture {
    data: usize,
    pitch: usize,
    context: Handle,
    width: i32,
    height: i32,
    channels: u32,
    bytes_per_channel: u32,
    linear: bool,
}

impl Driver {
    pub fn invalidate_textures(&mut self, memory: Range<usize>) {
        for texture in self
            .textures
            .values_mut()
            .filter(|texture| memory.contains(&texture.data))
        {
            texture.context = 0;
        }
    }

    fn check_texture(&self, resource: &ResourceDesc, reading: &TextureDesc) -> Result<Texture> {
        let &ResourceDesc {
            data,
            channels,
            width,
            height,
            pitch,
            ..
        } = resource;
        // With pixel coordinates the driver takes WRAP to mean CLAMP.
        let clamped = reading.address_modes[..2]
            .iter()
            .all(|mode| matches!(*mode, WRAP | CLAMP));
        require!(
            resource.kind == PITCH_2D && clamped && reading.flags == 0,
            NOT_SUPPORTED,
            "the test driver has only pitched, clamped textures with pixel coordinates that read as 0..1"
        );
        let bytes_per_channel = match resource.format {
            UNSIGNED_INT8 => 1,
            UNSIGNED_INT16 => 2,
            other => {
                return Err(violation!(
                    NOT_SUPPORTED,
                    "the test driver lacks texture format {other}"
                ));
            }
        };
        require!(
            resource.flags == 0,
            INVALID_VALUE,
            "the resource's flags must be zero"
        );
        require!(
            matches!(channels, 1 | 2 | 4),
            INVALID_VALUE,
            "a texture cannot have {channels} channels"
        );
        let fits =
            (1..=MAX_TEXTURE_WIDTH).contains(&width) && (1..=MAX_TEXTURE_HEIGHT).contains(&height);
        require!(fits, INVALID_VALUE, "a texture cannot be {width}x{height}");
        require!(
            data.is_multiple_of(TEXTURE_ALIGNMENT),
            INVALID_VALUE,
            "the address {data:#x} is misaligned"
        );
        require!(
            pitch.is_multiple_of(TEXTURE_PITCH_ALIGNMENT),
            INVALID_VALUE,
            "the pitch {pitch} is misaligned"
        );
        let row_bytes = width * (channels * bytes_per_channel) as usize;
        require!(
            row_bytes <= pitch,
            INVALID_VALUE,
            "a pitch of {pitch} is less than a row of {row_bytes} bytes"
        );
        self.check_reachable(self.device_range(data, (height - 1) * pitch + row_bytes)?)?;
        Ok(Texture {
            data,
            pitch,
            context: self.current()?,
            width: width as i32,
            height: height as i32,
            channels,
            bytes_per_channel,
            linear: reading.filter == LINEAR,
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuTexObjectCreate(
    out: Out<u64>,
    resource: &ResourceDesc,
    reading: &TextureDesc,
    view: usize,
) -> Status {
    call("cuTexObjectCreate", |driver| {
        require!(view == 0, INVALID_VALUE, "only arrays can have a view");
        // Never freed, so that a kernel which uses a destroyed texture is told so.
        let texture = Box::leak(Box::new(driver.check_texture(resource, reading)?));
        let handle = std::ptr::from_mut(texture) as u64;
        driver.textures.insert(handle, texture);
        give(out, handle)
    })
}

/// Does not wait for the kernels that use the texture.
#[unsafe(no_mangle)]
pub extern "C" fn cuTexObjectDestroy(handle: u64) -> Status {
    call("cuTexObjectDestroy", |driver| {
        let current = driver.current()?;
        let texture = driver.textures.remove(&handle);
        let texture = texture.ok_or(violation!(
            INVALID_VALUE,
            "the texture is destroyed or never existed"
        ))?;
        let owner = std::mem::take(&mut texture.context);
        require!(
            owner == current || owner == 0,
            INVALID_VALUE,
            "the texture is not of the current context"
        );
        Ok(())
    })
}
