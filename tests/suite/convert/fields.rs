//! Interlaced frames, whose two fields show different moments and must not be mixed.

use gst_video::VideoBufferFlags;
use gst_video::prelude::*;

use super::frames::{Chain, Frame, sized};
use super::geometry::with_crop_meta;
use crate::case;
use crate::support::{Level, driver, level};

/// Y, Cb and Cr of 75% red and of 75% blue in BT.709, for the top and the bottom field.
const YUV: [[u8; 3]; 2] = [[51, 109, 212], [28, 212, 120]];
const RGB: [[u8; 3]; 2] = [[191, 0, 0], [0, 0, 191]];

fn two_colours(format: &str, size: [u32; 2], mode: &str) -> Frame {
    let fields = format!(
        "{},colorimetry=bt709,interlace-mode={mode}",
        sized(format, size)
    );
    Frame::planar(&fields, |plane, _, y| YUV[y as usize % 2][plane])
}

/// The colour of each row in the middle column. The chroma rows of 4:2:0 belong to the fields in turn.
fn rows(frame: &Frame) -> Vec<[f32; 3]> {
    let (pixels, width) = (frame.pixels(), frame.info.width() as usize);
    let at = |y: usize| pixels[y * width + width / 2];
    let row = |y: usize| {
        let chroma = match frame.info.format_info().h_sub()[1] {
            0 => at(y),
            _ => at(y / 4 * 4 + y % 2 * 2),
        };
        [at(y)[1], chroma[2], chroma[3]]
    };
    (0..frame.info.height() as usize).map(row).collect()
}

fn error(frame: &Frame) -> f32 {
    let expected = if frame.info.is_yuv() { YUV } else { RGB };
    let differences = (rows(frame).into_iter().enumerate())
        .flat_map(|(y, row)| [0, 1, 2].map(|n| (row[n] - f32::from(expected[y % 2][n])).abs()));
    differences.fold(0.0, f32::max)
}

case!(fields_stay_apart, [NoGpu, TestDriver, Gpu], {
    for direction in ["identity", "vert", "90r"] {
        let mut ours = Chain::new(&format!(
            "cudaconvertscale add-borders=false video-direction={direction}"
        ));
        for input in ["I420", "NV12", "UYVY", "Y444", "BGRx", "P010_10LE"] {
            let planar = two_colours("I420", [32, 24], "interleaved");
            let frame = Chain::new("cudaconvert").convert(&planar, &format!("format={input}"));
            for output in ["NV12", "I420", "YUY2", "RGBA"] {
                for size in [[32, 24], [16, 12], [20, 24], [40, 52], [4, 4]] {
                    let got = ours.convert(&frame, &sized(output, size));
                    assert!(got.info.is_interlaced());
                    // RGB without a colorimetry becomes BT.601 at this size.
                    if input == "BGRx" && output != "RGBA" {
                        let got = Chain::new("cudaconvert").convert(&got, "format=RGBA");
                        assert!(error(&got) <= 6.0, "{direction} BGRx to {output} {size:?}");
                    } else {
                        let error = error(&got);
                        assert!(
                            error <= 4.0,
                            "{direction} {input} to {output} {size:?}: {error}"
                        );
                    }
                }
            }
        }
    }
});

case!(
    fields_stay_apart_in_every_other_conversion,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale add-borders=false");
        let tall = two_colours("I420", [16, 600], "interleaved");
        assert!(error(&ours.convert(&tall, &sized("NV12", [2, 4]))) <= 1.0);
        for colorimetry in ["bt601", "bt2100-hlg"] {
            let there = ours.convert(
                &tall,
                &format!("format=P010_10LE,colorimetry={colorimetry}"),
            );
            let back = ours.convert(&there, "format=Y444,colorimetry=bt709");
            // The roll-off from HLG darkens a little, and the darkest components are very sensitive.
            assert!(error(&back) <= 8.0, "{colorimetry}: {}", error(&back));
        }
        let cropped = Frame {
            info: two_colours("I420", [12, 40], "interleaved").info,
            ..with_crop_meta(&tall, (2, 8, 12, 40))
        };
        assert!(error(&ours.convert(&cropped, &sized("Y444", [12, 20]))) <= 1.0);
    }
);

// Scaling each field as a picture of its own would move them half a row towards each other, or apart.
case!(each_field_keeps_its_place, [NoGpu, TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvertscale add-borders=false");
    let ramp = |field: u32, position: f32| 20.0 + 30.0 * field as f32 + 4.0 * position;
    let fields = sized("Y444", [8, 48]) + ",interlace-mode=interleaved";
    let frame = Frame::planar(&fields, |_, _, y| ramp(y % 2, y as f32 + 0.5) as u8);
    for height in [16, 24, 48, 96] {
        let got = ours.convert(&frame, &sized("I420", [8, height])).pixels();
        let ratio = 48.0 / height as f32;
        for y in height / 4..height * 3 / 4 {
            let [_, luma, chroma, _] = got[8 * y as usize];
            // H.264 figure 6-2 puts chroma row n between luma rows 2n and 2n + 1, and in field n % 2.
            let expected = [
                ramp(y % 2, (y as f32 + 0.5) * ratio),
                ramp(y / 2 % 2, (y / 2 * 2 + 1) as f32 * ratio),
            ];
            let is_near = (luma - expected[0]).abs() <= 0.6 && (chroma - expected[1]).abs() <= 0.6;
            assert!(
                is_near,
                "row {y} of {height}: {luma} and {chroma}, not {expected:?}"
            );
        }
    }
});

case!(
    a_mixed_stream_follows_each_frames_flag,
    [NoGpu, TestDriver, Gpu],
    {
        let mut ours = Chain::new("cudaconvertscale");
        let wanted = sized("NV12", [16, 12]);
        let blended = ours.convert(&two_colours("I420", [32, 24], "progressive"), &wanted);
        assert!(error(&blended) > 30.0);
        for is_interlaced in [true, false, true, false] {
            let mut frame = two_colours("I420", [32, 24], "mixed");
            if is_interlaced {
                frame
                    .buffer
                    .make_mut()
                    .set_video_flags(VideoBufferFlags::INTERLACED);
            }
            let got = ours.convert(&frame, &wanted);
            assert_eq!(
                got.buffer
                    .video_flags()
                    .contains(VideoBufferFlags::INTERLACED),
                is_interlaced
            );
            match is_interlaced {
                true => assert!(error(&got) <= 1.0),
                false => assert_eq!(got.colour_difference(&blended), 0.0),
            }
        }
    }
);

case!(
    rows_that_are_only_copied_keep_the_fast_kernel,
    [NoGpu, TestDriver],
    {
        let mut ours = Chain::new("cudaconvert");
        for (from, to) in [("I420", "NV12"), ("Y42B", "RGBA")] {
            let got = ours.convert(
                &two_colours(from, [32, 24], "interleaved"),
                &format!("format={to}"),
            );
            assert!(error(&got) <= 4.0);
        }
        if level() == Level::TestDriver {
            assert_eq!(driver::count("launches.convert_tiles"), 2);
        }
    }
);
