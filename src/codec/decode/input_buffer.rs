//! Write access to a frame's input buffer, which the bindings lack.

use glib::translate::ToGlibPtr;
use gst_video::VideoCodecFrame;
use gst_video::ffi::GstVideoCodecFrame;

/// Makes the frame's input buffer writable, without copying its bytes. The base class copies that
/// buffer's metas to the output buffer, in their order.
pub fn input_buffer_mut<'a>(frame: &'a mut VideoCodecFrame) -> Option<&'a mut gst::BufferRef> {
    frame.input_buffer()?;
    let raw: *mut GstVideoCodecFrame = frame.to_glib_none().0;
    // SAFETY: `frame` holds the stream lock, which guards the field. The field owns one reference to a
    // buffer. The call takes that and returns one to a buffer that nobody else has.
    unsafe {
        let buffer = gst::ffi::gst_mini_object_make_writable((*raw).input_buffer.cast()).cast();
        (*raw).input_buffer = buffer;
        Some(gst::BufferRef::from_mut_ptr(buffer))
    }
}
