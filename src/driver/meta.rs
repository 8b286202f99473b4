//! The matrix transform of GStreamer 1.28's metas. Its Rust binding would need that version to build.

use glib::translate::ToGlibPtr;
use gst::meta::MetaTransform;
use gst_video::VideoInfo;
use gst_video::ffi::{GstVideoInfo, GstVideoRectangle};

/// A `GstVideoMetaTransformMatrix`. Metas that do not know it, as all before 1.28, refuse or ignore it.
#[repr(C)]
pub struct MatrixTransform<'a> {
    in_info: &'a GstVideoInfo,
    in_rectangle: GstVideoRectangle,
    out_info: &'a GstVideoInfo,
    out_rectangle: GstVideoRectangle,
    matrix: [[f32; 3]; 3],
}

impl<'a> MatrixTransform<'a> {
    /// `matrix` takes a point relative to the corner of the input's rectangle to one relative to the output's.
    /// A rectangle is x, y, width and height.
    pub fn new(
        (in_info, from): (&'a VideoInfo, [u32; 4]),
        (out_info, to): (&'a VideoInfo, [u32; 4]),
        matrix: [[f32; 3]; 3],
    ) -> Self {
        let [in_rectangle, out_rectangle] = [from, to].map(|rectangle| {
            let [x, y, w, h] = rectangle.map(|it| it as i32);
            GstVideoRectangle { x, y, w, h }
        });
        // SAFETY: the pointer is to the struct inside the `VideoInfo`, which is borrowed for as long.
        let raw = |info: &'a VideoInfo| unsafe {
            &*ToGlibPtr::<*const GstVideoInfo>::to_glib_none(info).0
        };
        Self {
            in_info: raw(in_info),
            in_rectangle,
            out_info: raw(out_info),
            out_rectangle,
            matrix,
        }
    }
}

// SAFETY: the struct has the layout of the data that goes with this quark.
unsafe impl MetaTransform for MatrixTransform<'_> {
    type GLibType = Self;

    fn quark() -> glib::Quark {
        glib::Quark::from_static_str(glib::gstr!("gst-video-matrix"))
    }

    fn as_ptr(&self) -> *const Self {
        self
    }
}
