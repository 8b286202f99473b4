//! Keeps a VP9 stream's units since its last key frame.
//!
//! VP9 may change its size at any frame, which NVDEC does not decode. The software decoder that takes over there
//! needs the pictures before it, and so gets these units first.

use crate::codec::decode::Unit;

const MAX_BYTES: usize = 32 << 20;
const MAX_UNITS: usize = 20_000;

#[derive(Default)]
pub struct GopHistory {
    /// Empty unless it has the whole GOP.
    units: Vec<Unit>,
    bytes: usize,
}

impl GopHistory {
    pub fn note(&mut self, unit: &Unit, is_key: bool) {
        if is_key {
            self.take();
        } else if self.units.is_empty() {
            return;
        }
        self.bytes += unit.bytes();
        self.units.push(unit.clone());
        if self.bytes > MAX_BYTES || self.units.len() > MAX_UNITS {
            self.take();
        }
    }

    pub fn take(&mut self) -> Vec<Unit> {
        std::mem::take(self).units
    }
}
