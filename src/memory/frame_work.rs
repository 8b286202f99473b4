//! The GPU work for one output frame, which may be queued later than it is asked for.

use super::Pending;
use crate::error::{Error, Result};

pub enum FrameWork {
    Queued(Pending),
    /// Left to the output thread, which queues the work of all waiting frames together. The copies of
    /// their GL inputs then take one call to the GL thread.
    Deferred(Box<dyn FnOnce() -> Result<Pending> + Send>),
    /// Deferred work that could not be queued. The error is posted in the frame's turn.
    Failed(Error),
}

impl FrameWork {
    /// Runs `queue` now, or later if it is `deferred`. It must not wait for a buffer from a pool.
    pub fn new(
        deferred: bool,
        queue: impl FnOnce() -> Result<Pending> + Send + 'static,
    ) -> Result<Self> {
        match deferred {
            true => Ok(Self::Deferred(Box::new(queue))),
            false => queue().map(Self::Queued),
        }
    }

    /// Queues the work on the GPU, if that has not been done.
    pub fn start(self) -> Result<Pending> {
        match self {
            Self::Queued(pending) => Ok(pending),
            Self::Deferred(queue) => queue(),
            Self::Failed(error) => Err(error),
        }
    }

    /// Whether the frame is complete.
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Queued(pending) if pending.is_ready())
    }
}
