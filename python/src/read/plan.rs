//! Which packets the decoder gets for a list of frames.

use super::index::{Index, Start};

/// Fewer packets and bytes than these are demuxed and passed over, where more are worth a seek.
const NEAR_PACKETS: usize = 1000;
const NEAR_BYTES: u64 = 32 << 20;

/// Gives the bytes that the decoder gets in place of a packet's own.
pub type Change = fn(&[u8]) -> Vec<u8>;

/// Consecutive packets that one pipeline gets. Its decoder leaves out those that no wanted frame needs.
pub struct Run {
    pub first: usize,
    pub last: usize,
    /// The slots of the wanted frames, ascending.
    pub slots: Vec<u64>,
    pub change_last: Option<Change>,
}

impl Run {
    /// The run for the first of `frames`, which ascend, and for those after it that are near. It begins at a
    /// packet that is at least as good as `start`, or at the beginning of the edit.
    pub fn for_first(index: &Index, frames: &[usize], start: Start) -> Self {
        let packets = &index.packets;
        let head = index.frames[frames[0]];
        let mut run = Self {
            first: key_before(index, head, 0, start),
            last: head,
            slots: Vec::new(),
            change_last: None,
        };
        for packet in frames.iter().map(|&frame| index.frames[frame]) {
            let key = key_before(index, packet, run.last, start);
            if packets[packet].edit != packets[head].edit || !is_near(index, run.last, key) {
                break;
            }
            // The second field follows the first.
            let same_frame =
                (packets[packet..].iter()).take_while(|it| it.slot == packets[packet].slot);
            run.last = run.last.max(packet + same_frame.count() - 1);
            run.slots.push(packets[packet].slot);
        }
        run
    }
}

/// The packet from which `target` can be decoded. The search goes back no further than `limit`.
fn key_before(index: &Index, target: usize, limit: usize, start: Start) -> usize {
    let packets = &index.packets;
    let suits = |&number: &usize| {
        let packet = &packets[number];
        let begins_edit = number > 0 && packets[number - 1].edit != packet.edit;
        begins_edit || (packet.start >= start && packet.slot <= packets[target].slot)
    };
    (limit..=target).rev().find(suits).unwrap_or(limit)
}

pub fn is_near(index: &Index, from: usize, to: usize) -> bool {
    let bytes = (index.packets[to].offset).saturating_sub(index.packets[from].offset);
    to.saturating_sub(from) < NEAR_PACKETS && bytes < NEAR_BYTES
}
