//! How applications find the encoder: by rank, by GPU, by its other names and through encodebin.

use gst::prelude::*;
use gst_video::VideoFormat;
use gstnvcodec::testing::memory::Gpu;

use super::pictures::{self, assert_shows};
use super::rig::*;
use super::stand_in::{self, events};
use super::stream::FINE;
use crate::case;
use crate::support::{Level, driver, level, run};

const TWO_GPUS: (&str, &str) = ("TEST_CUDA_GPUS", "discrete,discrete");

case!(ranks_first_only_with_a_gpu, [NoGpu, TestDriver, Gpu], {
    let kind = gst::ElementFactoryType::ENCODER | gst::ElementFactoryType::MEDIA_VIDEO;
    let h264 = gst::Caps::new_empty_simple("video/x-h264");
    let factories = gst::ElementFactory::factories_with_type(kind, gst::Rank::MARGINAL);
    let best = factories
        .iter()
        .filter(|factory| factory.can_src_any_caps(&h264))
        .max_by_key(|factory| factory.rank());
    assert_eq!(best.unwrap().name() == "nvh264enc", level() != Level::NoGpu);
});

case!(encodebin_picks_and_drives_it, [TestDriver, Gpu], {
    crate::support::need_elements(&["encodebin"]);
    let outcome = run(
        "videotestsrc num-buffers=6 ! video/x-raw,width=160,height=64 \
         ! encodebin name=bin profile=\"video/x-h264,profile=main|element-properties,gop-size=4\" ! appsink name=sink",
    );
    let bin = outcome.element("bin").downcast::<gst::Bin>().unwrap();
    assert!(
        bin.iterate_all_by_element_factory_name("nvh264enc")
            .next()
            .unwrap()
            .is_some()
    );
    assert_eq!(field(&outcome.samples[0], "profile").unwrap(), "main");
    assert_eq!(idrs(&outcome.samples), [0, 4]);
    // From 1.24, encodebin's videorate repeats the last frame.
    let decoded = super::pictures::decode(&outcome.samples, "video/x-raw").len();
    assert!(
        decoded == outcome.samples.len() && decoded >= 6,
        "{decoded}"
    );
});

case!(
    each_gpu_can_be_chosen_and_no_other_is_touched,
    [TestDriver],
    env = [TWO_GPUS],
    {
        stand_in::set("");
        assert_eq!(
            gst::ElementFactory::find("nvh264device1enc")
                .unwrap()
                .rank(),
            gst::Rank::PRIMARY
        );
        assert!(gst::ElementFactory::find("nvh264device2enc").is_none());
        let cuda_names = gst::ElementFactory::find("nvcudah264device1enc").unwrap();
        assert_eq!(cuda_names.rank(), gst::Rank::NONE);
        let chains = [
            "nvh264device1enc",
            "rsnvh264device1enc",
            "nvcudah264device1enc b-frames=1",
            "nvh264enc cuda-device-id=1",
            "cudaupload cuda-device-id=1 ! nvh264enc",
        ];
        for chain in chains {
            let mut rig = Rig::parse(&format!("{chain} name=encoder {FINE}"), "video/x-h264");
            rig.set_size(SMALL);
            rig.feed(2);
            let samples = rig.finish();
            assert_shows(&samples, 0..2);
            assert_eq!(events("open").last().unwrap()["gpu"], "1", "{chain}");
        }
        assert_eq!(driver::count("work.gpu0"), 0);
    }
);

case!(the_third_dialect_leads_to_the_same_encoder, [TestDriver], {
    stand_in::set("");
    let same = [
        ("", "preset=p4 gop-size=30"),
        (
            "rate-control=0 qp-i=20 qp-p=22 qp-b=24 b-frames=2",
            "preset=p4 gop-size=30 rc-mode=constqp qp-const-i=20 qp-const-p=22 qp-const-b=24 bframes=2",
        ),
        (
            "qp-i=20 bitrate=4000",
            "preset=p4 gop-size=30 rc-mode=vbr qp-const-i=20 bitrate=4000",
        ),
        (
            "rate-control=2 preset=p1 gop-size=9 zero-reorder-delay=true",
            "rc-mode=cbr preset=p1 gop-size=9 zerolatency=true",
        ),
        (
            "min-qp-i=9 min-qp-p=10 min-qp-b=11 max-qp-i=40 max-qp-p=41 max-qp-b=42",
            "preset=p4 gop-size=30 qp-min-i=9 qp-min-p=10 qp-min-b=11 qp-max-i=40 qp-max-p=41 qp-max-b=42",
        ),
    ];
    let configuration = |element: &str, properties: &str| {
        Rig::parse(
            &format!("{element} name=encoder {properties}"),
            "video/x-h264",
        )
        .set_size(SMALL);
        events("initialize").pop().unwrap()
    };
    for (cuda_names, usual) in same {
        let expected = configuration("nvh264enc", usual);
        for element in ["nvcudah264enc", "nvautogpuh264enc"] {
            assert_eq!(
                configuration(element, cuda_names),
                expected,
                "{element} {cuda_names}"
            );
        }
    }
    assert_eq!(stand_in::count("initialize"), 15);
});

case!(every_name_encodes, [NoGpu, TestDriver], {
    for element in [
        "rsnvh264enc",
        "nvcudah264enc",
        "nvautogpuh264enc",
        "rsnvcudah264enc",
    ] {
        let mut rig = Rig::parse(
            &format!("{element} name=encoder bframes=1 {FINE}"),
            "video/x-h264",
        );
        rig.set_size(SMALL);
        rig.feed(3);
        rig.flush();
        rig.feed(5);
        assert_shows(&rig.finish(), 3..8);
    }
});

/// Encodes three I420 frames in CUDA memory, which need converting, with `pool` on offer.
fn warnings_with_pool(backend: &str, gpu: &Gpu, pool: &gst::BufferPool) -> Vec<String> {
    let chain = format!("cudaupload ! nvh264enc name=encoder backend={backend} {FINE}");
    let mut rig = Rig::parse(&chain, "video/x-h264");
    rig.harness.element().unwrap().set_context(&gpu.offer());
    rig.encoder.set_property("extern-cuda-bufferpool", pool);
    rig.set_info(pictures::info(VideoFormat::I420, SMALL.0, SMALL.1));
    rig.feed(3);
    assert_shows(&rig.finish(), 0..3);
    rig.messages(gst::MessageType::Warning)
}

case!(copies_go_into_the_application_s_pool, [TestDriver, Gpu], {
    stand_in::load_unless_real();
    let gpu = Gpu::primary(0).unwrap();
    let picture = pictures::info(VideoFormat::Nv12, SMALL.0, SMALL.1);
    let first_row =
        |buffer: gst::Buffer| buffer.map_readable().unwrap()[..SMALL.0 as usize].to_vec();
    for backend in ["nvenc", "cuda"] {
        // A pool may be for larger frames, and may run out.
        let (pool, frames) = (gpu.new_pool(), pictures::info(VideoFormat::Nv12, 256, 144));
        let mut config = pool.config();
        config.set_params(Some(&frames.to_caps().unwrap()), frames.size() as u32, 0, 1);
        pool.set_config(config).unwrap();
        assert_eq!(warnings_with_pool(backend, &gpu, &pool), [""; 0]);
        let left_behind = first_row(pool.acquire_buffer(None).unwrap());
        assert!((0..3).any(|number| first_row(pictures::frame(&picture, number)) == left_behind));
        pool.set_active(false).unwrap();
    }
    let warnings = warnings_with_pool("cuda", &gpu, &gst::BufferPool::new());
    assert!(
        warnings[0].contains("extern-cuda-bufferpool"),
        "{warnings:?}"
    );
});
