//! Primaries, transfer functions and tone mapping, against the standards' formulas and FFmpeg's zscale.

use std::fs;

use super::frames::{Chain, Frame, raw_caps, sized};
use crate::case;
use crate::support::files::{data, tool};
use crate::support::{Level, driver, level, scratch};

type Rgb = [f64; 3];

/// A colorimetry, as full-range RGB in GStreamer's words and in zscale's.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Space {
    caps: &'static str,
    transfer: &'static str,
    primaries: &'static str,
}

const fn space(caps: &'static str, transfer: &'static str, primaries: &'static str) -> Space {
    Space {
        caps,
        transfer,
        primaries,
    }
}

const PQ: Space = space("1:1:14:7", "smpte2084", "bt2020");
const HLG: Space = space("1:1:15:7", "arib-std-b67", "bt2020");
const BT709: Space = space("1:1:5:1", "bt709", "bt709");
const BT2020: Space = space("1:1:13:7", "bt709", "bt2020");
const SRGB: Space = space("sRGB", "iec61966-2-1", "bt709");
const LINEAR: Space = space("1:1:1:1", "linear", "bt709");
/// The brightest light of PQ video without metadata.
const UNSTATED_PEAK: f64 = 1000.0;
const PAIRS: [(Space, Space); 10] = [
    (PQ, BT709),
    (PQ, SRGB),
    (PQ, HLG),
    (HLG, BT709),
    (HLG, PQ),
    (BT709, PQ),
    (SRGB, HLG),
    (BT2020, BT709),
    (BT709, BT2020),
    (SRGB, LINEAR),
];

fn pq_signal(nits: f64) -> f64 {
    let y = (nits / 10_000.0).powf(0.1593017578125);
    ((0.8359375 + 18.8515625 * y) / (1.0 + 18.6875 * y)).powf(78.84375)
}

/// Inverts a rising function on 0..1 by bisection, so that each formula is written only once.
fn inverse(function: impl Fn(f64) -> f64, value: f64) -> f64 {
    (1..50).fold(0.0, |x, bit| {
        let next = x + 0.5f64.powi(bit);
        if function(next) <= value { next } else { x }
    })
}

fn pq_nits(signal: f64) -> f64 {
    10_000.0 * inverse(|x| pq_signal(10_000.0 * x), signal)
}

fn hlg_signal(scene: f64) -> f64 {
    match scene <= 1.0 / 12.0 {
        true => (3.0 * scene).sqrt(),
        false => 0.17883277 * (12.0 * scene - 0.28466892).ln() + 0.55991073,
    }
}

fn luminance([red, green, blue]: Rgb) -> f64 {
    0.2627 * red + 0.678 * green + 0.0593 * blue
}

impl Space {
    fn peak(self) -> f64 {
        match self {
            PQ => 10_000.0,
            HLG => 1000.0,
            _ => 203.0,
        }
    }

    fn sdr_nits(self, signal: f64) -> f64 {
        203.0
            * match self {
                SRGB if signal <= 0.04045 => signal / 12.92,
                SRGB => ((signal + 0.055) / 1.055).powf(2.4),
                LINEAR => signal,
                _ => signal.powf(2.4),
            }
    }

    fn nits(self, signal: Rgb) -> Rgb {
        match self {
            PQ => signal.map(pq_nits),
            HLG => {
                let scene = signal.map(|it| inverse(hlg_signal, it));
                scene.map(|it| 1000.0 * luminance(scene).powf(0.2) * it)
            }
            _ => signal.map(|it| self.sdr_nits(it)),
        }
    }

    fn signal(self, nits: Rgb) -> Rgb {
        match self {
            PQ => nits.map(pq_signal),
            HLG => {
                let factor = (luminance(nits).max(1e-20) / 1000.0).powf(-0.2 / 1.2) / 1000.0;
                nits.map(|it| hlg_signal(it * factor).min(1.0))
            }
            _ => nits.map(|it| inverse(|signal| self.sdr_nits(signal), it)),
        }
    }
}

/// The EETF as ITU-R BT.2390 writes it, for a black level of zero.
fn eetf(nits: f64, peak: f64, target: f64) -> f64 {
    let (e1, max_lum) = (
        (pq_signal(nits) / pq_signal(peak)).min(1.0),
        pq_signal(target) / pq_signal(peak),
    );
    let ks = 1.5 * max_lum - 0.5;
    if peak <= target || e1 < ks {
        return nits;
    }
    let t = (e1 - ks) / (1.0 - ks);
    let (t2, t3) = (t * t, t * t * t);
    let e2 = (2.0 * t3 - 3.0 * t2 + 1.0) * ks
        + (t3 - 2.0 * t2 + t) * (1.0 - ks)
        + (-2.0 * t3 + 3.0 * t2) * max_lum;
    pq_nits(e2 * pq_signal(peak))
}

/// The expected signal, for content whose brightest light is `peak`.
fn reference(signal: Rgb, from: Space, to: Space, peak: f64) -> Rgb {
    // The matrices of ITU-R BT.2087 and BT.2407, with two more digits.
    let matrix = match (from.primaries, to.primaries) {
        ("bt709", "bt2020") => [
            [0.627404, 0.329283, 0.043313],
            [0.069097, 0.919540, 0.011362],
            [0.016391, 0.088013, 0.895595],
        ],
        ("bt2020", "bt709") => [
            [1.660491, -0.587641, -0.072850],
            [-0.124550, 1.132900, -0.008349],
            [-0.018151, -0.100579, 1.118730],
        ],
        _ => [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
    };
    let nits = from.nits(signal);
    let nits = matrix.map(|row: Rgb| (0..3).map(|n| row[n] * nits[n]).sum::<f64>().max(0.0));
    let largest = nits.into_iter().fold(1e-9, f64::max);
    let gain = eetf(largest, peak, to.peak()) / largest;
    to.signal(nits.map(|it| it * gain))
}

/// Every grey, and then seeded colours.
fn patches(space: Space) -> Frame {
    let fields = format!("{},colorimetry={}", sized("RGBA", [256, 3]), space.caps);
    let mut frame = Frame::noise(&fields);
    let mut bytes = frame.buffer.make_mut().map_writable().unwrap();
    for (grey, pixel) in (0..=255).zip(bytes.chunks_mut(4)) {
        pixel.fill(grey);
    }
    drop(bytes);
    frame
}

fn colours(frame: &Frame) -> Vec<Rgb> {
    let colour = |[_, rest @ ..]: [f32; 4]| rest.map(|it| f64::from(it) / 255.0);
    frame.pixels().into_iter().map(colour).collect()
}

/// In 8-bit codes.
fn distance(a: Rgb, b: Rgb) -> f64 {
    (0..3)
        .map(|n| 255.0 * (a[n] - b[n]).abs())
        .fold(0.0, f64::max)
}

fn largest_error(input: &Frame, got: &Frame, expected: impl Fn(Rgb) -> Rgb) -> f64 {
    let pairs = colours(input).into_iter().zip(colours(got));
    pairs
        .map(|(input, got)| distance(got, expected(input)))
        .fold(0.0, f64::max)
}

case!(
    light_is_converted_as_the_standards_say,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvert");
        for (from, to) in PAIRS {
            let input = patches(from);
            let got = ours.convert(&input, &format!("format=GBR_12LE,colorimetry={}", to.caps));
            let error = largest_error(&input, &got, |signal| {
                reference(signal, from, to, from.peak().min(UNSTATED_PEAK))
            });
            assert!(error <= 1.0, "{from:?} to {to:?}: {error}");
        }
        if level() == Level::TestDriver {
            assert_eq!(
                driver::report()
                    .group("launches")
                    .into_values()
                    .sum::<u64>(),
                PAIRS.len() as u64
            );
        }
    }
);

/// Runs FFmpeg, and returns the raw frame that it writes.
fn ffmpeg(input: &[&str], filters: &str, fields: &str) -> Frame {
    let mut command = tool("ffmpeg");
    command.args(["-v", "error", "-noautorotate"]).args(input);
    let output = command
        .args(["-vf", filters, "-frames:v", "1", "-f", "rawvideo", "-"])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Frame {
        buffer: gst::Buffer::from_mut_slice(output.stdout),
        ..Frame::noise(fields)
    }
}

// zscale has no roll-off, so the reference is given none either.
case!(the_reference_agrees_with_zscale, [NoGpu], {
    for (from, to) in PAIRS {
        let (input, path) = (patches(from), scratch("patches.rgba"));
        fs::write(&path, input.buffer.map_readable().unwrap()).unwrap();
        let filters = format!(
            "format=gbrp,zscale=tin={}:pin={}:t={}:p={}:npl=203:agamma=0,format=gbrp12le",
            from.transfer, from.primaries, to.transfer, to.primaries
        );
        let arguments = [
            "-f",
            "rawvideo",
            "-pix_fmt",
            "rgba",
            "-s",
            "256x3",
            "-i",
            path.to_str().unwrap(),
        ];
        let got = ffmpeg(&arguments, &filters, &sized("GBR_12LE", [256, 3]));
        let error = largest_error(&input, &got, |signal| reference(signal, from, to, 0.0));
        assert!(error <= 1.0, "{from:?} to {to:?}: {error}");
    }
});

case!(
    real_clips_match_zscale_below_the_knee,
    [NoGpu, TestDriver],
    {
        for (clip, colorimetry) in [
            ("hdr10.mp4", "bt2100-pq"),
            ("hlg-dolby-vision.mov", "bt2100-hlg"),
        ] {
            let path = data(&format!("clips/{clip}"));
            let (arguments, small) = (
                ["-i", path.to_str().unwrap()],
                "zscale=w=480:h=272,format=yuv420p10le",
            );
            let fields = format!(
                "{},colorimetry={colorimetry},chroma-site=mpeg2",
                sized("I420_10LE", [480, 272])
            );
            let input = ffmpeg(&arguments, small, &fields);
            let filters =
                format!("{small},zscale=t=bt709:p=bt709:m=gbr:r=full:npl=203:agamma=0,format=gbrp");
            let expected = ffmpeg(&arguments, &filters, &sized("GBR", [480, 272]));
            let caps = raw_caps(&format!("{fields},content-light-level=(string)1000:200"));
            let wanted = format!("format=GBR,colorimetry={}", BT709.caps);
            let got = Chain::new("cudaconvert")
                .try_convert_as(&input, caps, &wanted)
                .unwrap();
            // From a peak of 1000 cd/m², the knee is at 88 cd/m², which is a signal of 0.7.
            let errors: Vec<_> = (colours(&expected).into_iter().zip(colours(&got)))
                .filter(|(expected, _)| expected.iter().all(|it| *it < 0.7))
                .map(|(expected, got)| distance(expected, got))
                .collect();
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            println!("{clip}: {mean:.2} codes over {} pixels", errors.len());
            assert!(errors.len() > 10_000 && mean < 0.5, "{clip}: {mean}");
        }
    }
);

fn mastered_at(peak: u32) -> String {
    format!("mastering-display-info=(string)35400:14600:8500:39850:6550:2300:15635:16450:{peak}:1")
}

case!(the_peak_comes_from_the_caps, [NoGpu, TestDriver, Gpu], {
    let (mut ours, input) = (Chain::new("cudaconvert"), patches(PQ));
    let fields = format!("{},colorimetry={}", sized("RGBA", [256, 3]), PQ.caps);
    for (metadata, peak) in [
        (mastered_at(40_000_000), 4000.0),
        (
            mastered_at(40_000_000) + ",content-light-level=(string)600:100",
            600.0,
        ),
        (
            mastered_at(10_000_000) + ",content-light-level=(string)0:0",
            1000.0,
        ),
        (mastered_at(1000), UNSTATED_PEAK),
        (mastered_at(100_000_000), 10_000.0),
        ("content-light-level=(string)150:50".into(), 150.0),
    ] {
        let caps = raw_caps(&format!("{fields},{metadata}"));
        let got = ours
            .try_convert_as(&input, caps, "format=RGBA,colorimetry=sRGB")
            .unwrap();
        let error = largest_error(&input, &got, |signal| reference(signal, PQ, SRGB, peak));
        assert!(error <= 1.0, "{metadata}: {error}");
        assert_eq!(got.alpha_difference(&input), 0.0);
    }
});

// The benchmark's conversion, with borders. ITU-R BT.2408 puts reference white at 58% in PQ.
case!(
    tone_mapping_combines_with_scaling,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale");
        for signal in [[148, 148, 148], [150, 130, 110], [100, 120, 170]] {
            let flat = Frame {
                info: Frame::noise(&format!(
                    "{},colorimetry={}",
                    sized("RGBA", [160, 80]),
                    PQ.caps
                ))
                .info,
                ..Frame::rgba([160, 80], |_, _| [signal[0], signal[1], signal[2], 255])
            };
            let input = ours.convert(&flat, "format=P010_10LE");
            let [red, green, blue] = reference(
                signal.map(|it| f64::from(it) / 255.0),
                PQ,
                BT709,
                UNSTATED_PEAK,
            );
            let luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
            let expected = [
                16.0 + 219.0 * luma,
                128.0 + 224.0 * (blue - luma) / 1.8556,
                128.0 + 224.0 * (red - luma) / 1.5748,
            ];
            for side in [80, 2] {
                let got =
                    colours(&ours.convert(&input, &sized("NV12,colorimetry=bt709", [side, side])));
                let middle = got[if side == 2 { 0 } else { 40 * 80 + 40 }];
                assert!(
                    distance(middle, expected.map(|it| it / 255.0)) <= 2.0,
                    "{signal:?}: {middle:?}"
                );
                assert!(
                    side == 2 || distance(got[0], [16.0, 128.0, 128.0].map(|it| it / 255.0)) < 0.1
                );
            }
        }
    }
);

case!(the_output_is_labelled_as_what_it_holds, [NoGpu], {
    let metadata = mastered_at(10_000_000) + ",content-light-level=(string)1000:200";
    for (input, wanted, colorimetry, keeps_metadata) in [
        ("P010_10LE", "NV12", "bt709", false),
        ("P010_10LE", "BGRx", "sRGB", false),
        ("NV12", "BGRx", "sRGB", false),
        (
            "P010_10LE",
            "NV12,colorimetry={bt601,bt2100-pq,bt709}",
            "bt709",
            false,
        ),
        ("P010_10LE", "P010_10LE,colorimetry=bt709", "bt709", false),
        (
            "P010_10LE",
            "P010_10LE,colorimetry=bt2100-hlg",
            "bt2100-hlg",
            false,
        ),
        ("P010_10LE", "P010_10LE", "bt2100-pq", true),
        ("P010_10LE", "I420_10LE", "bt2100-pq", true),
        ("P010_10LE", "RGB10A2_LE", PQ.caps, true),
        ("P010_10LE", "NV12,colorimetry=bt2100-pq", "bt2100-pq", true),
        ("NV12", "I420", "bt2100-pq", true),
    ] {
        let fields = format!(
            "{},colorimetry=bt2100-pq,{metadata}",
            sized(input, [16, 16])
        );
        let (frame, mut ours) = (Frame::noise(&fields), Chain::new("cudaconvert"));
        let got = ours
            .try_convert_as(&frame, raw_caps(&fields), &format!("format={wanted}"))
            .unwrap();
        let caps = ours.caps();
        assert_eq!(caps.get("colorimetry"), Ok(colorimetry), "{wanted}");
        for field in ["mastering-display-info", "content-light-level"] {
            assert_eq!(caps.has_field(field), keeps_metadata, "{wanted}");
        }
        if got.info.format() == frame.info.format() {
            assert_eq!(
                got.colour_difference(&frame) == 0.0,
                keeps_metadata,
                "{wanted}"
            );
        }
    }
});

case!(
    ordinary_video_changes_only_its_matrix,
    [NoGpu, TestDriver],
    {
        for (input, wanted) in [
            ("NV12,colorimetry=bt601", "NV12,colorimetry=bt709"),
            ("NV12,colorimetry=bt709", "RGBA,colorimetry=sRGB"),
            ("NV12,colorimetry=2:4:8:3", "RGBA,colorimetry=sRGB"),
            ("NV12,colorimetry=2:6:0:0", "NV12,colorimetry=bt709"),
            ("NV12,colorimetry=bt2020", "RGBA"),
            ("NV12", "NV12,colorimetry=bt2020"),
            ("BGRx", "NV12"),
        ] {
            let fields = sized(input, [16, 16]);
            let (wanted, mut ours) = (format!("format={wanted}"), Chain::new("cudaconvert"));
            let flat = Frame::rgba([16, 16], |_, _| [200, 60, 30, 255]);
            let frame = Chain::new("videoconvert").convert(&flat, &fields);
            let got = ours
                .try_convert_as(&frame, raw_caps(&fields), &wanted)
                .unwrap();
            let difference =
                got.colour_difference(&Chain::new("videoconvert").convert(&frame, &wanted));
            // GStreamer's matrices have 8-bit factors.
            assert!(difference <= 5.0, "{input} to {wanted}: {difference}");
        }
        if level() == Level::TestDriver {
            let report = driver::report();
            let launches = report.group("launches");
            assert!(
                launches.contains_key("convert_tiles") && !launches.contains_key("convert_tone"),
                "{launches:?}"
            );
        }
    }
);
