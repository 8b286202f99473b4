//! An output buffer that the GPU is still filling.

use std::any::Any;

use super::copy_engine::{Download, Work};
use super::element_handle::ElementHandle;
use super::host::frame::HostFrame;
use super::layout::picture_bytes;
use crate::error::Result;
use crate::trace::Stage;

/// Dropping it gives up the buffer, after waiting for whatever is already queued on it.
pub struct Pending {
    // First, so that it ends before anything that it uses is dropped.
    work: Option<Work>,
    output: Output,
    held: Vec<Box<dyn Any + Send>>,
    site: ElementHandle,
    frame: u64,
}

enum Output {
    Buffer(gst::Buffer),
    Mapped {
        landing: Option<HostFrame>,
        destination: HostFrame,
    },
}

impl Pending {
    pub(super) fn new(
        work: Option<Work>,
        buffer: gst::Buffer,
        site: &ElementHandle,
        frame: u64,
    ) -> Self {
        Self {
            work,
            output: Output::Buffer(buffer),
            held: Vec::new(),
            site: site.clone(),
            frame,
        }
    }

    pub(super) fn downloading(download: Download, site: &ElementHandle, frame: u64) -> Self {
        let Download {
            work,
            landing,
            destination,
        } = download;
        Self {
            work: Some(work),
            output: Output::Mapped {
                landing,
                destination,
            },
            held: Vec::new(),
            site: site.clone(),
            frame,
        }
    }

    /// Keeps `what`, typically an input frame, alive until the GPU has finished.
    pub fn hold(&mut self, what: impl Any + Send) {
        self.held.push(Box::new(what));
    }

    /// Whether [`Pending::wait`] would return without waiting for the GPU or the GL thread.
    pub fn is_ready(&self) -> bool {
        match &self.work {
            Some(Work::Stream { done, .. }) => done.is_done().unwrap_or(true),
            Some(Work::Gl(_)) => false,
            None => true,
        }
    }

    /// Sleeps until the buffer may go downstream. It comes back writable, unless it was passed through.
    pub fn wait(mut self) -> Result<gst::Buffer> {
        if let Some(work) = self.work.take() {
            let done = work.event(&self.site)?;
            let _span = self.site.metrics.span(Stage::Wait, self.frame);
            done.wait()?;
        }
        Ok(match self.output {
            Output::Buffer(buffer) => buffer,
            Output::Mapped {
                landing,
                mut destination,
            } => {
                if let Some(landing) = landing {
                    let _span = self
                        .site
                        .metrics
                        .span(Stage::Staging, self.frame)
                        .bytes(picture_bytes(landing.sizes()));
                    destination.copy_from(&landing);
                }
                destination.into_buffer()
            }
        })
    }
}
