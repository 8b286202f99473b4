//! What must hold for any bytes read as H.264, H.265 or VP9. The seeded pass and the fuzz target share it.

use gstnvcodec::testing::codec::syntax::{
    Codec, Cut, Framer, ParameterSetInserter, PictureHeader, Reader, SyncPointGate,
};

/// Gives the number of pictures that it found.
pub fn read_in_every_framing(bytes: &[u8]) -> usize {
    let read = |codec| {
        read_as_mp4(codec, bytes);
        read_as_byte_stream(codec, bytes)
    };
    read(Codec::H264) + read(Codec::H265)
}

/// Reads the bytes as one VP9 packet, and as packets that each follow their length in two bytes. Gives the
/// number of packets that it could read.
pub fn read_as_vp9(mut bytes: &[u8]) -> usize {
    let mut packets = vec![bytes];
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let packet;
        (packet, bytes) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
        packets.push(packet);
    }
    let mut reader = Reader::new(Codec::Vp9);
    let read = |packet: &&[u8]| {
        let Ok(unit) = reader.read(packet, false) else {
            return false;
        };
        check(&unit.header);
        assert!(!unit.frames.is_empty());
        for frame in &unit.frames {
            assert!(!unit.data[frame.bytes.clone()].is_empty());
            assert!(frame.shows_existing.is_none_or(|slot| slot < 8));
        }
        true
    };
    packets.iter().copied().filter(read).count()
}

fn read_as_byte_stream(codec: Codec, bytes: &[u8]) -> usize {
    let units = cut(codec, bytes, bytes.len());
    assert_eq!(units.concat(), bytes);
    assert_eq!(cut(codec, bytes, 1 + bytes.len() % 61), units);

    let (mut reader, mut gate, mut pictures) = (Reader::new(codec), SyncPointGate::default(), 0);
    for unit in units
        .iter()
        .filter_map(|unit| reader.read(unit, false).ok())
    {
        check(&unit.header);
        gate.admit(&unit.header);
        // What a decoder gets that joins here.
        let packet = ParameterSetInserter::default().packet(&unit);
        assert!(packet.ends_with(&unit.data) && unit.data.starts_with(&[0, 0, 0, 1]));
        pictures += 1;
    }
    pictures
}

/// As a configuration record, followed by samples that begin at each of its first bytes.
fn read_as_mp4(codec: Codec, bytes: &[u8]) {
    let mut reader = Reader::new(codec);
    if reader.configure(false, Some(bytes)).is_ok() {
        let samples = (0..bytes.len().min(200)).map(|start| &bytes[start..]);
        for unit in samples.filter_map(|sample| reader.read(sample, true).ok()) {
            check(&unit.header);
        }
    }
}

/// The access units, when the bytes arrive in chunks of this size.
fn cut(codec: Codec, bytes: &[u8], chunk: usize) -> Vec<&[u8]> {
    let (mut framer, mut units) = (Framer::new(codec.nal().unwrap()), Vec::new());
    let (mut start, mut taken, mut offered) = (0, 0, 0);
    while start < bytes.len() {
        match framer.cut(&bytes[taken..offered], offered == bytes.len()) {
            Cut::End(length) => {
                taken += length;
                assert!(taken > start, "an empty access unit");
                units.push(&bytes[start..taken]);
                start = taken;
            }
            Cut::More(length) => {
                assert!(offered < bytes.len(), "it asks for more after the end");
                (taken, offered) = (taken + length, bytes.len().min(offered + chunk));
            }
        }
    }
    units
}

/// Everything that sizes a buffer, divides or goes into caps is within the standards' limits.
fn check(header: &PictureHeader) {
    let sequence = &*header.sequence;
    let (coding, crop, vui) = (sequence.coding, sequence.crop, sequence.vui);
    let spans = [
        (crop.left, crop.width, coding.width),
        (crop.top, crop.height, coding.height),
    ];
    let inside = |(start, length, side): (u32, u32, u32)| {
        length > 0 && start + length <= side && side <= 1 << 16
    };
    let depths = [coding.luma_depth, coding.chroma_depth];
    let mut ratios = vui.pixel_aspect.iter().chain(&vui.frame_rate);
    assert!(
        spans.into_iter().all(inside)
            && depths.iter().all(|depth| (8..=16).contains(depth))
            && ratios.all(|&(above, below)| above > 0 && below > 0)
            && sequence.references <= 16
            && sequence.reorder <= 16,
        "{sequence:?}"
    );
}
