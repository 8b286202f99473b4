//! P010 input and output.

use glam::{DVec2, DVec3, UVec2};

use super::fixture::*;
use super::frame::{Frame, info};
use crate::case;

case!(ten_bits_pass_through_unchanged, [NoGpu, TestDriver, Gpu], {
    let mut input = Frame::flat(&info("P010_10LE", UVec2::new(70, 38)), DVec3::ZERO);
    let mut random = fastrand::Rng::with_seed(1);
    (input.bytes.as_chunks_mut().0.iter_mut())
        .for_each(|it| *it = (random.u16(..1024) << 6).to_le_bytes());
    stitch("layout=grid", std::slice::from_ref(&input), &input.info)
        .assert_within(0.0, &input, "P010");
});

case!(
    the_planar_ten_bits_of_stock_decoders_do_too,
    [NoGpu, TestDriver, Gpu],
    {
        for colorimetry in ["bt709", "bt2100-hlg"] {
            let [planar, output] = ["I420_10LE", "P010_10LE"].map(|format| {
                info(
                    &format!("{format},colorimetry={colorimetry}"),
                    UVec2::new(70, 38),
                )
            });
            let mut input = Frame::flat(&planar, DVec3::ZERO);
            let mut random = fastrand::Rng::with_seed(1);
            (input.bytes.as_chunks_mut().0.iter_mut())
                .for_each(|it| *it = random.u16(..1024).to_le_bytes());
            let stitched = stitch("layout=grid", std::slice::from_ref(&input), &output);
            // P010 has its bits at the top of each word.
            assert!(
                stitched.values().eq(input.values().map(|it| 64.0 * it)),
                "{colorimetry}"
            );
        }
    }
);

case!(
    a_sphere_keeps_the_steps_that_eight_bits_lack,
    [NoGpu, TestDriver, Gpu],
    {
        let gentle = |ray: DVec3| 0.4 + 0.1 * ray;
        let output = info("P010_10LE", UVec2::new(383, 191));
        let inputs = capture_all("P010_10LE", [DVec3::ONE; 4], gentle);
        for blend in ["feather", "multiband exposure=auto interpolation=bicubic"] {
            let stitched = stitch(&format!("{} blend={blend}", fisheyes()), &inputs, &output);
            // Rounding to 8 bits alone would be off by half a level.
            stitched.assert_within(0.25, &panorama(&output, gentle), blend);
        }
    }
);

case!(depths_mix, [NoGpu, TestDriver, Gpu], {
    let inputs = super::colour::mixed(
        ["P010_10LE", "NV12", "P010_10LE,colorimetry=bt709", "RGBx"],
        |_, ray| scenery(ray),
    );
    for format in ["P010_10LE", "I420", "BGRA"] {
        let output = info(format, CANVAS);
        let stitched = stitch(&format!("{} blend=multiband", fisheyes()), &inputs, &output);
        let psnr = stitched.psnr(&panorama(&output, scenery));
        assert!(psnr > 46.0, "{format}: {psnr}");
    }
});

case!(tone_mapping_keeps_ten_bits, [NoGpu, TestDriver, Gpu], {
    let size = UVec2::new(512, 16);
    let ramp = |at: DVec2| DVec3::splat(0.3 + at.x / 2048.0);
    let input = Frame::paint(&info("P010_10LE,colorimetry=bt2100-hlg", size), ramp);
    let stitched = stitch(
        "layout=grid",
        &[input],
        &info("P010_10LE,colorimetry=bt709", size),
    );
    let mut levels = stitched.row(0, 8);
    assert!(levels.is_sorted());
    levels.dedup();
    let range = levels[levels.len() - 1] - levels[0];
    assert!(
        levels.len() as f64 > 2.0 * range,
        "{} steps in {range} levels",
        levels.len()
    );
});
