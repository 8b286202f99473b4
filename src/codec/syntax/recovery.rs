//! Where decoding starts after a join or a seek, and which pictures are wrong after a loss.

use super::{Access, LeadingPicture, PictureHeader, Structure};

/// Some intra-refresh encoders mark no recovery point. After this many pictures without one,
/// decoding starts anyway, and the pictures count as right after as many again.
const MAX_WAIT_PICTURES: u32 = 300;

/// How damage reaches a picture, and goes on from it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dependence {
    /// Later pictures may be predicted from it.
    pub reference: bool,
    /// It is predicted from no other picture. Those after it still can be, so this alone heals nothing.
    pub intra: bool,
    /// It is a recovery point: pictures are right again after this many more reference frames.
    pub recovery: Option<u32>,
}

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
    /// The damage has just healed, but not for the leading pictures that come next.
    leading_is_corrupt: bool,
}

impl SyncPointGate {
    pub fn has_entered(&self) -> bool {
        self.damage.is_some()
    }

    pub fn admit(&mut self, header: &PictureHeader) -> Admission {
        let (entry, mut dependence) = (self.damage.is_none(), header.dependence);
        let is_second_field = header.structure == Structure::SecondField;
        if entry && header.access == Access::None {
            if self.refused < MAX_WAIT_PICTURES || is_second_field {
                self.refused += 1;
                return Admission::Refused {
                    first: self.refused == 1,
                };
            }
            dependence.recovery = Some(MAX_WAIT_PICTURES);
        }
        // A refresh is counted in frames.
        dependence.reference &= !is_second_field || header.incomplete;
        let damage = self.damage.get_or_insert(Damage::Corrupt);
        if header.follows_loss {
            *damage = Damage::Corrupt;
        }
        let was_damaged = *damage != Damage::None;
        let mut corrupt = damage.next(dependence, header.incomplete) || header.orphaned;
        if was_damaged && *damage == Damage::None {
            self.leading_is_corrupt = header.access != Access::Idr;
        } else if header.leading == LeadingPicture::Open {
            corrupt |= self.leading_is_corrupt;
        } else if header.leading == LeadingPicture::Never && !is_second_field {
            self.leading_is_corrupt = false;
        }
        if entry {
            Admission::Entry { corrupt }
        } else {
            Admission::Admitted { corrupt }
        }
    }
}

/// Whether the reference pictures are corrupt. `Corrupt` means that they stay so until an IDR picture or a
/// recovery point.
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
    pub fn next(&mut self, picture: Dependence, damaged: bool) -> bool {
        *self = match (*self, picture.recovery) {
            (_, Some(0)) => Self::None,
            (Self::Corrupt, Some(frames)) => Self::Refreshing(frames),
            (Self::Refreshing(1), _) if picture.reference => Self::None,
            (Self::Refreshing(frames), _) if picture.reference => Self::Refreshing(frames - 1),
            (state, _) => state,
        };
        if damaged && picture.reference {
            *self = Self::Corrupt;
        }
        damaged || (*self != Self::None && !picture.intra)
    }
}

#[cfg(test)]
impl Dependence {
    pub const DISPOSABLE: Self = Self {
        reference: false,
        intra: false,
        recovery: None,
    };
    pub const PREDICTED: Self = Self {
        reference: true,
        ..Self::DISPOSABLE
    };
    pub const INTRA: Self = Self {
        intra: true,
        ..Self::PREDICTED
    };
    pub const IDR: Self = Self {
        recovery: Some(0),
        ..Self::INTRA
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_spreads_from_references_only_and_outlasts_a_plain_intra_picture() {
        let mut damage = Damage::None;
        assert!(damage.next(Dependence::DISPOSABLE, true));
        assert!(!damage.next(Dependence::PREDICTED, false));
        assert!(damage.next(Dependence::PREDICTED, true));
        assert!(!damage.next(Dependence::INTRA, false));
        assert!(damage.next(Dependence::DISPOSABLE, false));
        assert!(!damage.next(Dependence::IDR, false));
        assert!(!damage.next(Dependence::PREDICTED, false));
    }

    #[test]
    fn a_refresh_heals_after_its_count_even_if_another_starts() {
        let mut damage = Damage::Corrupt;
        let wrong = [None, Some(2), None, Some(2)].map(|recovery| {
            damage.next(
                Dependence {
                    recovery,
                    ..Dependence::PREDICTED
                },
                false,
            )
        });
        assert_eq!(wrong, [true, true, true, false]);
    }
}
