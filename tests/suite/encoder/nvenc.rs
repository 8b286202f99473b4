//! How the `nvenc` backend uses the driver. The stand-in aborts on any breach of its contract.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use gst::prelude::*;

use super::pictures::assert_shows;
use super::rig::*;
use super::stand_in::{self, count, events};
use super::stream::FINE;
use crate::case;
use crate::support::files::link;
use crate::support::{driver, run, scratch, tool};

case!(
    cuda_input_is_registered_once_and_read_in_place,
    [TestDriver, Gpu],
    {
        stand_in::set("");
        let outcome = run(
            "videotestsrc num-buffers=60 ! video/x-raw,format=NV12,width=160,height=64 ! cudaupload \
         ! video/x-raw(memory:CUDAMemory) ! nvh264enc name=encoder backend=nvenc ! appsink name=sink",
        );
        assert_eq!(outcome.samples.len(), 60);
        let addresses: BTreeSet<_> = events("register").into_iter().collect();
        assert_eq!(addresses.len(), count("register"));
        assert!(
            addresses.len() < 16 && count("bitstream") < 8,
            "{addresses:?}"
        );
        let stats = outcome
            .element("encoder")
            .property::<gst::Structure>("stats")
            .to_string();
        assert!(
            !stats.contains("convert") && !stats.contains("upload"),
            "{stats}"
        );
        drop(outcome);
        assert_eq!(count("unregister"), addresses.len());
    }
);

case!(one_buffer_can_be_in_flight_many_times, [TestDriver], {
    stand_in::set("");
    let outcome = run(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=160,height=64 ! cudaupload \
         ! video/x-raw(memory:CUDAMemory) ! imagefreeze num-buffers=12 ! nvh264enc bframes=2 ! appsink name=sink",
    );
    assert_eq!((outcome.samples.len(), count("register")), (12, 1));
});

case!(memory_that_the_driver_refuses_is_copied, [TestDriver], {
    stand_in::set("nvEncRegisterResource=8,0,1");
    let mut rig = Rig::parse(
        &format!("cudaupload ! nvh264enc name=encoder backend=nvenc {FINE}"),
        "video/x-h264",
    );
    rig.set_size(SMALL);
    rig.feed(3);
    assert_shows(&rig.finish(), 0..3);
    assert!(
        rig.encoder
            .property::<gst::Structure>("stats")
            .to_string()
            .contains("convert")
    );
});

case!(a_refused_memory_is_offered_only_once, [TestDriver], {
    stand_in::set("nvEncRegisterResource=8,0,1");
    let outcome = run(
        "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=160,height=64 ! cudaupload \
         ! video/x-raw(memory:CUDAMemory) ! imagefreeze num-buffers=12 ! nvh264enc name=encoder ! appsink name=sink",
    );
    assert_eq!(outcome.samples.len(), 12);
    // The driver would accept a second registration, and the frames after it would be read in place.
    let stats = outcome
        .element("encoder")
        .property::<gst::Structure>("stats");
    assert_eq!(stats.get::<u64>("convert-count"), Ok(12), "{stats}");
});

case!(rate_and_smaller_sizes_keep_the_session, [TestDriver], {
    stand_in::set("");
    let mut rig = Rig::parse("nvh264enc name=encoder bitrate=900", "video/x-h264");
    rig.set_size((320, 128));
    rig.feed(1);
    rig.encoder.set_property("bitrate", 700u32);
    rig.encoder.set_property("vbv-buffer-size", 100u32);
    rig.feed(1);
    let change = &events("reconfigure")[0];
    let fields = [
        "averageBitRate",
        "vbvBufferSize",
        "resetEncoder",
        "forceIDR",
    ];
    assert_eq!(
        fields.map(|name| &change[name]),
        ["716800", "102400", "0", "0"]
    );

    // The size changes with every frame, as when a captured window is being resized.
    for step in 0..30 {
        rig.set_size((160 + step * 4, 64 + step * 2));
        rig.feed(1);
    }
    assert_eq!(count("open"), 1);
    assert!(
        count("register") - count("unregister") < 8,
        "frames of old sizes are kept"
    );
    rig.set_size((336, 128));
    rig.feed(1);
    assert_eq!(
        (count("open"), count("destroy"), rig.finish().len()),
        (2, 1, 33)
    );
});

case!(reopens_where_the_driver_cannot_change, [TestDriver], {
    let inabilities = [
        "NV_ENC_CAPS_SUPPORT_DYN_RES_CHANGE=0 NV_ENC_CAPS_SUPPORT_DYN_BITRATE_CHANGE=0",
        "NV_ENC_CAPS_SUPPORT_DYN_RES_CHANGE=1 NV_ENC_CAPS_SUPPORT_DYN_BITRATE_CHANGE=1 nvEncReconfigureEncoder=8",
    ];
    for inability in inabilities {
        stand_in::set(&format!("sessions=1 {inability}"));
        let mut rig = Rig::new("nvenc", "bitrate=2000 bframes=2 qp-max=14");
        rig.feed(3);
        rig.encoder.set_property("bitrate", 1900u32);
        rig.feed(3);
        rig.set_size((152, 56));
        rig.feed(3);
        assert_shows(&rig.finish(), 0..9);
    }
    assert_eq!((count("open"), count("reconfigure")), (6, 0));
});

case!(reopens_for_other_tools_and_with_lookahead, [TestDriver], {
    stand_in::set("sessions=1");
    let mut rig = Rig::new("nvenc", FINE);
    rig.feed(2);
    rig.encoder.set_property("spatial-aq", true);
    rig.feed(2);
    rig.encoder.set_property("rc-lookahead", 4u32);
    rig.feed(2);
    rig.set_size((152, 56));
    rig.feed(2);
    assert_shows(&rig.finish(), 0..8);
    assert_eq!((count("open"), count("reconfigure")), (4, 0));
});

case!(
    a_preset_s_own_lookahead_is_reported_and_bounded,
    [TestDriver],
    {
        for (properties, held) in [
            ("preset=p7", 28),
            ("preset=p7 bframes=4", 31),
            ("preset=p7 rc-lookahead=2", 2),
            ("preset=p7 zerolatency=true", 0),
        ] {
            let mut rig = Rig::new("nvenc", &format!("{FINE} {properties}"));
            let latency = rig.harness.query_latency().unwrap();
            assert_eq!(
                (latency.seconds_f64() * 30.0).round() as u64,
                held,
                "{properties}"
            );
            rig.feed(held + 2);
            assert_shows(&rig.finish(), 0..held + 2);
        }
    }
);

case!(the_subsets_of_high_need_no_support, [TestDriver], {
    stand_in::set("profiles=5");
    for (profile, constraints) in [("progressive-high", 0x08), ("constrained-high", 0x0c)] {
        let mut rig =
            Rig::with_downstream("nvenc", FINE, &format!("video/x-h264,profile={profile}"));
        rig.feed(2);
        let samples = rig.finish();
        assert_eq!(field(&samples[0], "profile").unwrap(), profile);
        assert_eq!(units(&samples[0])[1][1..3], [100, constraints]);
        assert_shows(&samples, 0..2);
    }
});

case!(asks_before_using_a_feature, [TestDriver], {
    let features = [
        "LOOKAHEAD",
        "TEMPORAL_AQ",
        "WEIGHTED_PREDICTION",
        "CUSTOM_VBV_BUF_SIZE",
        "CABAC",
    ];
    let absent = features
        .map(|feature| format!("NV_ENC_CAPS_SUPPORT_{feature}=0"))
        .join(" ");
    stand_in::set(&format!("NV_ENC_CAPS_NUM_MAX_BFRAMES=0 {absent}"));
    let asked = [
        "bframes=2",
        "rc-lookahead=8",
        "temporal-aq=1",
        "weighted-pred=1",
        "vbv-buffer-size=99",
    ];
    let mut rig = Rig::new("nvenc", &format!("{FINE} {}", asked.join(" ")));
    rig.feed(2);
    rig.set_size((192, 64));
    rig.feed(2);
    assert_shows(&rig.finish(), 0..4);
    let warnings = rig.messages(gst::MessageType::Warning);
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(
        asked
            .iter()
            .all(|setting| warnings[0].contains(setting.split('=').next().unwrap())),
        "{warnings:?}"
    );
});

case!(uses_what_each_card_has, [TestDriver], {
    let (frames, fields) = ("1", "2");
    for (card, mode) in [
        ("pascal", fields),
        ("turing", frames),
        ("ada", frames),
        ("blackwell", fields),
    ] {
        stand_in::set(&format!("cards={card}"));
        let outcome = run(
            "videotestsrc num-buffers=7 ! video/x-raw,width=160,height=64,interlace-mode=interleaved \
             ! nvh264enc backend=nvenc bframes=7 ! appsink name=sink",
        );
        let config = events("initialize").pop().unwrap();
        assert_eq!(outcome.samples.len(), 7, "{card}");
        assert_eq!(config["frameFieldMode"], mode, "{card}");
        assert_eq!(config["frameIntervalP"], "5", "four B-frames on {card}");
        let mut rig = Rig::parse("nvh264enc name=encoder", "video/x-h264");
        rig.set_size((64, 32));
        assert_eq!(rig.active_backend() == "nvenc", card == "pascal");
    }
});

case!(
    without_b_frames_the_driver_is_told_not_to_reorder,
    [TestDriver],
    {
        stand_in::set("");
        for (properties, expected) in [("", "1"), ("rc-lookahead=8", "1"), ("bframes=1", "0")] {
            Rig::new("nvenc", properties);
            let config = events("initialize").pop().unwrap();
            assert_eq!(config["zeroReorderDelay"], expected, "{properties}");
        }
    }
);

case!(reports_frame_statistics, [TestDriver], {
    let mut rig = Rig::new("nvenc", "qp-const-i=20 qp-const-p=30 emit-frame-stats=true");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    rig.encoder.connect("frame-stats", false, move |arguments| {
        let stats = arguments[1].get::<gst::Structure>().unwrap();
        record
            .lock()
            .unwrap()
            .push(["frame-idx", "frame-avg-qp"].map(|name| stats.get::<u32>(name).unwrap()));
        None
    });
    rig.feed(3);
    rig.finish();
    assert_eq!(*seen.lock().unwrap(), [[0, 20], [1, 30], [2, 30]]);
});

case!(a_busy_engine_loses_no_frame, [TestDriver], {
    stand_in::set("nvEncEncodePicture=18,2,5");
    let mut rig = Rig::new("nvenc", FINE);
    rig.feed(5);
    assert_shows(&rig.finish(), 0..5);
});

case!(every_failure_is_reported_and_leaks_nothing, [TestDriver], {
    let calls = [
        "GetEncodeCaps=20",
        "GetEncodePresetConfigEx=12",
        "InitializeEncoder=10",
        "SetIOCudaStreams=20",
        "GetSequenceParams=20",
        "RegisterResource=23,2",
        "MapInputResource=16,2",
        "CreateBitstreamBuffer=10,2",
        "EncodePicture=4242,5",
        "LockBitstream=20,3",
    ];
    for call in calls {
        let name = format!("nvEnc{}", call.split('=').next().unwrap());
        stand_in::set(&format!("nvEnc{call}"));
        let mut rig = Rig::with_downstream("nvenc", "bframes=2", "video/x-h264,stream-format=avc");
        assert!(
            (0..20).any(|_| rig.try_push(rig.next_frame()).is_err()),
            "{call}"
        );
        // The other thread's call may fail in turn, and end the push before this one is reported.
        let names_it = |error: &String| error.contains(&name) && error.contains("The test asked");
        let errors = std::cell::RefCell::new(Vec::new());
        let is_named = crate::support::soon(|| {
            errors
                .borrow_mut()
                .extend(rig.messages(gst::MessageType::Error));
            errors.borrow().iter().any(names_it)
        });
        assert!(is_named, "{call}: {errors:?}");
        drop(rig);
        stand_in::set(&format!("{name}=0"));
        assert_eq!(count("open"), count("destroy"), "{call}");
    }
    assert_eq!(driver::count("live.device-memory"), 0);
});

case!(
    a_failed_end_of_stream_leaves_nothing_for_the_next,
    [TestDriver],
    {
        stand_in::set("nvEncEncodePicture=20,2,1");
        let mut rig = Rig::new("nvenc", &format!("{FINE} bframes=2"));
        rig.feed(2);
        rig.harness.push_event(gst::event::Eos::new());
        let errors = rig.messages(gst::MessageType::Error);
        let names_it = |error: &String| error.contains("nvEncEncodePicture");
        assert!(errors.iter().any(names_it), "{errors:?}");
        rig.flush();
        rig.feed(3);
        assert_shows(&rig.finish(), 2..5);
    }
);

case!(many_runs_return_to_the_baseline, [TestDriver], {
    stand_in::set("");
    for _ in 0..11 {
        run(
            "videotestsrc num-buffers=6 ! video/x-raw,format=UYVY,width=160,height=64 ! nvh264enc bframes=1 ! fakesink",
        );
        driver::assert_nothing_lives();
    }
    assert_eq!((count("open"), count("destroy")), (11, 11));
});

case!(
    uploaded_nv12_of_any_even_height_is_read_in_place,
    [TestDriver],
    {
        stand_in::load_unless_real();
        let outcome = run(
            "videotestsrc num-buffers=2 ! video/x-raw,format=NV12,width=160,height=66 ! nvh264enc name=encoder backend=nvenc ! fakesink",
        );
        let stats = outcome
            .element("encoder")
            .property::<gst::Structure>("stats");
        assert!(
            stats.has_field("registration-count") && !stats.has_field("convert-count"),
            "{stats}"
        );
    }
);

// Drivers from 530 on allow a GeForce at least three sessions.
case!(the_hardware_check_stays_below_the_session_limit, [NoGpu], {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-nvenc");
    std::fs::copy(script, scratch("test-nvenc")).unwrap();
    // It runs the script named `test` beside it, which here prints its arguments.
    link("/bin/echo".as_ref(), &scratch("test"));
    let output = tool("bash").arg(scratch("test-nvenc")).output().unwrap();
    let arguments = String::from_utf8(output.stdout).unwrap();
    let (_, threads) = arguments.split_once("--test-threads").unwrap();
    assert!(threads.trim().parse::<u32>().unwrap() < 3, "{arguments}");
});
