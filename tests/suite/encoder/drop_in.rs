//! Runs upstream's unmodified `nvh264enc` of GStreamer 1.28 against the stand-in, beside ours.

use std::path::{Path, PathBuf};
use std::process::Command;

use gst::prelude::*;

use super::stand_in::{self, Fields, events, events_in};
use crate::case;
use crate::support::files::link;
use crate::support::{data, run, scratch, skip};

const HIGH: &str = "video/x-h264,profile=high";
const MAIN_AVC: &str = "video/x-h264,profile=main,stream-format=avc";

/// Properties, and what downstream takes.
const SETTINGS: &[(&str, &str)] = &[
    ("", "video/x-h264"),
    ("", MAIN_AVC),
    ("preset=hp rc-mode=vbr-hq", HIGH),
    ("preset=default rc-mode=vbr-hq const-quality=23.5", MAIN_AVC),
    (
        "preset=hq rc-mode=vbr-minqp qp-min-i=20 qp-min-b=25",
        MAIN_AVC,
    ),
    ("preset=low-latency rc-mode=cbr-hq bitrate=800", MAIN_AVC),
    (
        "preset=low-latency-hp rc-mode=cbr-ld-hq strict-gop=true nonref-p=true",
        MAIN_AVC,
    ),
    ("preset=low-latency-hq", "video/x-h264,profile=baseline"),
    ("preset=lossless", "video/x-h264"),
    ("preset=lossless-hp gop-size=0", "video/x-h264"),
    ("preset=hq tune=ultra-low-latency", MAIN_AVC),
    ("preset=hp rc-mode=vbr multi-pass=two-pass", MAIN_AVC),
    ("qp-const=20", MAIN_AVC),
    (
        "rc-mode=constqp qp-const-i=20 qp-const-b=30 bframes=1",
        MAIN_AVC,
    ),
    ("qp-min=10 qp-max=40", MAIN_AVC),
    ("qp-max-i=30 qp-max-p=35 qp-min-p=5", MAIN_AVC),
    (
        "preset=p1 tune=ultra-low-latency rc-mode=cbr multi-pass=two-pass-quarter vbv-buffer-size=100",
        MAIN_AVC,
    ),
    ("preset=p2 rc-mode=cbr-ld-hq", MAIN_AVC),
    (
        "preset=p4 tune=high-quality rc-mode=vbr bitrate=2000 max-bitrate=4000 multi-pass=two-pass",
        MAIN_AVC,
    ),
    (
        "preset=p5 bframes=3 rc-lookahead=20 i-adapt=true temporal-aq=true",
        MAIN_AVC,
    ),
    (
        "preset=p6 spatial-aq=true aq-strength=8 weighted-pred=true",
        MAIN_AVC,
    ),
    (
        "preset=p7 cabac=false num-slices=4 aud=false repeat-sequence-header=true",
        MAIN_AVC,
    ),
    ("preset=12 tune=2 rc-mode=2 multi-pass=1", MAIN_AVC),
    ("gop-size=-1 bframes=2", MAIN_AVC),
    ("bframes=2", "video/x-h264,profile=constrained-baseline"),
    ("bframes=2", "video/x-h264,profile=progressive-high"),
    ("bframes=2", "video/x-h264,profile=constrained-high"),
    ("bframes=2", "video/x-h264"),
    ("gop-size=0 aq-strength=5", MAIN_AVC),
    ("preset=p3 tune=lossless rc-mode=constqp", "video/x-h264"),
    ("preset=p7 zerolatency=true", MAIN_AVC),
    ("preset=p6 bframes=4 i-adapt=true b-adapt=true", MAIN_AVC),
];

const SMALL: &str = "format=NV12,width=320,height=240,framerate=30/1";

/// Inputs, for the presets that depend on the size and for the VUI.
const INPUTS: &[(&str, &str)] = &[
    (
        "format=NV12,width=1920,height=1080,framerate=60000/1001",
        "preset=low-latency rc-mode=cbr-hq",
    ),
    (
        "format=NV12,width=1920,height=1080,framerate=25/1",
        "preset=hq rc-mode=vbr-hq",
    ),
    (
        "format=NV12,width=3840,height=2160,framerate=25/1",
        "preset=hq rc-mode=vbr-hq",
    ),
    (
        "format=NV12,width=3840,height=2160,framerate=25/1",
        "preset=low-latency rc-mode=cbr-ld-hq",
    ),
    (
        "format=NV12,width=720,height=576,framerate=0/1,pixel-aspect-ratio=64/45,colorimetry=1:4:5:3",
        "",
    ),
    (
        "format=Y444,width=320,height=240,framerate=30/1,colorimetry=bt2020",
        "bframes=1",
    ),
];

struct Upstream {
    prefix: PathBuf,
}

impl Upstream {
    fn find() -> Self {
        let prefix = std::env::var_os("NVCODEC_GST_128").map(PathBuf::from);
        let Some(prefix) = prefix.filter(|prefix| prefix.exists()) else {
            skip("NVCODEC_GST_128 names no GStreamer 1.28");
        };
        std::fs::create_dir(scratch("upstream")).unwrap();
        for plugin in ["nvcodec", "coreelements", "videotestsrc"] {
            let file = format!("libgst{plugin}.so");
            link(
                &prefix.join("lib/gstreamer-1.0").join(&file),
                &scratch("upstream").join(file),
            );
        }
        Self { prefix }
    }

    /// What one of its tools prints. The stand-in logs to `log`.
    fn run(&self, tool: &str, arguments: &str, log: &Path) -> String {
        printed(
            self.command(tool, arguments)
                .env("TEST_NVENC", format!("log={}", log.display())),
        )
    }

    fn command(&self, tool: &str, arguments: &str) -> Command {
        let mut command = Command::new(self.prefix.join("bin").join(tool));
        command
            .args(arguments.split_whitespace())
            .env_remove("GST_PLUGIN_PATH")
            // It notifies a property under an old name when it turns B-frames off.
            .env_remove("G_DEBUG")
            .env("GST_PLUGIN_SYSTEM_PATH", scratch("upstream"))
            .env("GST_REGISTRY", scratch("upstream.bin"));
        command
    }

    /// Asserts that both elements configure the driver alike, but for the deliberate differences.
    fn compare(&self, input: &str, properties: &str, downstream: &str) {
        let description = format!(
            "videotestsrc num-buffers=1 pattern=black ! video/x-raw,{input} ! nvh264enc {properties} ! {downstream} ! fakesink"
        );
        let log = scratch("upstream.log");
        self.run("gst-launch-1.0", &description, &log);
        run(&description);
        let ours = events("initialize").pop().unwrap();
        let mut expected = events_in(&log, "initialize").pop().unwrap();
        apply_differences(&mut expected, properties, downstream);
        let differing: Vec<_> = ours
            .iter()
            .filter(|(name, value)| expected[*name] != **value)
            .collect();
        let theirs: Vec<_> = differing.iter().map(|(name, _)| &expected[*name]).collect();
        assert!(
            differing.is_empty(),
            "{description}\nours: {differing:?}\nexpected: {theirs:?}"
        );
    }
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Turns upstream's configuration into the one that `docs/encoding.md` promises.
fn apply_differences(config: &mut Fields, properties: &str, downstream: &str) {
    let value = |name: &str| {
        properties
            .split(' ')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let before = config.clone();
    let mut set = |name: &str, value: &str| *config.get_mut(name).unwrap() = value.into();
    let set_qp = |set: &mut dyn FnMut(&str, &str), family: &str, qp: &str| {
        for member in ["qpIntra", "qpInterP", "qpInterB"] {
            set(&format!("{family}.{member}"), qp);
        }
    };
    if let Some(qp) = value("qp-max") {
        set_qp(&mut set, "maxQP", qp);
    }
    if let Some(qp) = value("qp-min-p").filter(|_| value("qp-min-i").is_none()) {
        set("enableMinQP", "1");
        set("minQP.qpInterP", qp);
        set("minQP.qpInterB", qp);
    }
    if before["frameRateNum"] == "0" {
        set("frameRateNum", "25");
    }
    if let (Some(qp), None) = (value("qp-const"), value("rc-mode")) {
        set_qp(&mut set, "constQP", qp);
        set("rateControlMode", "0");
    }
    if (value("preset"), value("tune")) == (Some("hq"), Some("ultra-low-latency")) {
        set("tuningInfo", "3");
        // A value of the preset for that tuning.
        set("lowDelayKeyFrameScale", "1");
    }
    if value("multi-pass") == Some("two-pass") {
        set("multiPass", "2");
    }
    let is_hq_mode = value("rc-mode")
        .is_some_and(|mode| mode.ends_with("-hq") || ["5", "6", "7"].contains(&mode));
    if is_hq_mode && before["multiPass"] == "0" {
        // By the table in the docs, for the small pictures on which this occurs.
        set(
            "multiPass",
            if value("preset") == Some("p2") {
                "1"
            } else {
                "2"
            },
        );
    }
    if !downstream.contains("stream-format=avc") {
        set("repeatSPSPPS", "1");
    }
    if before["frameIntervalP"].parse::<u32>().unwrap() <= 1 {
        set("bitstreamRestrictionFlag", "1");
        set("zeroReorderDelay", "1");
    }
    if before["enableLookahead"] == "1" && value("rc-lookahead").is_none() {
        if value("zerolatency").is_some() {
            set("enableLookahead", "0");
            set("lookaheadDepth", "0");
        } else {
            for (field, property) in [("disableIadapt", "i-adapt"), ("disableBadapt", "b-adapt")] {
                set(field, if value(property).is_some() { "0" } else { "1" });
            }
        }
    }
    let is_lossless = before["tuningInfo"] == "4";
    if before["chromaFormatIDC"] == "1"
        && (!downstream.contains("profile=") || downstream.contains("profile=high"))
    {
        set("profileGUID", if is_lossless { "high444" } else { "high" });
        set("entropyCodingMode", "1");
    }
}

case!(
    configures_the_driver_as_upstream_does,
    [TestDriver],
    timeout = 400,
    {
        let upstream = Upstream::find();
        stand_in::set("");
        for (properties, downstream) in SETTINGS {
            upstream.compare(SMALL, properties, downstream);
        }
        for (input, properties) in INPUTS {
            upstream.compare(input, properties, "video/x-h264,stream-format=avc");
        }
    }
);

case!(
    configures_real_applications_as_upstream_does,
    [TestDriver],
    timeout = 400,
    {
        let upstream = Upstream::find();
        stand_in::set("");
        let table = std::fs::read_to_string(data("encoder-settings.tsv")).unwrap();
        for (properties, downstream) in table.lines().map(|line| line.split_once('\t').unwrap()) {
            upstream.compare(SMALL, properties, downstream);
        }
    }
);

case!(upstream_s_streams_from_the_stand_in_decode, [TestDriver], {
    let (upstream, file) = (Upstream::find(), scratch("upstream.h264"));
    for upload in ["", "cudaupload !"] {
        let description = format!(
            "videotestsrc num-buffers=20 ! video/x-raw,{SMALL} ! {upload} nvh264enc bframes=2 rc-lookahead=4 \
             ! filesink location={}",
            file.display()
        );
        upstream.run("gst-launch-1.0", &description, &scratch("upstream.log"));
        let decoded = run(&format!(
            "filesrc location={} ! h264parse ! avdec_h264 ! appsink name=sink",
            file.display()
        ));
        assert_eq!(decoded.samples.len(), 20);
    }
});

/// The range, default and enum values of each property that `gst-inspect-1.0` describes.
fn properties(inspection: &str) -> Fields {
    let (_, listing) = inspection.split_once("Element Properties:").unwrap();
    let (mut found, mut name) = (Fields::new(), String::new());
    for line in listing
        .lines()
        .take_while(|line| !line.starts_with("Element Signals"))
    {
        let words: Vec<_> = line.split_whitespace().collect();
        let facts = match words[..] {
            [first, ..] if !line.starts_with("   ") => {
                name = first.trim_end_matches(':').into();
                &[][..]
            }
            ["Enum", ..] => &words[2..],
            [number, ..] if number.starts_with('(') && number.ends_with("):") => &words[..2],
            _ if line.contains("Default:") => &words[..],
            _ => &[],
        };
        *found.entry(name.clone()).or_default() += &facts.concat();
    }
    found
}

case!(has_every_property_of_upstream_s, [TestDriver], {
    // Upstream's `bframes` ends at the card's limit, and ours at 7 on every card.
    let mut inspect = Upstream::find().command("gst-inspect-1.0", "nvh264enc");
    inspect.env("TEST_NVENC", "NV_ENC_CAPS_NUM_MAX_BFRAMES=7");
    let theirs = properties(&printed(&mut inspect));
    let ours = properties(&printed(
        crate::support::tool("gst-inspect-1.0").arg("nvh264enc"),
    ));
    assert!(theirs.len() > 40, "{theirs:?}");
    for (name, facts) in theirs
        .iter()
        .filter(|(name, _)| !["name", "cuda-device-id"].contains(&name.as_str()))
    {
        assert_eq!(ours.get(name), Some(facts), "{name}");
    }
    let element = gst::ElementFactory::make("nvh264enc").build().unwrap();
    assert!(glib::subclass::SignalId::lookup("frame-stats", element.type_()).is_some());
});

case!(
    upstream_keeps_the_name_on_a_driver_too_old_for_us,
    [TestDriver],
    {
        let upstream = Upstream::find();
        crate::support::files::link_plugin(&scratch("ours"));
        for (api, element, is_ours) in [
            (193, "nvh264enc", true),
            (192, "nvh264enc", false),
            (192, "rsnvh264enc", true),
        ] {
            let mut command = upstream.command("gst-inspect-1.0", element);
            command
                .env("GST_PLUGIN_PATH", scratch("ours"))
                .env("GST_NVCODEC_UPSTREAM", scratch("upstream/libgstnvcodec.so"))
                .env("GST_REGISTRY", scratch(&format!("{api}.bin")))
                .env("TEST_NVENC", format!("api={api}"));
            assert_eq!(
                printed(&mut command).contains("active-backend"),
                is_ours,
                "{element} on API {api}"
            );
        }
    }
);
