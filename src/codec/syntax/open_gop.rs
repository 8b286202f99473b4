//! Proves that a decoder can start at a key frame that is no IDR picture, and gets every picture right that
//! is shown from there on.
//!
//! A recovery point message only promises that, and broadcast encoders often leave out even the promise
//! (`exact_match_flag`). So the proof comes from the headers of the pictures that follow: none of them refers
//! to an older picture, up to the one after which the decoder holds no older picture any more.

/// A picture's part in the start of an open GOP. The parts come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenGopPart {
    /// An H.264 recovery point or an H.265 CRA picture.
    Key,
    KeySecondField,
    /// It is shown before the key frame, and only a decoder that has the GOP before gets it right. One that
    /// starts at the key frame still `needs` it if it has a place in the list of references.
    Leading {
        needed: bool,
    },
    /// It is shown after the key frame, and the proof is not complete.
    Trailing,
    /// The proof is complete.
    Proven,
}

/// Follows the pictures after a key frame. One that gets no part has ended the attempt.
#[derive(Default)]
pub(super) struct OpenGopProof(Option<Attempt>);

struct Attempt {
    key_order: i32,
    trailing_frames: u32,
    /// The sequence's `max_num_reorder_frames`.
    reorder: u32,
    is_complete: bool,
}

impl OpenGopProof {
    pub fn begin(&mut self, key_order: i32, reorder: u32) -> OpenGopPart {
        self.0 = Some(Attempt {
            key_order,
            trailing_frames: 0,
            reorder,
            is_complete: false,
        });
        OpenGopPart::Key
    }

    pub fn abandon(&mut self) -> Option<OpenGopPart> {
        self.0 = None;
        None
    }

    /// The key frame's order count, while pictures that are shown before it may still be referred to.
    pub fn key_order(&self) -> Option<i32> {
        let attempt = self.0.as_ref().filter(|attempt| !attempt.is_complete)?;
        Some(attempt.key_order)
    }

    /// The part of a picture that comes when nothing is left to prove.
    pub fn settled(&self) -> Option<OpenGopPart> {
        self.0.as_ref().map(|_| OpenGopPart::Proven)
    }

    pub fn leading(&mut self, needed: bool) -> Option<OpenGopPart> {
        match self.0.as_ref()?.trailing_frames {
            0 => Some(OpenGopPart::Leading { needed }),
            _ => self.abandon(),
        }
    }

    /// For a picture that refers to no older one. `holds_older` says that a later picture still could.
    pub fn trailing(&mut self, begins_frame: bool, holds_older: bool) -> Option<OpenGopPart> {
        let attempt = self.0.as_mut()?;
        attempt.trailing_frames += u32::from(begins_frame);
        // A leading picture after this many frames would break the limit on reordering.
        attempt.is_complete = !holds_older && attempt.trailing_frames >= attempt.reorder;
        Some(match attempt.is_complete {
            true => OpenGopPart::Proven,
            false => OpenGopPart::Trailing,
        })
    }
}
