//! The element that a copy is made for: it posts the warnings, and its metrics count the bytes.

use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::trace::Metrics;

/// Conditions that cost speed but not correctness. An element warns of each only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SpeedWarning {
    NoPinnedMemory,
    SlowSource,
}

pub(super) type Reported = Arc<Mutex<Vec<SpeedWarning>>>;

#[derive(Clone)]
pub(super) struct ElementHandle {
    /// In an `Arc`, because cloning a weak reference takes locks and the handle is cloned for every frame.
    element: Arc<glib::WeakRef<gst::Element>>,
    pub metrics: Metrics,
    reported: Reported,
}

impl ElementHandle {
    pub fn new(element: &gst::Element, metrics: &Metrics, reported: Reported) -> Self {
        Self {
            element: Arc::new(element.downgrade()),
            metrics: metrics.clone(),
            reported,
        }
    }

    pub fn upgrade(&self) -> Option<gst::Element> {
        self.element.upgrade()
    }

    pub fn warn_once(&self, warning: SpeedWarning, text: impl std::fmt::Display) {
        {
            let mut reported = self.reported.lock();
            if reported.contains(&warning) {
                return;
            }
            reported.push(warning);
        }
        if let Some(element) = self.upgrade() {
            gst::element_warning!(element, gst::ResourceError::Failed, ("{text}"));
        }
    }
}
