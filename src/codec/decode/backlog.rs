//! Leaves undecoded what no wanted frame depends on.
//!
//! An unwanted picture that is no reference is skipped at once. An unwanted reference waits here. It is decoded
//! if a wanted frame follows, and skipped if a key frame comes first at which decoding can start afresh. Even
//! before a wanted frame, only its headers count if it stops being a reference without that frame needing it.

use std::collections::HashSet;

use super::Unit;
use crate::codec::syntax::OpenGopPart;

/// Past these the units are decoded after all, since a stream may never have another key frame.
const MAX_UNITS: usize = 2000;
const MAX_BYTES: usize = 128 << 20;

pub enum Action {
    Decode(Unit),
    /// The decoder needs the unit, but will get it wrong. Its result means nothing.
    DecodeBlind(Unit),
    /// Units are missing before the next one, which is a key frame. The decoder has to be drained.
    Restart,
    Skip(u32),
}

#[derive(Default)]
pub struct Backlog {
    /// Never [`Action::Skip`].
    waiting: Vec<Action>,
    bytes: usize,
    /// How many of them lead up to a wanted frame.
    due: usize,
    /// The place of an open GOP's key frame. Until it is known whether that needs the units before it,
    /// wanted frames wait too.
    key: Option<usize>,
}

impl Action {
    fn unit(&self) -> Option<&Unit> {
        match self {
            Self::Decode(unit) | Self::DecodeBlind(unit) => Some(unit),
            Self::Restart | Self::Skip(_) => None,
        }
    }
}

impl Backlog {
    /// Takes a coded unit, and adds what is to be done now to `actions`.
    pub fn push(
        &mut self,
        mut unit: Unit,
        is_wanted: bool,
        is_reference: bool,
        actions: &mut Vec<Action>,
    ) {
        let part = unit.open_gop_part();
        if unit.is_idr() {
            self.finish(actions);
        }
        match part {
            Some(OpenGopPart::Key) => {
                self.settle(actions);
                self.key = Some(self.waiting.len()).filter(|&before| before > 0);
            }
            Some(OpenGopPart::Leading { .. }) if is_wanted => self.key = None,
            None => self.key = None,
            Some(_) => {}
        }
        if is_wanted || is_reference {
            // Until `settle` finds a use for it.
            unit.headers_only = !is_wanted;
            self.bytes += unit.bytes();
            self.waiting.push(Action::Decode(unit));
        } else {
            actions.push(Action::Skip(unit.frame));
        }
        if is_wanted {
            self.due = self.waiting.len();
        }
        if let Some(key) = self.key.take_if(|_| part == Some(OpenGopPart::Proven)) {
            self.skip_to(key, actions);
        }
        if self.waiting.len() > MAX_UNITS || self.bytes > MAX_BYTES {
            (self.due, self.key) = (self.waiting.len(), None);
        }
        if self.key.is_none() {
            self.settle(actions);
        }
    }

    /// Gives out all that the wanted frames so far need.
    pub fn settle(&mut self, actions: &mut Vec<Action>) {
        if self.due > 0 {
            keep_needed_pixels(&mut self.waiting[..self.due]);
            actions.extend(self.waiting.drain(..std::mem::take(&mut self.due)));
            self.key = None;
            self.count_bytes();
        }
    }

    /// Like [`Backlog::settle`], and skips the rest.
    pub fn finish(&mut self, actions: &mut Vec<Action>) {
        self.settle(actions);
        let rest = std::mem::take(self).waiting;
        actions.extend(rest.iter().filter_map(skip));
    }

    fn skip_to(&mut self, key: usize, actions: &mut Vec<Action>) {
        let last_due = std::mem::take(&mut self.due).checked_sub(key + 1);
        let gop = self.waiting.split_off(key);
        let before = std::mem::replace(&mut self.waiting, vec![Action::Restart]);
        actions.extend(before.iter().filter_map(skip));
        for (index, action) in gop.into_iter().enumerate() {
            match (action.unit().and_then(Unit::open_gop_part), action) {
                (Some(OpenGopPart::Leading { needed: true }), Action::Decode(unit)) => {
                    self.waiting.push(Action::DecodeBlind(unit));
                }
                (Some(OpenGopPart::Leading { .. }), action) => actions.extend(skip(&action)),
                (_, action) => self.waiting.push(action),
            }
            if Some(index) == last_due {
                self.due = self.waiting.len();
            }
        }
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        self.bytes = (self
            .waiting
            .iter()
            .filter_map(Action::unit)
            .map(Unit::bytes))
        .sum();
    }
}

fn skip(action: &Action) -> Option<Action> {
    Some(Action::Skip(action.unit()?.frame))
}

/// Clears `headers_only` on the units that the others are predicted from, or that later ones may be.
fn keep_needed_pixels(actions: &mut [Action]) {
    let mut units = (actions.iter_mut().rev()).filter_map(|action| match action {
        Action::Decode(unit) | Action::DecodeBlind(unit) => Some(unit),
        Action::Restart | Action::Skip(_) => None,
    });
    let mut needed: Option<HashSet<u32>> = None;
    for unit in &mut units {
        let Some(references) = (unit.coded.as_ref()).and_then(|it| it.header.reference_use())
        else {
            unit.headers_only = false;
            break;
        };
        let needed = needed.get_or_insert_with(|| references.kept.iter().copied().collect());
        unit.headers_only &= (references.own).is_some_and(|own| !needed.contains(&own));
        if !unit.headers_only {
            needed.extend(&references.listed);
        }
    }
    units.for_each(|unit| unit.headers_only = false);
}
