//! What one unchanging stream looks like.

use gst::prelude::*;
use gst_video::{VideoCaptionMeta, VideoCaptionType, VideoFormat, VideoInfo};

use super::pictures::{self, assert_shows};
use super::rig::*;
use crate::case;
use crate::support::{run, scratch, tool};

/// The QP is low enough that a wrong picture comes from a fault, and not from compression.
pub const FINE: &str = "qp-const=14";

on_every_backend!(codes_every_format_from_every_memory, |backend| {
    use VideoFormat::*;
    for upload in ["", "cudaupload !"] {
        for format in [
            Nv12, I420, Yv12, Y444, Vuya, Rgba, Rgbx, Bgra, Bgrx, Uyvy, Yuy2,
        ] {
            let description = format!("{upload} nvh264enc name=encoder backend={backend} {FINE}");
            let mut rig = Rig::parse(&description, "video/x-h264,profile=high");
            rig.set_info(pictures::info(format, 162, 66));
            rig.feed(3);
            println!("{upload} {format}");
            assert_shows(&rig.finish(), 0..3);
            assert_eq!(rig.active_backend(), backend);
        }
    }
});

on_every_backend!(takes_gl_memory, |backend| {
    for format in [VideoFormat::Rgba, VideoFormat::Nv12] {
        let chain = format!(
            "glupload ! video/x-raw(memory:GLMemory) ! nvh264enc name=encoder backend={backend} {FINE}"
        );
        let mut rig = Rig::parse(&chain, "video/x-h264");
        rig.set_info(pictures::info(format, SMALL.0, SMALL.1));
        rig.feed(4);
        assert_shows(&rig.finish(), 0..4);
    }
});

on_every_backend!(queued_gl_frames_keep_their_order, |backend| {
    let chain = format!(
        "glupload ! video/x-raw(memory:GLMemory) ! nvh264enc name=encoder backend={backend} gop-size=-1 {FINE}"
    );
    // In avc, NVENC is asked for its parameter sets, which must happen on the thread that encodes.
    let mut rig = Rig::parse(&chain, "video/x-h264,stream-format=avc");
    // `GstHarness` answers the latency query as a live source.
    let pad = rig.encoder.static_pad("sink").unwrap();
    pad.peer()
        .unwrap()
        .add_probe(gst::PadProbeType::QUERY_UPSTREAM, |_, info| {
            match info.query_mut().map(|query| query.view_mut()) {
                Some(gst::QueryViewMut::Latency(latency)) => {
                    latency.set(false, gst::ClockTime::ZERO, gst::ClockTime::NONE);
                    gst::PadProbeReturn::Handled
                }
                _ => gst::PadProbeReturn::Ok,
            }
        });
    rig.set_size(SMALL);
    rig.feed(20);
    rig.flush();
    rig.number = 0;
    rig.feed(20);
    rig.request_key_unit();
    rig.feed(10);
    rig.encoder.set_property("gop-size", 100);
    rig.feed(10);
    rig.set_size((176, 80));
    rig.feed(20);
    let has_input_thread = std::fs::read_dir("/proc/self/task").unwrap().any(|task| {
        std::fs::read_to_string(task.unwrap().path().join("comm"))
            .is_ok_and(|name| name.ends_with(":in\n"))
    });
    assert!(has_input_thread);
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 20, 30, 40]);
    assert_shows(&samples[..40], 0..40);
    assert_shows(&samples[40..], 40..60);
});

on_every_encoder!(an_odd_size_repeats_its_last_row_and_column, |backend| {
    use VideoFormat::*;
    for (format, (width, height)) in [
        (Nv12, (163, 67)),
        (I420, (163, 66)),
        (Bgrx, (162, 67)),
        (Bgrx, (163, 67)),
        (Uyvy, (163, 67)),
    ] {
        // Dark, but for a bright last column and row.
        let is_edge = |x: u32, y: u32| x + 1 >= width || y + 1 >= height;
        let mut rig = Rig::new(backend, "qp-const=8");
        rig.set_info(pictures::info(format, width, height));
        let grey = |x, y| [if is_edge(x, y) { 200 } else { 60 }, 128, 128];
        rig.push(pictures::painted(&rig.info, grey));
        let samples = rig.finish();
        let decoded = pictures::Planes::decode(&samples).remove(0);
        let even = [width, height].map(|side| side.next_multiple_of(2));
        let fields = samples[0].caps().unwrap().structure(0).unwrap();
        let in_caps = ["width", "height"].map(|name| fields.get::<i32>(name).unwrap() as u32);
        assert_eq!([in_caps, decoded.size()], [even; 2]);
        for (x, y) in (0..even[1]).flat_map(|y| (0..even[0]).map(move |x| (x, y))) {
            let found = [
                decoded.at(0, x, y),
                decoded.at(1, x / 2, y / 2),
                decoded.at(2, x / 2, y / 2),
            ];
            let is_near = found.iter().zip(grey(x, y)).all(|(a, b)| a.abs_diff(b) < 8);
            assert!(is_near, "{format} {width}x{height}: {found:?} at {x},{y}");
        }
    }
});

on_every_encoder!(the_vui_names_the_colours_and_the_aspect, |backend| {
    let cases = [
        ("NV12", "bt601", "bt601"),
        ("I420", "bt709", "bt709"),
        ("UYVY", "1:4:5:1", "1:4:5:1"),
        ("BGRx", "sRGB", "bt709"),
    ];
    for (format, given, coded) in cases {
        let mut rig = Rig::new(backend, FINE);
        let caps = format!(
            "video/x-raw,format={format},width=160,height=64,framerate=30/1,colorimetry={given},pixel-aspect-ratio=4/3"
        );
        rig.set_caps(caps.parse().unwrap());
        rig.feed(2);
        let samples = rig.finish();
        assert_eq!(field(&samples[0], "colorimetry").unwrap(), coded);
        assert_shows(&samples, 0..2);
        let decoded = pictures::decode(&samples, "video/x-raw");
        let info = VideoInfo::from_caps(decoded[0].caps().unwrap()).unwrap();
        assert_eq!(
            (info.colorimetry().to_string().as_str(), info.par()),
            (coded, (4, 3).into())
        );
    }
});

on_every_backend!(byte_stream_repeats_headers_at_each_idr, |backend| {
    let mut rig = Rig::new(backend, &format!("{FINE} gop-size=5"));
    rig.feed(7);
    rig.request_key_unit();
    rig.feed(4);
    let samples = rig.finish();
    assert_eq!(idrs(&samples), [0, 5, 7]);
    for sample in &samples {
        let kinds = kinds(sample);
        assert_eq!(kinds[0], DELIMITER);
        assert!(
            sample
                .buffer()
                .unwrap()
                .flags()
                .contains(gst::BufferFlags::MARKER)
        );
        assert_eq!(
            kinds[1..].starts_with(&[SPS, PPS]),
            kinds.contains(&IDR),
            "{kinds:?}"
        );
    }
    // A viewer who joins late.
    assert_shows(&samples[7..], 7..11);
});

on_every_backend!(avc_keeps_headers_in_the_caps, |backend| {
    for repeat in [false, true] {
        let properties = format!("{FINE} gop-size=3 aud=false repeat-sequence-header={repeat}");
        let mut rig = Rig::with_downstream(backend, &properties, "video/x-h264,stream-format=avc");
        rig.feed(5);
        let samples = rig.finish();
        assert!(
            samples
                .iter()
                .all(|sample| !kinds(sample).contains(&DELIMITER))
        );
        assert_eq!(
            [0, 3].map(|index| kinds(&samples[index]).contains(&SPS)),
            [repeat; 2]
        );
        assert_shows(&samples[3..], 3..5);
    }
});

on_every_backend!(gop_size_has_two_special_values, |backend| {
    for (gop, frames, expected) in [(0, 3, vec![0, 1, 2]), (-1, 80, vec![0])] {
        let mut rig = Rig::new(backend, &format!("gop-size={gop} preset=p1"));
        rig.feed(frames);
        assert_eq!(idrs(&rig.finish()), expected);
    }
});

on_every_backend!(
    gives_the_profile_and_level_that_downstream_asks_for,
    |backend| {
        let profiles = [
            ("high", 100),
            ("main", 77),
            ("constrained-high", 100),
            ("baseline", 66),
            ("constrained-baseline", 66),
        ];
        for (profile, idc) in profiles {
            let downstream = format!("video/x-h264,profile={profile},level=(string)3.1");
            let mut rig = Rig::with_downstream(backend, &format!("{FINE} bframes=1"), &downstream);
            rig.feed(4);
            let samples = rig.finish();
            assert_eq!(field(&samples[0], "profile").unwrap(), profile);
            assert_eq!(field(&samples[0], "level").unwrap(), "3.1");
            let sps = &units(&samples[0])[1];
            assert_eq!((sps[1], sps[3]), (idc, 31));
            assert_shows(&samples, 0..4);
        }
        let mut rig = Rig::new(backend, "");
        rig.feed(1);
        let first = &rig.finish()[0];
        assert_eq!(field(first, "profile").unwrap(), "high");
        assert!(field(first, "level").is_some());
    }
);

on_every_backend!(dts_rises_and_never_exceeds_pts, |backend| {
    let fractional = |number: u64| gst::ClockTime::SECOND * number * 1001 / 60_000;
    let variable = |number: u64| gst::ClockTime::MSECOND * (number / 3 * 500 + number % 3);
    for (rate, time) in [
        ((60_000, 1001), fractional as fn(u64) -> _),
        ((0, 1), variable),
    ] {
        for properties in ["", "bframes=3", "bframes=2 rc-lookahead=4 b-adapt=true"] {
            let mut rig = Rig::new(backend, &format!("{FINE} gop-size=10 {properties}"));
            rig.set_info(
                VideoInfo::builder(VideoFormat::Nv12, SMALL.0, SMALL.1)
                    .fps(rate)
                    .build()
                    .unwrap(),
            );
            for number in 0..14 {
                let mut frame = rig.next_frame();
                frame.make_mut().set_pts(time(number));
                rig.push(frame);
            }
            let samples = rig.finish();
            assert_dts_is_sound(&samples);
            let mut times: Vec<_> = samples.iter().map(running_time).collect();
            if properties == "bframes=3" {
                assert!(!times.is_sorted(), "B-frames reorder");
            }
            times.sort();
            assert_eq!(times, (0..14).map(time).collect::<Vec<_>>());
            assert_shows(&samples, 0..14);
        }
    }
});

on_every_backend!(
    no_frame_is_held_longer_than_the_reported_latency,
    |backend| {
        for properties in ["zerolatency=true", "bframes=2 rc-lookahead=3"] {
            let mut rig = Rig::new(backend, properties);
            rig.harness.set_drop_buffers(false);
            let latency = rig.harness.query_latency().unwrap();
            let held = (latency.seconds_f64() * 30.0).round() as u64;
            assert_eq!(held == 0, properties == "zerolatency=true");
            rig.feed(held);
            for _ in 0..8 {
                rig.feed(1);
                rig.harness.pull().unwrap();
            }
        }
    }
);

on_every_backend!(captions_become_sei, |backend| {
    for (mode, in_stream, on_buffer) in [
        ("insert", true, true),
        ("insert-and-drop", true, false),
        ("disabled", false, true),
    ] {
        let mut rig = Rig::new(backend, &format!("bframes=2 cc-insert={mode}"));
        for number in 0..5 {
            let mut frame = rig.next_frame();
            VideoCaptionMeta::add(
                frame.make_mut(),
                VideoCaptionType::Cea708Raw,
                &[0xfc, 0x80, number, 0xfa, 0, 0],
            );
            rig.push(frame);
        }
        let samples = rig.finish();
        let bare: Vec<_> = samples.iter().map(without_metas).collect();
        let decoded = pictures::decode(&bare, "video/x-raw");
        assert_eq!(decoded.len(), 5, "{mode}");
        for (number, picture) in decoded.iter().enumerate() {
            let caption = picture
                .buffer()
                .unwrap()
                .meta::<VideoCaptionMeta>()
                .map(|meta| meta.data().to_vec());
            assert_eq!(
                caption,
                in_stream.then(|| vec![0xfc, 0x80, number as u8, 0xfa, 0, 0]),
                "{mode}"
            );
        }
        assert_eq!(
            samples[0]
                .buffer()
                .unwrap()
                .meta::<VideoCaptionMeta>()
                .is_some(),
            on_buffer
        );
    }
});

pub fn without_metas(sample: &gst::Sample) -> gst::Sample {
    let flags = gst::BufferCopyFlags::MEMORY
        | gst::BufferCopyFlags::TIMESTAMPS
        | gst::BufferCopyFlags::FLAGS;
    let buffer = sample.buffer().unwrap().copy_region(flags, ..).unwrap();
    gst::Sample::builder()
        .buffer(&buffer)
        .caps(&sample.caps_owned().unwrap())
        .build()
}

on_every_backend!(hdr_caps_become_sei, |backend| {
    let display = "34000:16000:13250:34500:7500:3000:15635:16450:10000000:1";
    let mut rig = Rig::parse(
        &format!("nvh264enc name=encoder backend={backend}"),
        "video/x-h264",
    );
    let mut caps = rig.info.to_caps().unwrap();
    caps.make_mut().set("mastering-display-info", display);
    caps.make_mut().set("content-light-level", "1000:400");
    rig.set_caps(caps);
    rig.feed(2);
    let samples = rig.finish();
    assert!(!kinds(&samples[1]).contains(&SEI));
    let mut parser = gst_check::Harness::new("h264parse");
    parser.set_caps_str(
        "video/x-h264,stream-format=byte-stream",
        "video/x-h264,stream-format=avc",
    );
    parser.push(samples[0].buffer_owned().unwrap()).unwrap();
    parser.push_event(gst::event::Eos::new());
    let parsed = gst::Sample::builder()
        .caps(&parser.sinkpad().unwrap().current_caps().unwrap())
        .build();
    assert_eq!(field(&parsed, "mastering-display-info").unwrap(), display);
    assert_eq!(field(&parsed, "content-light-level").unwrap(), "1000:400");
});

on_every_backend!(interlaced_input_is_coded, |backend| {
    // Baseline has no fields, and they cannot be cropped to a height of 66.
    for (profile, height) in [("high", 64), ("constrained-baseline", 64), ("high", 66)] {
        let mut rig =
            Rig::with_downstream(backend, FINE, &format!("video/x-h264,profile={profile}"));
        let info = VideoInfo::builder(VideoFormat::Nv12, SMALL.0, height).fps(30);
        rig.set_info(
            info.interlace_mode(gst_video::VideoInterlaceMode::Interleaved)
                .build()
                .unwrap(),
        );
        rig.feed(3);
        let samples = rig.finish();
        // GStreamer's own conversion of such fields is wrong in the last rows.
        let decoded = match height {
            66 => pictures::decode(&samples, "video/x-raw,height=66"),
            _ => assert_shows(&samples, 0..3),
        };
        assert_eq!(decoded.len(), 3);
    }
});

fn assert_lossless(backend: &str) {
    for (format, properties, overruled) in [
        (VideoFormat::Nv12, "preset=lossless", None),
        (VideoFormat::Y444, "preset=lossless", None),
        (VideoFormat::Nv12, "preset=p4 tune=lossless", None),
        (
            VideoFormat::Nv12,
            "tune=lossless rc-mode=cbr qp-min=9",
            Some("rc-mode, qp-min"),
        ),
    ] {
        let mut rig = Rig::new(backend, properties);
        rig.set_info(pictures::info(format, SMALL.0, SMALL.1));
        let frame = pictures::noise(&rig.info, 1);
        rig.push(frame.clone());
        let samples = rig.finish();
        assert_eq!(field(&samples[0], "profile").unwrap(), "high-4:4:4");
        let decoded = pictures::decode(&samples, &format!("video/x-raw,format={format}"));
        assert!(
            *decoded[0].buffer().unwrap().map_readable().unwrap() == *frame.map_readable().unwrap()
        );
        let warning = rig.messages(gst::MessageType::Warning).pop();
        assert_eq!(
            warning.as_ref().and_then(|text| text.rsplit(": ").next()),
            overruled
        );
    }
}

case!(lossless_is_exact_in_software, [NoGpu], {
    assert_lossless("software")
});
case!(lossless_is_exact_on_nvenc, [TestDriver, Gpu], {
    crate::support::need_elements(&["avdec_h264"]);
    super::stand_in::load_unless_real();
    assert_lossless("nvenc")
});
case!(lossless_does_not_rely_on_nvenc_s_preset, [TestDriver], {
    super::stand_in::set("preset_bypass=0");
    assert_lossless("nvenc")
});

on_every_backend!(muxes_into_mp4_that_ffmpeg_reads_strictly, |backend| {
    let (mut ffmpeg, file) = (tool("ffmpeg"), scratch("out.mp4"));
    let outcome = run(&format!(
        "videotestsrc num-buffers=25 ! video/x-raw,width=160,height=64,framerate=60000/1001 \
         ! nvh264enc backend={backend} bframes=3 gop-size=12 ! mp4mux name=mux ! filesink location={}",
        file.display()
    ));
    let mux = outcome.element("mux");
    assert!(!outcome.messages.iter().any(|message| {
        message.type_() == gst::MessageType::Warning && message.src() == Some(mux.upcast_ref())
    }));
    ffmpeg
        .args(["-v", "warning", "-err_detect", "explode", "-i"])
        .arg(&file);
    let output = ffmpeg.args(["-f", "rawvideo", "-"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(output.stdout.len(), 25 * 160 * 64 * 3 / 2);
});
