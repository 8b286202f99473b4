//! Tells interlaced frames from progressive ones where only picture timing messages say so.
//!
//! That is so in H.265, and in H.264 that is coded without fields. Encoders that lack field coding send interlaced
//! video that way, and Blu-ray has progressive video under an SPS that allows fields.

use gst_video::VideoBufferFlags as Flags;

use crate::codec::syntax::sei::Timing;
use crate::codec::syntax::{Codec, PictureHeader};

/// What one stream's picture timing messages have shown so far.
#[derive(Debug, Default)]
pub struct ScanDetector {
    /// A frame has repeated a field. Such a stream is film, which names a field order only for its pulldown.
    has_pulldown: bool,
    /// The SPS allows fields. All of this starts afresh when that changes.
    allows_fields: bool,
    is_interlaced: bool,
}

impl ScanDetector {
    /// Takes each picture in decoding order. Gives its field flags, or `None` if the backend knows them.
    pub fn fields(&mut self, header: &PictureHeader) -> Option<Flags> {
        let allows_fields = header.sequence.interlaced;
        if allows_fields != self.allows_fields {
            *self = Self {
                allows_fields,
                ..Self::default()
            };
        }
        if header.sequence.coding.codec == Codec::H264 {
            return self.h264_fields(&header.timing);
        }
        self.is_interlaced = allows_fields;
        allows_fields.then(|| flags(header.timing.pic_struct))
    }

    /// Whether any picture so far may have been interlaced. It stays so, and the caps change at most once.
    pub fn is_interlaced(&self) -> bool {
        self.is_interlaced
    }

    fn h264_fields(&mut self, timing: &Timing) -> Option<Flags> {
        let stated = flags(timing.pic_struct);
        self.has_pulldown |= stated.contains(Flags::RFF);
        let has_two_fields = stated.contains(Flags::INTERLACED)
            && timing.source_is_interlaced.unwrap_or(!self.has_pulldown);
        self.is_interlaced |= has_two_fields || timing.has_field_coding;
        match (self.allows_fields && self.is_interlaced, has_two_fields) {
            (true, _) => None,
            (false, true) => Some(stated),
            (false, false) => Some(Flags::empty()),
        }
    }
}

/// Table D-1 of H.264 and Table D.2 of H.265, for a picture that is a frame.
fn flags(pic_struct: Option<u32>) -> Flags {
    match pic_struct {
        Some(3) => Flags::INTERLACED | Flags::TFF,
        Some(4) => Flags::INTERLACED,
        Some(5) => Flags::RFF | Flags::TFF,
        Some(6) => Flags::RFF,
        _ => Flags::empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interlaced_frames(pic_structs: &[u32], source_is_interlaced: Option<bool>) -> Vec<bool> {
        let mut detector = ScanDetector::default();
        let is_interlaced = |&pic_struct| {
            let timing = Timing {
                pic_struct: Some(pic_struct),
                source_is_interlaced,
                ..Timing::default()
            };
            detector
                .h264_fields(&timing)
                .unwrap()
                .contains(Flags::INTERLACED)
        };
        pic_structs.iter().map(is_interlaced).collect()
    }

    #[test]
    fn a_field_order_means_interlaced_except_in_pulldown() {
        assert_eq!(interlaced_frames(&[3, 0, 4], None), [true, false, true]);
        assert_eq!(interlaced_frames(&[5, 4, 6, 3], None), [false; 4]);
    }

    #[test]
    fn a_stated_scan_type_decides() {
        assert_eq!(interlaced_frames(&[3, 4], Some(false)), [false; 2]);
        assert_eq!(interlaced_frames(&[5, 4], Some(true)), [false, true]);
    }
}
