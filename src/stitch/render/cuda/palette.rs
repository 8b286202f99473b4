//! What the GPU holds per camera: its colour matrices and its exposure.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::kernels::{Look, MAX_CAMERAS};
use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::Result;

/// The part that the host sets. Automatic exposure overwrites the matrices on every frame.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Colours {
    pub looks: [Look; MAX_CAMERAS],
    pub matrices: [[f32; 12]; MAX_CAMERAS],
}

pub struct Palette {
    colours: DeviceBuffer,
    log_gains: DeviceBuffer,
    loaded: Option<Box<Colours>>,
    /// For how many cameras the gains hold an estimate. With none, they are all 1.
    estimated: usize,
}

impl Palette {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            colours: DeviceBuffer::new(stream.context(), size_of::<Colours>())?,
            log_gains: DeviceBuffer::from_slice(stream, &[[0f32; 4]; MAX_CAMERAS])?,
            loaded: None,
            estimated: 0,
        })
    }

    /// Makes the next [`Self::set`] discard what automatic exposure made of the matrices.
    pub fn forget_matrices(&mut self) {
        self.loaded = None;
    }

    pub fn set(&mut self, stream: &Stream, colours: &Colours) -> Result<()> {
        if self.loaded.as_deref() != Some(colours) {
            self.loaded = None;
            self.colours
                .write(stream, 0, std::slice::from_ref(colours))?;
            self.loaded = Some(Box::new(*colours));
        }
        Ok(())
    }

    /// Notes that gains are about to be estimated for `cameras`, and says whether earlier ones fit them.
    pub fn continue_estimate(&mut self, cameras: usize) -> bool {
        std::mem::replace(&mut self.estimated, cameras) == cameras
    }

    pub fn forget_estimate(&mut self, stream: &Stream) -> Result<()> {
        match std::mem::take(&mut self.estimated) {
            0 => Ok(()),
            _ => self.log_gains.fill(stream, 0),
        }
    }

    pub fn looks(&self) -> u64 {
        self.colours.ptr()
    }

    pub fn matrices(&self) -> u64 {
        self.colours.ptr() + offset_of!(Colours, matrices) as u64
    }

    pub fn log_gains(&self) -> u64 {
        self.log_gains.ptr()
    }
}
