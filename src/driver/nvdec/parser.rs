//! The driver's bitstream parser, which manages reference pictures and display order.

use std::cell::Cell;
use std::ffi::{c_int, c_ulong, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use nvidia_video_codec_sdk::sys::cuviddec::CUVIDPICPARAMS;
use nvidia_video_codec_sdk::sys::nvcuvid::{
    CUVIDEOFORMAT, CUVIDPARSERDISPINFO, CUVIDPARSERPARAMS, CUVIDSOURCEDATAPACKET,
    CUvideopacketflags, CUvideoparser,
};

use super::CodecType;
use super::api::{self, Api, call};
use crate::driver::cuda::check;
use crate::error::{Error, Result, error};

/// The parser's callbacks, which run inside [`Parser::parse`] and [`Parser::finish`].
pub trait ParserCallbacks {
    /// A sequence of this coded size begins, and needs at least `surfaces` decode surfaces. Returns the number
    /// that the session has.
    fn sequence(&mut self, size: (u32, u32), surfaces: u32) -> Result<u32>;
    fn decode(&mut self, picture: CodedPicture) -> Result<()>;
    fn display(&mut self, display: DisplayInfo) -> Result<()>;
}

/// A frame or field that is ready for the engine.
pub struct CodedPicture<'a>(pub(super) &'a mut CUVIDPICPARAMS);

impl CodedPicture<'_> {
    pub fn surface(&self) -> i32 {
        self.0.CurrPicIdx
    }

    pub fn is_second_field(&self) -> bool {
        self.0.field_pic_flag != 0 && self.0.second_field != 0
    }
}

/// The next surface in display order.
#[derive(Debug, Clone, Copy)]
pub struct DisplayInfo {
    pub surface: i32,
    pub progressive: bool,
    pub top_field_first: bool,
    /// Fields to show again, or -1 if the second field is missing.
    pub repeated_fields: i32,
}

impl DisplayInfo {
    pub fn progressive(surface: i32) -> Self {
        Self {
            surface,
            progressive: true,
            top_field_first: false,
            repeated_fields: 0,
        }
    }
}

/// The state of one call into the parser.
struct Call<'a> {
    callbacks: &'a mut dyn ParserCallbacks,
    error: Option<Error>,
}

pub struct Parser {
    api: &'static Api,
    handle: CUvideoparser,
    /// The callbacks' user data. It points to a [`Call`] while one is in progress.
    call: Box<Cell<*mut c_void>>,
}

// SAFETY: a parser belongs to no thread, and `&mut self` keeps its calls apart.
unsafe impl Send for Parser {}

impl Parser {
    pub fn new(codec: CodecType) -> Result<Self> {
        let api = api::get()?;
        let call = Box::new(Cell::new(ptr::null_mut::<c_void>()));
        let mut params = CUVIDPARSERPARAMS {
            CodecType: codec,
            // The sequence callback gives the real number.
            ulMaxNumDecodeSurfaces: 1,
            // Damaged pictures are decoded as far as they go.
            ulErrorThreshold: 100,
            ulMaxDisplayDelay: 0,
            pUserData: call.as_ptr().cast(),
            pfnSequenceCallback: Some(on_sequence),
            pfnDecodePicture: Some(on_decode),
            pfnDisplayPicture: Some(on_display),
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: both pointers are valid, and the user data lives as long as the parser.
        unsafe { call!(api, cuvidCreateVideoParser(&mut handle, &mut params)) }?;
        Ok(Self { api, handle, call })
    }

    /// Parses one whole access unit. `Ok(Some(_))` is the parser's own error, which usually means damaged
    /// input. `Err` is an error from a callback.
    pub fn parse(
        &mut self,
        data: &[u8],
        callbacks: &mut dyn ParserCallbacks,
    ) -> Result<Option<Error>> {
        self.send(data, CUvideopacketflags::CUVID_PKT_ENDOFPICTURE, callbacks)
    }

    /// Displays the pictures that wait for reordering. The result is as for [`Parser::parse`].
    pub fn finish(mut self, callbacks: &mut dyn ParserCallbacks) -> Result<Option<Error>> {
        self.send(&[], CUvideopacketflags::CUVID_PKT_ENDOFSTREAM, callbacks)
    }

    fn send(
        &mut self,
        data: &[u8],
        flag: CUvideopacketflags,
        callbacks: &mut dyn ParserCallbacks,
    ) -> Result<Option<Error>> {
        let mut packet = CUVIDSOURCEDATAPACKET {
            flags: flag as c_ulong,
            payload_size: data.len() as c_ulong,
            payload: if data.is_empty() {
                ptr::null()
            } else {
                data.as_ptr()
            },
            timestamp: 0,
        };
        let mut call = Call {
            callbacks,
            error: None,
        };
        self.call.set((&raw mut call).cast());
        // SAFETY: the handle is live. The payload and `call` outlive this, and callbacks happen only
        // within it.
        let status = unsafe { (self.api.cuvidParseVideoData)(self.handle, &mut packet) };
        self.call.set(ptr::null_mut());
        let refusal = check("cuvidParseVideoData", status).err();
        call.error.map_or(Ok(refusal), Err)
    }
}

impl Drop for Parser {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again.
        unsafe { (self.api.cuvidDestroyVideoParser)(self.handle) };
    }
}

/// Runs a callback, and stores its error or panic for the caller instead of unwinding into the driver.
///
/// # Safety
/// `user` is a [`Parser`]'s user data.
unsafe fn run_callback(
    user: *mut c_void,
    method: impl FnOnce(&mut dyn ParserCallbacks) -> Result<u32>,
) -> c_int {
    // SAFETY: it holds null, or a `Call` that nothing else uses until the parser returns.
    let call = unsafe { user.cast::<*mut Call>().read().as_mut() };
    let Some(call) = call.filter(|call| call.error.is_none()) else {
        return 0;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| method(call.callbacks)));
    match outcome.unwrap_or_else(|_| Err(error!(Device, "The decoder panicked"))) {
        Ok(value) => value as c_int,
        Err(error) => {
            call.error = Some(error);
            0
        }
    }
}

unsafe extern "C" fn on_sequence(user: *mut c_void, format: *mut CUVIDEOFORMAT) -> c_int {
    // SAFETY: the parser passes our user data and a valid structure.
    unsafe {
        let size = ((*format).coded_width, (*format).coded_height);
        let surfaces = (*format).min_num_decode_surfaces.into();
        run_callback(user, |callbacks| callbacks.sequence(size, surfaces))
    }
}

unsafe extern "C" fn on_decode(user: *mut c_void, picture: *mut CUVIDPICPARAMS) -> c_int {
    // SAFETY: as above.
    unsafe {
        run_callback(user, |callbacks| {
            callbacks.decode(CodedPicture(&mut *picture)).map(|()| 1)
        })
    }
}

unsafe extern "C" fn on_display(user: *mut c_void, info: *mut CUVIDPARSERDISPINFO) -> c_int {
    // SAFETY: the parser passes a valid structure, or null to mark the end of the stream.
    let Some(info) = (unsafe { info.as_ref() }) else {
        return 1;
    };
    let display = DisplayInfo {
        surface: info.picture_index,
        progressive: info.progressive_frame != 0,
        top_field_first: info.top_field_first != 0,
        repeated_fields: info.repeat_first_field,
    };
    // SAFETY: the parser passes our user data.
    unsafe { run_callback(user, |callbacks| callbacks.display(display).map(|()| 1)) }
}
