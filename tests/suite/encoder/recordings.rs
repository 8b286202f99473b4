//! Properties that change while playing: recordings survive them, and live streams follow them.

use std::path::PathBuf;

use gst::prelude::*;

use super::ffmpeg::{self, header_values, picture_sums};
use crate::case;
use crate::support::{Outcome, launch, need_elements, run_pipeline, scratch, tool};

/// Frames from one change to the next.
const STEP: usize = 3;
/// File names, and the muxers that store the parameter sets only once.
const RECORDERS: [(&str, &str); 4] = [
    ("fragmented.mp4", "mp4mux fragment-duration=500"),
    ("plain.mp4", "mp4mux"),
    ("out.mkv", "matroskamux"),
    ("out.flv", "flvmux"),
];
const TS: (&str, &str) = ("out.ts", "h264parse ! mpegtsmux");
const FORMATS: [&str; 2] = [
    "video/x-h264,stream-format=avc",
    "video/x-h264,stream-format=byte-stream ! h264parse",
];

fn into_file((name, muxer): (&str, &str)) -> String {
    format!("{muxer} ! filesink location={}", scratch(name).display())
}

/// Encodes into `tail`. Each of `changes` is `name=value` pairs that are set together, `STEP` frames after the last.
fn changing(
    backend: &str,
    properties: &str,
    changes: &[impl ToString],
    tail: &str,
) -> gst::Pipeline {
    let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
    let pipeline = launch(&format!(
        "videotestsrc num-buffers={} horizontal-speed=3 ! video/x-raw,format=NV12,width=160,height=64,framerate=30/1 \
         ! nvh264enc name=encoder backend={backend} {properties} ! {tail}",
        (changes.len() + 1) * STEP
    ));
    let encoder = pipeline.by_name("encoder").unwrap();
    let pad = encoder.static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, info| {
        let frame = info.buffer().unwrap().offset() as usize;
        if frame > 0 && frame.is_multiple_of(STEP) {
            for pair in changes[frame / STEP - 1].split(' ') {
                let (name, value) = pair.split_once('=').unwrap();
                pad.parent_element()
                    .unwrap()
                    .set_property_from_str(name, value);
            }
        }
        gst::PadProbeReturn::Ok
    });
    pipeline
}

fn play(backend: &str, properties: &str, changes: &[impl ToString], tail: &str) -> Outcome {
    let outcome = run_pipeline(&changing(backend, properties, changes, tail));
    assert_eq!(outcome.error(), None, "{tail}");
    outcome
}

/// The properties whose new values the encoder has reported to be unused.
fn refused(outcome: &Outcome) -> Vec<String> {
    let name = |text: &String| {
        Some(
            text.split_once("new value of ")?
                .1
                .split_once(':')?
                .0
                .into(),
        )
    };
    outcome.warnings().iter().filter_map(name).collect()
}

/// Every value of an enum or switch, and a number's ends and some values between.
fn values_of(spec: &glib::ParamSpec) -> Vec<String> {
    let numbers = |least: i64, most: i64| {
        let between = [1, 20, 1000].into_iter().filter(|&value| value < most);
        between
            .chain([most, least])
            .map(|value| value.to_string())
            .collect()
    };
    if let Some(spec) = spec.downcast_ref::<glib::ParamSpecEnum>() {
        spec.enum_class()
            .values()
            .iter()
            .map(|value| value.nick().into())
            .collect()
    } else if let Some(spec) = spec.downcast_ref::<glib::ParamSpecUInt>() {
        numbers(spec.minimum().into(), spec.maximum().into())
    } else if let Some(spec) = spec.downcast_ref::<glib::ParamSpecInt>() {
        numbers(spec.minimum().into(), spec.maximum().into())
    } else if let Some(spec) = spec.downcast_ref::<glib::ParamSpecDouble>() {
        numbers(spec.minimum() as i64, spec.maximum() as i64)
    } else {
        vec!["true".into(), "false".into()]
    }
}

/// Takes each property that may change while playing through its values, and back to the first.
fn every_change(properties: &str) -> Vec<String> {
    let encoder = gst::parse::launch(&format!("nvh264enc {properties}")).unwrap();
    let mut changes = Vec::new();
    for spec in encoder.list_properties().iter() {
        if spec.flags().contains(gst::PARAM_FLAG_MUTABLE_PLAYING) {
            let first = encoder
                .property_value(spec.name())
                .serialize()
                .unwrap()
                .into();
            let mut values = values_of(spec);
            values.retain(|value| *value != first);
            values.push(first);
            changes.extend(
                values
                    .iter()
                    .map(|value| format!("{}={value}", spec.name())),
            );
        }
    }
    assert!(changes.len() > 100, "{changes:?}");
    changes
}

fn assert_complete(file: &str, changes: usize) -> Vec<String> {
    let pictures = picture_sums(&scratch(file));
    assert_eq!(pictures.len(), (changes + 1) * STEP, "{file}");
    pictures
}

fn need_muxers() {
    tool("ffmpeg");
    need_elements(&["mp4mux", "matroskamux", "flvmux", "mpegtsmux"]);
}

fn sweep(backend: &str, format: &str, properties: &str) {
    need_muxers();
    let branch = |output| format!("tee. ! queue ! {}", into_file(output));
    let branches = RECORDERS.map(branch).join(" ");
    let changes = every_change(properties);
    let tail = format!("{format} ! tee name=tee {branches} {}", branch(TS));
    drop(play(backend, properties, &changes, &tail));
    // The transport stream has its parameter sets before each IDR, so its pictures are the right ones.
    let expected = assert_complete(TS.0, changes.len());
    for (file, _) in RECORDERS {
        assert!(assert_complete(file, changes.len()) == expected, "{file}");
    }
}

on_every_encoder!(avc_survives_every_property, |backend| {
    sweep(backend, FORMATS[0], "");
});

on_every_encoder!(a_parsed_byte_stream_survives_every_property, |backend| {
    sweep(
        backend,
        FORMATS[1],
        "bframes=2 gop-size=8 rc-mode=cbr bitrate=200",
    );
});

/// Changes that need other parameter sets on one backend or another.
const UPSETTING: [&str; 5] = [
    "bitrate=1000",
    "cabac=false",
    "bframes=2",
    "bitrate=30000",
    "tune=lossless",
];

on_every_backend!(each_recorder_is_recognised_alone, |backend| {
    need_muxers();
    let parsed = |muxer| format!("{} ! queue ! {muxer}", FORMATS[1]);
    let mut tails = RECORDERS
        .map(|output| (output.0, parsed(into_file(output))))
        .to_vec();
    let split = format!(
        "splitmuxsink muxer-factory=matroskamux location={}",
        scratch("split.mkv").display()
    );
    tails.push(("split.mkv", parsed(split)));
    let rtp = "rtph264pay ! queue ! rtph264depay ! h264parse ! matroskamux";
    tails.push((
        "rtp.mkv",
        format!("{rtp} ! filesink location={}", scratch("rtp.mkv").display()),
    ));
    for (file, tail) in tails {
        let outcome = play(backend, "bitrate=200", &UPSETTING, &tail);
        assert_eq!(refused(&outcome), ["cabac", "bframes", "tune"], "{tail}");
        drop(outcome);
        assert_complete(file, UPSETTING.len());
    }
});

on_every_backend!(a_stream_does_not_turn_lossless_on_the_way, |backend| {
    let outcome = play(backend, "", &["tune=lossless"], "fakesink");
    assert_eq!(refused(&outcome), ["tune"]);
});

// The application may hand the samples to a muxer in another pipeline.
on_every_backend!(an_application_gets_one_sps_and_pps, |backend| {
    let tail = "video/x-h264,stream-format=byte-stream ! h264parse ! video/x-h264,stream-format=avc ! appsink name=sink";
    let outcome = play(backend, "bitrate=200", &UPSETTING, tail);
    let caps = |sample: &gst::Sample| sample.caps_owned();
    assert_eq!(outcome.samples.len(), (UPSETTING.len() + 1) * STEP);
    assert!(
        outcome
            .samples
            .iter()
            .all(|it| caps(it) == caps(&outcome.samples[0]))
    );
});

on_every_backend!(a_recording_takes_the_changes_that_fit, |backend| {
    need_muxers();
    let changes = [
        "rc-mode=constqp qp-const=40",
        "qp-const=10",
        // The second of these is refused.
        "num-slices=2 cabac=false",
        "gop-size=2",
    ];
    let outcome = play(backend, "", &changes, &into_file(RECORDERS[2]));
    assert_eq!(refused(&outcome), ["cabac"]);
    drop(outcome);
    let file = scratch(RECORDERS[2].0);
    assert_complete(RECORDERS[2].0, changes.len());
    let sizes = ffmpeg::probe(&file, "packet=size");
    let size = |frame: usize| sizes[frame].parse::<u32>().unwrap();
    assert!(size(2 * STEP + 1) > 2 * size(STEP + 1), "{sizes:?}");
    assert_eq!(header_values(&file, "first_mb_in_slice")[..2], [0, 20]);
    assert_eq!(
        ffmpeg::probe(&file, "packet=flags")[4 * STEP..],
        ["K_", "__", "K_"]
    );
});

/// Pipelines to a receiver that accepts new parameter sets, each with the file that it receives.
fn live_tails() -> [(PathBuf, String); 3] {
    let received = "rtph264pay ! rtph264depay ! video/x-h264,stream-format=byte-stream";
    let raw = "video/x-h264,stream-format=byte-stream ! tee name=tee ! queue ! avdec_h264 ! fakesink tee. ! queue";
    [TS, ("rtp.h264", received), ("raw.h264", raw)]
        .map(|output| (scratch(output.0), into_file(output)))
}

on_every_backend!(a_live_stream_takes_every_change, |backend| {
    need_muxers();
    need_elements(&["avdec_h264"]);
    for (file, tail) in live_tails() {
        let changes = &UPSETTING[..4];
        let outcome = play(backend, "bitrate=200", changes, &tail);
        assert_eq!(refused(&outcome), [""; 0], "{tail}");
        drop(outcome);
        assert_eq!(
            picture_sums(&file).len(),
            (changes.len() + 1) * STEP,
            "{tail}"
        );
        assert_eq!(header_values(&file, "level_idc"), [31, 41], "{tail}");
        assert_eq!(
            header_values(&file, "entropy_coding_mode_flag"),
            [1, 0],
            "{tail}"
        );
        assert!(
            ffmpeg::probe(&file, "frame=pict_type").contains(&"B".into()),
            "{tail}"
        );
    }
});

on_every_encoder!(a_transport_stream_survives_every_property, |backend| {
    need_muxers();
    let changes = every_change("");
    drop(play(backend, "", &changes, &into_file(TS)));
    assert_complete(TS.0, changes.len());
});

// Some recorders keep the last seconds in a queue, and link a muxer to it when something happens.
case!(a_queue_that_waits_for_a_recorder_counts_as_one, [NoGpu], {
    for (blocked, expected) in [(true, &["cabac"][..]), (false, &[])] {
        let end = if blocked {
            "queue leaky=downstream"
        } else {
            "valve drop=true"
        };
        let tail = format!("tee name=tee ! queue ! fakesink tee. ! {end} name=end");
        let pipeline = changing("software", "", &["cabac=false"], &tail);
        if blocked {
            let pad = pipeline.by_name("end").unwrap().static_pad("src").unwrap();
            pad.add_probe(gst::PadProbeType::BLOCK_DOWNSTREAM, |_, _| {
                gst::PadProbeReturn::Ok
            });
        }
        assert_eq!(refused(&run_pipeline(&pipeline)), expected);
    }
});

case!(
    hrd_parameters_do_not_tie_the_sps_to_a_bitrate,
    [TestDriver],
    env = [("TEST_NVENC", "hrd=1")],
    {
        need_muxers();
        let changes = ["bitrate=1000", "gop-size=2"];
        let outcome = play(
            "nvenc",
            "bitrate=200 gop-size=4",
            &changes,
            &into_file(RECORDERS[2]),
        );
        assert_eq!(refused(&outcome), [""; 0]);
        drop(outcome);
        assert_complete(RECORDERS[2].0, changes.len());
    }
);

/// The R, G and B that FFmpeg shows at the left edge and in the middle of each 160x64 picture.
fn edge_and_middle(file: &std::path::Path) -> Vec<[[u8; 3]; 2]> {
    let mut ffmpeg = tool("ffmpeg");
    ffmpeg.args(["-v", "error", "-i"]).arg(file);
    ffmpeg.args("-fps_mode passthrough -pix_fmt rgb24 -f rawvideo -".split(' '));
    let bytes = ffmpeg.output().unwrap().stdout;
    let pictures = bytes.as_chunks::<3>().0.chunks(160 * 64);
    pictures
        .map(|it| [it[32 * 160 + 4], it[32 * 160 + 80]])
        .collect()
}

on_every_backend!(a_recording_survives_new_pictures, |backend| {
    need_muxers();
    const FIRST: &str = "NV12,width=160,height=64,colorimetry=bt601";
    let (orange, black) = ([200, 100, 40], [0; 3]);
    // Each part's caps, and whether it has another shape than the first.
    let parts = [
        (FIRST, false),
        ("NV12,width=320,height=128,colorimetry=bt601", false),
        ("NV12,width=160,height=64,colorimetry=bt709", false),
        ("BGRx,width=97,height=97", true),
        (
            "NV12,width=160,height=64,colorimetry=bt601,pixel-aspect-ratio=1/2",
            true,
        ),
        ("Y444,width=160,height=64,colorimetry=bt601", false),
        (
            "NV12,width=160,height=64,colorimetry=bt601,interlace-mode=interleaved",
            false,
        ),
        (FIRST, false),
    ];
    let source = |(caps, _)| {
        format!(
            "videotestsrc num-buffers={STEP} pattern=solid-color foreground-color=0xffc86428 ! video/x-raw,format={caps} ! c. "
        )
    };
    let sources = parts.map(source).concat();
    for (output, format) in RECORDERS[..3].iter().zip(FORMATS.iter().cycle()) {
        let outcome = crate::support::run(&format!(
            "{sources} concat name=c ! nvh264enc backend={backend} qp-const=12 ! {format} ! {}",
            into_file(*output)
        ));
        assert_eq!(outcome.error(), None, "{output:?}");
        let warnings = outcome.warnings();
        assert_eq!(
            warnings
                .iter()
                .filter(|it| it.contains("while recording"))
                .count(),
            parts.len() - 2
        );
        drop(outcome);
        assert_complete(output.0, parts.len() - 1);
        for (number, shown) in edge_and_middle(&scratch(output.0)).iter().enumerate() {
            let (caps, has_borders) = parts[number / STEP];
            let expected = [if has_borders { black } else { orange }, orange];
            let mut pairs = shown.as_flattened().iter().zip(expected.as_flattened());
            assert!(
                pairs.all(|(a, b)| a.abs_diff(*b) <= 5),
                "{output:?}, {caps}: {shown:?}"
            );
        }
    }
});

// PQ's reference white, at 58%, is nearly the white of SDR. Left as it is, it would be a middle grey.
on_every_backend!(hdr_is_tone_mapped_into_an_sdr_recording, |backend| {
    need_muxers();
    let source = |caps| {
        format!(
            "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff949494 ! video/x-raw,format=NV12,width=160,height=64,colorimetry={caps} ! c. "
        )
    };
    let outcome = crate::support::run(&format!(
        "{} concat name=c ! nvh264enc backend={backend} qp-const=12 ! h264parse ! {}",
        ["bt709", "bt2100-pq"].map(source).concat(),
        into_file(RECORDERS[2])
    ));
    assert_eq!(outcome.error(), None);
    drop(outcome);
    let shown = edge_and_middle(&scratch(RECORDERS[2].0));
    assert!(
        shown[0][1][1].abs_diff(148) <= 3 && shown[1][1][1].abs_diff(230) <= 5,
        "{shown:?}"
    );
});
