//! The plugin's NVTX domain. With no profiler attached, each call here is one load and a branch.

use std::ffi::{CStr, CString};

use nvtx::domain::{EventAttributes, LocalRange, Range};
use nvtx::{Domain, sys};
use once_cell::sync::Lazy;

const DOMAIN_NAME: &CStr = c"gst-nvcodec";

/// `None` without a profiler, which also keeps the domain's cache of names from growing with
/// every element that a long-lived process creates.
static DOMAIN: Lazy<Option<Domain>> = Lazy::new(|| {
    // SAFETY: the name is a C string that outlives the call.
    let handle = unsafe { sys::ffi::nvtxDomainCreateA(DOMAIN_NAME.as_ptr()) };
    (!handle.is_null()).then(|| Domain::new(DOMAIN_NAME.to_owned()))
});

/// A range that nests on the calling thread.
pub fn push(label: impl FnOnce() -> String, frame: u64) -> Option<LocalRange<'static>> {
    let domain = DOMAIN.as_ref()?;
    Some(domain.local_range(attributes(domain, label(), frame)))
}

/// A range that any thread may end.
pub fn start(label: impl FnOnce() -> String, frame: u64) -> Option<Range<'static>> {
    let domain = DOMAIN.as_ref()?;
    Some(domain.range(attributes(domain, label(), frame)))
}

pub fn mark(label: impl FnOnce() -> String, value: u64) {
    if let Some(domain) = DOMAIN.as_ref() {
        domain.mark(attributes(domain, label(), value));
    }
}

pub fn name_thread(id: u32, name: &str) {
    nvtx::name_thread(id, c_string(name));
}

/// A CUDA stream's name, withdrawn on drop because the driver reuses handles.
pub struct StreamName(sys::ResourceHandle);

pub fn name_stream(name: &str, stream: usize) -> Option<StreamName> {
    /// `NVTX_RESOURCE_TYPE_CUDA_STREAM` of nvToolsExtCuda.h.
    const CUDA_STREAM: i32 = 4 << 16 | 3;
    DOMAIN.as_ref()?;
    let name = c_string(name);
    let attributes = sys::ResourceAttributes {
        version: sys::NVTX_VERSION as u16,
        size: sys::NVTX_RESOURCE_ATTRIBUTES_SIZE as u16,
        identifierType: CUDA_STREAM,
        identifier: sys::ResourceAttributesIdentifier {
            ullValue: stream as u64,
        },
        messageType: sys::MessageType::NVTX_MESSAGE_TYPE_ASCII.into(),
        message: sys::MessageValue {
            ascii: name.as_ptr(),
        },
    };
    let domain = sys::domain_create_ascii(DOMAIN_NAME);
    Some(StreamName(sys::domain_resource_create(domain, attributes)))
}

impl Drop for StreamName {
    fn drop(&mut self) {
        sys::domain_resource_destroy(self.0);
    }
}

fn attributes(domain: &Domain, label: String, payload: u64) -> EventAttributes<'_> {
    let builder = domain.event_attributes_builder();
    builder.message(c_string(&label)).payload(payload).build()
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}
