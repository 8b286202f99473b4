//! Cuts an unparsed byte stream into access units.

use super::{NalCodec, NalRole, nal};

/// A start code and the bytes after it that tell a NAL unit's role.
const LOOKAHEAD: usize = 6;
/// No real access unit is this long. Ending one here limits the memory that input without any picture
/// boundary can take.
const MAX_UNIT_BYTES: usize = 64 << 20;

/// How many of the bytes given to [`Framer::cut`] belong to the current access unit.
#[derive(Debug, PartialEq, Eq)]
pub enum Cut {
    /// The access unit ends after this many bytes.
    End(usize),
    /// This many bytes belong to it. Pass the rest again when more data has arrived.
    More(usize),
}

pub struct Framer {
    codec: NalCodec,
    has_slice: bool,
    length: usize,
}

impl Framer {
    pub fn new(codec: NalCodec) -> Self {
        Self {
            codec,
            has_slice: false,
            length: 0,
        }
    }

    pub fn cut(&mut self, data: &[u8], at_end: bool) -> Cut {
        let decidable = (data.len() + 1).saturating_sub(LOOKAHEAD);
        for start in nal::start_codes(data).take_while(|&start| start < decidable) {
            match self.codec.role(&data[start + 3..]) {
                NalRole::Prefix | NalRole::FirstSlice if self.has_slice => return self.end(start),
                NalRole::FirstSlice | NalRole::LaterSlice => self.has_slice = true,
                NalRole::Prefix | NalRole::Other => {}
            }
        }
        self.length += decidable;
        if at_end {
            self.end(data.len())
        } else if self.length > MAX_UNIT_BYTES {
            self.end(decidable)
        } else {
            Cut::More(decidable)
        }
    }

    fn end(&mut self, length: usize) -> Cut {
        *self = Self::new(self.codec);
        Cut::End(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_do_not_depend_on_how_the_bytes_arrive() {
        let nal = |header: u8, first: u8| [0, 0, 1, header, first, 5, 5, 5];
        let units = [
            [
                nal(0x67, 66),
                nal(0x68, 0x80),
                nal(0x65, 0x88),
                nal(0x65, 0x20),
            ]
            .concat(),
            nal(0x41, 0x9a).to_vec(),
            [nal(0x06, 6), nal(0x41, 0x9a), nal(0x0c, 0xff)].concat(),
        ];
        let stream = units.concat();
        for chunk in 1..=stream.len() {
            let mut framer = Framer::new(NalCodec::H264);
            let (mut found, mut start, mut taken, mut available) = (Vec::new(), 0, 0, 0);
            while taken < stream.len() {
                match framer.cut(&stream[taken..available], available == stream.len()) {
                    Cut::End(length) => {
                        taken += length;
                        found.push(&stream[start..taken]);
                        start = taken;
                    }
                    Cut::More(length) => {
                        taken += length;
                        available = stream.len().min(available + chunk);
                    }
                }
            }
            assert_eq!(found, units, "in chunks of {chunk}");
        }
    }
}
