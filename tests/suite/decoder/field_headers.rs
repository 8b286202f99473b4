//! The headers of an H.264 stream of field pictures, which x264 cannot make. The slices have no real data.

use bitstream_io::{BigEndian, BitWrite, BitWriter};

#[derive(Clone, Copy)]
pub enum FieldKind {
    I,
    /// With the length of its reference list.
    P(u32),
    /// A P field whose list is changed to hold only the first field of its own frame.
    FromFirstField,
    /// With the lengths of its two lists. It is no reference.
    B(u32, u32),
}

enum Element {
    Bits(u32, u32),
    Golomb(u32),
}
use Element::{Bits, Golomb};

pub struct FieldStream {
    /// NAL units, each with its start code.
    pub units: Vec<Vec<u8>>,
    /// That of the next frame.
    pub frame_num: u32,
}

impl FieldStream {
    /// Main profile at 1920x1088 with four reference frames, up to and with an IDR frame.
    #[rustfmt::skip]
    pub fn new() -> Self {
        let mut stream = Self { units: Vec::new(), frame_num: 0 };
        // `frame_num` has four bits and the order count eight.
        stream.push(0x67, &[Bits(24, 0x4d_00_28), Golomb(0), Golomb(0), Golomb(0), Golomb(4), Golomb(4), Bits(1, 0),
            Golomb(119), Golomb(33), Bits(5, 0b00100)]);
        stream.push(0x68, &[Golomb(0), Golomb(0), Bits(2, 0), Golomb(0), Golomb(0), Golomb(0), Bits(3, 0),
            Golomb(0), Golomb(0), Golomb(0), Bits(3, 0)]);
        stream.frame(0, [FieldKind::I, FieldKind::P(1)]);
        stream
    }

    /// Adds a top and a bottom field (clause 7.3.3).
    pub fn frame(&mut self, order: u32, kinds: [FieldKind; 2]) {
        let is_reference = !matches!(kinds[0], FieldKind::B(..));
        for (bottom, kind) in (0..).zip(kinds) {
            let is_idr = order + bottom == 0;
            let (slice_type, lists) = match kind {
                FieldKind::I => (2, vec![]),
                FieldKind::P(length) => (0, vec![Bits(1, 1), Golomb(length - 1), Bits(1, 0)]),
                FieldKind::FromFirstField => {
                    (0, vec![Bits(2, 0b01), Golomb(0), Golomb(0), Golomb(3)])
                }
                FieldKind::B(past, future) => (
                    1,
                    vec![
                        Bits(2, 0b11),
                        Golomb(past - 1),
                        Golomb(future - 1),
                        Bits(2, 0),
                    ],
                ),
            };
            let mut header = vec![
                Golomb(0),
                Golomb(slice_type),
                Golomb(0),
                Bits(4, self.frame_num),
                Bits(2, 2 | bottom),
            ];
            header.extend(is_idr.then_some(Golomb(0)));
            header.push(Bits(8, order + bottom));
            header.extend(lists);
            header.extend(is_reference.then_some(Bits(1 + u32::from(is_idr), 0)));
            header.extend([Golomb(0), Bits(16, 0xffff)]);
            self.push(
                if is_idr {
                    0x65
                } else {
                    1 | u8::from(is_reference) << 6
                },
                &header,
            );
        }
        self.frame_num += u32::from(is_reference);
    }

    fn push(&mut self, header: u8, elements: &[Element]) {
        let mut writer = BitWriter::<_, BigEndian>::new(vec![0, 0, 1, header]);
        for element in elements.iter().chain([&Bits(1, 1)]) {
            let (length, value) = match *element {
                Bits(length, value) => (length, value),
                Golomb(value) => (2 * (value + 1).ilog2() + 1, value + 1),
            };
            writer.write_var(length, value).unwrap();
        }
        writer.byte_align().unwrap();
        self.units.push(writer.into_writer());
    }
}
