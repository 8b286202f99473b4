//! The elements' side of choosing a backend by [`crate::fallback`]: what the user is told.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;

use crate::driver::{cuda, gstcuda};
use crate::error::Result;
use crate::fallback::{Backend, Choice};
use crate::property_enum::property_enum;

property_enum! {
    /// The backends of the elements that run our CUDA kernels. Only the stitcher lets the user name one.
    pub enum KernelBackend = "GstRsVideoStitcherBackend" {
        Auto("auto", "CUDA where it can run, else the CPU"),
        Cuda("cuda", "CUDA"),
        Cpu("cpu", "All cores of the CPU"),
    }
}

impl Backend for KernelBackend {
    const VERB: &str = "run";
    const AUTO: Self = Self::Auto;
    const ON_GPU: &[Self] = &[Self::Cuda];
    const ON_CPU: Self = Self::Cpu;

    fn nick(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        }
    }
}

impl KernelBackend {
    /// Posts an error if no backend that `self` allows can run. It opens no GPU. Call it when the element
    /// goes to READY, which is how applications find out whether they can use it.
    pub fn check(self, element: &impl IsA<gst::Element>) -> Result<(), gst::StateChangeError> {
        let check = |backend| match backend {
            Self::Cuda => check_kernels(),
            _ => Ok(()),
        };
        crate::fallback::choose(self, check)
            .map(drop)
            .map_err(|error| {
                let _ = error.post(element);
                gst::StateChangeError
            })
    }
}

/// Whether the machine has a GPU and a driver.
pub fn has_gpu() -> bool {
    cuda::devices().is_ok()
}

/// Fails, with the reason, unless some GPU can run our kernels.
pub fn check_kernels() -> Result<()> {
    gstcuda::available()?;
    cuda::Device::check_any_kernels(cuda::devices()?)
}

/// The one bus warning that an element gives when `auto` settles for a slower backend.
#[derive(Debug, Default)]
pub struct FallbackWarning {
    posted: AtomicBool,
}

impl FallbackWarning {
    /// Logs the choice, and warns if `auto` has ended up on the CPU.
    pub fn announce<B: Backend>(
        &self,
        element: &impl IsA<gst::Element>,
        category: gst::DebugCategory,
        choice: &Choice<B>,
    ) {
        choice.log(element.as_ref(), category);
        if let Some(reason) = choice
            .reason
            .as_ref()
            .filter(|_| choice.backend == B::ON_CPU)
        {
            self.post(element, format_args!("Running on the CPU: {reason}"));
        }
    }

    /// Posts `text`, unless a warning was posted since the last `reset`.
    pub fn post(&self, element: &impl IsA<gst::Element>, text: impl Display) {
        if !self.posted.swap(true, Ordering::Relaxed) {
            gst::element_warning!(element.as_ref(), gst::LibraryError::Init, ("{text}"));
        }
    }

    pub fn reset(&self) {
        self.posted.store(false, Ordering::Relaxed);
    }
}
