//! The NVDEC backend: one stream on several engines, and every kind of output memory.

use gst::prelude::*;
use gstnvcodec::testing::memory::Gpu;

use super::clip::{Clip, DecoderFixture, Frame, play};
use super::decoder_of;
use crate::case;
use crate::support::{self, CUDA, Level, active_backend, driver, level, offer_pool};

/// A stream with B-frames and a crop, and the pictures that this level's NVDEC makes of it.
pub fn clip(width: u32, height: u32, frames: usize, options: &str) -> Clip {
    let options = format!("bframes=2:b-pyramid=none:{options}");
    as_decoded_here(Clip::new(width, height, frames, &options))
}

/// Under the test driver, the stream with the stand-in's patterns for its pictures.
pub fn as_decoded_here(mut clip: Clip) -> Clip {
    if level() == Level::TestDriver {
        let (width, height) = size_of(&clip);
        let mut units = clip.units.clone();
        units.sort_by_key(|unit| unit.pts());
        let paint = |unit: &gst::Buffer| {
            painted(
                test_nvdec::seed(&unit.map_readable().unwrap()),
                width,
                height,
            )
        };
        clip.digests = units.iter().map(paint).collect();
    }
    clip
}

pub fn size_of(clip: &Clip) -> (u32, u32) {
    let side = |name| clip.caps.structure(0).unwrap().get::<i32>(name).unwrap() as u32;
    (side("width"), side("height"))
}

pub fn painted(seed: u8, width: u32, height: u32) -> md5::Digest {
    let (width, height) = (width as usize, height as usize);
    let planes = [
        (0, 0..width, 1, height),
        (1, 0..width, 2, height.div_ceil(2)),
        (1, 1..width + 1, 2, height.div_ceil(2)),
    ];
    let bytes = planes.into_iter().flat_map(|(plane, columns, step, rows)| {
        (0..rows).flat_map(move |row| {
            columns
                .clone()
                .step_by(step)
                .map(move |column| test_nvdec::pattern(seed, plane, column, row))
        })
    });
    md5::compute(Vec::from_iter(bytes))
}

/// Large enough that a real engine is slower than the check of its output.
fn engine_bound_clip(frames: usize, options: &str) -> Clip {
    match level() {
        Level::Gpu => clip(1920, 1080, frames, options),
        _ => clip(66, 34, frames, options),
    }
}

/// Decodes a file as fast as possible, checks every frame afterwards, and gives the decoder with the number of
/// times that it copied a frame on average.
fn decode_file(clip: &Clip, times: usize, properties: &str) -> (gst::Element, f64) {
    let source = format!(
        "{} ! nvh264dec name=decoder {properties} ! video/x-raw(memory:CUDAMemory)",
        clip.file(times)
    );
    let frames = clip.digests.len() * times;
    let outcome = support::run(&format!("{source} ! appsink name=sink"));
    assert_eq!(outcome.samples.len(), frames);
    let check = |(index, sample): (usize, &gst::Sample)| {
        let frame = Frame::of(sample);
        assert_eq!(
            (frame.index(), frame.digest),
            (index, clip.digests[index % clip.digests.len()])
        );
    };
    let samples = Vec::from_iter(outcome.samples.iter().enumerate());
    std::thread::scope(|scope| {
        for part in samples.chunks(samples.len().div_ceil(8)) {
            scope.spawn(|| part.iter().copied().for_each(check));
        }
    });
    let decoder = outcome.element("decoder");
    let picture = Frame::of(&outcome.samples[0]).info.size();
    let copies = copied_bytes(&decoder) as f64 / (frames * picture) as f64;
    (decoder, copies)
}

fn decoders_used(clip: &Clip, times: usize, properties: &str) -> u32 {
    let (decoder, copies) = decode_file(clip, times, properties);
    // Only the frames that come before the first negotiation wait in a buffer of the decoder's own.
    assert!(copies < 1.5);
    engines(&decoder)
}

pub fn copied_bytes(decoder: &gst::Element) -> usize {
    let stats = decoder.property::<gst::Structure>("stats");
    stats.get::<u64>("device-to-device-bytes").unwrap() as usize
}

pub fn engines(decoder: &gst::Element) -> u32 {
    assert_eq!(active_backend(decoder), "nvdec");
    decoder
        .property::<gst::Structure>("stats")
        .get("engines")
        .unwrap()
}

case!(
    several_engines_give_the_same_frames_and_times,
    [TestDriver, Gpu],
    {
        // Only the first IDR picture has parameter sets.
        let mut clip = engine_bound_clip(60, "keyint=20");
        for unit in &mut clip.units[1..] {
            let bytes = unit.map_readable().unwrap().to_vec();
            if let Some(slice) = bytes.windows(4).position(|bytes| bytes == [0, 0, 1, 0x65]) {
                *unit = gst::Buffer::from_slice(bytes[slice..].to_vec());
            }
        }
        assert!(decoders_used(&clip, 8, "") > 1);
        assert_eq!(decoders_used(&clip, 5, "max-engines=2"), 2);
    }
);

case!(long_gops_wait_in_few_allocations, [TestDriver, Gpu], {
    let clip = engine_bound_clip(100, "keyint=100");
    let (decoder, _) = decode_file(&clip, 5, "eager-engines=true");
    assert!(engines(&decoder) > 1);
    if level() == Level::TestDriver {
        let allocations = || {
            let report = driver::report();
            report.count("calls.cuMemAlloc") + report.count("calls.cuMemAllocPitch")
        };
        let before = allocations();
        // The other engines finish their GOPs while the first frames are held up.
        let outcome = support::run(&format!(
            "{} ! nvh264dec name=decoder eager-engines=true ! {CUDA} ! identity sleep-time=2000 ! fakesink",
            clip.file(5)
        ));
        assert!(engines(&outcome.element("decoder")) > 1);
        let allocations = allocations() - before;
        assert!(allocations < 100, "{allocations} allocations");
    }
});

case!(limits_keep_a_stream_on_one_engine, [TestDriver], {
    let closed = engine_bound_clip(20, "keyint=20");
    assert_eq!(decoders_used(&closed, 10, "max-engines=1"), 1);
    assert_eq!(decoders_used(&closed, 10, "max-gpu-memory=1000000"), 1);
});

case!(
    a_gpu_without_room_for_more_sessions_still_decodes,
    [TestDriver],
    env = [(test_nvdec::MAX_SESSIONS, "1")],
    {
        decoders_used(&engine_bound_clip(20, "keyint=20"), 15, "");
    }
);

case!(
    engines_that_run_ahead_leave_a_small_pool_alone,
    [TestDriver],
    {
        let clip = engine_bound_clip(20, "keyint=20");
        let source = clip.file(20);
        let pipeline = support::launch(&format!(
            "{source} ! nvh264dec name=decoder ! {CUDA} ! fakesink name=end enable-last-sample=false"
        ));
        let gpu = Gpu::primary(0).unwrap();
        pipeline.set_context(&gpu.offer());
        let pool = gpu.new_pool();
        offer_pool(&pipeline.by_name("end").unwrap().sink_pads()[0], &pool, 2);
        let outcome = support::run_pipeline(&pipeline);
        assert_eq!((outcome.error(), pool.is_active()), (None, true));
        assert!(engines(&outcome.element("decoder")) > 1);
    }
);

case!(
    engines_are_added_once_downstream_has_waited,
    [TestDriver],
    {
        let source = engine_bound_clip(20, "keyint=20").file(20);
        let outcome = support::run(&format!(
            "{source} ! nvh264dec name=decoder ! identity ! fakesink"
        ));
        assert!(engines(&outcome.element("decoder")) > 1);
    }
);

// Its 48 frames are too few for a measurement to end in time.
case!(
    a_sink_that_waits_for_nothing_gets_engines_at_once,
    [TestDriver],
    {
        let clip = engine_bound_clip(16, "keyint=16");
        for (sink, expected) in [
            ("fakesink", true),
            (
                "appsink sync=false max-buffers=100 wait-on-eos=false",
                false,
            ),
        ] {
            let mut harness = gst_check::Harness::new_parse(&format!(
                "nvh264dec name=decoder ! {CUDA} ! {sink} async=false"
            ));
            harness.set_live(false);
            harness.set_src_caps(clip.caps.clone());
            harness.play();
            for unit in std::iter::repeat_n(&clip.units, 3).flatten() {
                let bytes = unit.map_readable().unwrap().to_vec();
                harness.push(gst::Buffer::from_slice(bytes)).unwrap();
            }
            let bin: gst::Bin = harness.element().and_downcast().unwrap();
            assert!(harness.push_event(gst::event::Eos::new()));
            assert_eq!(
                engines(&bin.by_name("decoder").unwrap()) > 1,
                expected,
                "{sink}"
            );
        }
    }
);

case!(playback_opens_no_extra_decoder, [TestDriver, Gpu], {
    let clip = engine_bound_clip(20, "keyint=20");
    let paced = "identity sleep-time=15000";
    let description = format!(
        "{} ! nvh264dec name=decoder ! {paced} ! fakesink",
        clip.file(5)
    );
    assert_eq!(engines(&support::run(&description).element("decoder")), 1);
});

/// The stand-in's sessions that are open, and those that were ever opened.
pub fn sessions() -> (usize, usize) {
    let (mut live, mut opened) = (0, 0);
    // SAFETY: the plugin has loaded the stand-in, and this is the function's type.
    unsafe {
        let library = libloading::Library::new("libnvcuvid.so.1").unwrap();
        library
            .get::<extern "C" fn(&mut usize, &mut usize)>("test_nvdec_sessions")
            .unwrap()(&mut live, &mut opened);
    }
    (live, opened)
}

case!(
    a_session_is_kept_when_the_next_sequence_fits_it,
    [TestDriver],
    {
        let parts = [
            clip(96, 64, 6, "ref=2"),
            clip(160, 96, 6, "ref=2").delayed(6),
            clip(160, 96, 6, "ref=9").delayed(12),
        ];
        for (properties, opened) in [("", 3), ("init-max-width=160 init-max-height=96", 2)] {
            for live in [false, true] {
                let before = sessions().1;
                let mut fixture = DecoderFixture::new(
                    &format!("nvh264dec idle-session-time=0 {properties}"),
                    live,
                );
                parts
                    .iter()
                    .for_each(|part| fixture.push(&part.caps, &part.units));
                let digests = fixture.end().into_iter().map(|frame| frame.digest);
                assert!(digests.eq(parts.iter().flat_map(|part| part.digests.clone())));
                assert_eq!(sessions().1 - before, opened, "{properties}");
            }
        }
        assert_eq!(sessions().0, 0);
        assert_eq!(driver::count("live.device-memory"), 0);
    }
);

case!(
    a_display_delay_holds_live_frames_and_is_reported,
    [TestDriver, Gpu],
    {
        let clip = clip(96, 64, 12, "bframes=0");
        let mut fixture =
            DecoderFixture::new("nvh264dec max-display-delay=3 num-output-surfaces=4", true);
        fixture.push(&clip.caps, &clip.units);
        let mut frames = fixture.frames();
        assert_eq!(
            (frames.len(), fixture.harness.query_latency()),
            (9, Some(super::clip::FRAME * 3))
        );
        frames.extend(fixture.end());
        clip.assert_complete(&frames);
    }
);

case!(
    every_kind_of_memory_has_the_same_pixels,
    [TestDriver, Gpu],
    {
        let gl = "video/x-raw(memory:GLMemory) ! gldownload ! video/x-raw";
        let backends = [
            ("nvdec", clip(322, 182, 40, "")),
            ("software", Clip::new(322, 182, 40, "bframes=0")),
        ];
        for (backend, clip) in backends {
            for output in ["video/x-raw", "video/x-raw(memory:CUDAMemory)", gl] {
                println!("{backend} to {output}");
                let source = format!(
                    "{} ! nvh264dec name=decoder backend={backend} ! {output}",
                    clip.file(1)
                );
                let (pipeline, frames) = play(&source, |sample| Frame::of(&sample));
                assert_eq!(active_backend(&decoder_of(&pipeline)), backend);
                clip.assert_complete(&frames);
            }
        }
    }
);

case!(
    the_kind_of_memory_changes_in_mid_stream,
    [TestDriver, Gpu],
    {
        let clip = clip(96, 64, 60, "");
        let source = format!(
            "{} ! nvh264dec ! capsfilter name=filter caps=video/x-raw",
            clip.file(1)
        );
        let kinds = ["video/x-raw(memory:CUDAMemory)", "video/x-raw"];
        let pipeline = support::launch(&format!("{source} ! appsink name=sink"));
        let filter = pipeline.by_name("filter").unwrap();
        filter
            .static_pad("src")
            .unwrap()
            .add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
                let next = (info.buffer().unwrap().pts().unwrap().mseconds() / 40 + 1) as usize;
                if next.is_multiple_of(7) {
                    pad.parent()
                        .unwrap()
                        .set_property_from_str("caps", kinds[(next / 7 - 1) % 2]);
                }
                gst::PadProbeReturn::Ok
            });
        let outcome = support::run_pipeline(&pipeline);
        assert_eq!(outcome.error(), None);
        clip.assert_complete(&Vec::from_iter(outcome.samples.iter().map(Frame::of)));
        for (index, sample) in outcome.samples.iter().enumerate() {
            let on_gpu = sample
                .caps()
                .unwrap()
                .features(0)
                .unwrap()
                .contains("memory:CUDAMemory");
            assert_eq!(on_gpu, index / 7 % 2 == 1, "frame {index}");
        }
    }
);

case!(a_lost_gpu_ends_the_stream_with_an_error, [TestDriver], {
    let source = engine_bound_clip(20, "keyint=20").file(10);
    for calls in [0, 50, 250] {
        driver::keep_failing("cuMemcpy2DAsync", calls, driver::DEVICE_LOST);
        let outcome = support::run_pipeline(&support::launch(&format!(
            "{source} ! nvh264dec idle-session-time=0 ! fakesink"
        )));
        assert!(outcome.error().unwrap().contains("cuMemcpy2DAsync"));
        driver::stop_failing();
        drop(outcome);
        assert_eq!(sessions().0, 0);
    }
});
