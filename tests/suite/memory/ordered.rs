//! From GStreamer 1.24 the converters push CUDA buffers whose kernel is only queued.

use gst::prelude::*;
use gst_video::VideoFormat::Rgba;
use gstnvcodec::testing::driver::gstcuda::{CudaMemory, Gpu, PoolStream};

use super::fixture::{CUDA, GL, PipelineFixture, SYSTEM};
use super::frames::{info, noise, picture, scribble};
use super::host::small_pool;
use crate::case;
use crate::support::contexts::private_context;
use crate::support::{driver, skip};

const NEED_SYNC: u32 = 1 << 22;

/// Swaps the channels and swaps them back, which is exact.
fn there_and_back(after: &str) -> String {
    format!("cudaconvert ! {CUDA},format=BGRA ! queue ! cudaconvert ! {CUDA},format=RGBA ! {after}")
}

case!(every_consumer_sees_finished_pixels, [TestDriver, Gpu], {
    let info = info(Rgba, 320, 180);
    for after in [
        "identity".to_owned(),
        format!("cudadownload ! {SYSTEM}"),
        format!("cudadownload ! {GL} ! gldownload ! {SYSTEM}"),
    ] {
        PipelineFixture::new(
            &format!("cudaupload ! {CUDA} ! {}", there_and_back(&after)),
            &info,
        )
        .check(&info, (0..24).map(|seed| noise(&info, seed)));
    }
});

case!(
    inputs_are_held_until_read_and_no_longer,
    [TestDriver, Gpu],
    {
        // Each of the two buffers is overwritten as soon as it comes back.
        let info = info(Rgba, 256, 144);
        let (fixture, pool) = (
            PipelineFixture::new(&there_and_back("identity"), &info),
            small_pool(&info),
        );
        let mut expected = Vec::new();
        for seed in 0..24 {
            let mut buffer = pool.acquire_buffer(None).unwrap();
            scribble(buffer.make_mut(), seed);
            expected.push(picture(&buffer, &info));
            fixture.push(buffer);
        }
        // Both come back although no frame follows.
        drop([(); 2].map(|()| pool.acquire_buffer(None).unwrap()));
        assert!(
            expected
                .iter()
                .all(|expected| fixture.pull_picture() == *expected)
        );
    }
);

case!(an_unfinished_buffer_says_so, [TestDriver, Gpu], {
    let info = info(Rgba, 64, 48);
    let fixture = PipelineFixture::new(&format!("cudaconvert ! {CUDA},format=BGRA"), &info);
    fixture.push(noise(&info, 1));
    let sample = fixture.pull();
    // SAFETY: the sample keeps the memory alive, and nobody else uses it.
    let flags = unsafe {
        (*sample.buffer().unwrap().peek_memory(0).as_ptr())
            .mini_object
            .flags
    };
    assert_eq!(flags & NEED_SYNC != 0, gst::version().1 >= 24);
});

case!(
    the_null_stream_is_not_polled_for_each_frame,
    [TestDriver],
    {
        if gst::version().1 < 24 {
            skip("memory has no stream before GStreamer 1.24");
        }
        let info = info(Rgba, 64, 48);
        let uploader = PipelineFixture::new(&format!("cudaupload ! {CUDA}"), &info);
        uploader.push(noise(&info, 1));
        let input = uploader.pull().buffer_owned().unwrap();
        let fixture = PipelineFixture::new(&format!("cudaconvert ! {CUDA},format=BGRA"), &info);
        let before = driver::count("calls.cuStreamQuery");
        for _ in 0..8 {
            fixture.push(input.clone());
            fixture.pull();
        }
        assert_eq!(driver::count("calls.cuStreamQuery"), before);
    }
);

case!(a_stopped_converter_leaves_no_handle, [TestDriver], {
    let info = info(Rgba, 64, 48);
    let fixture = PipelineFixture::new(&there_and_back("identity"), &info);
    fixture.check(&info, (0..4).map(|seed| noise(&info, seed)));
    (4..8).for_each(|seed| fixture.push(noise(&info, seed)));
    drop(fixture);
    driver::assert_nothing_lives();
});

case!(a_failure_of_the_last_kernel_is_reported, [TestDriver], {
    let info = info(Rgba, 64, 48);
    let uploader = PipelineFixture::new(&format!("cudaupload ! {CUDA}"), &info);
    uploader.push(noise(&info, 1));
    let fixture = PipelineFixture::new(&format!("cudaconvert ! {CUDA},format=BGRA"), &info);
    let input = uploader.pull().buffer_owned().unwrap();
    driver::keep_failing("cuEventSynchronize", 0, driver::UNLISTED_STATUS);
    let _ = fixture.pad.push(input);
    fixture.pad.push_event(gst::event::Eos::new());
    let errors = fixture.messages(gst::MessageType::Error);
    assert!(
        errors.iter().any(|error| error.contains("4242")),
        "{errors:?}"
    );
});

case!(
    a_stream_that_downstream_offers_is_worked_on,
    [TestDriver, Gpu],
    {
        let info = info(Rgba, 64, 48);
        let context = private_context(0);
        let gpu = Gpu::offered_by(&context).unwrap();
        let Some((theirs, stream)) = PoolStream::for_work(&gpu, None, "reader") else {
            skip("memory has no stream before GStreamer 1.24");
        };
        let fixture = PipelineFixture::prepared(&there_and_back("identity"), &info, |pipeline| {
            pipeline.set_context(&context);
            let pad = pipeline
                .by_name("sink")
                .unwrap()
                .static_pad("sink")
                .unwrap();
            pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, move |_, probe| {
                let gst::QueryViewMut::Allocation(query) = probe.query_mut().unwrap().view_mut()
                else {
                    return gst::PadProbeReturn::Ok;
                };
                let pool = gpu.new_pool();
                let mut config = pool.config();
                config.set_params(query.get_owned().0.as_ref(), 0, 0, 0);
                theirs.configure(&mut config);
                pool.set_config(config).unwrap();
                query.add_allocation_pool(Some(&pool), 0, 0, 0);
                gst::PadProbeReturn::Handled
            });
        });
        fixture.check(&info, (0..4).map(|seed| noise(&info, seed)));
        fixture.push(noise(&info, 4));
        assert!(
            CudaMemory::of(fixture.pull().buffer().unwrap())
                .unwrap()
                .is_ordered_on(&stream)
        );
    }
);
