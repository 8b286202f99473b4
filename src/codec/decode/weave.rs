//! Makes frames from a stream in which each picture is one field, as in interlaced H.265.

use std::collections::HashMap;

use gst_video::VideoBufferFlags;

use super::{Decoded, Decoder, Emit, Outcome, Parallel, Picture, Pixels, Unit};
use crate::codec::syntax::{Access, Field};
use crate::error::Result;

/// Wraps a backend, which knows nothing of fields, and pairs its pictures in display order.
pub struct FieldWeaver {
    backend: Box<dyn Decoder>,
    pairing: Pairing,
}

#[derive(Default)]
struct Pairing {
    /// The fields that are with the backend, and whether each is an IDR picture.
    submitted: HashMap<u32, (Field, bool)>,
    /// A frame that has its first field in all rows, and waits for its second.
    half: Option<(u32, Picture)>,
    /// The stream did not say which field `half` has, so the next one decides.
    half_is_guess: bool,
    /// Whether frames begin with their bottom field. Most streams do not say which fields belong
    /// together, so this follows the first one.
    bottom_first: Option<bool>,
}

impl FieldWeaver {
    pub fn new(backend: Box<dyn Decoder>) -> Self {
        Self {
            backend,
            pairing: Pairing::default(),
        }
    }
}

impl Pairing {
    fn take(&mut self, Decoded { frame, outcome }: Decoded, emit: Emit) -> Result<()> {
        let (mut picture, field, is_idr) = match (outcome, self.submitted.remove(&frame)) {
            (Outcome::Picture(picture), Some((field, is_idr))) => (picture, field, is_idr),
            (outcome, _) => return emit(Decoded { frame, outcome }),
        };
        if let Some((_, half)) = &mut self.half
            && field.is_first != Some(true)
            && (self.half_is_guess || half.fields.contains(VideoBufferFlags::TFF) == field.bottom)
            && half.pixels.set_field(&picture.pixels, field.bottom)?
        {
            half.fields.set(VideoBufferFlags::TFF, field.bottom);
            self.bottom_first = Some(!field.bottom);
            half.second_field = Some(frame);
            half.damage = half.damage.take().or(picture.damage);
            return self.emit_half(emit);
        }
        self.emit_half(emit)?;
        if is_idr {
            self.bottom_first = None;
        }
        let is_first = field.is_guess
            || (field.is_first)
                .unwrap_or_else(|| *self.bottom_first.get_or_insert(field.bottom) == field.bottom);
        picture.pixels = picture.pixels.double_rows()?;
        picture.fields = VideoBufferFlags::INTERLACED;
        picture
            .fields
            .set(VideoBufferFlags::TFF, field.bottom != is_first);
        (self.half, self.half_is_guess) = (Some((frame, picture)), field.is_guess);
        // A second field that has no first goes out alone.
        if is_first {
            Ok(())
        } else {
            self.emit_half(emit)
        }
    }

    fn emit_half(&mut self, emit: Emit) -> Result<()> {
        self.half.take().map_or(Ok(()), |(frame, picture)| {
            let outcome = Outcome::Picture(picture);
            emit(Decoded { frame, outcome })
        })
    }
}

impl Decoder for FieldWeaver {
    fn decode(&mut self, unit: Unit, emit: Emit) -> Result<()> {
        let Self { backend, pairing } = self;
        if let Some(header) = unit.coded.as_ref().map(|coded| &coded.header)
            && let Some(field) = header.field
        {
            let is_idr = header.access == Access::Idr;
            pairing.submitted.insert(unit.frame, (field, is_idr));
        }
        backend.decode(unit, &mut |decoded| pairing.take(decoded, emit))
    }

    fn emit_delayed(&mut self, emit: Emit) -> Result<bool> {
        let Self { backend, pairing } = self;
        backend.emit_delayed(&mut |decoded| pairing.take(decoded, emit))
    }

    fn drain(&mut self, emit: Emit) -> Result<()> {
        let Self { backend, pairing } = self;
        backend.drain(&mut |decoded| pairing.take(decoded, emit))?;
        pairing.emit_half(emit)
    }

    fn flush(&mut self) {
        self.pairing.submitted.clear();
        self.pairing.half = None;
        self.backend.flush();
    }

    /// An IDR picture may be a second field, so a cut there could part a frame.
    fn parallel(&self) -> Option<Parallel> {
        None
    }
}

impl Pixels {
    /// A frame of twice the height, with this field in place of both.
    fn double_rows(self) -> Result<Self> {
        match self {
            Self::Device(field) => field.double_rows().map(Self::Device),
            Self::Host(field) => field.double_rows().map(Self::Host),
            _ => unreachable!("a backend gives pictures in its own memory"),
        }
    }

    /// Replaces one field of a frame from [`Pixels::double_rows`], and says whether `field` fits it.
    fn set_field(&mut self, field: &Self, bottom: bool) -> Result<bool> {
        match (self, field) {
            (Self::Device(frame), Self::Device(field)) => frame.set_field(field, bottom),
            (Self::Host(frame), Self::Host(field)) => frame.set_field(field, bottom),
            _ => Ok(false),
        }
    }
}
