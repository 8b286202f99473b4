//! The one rule by which every element chooses its backend.
//!
//! - A backend that the user has named is the only one tried. Its failure is an error.
//! - `auto` tries the GPU backends in order, and then the CPU. Any failure to open one leads to the next,
//!   be it a missing driver, a stream that the GPU does not support or a GPU whose memory is full.
//! - A wrong property, such as the `cuda-device-id` of no GPU, is always an error.
//! - `GST_NVCODEC_FALLBACK=off` makes it an error where `auto` would take the CPU.
//!
//! A backend that fails after it has opened is not replaced. That is an error too.

use crate::error::{Error, Kind, Result};

pub const VARIABLE: &str = "GST_NVCODEC_FALLBACK";

/// Whether `auto` may use the CPU, and the plain element names exist without a GPU.
pub fn cpu_allowed() -> bool {
    !std::env::var_os(VARIABLE).is_some_and(|value| value.eq_ignore_ascii_case("off"))
}

/// The values of an element's `backend` property.
pub trait Backend: Copy + PartialEq + 'static {
    /// What the backends do, for messages: `decode`.
    const VERB: &str;
    const AUTO: Self;
    /// In the order that `auto` tries them.
    const ON_GPU: &[Self];
    const ON_CPU: Self;

    fn nick(self) -> &'static str;
}

/// Which backend runs, and why.
#[derive(Clone)]
pub struct Choice<B> {
    pub backend: B,
    /// Whether the `backend` property named it.
    is_named: bool,
    /// Why `auto` passed over earlier backends, if it did.
    pub reason: Option<String>,
}

impl<B: Backend> Choice<B> {
    pub fn log(&self, element: &gst::Element, category: gst::DebugCategory) {
        let why = match &self.reason {
            Some(reason) => reason,
            None if self.is_named => "the backend property names it",
            None => "it is the first that auto tries",
        };
        gst::debug!(
            category,
            obj = element,
            "Chose backend={}: {why}",
            self.backend.nick()
        );
    }
}

/// Calls `open` for each backend that `wanted` allows, until one succeeds.
pub fn choose<B: Backend, T>(
    wanted: B,
    mut open: impl FnMut(B) -> Result<T>,
) -> Result<(Choice<B>, T)> {
    let chosen = |backend, failures: &[Error]| Choice {
        backend,
        is_named: wanted != B::AUTO,
        reason: (!failures.is_empty()).then(|| describe(failures)),
    };
    if wanted != B::AUTO {
        let named =
            |error: Error| error.context(format_args!("backend={} cannot run", wanted.nick()));
        return Ok((chosen(wanted, &[]), open(wanted).map_err(named)?));
    }
    let mut failures = Vec::new();
    for &backend in B::ON_GPU {
        match open(backend) {
            Ok(opened) => return Ok((chosen(backend, &failures), opened)),
            Err(error) if error.kind() == Kind::Settings => return Err(error),
            Err(error) => failures.push(error),
        }
    }
    let (verb, reasons) = (B::VERB, describe(&failures));
    if !cpu_allowed() {
        return Err(Error::new(
            failures.last().map_or(Kind::Unavailable, Error::kind),
            format!("No GPU backend can {verb}, and {VARIABLE}=off rules out the CPU: {reasons}"),
        ));
    }
    let opened = open(B::ON_CPU).map_err(|error| {
        let text = format!("{error}. The GPU cannot {verb} either: {reasons}");
        Error::new(error.kind(), text)
    })?;
    Ok((chosen(B::ON_CPU, &failures), opened))
}

/// Without a GPU, every backend gives the same reason, which is stated once.
fn describe(failures: &[Error]) -> String {
    let mut reasons: Vec<_> = failures.iter().map(Error::to_string).collect();
    reasons.dedup();
    reasons.join("; ")
}
