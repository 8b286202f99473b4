//! Formats and colour, against `videoconvertscale`.

use super::frames::{Chain, Frame, REFERENCE, formats, sized};
use crate::case;

/// In 8-bit codes. The reference's matrices have 8-bit factors.
const TOLERANCE: f32 = 4.0;

/// Converts each format to each `stride`th format, starting one further along each time.
fn compare_formats(from: [u32; 2], to: [u32; 2], stride: usize) {
    let mut ours = Chain::new("cudaconvertscale add-borders=false");
    let mut reference = Chain::new(&format!("{REFERENCE} add-borders=false"));
    let mut failures = Vec::new();
    for (index, input) in formats().into_iter().enumerate() {
        let frame = reference.convert(&Frame::ramps(from), &sized(input, from));
        let wide = reference.convert(
            &frame,
            if frame.info.is_yuv() {
                "format=AYUV64"
            } else {
                "format=ARGB64"
            },
        );
        for output in formats().into_iter().skip(index % stride).step_by(stride) {
            let wanted = sized(output, to);
            let (got, expected) = (
                ours.convert(&frame, &wanted),
                reference.convert(&wide, &wanted),
            );
            let alpha = match [&frame, &got]
                .map(|frame| frame.info.format_info().depth().get(3).copied())
            {
                [Some(8), Some(8)] => got.alpha_difference(&expected),
                [None, _] => got
                    .pixels()
                    .iter()
                    .map(|pixel| 255.0 - pixel[0])
                    .fold(0.0, f32::max),
                // GStreamer reads two-bit alpha as at most 192.
                _ => 0.0,
            };
            let difference = got.colour_difference(&expected).max(alpha);
            if difference > TOLERANCE {
                failures.push(format!("{input} to {output}: {difference}"));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{from:?} to {to:?}, {} failures: {failures:?}",
        failures.len()
    );
}

case!(every_format_to_every_format, [TestDriver, Gpu], {
    compare_formats([48, 32], [48, 32], 1);
});

case!(every_format_at_odd_sizes, [NoGpu, TestDriver, Gpu], {
    compare_formats([47, 31], [47, 31], 7);
});

case!(every_format_scaled, [NoGpu, TestDriver, Gpu], {
    compare_formats([61, 45], [40, 30], 11);
    compare_formats([30, 20], [53, 41], 11);
});

// On the CPU a turn takes our own resampler, and not GStreamer's converter.
case!(
    every_format_turned_there_and_back,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale video-direction=ul-lr");
        let (ramps, mut reference) = (
            Frame::ramps([47, 31]),
            Chain::new("videoflip video-direction=ul-lr"),
        );
        let turned = reference.convert(&ramps, "format=RGBA");
        let mut reference = Chain::new(REFERENCE);
        for format in formats() {
            let there = ours.convert(&ramps, &format!("format={format}"));
            let read_by_gstreamer = reference
                .convert(&there, "format=RGBA")
                .colour_difference(&turned);
            let read_by_ours = ours
                .convert(&there, "format=RGBA")
                .colour_difference(&ramps);
            assert!(
                read_by_gstreamer <= 8.0 && read_by_ours <= 4.0,
                "{format}: {read_by_gstreamer} and {read_by_ours}"
            );
        }
    }
);

case!(two_bits_of_alpha_can_be_opaque, [NoGpu, TestDriver, Gpu], {
    let (mut ours, size) = (Chain::new("cudaconvert"), [16, 16]);
    let opaque = Frame::rgba(size, |_, _| [200, 30, 30, 255]);
    for format in ["RGB10A2_LE", "BGR10A2_LE"] {
        let deep = ours.convert(&opaque, &sized(format, size));
        let back = ours.convert(&deep, &sized("RGBA", size));
        assert_eq!(back.alpha_difference(&opaque), 0.0, "{format}");
    }
});

case!(repacking_loses_nothing, [TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvert");
    let pairs = [
        ("I420", "NV12"),
        ("NV21", "YV12"),
        ("UYVY", "Y42B"),
        ("Y42B", "YUY2"),
        ("BGRA", "GBRA"),
        ("BGRx", "RGBP"),
        ("RGB", "ABGR"),
        ("P010_10LE", "I420_10LE"),
        ("RGB10A2_LE", "BGR10A2_LE"),
    ];
    for (from, to) in pairs {
        for size in [[64, 36], [1001, 7]] {
            let original =
                ours.convert(&Frame::noise(&sized("Y444_16LE", size)), &sized(from, size));
            let there = ours.convert(&original, &sized(to, size));
            let back = ours.convert(&there, &sized(from, size));
            assert_eq!(
                back.colour_difference(&original),
                0.0,
                "{from} by {to} at {size:?}"
            );
        }
    }
});

case!(
    matrix_and_range_follow_the_caps,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvert");
        let red = Frame::rgba([16, 16], |_, _| [255, 0, 0, 255]);
        // Y, Cb and Cr of pure red in the standards' tables.
        let reds = [
            ("bt601", [81.0, 90.0, 240.0]),
            ("bt709", [63.0, 102.0, 240.0]),
            // The matrix of BT.2020 alone. Its primaries would make this red another mixture.
            ("2:6:5:1", [74.0, 97.0, 240.0]),
            ("1:4:0:0", [76.0, 85.0, 255.0]),
        ];
        for (first, _) in reds {
            let encoded = ours.convert(&red, &format!("format=NV12,colorimetry={first}"));
            for (second, expected) in reds {
                let pixel = ours
                    .convert(&encoded, &format!("format=Y444,colorimetry={second}"))
                    .pixels()[0];
                let close = (0..3).all(|n| (pixel[n + 1] - expected[n]).abs() <= TOLERANCE / 2.0);
                assert!(close, "{first} to {second}: {pixel:?}");
            }
        }
    }
);

case!(flat_colours_are_rounded_once, [NoGpu, TestDriver, Gpu], {
    // The equations of BT.709, for limited range.
    let to_rgb = |[y, cb, cr]: [f32; 3]| {
        let (y, cb, cr) = (
            (y - 16.0) / 219.0,
            (cb - 128.0) / 224.0,
            (cr - 128.0) / 224.0,
        );
        [
            y + 1.5748 * cr,
            y - 0.1873 * cb - 0.4681 * cr,
            y + 1.8556 * cb,
        ]
        .map(|it| 255.0 * it)
    };
    let to_yuv = |[r, g, b]: [f32; 3]| {
        let y = (0.2126 * r + 0.7152 * g + 0.0722 * b) / 255.0;
        let (cb, cr) = ((b / 255.0 - y) / 1.8556, (r / 255.0 - y) / 1.5748);
        [16.0 + 219.0 * y, 128.0 + 224.0 * cb, 128.0 + 224.0 * cr]
    };
    let (mut ours, mut random) = (Chain::new("cudaconvert"), fastrand::Rng::with_seed(3));
    let mut check = |frame: &Frame, wanted: &str, expected: [f32; 3]| {
        let pixel = ours.convert(frame, wanted).pixels()[0];
        let is_close = (0..3).all(|n| (pixel[n + 1] - expected[n]).abs() < 0.6);
        assert!(is_close, "{wanted}: {pixel:?} for {expected:?}");
    };
    for format in ["RGBA", "BGRx", "BGR", "RGB", "RGBP"] {
        let [red, green, blue] = [(); 3].map(|()| random.u8(20..236));
        let exact = to_yuv([red, green, blue].map(f32::from));
        let rgb = Frame::rgba([16, 16], |_, _| [red, green, blue, 255]);
        check(&rgb, "format=NV12,colorimetry=bt709", exact);
        let codes = exact.map(f32::round);
        let fields = format!("{},colorimetry=bt709", sized("I420", [16, 16]));
        let yuv = Frame::planar(&fields, |plane, _, _| codes[plane] as u8);
        check(&yuv, &format!("format={format}"), to_rgb(codes));
    }
});

// A slope of 8 codes a pixel turns half a pixel of misplacement into 4 codes.
case!(chroma_lies_where_the_caps_say, [TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvert");
    for size in [[24, 24], [23, 23]] {
        let slopes = Frame::rgba(size, |x, y| [128, 32 + 8 * x as u8, 32 + 8 * y as u8, 255]);
        let mut full = Frame::noise(&sized("VUYA", size));
        full.buffer = gst::Buffer::from_mut_slice(
            slopes
                .pixels()
                .iter()
                .flat_map(|pixel| [pixel[3], pixel[2], pixel[1], 255.0].map(|value| value as u8))
                .collect::<Vec<_>>(),
        );
        for (site, offset) in [
            ("jpeg", [4.0, 4.0]),
            ("mpeg2", [0.0, 4.0]),
            ("cosited", [0.0, 0.0]),
        ] {
            let halved = ours.convert(&full, &format!("format=I420,chroma-site={site}"));
            let restored = ours.convert(&halved, "format=Y444");
            let at = 10 * size[0] as usize + 10;
            assert_eq!(
                halved.pixels()[at][2..],
                offset.map(|offset| 112.0 + offset),
                "to {site} at {size:?}"
            );
            assert_eq!(
                restored.pixels()[at][2..],
                [112.0, 112.0],
                "from {site} at {size:?}"
            );
        }
    }
});

// A mirrored frame takes the kernel `convert_samples`, and an upright one `convert_tiles`.
case!(both_kernels_agree_on_noise, [TestDriver, Gpu], {
    let mut upright = Chain::new("cudaconvert");
    let mut mirror = Chain::new("cudaconvertscale video-direction=vert");
    for input in [
        "BGRx", "RGBA", "NV12", "I420", "Y444", "UYVY", "YUY2", "P016_LE",
    ] {
        let noise = Frame::noise(&format!("{},chroma-site=mpeg2", sized(input, [40, 16])));
        let mirrored = mirror.convert(&noise, &format!("format={input}"));
        for wanted in [
            "RGBA",
            "RGBP",
            "NV12,chroma-site=mpeg2",
            "YV12,chroma-site=jpeg",
        ] {
            let wanted = format!("format={wanted}");
            let (fast, general) = (
                upright.convert(&noise, &wanted),
                mirror.convert(&mirrored, &wanted),
            );
            let difference = fast
                .colour_difference(&general)
                .max(fast.alpha_difference(&general));
            assert!(difference <= 1.0, "{input} to {wanted}: {difference}");
        }
    }
});
