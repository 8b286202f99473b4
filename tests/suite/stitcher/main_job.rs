//! Decoding, stitching and encoding in one pipeline, the same with and without a GPU.

use std::path::{Path, PathBuf};

use gst::prelude::*;

use super::{GREEN, Picture, RED, assert_colours, counted, project, source};
use crate::case;
use crate::support::{
    Level, active_backend, data, driver, level, need_elements, psnr, run, scratch,
};

const FRAMES: u32 = 6;

fn record(source: &str, name: &str) -> PathBuf {
    let path = scratch(name);
    run(&format!(
        "{source} ! nvh264enc bitrate=60000 ! h264parse ! mp4mux ! filesink location={}",
        path.display()
    ));
    path
}

/// Runs the job, checks where its frames went, and gives the last picture of its video.
fn main_job(project: &Path, width: u32, cameras: [PathBuf; 2]) -> Picture {
    let (video, [front, back]) = (
        scratch("out.mp4"),
        cameras.each_ref().map(|path| path.display()),
    );
    let outcome = run(&format!(
        "videostitcher name=st pts={} width={width} height={} ! nvh264enc name=encoder ! h264parse ! mp4mux ! filesink location={} \
         filesrc location={front} ! qtdemux ! h264parse ! nvh264dec name=front ! queue ! st. \
         filesrc location={back} ! qtdemux ! h264parse ! nvh264dec name=back ! queue ! st.",
        project.display(),
        width / 2,
        video.display()
    ));
    let elements = ["front", "back", "st", "encoder"].map(|name| outcome.element(name));
    println!("backends: {:?}", elements.each_ref().map(active_backend));
    if level() == Level::Gpu {
        assert_eq!(
            elements.each_ref().map(active_backend)[..3],
            ["nvdec", "nvdec", "cuda"]
        );
    }
    if level() != Level::NoGpu {
        for element in &elements[..3] {
            let stats = element.property::<gst::Structure>("stats");
            assert_eq!(stats.get("memory-out"), Ok("cuda"), "{stats}");
            assert_eq!(counted(element, &["device-to-host"]), 0, "{stats}");
        }
        assert_eq!(counted(&elements[2], &["host-to-device"]), 0);
        let contexts = elements.each_ref().map(cuda_context);
        assert!(
            contexts[0].is_some() && contexts.iter().all(|context| *context == contexts[0]),
            "{contexts:?}"
        );
    }
    if level() == Level::TestDriver {
        assert_eq!(driver::count("live.contexts"), 1);
    }
    drop(outcome);
    let decoded = run(&format!(
        "filesrc location={} ! qtdemux ! h264parse ! nvh264dec ! video/x-raw ! appsink name=sink",
        video.display()
    ));
    assert_eq!(decoded.samples.len(), FRAMES as usize);
    let picture = Picture::of(decoded.samples.last().unwrap());
    assert_eq!(
        (picture.size(), picture.info.fps()),
        ((width, width / 2), 30.into())
    );
    picture
}

/// The `GstCudaContext` that an element gives to a neighbour that asks.
fn cuda_context(element: &gst::Element) -> Option<gst::Object> {
    let mut query = gst::query::Context::new("gst.cuda.context");
    element.src_pads()[0].query(&mut query);
    query.context()?.structure().get("gst.cuda.context").ok()
}

case!(the_main_job_runs, [NoGpu, TestDriver, Gpu], {
    let caps = "format=NV12,width=192,height=192,framerate=30/1";
    let cameras = [(RED, "front.mp4"), (GREEN, "back.mp4")]
        .map(|(colour, name)| record(&source(FRAMES, colour, caps), name));
    let picture = main_job(&project("rig.pto", &[0, 180]), 320, cameras);
    let [front, back] = [0, 180].map(|yaw| picture.towards(yaw));
    match level() {
        Level::NoGpu => assert_colours([front, back], [RED, GREEN]),
        // The stand-in for NVDEC decodes no pictures.
        Level::TestDriver => {}
        // Multiband blending mixes some of each flat colour into the other.
        Level::Gpu => assert!(
            front[0] > 150 && front[1] < 80 && back[0] < 80 && back[1] > 150,
            "{front:?} {back:?}"
        ),
    }
});

case!(
    the_main_job_on_real_cameras_looks_like_hugins_render,
    [NoGpu, Gpu],
    timeout = 300,
    {
        need_elements(&["jpegdec", "imagefreeze"]);
        let folder = data("rigs/gopro-fusion");
        let (width, camera_size) = if level() == Level::Gpu {
            (3840, "")
        } else {
            (640, ",width=338,height=328")
        };
        let still = |name: &str, caps: &str| {
            let path = folder.join(name);
            format!(
                "filesrc location={} ! jpegdec ! videoconvertscale method=bilinear2 ! video/x-raw,format=NV12,colorimetry=bt709,pixel-aspect-ratio=1/1{caps}",
                path.display()
            )
        };
        let cameras = [
            ("GPFR7152_img1.jpg", "front.mp4"),
            ("GPBK7152_img1.jpg", "back.mp4"),
        ]
        .map(|(image, name)| {
            record(
                &format!(
                    "{} ! imagefreeze num-buffers={FRAMES} ! video/x-raw,framerate=30/1",
                    still(image, camera_size)
                ),
                name,
            )
        });
        let ours = main_job(&folder.join("made.pto"), width, cameras);
        let hugins = Picture::of(
            &run(&(still("preview-nona-enblend.jpg", "") + " ! appsink name=sink")).samples[0],
        );
        let (ours, hugins) = (thumbnail(&ours), thumbnail(&hugins));
        let psnr = psnr(ours.iter().zip(&hugins).map(|(a, b)| a - b));
        println!("{psnr:.1} dB against nona and enblend");
        assert!(psnr > 30.0, "{psnr} dB");
    }
);

/// The mean colours of 64 x 32 blocks.
fn thumbnail(picture: &Picture) -> Vec<f64> {
    let (width, height) = picture.size();
    let mut sums = vec![0.0; 64 * 32 * 3];
    for (index, pixel) in (0..).zip(picture.pixels.chunks(4)) {
        let block = (index / width * 32 / height * 64 + index % width * 64 / width) as usize;
        (0..3).for_each(|channel| sums[3 * block + channel] += f64::from(pixel[channel]));
    }
    sums.iter()
        .map(|sum| sum * 64.0 * 32.0 / f64::from(width * height))
        .collect()
}
