//! Hands units to the backend, leaving out those that no wanted frame needs.

use std::sync::Arc;

use gst_video::VideoDecoder;

use super::output::{DecoderOutput, release};
use super::runner::{Flow, Runner};
use super::selection::Selection;
use crate::codec::decode::{Action, Backlog, Hints, Unit};

pub struct Submitter {
    pub runner: Option<Runner>,
    pub selection: Selection,
    /// Those of the latest buffer.
    pub hints: Hints,
    backlog: Backlog,
    output: Arc<DecoderOutput>,
}

impl Submitter {
    pub fn new(selection: Selection, output: Arc<DecoderOutput>) -> Self {
        Self {
            runner: None,
            selection,
            hints: Hints::default(),
            backlog: Backlog::default(),
            output,
        }
    }

    /// Takes a coded unit. Unless it `is_due`, it is decoded only if a later one needs it.
    pub fn push(
        &mut self,
        element: &VideoDecoder,
        unit: Unit,
        is_due: bool,
        is_reference: bool,
    ) -> Flow {
        let mut actions = Vec::new();
        self.backlog.push(unit, is_due, is_reference, &mut actions);
        let is_decoded =
            |action: &&Action| matches!(action, Action::Decode(unit) if !unit.headers_only);
        self.selection
            .note_decoded(actions.iter().filter(is_decoded).count());
        if let Some(length) = &mut self.hints.length {
            *length = self.selection.length().unwrap_or(u64::MAX).min(*length);
        }
        self.perform(element, actions)
    }

    pub fn perform(
        &mut self,
        element: &VideoDecoder,
        actions: impl IntoIterator<Item = Action>,
    ) -> Flow {
        // The decoder needs every unit, also while downstream is unlinked.
        let mut flow = Ok(());
        for action in actions {
            flow = flow.and(self.perform_one(element, action));
        }
        flow
    }

    fn perform_one(&mut self, element: &VideoDecoder, action: Action) -> Flow {
        let unit = match action {
            Action::Decode(unit) if !unit.headers_only => unit,
            Action::Decode(unit) | Action::DecodeBlind(unit) => {
                self.output.give_up(unit.frame);
                unit
            }
            Action::Restart => {
                return (self.runner.as_mut()).map_or(Ok(()), |it| it.restart(element));
            }
            // A segment's event goes out with the next frame after its first is released. That first frame
            // keeps its place in the order, so that the event cannot overtake the segment before.
            Action::Skip(frame)
                if self
                    .output
                    .give_up(frame)
                    .is_some_and(|it| it.begins_segment) =>
            {
                Unit::skipped(frame)
            }
            Action::Skip(frame) => {
                release(element, frame);
                return Ok(());
            }
        };
        let Some(runner) = &mut self.runner else {
            release(element, unit.frame);
            return Ok(());
        };
        runner.submit(element, unit, self.hints)
    }

    /// Delivers all that needs no further input.
    pub fn settle(&mut self, element: &VideoDecoder) -> Flow {
        let mut actions = Vec::new();
        self.backlog.settle(&mut actions);
        let flow = self.perform(element, actions);
        flow.and((self.runner.as_mut()).map_or(Ok(()), |runner| runner.settle(element)))
    }

    pub fn drain(&mut self, element: &VideoDecoder) -> Flow {
        let mut actions = Vec::new();
        self.backlog.finish(&mut actions);
        let flow = self.perform(element, actions);
        flow.and((self.runner.as_mut()).map_or(Ok(()), |runner| runner.drain(element)))
    }

    pub fn flush(&mut self, element: &VideoDecoder) {
        self.backlog = Backlog::default();
        self.selection.flush();
        if let Some(runner) = &mut self.runner {
            runner.flush(element);
        }
    }
}
