//! Tells interlaced frames from progressive ones where only picture timing messages say so.
//!
//! That is so in H.265, and in H.264 that is coded without fields, as by encoders that have no field coding.

use gst_video::VideoBufferFlags as Flags;

use crate::codec::syntax::sei::Timing;
use crate::codec::syntax::{Codec, PictureHeader};

/// What one stream's picture timing messages have shown so far.
#[derive(Debug, Default)]
pub struct ScanDetector {
    /// A frame has repeated a field. Such a stream is film, which names a field order only for its pulldown.
    has_pulldown: bool,
    has_interlaced_frames: bool,
}

impl ScanDetector {
    /// Takes each picture in decoding order. Gives its field flags, or `None` if the backend knows them.
    pub fn fields(&mut self, header: &PictureHeader) -> Option<Flags> {
        let sequence = &header.sequence;
        match (sequence.coding.codec, sequence.interlaced) {
            (Codec::H265, true) => Some(flags(header.timing.pic_struct)),
            (Codec::H264, false) => Some(self.frame_coded_fields(&header.timing)),
            _ => None,
        }
    }

    /// Whether H.264 whose SPS allows no fields has turned out to be interlaced. This holds to the end of
    /// the stream, so that its caps change at most once.
    pub fn has_interlaced_frames(&self) -> bool {
        self.has_interlaced_frames
    }

    fn frame_coded_fields(&mut self, timing: &Timing) -> Flags {
        let stated = flags(timing.pic_struct);
        self.has_pulldown |= stated.contains(Flags::RFF);
        let is_interlaced = stated.contains(Flags::INTERLACED)
            && timing.source_is_interlaced.unwrap_or(!self.has_pulldown);
        self.has_interlaced_frames |= is_interlaced;
        if is_interlaced {
            stated
        } else {
            Flags::empty()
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
            (detector.frame_coded_fields(&timing)).contains(Flags::INTERLACED)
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
