//! The bitstream parser.

use std::cell::Cell;
use std::ffi::c_ulong;

use h264_reader::nal::sps::{FrameMbsFlags, SeqParameterSet};
use h264_reader::nal::{Nal, RefNal};
use h264_reader::rbsp::{BitRead, BitReader, ByteReader};
use nvidia_video_codec_sdk::sys::cuviddec::{CUVIDPICPARAMS, cudaVideoCodec};
use nvidia_video_codec_sdk::sys::nvcuvid::CUvideopacketflags::*;
use nvidia_video_codec_sdk::sys::nvcuvid::*;

use crate::session::step;
use crate::vp9;

thread_local! {
    pub static IN_SEQUENCE_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Set in the first reserved field of a picture's parameters if a picture that it refers to is missing.
pub const LACKS_REFERENCE: u32 = 1;

pub struct Parser {
    params: CUVIDPARSERPARAMS,
    sps: Option<SeqParameterSet>,
    announced: Option<SeqParameterSet>,
    /// The coded size of the announced sequence.
    size: (u32, u32),
    packets: usize,
    has_pps: bool,
    /// A packet was refused, so the caller is not to blame for missing parameter sets.
    lost_packet: bool,
    /// The refused packet held a reference picture, so the B-frames that follow are displayed after
    /// `waiting`.
    lost_reference: bool,
    surfaces: i32,
    last: i32,
    /// The reference picture that waits for the B-frames shown before it.
    waiting: Option<i32>,
    /// The reference pictures so far, with an IDR picture counting as two. A B-frame needs two.
    references: usize,
    /// The surfaces in VP9's reference slots.
    slots: [Option<i32>; 8],
}

/// Each NAL unit, with all that follows it.
fn nals(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = (3..data.len()).filter(|&at| data[at - 3..at] == [0, 0, 1]);
    starts.map(|at| &data[at..])
}

/// `None` if there is no slice.
fn is_reference(data: &[u8]) -> Option<bool> {
    let slice = nals(data).find(|nal| matches!(nal[0] & 0x1f, 1 | 5))?;
    Some(slice[0] & 0x60 != 0)
}

/// The coded size in an H.265 SPS of 4:2:0 pictures with one sub-layer.
fn h265_size(sps: &[u8]) -> Option<(u32, u32)> {
    let mut bits = BitReader::new(ByteReader::without_skip(&sps[2..]));
    bits.skip(8 + 96, "up to the level").ok()?;
    let mut next = || bits.read_ue("id, chroma format, width and height").ok();
    let [_, _, width, height] = [next()?, next()?, next()?, next()?];
    Some((width, height))
}

impl Parser {
    fn parse_h265(&mut self, data: &[u8]) -> Option<()> {
        let size = nals(data)
            .filter(|nal| nal[0] >> 1 == 33)
            .find_map(h265_size);
        if let Some(size) = size.filter(|&size| size != self.size) {
            self.announce_size(size, 3)?;
        }
        let kind = nals(data).map(|nal| nal[0] >> 1).find(|&kind| kind < 32)?;
        self.references += usize::from(matches!(kind, 19 | 20));
        // RASL pictures of the CRA picture at which decoding began are not output (clause 8.1.3).
        if matches!(kind, 8 | 9) && self.references < 2 {
            return Some(());
        }
        self.decode(data, kind >= 16 || kind % 2 == 1)
    }

    fn parse_vp9(&mut self, frame: &[u8]) -> Option<()> {
        let (size, shown, refreshes) = match vp9::header(frame)? {
            // As seen of driver 580.
            vp9::Frame::ShowExisting(_) if frame.len() > 1 => (Some((2, 2)), true, 0),
            vp9::Frame::ShowExisting(slot) => return self.display(self.slots[slot]?),
            vp9::Frame::Coded {
                size,
                shown,
                refreshes,
            } => (size, shown, refreshes),
        };
        if let Some(size) = size.filter(|&size| size != self.size) {
            self.announce_size(size, 9)?;
        }
        let surface = self.queue(frame, false)?;
        for slot in (0..8).filter(|slot| refreshes & 1 << slot != 0) {
            self.slots[slot] = Some(surface);
        }
        if shown {
            self.display(surface)
        } else {
            Some(())
        }
    }

    fn parse(&mut self, data: &[u8]) -> Option<()> {
        if crate::is_chosen(crate::SKIPPED, &mut self.packets) {
            return Some(());
        }
        if self.params.CodecType == cudaVideoCodec::cudaVideoCodec_HEVC {
            return self.parse_h265(data);
        }
        if self.params.CodecType == cudaVideoCodec::cudaVideoCodec_VP9 {
            return (vp9::frames(data).into_iter()).try_for_each(|frame| self.parse_vp9(frame));
        }
        for nal in nals(data) {
            match nal[0] & 0x1f {
                5 => self.references += 1,
                7 => {
                    let length = nal.windows(4).position(|bytes| bytes == [0, 0, 0, 1])?;
                    let nal = RefNal::new(&nal[..length], &[], true);
                    self.sps = SeqParameterSet::from_bits(nal.rbsp_bits()).ok();
                }
                8 => self.has_pps = true,
                _ => {}
            }
        }
        if self.sps.is_none() || !self.has_pps {
            assert!(self.lost_packet, "a picture came before its parameter sets");
            return None;
        }
        if self.announced != self.sps {
            self.display_waiting()?;
            self.announce()?;
        }
        if std::mem::take(&mut self.lost_reference) {
            self.display_waiting()?;
        }
        self.decode(data, is_reference(data)?)
    }

    fn announce(&mut self) -> Option<()> {
        self.announced.clone_from(&self.sps);
        let sps = self.sps.as_ref()?;
        let rows_per_map_unit = match sps.frame_mbs_flags {
            FrameMbsFlags::Frames => 16,
            FrameMbsFlags::Fields { .. } => 32,
        };
        let size = (
            16 * sps.pic_width_in_mbs(),
            rows_per_map_unit * sps.pic_height_in_map_units(),
        );
        self.announce_size(size, sps.max_num_ref_frames as u8 + 1)
    }

    fn announce_size(&mut self, size: (u32, u32), surfaces: u8) -> Option<()> {
        self.size = size;
        let mut format = CUVIDEOFORMAT {
            coded_width: size.0,
            coded_height: size.1,
            min_num_decode_surfaces: surfaces,
            ..Default::default()
        };
        IN_SEQUENCE_CALLBACK.set(true);
        // SAFETY: the caller gave this callback and its user data.
        self.surfaces =
            unsafe { self.params.pfnSequenceCallback?(self.params.pUserData, &mut format) };
        IN_SEQUENCE_CALLBACK.set(false);
        (self.surfaces > 0).then(|| assert!(self.surfaces >= format.min_num_decode_surfaces.into()))
    }

    /// Cycles through the surfaces, and knows nothing of the caller's use of displayed ones.
    fn queue(&mut self, data: &[u8], lacks_reference: bool) -> Option<i32> {
        let mut candidates = (1..=self.surfaces).map(|ahead| (self.last + ahead) % self.surfaces);
        let is_free =
            |surface| Some(surface) != self.waiting && !self.slots.contains(&Some(surface));
        let surface = candidates.find(|&surface| is_free(surface))?;
        self.last = surface;
        let mut picture = CUVIDPICPARAMS {
            PicWidthInMbs: self.size.0.div_ceil(16) as i32,
            FrameHeightInMbs: self.size.1.div_ceil(16) as i32,
            CurrPicIdx: surface,
            pBitstreamData: data.as_ptr(),
            nBitstreamDataLen: data.len() as u32,
            ..Default::default()
        };
        picture.Reserved[0] = if lacks_reference { LACKS_REFERENCE } else { 0 };
        // SAFETY: the caller gave this callback and its user data.
        let is_taken =
            unsafe { self.params.pfnDecodePicture?(self.params.pUserData, &mut picture) } != 0;
        is_taken.then_some(surface)
    }

    fn decode(&mut self, data: &[u8], reference: bool) -> Option<()> {
        let surface = self.queue(data, !reference && self.references < 2)?;
        self.references += usize::from(reference);
        if !reference {
            return self.display(surface);
        }
        self.display_waiting()?;
        self.waiting = Some(surface);
        Some(())
    }

    fn display_waiting(&mut self) -> Option<()> {
        self.waiting
            .take()
            .map_or(Some(()), |surface| self.display(surface))
    }

    fn display(&self, picture_index: i32) -> Option<()> {
        let mut info = CUVIDPARSERDISPINFO {
            picture_index,
            progressive_frame: 1,
            ..Default::default()
        };
        // SAFETY: the caller gave this callback and its user data.
        (unsafe { self.params.pfnDisplayPicture?(self.params.pUserData, &mut info) } != 0)
            .then_some(())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidCreateVideoParser(
    handle: &mut *mut Parser,
    params: &CUVIDPARSERPARAMS,
) -> u32 {
    check!(step(c"cuvidCreateVideoParser"));
    *handle = Box::into_raw(Box::new(Parser {
        params: CUVIDPARSERPARAMS {
            CodecType: params.CodecType,
            pUserData: params.pUserData,
            pfnSequenceCallback: params.pfnSequenceCallback,
            pfnDecodePicture: params.pfnDecodePicture,
            pfnDisplayPicture: params.pfnDisplayPicture,
            ..Default::default()
        },
        sps: None,
        announced: None,
        size: (0, 0),
        packets: 0,
        has_pps: false,
        lost_packet: false,
        lost_reference: false,
        surfaces: 0,
        last: 0,
        waiting: None,
        references: 0,
        slots: [None; 8],
    }));
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuvidParseVideoData(
    parser: &mut Parser,
    packet: &CUVIDSOURCEDATAPACKET,
) -> u32 {
    let status = step(c"cuvidParseVideoData");
    let parsed = if packet.flags == CUVID_PKT_ENDOFSTREAM as c_ulong {
        check!(status);
        parser.display_waiting()
    } else {
        assert_eq!(packet.flags, CUVID_PKT_ENDOFPICTURE as c_ulong);
        // SAFETY: the packet describes the caller's payload.
        let data =
            unsafe { std::slice::from_raw_parts(packet.payload, packet.payload_size as usize) };
        parser.lost_packet |= status != 0;
        parser.lost_reference |= status != 0 && is_reference(data) == Some(true);
        check!(status);
        parser.parse(data)
    };
    // A parser can also refuse a packet after its first picture, as when the second field is damaged.
    parsed.map_or(999, |()| step(c"cuvidParseVideoData-late"))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuvidDestroyVideoParser(_parser: Box<Parser>) -> u32 {
    0
}
