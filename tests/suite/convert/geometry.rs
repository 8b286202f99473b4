//! Scaling, borders, cropping and rotation.

use gst::prelude::*;

use super::frames::{Chain, Frame, REFERENCE, sized};
use crate::case;
use crate::support::{Level, driver, level};

const DIRECTIONS: [&str; 8] = [
    "identity", "90r", "180", "90l", "horiz", "vert", "ul-lr", "ur-ll",
];

/// The input pixels under output pixel `index`, with their weights. The edge pixels repeat.
fn triangle(index: u32, from: u32, to: u32) -> Vec<(usize, f32)> {
    let ratio = from as f32 / to as f32;
    let (centre, radius) = ((index as f32 + 0.5) * ratio - 0.5, ratio.max(1.0));
    let reach = (centre - radius) as i32 - 1..=(centre + radius) as i32 + 1;
    let weight = |pixel: i32| (radius - (pixel as f32 - centre).abs()).max(0.0);
    let total: f32 = reach.clone().map(weight).sum();
    reach
        .map(|pixel| {
            (
                pixel.clamp(0, from as i32 - 1) as usize,
                weight(pixel) / total,
            )
        })
        .collect()
}

fn assert_triangle_filter(from: [u32; 2], sizes: &[[u32; 2]], noise: &Frame) {
    let mut ours = Chain::new("cudascale add-borders=false");
    let source = noise.pixels();
    for &[width, height] in sizes {
        let expected = Frame::rgba([width, height], |x, y| {
            let (columns, rows) = (triangle(x, from[0], width), triangle(y, from[1], height));
            [1, 2, 3, 0].map(|channel| {
                let row = |y: usize| {
                    columns
                        .iter()
                        .map(|(x, weight)| source[y * from[0] as usize + x][channel] * weight)
                        .sum::<f32>()
                };
                rows.iter()
                    .map(|(y, weight)| row(*y) * weight)
                    .sum::<f32>()
                    .round() as u8
            })
        });
        let got = ours.convert(noise, &sized("RGBA", [width, height]));
        let difference = got
            .colour_difference(&expected)
            .max(got.alpha_difference(&expected));
        // Texture hardware has weights of eight bits.
        assert!(difference <= 2.0, "{width}x{height}: {difference}");
    }
}

case!(scaling_is_a_triangle_filter, [TestDriver, Gpu], {
    let sizes = [[60, 45], [40, 30], [53, 17], [119, 91], [200, 130], [3, 2]];
    assert_triangle_filter([120, 90], &sizes, &Frame::noise(&sized("RGBA", [120, 90])));
});

// A filter that skipped pixels would see these stripes as all white or all black.
case!(shrinking_far_reads_every_pixel, [NoGpu, TestDriver, Gpu], {
    let stripes = Frame::rgba([512, 512], |x, y| {
        [255 * (x / 2 % 2), 255 * (y / 2 % 2), (x + y) / 4, x / 2].map(|value| value as u8)
    });
    assert_triangle_filter(
        [512, 512],
        &[[4, 4], [1, 1], [3, 20], [20, 2], [64, 50]],
        &stripes,
    );
});

// NV12 has a kernel of its own for shrinking by up to eight.
case!(shrinking_nv12_is_a_triangle_filter, [TestDriver, Gpu], {
    const SIZE: [u32; 2] = [640, 160];
    let mut ours = Chain::new("cudascale add-borders=false");
    let nv12 = |size| sized("NV12", size) + ",chroma-site=jpeg";
    let noise = Frame::noise(&nv12(SIZE));
    let source = noise.pixels();
    for size in [
        [320, 80],
        [80, 20],
        [82, 22],
        [214, 54],
        [638, 158],
        [78, 18],
    ] {
        let got = ours.convert(&noise, &nv12(size)).pixels();
        for (n, pixel) in (0..).zip(got) {
            for (channel, step) in [(1, 1), (2, 2), (3, 2)] {
                let at = [n % size[0], n / size[0]];
                let [columns, rows] = [0, 1]
                    .map(|axis| triangle(at[axis] / step, SIZE[axis] / step, size[axis] / step));
                let sample = |x: usize, y: usize| {
                    source[(y * SIZE[0] as usize + x) * step as usize][channel]
                };
                let row = |y| {
                    columns
                        .iter()
                        .map(|&(x, weight)| sample(x, y) * weight)
                        .sum::<f32>()
                };
                let expected: f32 = rows.iter().map(|&(y, weight)| row(y) * weight).sum();
                assert!(
                    (pixel[channel] - expected).abs() <= 2.0,
                    "{size:?} at {at:?}: {pixel:?}, not {expected}"
                );
            }
        }
    }
});

// I420 takes the general kernel.
case!(nv12_shrinks_as_i420_does, [TestDriver, Gpu], {
    let mut repack = Chain::new("cudaconvert");
    let mut white = Frame::noise(&sized("I420", [333, 121]));
    white.buffer.make_mut().map_writable().unwrap().fill(255);
    for planar in [Frame::noise(&sized("I420", [333, 121])), white] {
        for (direction, input, crop) in [
            ("identity", "NV12", (0, 0, 333, 121)),
            ("vert", "NV21", (21, 7, 290, 101)),
        ] {
            let mut ours = Chain::new(&format!("cudaconvertscale video-direction={direction}"));
            let semi_planar = repack.convert(&planar, &format!("format={input}"));
            let sources = [&planar, &semi_planar].map(|frame| with_crop_meta(frame, crop));
            for format in ["RGBP", "BGRA", "RGB", "NV12", "Y444_16LE", "UYVY"] {
                for size in [[111, 41], [43, 60], [200, 17]] {
                    let [general, own] = sources
                        .each_ref()
                        .map(|frame| ours.convert(frame, &sized(format, size)));
                    let difference = own
                        .colour_difference(&general)
                        .max(own.alpha_difference(&general));
                    assert!(
                        difference <= 3.0,
                        "{input} to {format} at {size:?}: {difference}"
                    );
                }
            }
        }
    }
    if level() == Level::TestDriver {
        assert!(driver::count("launches.convert_shrinking") >= 60);
    }
});

// Sampling without a filter turns these stripes into bands from black to white.
case!(downscaling_does_not_alias, [NoGpu, TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvertscale add-borders=false");
    let across = Frame::rgba([300, 300], |x, _| [255 * (x % 2) as u8; 4]);
    let down = Frame::rgba([300, 300], |_, y| [255 * (y % 2) as u8; 4]);
    for (stripes, format) in [(&across, "NV12"), (&down, "RGBA"), (&down, "UYVY")] {
        let stripes = ours.convert(stripes, &format!("format={format}"));
        for side in [140, 100, 71, 37] {
            let pixels = ours
                .convert(&stripes, &sized("RGBP", [side, side]))
                .pixels();
            let inner = |n: u32| (1..side - 1).contains(&n);
            for n in (0..side * side).filter(|n| inner(n % side) && inner(n / side)) {
                let green = pixels[n as usize][2];
                assert!((green - 127.5).abs() < 18.0, "{format} at {side}: {green}");
            }
        }
    }
});

case!(
    extreme_sizes_keep_a_flat_colour,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale add-borders=false");
        let flat = |size| Frame::rgba(size, |_, _| [200, 100, 50, 255]);
        for (from, to) in [
            ([1, 1], [33, 2]),
            ([700, 300], [1, 1]),
            ([4000, 2], [3, 50]),
        ] {
            let yuv = ours.convert(&flat(from), &sized("NV12", to));
            let difference = ours
                .convert(&yuv, "format=RGBA")
                .colour_difference(&flat(to));
            assert!(difference <= 4.0, "{from:?} to {to:?}: {difference}");
        }
    }
);

case!(borders_keep_the_shape, [NoGpu, TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvertscale name=scaler");
    let mut reference = Chain::new(REFERENCE);
    let frame = reference.convert(
        &Frame::rgba([40, 20], |_, _| [30, 200, 120, 255]),
        "format=Y444",
    );
    for format in ["RGBA", "I420", "P010_10LE", "YUY2"] {
        for (size, start, end) in [([40, 44], [0, 12], [40, 32]), ([64, 20], [12, 0], [52, 20])] {
            let converted = ours.convert(&frame, &sized(format, size));
            let black = ours
                .convert(
                    &Frame::rgba(size, |_, _| [0, 0, 0, 255]),
                    &format!("format={format}"),
                )
                .pixels()[0];
            let pixels = converted.pixels();
            for (n, pixel) in (0..).zip(&pixels) {
                let at = [n % size[0], n / size[0]];
                let inside = (0..2).all(|axis| (start[axis]..end[axis]).contains(&at[axis]));
                let is_black = (0..4).all(|channel| (pixel[channel] - black[channel]).abs() <= 1.5);
                assert_eq!(is_black, !inside, "{format} {size:?} at {at:?}: {pixel:?}");
            }
        }
    }
    ours.element("scaler").set_property("add-borders", false);
    let stretched = ours.convert(&frame, &sized("RGBA", [64, 20]));
    assert!(stretched.pixels().iter().all(|pixel| pixel[2] > 190.0));
});

case!(
    every_direction_matches_videoflip,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale name=turner");
        for (format, size) in [("RGBA", [37, 22]), ("RGBA", [20, 20]), ("Y444", [8, 30])] {
            let noise = Frame::noise(&sized(format, size));
            for direction in DIRECTIONS {
                ours.element("turner")
                    .set_property_from_str("video-direction", direction);
                let wanted = format!("format={format}");
                let expected = Chain::new(&format!("videoflip video-direction={direction}"))
                    .convert(&noise, &wanted);
                assert_eq!(
                    ours.convert(&noise, &wanted).colour_difference(&expected),
                    0.0,
                    "{format} {direction}"
                );
            }
        }
    }
);

case!(
    turning_combines_with_scaling_and_subsampling,
    [NoGpu, TestDriver, Gpu],
    {
        let frame = Chain::new(REFERENCE).convert(&Frame::ramps([60, 40]), "format=UYVY");
        let wanted = sized("NV12", [30, 45]);
        let reference = format!(
            "videoconvert ! video/x-raw,format=AYUV ! videoflip video-direction=90l ! {REFERENCE}"
        );
        let expected = Chain::new(&reference).convert(&frame, &wanted);
        let difference = Chain::new("cudaconvertscale video-direction=90l")
            .convert(&frame, &wanted)
            .colour_difference(&expected);
        assert!(difference <= 3.0, "{difference}");
    }
);

case!(auto_direction_follows_the_tag, [NoGpu, TestDriver], {
    let noise = Frame::noise(&sized("RGBA", [12, 8]));
    let mut ours = Chain::new("cudaconvertscale video-direction=auto");
    assert_eq!(
        ours.convert(&noise, "format=RGBA")
            .colour_difference(&noise),
        0.0
    );
    let mut tags = gst::TagList::new();
    tags.make_mut()
        .add::<gst::tags::ImageOrientation>(&"rotate-90", gst::TagMergeMode::Replace);
    ours.send(gst::event::Tag::new(tags));
    let expected = Chain::new("videoflip video-direction=90r").convert(&noise, "format=RGBA");
    assert_eq!(
        ours.convert(&noise, "format=RGBA")
            .colour_difference(&expected),
        0.0
    );
});

/// A frame with the caps of the picture inside it, as `videocrop` sends when it may use a crop meta.
pub fn with_crop_meta(whole: &Frame, (x, y, width, height): (u32, u32, u32, u32)) -> Frame {
    let (info, mut buffer) = (&whole.info, whole.buffer.copy());
    let flags = gst_video::VideoFrameFlags::empty();
    gst_video::VideoMeta::add(
        buffer.make_mut(),
        flags,
        info.format(),
        info.width(),
        info.height(),
    )
    .unwrap();
    gst_video::VideoCropMeta::add(buffer.make_mut(), (x, y, width, height));
    Frame {
        buffer,
        ..Frame::noise(&sized(info.format(), [width, height]))
    }
}

case!(only_the_crop_meta_is_read, [NoGpu, TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvertscale");
    let inside = |x: u32, y: u32| [60 + 3 * x, 200 - 3 * y, 90, 255].map(|value| value as u8);
    // Centred chroma, because making left-sited chroma would blend the surround into the first column.
    for format in ["format=BGRx", "format=NV12,chroma-site=jpeg"] {
        let alone = ours.convert(&Frame::rgba([32, 24], inside), format);
        for (left, top) in [(10, 6), (32, 24)] {
            let framed = Frame::rgba([64, 48], |x, y| {
                match (x.wrapping_sub(left), y.wrapping_sub(top)) {
                    (x @ 0..32, y @ 0..24) => inside(x, y),
                    _ => [255, 0, 255, 255],
                }
            });
            let framed = with_crop_meta(&ours.convert(&framed, format), (left, top, 32, 24));
            for wanted in [
                sized("RGBA", [32, 24]),
                sized("I420", [16, 12]),
                sized("RGB", [80, 60]),
            ] {
                let got = ours.convert(&framed, &wanted);
                assert!(got.buffer.meta::<gst_video::VideoCropMeta>().is_none());
                let difference = got.colour_difference(&ours.convert(&alone, &wanted));
                assert!(
                    difference <= 6.0,
                    "{format} at {left},{top} to {wanted}: {difference}"
                );
            }
        }
    }
});

case!(a_crop_outside_the_frame_is_refused, [NoGpu, TestDriver], {
    let whole = Frame::noise(&sized("NV12", [64, 48]));
    let result = Chain::new("cudaconvert")
        .try_convert(&with_crop_meta(&whole, (40, 0, 32, 24)), "format=RGBA");
    assert_eq!(result.err(), Some(gst::FlowError::Error));
});
