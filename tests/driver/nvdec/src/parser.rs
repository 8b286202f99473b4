//! The bitstream parser.

use std::ffi::c_ulong;

use h264_reader::nal::sps::SeqParameterSet;
use h264_reader::nal::{Nal, RefNal};
use h264_reader::rbsp::{BitRead, BitReader, ByteReader};
use nvidia_video_codec_sdk::sys::cuviddec::{CUVIDPICPARAMS, cudaVideoCodec};
use nvidia_video_codec_sdk::sys::nvcuvid::CUvideopacketflags::*;
use nvidia_video_codec_sdk::sys::nvcuvid::*;

use crate::session::step;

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
            self.announce_size(size, 2)?;
        }
        self.decode(data, false)
    }

    fn parse(&mut self, data: &[u8]) -> Option<()> {
        if crate::is_chosen(crate::SKIPPED, &mut self.packets) {
            return Some(());
        }
        if self.params.CodecType == cudaVideoCodec::cudaVideoCodec_HEVC {
            return self.parse_h265(data);
        }
        for nal in nals(data) {
            match nal[0] & 0x1f {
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
        let size = (
            16 * sps.pic_width_in_mbs(),
            16 * sps.pic_height_in_map_units(),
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
        // SAFETY: the caller gave this callback and its user data.
        self.surfaces =
            unsafe { self.params.pfnSequenceCallback?(self.params.pUserData, &mut format) };
        (self.surfaces > 0).then(|| assert!(self.surfaces >= format.min_num_decode_surfaces.into()))
    }

    /// Cycles through the surfaces, and knows nothing of the caller's use of displayed ones.
    fn decode(&mut self, data: &[u8], reference: bool) -> Option<()> {
        let mut candidates = (1..=self.surfaces).map(|ahead| (self.last + ahead) % self.surfaces);
        let surface = candidates.find(|&surface| Some(surface) != self.waiting)?;
        self.last = surface;
        let mut picture = CUVIDPICPARAMS {
            PicWidthInMbs: self.size.0 as i32 / 16,
            FrameHeightInMbs: self.size.1 as i32 / 16,
            CurrPicIdx: surface,
            pBitstreamData: data.as_ptr(),
            nBitstreamDataLen: data.len() as u32,
            ..Default::default()
        };
        // SAFETY: the caller gave this callback and its user data.
        if unsafe { self.params.pfnDecodePicture?(self.params.pUserData, &mut picture) } == 0 {
            return None;
        }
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
