//! The start of a VP9 frame header, in profile 0.

use h264_reader::rbsp::{BitRead, BitReader};

pub enum Frame {
    ShowExisting(usize),
    Coded {
        /// That of a key frame.
        size: Option<(u32, u32)>,
        shown: bool,
        refreshes: u32,
    },
}

pub fn header(frame: &[u8]) -> Option<Frame> {
    let mut bits = BitReader::new(frame);
    let mut read = |count| bits.read_var::<u32>(count, "").ok();
    (read(4)? == 0b1000).then_some(())?;
    if read(1)? == 1 {
        return Some(Frame::ShowExisting(read(3)? as usize));
    }
    let [is_key, shown, is_resilient] = [read(1)? == 0, read(1)? == 1, read(1)? == 1];
    if is_key {
        read(24 + 4)?;
        let size = Some((read(16)? + 1, read(16)? + 1));
        return Some(Frame::Coded {
            size,
            shown,
            refreshes: 0xff,
        });
    }
    let is_intra_only = !shown && read(1)? == 1;
    read(2 * u32::from(!is_resilient) + 24 * u32::from(is_intra_only))?;
    Some(Frame::Coded {
        size: None,
        shown,
        refreshes: read(8)?,
    })
}

/// The frames of a packet, which may be a superframe.
pub fn frames(packet: &[u8]) -> Vec<&[u8]> {
    let last = usize::from(packet[packet.len() - 1]);
    let (count, width) = (last % 8 + 1, last / 8 % 4 + 1);
    let Some((mut data, index)) = (packet.len().checked_sub(count * width + 2))
        .map(|start| packet.split_at(start))
        .filter(|(_, index)| last / 32 == 6 && usize::from(index[0]) == last)
    else {
        return vec![packet];
    };
    let size = |bytes: &[u8]| {
        (0..width)
            .map(|at| usize::from(bytes[at]) << (8 * at))
            .sum::<usize>()
    };
    let sizes = index[1..].chunks(width).take(count).map(size);
    sizes.map_while(|size| data.split_off(..size)).collect()
}

/// The [`crate::seed`] of each picture that a stream shows.
pub fn shown_seeds<'a>(packets: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut slots = [0; 8];
    let show = |frame| match header(frame).unwrap() {
        Frame::ShowExisting(slot) => Some(slots[slot]),
        Frame::Coded {
            shown, refreshes, ..
        } => {
            for slot in (0..8).filter(|slot| refreshes & 1 << slot != 0) {
                slots[slot] = crate::seed(frame);
            }
            shown.then(|| crate::seed(frame))
        }
    };
    packets
        .into_iter()
        .flat_map(frames)
        .filter_map(show)
        .collect()
}
