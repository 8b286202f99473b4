//! Writes SEI messages into streams, by Annex D of the standards and ATSC A/53.

/// A message's type and payload.
pub type Message = (u8, Vec<u8>);

pub fn captions(packets: &[u8]) -> Message {
    let count = 0x40 | (packets.len() / 3) as u8;
    (
        4,
        [
            b"\xb5\x00\x31GA94\x03",
            &[count, 0xff][..],
            packets,
            &[0xff],
        ]
        .concat(),
    )
}

pub fn active_format(code: u8) -> Message {
    (4, [&b"\xb5\x00\x31DTG1\x41"[..], &[0xf0 | code]].concat())
}

pub fn letterbox(top: u8, bottom: u8) -> Message {
    (
        4,
        [
            &b"\xb5\x00\x31GA94\x06\xcf"[..],
            &[0xc0, top, 0xc0, bottom, 0xff],
        ]
        .concat(),
    )
}

pub fn user_data(data: &[u8]) -> Message {
    (5, [b"MISPmicrosectime", data].concat())
}

/// A frame packing arrangement with the left view first, which holds until further notice.
pub fn side_by_side() -> Message {
    (
        45,
        bits(&[
            (1, 1),
            (1, 0),
            (7, 3),
            (1, 0),
            (6, 1),
            (6, 0),
            (16, 0),
            (8, 0),
            (3, 2),
            (1, 0),
        ]),
    )
}

/// A P3 display of 1000 cd/m², and content light levels of 900 and 300.
pub fn hdr10() -> [Message; 2] {
    let display: [u16; 12] = [
        13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450, 152, 38528, 0, 50,
    ];
    let bytes = |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect();
    [(137, bytes(&display)), (144, bytes(&[900, 300]))]
}

/// What [`hdr10`] is in caps.
pub const HDR10: [(&str, &str); 2] = [
    (
        "mastering-display-info",
        "34000:16000:13250:34500:7500:3000:15635:16450:10000000:50",
    ),
    ("content-light-level", "900:300"),
];

/// Packs pairs of a length and a value, and ends them as a payload ends.
pub fn bits(fields: &[(u32, u32)]) -> Vec<u8> {
    let each =
        |&(length, value): &(u32, u32)| (0..length).rev().map(move |at| (value >> at & 1) as u8);
    let mut bits: Vec<_> = fields.iter().flat_map(each).collect();
    if bits.len() % 8 > 0 {
        bits.push(1);
        bits.resize(bits.len().next_multiple_of(8), 0);
    }
    bits.chunks(8)
        .map(|byte| byte.iter().fold(0, |sum, bit| sum << 1 | bit))
        .collect()
}

/// A byte-stream access unit with the messages in front of its first slice.
pub fn with_messages(codec: &str, unit: &gst::Buffer, messages: &[Message]) -> gst::Buffer {
    let bytes = unit.map_readable().unwrap();
    let (header, is_slice): (&[u8], fn(u8) -> bool) = match codec {
        "h264" => (&[6], |byte| matches!(byte & 0x1f, 1 | 5)),
        _ => (&[39 << 1, 1], |byte| byte >> 1 < 32),
    };
    let mut starts = memchr::memmem::find_iter(&bytes, &[0, 0, 1]);
    let slice = starts.find(|start| is_slice(bytes[start + 3])).unwrap();
    let mut whole = bytes[..slice].to_vec();
    for (kind, payload) in messages {
        whole.extend([&[0, 0, 1], header, &[*kind, payload.len() as u8]].concat());
        for &byte in payload {
            if byte <= 3 && whole.ends_with(&[0, 0]) {
                whole.push(3);
            }
            whole.push(byte);
        }
        whole.push(0x80);
    }
    whole.extend(&bytes[slice..]);
    let mut buffer = gst::Buffer::from_slice(whole);
    buffer.make_mut().set_pts(unit.pts());
    buffer
}
