//! What goes with the picture: orientation tags from stream to stream, regions of interest, and memory.

use gst::prelude::*;
use gst::tags::ImageOrientation;
use gst_video::VideoRegionOfInterestMeta;

use super::frames::{Chain, Frame, sized};
use super::geometry::with_crop_meta;
use crate::case;

fn rotate_90(scope: gst::TagScope) -> gst::Event {
    let mut tags = gst::TagList::new();
    tags.make_mut().set_scope(scope);
    tags.make_mut()
        .add::<ImageOrientation>(&"rotate-90", gst::TagMergeMode::Replace);
    gst::event::Tag::new(tags)
}

/// Converts a frame of 12x8, and gives its width and the orientation that downstream knows.
fn width_and_tag(chain: &mut Chain) -> (u32, Option<String>) {
    let frame = chain.convert(&Frame::noise(&sized("RGBA", [12, 8])), "format=RGBA");
    let tag = chain
        .tags()
        .and_then(|tags| Some(tags.get::<ImageOrientation>()?.get().to_owned()));
    (frame.info.width(), tag)
}

case!(a_rotation_ends_with_its_stream, [NoGpu, TestDriver], {
    for scope in [gst::TagScope::Stream, gst::TagScope::Global] {
        let mut ours = Chain::new("cudaconvertscale video-direction=auto");
        width_and_tag(&mut ours);
        ours.send(rotate_90(scope));
        assert_eq!(width_and_tag(&mut ours), (8, Some("rotate-0".into())));
        ours.send(gst::event::StreamStart::new("next"));
        assert_eq!(width_and_tag(&mut ours).0, 12);
    }
});

case!(
    the_tag_follows_a_change_of_direction,
    [NoGpu, TestDriver],
    {
        let mut ours = Chain::new("cudaconvertscale name=turner");
        width_and_tag(&mut ours);
        ours.send(rotate_90(gst::TagScope::Stream));
        for (direction, width, tag) in [
            ("identity", 12, "rotate-90"),
            ("auto", 8, "rotate-0"),
            ("identity", 12, "rotate-90"),
        ] {
            ours.element("turner")
                .set_property_from_str("video-direction", direction);
            assert_eq!(width_and_tag(&mut ours), (width, Some(tag.into())));
        }
    }
);

case!(a_region_stays_on_its_pixels, [NoGpu, TestDriver], {
    let is_marked = |x, y| (20..32).contains(&x) && (12..16).contains(&y);
    let whole = Frame::rgba([64, 48], |x, y| [255 * u8::from(is_marked(x, y)); 4]);
    let mut frame = with_crop_meta(&whole, (24, 8, 32, 16));
    let mut face = VideoRegionOfInterestMeta::add(frame.buffer.make_mut(), "face", (20, 12, 12, 4));
    face.set_id(7);
    face.add_param(gst::Structure::new_empty("detection"));
    VideoRegionOfInterestMeta::add(frame.buffer.make_mut(), "outside", (0, 0, 8, 8));
    for direction in [
        "identity", "90r", "180", "90l", "horiz", "vert", "ul-lr", "ur-ll",
    ] {
        let got = Chain::new(&format!("cudaconvertscale video-direction={direction}"))
            .convert(&frame, &sized("RGBA", [32, 32]));
        let regions: Vec<_> = got
            .buffer
            .iter_meta::<VideoRegionOfInterestMeta>()
            .collect();
        let [face] = &regions[..] else {
            panic!("{regions:?}")
        };
        assert_eq!(
            (face.roi_type(), face.id(), face.params().count()),
            ("face", 7, 1)
        );
        let (left, top, width, height) = face.rect();
        for (n, pixel) in (0..).zip(got.pixels()) {
            let inside =
                (left..left + width).contains(&(n % 32)) && (top..top + height).contains(&(n / 32));
            assert_eq!(pixel[1] > 127.0, inside, "{direction} at {n}");
        }
    }
});

// The library is opened at run time, since GStreamer 1.22 does not have it.
case!(an_analytics_box_goes_where_a_region_does, [TestDriver], {
    use std::ffi::c_void;
    /// A `GstAnalyticsMtd`: its number and its meta.
    #[repr(C)]
    struct Detection(u32, *mut c_void);
    type AddMeta = unsafe extern "C" fn(*mut gst::ffi::GstBuffer) -> *mut c_void;
    type GetMeta = unsafe extern "C" fn(*const gst::ffi::GstBuffer) -> *mut c_void;
    type Add =
        unsafe extern "C" fn(*mut c_void, u32, i32, i32, i32, i32, f32, &mut Detection) -> i32;
    type Locate =
        unsafe extern "C" fn(&Detection, &mut u32, &mut u32, &mut u32, &mut u32, &mut f32) -> i32;
    if gst::version().1 < 28 {
        crate::support::skip("metas can be cropped and turned only from GStreamer 1.28");
    }
    // SAFETY: the types are the prototypes in the library's headers, and it is never unloaded.
    let (add_meta, get_meta, add, locate) = unsafe {
        let library = Box::leak(Box::new(
            libloading::Library::new("libgstanalytics-1.0.so.0").unwrap(),
        ));
        (
            *library
                .get::<AddMeta>("gst_buffer_add_analytics_relation_meta")
                .unwrap(),
            *library
                .get::<GetMeta>("gst_buffer_get_analytics_relation_meta")
                .unwrap(),
            *library
                .get::<Add>("gst_analytics_relation_meta_add_od_mtd")
                .unwrap(),
            *library
                .get::<Locate>("gst_analytics_od_mtd_get_location")
                .unwrap(),
        )
    };
    let mut frame = with_crop_meta(&Frame::rgba([64, 48], |_, _| [0; 4]), (24, 8, 32, 16));
    let (buffer, mut detection) = (frame.buffer.make_mut(), Detection(0, std::ptr::null_mut()));
    VideoRegionOfInterestMeta::add(buffer, "face", (26, 10, 12, 4));
    // SAFETY: the buffer is writable, and the meta is its own.
    unsafe {
        add(
            add_meta(buffer.as_mut_ptr()),
            1,
            26,
            10,
            12,
            4,
            1.0,
            &mut detection,
        )
    };
    for direction in [
        "identity", "90r", "180", "90l", "horiz", "vert", "ul-lr", "ur-ll",
    ] {
        let got = Chain::new(&format!("cudaconvertscale video-direction={direction}"))
            .convert(&frame, &sized("RGBA", [64, 64]));
        let mut rect = (0, 0, 0, 0);
        // SAFETY: the meta is checked to be there, and lives as long as `got`.
        unsafe {
            let moved = Detection(detection.0, get_meta(got.buffer.as_ptr()));
            assert!(!moved.1.is_null(), "{direction}");
            locate(
                &moved,
                &mut rect.0,
                &mut rect.1,
                &mut rect.2,
                &mut rect.3,
                &mut 0.0,
            );
        }
        let region = got.buffer.meta::<VideoRegionOfInterestMeta>().unwrap();
        assert_eq!(rect, region.rect(), "{direction}");
    }
});

case!(the_cpu_needs_no_frames_of_its_own, [NoGpu], {
    let peak_bytes = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("VmHWM"))
            .unwrap();
        1024 * line
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    let mut ours = Chain::new("cudaconvertscale video-direction=180");
    ours.convert(
        &Frame::noise(&sized("NV12", [64, 64])),
        &sized("NV12", [4, 4]),
    );
    let frame = Frame::noise(&sized("NV12", [4096, 4096]));
    let before = peak_bytes();
    ours.convert(&frame, &sized("NV12", [256, 256]));
    let growth = peak_bytes() - before;
    assert!(growth < frame.info.size() / 4, "{growth} bytes");
});
