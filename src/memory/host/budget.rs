//! The process's limit on pinned (page-locked) memory, which the system cannot swap or reclaim.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::sync::Lazy;

use super::cgroup;
use crate::error::{Result, error};
use crate::memory::CAT;

const VARIABLE: &str = "GST_NVCODEC_MAX_PINNED_MB";

static USED: AtomicUsize = AtomicUsize::new(0);

static LIMIT: Lazy<usize> = Lazy::new(|| {
    match std::env::var(VARIABLE).map(|text| text.trim().parse::<usize>()) {
        Ok(Ok(megabytes)) => return megabytes.saturating_mul(1 << 20),
        Ok(Err(_)) => gst::warning!(CAT, "ignoring {VARIABLE}, which must be a whole number"),
        Err(_) => {}
    }
    // SAFETY: `sysconf` takes no pointers.
    let (pages, page) = unsafe {
        (
            libc::sysconf(libc::_SC_PHYS_PAGES),
            libc::sysconf(libc::_SC_PAGESIZE),
        )
    };
    let machine = (pages.max(0) as usize).saturating_mul(page.max(0) as usize);
    cgroup::memory_limit(Path::new("/proc/self")).map_or(machine, |limit| limit.min(machine)) / 4
});

/// Bytes that count against the limit until this is dropped.
pub struct Reservation(usize);

impl Reservation {
    pub fn take(bytes: usize) -> Result<Self> {
        let grow = |used: usize| used.checked_add(bytes).filter(|total| *total <= *LIMIT);
        match USED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow) {
            Ok(_) => Ok(Self(bytes)),
            Err(_) => Err(error!(
                OutOfMemory,
                "the limit of {} MB is reached. Raise {VARIABLE}, or shorten the queues",
                *LIMIT >> 20
            )),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Ordering::Relaxed);
    }
}
