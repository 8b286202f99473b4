//! Follows picture order counts and reference picture sets (clauses 8.3.1 and 8.3.2), which show when a
//! picture refers to one that never came.

use super::sps::Sps;
use crate::codec::syntax::bits::BitReader;

const MAX_DELTA: u32 = 1 << 15;

/// The distances in picture order to the pictures that are kept, and whether the current picture is
/// predicted from each. Earlier pictures come first, and nearer ones before farther ones.
#[derive(Clone, Default)]
pub struct ShortTermSet(Vec<(i32, bool)>);

impl ShortTermSet {
    /// Clause 7.3.7. `earlier` are the sets of the SPS that it may be predicted from.
    pub fn read(bits: &mut BitReader, earlier: &[Self], in_slice: bool) -> Option<Self> {
        let mut entries = Vec::new();
        if !earlier.is_empty() && bits.flag()? {
            let skipped = if in_slice { bits.ue()? } else { 0 };
            let base = earlier.iter().rev().nth(skipped as usize)?;
            let sign = if bits.flag()? { -1 } else { 1 };
            let shift = sign * (bits.ue_up_to(MAX_DELTA)? as i32 + 1);
            for delta in base.0.iter().map(|entry| entry.0).chain([0]) {
                let used = bits.flag()?;
                if (used || bits.flag()?) && delta + shift != 0 {
                    entries.push((delta + shift, used));
                }
            }
            entries.sort_by_key(|&(delta, _)| (delta > 0, delta.abs()));
        } else {
            for (sign, count) in [(-1, bits.ue_up_to(16)?), (1, bits.ue_up_to(16)?)] {
                let mut delta = 0;
                for _ in 0..count {
                    delta += sign * (bits.ue_up_to(MAX_DELTA)? as i32 + 1);
                    entries.push((delta, bits.flag()?));
                }
            }
        }
        Some(Self(entries))
    }
}

/// The reference picture sets that an SPS offers to its slices.
pub struct Candidates {
    pub short_term: Vec<ShortTermSet>,
    /// The low bits of each picture's order count, and whether it is used. `None` if the sequence has no
    /// long-term references.
    pub long_term: Option<Vec<(u32, bool)>>,
}

/// A picture that a slice header names.
struct Named {
    order: i32,
    /// The bits of `order` that the header gives.
    mask: i32,
    used: bool,
}

/// The order count and the reference picture set of a picture. The default is that of an IDR picture.
#[derive(Default)]
pub struct PictureSet {
    pub order: i32,
    named: Vec<Named>,
}

/// The pictures that a decoder holds for prediction.
#[derive(Default)]
pub struct References {
    held: Vec<i32>,
    /// The order count of `prevTid0Pic`.
    anchor: i32,
}

impl References {
    /// Reads a slice header from `slice_pic_order_cnt_lsb` on (clause 7.3.6.1).
    pub fn read(
        &self,
        bits: &mut BitReader,
        sps: &Sps,
        offered: &Candidates,
    ) -> Option<PictureSet> {
        let low_bits = sps.order_count_bits;
        let order = crate::codec::syntax::nearest_order(self.anchor, bits.u(low_bits)?, low_bits);
        let own;
        let short_term = if bits.flag()? {
            choose(bits, &offered.short_term)?
        } else {
            own = ShortTermSet::read(bits, &offered.short_term, true)?;
            &own
        };
        let whole = |&(delta, used): &(i32, bool)| Named {
            order: order.wrapping_add(delta),
            mask: !0,
            used,
        };
        let mut named: Vec<_> = short_term.0.iter().map(whole).collect();
        if let Some(long_term) = &offered.long_term {
            let from_sps = match long_term.is_empty() {
                true => 0,
                false => bits.ue_up_to(32)?,
            };
            let (low_mask, mut cycles) = ((1 << low_bits) - 1, 0i32);
            for index in 0..from_sps + bits.ue_up_to(32)? {
                let (low, used) = match index < from_sps {
                    true => *choose(bits, long_term)?,
                    false => (bits.u(low_bits)?, bits.flag()?),
                };
                if index == from_sps {
                    cycles = 0;
                }
                let is_whole = bits.flag()?;
                if is_whole {
                    cycles = cycles.wrapping_add(bits.ue()?.cast_signed());
                }
                named.push(Named {
                    order: (order & !low_mask).wrapping_sub(cycles << low_bits) | low as i32,
                    mask: if is_whole { !0 } else { low_mask },
                    used,
                });
            }
        }
        Some(PictureSet { order, named })
    }

    pub fn holds_any_before(&self, order: i32) -> bool {
        self.held.iter().any(|&held| held < order)
    }

    /// Moves on by one picture, and says whether a picture that it is predicted from is missing.
    ///
    /// A missing picture then counts as held, so that one loss shows once and a gradual refresh can
    /// complete. Not so for a leading picture: only other leading pictures can depend on it, so it is
    /// itself left out, and each of those shows the loss again.
    pub fn advance(&mut self, set: &PictureSet, is_leading: bool, is_anchor: bool) -> bool {
        let before = std::mem::take(&mut self.held);
        let mut lacks_one = false;
        for named in &set.named {
            let found = (before.iter()).find(|&held| (held ^ named.order) & named.mask == 0);
            lacks_one |= found.is_none() && named.used;
            let stand_in = (named.used && !is_leading).then_some(&named.order);
            self.held.extend(found.or(stand_in));
        }
        if !(lacks_one && is_leading) {
            self.held.push(set.order);
        }
        if is_anchor {
            self.anchor = set.order;
        }
        lacks_one
    }
}

/// Reads an index that has just enough bits for the list.
fn choose<'a, T>(bits: &mut BitReader, list: &'a [T]) -> Option<&'a T> {
    list.get(bits.u(list.len().next_power_of_two().ilog2())? as usize)
}
