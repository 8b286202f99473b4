//! The whole job on real cameras: two fisheye recordings are decoded, stitched, encoded and muxed.

use std::path::PathBuf;

use gst::prelude::*;
use gstnvcodec::testing::trace::CopyRoute;

use crate::harness::{
    Measurement, Stopwatch, cache, check_elements, context, data, launch, wait_for,
};

const FRAMES: u64 = 1200;

/// What reads each recording.
#[derive(Clone, Copy)]
pub enum Front {
    /// A demuxer, a parser and the decoder by name.
    Explicit,
    /// `uridecodebin`, as an application has it.
    Uridecodebin,
}

/// A frame of a GoPro Fusion's camera as forty seconds of video, at the camera's own bitrate. Made on first use.
fn recording(still: &str) -> PathBuf {
    let path = cache().join(still).with_extension("mp4");
    if !path.exists() {
        let partial = path.with_extension("part");
        let pipeline = launch(&format!(
            "filesrc location=\"{}\" ! jpegdec ! videoconvert ! video/x-raw,format=NV12,colorimetry=bt709 \
             ! imagefreeze num-buffers={FRAMES} ! video/x-raw,framerate=30/1 \
             ! nvh264enc bitrate=45000 gop-size=30 ! h264parse ! mp4mux ! filesink location=\"{}\"",
            data("rigs/gopro-fusion").join(still).display(),
            partial.display()
        ));
        pipeline.set_state(gst::State::Playing).ok();
        wait_for(&pipeline, gst::MessageType::Eos);
        pipeline.set_state(gst::State::Null).unwrap();
        std::fs::rename(partial, &path).unwrap();
    }
    path
}

/// Fails if any raw frame crosses the bus.
pub fn throughput(front: Front) -> Measurement {
    context();
    let mut description = format!(
        "videostitcher name=st pts=\"{}\" width=3840 height=1920 ! nvh264enc name=encoder ! h264parse ! mp4mux ! filesink location=\"{}\"",
        data("rigs/gopro-fusion/made.pto").display(),
        cache().join("main-job.mp4").display()
    );
    for (pad, still) in ["GPFR7152_img1.jpg", "GPBK7152_img1.jpg"]
        .into_iter()
        .enumerate()
    {
        let path = recording(still);
        let source = match front {
            Front::Explicit => format!(
                "filesrc location=\"{}\" ! qtdemux ! h264parse ! nvh264dec ! queue",
                path.display()
            ),
            Front::Uridecodebin => format!(
                "uridecodebin uri={}",
                glib::filename_to_uri(&path, None).unwrap()
            ),
        };
        description += &format!(" {source} ! st.sink_{pad}");
    }
    let pipeline = launch(&description);
    // A failure arrives on the bus, with its reason.
    pipeline.set_state(gst::State::Paused).ok();
    wait_for(&pipeline, gst::MessageType::AsyncDone);
    let count = |element: &gst::Element, name: &str| {
        element
            .property::<gst::Structure>("stats")
            .get::<u64>(name)
            .unwrap()
    };
    let encoder = pipeline.by_name("encoder").unwrap();
    let (prerolled, stopwatch) = (count(&encoder, "frames"), Stopwatch::start());
    pipeline.set_state(gst::State::Playing).ok();
    wait_for(&pipeline, gst::MessageType::Eos);
    let measurement = stopwatch.frames(FRAMES - prerolled);

    check_elements(&pipeline);
    assert_eq!(count(&encoder, "frames"), FRAMES);
    let elements = pipeline.iterate_recurse().into_iter().flatten();
    let ours: Vec<_> = elements
        .filter(|element| element.has_property("active-backend"))
        .collect();
    assert_eq!(ours.len(), 4, "two decoders, the stitcher and the encoder");
    for element in &ours {
        let stats: gst::Structure = element.property("stats");
        // The encoder downloads only its bitstream.
        let is_raw = element != &encoder;
        let sent = count(element, CopyRoute::HostToDevicePinned.name())
            + count(element, CopyRoute::HostToDeviceStaged.name());
        let fetched = count(element, CopyRoute::DeviceToHostPinned.name())
            + count(element, CopyRoute::DeviceToHostStaged.name());
        assert!(
            sent == 0 && (fetched == 0 || !is_raw),
            "raw frames crossed the bus: {stats}"
        );
    }
    pipeline.set_state(gst::State::Null).unwrap();
    measurement
}
