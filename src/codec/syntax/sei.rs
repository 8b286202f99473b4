//! Reads the SEI messages that H.264 and H.265 have in common (Annex D of each).

use std::io::Read;

use h264_reader::rbsp::ByteReader;

use super::bits::BitReader;

pub(super) const PICTURE_TIMING: u32 = 1;
const REGISTERED_USER_DATA: u32 = 4;
const UNREGISTERED_USER_DATA: u32 = 5;
pub(super) const RECOVERY_POINT: u32 = 6;
const STEREO_VIDEO: u32 = 21;
const FRAME_PACKING: u32 = 45;
pub(super) const TIME_CODE: u32 = 136;
const MASTERING_DISPLAY: u32 = 137;
const CONTENT_LIGHT_LEVEL: u32 = 144;
const ALTERNATIVE_TRANSFER: u32 = 147;

/// The country and provider codes of ITU-T T.35.
const ATSC: [u8; 3] = [0xb5, 0x00, 0x31];
const DIRECTV: [u8; 3] = [0xb5, 0x00, 0x2f];
/// The values of `user_data_type_code` in ATSC A/53 part 4.
const CC_DATA: u8 = 3;
const BAR_DATA: u8 = 6;

/// No real picture has this many messages. The limit keeps input without pictures from filling memory.
const MAX_MESSAGES: usize = 256;

pub(super) struct Message {
    kind: u32,
    payload: Vec<u8>,
}

/// Appends the messages of a NAL unit, given without its header, as far as they are whole.
pub(super) fn split(escaped: &[u8], messages: &mut Vec<Message>) {
    fn number(data: &mut &[u8]) -> Option<usize> {
        let run = data.iter().position(|&byte| byte != 0xff)?;
        Some(255 * run + usize::from(data.split_off(..=run)?[run]))
    }
    fn message(data: &mut &[u8]) -> Option<Message> {
        let (kind, size) = (number(data)?.try_into().ok()?, number(data)?);
        let payload = data.split_off(..size)?.to_vec();
        Some(Message { kind, payload })
    }
    let mut bytes = Vec::new();
    // What comes before a wrong escape is still read.
    let _ = ByteReader::without_skip(escaped).read_to_end(&mut bytes);
    let (mut rest, room) = (&bytes[..], MAX_MESSAGES.saturating_sub(messages.len()));
    messages.extend(std::iter::from_fn(|| message(&mut rest)).take(room));
}

/// The payload of the first message of a kind.
pub(super) fn find(messages: &[Message], kind: u32) -> Option<PayloadBits<'_>> {
    let message = messages.iter().find(|message| message.kind == kind)?;
    Some(BitReader::unescaped(&message.payload))
}

pub(super) type PayloadBits<'a> = BitReader<'a, &'a [u8]>;

/// What the messages say about one picture.
#[derive(Debug, Clone, Default)]
pub struct Annotations {
    /// The CEA-708 packets of each caption message, three bytes to a packet.
    pub captions: Vec<Vec<u8>>,
    /// The four bits of the active format description.
    pub active_format: Option<u8>,
    pub bars: Option<Bars>,
    /// Unregistered user data, each after its UUID.
    pub user_data: Vec<([u8; 16], Vec<u8>)>,
}

/// Where the black bars end and begin again: rows if `letterbox`, and otherwise columns.
#[derive(Debug, Clone, Copy)]
pub struct Bars {
    pub letterbox: bool,
    pub edges: [u32; 2],
}

impl Annotations {
    pub(super) fn read(messages: &[Message]) -> Self {
        let mut found = Self::default();
        for Message { kind, payload } in messages {
            match (*kind, payload.split_first_chunk()) {
                (REGISTERED_USER_DATA, _) => _ = found.read_registered(payload),
                (UNREGISTERED_USER_DATA, Some((uuid, data @ [_, ..]))) => {
                    found.user_data.push((*uuid, data.to_vec()));
                }
                _ => {}
            }
        }
        found
    }

    fn read_registered(&mut self, payload: &[u8]) -> Option<()> {
        let (kind, data) = match payload.split_first_chunk()? {
            (&ATSC, [b'D', b'T', b'G', b'1', flags, format, ..]) if flags & 0x40 != 0 => {
                self.active_format.get_or_insert(format & 0xf);
                return Some(());
            }
            (&ATSC, [b'G', b'A', b'9', b'4', kind, data @ ..])
            | (&DIRECTV, [kind, _, data @ ..]) => (*kind, data),
            _ => return None,
        };
        match (kind, data) {
            (CC_DATA, [flags, _, packets @ ..]) if flags & 0x40 != 0 && flags & 0x1f != 0 => {
                let packets = packets.get(..3 * usize::from(flags & 0x1f))?;
                self.captions.push(packets.to_vec());
            }
            // The flags are for the top, bottom, left and right bars, which come in pairs.
            (BAR_DATA, &[flags @ (0xcf | 0x3f), a, b, c, d, ..]) => {
                let edge = |bytes| u32::from(u16::from_be_bytes(bytes) & 0x3fff);
                self.bars.get_or_insert(Bars {
                    letterbox: flags == 0xcf,
                    edges: [edge([a, b]), edge([c, d])],
                });
            }
            _ => {}
        }
        Some(())
    }
}

/// What the messages say about showing a whole coded video sequence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Presentation {
    pub mastering_display: Option<MasteringDisplay>,
    /// MaxCLL and MaxFALL.
    pub light_level: Option<[u16; 2]>,
    /// Replaces the VUI's transfer characteristics. Broadcasts announce HLG this way.
    pub preferred_transfer: Option<u8>,
    pub packing: Option<FramePacking>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MasteringDisplay {
    /// The x and y of green, blue, red and white.
    pub points: [[u16; 2]; 4],
    pub max_luminance: u32,
    pub min_luminance: u32,
}

/// How the two views of a stereo stream share its pictures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FramePacking {
    /// `frame_packing_arrangement_type`.
    pub arrangement: u32,
    pub quincunx: bool,
    /// `content_interpretation_type`: 1 if the first view is the left one, and 2 if it is the right.
    pub interpretation: u32,
    /// If a view is mirrored, whether that is the first.
    pub first_is_mirrored: Option<bool>,
}

impl Presentation {
    pub(super) fn update(&mut self, messages: &[Message]) {
        for Message { kind, payload } in messages {
            // A message that is cut short changes nothing.
            let _ = self.read(*kind, &mut BitReader::unescaped(payload));
        }
    }

    fn read(&mut self, kind: u32, bits: &mut PayloadBits) -> Option<()> {
        let mut pair = || Some([bits.u(16)? as u16, bits.u(16)? as u16]);
        match kind {
            MASTERING_DISPLAY => {
                self.mastering_display = Some(MasteringDisplay {
                    points: [pair()?, pair()?, pair()?, pair()?],
                    max_luminance: bits.u(32)?,
                    min_luminance: bits.u(32)?,
                });
            }
            CONTENT_LIGHT_LEVEL => self.light_level = Some(pair()?),
            ALTERNATIVE_TRANSFER => self.preferred_transfer = Some(bits.u(8)? as u8),
            FRAME_PACKING => {
                bits.skip_golombs(1)?;
                let is_cancelled = bits.flag()?;
                self.packing = match is_cancelled {
                    true => None,
                    false => Some(FramePacking {
                        arrangement: bits.u(7)?,
                        quincunx: bits.flag()?,
                        interpretation: bits.u(6)?,
                        first_is_mirrored: bits.flag()?.then_some(bits.flag()?),
                    }),
                };
            }
            STEREO_VIDEO => {
                let (in_fields, is_left) = (bits.flag()?, bits.flag()?);
                let is_first_view = in_fields || bits.flag()?;
                self.packing = Some(FramePacking {
                    arrangement: if in_fields { 2 } else { 5 },
                    interpretation: if is_left == is_first_view { 1 } else { 2 },
                    ..FramePacking::default()
                });
            }
            _ => {}
        }
        Some(())
    }
}

/// What the picture timing and time code messages say, with what is needed to interpret them.
#[derive(Debug, Clone, Default)]
pub struct Timing {
    /// Table D-1 of H.264, which Table D.2 of H.265 continues.
    pub pic_struct: Option<u32>,
    /// H.264's `ct_type`, unless that is absent or says unknown.
    pub source_is_interlaced: Option<bool>,
    /// The H.264 picture is a field, or may hold field macroblocks.
    pub has_field_coding: bool,
    pub time_codes: Vec<TimeCode>,
}

impl Timing {
    /// For how many field periods a frame is shown, if that is more than two.
    pub fn repeated_length(&self) -> Option<u32> {
        match self.pic_struct? {
            5 | 6 => Some(3),
            7 => Some(4),
            8 => Some(6),
            _ => None,
        }
    }

    /// The field that the clock timestamp of this index is for: 1 is the top one, 2 the bottom one,
    /// and 0 the whole frame.
    pub(super) fn field_of_timestamp(&self, index: u32) -> u32 {
        match self.pic_struct {
            Some(1 | 9 | 11) => 1,
            Some(2 | 10 | 12) => 2,
            Some(3 | 5) => 1 + index % 2,
            Some(4 | 6) => 2 - index % 2,
            _ => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TimeCode {
    /// Seconds, minutes and hours.
    pub clock: [u32; 3],
    pub frames: u32,
    /// As [`Timing::field_of_timestamp`] gives it.
    pub field: u32,
    pub drop_frame: bool,
    pub interlaced: bool,
}

impl TimeCode {
    /// Reads a clock timestamp from its flag for field-based units up to its time offset. The parts of
    /// the clock that it leaves out stay as they were in the one before.
    pub(super) fn read_next(
        &mut self,
        bits: &mut PayloadBits,
        count_bits: u32,
        ticks_per_frame: u32,
    ) -> Option<()> {
        let ticks_per_count = 1 + bits.u(1)?;
        self.drop_frame = bits.u(5)? == 4;
        let is_full = bits.flag()?;
        bits.skip(2)?;
        self.frames = bits.u(count_bits)? * ticks_per_count / ticks_per_frame;
        for (part, length) in self.clock.iter_mut().zip([6, 6, 5]) {
            if !is_full && !bits.flag()? {
                break;
            }
            *part = bits.u(length)?;
        }
        Some(())
    }
}
