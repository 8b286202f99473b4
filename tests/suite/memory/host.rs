//! System memory: the pinned pool, registration, staging, and doing without them.

use gst::prelude::*;
use gst_video::VideoFormat::{Nv12, Uyvy};
use gst_video::VideoInfo;

use super::fixture::{CUDA, PipelineFixture, round_trip};
use super::frames::{info, noise, padded_noise, picture, scribble};
use crate::case;
use crate::support::{driver, offer_pool};

const PINNED: &str = "host-to-device-pinned";
const STAGED: &str = "host-to-device-staged";

pub fn small_pool(info: &VideoInfo) -> gst::BufferPool {
    let pool = gst_video::VideoBufferPool::new();
    let mut config = pool.config();
    config.set_params(Some(&info.to_caps().unwrap()), info.size() as u32, 2, 2);
    pool.set_config(config).unwrap();
    pool.set_active(true).unwrap();
    pool.upcast()
}

/// Sends `count` different frames through buffers of `pool`.
fn cycle(fixture: &PipelineFixture, pool: &gst::BufferPool, info: &VideoInfo, count: u64) {
    let frame = |seed| {
        let mut buffer = pool.acquire_buffer(None).unwrap();
        scribble(buffer.make_mut(), seed);
        buffer
    };
    fixture.check(info, (0..count).map(frame));
}

case!(
    the_offered_pool_is_pinned_and_page_aligned,
    [TestDriver, Gpu],
    {
        let info = info(Uyvy, 640, 480);
        let fixture = PipelineFixture::new(&round_trip(), &info);
        let pool = fixture.offered_pool(&info);
        let address = pool
            .acquire_buffer(None)
            .unwrap()
            .map_readable()
            .unwrap()
            .as_ptr()
            .addr();
        assert_eq!(address % 4096, 0);
        cycle(&fixture, &pool, &info, 10);
        let bytes = 10 * info.size() as u64;
        assert_eq!(
            [
                fixture.count_copy("up", PINNED),
                fixture.count_copy("up", STAGED)
            ],
            [bytes, 0]
        );
        assert_eq!(fixture.count_copy("down", "device-to-host-pinned"), bytes);
    }
);

case!(
    a_small_foreign_pool_is_registered_and_its_buffers_come_back,
    [TestDriver, Gpu],
    {
        let info = info(Uyvy, 640, 480);
        let fixture = PipelineFixture::new(&round_trip(), &info);
        cycle(&fixture, &small_pool(&info), &info, 12);
        assert!(fixture.count_copy("up", STAGED) <= 2 * info.size() as u64);
        assert!(fixture.count_copy("up", PINNED) >= 10 * info.size() as u64);
    }
);

// Each new pool reuses the addresses that the previous one freed, so a stale registration would show.
case!(registrations_end_with_their_memory, [TestDriver, Gpu], {
    let info = info(Nv12, 1280, 720);
    let fixture = PipelineFixture::new(&round_trip(), &info);
    for _ in 0..4 {
        let pool = small_pool(&info);
        cycle(&fixture, &pool, &info, 5);
        pool.set_active(false).unwrap();
    }
    assert!(fixture.count_copy("up", PINNED) >= 12 * info.size() as u64);
});

case!(
    fresh_buffers_are_staged_and_let_go_at_once,
    [TestDriver, Gpu],
    {
        let info = info(Nv12, 1920, 1080);
        let fixture = PipelineFixture::new(&round_trip(), &info);
        let buffer = noise(&info, 1);
        fixture.push(buffer.clone());
        assert!(buffer.is_writable());
        assert!(fixture.pull_picture() == picture(&buffer, &info));
        fixture.check(&info, (2..7).map(|seed| padded_noise(&info, seed)));
        assert_eq!(
            [
                fixture.count_copy("up", PINNED),
                fixture.count_copy("up", STAGED)
            ],
            [0, 6 * info.size() as u64]
        );
    }
);

case!(planes_in_separate_memories_arrive, [TestDriver, Gpu], {
    let info = info(Nv12, 320, 240);
    let whole = noise(&info, 1);
    let bytes = whole.map_readable().unwrap();
    let mut split = gst::Buffer::new();
    for part in [&bytes[..info.offset()[1]], &bytes[info.offset()[1]..]] {
        split
            .make_mut()
            .append_memory(gst::Memory::from_slice(part.to_vec()));
    }
    let mut described = split.copy();
    gst_video::VideoMeta::add(
        described.make_mut(),
        gst_video::VideoFrameFlags::empty(),
        Nv12,
        320,
        240,
    )
    .unwrap();
    PipelineFixture::new(&round_trip(), &info).check(
        &info,
        [&described, &described, &described, &split, &split].map(|buffer| buffer.copy()),
    );
});

case!(memory_that_the_driver_refuses_is_staged, [TestDriver], {
    driver::keep_failing("cuMemHostRegister", 0, 1);
    let info = info(Uyvy, 640, 480);
    let fixture = PipelineFixture::new(&round_trip(), &info);
    cycle(&fixture, &small_pool(&info), &info, 12);
    assert_eq!(fixture.count_copy("up", PINNED), 0);
    assert!(driver::count("calls.cuMemHostRegister") <= 2);
    assert_eq!(driver::count("bytes.pageable"), 0);
});

case!(
    without_pinned_memory_frames_arrive_with_one_warning_each,
    [TestDriver, Gpu],
    env = [("GST_NVCODEC_MAX_PINNED_MB", "0")],
    {
        let info = info(Nv12, 640, 480);
        let fixture = PipelineFixture::new(&round_trip(), &info);
        cycle(&fixture, &fixture.offered_pool(&info), &info, 8);
        let warnings = fixture.messages(gst::MessageType::Warning);
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(
            warnings
                .iter()
                .all(|text| text.contains("GST_NVCODEC_MAX_PINNED_MB"))
        );
    }
);

case!(
    a_sink_with_an_allocator_of_its_own_gets_its_memory,
    [TestDriver, Gpu],
    {
        // Another element's pinned pool stands for the pool of a display sink.
        let info = info(Nv12, 320, 240);
        let owner = PipelineFixture::new(&format!("cudaupload ! {CUDA}"), &info);
        let pool = owner.offered_pool(&info);
        pool.set_active(false).unwrap();
        let fixture = PipelineFixture::prepared(&round_trip(), &info, |pipeline| {
            let pad = pipeline
                .by_name("sink")
                .unwrap()
                .static_pad("sink")
                .unwrap();
            offer_pool(&pad, &pool, 1);
        });
        fixture.push(noise(&info, 1));
        let sample = fixture.pull();
        assert!(picture(sample.buffer().unwrap(), &info) == picture(&noise(&info, 1), &info));
        let at_once =
            gst::BufferPoolAcquireParams::with_flags(gst::BufferPoolAcquireFlags::DONTWAIT);
        assert_eq!(
            pool.acquire_buffer(Some(&at_once)).err(),
            Some(gst::FlowError::Eos),
            "the pool's one buffer is the frame"
        );
    }
);

case!(
    the_planes_of_nv12_cross_the_bus_in_one_copy,
    [TestDriver],
    {
        let info = info(Nv12, 640, 480);
        let fixture = PipelineFixture::new(&round_trip(), &info);
        cycle(&fixture, &fixture.offered_pool(&info), &info, 5);
        assert_eq!(driver::count("calls.cuMemcpy2DAsync"), 2 * 5);
    }
);
