//! An output buffer that the GPU is still filling.

use std::any::Any;

use super::Owner;
use super::copy_engine::{Download, QueuedWork};
use super::element_handle::ElementHandle;
use super::host::frame::HostFrame;
use super::layout::picture_bytes;
use crate::error::Result;
use crate::trace::Stage;

/// An output buffer with its queued work. Dropping it waits for that work, and discards the buffer.
pub struct Pending {
    // First, so that it ends before anything that it uses is dropped.
    work: Option<QueuedWork>,
    output: Destination,
    /// The owner of the copy's source. It is apart from `held`, which allocates.
    source: Option<Owner>,
    held: Vec<Box<dyn Any + Send>>,
    element: ElementHandle,
    frame: u64,
}

enum Destination {
    Buffer(gst::Buffer),
    Mapped {
        staging: Option<HostFrame>,
        destination: HostFrame,
    },
}

impl Pending {
    pub(super) fn new(
        work: Option<QueuedWork>,
        buffer: gst::Buffer,
        element: &ElementHandle,
        frame: u64,
    ) -> Self {
        Self {
            work,
            output: Destination::Buffer(buffer),
            source: None,
            held: Vec::new(),
            element: element.clone(),
            frame,
        }
    }

    pub(super) fn downloading(download: Download, element: &ElementHandle, frame: u64) -> Self {
        let Download {
            work,
            staging,
            destination,
        } = download;
        Self {
            work: Some(work),
            output: Destination::Mapped {
                staging,
                destination,
            },
            source: None,
            held: Vec::new(),
            element: element.clone(),
            frame,
        }
    }

    pub(super) fn reading_from(mut self, source: Owner) -> Self {
        self.source = Some(source);
        self
    }

    /// Keeps `what`, typically an input frame, alive until the GPU has finished.
    pub fn hold(&mut self, what: impl Any + Send) {
        self.held.push(Box::new(what));
    }

    /// Whether [`Pending::wait`] would return without waiting for the GPU or the GL thread.
    pub fn is_ready(&self) -> bool {
        match &self.work {
            Some(QueuedWork::Stream { done, .. }) => done.is_done().unwrap_or(true),
            Some(QueuedWork::Gl(_)) => false,
            None => true,
        }
    }

    /// Sleeps until the buffer may go downstream. It comes back writable, unless it was passed through.
    pub fn wait(mut self) -> Result<gst::Buffer> {
        if let Some(work) = self.work.take() {
            let done = work.event(&self.element)?;
            let _span = self.element.metrics.span(Stage::Wait, self.frame);
            done.wait()?;
        }
        Ok(match self.output {
            Destination::Buffer(buffer) => buffer,
            Destination::Mapped {
                staging,
                mut destination,
            } => {
                if let Some(staging) = staging {
                    let _span = self
                        .element
                        .metrics
                        .span(Stage::Staging, self.frame)
                        .bytes(picture_bytes(staging.sizes()));
                    destination.copy_from(&staging);
                }
                destination.into_buffer()
            }
        })
    }
}
