//! Formats, matrices, ranges and chroma siting, and the agreement of the two renderers.

use glam::{DVec2, DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;
use crate::support::run;

/// Four cameras that share no format, size or colorimetry.
pub fn mixed(formats: [&str; 4], scene: impl Fn(usize, DVec3) -> DVec3) -> Vec<Frame> {
    let sides = [192, 181, 226, 200];
    let camera = |index: usize| {
        capture(
            index,
            &info(formats[index], UVec2::splat(sides[index])),
            |ray| scene(index, ray),
        )
    };
    (0..4).map(camera).collect()
}

pub const MIXES: [[&str; 4]; 3] = [
    [
        "UYVY,colorimetry=bt709",
        "NV12,colorimetry=bt601",
        "BGRA",
        "I420,colorimetry=1:4:7:1",
    ],
    [
        "RGBx",
        "YUY2,colorimetry=bt601",
        "Y42B,colorimetry=1:3:5:1",
        "BGRx",
    ],
    [
        "Y444,colorimetry=bt709",
        "I420,chroma-site=jpeg",
        "RGBA",
        "YV12,chroma-site=mpeg2",
    ],
];

const OUTPUTS: [&str; 4] = [
    "I420,colorimetry=bt709",
    "NV12,colorimetry=1:4:7:1",
    "RGBA",
    "BGRA",
];

case!(formats_mix_freely, [NoGpu, TestDriver, Gpu], {
    let mixes = MIXES.map(|formats| mixed(formats, |_, ray| scenery(ray)));
    for (index, format) in OUTPUTS.into_iter().enumerate() {
        let output = info(format, CANVAS);
        let truth = panorama(&output, scenery);
        for mix in [index % 3, (index + 1) % 3] {
            let stitched = stitch(
                &format!("{} blend=feather", fisheyes()),
                &mixes[mix],
                &output,
            );
            stitched.assert_within(5.0, &truth, &format!("{:?} to {format}", MIXES[mix]));
            assert!(stitched.psnr(&truth) > 46.0, "{}", stitched.psnr(&truth));
        }
    }
});

case!(chroma_keeps_its_place, [NoGpu, TestDriver, Gpu], {
    // Steep enough that half a pixel moves chroma by three codes or more.
    let ramps = |pixel: DVec2| DVec3::new(0.1 + pixel.y * 0.05, 0.5, 0.1 + pixel.x * 0.05);
    let size = UVec2::splat(16);
    for from in [
        "I420,chroma-site=jpeg",
        "NV12,chroma-site=mpeg2",
        "I420,chroma-site=cosited",
        "UYVY,chroma-site=mpeg2",
        "RGBA",
    ] {
        for to in [
            "I420,chroma-site=jpeg",
            "NV12,chroma-site=mpeg2",
            "I420,chroma-site=cosited",
        ] {
            let (input, output) = (Frame::paint(&info(from, size), ramps), info(to, size));
            let (stitched, truth) = (
                stitch("layout=grid", &[input], &output),
                Frame::paint(&output, ramps),
            );
            // The outermost samples lie beyond those of a differently sited input.
            for (component, y) in (1..7).flat_map(|y| [(1, y), (2, y)]) {
                for x in 1..7 {
                    let error = stitched.at(component, x, y) - truth.at(component, x, y);
                    assert!(
                        error.abs() <= 1.0,
                        "{from} to {to}: off by {error} at {x}, {y}"
                    );
                }
            }
        }
    }
});

case!(
    odd_sizes_are_drawn_to_the_last_pixel,
    [NoGpu, TestDriver, Gpu],
    {
        let colour = DVec3::new(0.8, 0.4, 0.2);
        for size in [[1, 1], [33, 31], [66, 3], [35, 65]].map(UVec2::from) {
            for (from, to) in [("UYVY", "I420"), ("I420", "NV12"), ("RGBA", "BGRA")] {
                let stitched = stitch(
                    "layout=grid",
                    &[Frame::flat(&info(from, size), colour)],
                    &info(to, size),
                );
                stitched.assert_within(
                    0.0,
                    &Frame::flat(&stitched.info, colour),
                    &format!("{size} {to}"),
                );
            }
        }
    }
);

case!(
    an_unwarped_frame_passes_unchanged,
    [NoGpu, TestDriver, Gpu],
    {
        for format in ["NV12", "I420", "RGBA"] {
            let mut input = Frame::flat(&info(format, UVec2::new(100, 70)), DVec3::ZERO);
            fastrand::Rng::with_seed(1).fill(&mut input.bytes);
            if input.info.has_alpha() {
                (input.bytes.iter_mut().skip(3).step_by(4)).for_each(|alpha| *alpha = u8::MAX);
            }
            let stitched = stitch("layout=grid", std::slice::from_ref(&input), &input.info);
            stitched.assert_within(0.0, &input, format);
        }
    }
);

case!(
    cuda_agrees_with_the_cpu,
    [TestDriver, Gpu],
    timeout = 300,
    {
        let rig = fisheyes_with(["Eev0.5 Vb-0.3", "Er1.2", "Eev-0.4 Eb0.8", "Vc-0.4"]);
        let gains = [0.8, 1.0, 1.3, 1.1];
        // Hard edges, and cameras that disagree.
        let scene = |camera: usize, ray: DVec3| {
            (scenery(ray + 0.02 * camera as f64) * 8.0).round() / 8.0 * gains[camera]
        };
        let mixes = MIXES.map(|formats| mixed(formats, scene));
        let cases = [
            ("blend=none", CANVAS),
            (
                "blend=feather exposure=auto yaw=20 pitch=-50",
                UVec2::new(130, 65),
            ),
            ("blend=multiband projection=cubemap", UVec2::new(210, 140)),
            (
                "blend=multiband exposure=auto interpolation=bicubic",
                CANVAS,
            ),
            (
                "blend=multiband exposure=auto projection=fisheye fov=360",
                UVec2::splat(200),
            ),
            (
                "blend=feather exposure=project interpolation=bicubic",
                CANVAS,
            ),
            ("blend=multiband exposure=project", UVec2::new(200, 100)),
        ];
        for (index, (properties, size)) in cases.into_iter().enumerate() {
            let (inputs, output) = (&mixes[index % 3], info(OUTPUTS[index % 4], size));
            let cuda = stitch(&format!("{rig} {properties}"), inputs, &output);
            let cpu = stitch(&format!("{rig} {properties} backend=cpu"), inputs, &output);
            cuda.assert_within(2.0, &cpu, properties);
            assert!(cuda.psnr(&cpu) >= 55.0, "{properties}: {}", cuda.psnr(&cpu));
        }
    }
);

case!(
    an_hdr_camera_is_tone_mapped_as_by_the_converter,
    [NoGpu, TestDriver, Gpu],
    {
        let source = |colorimetry: &str| {
            format!(
                "videotestsrc num-buffers=2 pattern=smpte75 ! video/x-raw,format=Y444,width=56,height=16,colorimetry={colorimetry}"
            )
        };
        let last = |front: String, caps: &str| {
            Frame::of(
                &run(&format!(
                    "{front} ! video/x-raw,format={caps} ! appsink name=sink"
                ))
                .samples[1],
            )
        };
        let through = |colorimetry, element: &str| {
            last(
                format!("{} ! {element}", source(colorimetry)),
                "RGBA,colorimetry=sRGB",
            )
        };
        let relabelled = through("bt709", "videostitcher layout=grid");
        for colorimetry in ["bt2100-pq", "bt2100-hlg"] {
            let expected = through(colorimetry, "cudaconvert");
            assert!(expected.psnr(&relabelled) < 30.0);
            through(colorimetry, "videostitcher layout=grid").assert_within(
                1.0,
                &expected,
                colorimetry,
            );
            let (hdr, sdr) = (source(colorimetry), source("bt709"));
            for (second, output) in [(&hdr, colorimetry), (&sdr, "bt709")] {
                let both = format!(
                    "{hdr} ! st.sink_0 {second} ! st.sink_1 videostitcher name=st layout=grid"
                );
                assert_eq!(last(both, "NV12").info.colorimetry().to_string(), output);
            }
        }
    }
);
