//! Which memory and layout the elements choose beside stock ones. `comparison` has the breadth; these
//! cases also check where the frames went.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use gst::prelude::*;
use gst_video::{VideoFrameRef, VideoInfo};

use crate::case;
use crate::decoder::ffmpeg::BASELINE;
use crate::stitcher::counted;
use crate::support::{
    CUDA, Outcome, bytes_of, component_rows, launch, need_elements, run, run_pipeline, scratch,
};

const RAW: &str = "videotestsrc num-buffers=10 ! video/x-raw,format=NV12,width=200,height=120";
const RAW_BYTES: u64 = 10 * 200 * 120 * 3 / 2;

fn decoded(raw: &str) -> String {
    format!("{raw} ! x264enc speed-preset=ultrafast ! h264parse ! nvh264dec name=decoder")
}

fn decoder_in(outcome: &Outcome) -> gst::Element {
    let mut elements = outcome.pipeline.iterate_recurse().into_iter().flatten();
    let decoder = elements.find(|element| element.type_().name() == "GstRsNvH264Dec");
    decoder.expect("our decoder was chosen")
}

fn memory_out(outcome: &Outcome) -> String {
    let stats: gst::Structure = decoder_in(outcome).property("stats");
    stats.get("memory-out").unwrap()
}

case!(
    a_sink_that_takes_anything_gets_the_default_layout,
    [NoGpu, TestDriver, Gpu],
    {
        let file = scratch("out.yuv");
        let sink = format!("filesink location={}", file.display());
        for front in [
            decoded(RAW),
            format!("{} ! queue ! identity", decoded(RAW)),
            format!(
                "{} ! tee name=t t. ! queue ! nvh264enc ! fakesink t. ! queue",
                decoded(RAW)
            ),
            format!("{} ! {CUDA} ! cudaupload", decoded(RAW)),
            format!("{} ! {CUDA} ! cudadownload", decoded(RAW)),
            format!("{} ! {CUDA} ! cudaconvertscale", decoded(RAW)),
            format!(
                "{RAW} ! cudaupload ! {CUDA} ! cudaconvert ! tee name=t t. ! queue ! nvh264enc ! fakesink t. ! queue"
            ),
            format!(
                "{RAW} ! videostitcher width=200 height=120 ! video/x-raw(ANY),format=NV12 ! tee name=t t. ! queue ! nvh264enc ! fakesink t. ! queue"
            ),
        ] {
            run(&format!("{front} ! {sink}"));
            assert_eq!(fs::metadata(&file).unwrap().len(), RAW_BYTES, "{front}");
        }
    }
);

case!(
    autoplugged_frames_stay_on_the_gpu_from_the_first,
    [TestDriver, Gpu],
    {
        let path = BASELINE.path();
        let (file, uri) = (
            format!("filesrc location={}", path.display()),
            format!("uri=file://{}", path.display()),
        );
        for front in [
            format!("{file} ! decodebin"),
            format!("{file} ! decodebin3"),
            format!("uridecodebin {uri}"),
            format!("uridecodebin3 {uri}"),
            format!("uridecodebin {uri} caps={CUDA}"),
        ] {
            for tail in [
                "nvh264enc",
                "queue ! videoconvert ! nvh264enc",
                CUDA,
                "videocrop left=16 ! cudaconvertscale ! nvh264enc",
            ] {
                let outcome = run(&format!("{front} ! {tail} ! appsink name=sink"));
                let downloaded = counted(&decoder_in(&outcome), &["device-to-host"]);
                assert_eq!(
                    (outcome.samples.len(), downloaded),
                    (20, 0),
                    "{front} ! {tail}"
                );
            }
        }
    }
);

case!(
    decodebin_can_be_asked_for_system_memory,
    [TestDriver, Gpu],
    {
        let uri = format!("file://{}", BASELINE.path().display());
        let outcome = run(&format!(
            "uridecodebin uri={uri} caps=video/x-raw ! appsink name=sink"
        ));
        assert_eq!(
            (outcome.samples.len(), memory_out(&outcome)),
            (20, "system".into())
        );
    }
);

case!(
    a_crop_in_cuda_memory_is_applied_by_a_converter_with_nothing_else_to_do,
    [TestDriver, Gpu],
    {
        let crop = "videocrop left=32 top=10 right=8";
        let expected = run(&format!(
            "{} ! video/x-raw ! {crop} ! appsink name=sink",
            decoded(RAW)
        ));
        let found = run(&format!(
            "{} ! {crop} ! cudaconvertscale ! cudadownload ! appsink name=sink",
            decoded(RAW)
        ));
        assert_eq!(
            (found.samples.len(), memory_out(&found)),
            (10, "cuda".into())
        );
        assert!(
            found
                .samples
                .iter()
                .map(bytes_of)
                .eq(expected.samples.iter().map(bytes_of))
        );
    }
);

case!(
    deinterlace_gets_interlaced_frames_in_memory_that_it_can_read,
    [TestDriver, Gpu],
    {
        let interlaced = format!("{RAW},interlace-mode=interleaved,field-order=top-field-first");
        let outcome = run(&format!(
            "{interlaced} ! cudaupload ! {CUDA} ! cudaconvert ! deinterlace ! nvh264enc ! appsink name=sink"
        ));
        assert_eq!(outcome.samples.len(), 20, "each field becomes a frame");
        let progressive = run(&format!(
            "{} ! deinterlace ! nvh264enc ! fakesink",
            decoded(RAW)
        ));
        assert_eq!(memory_out(&progressive), "cuda");
    }
);

case!(cuda_caps_between_our_elements_run_without_a_gpu, [NoGpu], {
    let plain = "cudaupload ! cudascale ! video/x-raw,width=100,height=60 ! nvh264enc ! nvh264dec ! videostitcher width=128 height=64 ! cudadownload";
    let spelt_out = format!(
        "cudaupload ! {CUDA} ! cudascale ! {CUDA},width=100,height=60 ! nvh264enc ! nvh264dec ! {CUDA} \
         ! videostitcher width=128 height=64 ! {CUDA} ! cudadownload"
    );
    let [plain, spelt_out] = [plain, &spelt_out].map(|chain| {
        run(&format!(
            "{RAW} ! {chain} ! video/x-raw ! appsink name=sink"
        ))
    });
    assert_eq!(spelt_out.samples.len(), 10);
    assert!(
        spelt_out
            .samples
            .iter()
            .map(bytes_of)
            .eq(plain.samples.iter().map(bytes_of))
    );
});

fn error_on_the_way_to_ready(element: &str) -> Option<String> {
    let pipeline = launch(&format!("{element} ! fakesink"));
    let failed = pipeline.set_state(gst::State::Ready).is_err();
    let message = pipeline
        .bus()
        .unwrap()
        .pop_filtered(&[gst::MessageType::Error]);
    pipeline.set_state(gst::State::Null).unwrap();
    match message.as_ref().map(|message| message.view()) {
        Some(gst::MessageView::Error(error)) if failed => Some(error.error().to_string()),
        _ => None,
    }
}

case!(
    an_element_without_a_backend_does_not_reach_ready,
    [NoGpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        for element in [
            "rsnvh264dec",
            "rsnvh265dec",
            "rsnvvp9dec",
            "rsnvh264enc",
            "rsvideostitcher",
            "rscudaconvert",
            "rscudascale",
            "rscudaconvertscale",
            "rscudadeinterlace",
        ] {
            let error = error_on_the_way_to_ready(element);
            assert!(
                error
                    .as_ref()
                    .is_some_and(|text| text.contains("GST_NVCODEC_FALLBACK")),
                "{element}: {error:?}"
            );
        }
        for element in ["rsnvh264dec backend=nvdec", "rsvideostitcher backend=cuda"] {
            let error = error_on_the_way_to_ready(element);
            assert!(
                error.as_ref().is_some_and(|text| text.contains("driver")),
                "{element}: {error:?}"
            );
        }
        for element in [
            "rsnvh264dec backend=software",
            "rsvideostitcher backend=cpu",
        ] {
            assert_eq!(error_on_the_way_to_ready(element), None, "{element}");
        }
    }
);

case!(
    a_decoder_with_no_gpu_and_no_software_does_not_reach_ready,
    [NoGpu],
    {
        for name in ["avdec_h264", "openh264dec"] {
            gst::Registry::get().remove_feature(&gst::ElementFactory::find(name).unwrap());
        }
        let error = error_on_the_way_to_ready("nvh264dec").unwrap();
        assert!(error.contains("gstreamer1.0-libav"), "{error}");
    }
);

// The sink is slow, so the elements' queues are full of frames of the old size when the caps change.
case!(
    a_new_size_asked_for_behind_a_stock_element_does_not_end_the_stream,
    [TestDriver, Gpu],
    {
        for (between, least) in [("", 60), ("videoconvert !", 40)] {
            let pipeline = launch(&format!(
                "{} ! cudaupload ! cudascale ! cudadownload ! {between} capsfilter name=size caps=video/x-raw,width=160,height=96 \
             ! identity name=slow sleep-time=5000 ! appsink name=sink",
                RAW.replace("=10", "=60")
            ));
            let size = pipeline.by_name("size").unwrap();
            let slow = pipeline.by_name("slow").unwrap().sink_pads().remove(0);
            slow.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
                if info.buffer().unwrap().offset() == 15 {
                    size.set_property_from_str("caps", "video/x-raw,width=80,height=48");
                }
                gst::PadProbeReturn::Ok
            });
            let outcome = run_pipeline(&pipeline);
            assert_eq!(outcome.error(), None, "{between}");
            assert!(
                outcome.samples.len() >= least,
                "{between} {}",
                outcome.samples.len()
            );
            assert_eq!(
                bytes_of(outcome.samples.last().unwrap()).len(),
                80 * 48 * 3 / 2
            );
        }
    }
);

/// The samples of each frame, component by component, without the bits that pad them.
fn samples_in(outcome: &Outcome, depth: u32) -> Vec<Vec<Vec<u16>>> {
    let components = outcome.samples.iter().flat_map(|sample| {
        let info = VideoInfo::from_caps(sample.caps().unwrap()).unwrap();
        let frame =
            VideoFrameRef::from_buffer_ref_readable(sample.buffer().unwrap(), &info).unwrap();
        [0, 1, 2].map(|component| {
            let mut rows = component_rows(&frame, component);
            rows.iter_mut()
                .flatten()
                .for_each(|sample| *sample >>= info.comp_depth(component) - depth);
            rows
        })
    });
    components.collect()
}

case!(
    planar_output_has_the_very_same_samples,
    [NoGpu, TestDriver, Gpu],
    {
        need_elements(&["x264enc", "x265enc"]);
        for (codec, planar, depth) in [
            ("264", "I420", 8),
            ("265", "I420_10LE", 10),
            ("265", "I420_12LE", 12),
            ("265", "Y444_10LE", 10),
            ("265", "Y444_12LE", 12),
        ] {
            let file = scratch(&format!("{planar}.h{codec}"));
            // This pattern in full range has every code.
            run(&format!(
                "videotestsrc num-buffers=3 pattern=colors ! video/x-raw,format={planar},width=324,height=182,colorimetry=1:3:5:1 \
             ! x{codec}enc speed-preset=ultrafast ! video/x-h{codec},stream-format=byte-stream ! filesink location={}",
                file.display()
            ));
            let decoder = format!(
                "filesrc location={} ! h{codec}parse ! nvh{codec}dec",
                file.display()
            );
            let own = run(&format!("{decoder} ! appsink name=sink"));
            let found = run(&format!(
                "{decoder} ! appsink name=sink caps=video/x-raw,format={planar}"
            ));
            assert_ne!(own.samples[0].caps(), found.samples[0].caps());
            assert_eq!(found.samples.len(), 3);
            assert!(
                samples_in(&found, depth) == samples_in(&own, depth),
                "{planar}"
            );
        }
    }
);

case!(
    a_fragmented_file_keeps_its_frame_rate,
    [NoGpu, TestDriver, Gpu],
    {
        // The last fragment has one frame, from which qtdemux cannot tell a rate.
        let file = scratch("fragments.mp4");
        run(&format!(
            "videotestsrc num-buffers=21 ! video/x-raw,format=I420,width=200,height=120,framerate=25/1 \
         ! x264enc speed-preset=ultrafast key-int-max=10 ! mp4mux fragment-duration=400 streamable=true ! filesink location={}",
            file.display()
        ));
        let rates = |after: &str| {
            let outcome = run(&format!(
                "filesrc location={} ! qtdemux ! {after} ! appsink name=sink",
                file.display()
            ));
            let rate = |sample: &gst::Sample| {
                sample
                    .caps()
                    .unwrap()
                    .structure(0)
                    .unwrap()
                    .get::<gst::Fraction>("framerate")
                    .unwrap()
            };
            Vec::from_iter(outcome.samples.iter().map(rate))
        };
        assert_eq!(
            rates("h264parse ! nvh264dec"),
            [gst::Fraction::new(25, 1); 21]
        );
        assert_eq!(
            rates("capssetter caps=video/x-h264,framerate=0/1 ! nvh264dec"),
            [gst::Fraction::new(25, 1); 21]
        );
    }
);

case!(interlaced_frames_can_be_had_as_interleaved, [NoGpu, Gpu], {
    let interlaced = format!("{RAW},interlace-mode=interleaved,field-order=top-field-first");
    let file = scratch("interlaced.h264");
    run(&format!(
        "{interlaced} ! x264enc ! video/x-h264,stream-format=byte-stream ! filesink location={}",
        file.display()
    ));
    let decoder = format!("filesrc location={} ! nvh264dec", file.display());
    let [mixed, interleaved] = ["mixed", "interleaved"].map(|mode| {
        run(&format!(
            "{decoder} ! video/x-raw,interlace-mode={mode} ! appsink name=sink"
        ))
    });
    assert_eq!(interleaved.samples.len(), 10);
    assert!(
        interleaved
            .samples
            .iter()
            .map(bytes_of)
            .eq(mixed.samples.iter().map(bytes_of))
    );
});

case!(
    a_branch_for_i420_can_join_an_autoplugged_tee_behind_a_queue,
    [TestDriver, Gpu],
    {
        let pipeline = launch(&format!(
            "filesrc location={} ! decodebin ! queue ! tee name=tee ! identity name=slow sleep-time=10000 ! fakesink",
            BASELINE.path().display()
        ));
        let branch = gst::parse::bin_from_description(
            "appsink name=sink async=false caps=video/x-raw,format=I420",
            true,
        )
        .unwrap();
        pipeline.add(&branch).unwrap();
        let (tee, count) = (pipeline.by_name("tee").unwrap(), AtomicUsize::new(0));
        tee.sink_pads()[0].add_probe(gst::PadProbeType::BUFFER, move |pad, _| {
            if count.fetch_add(1, Ordering::Relaxed) == 5 {
                pad.parent_element().unwrap().link(&branch).unwrap();
            }
            gst::PadProbeReturn::Ok
        });
        let outcome = run_pipeline(&pipeline);
        assert_eq!((outcome.error(), outcome.samples.len()), (None, 15));
        assert_eq!(memory_out(&outcome), "system");
    }
);
