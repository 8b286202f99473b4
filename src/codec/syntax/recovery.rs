//! Where decoding starts after a join or a seek, and which pictures are wrong after a loss.

use super::{Access, PictureHeader, Structure};

/// Some intra-refresh encoders mark no recovery point. After this many pictures without one,
/// decoding starts anyway, and the pictures count as right after as many again.
const MAX_WAIT_PICTURES: u32 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Nothing that it refers to has been decoded. `first` is set on the first such picture.
    Refused {
        first: bool,
    },
    /// Decoding starts here.
    Entry {
        corrupt: bool,
    },
    Admitted {
        corrupt: bool,
    },
}

/// Refuses the pictures before the first one at which decoding can start, and then tracks which are
/// corrupt. It must see every picture, in decoding order.
#[derive(Debug, Default)]
pub struct SyncPointGate {
    refused: u32,
    /// Absent until decoding has started.
    damage: Option<Damage>,
}

impl SyncPointGate {
    pub fn admit(&mut self, header: &PictureHeader) -> Admission {
        let (entry, access) = match (&self.damage, header.access) {
            (Some(_), access) => (false, access),
            (None, Access::None) if self.refused >= MAX_WAIT_PICTURES => {
                (true, Access::Refresh(MAX_WAIT_PICTURES))
            }
            (None, access)
                if access == Access::None || header.structure == Structure::SecondField =>
            {
                self.refused += 1;
                return Admission::Refused {
                    first: self.refused == 1,
                };
            }
            (None, access) => (true, access),
        };
        let damage = self.damage.get_or_insert(Damage::Corrupt);
        if header.follows_loss {
            *damage = Damage::Corrupt;
        }
        let corrupt = damage.next(access, header.reference, header.incomplete);
        if entry {
            Admission::Entry { corrupt }
        } else {
            Admission::Admitted { corrupt }
        }
    }
}

/// Whether the reference pictures are corrupt. `Corrupt` means that they stay so until a key frame or a
/// gradual refresh.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Damage {
    #[default]
    None,
    Corrupt,
    /// A gradual refresh needs this many more reference frames.
    Refreshing(u32),
}

impl Damage {
    /// Moves on by one picture, and says whether that picture is wrong.
    pub fn next(&mut self, access: Access, reference: bool, damaged: bool) -> bool {
        *self = match (*self, access) {
            (_, Access::Idr | Access::Intra) | (Self::Corrupt, Access::Refresh(0)) => Self::None,
            (Self::Corrupt, Access::Refresh(frames)) => Self::Refreshing(frames),
            (Self::Refreshing(1), _) if reference => Self::None,
            (Self::Refreshing(frames), _) if reference => Self::Refreshing(frames - 1),
            (state, _) => state,
        };
        if damaged && reference {
            *self = Self::Corrupt;
        }
        damaged || *self != Self::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_spreads_from_references_only_and_ends_at_a_key_frame() {
        let mut damage = Damage::None;
        assert!(damage.next(Access::None, false, true));
        assert!(!damage.next(Access::None, true, false));
        assert!(damage.next(Access::None, true, true));
        assert!(damage.next(Access::None, false, false));
        assert!(!damage.next(Access::Intra, true, false));
    }

    #[test]
    fn a_refresh_heals_after_its_count_even_if_another_starts() {
        let mut damage = Damage::Corrupt;
        let accesses = [
            Access::None,
            Access::Refresh(2),
            Access::None,
            Access::Refresh(2),
        ];
        let wrong = accesses.map(|access| damage.next(access, true, false));
        assert_eq!(wrong, [true, true, true, false]);
    }
}
