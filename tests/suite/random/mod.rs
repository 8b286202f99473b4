//! Applies seeded random state changes, flushes, seeks, caps changes, and pad requests and releases to
//! a running pipeline of each element.

mod actions;
mod fixture;
mod sink;
mod source;

use actions::run_random_actions;
use source::Footage;

use crate::case;
use crate::support::{Level, level};

/// `run_random_actions` limits the time of each seed, however many there are.
const NO_LIMIT: u64 = 30 * 86400;

/// The pipeline under test. It starts and ends with the first of `outputs`, and the first value of each
/// setting.
#[derive(Default)]
struct PipelineSpec {
    footage: Footage,
    /// Elements after each source, each preceded by `!`.
    feed: &'static str,
    /// With cameras, the element named `it` has up to this many request pads.
    cameras: usize,
    /// The elements under test in gst-launch's syntax. The first is named `it`.
    chain: &'static str,
    /// Caps that downstream asks for.
    outputs: Vec<String>,
    /// Properties of `it`, and their values.
    settings: &'static [(&'static str, &'static [&'static str])],
}

/// Raw video with each of these fields, in each kind of memory that the level has.
fn raw(fields: &[&str]) -> Vec<String> {
    let kinds: &[&str] = match level() {
        Level::NoGpu => &[""],
        _ => &["", "(memory:CUDAMemory)"],
    };
    let caps = |kind| {
        fields
            .iter()
            .map(move |it| format!("video/x-raw{kind}{it}"))
    };
    kinds.iter().flat_map(caps).collect()
}

fn h264() -> Vec<String> {
    let caps = |format| format!("video/x-h264,stream-format={format}");
    ["byte-stream", "avc"].map(caps).into()
}

case!(transfers, [NoGpu, TestDriver, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        chain: "cudaupload name=it ! cudadownload",
        outputs: raw(&[""]),
        ..PipelineSpec::default()
    });
});

case!(
    deinterlacer,
    [NoGpu, TestDriver, Gpu],
    timeout = NO_LIMIT,
    {
        run_random_actions(&PipelineSpec {
            chain: "cudadeinterlace name=it mode=interlaced",
            outputs: raw(&[""]),
            settings: &[
                ("mode", &["interlaced", "auto"]),
                ("fields", &["all", "top", "auto"]),
            ],
            ..PipelineSpec::default()
        });
    }
);

case!(converters, [NoGpu, TestDriver, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        chain: "cudaconvertscale name=it ! video/x-raw(ANY),width=48,height=32 ! cudaconvert ! cudascale",
        outputs: raw(&[
            ",format=RGBA,width=32,height=32",
            ",format=NV12,width=48,height=32",
            ",format=I420,width=64,height=16",
        ]),
        settings: &[
            ("video-direction", &["identity", "90r", "horiz"]),
            ("add-borders", &["true", "false"]),
        ],
        ..PipelineSpec::default()
    });
});

case!(
    h264_decoder,
    [NoGpu, TestDriver, Gpu],
    timeout = NO_LIMIT,
    {
        run_random_actions(&PipelineSpec {
            footage: Footage::h264(),
            chain: "nvh264dec name=it idle-session-time=100",
            outputs: raw(&[""]),
            ..PipelineSpec::default()
        });
    }
);

case!(h265_decoder, [NoGpu, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        footage: Footage::h265(),
        chain: "nvh265dec name=it",
        outputs: raw(&[""]),
        ..PipelineSpec::default()
    });
});

case!(vp9_decoder, [NoGpu, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        footage: Footage::vp9(),
        chain: "nvvp9dec name=it",
        outputs: raw(&[""]),
        ..PipelineSpec::default()
    });
});

fn encoder(chain: &'static str) {
    run_random_actions(&PipelineSpec {
        chain,
        outputs: h264(),
        settings: &[
            ("bitrate", &["0", "100", "900"]),
            ("gop-size", &["30", "4", "0"]),
            ("bframes", &["0", "2"]),
            ("rc-mode", &["default", "cbr", "constqp"]),
        ],
        ..PipelineSpec::default()
    });
}

case!(encoder, [NoGpu, TestDriver, Gpu], timeout = NO_LIMIT, {
    encoder("nvh264enc name=it");
});

case!(cuda_encoder, [TestDriver], timeout = NO_LIMIT, {
    encoder("nvcudah264enc name=it backend=cuda");
});

const STITCHER_SETTINGS: &[(&str, &[&str])] = &[
    ("blend", &["feather", "none", "multiband"]),
    ("yaw", &["0", "40"]),
    ("parallax", &["auto", "flow", "off"]),
    ("layout", &["panorama", "grid"]),
];

case!(stitcher, [NoGpu, TestDriver, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        cameras: 3,
        chain: "videostitcher name=it",
        outputs: raw(&[
            ",format=I420,width=64,height=32",
            ",format=RGBA,width=96,height=32",
        ]),
        settings: STITCHER_SETTINGS,
        ..PipelineSpec::default()
    });
});

case!(main_job, [NoGpu, TestDriver, Gpu], timeout = NO_LIMIT, {
    run_random_actions(&PipelineSpec {
        footage: Footage::h264(),
        feed: "! nvh264dec ! queue max-size-buffers=3",
        cameras: 3,
        chain: "videostitcher name=it width=160 height=64 ! nvh264enc",
        outputs: h264(),
        settings: STITCHER_SETTINGS,
    });
});
