//! The output's chroma lies where its caps say, and the caps say so at every size.

use gst_video::VideoChromaSite;

use super::frames::{Chain, Frame, raw_caps, sized};
use crate::case;

const SIDE: u32 = 48;

/// Where the chroma sample with this index lies, in pixels from the edge of the frame.
fn position(info: &gst_video::VideoInfo, axis: usize, index: u32) -> f32 {
    let format = info.format_info();
    let step = 1 << [format.w_sub()[1], format.h_sub()[1]][axis];
    let is_cosited = (info.chroma_site())
        .contains([VideoChromaSite::H_COSITED, VideoChromaSite::V_COSITED][axis]);
    (index * step) as f32 + if is_cosited { 0.5 } else { step as f32 / 2.0 }
}

/// Cb grows to the right and Cr downwards, by `slope` codes a pixel.
fn slopes(fields: &str, slope: f32) -> Frame {
    let info = Frame::noise(fields).info;
    Frame::planar(fields, |plane, x, y| match plane {
        0 => 128,
        _ => (129.0 + slope * (position(&info, plane - 1, [x, y][plane - 1]) - 24.0)) as u8,
    })
}

/// How far the slopes have moved, in pixels of the input, if the caps are believed.
fn shift(frame: &Frame, slope: f32) -> [f32; 2] {
    let (info, pixels) = (&frame.info, frame.pixels());
    let (side, format) = (info.width(), info.format_info());
    [0, 1].map(|axis| {
        let inner = side / 4..side * 3 / 4;
        let errors = inner.clone().map(|n| {
            let [_, first, second, third] = pixels[(n * side + n) as usize];
            let code = match info.is_yuv() {
                true => [second, third][axis],
                // Cb and Cr of BT.601.
                false => {
                    let luma = 0.299 * first + 0.587 * second + 0.114 * third;
                    128.0 + [(third - luma) / 1.772, (first - luma) / 1.402][axis] * 224.0 / 255.0
                }
            };
            let index = n >> [format.w_sub()[1], format.h_sub()[1]][axis];
            24.0 + (code - 129.0) / slope - position(info, axis, index) * SIDE as f32 / side as f32
        });
        errors.sum::<f32>() / inner.len() as f32
    })
}

case!(chroma_does_not_move, [NoGpu, TestDriver, Gpu], {
    let mut ours = Chain::new("cudaconvertscale");
    let mut failures = Vec::new();
    for input in [
        "Y444",
        "Y42B,chroma-site=mpeg2",
        "I420,chroma-site=mpeg2",
        "I420,chroma-site=jpeg",
        "I420,chroma-site=cosited",
    ] {
        // With a rising and a falling slope, an error of rounding cancels and a shift does not.
        let planar = [2.0, -2.0]
            .map(|slope| slopes(&(sized(input, [SIDE; 2]) + ",colorimetry=bt601"), slope));
        let packed = match input {
            "Y444" => "BGRx",
            _ if input.starts_with("Y42B") => "UYVY",
            _ => "NV12",
        };
        let repacked = planar
            .each_ref()
            .map(|frame| ours.convert(frame, &format!("format={packed}")));
        for [frame, falling] in [repacked, planar] {
            for output in [
                "Y444",
                "BGRx",
                "YUY2",
                "NV12",
                "I420",
                "I420,chroma-site=jpeg",
                "NV12,chroma-site=mpeg2",
                "I420,chroma-site=cosited",
            ] {
                for side in [SIDE, SIDE / 3] {
                    let wanted = sized(output, [side; 2]);
                    let shifts = [(&frame, 2.0), (&falling, -2.0)]
                        .map(|(frame, slope)| shift(&ours.convert(frame, &wanted), slope));
                    let moved = [0, 1].map(|axis| (shifts[0][axis] + shifts[1][axis]) / 2.0);
                    if moved.iter().any(|pixels| pixels.abs() > 0.3) {
                        failures.push(format!(
                            "{} from {input} to {output} at {side}: {moved:?}",
                            frame.info.format()
                        ));
                    }
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
});

case!(the_caps_state_the_siting, [NoGpu, TestDriver], {
    for (input, size, wanted, expected) in [
        ("BGRx", [64, 48], "format=NV12", Some("mpeg2")),
        ("BGRx", [8, 720], "format=UYVY", Some("mpeg2")),
        (
            "BGRx",
            [64, 48],
            "format=NV12,chroma-site={jpeg,mpeg2}",
            Some("mpeg2"),
        ),
        (
            "BGRx",
            [64, 48],
            "format=NV12,chroma-site=jpeg",
            Some("jpeg"),
        ),
        (
            "NV12,chroma-site=mpeg2",
            [64, 48],
            "format=I420",
            Some("mpeg2"),
        ),
        (
            "UYVY,chroma-site=mpeg2",
            [64, 48],
            "format=I420",
            Some("mpeg2"),
        ),
        // GStreamer takes raw video without the field for left-sited above 576 lines, and for centred below.
        ("NV12", [8, 720], "format=NV12,height=360", Some("mpeg2")),
        ("NV12", [8, 360], "format=NV12,height=720", Some("jpeg")),
        ("NV12", [64, 48], "format=NV12", None),
        ("NV12,chroma-site=mpeg2", [64, 48], "format=RGBA", None),
    ] {
        let (fields, mut ours) = (sized(input, size), Chain::new("cudaconvertscale"));
        let got = ours
            .try_convert_as(&Frame::noise(&fields), raw_caps(&fields), wanted)
            .unwrap();
        // Other elements read the field through a `VideoInfo`.
        if let Some(expected) = expected {
            assert_eq!(
                got.info.chroma_site(),
                str::parse::<VideoChromaSite>(expected).unwrap(),
                "{fields} to {wanted}"
            );
        }
        assert_eq!(
            ours.caps().get("chroma-site").ok(),
            expected,
            "{fields} to {wanted}"
        );
    }
});
