//! Each working element gives the same bytes whatever kinds of memory are around it, with a slow
//! consumer and a change of size. The decoder has cases of its own.

use gst::prelude::*;
use gst_video::VideoFormat::{Nv12, Uyvy};
use gst_video::VideoInfo;

use super::fixture::{CUDA, GL, PipelineFixture, SYSTEM};
use super::frames::{info, noise, picture, scribble, timed_noise};
use super::gl::INTEROP;
use crate::case;
use crate::support::need_elements;

const SLOW: &str = "identity sleep-time=1000";
const FRAMES: u64 = 12;

/// What turns system memory into each kind, and each kind back.
fn adapters() -> [(String, String); 3] {
    need_elements(&["glupload"]);
    [
        ("identity".into(), format!("{SYSTEM} ! identity")),
        (format!("glupload ! {GL}"), format!("{GL} ! gldownload")),
        (
            format!("cudaupload ! {CUDA}"),
            format!("{CUDA} ! cudadownload"),
        ),
    ]
}

/// A hash of each buffer that comes out.
fn outputs(chain: &str) -> Vec<md5::Digest> {
    let sizes = [info(Nv12, 176, 96), info(Nv12, 256, 144)];
    let fixture = PipelineFixture::new(&format!("{chain} ! {SLOW}"), &sizes[0]);
    for seed in 0..FRAMES {
        let info = &sizes[(2 * seed / FRAMES) as usize];
        fixture.set_info(info);
        fixture.push(timed_noise(info, seed));
    }
    fixture.pad.push_event(gst::event::Eos::new());
    let hash = |sample: gst::Sample| {
        let (buffer, caps) = (sample.buffer().unwrap(), sample.caps().unwrap());
        match caps.structure(0).unwrap().has_name("video/x-raw") {
            true => md5::compute(picture(buffer, &VideoInfo::from_caps(caps).unwrap())),
            false => md5::compute(&*buffer.map_readable().unwrap()),
        }
    };
    (0..FRAMES).map(|_| hash(fixture.pull())).collect()
}

fn assert_all_alike(chains: impl IntoIterator<Item = String>) {
    let mut reference = None;
    for chain in chains {
        let hashes = outputs(&chain);
        assert!(
            hashes.windows(2).all(|pair| pair[0] != pair[1]),
            "frames repeat: {chain}"
        );
        assert_eq!(
            &hashes,
            reference.get_or_insert_with(|| hashes.clone()),
            "{chain}"
        );
    }
}

fn every_pairing(element: &str, result: &str) -> Vec<String> {
    let around = |(before, _): &(String, String)| {
        adapters().map(|(_, after)| format!("{before} ! {element} ! {after} ! {SYSTEM},{result}"))
    };
    adapters().iter().flat_map(around).collect()
}

case!(the_converter, [TestDriver, Gpu], env = [INTEROP], {
    assert_all_alike(every_pairing(
        "cudaconvertscale",
        "format=RGBA,width=128,height=72",
    ));
});

case!(the_stitcher, [TestDriver, Gpu], env = [INTEROP], {
    // A queue gives the aggregator's request pad an unlinked pad in front of it.
    assert_all_alike(every_pairing(
        "queue ! videostitcher layout=grid width=128 height=72",
        "format=NV12",
    ));
});

case!(the_encoder, [TestDriver, Gpu], env = [INTEROP], {
    assert_all_alike(
        adapters().map(|(before, _)| format!("{before} ! nvh264enc backend=cuda qp-const=30")),
    );
});

case!(
    an_integrated_gpu_reads_pinned_buffers_in_place,
    [TestDriver, Gpu],
    env = [("GST_NVCODEC_INTEGRATED", "on")],
    {
        let info = info(Uyvy, 640, 360);
        let chain = format!("cudaconvert name=convert ! {SYSTEM},format=RGBA");
        let (pinned, pageable) = (
            PipelineFixture::new(&chain, &info),
            PipelineFixture::new(&chain, &info),
        );
        let pool = pinned.offered_pool(&info);
        for seed in 0..8 {
            let mut buffer = pool.acquire_buffer(None).unwrap();
            scribble(buffer.make_mut(), seed);
            pinned.push(buffer);
            pageable.push(noise(&info, seed));
        }
        for _ in 0..8 {
            assert!(pinned.pull_picture() == pageable.pull_picture());
        }
        assert_eq!(pinned.count_copy("convert", "host-to-device"), 0);
        assert_eq!(
            pageable.count_copy("convert", "host-to-device"),
            8 * info.size() as u64
        );
    }
);
