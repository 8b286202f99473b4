//! Shares one GPU's decode engines and memory among the decoders of a process.

use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Default)]
struct Grants {
    streams: usize,
    granted_bytes: usize,
}

/// One for each GPU.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Grants>>);

impl Budget {
    pub fn claim(&self) -> Claim {
        self.0.lock().streams += 1;
        Claim {
            budget: self.clone(),
            bytes: None,
        }
    }
}

/// A stream's part of a [`Budget`], given back on drop.
pub struct Claim {
    budget: Budget,
    bytes: Option<usize>,
}

impl Claim {
    /// This stream's share of the engines as things stand. More would only slow the others.
    pub fn engines(&self, engines: usize) -> usize {
        (engines / self.budget.0.lock().streams).max(1)
    }

    /// The memory that this stream may use for extra engines. The first call fixes it, so that
    /// all streams together stay within a quarter of what is free.
    pub fn memory(&mut self, wanted: usize, free_bytes: impl FnOnce() -> usize) -> usize {
        *self.bytes.get_or_insert_with(|| {
            let quarter = free_bytes() / 4;
            let mut grants = self.budget.0.lock();
            let left = quarter.saturating_sub(grants.granted_bytes);
            let granted = wanted.min(left).min(quarter / grants.streams);
            grants.granted_bytes += granted;
            granted
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut grants = self.budget.0.lock();
        grants.streams -= 1;
        grants.granted_bytes -= self.bytes.unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_share_the_engines_and_a_quarter_of_the_memory() {
        let budget = Budget::default();
        let mut first = budget.claim();
        assert_eq!((first.engines(7), first.memory(200, || 1000)), (7, 200));
        let mut second = budget.claim();
        assert_eq!((second.engines(7), second.memory(200, || 1000)), (3, 50));
        drop(first);
        assert_eq!(budget.claim().memory(200, || 1000), 125);
    }
}
