//! The life of a picture: submitted, held for lookahead and B-frames, started, and locked.

use std::collections::VecDeque;
use std::thread::{self, ThreadId};

use nvidia_video_codec_sdk::sys::nvEncodeAPI::*;

use crate::card::Card;
use crate::coder::{self, Coder};
use crate::config::{Config, both, revised};
use crate::entry::with_session;
use crate::resources::{Bitstream, Pixels, Resources, Shape, YUV444, find};
use crate::x264::PictureType;
use crate::{Handle, NEED_MORE_INPUT, SUCCESS, Status, control, cuda};

const FORCE_IDR: u32 = 2;
const END_OF_STREAM: u32 = 8;
const GENERIC: Status = 20;

struct Picture {
    input: Handle,
    timestamp: u64,
    force_idr: bool,
}

/// B-frames and the picture after them, with the configuration in force when they were started.
struct Group {
    pictures: Vec<(Picture, PictureType)>,
    config: Config,
}

#[derive(Default)]
pub struct Session {
    pub context: usize,
    pub card: Card,
    pub resources: Resources,
    /// After a failure the caller cannot finish its pictures, and may release them as they are.
    pub failed: bool,
    stream: usize,
    /// The thread that asked for the parameter sets since the last picture.
    asker: Option<ThreadId>,
    config: Option<Config>,
    coder: Option<Coder>,
    lookahead: VecDeque<Picture>,
    waiting_for_anchor: Vec<Picture>,
    /// `None` when the next picture must be an IDR.
    since_idr: Option<u32>,
    started: VecDeque<Group>,
    /// Each with the input that it was made from.
    coded: VecDeque<(coder::CodedPicture, Handle)>,
    /// The bitstream buffers of all pictures not yet locked, in the order of submission.
    outputs: VecDeque<Handle>,
}

impl Session {
    pub fn new(context: usize, card: Card) -> Self {
        Self {
            context,
            card,
            ..Self::default()
        }
    }

    pub fn config(&self) -> &Config {
        self.config
            .as_ref()
            .unwrap_or_else(|| control::violation(format_args!("the encoder is not initialised")))
    }

    pub fn held(&self) -> usize {
        self.lookahead.len() + self.waiting_for_anchor.len()
    }

    /// Decides the types of all but the last `keep` pictures.
    fn decide(&mut self, keep: usize) {
        while self.lookahead.len() > keep {
            let picture = self.lookahead.pop_front().unwrap();
            let period = self.config()["idrPeriod"];
            self.since_idr = self
                .since_idr
                .map(|count| count + 1)
                .filter(|&count| count < period && !picture.force_idr);
            if self.since_idr.is_none() {
                self.start(PictureType::P);
            }
            self.waiting_for_anchor.push(picture);
            if self.since_idr.is_none() {
                self.since_idr = Some(0);
                self.start(PictureType::Idr);
            } else if self.waiting_for_anchor.len() > self.config().bframes() as usize {
                self.start(PictureType::P);
            }
        }
    }

    fn start(&mut self, anchor: PictureType) {
        let mut pictures: Vec<_> = self
            .waiting_for_anchor
            .drain(..)
            .map(|picture| (picture, PictureType::B))
            .collect();
        if let Some((_, kind)) = pictures.last_mut() {
            *kind = anchor;
            self.started.push_back(Group {
                pictures,
                config: self.config().clone(),
            });
        }
    }

    fn read_pixels(&mut self, handle: Handle) -> Option<Vec<u8>> {
        let input = find(&mut self.resources.inputs, handle, "input");
        let (pitch, extent) = (input.shape.pitch as usize, input.shape.extent());
        match &input.pixels {
            Pixels::Device { address, .. } => {
                cuda::read(self.context, self.stream, *address, pitch, extent)
            }
            Pixels::Host { bytes, .. } => Some(
                bytes
                    .chunks(pitch)
                    .flat_map(|row| &row[..extent.0])
                    .copied()
                    .collect(),
            ),
        }
    }

    /// The next picture in decoding order, or `None` if CUDA has failed.
    fn next_coded(&mut self) -> Option<coder::CodedPicture> {
        if self.coded.is_empty() {
            let Group { pictures, config } = self.started.pop_front()?;
            let read = |(picture, kind): &(Picture, PictureType)| {
                Some(coder::Input {
                    pixels: self.read_pixels(picture.input)?,
                    kind: *kind,
                    timestamp: picture.timestamp,
                })
            };
            let mut inputs: Vec<_> = pictures.iter().map(read).collect::<Option<_>>()?;
            if control::has_defect("swap-chroma") {
                inputs
                    .iter_mut()
                    .for_each(|input| swap_chroma(&config, input));
            }
            let mut outputs = self.coder.as_mut()?.code(&config, inputs);
            // The anchor is decoded first, and the B-frames in their own order.
            let mut handles: Vec<_> = pictures.iter().map(|(picture, _)| picture.input).collect();
            handles.rotate_right(1);
            if let ([_, first, second], true) =
                (&mut outputs[..], control::has_defect("swap-timestamps"))
            {
                std::mem::swap(&mut first.timestamp, &mut second.timestamp);
                handles.swap(1, 2);
            }
            self.coded.extend(outputs.into_iter().zip(handles));
        }
        let (output, handle) = self.coded.pop_front()?;
        if let Some(input) = self.resources.inputs.get_mut(&handle) {
            input.users -= 1;
        }
        Some(output)
    }

    unsafe fn accept(&mut self, picture: *const NV_ENC_PIC_PARAMS) {
        let config = self.config().clone();
        // SAFETY: the API's caller passes a whole struct.
        unsafe {
            let (handle, output) = (
                (*picture).inputBuffer as Handle,
                (*picture).outputBitstream as Handle,
            );
            let input = find(&mut self.resources.inputs, handle, "input");
            let (width, height, pitch) = (
                (*picture).inputWidth,
                (*picture).inputHeight,
                (*picture).inputPitch,
            );
            let shape = Shape {
                width,
                height,
                pitch,
                format: word!(picture, bufferFmt),
            };
            require!(
                shape == input.shape,
                "a picture of {shape:?} names an input of {:?}",
                input.shape
            );
            require!(
                (width, height) == config.size(),
                "a picture of {shape:?} goes to an encoder of another size"
            );
            require!(
                (shape.format == YUV444) == config.full_chroma(),
                "the chroma formats differ"
            );
            require!(
                !matches!(input.pixels, Pixels::Host { locked: true, .. }),
                "the input is locked"
            );
            let structures = if config["frameFieldMode"] == 1 {
                1..=1
            } else {
                1..=3
            };
            let structure = word!(picture, pictureStruct);
            require!(
                structures.contains(&structure),
                "the picture structure is wrong"
            );
            control::log(format_args!("picture pictureStruct={structure}"));
            input.users += 1;

            let before = std::mem::replace(
                find(&mut self.resources.bitstreams, output, "bitstream"),
                Bitstream::Submitted,
            );
            require!(
                matches!(before, Bitstream::Idle),
                "a bitstream buffer is submitted while in use"
            );
            self.outputs.push_back(output);
            let force_idr = (*picture).encodePicFlags & FORCE_IDR != 0;
            self.lookahead.push_back(Picture {
                input: handle,
                timestamp: (*picture).inputTimeStamp,
                force_idr,
            });
        }
    }
}

/// Turns an NV12 picture into NV21.
fn swap_chroma(config: &Config, input: &mut coder::Input) {
    let (width, height) = config.size();
    let chroma = &mut input.pixels[(width * height) as usize..];
    chroma.chunks_mut(2).for_each(<[u8]>::reverse);
}

pub unsafe extern "C" fn initialize(
    session: Handle,
    params: *mut NV_ENC_INITIALIZE_PARAMS,
) -> Status {
    with_session("nvEncInitializeEncoder", session, |session| {
        require!(session.config.is_none(), "the encoder is initialised twice");
        // SAFETY: the API's caller passes whole structs.
        let config = unsafe { Config::read(params) };
        control::log(format_args!("initialize {config}"));
        let fault = config.fault(session.card);
        require!(fault.is_none(), "nvEncInitializeEncoder: {fault:?}");
        session.coder = Some(Coder::new(&config));
        session.config = Some(config);
        SUCCESS
    })
}

pub unsafe extern "C" fn reconfigure(
    session: Handle,
    params: *mut NV_ENC_RECONFIGURE_PARAMS,
) -> Status {
    // SAFETY: the API's caller passes whole structs.
    with_session("nvEncReconfigureEncoder", session, |session| unsafe {
        check!(params, both(NV_ENC_RECONFIGURE_PARAMS_VER));
        require!(
            (*params).reserved() == 0,
            "the reconfiguration has reserved bits set"
        );
        let config = Config::read(&raw const (*params).reInitEncodeParams);
        let (reset, force_idr) = ((*params).resetEncoder(), (*params).forceIDR());
        control::log(format_args!(
            "reconfigure resetEncoder={reset} forceIDR={force_idr} {config}"
        ));
        let fault = config.fault_after(session.config(), session.card);
        require!(fault.is_none(), "nvEncReconfigureEncoder: {fault:?}");
        if reset | force_idr == 1 {
            require!(
                session.outputs.is_empty(),
                "the encoder is reset with pictures in flight"
            );
            (session.coder, session.since_idr) = (Some(Coder::new(&config)), None);
        } else if control::has_defect("ignore-reconfigure") {
            return SUCCESS;
        } else {
            require!(
                config.size() == session.config().size(),
                "a new size needs an IDR"
            );
            session.coder.as_mut().unwrap().parameter_sets = coder::parameter_sets(&config);
        }
        session.config = Some(config);
        SUCCESS
    })
}

pub unsafe extern "C" fn set_streams(
    session: Handle,
    input: *const usize,
    output: *const usize,
) -> Status {
    with_session("nvEncSetIOCudaStreams", session, |session| {
        session.config();
        require!(
            !input.is_null() && !output.is_null(),
            "the streams are passed by address"
        );
        // SAFETY: the API's caller passes the address of a handle.
        session.stream = unsafe { input.read() };
        SUCCESS
    })
}

pub unsafe extern "C" fn parameter_sets(
    session: Handle,
    payload: *mut NV_ENC_SEQUENCE_PARAM_PAYLOAD,
) -> Status {
    // SAFETY: the API's caller passes a whole struct, with a buffer of the stated size.
    with_session("nvEncGetSequenceParams", session, |session| unsafe {
        check!(
            payload,
            both(NV_ENC_SEQUENCE_PARAM_PAYLOAD_VER),
            reserved,
            reserved2
        );
        session.config();
        session.asker = Some(thread::current().id());
        let sets = &session.coder.as_ref().unwrap().parameter_sets;
        require!(
            sets.len() <= (*payload).inBufferSize as usize,
            "the buffer for the parameter sets is too small"
        );
        (*payload)
            .spsppsBuffer
            .cast::<u8>()
            .copy_from(sets.as_ptr(), sets.len());
        (*payload).outSPSPPSPayloadSize.write(sets.len() as u32);
        SUCCESS
    })
}

pub unsafe extern "C" fn encode(session: Handle, picture: *mut NV_ENC_PIC_PARAMS) -> Status {
    // SAFETY: the API's caller passes a whole struct.
    with_session("nvEncEncodePicture", session, |session| unsafe {
        check!(
            picture,
            revised(NV_ENC_PIC_PARAMS_VER, 4, true),
            completionEvent,
            reserved1,
            reserved2,
            reserved3,
            reserved4
        );
        let lookahead = session.config().lookahead();
        if (*picture).encodePicFlags & END_OF_STREAM != 0 {
            require!(
                (*picture).inputBuffer.is_null(),
                "the end of the stream has a picture"
            );
            session.decide(0);
            session.start(PictureType::P);
            control::log("end");
            return SUCCESS;
        }
        if session.failed {
            return GENERIC;
        }
        require!(
            session
                .asker
                .take()
                .is_none_or(|asker| asker == thread::current().id()),
            "the parameter sets were not asked for on the thread that encodes"
        );
        session.accept(picture);
        let groups = session.started.len();
        session.decide(lookahead);
        // As in the driver, success does not make the pictures in the lookahead ready.
        if session.started.len() > groups && session.waiting_for_anchor.is_empty() {
            SUCCESS
        } else {
            NEED_MORE_INPUT
        }
    })
}

pub unsafe extern "C" fn lock(session: Handle, lock: *mut NV_ENC_LOCK_BITSTREAM) -> Status {
    use NV_ENC_PIC_TYPE::*;
    // SAFETY: the API's caller passes a whole struct. The fields in use are in both of its revisions.
    with_session("nvEncLockBitstream", session, |session| unsafe {
        check!(
            lock,
            revised(NV_ENC_LOCK_BITSTREAM_VER, 1, false),
            reserved1
        );
        require!((*lock).doNotWait() == 0, "the caller polls");
        let handle = (*lock).outputBitstream as Handle;
        if session.failed {
            return GENERIC;
        }
        require!(
            session.outputs.front() == Some(&handle),
            "bitstreams are locked out of order"
        );
        require!(
            session.outputs.len() > session.held(),
            "a bitstream is locked while its picture is held"
        );
        session.outputs.pop_front();
        let Some(mut output) = session.next_coded() else {
            session.failed = true;
            return GENERIC;
        };
        (*lock).bitstreamBufferPtr = output.data.as_mut_ptr().cast();
        (*lock).bitstreamSizeInBytes = output.data.len() as u32;
        ((*lock).outputTimeStamp, (*lock).frameAvgQP) = (output.timestamp, output.qp);
        (*lock).pictureType = match output.kind {
            PictureType::Idr => NV_ENC_PIC_TYPE_IDR,
            PictureType::P => NV_ENC_PIC_TYPE_P,
            PictureType::B => NV_ENC_PIC_TYPE_B,
        };
        *find(&mut session.resources.bitstreams, handle, "bitstream") =
            Bitstream::Locked(output.data);
        SUCCESS
    })
}
