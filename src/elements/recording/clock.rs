//! Keeps the pauses in an MPEG transport or program stream (ISO/IEC 13818-1).
//!
//! Where the stream's clock jumps, as after lost data, `tsdemux` and `mpegpsdemux` move all later frames up to
//! close the gap. So the clock references that follow a jump are held back, and catch up in steps that both
//! accept. The frames' own timestamps and the file's length stay as they are.

use std::collections::{BTreeMap, HashMap};

/// The clock's ticks in a second. It wraps round after 33 bits.
const SECOND: i64 = 90_000;
const WRAP: i64 = 1 << 33;
/// `tsdemux` takes more than half a second for a jump.
const STEP: i64 = SECOND * 2 / 5;
/// A clock that leaps further is taken to be that of another recording.
const LONGEST_PAUSE: i64 = 600 * SECOND;

const SYNC_BYTE: u8 = 0x47;
/// Of transport packets: plain, with AVCHD's time code, and with two kinds of error correction.
const PACKET_SIZES: [usize; 4] = [188, 192, 204, 208];
/// So many packets in a row tell where they begin.
const PACKETS_IN_SYNC: usize = 5;
/// The bytes that [`Clock::scan`] needs beyond the place at which it stops.
pub const LOOKAHEAD: usize = PACKETS_IN_SYNC * 208;

/// Which of five bytes' bits are the clock's, in a transport packet and in the pack headers of MPEG-1 and MPEG-2.
const PCR_BITS: u64 = 0xff_ffff_ff80;
const SCR_1_BITS: u64 = 0x0e_fffe_fffe;
const SCR_2_BITS: u64 = 0x3b_fffb_fff8;

type Field = [u8; 5];

/// A clock reference in a packet.
struct Reference {
    /// The PID, since each program of a transport stream has a clock of its own.
    clock: u16,
    /// Where its [`Field`] begins.
    place: usize,
    bits: u64,
}

#[derive(Clone, Copy, Default)]
enum Container {
    #[default]
    Unknown,
    Program,
    Transport {
        packet_size: usize,
        is_in_sync: bool,
    },
}

/// A clock's last reference.
#[derive(Clone, Copy)]
struct Ticks {
    stated: i64,
    /// What the demuxer gets. It never catches up with a clock whose references are far apart, as in a time lapse.
    shown: i64,
}

#[derive(Default)]
pub struct Clock {
    container: Container,
    /// Where in the file the next packet is looked for.
    position: u64,
    last: HashMap<u16, Ticks>,
    /// The references that are changed, by their places in the file.
    changes: BTreeMap<u64, Field>,
    has_restarted: bool,
}

impl Clock {
    /// Where [`scan`](Self::scan) goes on.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether a clock has gone back, or too far forward for a pause. The demuxer closes that up.
    pub fn has_restarted(&self) -> bool {
        self.has_restarted
    }

    /// Reads the packets that begin in the first `length` of `bytes`, which are the file from its position on.
    pub fn scan(&mut self, bytes: &[u8], length: usize) {
        let mut at = 0;
        while at < length.min(bytes.len()) {
            let packet = &bytes[at..];
            let (size, reference) = self.container.packet(packet).unwrap_or((1, None));
            if let Some(reference) = reference {
                self.hold_back(packet, &reference, self.position + at as u64);
            }
            at += size;
        }
        self.position += at as u64;
    }

    /// Makes the changes in `bytes`, which are the file from `offset` on.
    pub fn rewrite(&self, offset: u64, bytes: &mut [u8]) {
        let first = offset.saturating_sub(size_of::<Field>() as u64);
        for (&start, field) in self.changes.range(first..offset + bytes.len() as u64) {
            for (place, &new) in (start..).zip(field) {
                let index = place.checked_sub(offset);
                if let Some(byte) = index.and_then(|it| bytes.get_mut(it as usize)) {
                    *byte = new;
                }
            }
        }
    }

    fn hold_back(&mut self, packet: &[u8], reference: &Reference, offset: u64) {
        let Some(field) = packet.get(reference.place..).and_then(<[u8]>::first_chunk) else {
            return;
        };
        let stated = read_ticks(field, reference.bits);
        let shown = stated;
        let last = (self.last.entry(reference.clock)).or_insert(Ticks { stated, shown });
        let since = |ticks: i64| (stated - ticks + WRAP / 2).rem_euclid(WRAP) - WRAP / 2;
        // One damaged reference takes the clock a step too far, so it may have to wait for the next ones.
        let restarts = since(last.shown) < -STEP || since(last.stated) > LONGEST_PAUSE;
        let shown = match restarts {
            true => stated,
            false => (last.shown + since(last.shown).clamp(0, STEP)) % WRAP,
        };
        *last = Ticks { stated, shown };
        self.has_restarted |= restarts;
        if shown != stated {
            let field = with_ticks(field, reference.bits, shown);
            self.changes.insert(offset + reference.place as u64, field);
        }
    }
}

impl Container {
    /// The size and the clock reference of the packet with which `bytes` begin, if they begin with one.
    fn packet(&mut self, bytes: &[u8]) -> Option<(usize, Option<Reference>)> {
        let starts_run =
            |size: &usize| (0..PACKETS_IN_SYNC).all(|it| bytes.get(it * size) == Some(&SYNC_BYTE));
        match self {
            Self::Program => program_packet(bytes),
            Self::Transport {
                packet_size,
                is_in_sync,
            } => {
                *is_in_sync = *is_in_sync && bytes[0] == SYNC_BYTE || starts_run(packet_size);
                is_in_sync.then(|| (*packet_size, program_clock_reference(bytes)))
            }
            Self::Unknown => {
                *self = match PACKET_SIZES.into_iter().find(starts_run) {
                    Some(packet_size) => Self::Transport {
                        packet_size,
                        is_in_sync: true,
                    },
                    None => program_packet(bytes)?.1.map(|_| Self::Program)?,
                };
                self.packet(bytes)
            }
        }
    }
}

/// Section 2.4.3.4.
fn program_clock_reference(packet: &[u8]) -> Option<Reference> {
    let &[_, high, low, control, adaptation_length, flags] = packet.first_chunk()?;
    let (is_damaged, has_adaptation) = (high & 0x80 != 0, control & 0x20 != 0);
    (!is_damaged && has_adaptation && adaptation_length >= 7 && flags & 0x10 != 0).then(|| {
        Reference {
            clock: u16::from_be_bytes([high & 0x1f, low]),
            place: 6,
            bits: PCR_BITS,
        }
    })
}

/// Section 2.5.3. A pack's header counts as a packet of its own.
fn program_packet(bytes: &[u8]) -> Option<(usize, Option<Reference>)> {
    let pack = |size, bits| {
        let (clock, place) = (0, 4);
        Some((size, Some(Reference { clock, place, bits })))
    };
    match *bytes.strip_prefix(&[0, 0, 1])? {
        [0xba, first, ..] if first & 0xf1 == 0x21 => pack(12, SCR_1_BITS),
        [0xba, first, ..] if first & 0xc4 == 0x44 => pack(14, SCR_2_BITS),
        [0xbb..=0xff, high, low, ..] => {
            Some((6 + usize::from(u16::from_be_bytes([high, low])), None))
        }
        _ => None,
    }
}

/// The byte and the mask of each of `bits`, from the lowest up.
fn places(bits: u64) -> impl Iterator<Item = (usize, u8)> {
    let set = (0..40).filter(move |bit| bits >> bit & 1 == 1);
    set.map(|bit| (4 - bit / 8, 1 << (bit % 8)))
}

fn read_ticks(field: &Field, bits: u64) -> i64 {
    let value =
        |(power, (byte, mask)): (usize, (usize, u8))| i64::from(field[byte] & mask != 0) << power;
    places(bits).enumerate().map(value).sum()
}

fn with_ticks(field: &Field, bits: u64, ticks: i64) -> Field {
    let mut field = *field;
    for (power, (byte, mask)) in places(bits).enumerate() {
        field[byte] = field[byte] & !mask | (mask * (ticks >> power & 1) as u8);
    }
    field
}
