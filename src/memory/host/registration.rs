//! Tracks which system memory is pinned, and pins other elements' memory when it is reused, as a pool's is.

use std::ops::Range;

use super::budget::Reservation;
use crate::driver::cuda::{Context, HostRegistration};
use crate::memory::CAT;
use crate::memory::attachments::{Attachments, root};
use crate::trace::{Metrics, Stage};

/// Kinds of memory that keep their pages from the first map until they are freed. Any other, such
/// as a dmabuf, may be mapped anew each time, and a registration would go on reading the old pages.
const STABLE_TYPES: [&str; 3] = ["SystemMemory", "RustGlobalAllocatorMemory", "V4l2Memory"];

/// Behind a `tee`, several pads see a buffer that is used only once. So reuse is tracked for each pad's copy
/// engine, up to this many.
const MAX_ENGINE_IDS: usize = 16;

pub enum Pinning {
    /// Pageable, and seen once by each of these copy engines.
    Seen(Vec<u64>),
    /// From our own allocator.
    Pinned,
    Registered {
        start: usize,
        _handle: HostRegistration,
        _reservation: Reservation,
    },
    Refused,
}

impl Pinning {
    fn is_pinned(&self) -> bool {
        matches!(self, Self::Pinned | Self::Registered { .. })
    }
}

impl Default for Pinning {
    fn default() -> Self {
        Self::Seen(Vec::new())
    }
}

/// One pad's use of host memory for one frame.
pub struct PinRequest<'a> {
    pub engine_id: u64,
    pub context: &'a Context,
    pub metrics: &'a Metrics,
    pub frame: u64,
}

impl PinRequest<'_> {
    /// Whether `memory`, whose visible bytes are now mapped at `data`, is pinned. It is registered with the
    /// driver when the same copy engine sees it for the second time.
    pub fn pin_if_reused(&self, memory: &gst::MemoryRef, data: *const u8) -> bool {
        let whole = root(memory);
        if !STABLE_TYPES.iter().any(|name| whole.is_type(*name)) {
            return false;
        }
        let start = data.expose_provenance() - memory.offset();
        let mut pinning = Attachments::of(memory).pinning.lock();
        match &mut *pinning {
            Pinning::Registered { start: known, .. } if *known != start => {
                *pinning = Pinning::Refused
            }
            Pinning::Seen(engine_ids) if engine_ids.contains(&self.engine_id) => {
                *pinning = self.register(start..start + whole.maxsize());
            }
            Pinning::Seen(engine_ids) => {
                engine_ids.truncate(MAX_ENGINE_IDS - 1);
                engine_ids.insert(0, self.engine_id);
            }
            _ => {}
        }
        pinning.is_pinned()
    }

    fn register(&self, range: Range<usize>) -> Pinning {
        let _span = self
            .metrics
            .span(Stage::Registration, self.frame)
            .bytes(range.len());
        let registered = Reservation::take(range.len()).and_then(|reservation| {
            let start = std::ptr::with_exposed_provenance(range.start);
            // SAFETY: the memory is of a stable type, and its attachments are dropped before it is freed.
            let handle = unsafe { HostRegistration::new(self.context, start, range.len()) }?;
            Ok(Pinning::Registered {
                start: range.start,
                _handle: handle,
                _reservation: reservation,
            })
        });
        registered.unwrap_or_else(|error| {
            gst::debug!(
                CAT,
                "staging {range:x?}, which cannot be registered: {error}"
            );
            Pinning::Refused
        })
    }
}

/// Whether `memory` is pinned now. This does not count as a use.
pub fn is_pinned(memory: &gst::MemoryRef) -> bool {
    Attachments::of(memory).pinning.lock().is_pinned()
}
