//! What `auto` does, and what the user is told, when a backend cannot run.

use gst::MessageType::{Error, Info, Warning};
use gst::prelude::*;

use super::pictures::{Planes, assert_shows, info};
use super::rig::*;
use super::stand_in;
use super::stream::FINE;
use crate::case;
use crate::support::{active_backend, driver, primary_context, run, scratch, skip};

/// The error that the first frame gets.
fn refusal(mut rig: Rig) -> String {
    assert!(rig.try_push(rig.next_frame()).is_err());
    rig.messages(Error).swap_remove(0)
}

/// The error with which the element refuses to go to READY.
fn refusal_at_ready(description: &str) -> String {
    let (element, bus) = (gst::parse::launch(description).unwrap(), gst::Bus::new());
    element.set_bus(Some(&bus));
    assert!(
        element.set_state(gst::State::Ready).is_err(),
        "{description}"
    );
    match bus.pop_filtered(&[Error]).unwrap().view() {
        gst::MessageView::Error(error) => error.error().to_string(),
        _ => unreachable!(),
    }
}

/// Asserts that `backend=nvenc` fails, and `auto` moves on with one message, both with these words.
fn assert_leaves_nvenc(words: &[&str], kind: gst::MessageType) {
    let refusal = refusal(Rig::new("nvenc", ""));
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    assert_auto_leaves_nvenc(words, kind);
}

/// The same where the element knows before any stream that NVENC cannot run.
fn assert_lacks_nvenc(words: &[&str], kind: gst::MessageType) {
    let refusal = refusal_at_ready("nvh264enc backend=nvenc");
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    assert_auto_leaves_nvenc(words, kind);
}

fn assert_auto_leaves_nvenc(words: &[&str], kind: gst::MessageType) {
    let mut rig = Rig::new("auto", FINE);
    rig.feed(2);
    rig.set_size((176, 64));
    rig.feed(2);
    assert_shows(&rig.finish(), 0..4);
    assert_eq!(rig.active_backend(), "cuda");
    let messages = rig.messages(kind);
    assert_eq!(messages.len(), 1, "{messages:?}");
    assert!(
        words.iter().all(|word| messages[0].contains(word)),
        "{messages:?}"
    );
}

case!(
    an_old_driver_gets_both_versions_named,
    [TestDriver],
    env = [("TEST_NVENC", "api=177")],
    {
        assert_lacks_nvenc(&["API 11.1", "12.1 is needed", "530.41.03"], Warning);
    }
);

case!(
    the_session_limit_is_explained_under_both_codes,
    [TestDriver],
    {
        for status in [10, 21] {
            stand_in::set(&format!("nvEncOpenEncodeSessionEx={status}"));
            assert_leaves_nvenc(&["limit on concurrent encoders"], Warning);
        }
    }
);

case!(a_session_is_held_only_while_streaming, [TestDriver], {
    stand_in::set("sessions=1");
    let first = Rig::new("auto", "");
    assert_eq!(
        [
            first.active_backend(),
            Rig::new("auto", "").active_backend()
        ],
        ["nvenc", "cuda"]
    );
    first.encoder.set_state(gst::State::Ready).unwrap();
    assert_eq!(Rig::new("auto", "").active_backend(), "nvenc");
});

case!(
    a_gpu_without_nvenc_is_no_cause_for_a_warning,
    [TestDriver],
    env = stand_in::ONLY_THE_SECOND_GPU_HAS_NVENC,
    {
        let mut rig = Rig::new("auto", &format!("cuda-device-id=0 {FINE}"));
        rig.feed(2);
        rig.set_size((176, 64));
        rig.feed(2);
        assert_shows(&rig.finish(), 0..4);
        assert_eq!(rig.active_backend(), "cuda");
        let infos = rig.messages(Info);
        assert!(
            matches!(&infos[..], [only] if only.contains("has no NVENC")),
            "{infos:?}"
        );
        assert!(
            Rig::new("auto", "cuda-device-id=0")
                .messages(Warning)
                .is_empty()
        );
        assert!(
            refusal_at_ready("nvh264enc backend=nvenc cuda-device-id=0").contains("has no NVENC")
        );
        assert_eq!(
            Rig::new("auto", "cuda-device-id=1").active_backend(),
            "nvenc"
        );
    }
);

case!(
    auto_asks_for_no_session_on_a_gpu_without_nvenc,
    [TestDriver],
    env = stand_in::ONLY_THE_SECOND_GPU_HAS_NVENC,
    {
        // If it asked, its message would be about the limit on sessions.
        stand_in::set("nvEncOpenEncodeSessionEx=10");
        let infos = Rig::new("auto", "cuda-device-id=0").messages(Info);
        assert!(
            matches!(&infos[..], [only] if only.contains("has no NVENC")),
            "{infos:?}"
        );
    }
);

case!(
    nvenc_that_a_container_withholds_is_a_warning,
    [TestDriver],
    {
        for status in [1, 2] {
            stand_in::set(&format!("nvEncOpenEncodeSessionEx={status}"));
            assert_leaves_nvenc(&["withholds NVENC", "container"], Warning);
        }
    }
);

case!(a_real_gpu_without_nvenc_leads_to_the_next_backend, [Gpu], {
    let _context = primary_context(0);
    if Rig::new("auto", "").active_backend() == "nvenc" {
        skip("this GPU has NVENC");
    }
    assert_lacks_nvenc(&["has no NVENC"], Info);
    assert!(refusal_at_ready("nvh264enc backend=nvenc").contains("status 2"));
});

case!(
    a_missing_library_is_named_with_the_container_setting,
    [TestDriver],
    {
        // The folder of a container that has only the `compute` libraries.
        let folder = scratch("compute");
        std::fs::create_dir(&folder).unwrap();
        crate::support::files::link(
            &crate::support::files::built("libtest_cuda.so"),
            &folder.join("libcuda.so.1"),
        );
        let launch = |backend: &str| {
            let description = format!(
                "videotestsrc num-buffers=2 ! video/x-raw,width=64,height=64 ! nvh264enc backend={backend} ! fakesink"
            );
            let mut command = crate::support::tool("gst-launch-1.0");
            command
                .args(description.split(' '))
                .env("LD_LIBRARY_PATH", &folder)
                .output()
                .unwrap()
        };
        let named = launch("nvenc");
        let text = String::from_utf8_lossy(&named.stderr);
        if text.contains("cannot open NVENC") || text.contains("has no NVENC") {
            skip("the driver's own library is installed");
        }
        assert!(!named.status.success());
        assert!(
            text.contains("libnvidia-encode.so.1")
                && text.contains("NVIDIA_DRIVER_CAPABILITIES=compute,video"),
            "{text}"
        );
        assert!(launch("auto").status.success());
    }
);

case!(a_size_outside_the_limits_names_them, [TestDriver], {
    stand_in::set("NV_ENC_CAPS_WIDTH_MIN=200");
    assert_leaves_nvenc(&["from 200x49 to 4096x4096", "not 160x64"], Warning);
    assert_eq!(stand_in::count("open"), stand_in::count("destroy"));
});

case!(what_no_gpu_backend_does_goes_to_software, [TestDriver], {
    stand_in::set("NV_ENC_CAPS_SUPPORT_LOSSLESS_ENCODE=0");
    let mut rig = Rig::parse(
        "cudaupload ! nvh264enc name=encoder tune=lossless",
        "video/x-h264",
    );
    rig.set_size(SMALL);
    rig.feed(3);
    assert_shows(&rig.finish(), 0..3);
    assert_eq!(
        (rig.active_backend(), rig.messages(Warning).len()),
        ("software".into(), 1)
    );
});

case!(
    without_a_gpu_auto_warns_once_and_named_backends_fail,
    [NoGpu],
    {
        let mut rig = Rig::new("auto", "");
        rig.feed(1);
        rig.set_size((64, 64));
        rig.feed(1);
        assert_eq!(
            (rig.active_backend(), rig.messages(Warning).len()),
            ("software".into(), 1)
        );
        assert!(Rig::new("software", "").messages(Warning).is_empty());
        for backend in ["nvenc", "cuda"] {
            let named = format!("backend={backend}");
            assert!(refusal_at_ready(&format!("nvh264enc {named}")).contains(&named));
        }
    }
);

case!(
    fallback_off_keeps_auto_off_the_cpu,
    [NoGpu],
    env = [("GST_NVCODEC_FALLBACK", "off")],
    {
        assert!(gst::ElementFactory::find("nvh264enc").is_none());
        assert!(refusal_at_ready("rsnvh264enc").contains("GST_NVCODEC_FALLBACK"));
    }
);

case!(openh264_stands_in_for_x264, [NoGpu], {
    crate::support::need_elements(&["openh264enc"]);
    uninstall("x264enc");
    let mut rig = Rig::new("software", "bitrate=3000 qp-max=14 gop-size=6 bframes=2");
    rig.feed(8);
    rig.encoder.set_property("bitrate", 2000u32);
    rig.feed(1);
    rig.request_key_unit();
    rig.feed(2);
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 6, 9]);
    assert_shows(&samples, 0..11);
    assert!(rig.messages(Warning)[0].ends_with(": bframes"));

    uninstall("openh264enc");
    for element in ["nvh264enc", "nvh264enc backend=software", "nvcudah264enc"] {
        assert!(refusal_at_ready(element).contains("gstreamer1.0-plugins-ugly"));
    }
});

case!(openh264_codes_noise_coarser_until_the_next_gop, [NoGpu], {
    crate::support::need_elements(&["openh264enc"]);
    uninstall("x264enc");
    let mut rig = Rig::new("software", "qp-const=12 gop-size=4");
    let info = info(gst_video::VideoFormat::I420, 640, 368);
    rig.set_info(info.clone());
    rig.feed(2);
    let mut random = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter((0..info.size()).map(|_| random.u8(..)));
    rig.push(gst::Buffer::from_slice(noise.clone()));
    rig.feed(6);
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 2, 6]);
    let decoded = &Planes::decode(&samples)[2];
    let error = |at: u32| {
        decoded
            .at(0, at % 640, at / 640)
            .abs_diff(noise[at as usize])
    };
    assert!((0..640 * 368).map(|at| u32::from(error(at))).sum::<u32>() < 16 * 640 * 368);
    assert_shows(&samples[..2], 0..2);
    assert_shows(&samples[6..], 6..9);
    let size = |frame: usize| samples[frame].buffer().unwrap().size();
    assert!(
        size(6).abs_diff(size(0)) < size(0) / 10,
        "the first quantiser is back"
    );
});

case!(software_warns_once_about_what_it_cannot_do, [NoGpu], {
    let mut rig = Rig::new(
        "software",
        "strict-gop=true multi-pass=two-pass spatial-aq=true",
    );
    rig.feed(1);
    rig.set_size((64, 64));
    let warnings = rig.messages(Warning);
    assert!(
        matches!(&warnings[..], [only] if only.ends_with(": multi-pass, strict-gop")),
        "{warnings:?}"
    );
});

case!(lossless_needs_its_profile, [NoGpu], {
    let rig = Rig::with_downstream("auto", "preset=lossless", "video/x-h264,profile=main");
    assert!(refusal(rig).contains("high-4:4:4"));
});

case!(a_gpu_that_does_not_exist_is_an_error, [TestDriver], {
    assert!(refusal_at_ready("nvh264enc cuda-device-id=3").contains("cuda-device-id"));
});

case!(
    probing_opens_no_context_and_no_session,
    [TestDriver],
    env = stand_in::ONLY_THE_SECOND_GPU_HAS_NVENC,
    {
        stand_in::set("");
        for backend in ["auto", "nvenc", "cuda", "software"] {
            let element = gst::parse::launch(&format!("nvh264enc backend={backend}")).unwrap();
            element.set_state(gst::State::Ready).unwrap();
            assert!(
                !element
                    .static_pad("sink")
                    .unwrap()
                    .query_caps(None)
                    .is_empty()
            );
            element.set_state(gst::State::Null).unwrap();
        }
        assert_eq!((driver::count("contexts"), stand_in::count("open")), (0, 0));
    }
);

/// The size that is coded, and the backend that codes it, when this size passes through `chain`.
fn coded_size(chain: &str, (width, height): (u32, u32)) -> ((u32, u32), String) {
    let outcome = run(&format!(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width={width},height={height} \
         ! {chain} name=encoder ! appsink name=sink"
    ));
    let caps = outcome.samples[0].caps().unwrap().structure(0).unwrap();
    let side = |name| caps.get::<i32>(name).unwrap() as u32;
    let backend = active_backend(&outcome.element("encoder"));
    ((side("width"), side("height")), backend)
}

case!(
    a_scaler_fits_the_video_to_the_gpu_s_encoder,
    [TestDriver],
    {
        for scaler in ["videoscale", "cudaupload ! cudascale"] {
            for size in [(5120, 80), (64, 64)] {
                let (coded, backend) = coded_size(&format!("{scaler} ! nvh264enc"), size);
                assert_eq!(backend, "nvenc", "{scaler} gives {coded:?} for {size:?}");
            }
        }
        for (chain, size, coded, backend) in [
            ("videoscale ! nvh264enc", (320, 80), (320, 80), "nvenc"),
            (
                "videoscale ! nvh264enc backend=cuda",
                (10240, 20),
                (8192, 20),
                "cuda",
            ),
            (
                "videoscale ! nvh264enc backend=cuda",
                (64, 64),
                (64, 64),
                "cuda",
            ),
            (
                "videoscale ! nvh264enc backend=software",
                (5120, 80),
                (5120, 80),
                "software",
            ),
            ("nvh264enc", (5120, 80), (5120, 80), "cuda"),
            ("nvh264enc", (8208, 80), (8208, 80), "software"),
        ] {
            assert_eq!(coded_size(chain, size), (coded, backend.into()), "{chain}");
        }
    }
);

case!(
    the_plain_name_means_the_first_gpu_with_nvenc,
    [TestDriver],
    env = stand_in::ONLY_THE_SECOND_GPU_HAS_NVENC,
    {
        let file = format!(
            "filesrc location={}",
            crate::decoder::ffmpeg::LARGER.path().display()
        );
        let encode = |front: &str, encoder: &str| {
            let outcome = run(&format!(
                "{file} ! {front} ! {encoder} name=encoder ! appsink name=sink"
            ));
            assert_eq!((outcome.samples.len(), outcome.warnings()), (20, vec![]));
            active_backend(&outcome.element("encoder"))
        };
        assert_eq!(
            encode("qtdemux ! h264parse ! nvh264dec", "nvh264enc"),
            "nvenc"
        );
        assert_eq!(
            driver::count("work.gpu0"),
            0,
            "the decoder follows the encoder"
        );
        // This decoder starts before it is linked, and takes GPU 0.
        assert_eq!(encode("decodebin", "nvh264enc"), "nvenc");
        assert_eq!(encode("decodebin", "nvh264device1enc"), "cuda");
    }
);

case!(the_offered_pool_is_never_stream_ordered, [TestDriver], {
    let outcome = run(&format!(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12 ! cudaupload ! {} ! nvh264enc name=encoder ! fakesink",
        crate::support::CUDA
    ));
    let pad = outcome.element("encoder").static_pad("sink").unwrap();
    let mut query = gst::query::Allocation::new(pad.current_caps().as_ref(), true);
    assert!(pad.query(&mut query));
    let pool = query.allocation_pools().next().unwrap().0.unwrap();
    assert_eq!(pool.config().get("cuda-stream-ordered-alloc"), Ok(false));
});
