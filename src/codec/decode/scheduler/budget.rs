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
            quarter: None,
            bytes: 0,
        }
    }
}

/// A stream's part of a [`Budget`], given back on drop.
pub struct Claim {
    budget: Budget,
    quarter: Option<usize>,
    bytes: usize,
}

impl Claim {
    /// This stream's share of the engines as things stand. More would only slow the others.
    pub fn engines(&self, engines: usize) -> usize {
        (engines / self.budget.0.lock().streams).max(1)
    }

    /// The memory that this stream may use for extra engines. It grows towards `wanted`, as far as all
    /// streams together stay within a quarter of what was free at the first call.
    pub fn memory(&mut self, wanted: usize, free_bytes: impl FnOnce() -> usize) -> usize {
        let quarter = *self.quarter.get_or_insert_with(|| free_bytes() / 4);
        let mut grants = self.budget.0.lock();
        let left = quarter.saturating_sub(grants.granted_bytes);
        let more = (wanted
            .min(quarter / grants.streams)
            .saturating_sub(self.bytes))
        .min(left);
        grants.granted_bytes += more;
        self.bytes += more;
        self.bytes
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut grants = self.budget.0.lock();
        grants.streams -= 1;
        grants.granted_bytes -= self.bytes;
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
        assert_eq!(second.memory(usize::MAX, || 0), 250);
    }
}
