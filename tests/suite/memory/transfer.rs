//! `cudaupload` and `cudadownload` as elements: formats, metadata, negotiation and events.

use gst::prelude::*;
use gst_video::VideoFormat::{self, Nv12, Rgba};
use gstnvcodec::testing::memory::{FORMATS, MemoryKind};

use super::fixture::{CUDA, PipelineFixture, round_trip};
use super::frames::{info, noise, padded_noise, picture};
use crate::case;
use crate::support::{driver, need_elements, run};

case!(
    every_format_survives_at_any_size_and_stride,
    [TestDriver, Gpu],
    {
        let formats: Vec<VideoFormat> = FORMATS
            .iter()
            .copied()
            .filter(|&format| MemoryKind::Cuda.holds(format))
            .collect();
        assert!(formats.len() >= 28);
        let fixture = PipelineFixture::new(&round_trip(), &info(Nv12, 16, 16));
        for format in formats {
            for (width, height) in [(64, 48), (1, 1), (333, 77), (512, 3)] {
                let info = info(format, width, height);
                fixture.set_info(&info);
                fixture.check(
                    &info,
                    [noise(&info, 1), padded_noise(&info, 2), noise(&info, 3)],
                );
            }
        }
        assert!(fixture.count_copy("down", "device-to-host") > 0);
    }
);

case!(
    timestamps_flags_and_metas_are_kept,
    [NoGpu, TestDriver, Gpu],
    {
        let info = info(Nv12, 64, 48);
        let fixture = PipelineFixture::new("cudaupload ! cudadownload ! video/x-raw", &info);
        let mut buffer = noise(&info, 5);
        let edit = buffer.make_mut();
        edit.set_duration(gst::ClockTime::from_mseconds(33));
        edit.set_offset(9);
        edit.set_flags(gst::BufferFlags::MARKER | gst::BufferFlags::GAP);
        gst_video::VideoCaptionMeta::add(edit, gst_video::VideoCaptionType::Cea708Raw, &[1, 2, 3]);
        gst_video::VideoRegionOfInterestMeta::add(edit, "face", (1, 2, 3, 4));
        gst::ReferenceTimestampMeta::add(
            edit,
            &gst::Caps::new_empty_simple("timestamp/x-ntp"),
            gst::ClockTime::SECOND,
            None,
        );
        fixture.push(buffer);
        let sample = fixture.pull();
        let out = sample.buffer().unwrap();
        assert_eq!(
            (out.pts(), out.duration(), out.offset()),
            (Some(200.mseconds()), Some(33.mseconds()), 9)
        );
        assert!(
            out.flags()
                .contains(gst::BufferFlags::MARKER | gst::BufferFlags::GAP)
        );
        assert_eq!(
            out.meta::<gst_video::VideoCaptionMeta>().unwrap().data(),
            [1, 2, 3]
        );
        assert_eq!(
            out.meta::<gst_video::VideoRegionOfInterestMeta>()
                .unwrap()
                .rect(),
            (1, 2, 3, 4)
        );
        assert_eq!(
            out.meta::<gst::ReferenceTimestampMeta>()
                .unwrap()
                .timestamp(),
            gst::ClockTime::SECOND
        );
        assert!(out.iter_meta::<gst_video::VideoMeta>().count() <= 1);
    }
);

case!(
    system_memory_passes_through_untouched,
    [NoGpu, TestDriver, Gpu],
    {
        let info = info(Rgba, 32, 32);
        let fixture = PipelineFixture::new("cudaupload ! video/x-raw ! cudadownload", &info);
        let buffer = noise(&info, 1);
        fixture.push(buffer.clone());
        assert_eq!(
            fixture.pull().buffer().unwrap().peek_memory(0).as_ptr(),
            buffer.peek_memory(0).as_ptr()
        );
    }
);

case!(
    neighbours_choose_cuda_memory_and_others_get_system_memory,
    [TestDriver, Gpu],
    {
        let outcome = run(
            "videotestsrc num-buffers=3 ! cudaupload name=a ! cudadownload name=b ! cudaupload name=c ! cudadownload name=d ! appsink name=sink",
        );
        let output = |name| {
            MemoryKind::of_caps(
                &outcome
                    .element(name)
                    .static_pad("src")
                    .unwrap()
                    .current_caps()
                    .unwrap(),
            )
        };
        assert_eq!(
            ["a", "b", "c", "d"].map(output),
            [
                MemoryKind::Cuda,
                MemoryKind::Cuda,
                MemoryKind::Cuda,
                MemoryKind::System
            ]
        );
        assert_eq!(outcome.samples.len(), 3);
        assert!(outcome.samples.iter().all(|sample| MemoryKind::of_buffer(sample.buffer().unwrap()) == MemoryKind::System));
        let stats = outcome.element("c").property::<gst::Structure>("stats");
        assert_eq!(stats.get::<u64>("device-to-device-bytes"), Ok(0));
    }
);

case!(
    cuda_output_reads_right_through_libgstcuda,
    [TestDriver, Gpu],
    {
        let info = info(VideoFormat::I420, 333, 77);
        PipelineFixture::new(&format!("cudaupload ! {CUDA}"), &info)
            .check(&info, (0..8).map(|seed| noise(&info, seed)));
    }
);

case!(
    a_slow_consumer_and_size_changes_lose_nothing,
    [TestDriver, Gpu],
    {
        let sizes = [
            info(Nv12, 640, 360),
            info(Rgba, 97, 55),
            info(Nv12, 1280, 720),
        ];
        let fixture = PipelineFixture::new(
            &format!("{} ! identity sleep-time=1000", round_trip()),
            &sizes[0],
        );
        let mut expected = Vec::new();
        for (seed, info) in (0..60).map(|seed| (seed, &sizes[seed as usize / 10 % 3])) {
            fixture.set_info(info);
            let buffer = noise(info, seed);
            expected.push(md5::compute(picture(&buffer, info)));
            fixture.push(buffer);
        }
        fixture.pad.push_event(gst::event::Eos::new());
        assert_eq!(
            (0..60)
                .map(|_| md5::compute(fixture.pull_picture()))
                .collect::<Vec<_>>(),
            expected
        );
        assert!(fixture.sink.pull_sample().is_err());
    }
);

case!(a_flush_drops_the_frames_in_flight, [TestDriver, Gpu], {
    let info = info(Nv12, 320, 240);
    let fixture = PipelineFixture::new(&round_trip(), &info);
    fixture.sink.set_max_buffers(1);
    (0..3).for_each(|seed| fixture.push(noise(&info, seed)));
    fixture.pad.push_event(gst::event::FlushStart::new());
    fixture.pad.push_event(gst::event::FlushStop::new(true));
    fixture.sink.set_max_buffers(0);
    fixture.begin_segment();
    fixture.check(&info, (10..14).map(|seed| noise(&info, seed)));
});

case!(a_short_buffer_is_an_error, [TestDriver, Gpu], {
    let info = info(Nv12, 320, 240);
    let fixture = PipelineFixture::new(&round_trip(), &info);
    assert_eq!(
        fixture.pad.push(gst::Buffer::with_size(1000).unwrap()),
        Err(gst::FlowError::Error)
    );
    let errors = fixture.messages(gst::MessageType::Error);
    assert!(
        errors[0].contains("320x240") && errors[0].contains("1000 bytes"),
        "{errors:?}"
    );
});

case!(a_stopped_pipeline_leaves_no_handle, [TestDriver], {
    let info = info(Nv12, 1280, 720);
    let fixture = PipelineFixture::new(&round_trip(), &info);
    fixture.check(&info, (0..8).map(|seed| noise(&info, seed)));
    assert!(!driver::report().group("live").is_empty());
    drop(fixture);
    driver::assert_nothing_lives();
});

case!(
    a_converter_on_the_cpu_gets_system_memory,
    [TestDriver, Gpu],
    {
        need_elements(&["x264enc", "glupload"]);
        for producer in [
            "cudaupload",
            "glupload ! video/x-raw(memory:GLMemory) ! cudaupload",
            "cudaupload ! video/x-raw(memory:CUDAMemory) ! cudadownload",
            "cudaupload ! video/x-raw(memory:CUDAMemory) ! cudaconvertscale",
            "x264enc ! h264parse ! nvh264dec",
        ] {
            let outcome = run(&format!(
                "videotestsrc num-buffers=3 ! video/x-raw,format=I420 ! {producer} ! videoconvert ! appsink name=sink"
            ));
            assert_eq!(
                MemoryKind::of_buffer(outcome.samples[2].buffer().unwrap()),
                MemoryKind::System,
                "{producer}"
            );
        }
    }
);
