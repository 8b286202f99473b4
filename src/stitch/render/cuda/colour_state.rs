//! What the GPU holds per camera: its colour matrices and its exposure.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::kernels::{CameraColour, MAX_CAMERAS};
use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::Result;

/// The values that the host uploads.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct ColourParams {
    pub camera_colours: [CameraColour; MAX_CAMERAS],
    pub matrices: [[f32; 12]; MAX_CAMERAS],
}

pub struct ColourState {
    colours: DeviceBuffer,
    log_gains: DeviceBuffer,
    loaded: Option<Box<ColourParams>>,
    /// The number of cameras for which `log_gains` holds an estimate. If it is 0, all gains are 1.
    estimated: usize,
    /// Whether that estimate is of another stream.
    is_stale: bool,
}

impl ColourState {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            colours: DeviceBuffer::new(stream.context(), size_of::<ColourParams>())?,
            log_gains: DeviceBuffer::from_slice(stream, &[[0f32; 4]; MAX_CAMERAS])?,
            loaded: None,
            estimated: 0,
            is_stale: false,
        })
    }

    pub fn set(&mut self, stream: &Stream, colours: &ColourParams) -> Result<()> {
        if self.loaded.as_deref() != Some(colours) {
            self.loaded = None;
            self.colours
                .write(stream, 0, std::slice::from_ref(colours))?;
            self.loaded = Some(Box::new(*colours));
        }
        Ok(())
    }

    /// Records that gains are about to be estimated for this many cameras. Unless the previous estimate was
    /// for as many and of the same stream, it resets the gains to 1 and returns true.
    pub fn begin_estimate(&mut self, stream: &Stream, cameras: usize) -> Result<bool> {
        let is_first = std::mem::take(&mut self.is_stale) || self.estimated != cameras;
        if is_first {
            self.reset_gains(stream)?;
        }
        self.estimated = cameras;
        Ok(is_first)
    }

    pub fn forget_estimate(&mut self) {
        self.is_stale = true;
    }

    pub fn reset_gains(&mut self, stream: &Stream) -> Result<()> {
        match std::mem::take(&mut self.estimated) {
            0 => Ok(()),
            _ => self.log_gains.fill(stream, 0),
        }
    }

    pub fn camera_colours(&self) -> u64 {
        self.colours.ptr()
    }

    pub fn matrices(&self) -> u64 {
        self.colours.ptr() + offset_of!(ColourParams, matrices) as u64
    }

    pub fn log_gains(&self) -> u64 {
        self.log_gains.ptr()
    }
}
