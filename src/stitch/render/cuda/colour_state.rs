//! What the GPU holds per camera: its colour matrices and its exposure.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::kernels::{CameraColour, MAX_CAMERAS};
use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::Result;

/// The values that the host uploads. Automatic exposure overwrites the matrices on every frame.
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

    /// Makes the next [`Self::set`] upload again, which replaces the matrices that automatic exposure wrote.
    pub fn invalidate_matrices(&mut self) {
        self.loaded = None;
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

    /// Records that gains are about to be estimated for this many cameras. Returns whether the previous
    /// estimate was for as many, so that the new one can be smoothed with it.
    pub fn continue_estimate(&mut self, cameras: usize) -> bool {
        let is_stale = std::mem::take(&mut self.is_stale);
        std::mem::replace(&mut self.estimated, cameras) == cameras && !is_stale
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
