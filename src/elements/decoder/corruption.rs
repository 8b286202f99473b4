//! Which pictures are wrong, going by what the backend reports.
//!
//! Pictures come in display order. A lost frame has no place in that order, and may be reported
//! before pictures that were decoded earlier, or after later ones.

use crate::codec::decode::precedes;
use crate::codec::syntax::{Damage, Dependence};

#[derive(Debug, Default)]
pub struct CorruptionTracker {
    damage: Damage,
    /// The latest IDR picture or immediate recovery point that has come out.
    key: Option<u32>,
    /// The earliest lost reference that no picture has followed yet.
    lost: Option<u32>,
}

impl CorruptionTracker {
    /// Notes a lost reference frame, and says whether pictures still to come depend on it.
    pub fn lose(&mut self, frame: u32) -> bool {
        let matters = self.key.is_none_or(|key| precedes(key, frame));
        if matters && self.lost.is_none_or(|lost| precedes(frame, lost)) {
            self.lost = Some(frame);
        }
        matters
    }

    /// Moves on by one picture, and says whether that picture is wrong.
    pub fn next(&mut self, frame: u32, picture: Dependence, damaged: bool) -> bool {
        if self.lost.take_if(|lost| precedes(*lost, frame)).is_some() {
            self.damage = Damage::Corrupt;
        }
        if picture.recovery == Some(0) {
            self.key = Some(frame);
        }
        self.damage.next(picture, damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_frame_that_is_shown_after_a_later_loss_does_not_heal_it() {
        let mut corruption = CorruptionTracker::default();
        assert!(corruption.lose(0));
        assert!(!corruption.next(u32::MAX, Dependence::IDR, false));
        assert!(corruption.next(1, Dependence::DISPOSABLE, false));
        assert!(!corruption.next(2, Dependence::IDR, false));
    }

    #[test]
    fn a_loss_that_is_reported_after_a_later_key_frame_spoils_nothing() {
        let mut corruption = CorruptionTracker::default();
        assert!(!corruption.next(30, Dependence::IDR, false));
        assert!(!corruption.lose(29));
        assert!(!corruption.next(31, Dependence::PREDICTED, false));
    }
}
