//! The backend as users reach it, through `nvh264enc`.

use gst::prelude::*;

use super::decode::{decode, psnr, unpadded};
use crate::case;
use crate::support::{Outcome, bytes_of, launch, run, run_pipeline};

fn source(frames: u32, caps: &str) -> String {
    format!(
        "videotestsrc num-buffers={frames} horizontal-speed=2 ! video/x-raw,width=96,height=64,framerate=30/1{caps}"
    )
}

fn pipeline(frames: u32, options: &str) -> gst::Pipeline {
    launch(&format!(
        "{} ! nvh264enc name=enc backend=cuda {options} ! video/x-h264,stream-format=byte-stream ! appsink name=sink",
        source(frames, ",format=NV12")
    ))
}

fn units(outcome: &Outcome) -> Vec<Vec<u8>> {
    assert_eq!(outcome.error(), None);
    outcome.samples.iter().map(bytes_of).collect()
}

fn nal_types(unit: &[u8]) -> Vec<u8> {
    let starts = unit.windows(4).filter(|window| window[..3] == [0, 0, 1]);
    starts.map(|window| window[3] & 31).collect()
}

/// Calls `action` on the encoder just before frame `number` reaches it.
fn before_frame(
    pipeline: &gst::Pipeline,
    number: u64,
    action: impl Fn(&gst::Element) + Send + Sync + 'static,
) {
    let pad = pipeline.by_name("enc").unwrap().static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
        if info.buffer().unwrap().offset() == number {
            action(&pad.parent_element().unwrap());
        }
        gst::PadProbeReturn::Ok
    });
}

case!(shows_the_input_whatever_its_format, [TestDriver, Gpu], {
    for format in ["NV12", "I420"] {
        let source = source(5, &format!(",format={format}"));
        let raw = run(&format!(
            "{source} ! videoconvert ! video/x-raw,format=NV12 ! appsink name=sink"
        ));
        let coded = run(&format!(
            "{source} ! nvh264enc backend=cuda qp-const=10 ! video/x-h264,stream-format=byte-stream ! appsink name=sink"
        ));
        let expected: Vec<_> = raw.samples.iter().flat_map(unpadded).collect();
        let quality = psnr(&expected, &decode(&units(&coded).concat()));
        assert!(quality > 48.0, "{format}: {quality} dB");
    }
});

case!(places_key_frames_and_slices, [TestDriver, Gpu], {
    let pipeline = pipeline(10, "gop-size=4 num-slices=3");
    before_frame(&pipeline, 5, |encoder| {
        let request = gst_video::UpstreamForceKeyUnitEvent::builder().build();
        assert!(encoder.static_pad("src").unwrap().send_event(request));
    });
    let units = units(&run_pipeline(&pipeline));
    for (frame, unit) in units.iter().enumerate() {
        let expected: &[u8] = if [0, 4, 5, 9].contains(&frame) {
            &[9, 7, 8, 5, 5, 5]
        } else {
            &[9, 1, 1, 1]
        };
        assert_eq!(nal_types(unit), expected, "frame {frame}");
    }
    assert_eq!(decode(&units.concat()).len(), 10 * 96 * 64 * 3 / 2);
});

case!(changes_its_bitrate_without_an_idr, [TestDriver, Gpu], {
    let pipeline = pipeline(80, "gop-size=-1 rc-mode=cbr bitrate=240 vbv-buffer-size=24");
    before_frame(&pipeline, 40, |encoder| {
        encoder.set_property("bitrate", 90u32)
    });
    let units = units(&run_pipeline(&pipeline));
    assert!(units[1..].iter().all(|unit| !nal_types(unit).contains(&5)));
    for (second, kilobits) in [(&units[10..40], 240.0), (&units[50..], 90.0)] {
        let sent = second.concat().len() as f64 / 128.0;
        assert!(
            (sent - kilobits).abs() <= 24.0,
            "{sent} kbit in a second at {kilobits}"
        );
    }
});

case!(
    signals_the_profile_level_and_picture_format,
    [TestDriver, Gpu],
    {
        let source = source(2, ",format=NV12,pixel-aspect-ratio=4/3,colorimetry=bt709");
        for (asked, profile) in [
            ("", "high"),
            (",profile=main", "main"),
            (",profile=constrained-baseline", "constrained-baseline"),
        ] {
            let coded = run(&format!(
                "{source} ! nvh264enc backend=cuda bitrate=90 ! video/x-h264,stream-format=byte-stream{asked} ! appsink name=sink"
            ));
            let stream = units(&coded).concat();
            assert_eq!(decode(&stream).len(), 2 * 96 * 64 * 3 / 2);
            // Read from a file, the parser knows only what the stream says.
            let path = crate::support::scratch("parsed.264");
            std::fs::write(&path, stream).unwrap();
            let parsed = run(&format!(
                "filesrc location={} ! h264parse ! appsink name=sink",
                path.display()
            ));
            let expected: gst::Caps = format!("video/x-h264,width=96,height=64,framerate=30/1,pixel-aspect-ratio=4/3,colorimetry=bt709,level=(string)3.1,profile={profile}").parse().unwrap();
            let caps = parsed.samples[0].caps().unwrap();
            assert!(caps.is_subset(&expected), "{caps}");
        }
    }
);

case!(warns_once_about_what_it_lacks, [TestDriver, Gpu], {
    assert_eq!(run_pipeline(&pipeline(3, "")).warnings(), [""; 0]);
    let outcome = run_pipeline(&pipeline(3, "bframes=2 nonref-p=true strict-gop=true"));
    let warnings = outcome.warnings();
    assert!(
        matches!(&warnings[..], [only] if only.contains("nonref-p") && only.contains("strict-gop") && !only.contains("bframes")),
        "{warnings:?}"
    );
    assert_eq!(units(&outcome).len(), 3);
});

case!(refuses_what_it_cannot_code, [TestDriver, Gpu], {
    for (caps, options, reason) in [
        ("format=Y444", "", "4:4:4"),
        ("format=NV12", "preset=lossless", "lossless"),
        ("format=NV12,width=8208", "", "8192"),
    ] {
        let outcome = run_pipeline(&launch(&format!(
            "videotestsrc num-buffers=1 ! video/x-raw,height=64,{caps} ! nvh264enc backend=cuda {options} ! fakesink"
        )));
        let said = outcome.error().unwrap_or_default();
        assert!(said.contains(reason), "{caps} {options}: {said}");
    }
});

case!(captions_count_towards_the_buffer, [TestDriver, Gpu], {
    let pipeline = pipeline(20, "rc-mode=cbr bitrate=120 vbv-buffer-size=4");
    let pad = pipeline.by_name("enc").unwrap().static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, |_, info| {
        let buffer = info.buffer_mut().unwrap().make_mut();
        gst_video::VideoCaptionMeta::add(
            buffer,
            gst_video::VideoCaptionType::Cea708Raw,
            &[0xfc; 60],
        );
        gst::PadProbeReturn::Ok
    });
    let units = units(&run_pipeline(&pipeline));
    assert_eq!(units.len(), 20);
    for unit in units {
        assert!(nal_types(&unit).contains(&6));
        assert!((506..=512).contains(&unit.len()), "{} bytes", unit.len());
    }
});
