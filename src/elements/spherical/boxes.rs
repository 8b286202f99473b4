//! Reading and writing the boxes of an MP4 file (ISO/IEC 14496-12, 4.2), without knowing their content.

pub type FourCc = [u8; 4];

/// The bytes of a box's size and type.
pub const HEADER: usize = 8;

#[derive(Clone, Copy)]
pub struct Mp4Box<'a> {
    pub kind: FourCc,
    pub body: &'a [u8],
}

impl<'a> Mp4Box<'a> {
    pub fn to_bytes(self) -> Vec<u8> {
        write(&self.kind, &[self.body])
    }

    pub fn child(self, kind: &FourCc) -> Option<Mp4Box<'a>> {
        (read_all(self.body)?.into_iter()).find(|child| child.kind == *kind)
    }
}

/// The size and type of the box that `bytes` start with.
pub fn header(bytes: &[u8]) -> Option<(usize, FourCc)> {
    let (size, rest) = bytes.split_first_chunk()?;
    Some((u32::from_be_bytes(*size) as usize, *rest.first_chunk()?))
}

/// `None` unless `bytes` are whole boxes. QuickTime may end a list with four zeros, which are left out.
pub fn read_all(mut bytes: &[u8]) -> Option<Vec<Mp4Box<'_>>> {
    let mut boxes = Vec::new();
    while !matches!(bytes, [] | [0, 0, 0, 0]) {
        let (size, kind) = header(bytes)?;
        let body = bytes.get(HEADER..size)?;
        boxes.push(Mp4Box { kind, body });
        bytes = &bytes[size..];
    }
    Some(boxes)
}

pub fn write(kind: &FourCc, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let size = (HEADER + body.len()) as u32;
    [&size.to_be_bytes()[..], kind, &body].concat()
}

/// A box that starts with a version and flags, here all zero.
pub fn write_full(kind: &FourCc, body: &[u8]) -> Vec<u8> {
    write(kind, &[&[0; 4], body])
}

/// `parent` with each of its children replaced by what `edit` gives for it.
pub fn map_children(
    parent: Mp4Box,
    edit: impl FnMut(Mp4Box) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let children: Option<Vec<_>> = read_all(parent.body)?.into_iter().map(edit).collect();
    Some(write(&parent.kind, &[&children?.concat()]))
}

pub fn read_number(big_endian: &[u8]) -> u64 {
    (big_endian.iter()).fold(0, |number, &byte| number << 8 | u64::from(byte))
}
