//! Reading between pixels, and shrinking.

use std::f64::consts::TAU;

use glam::{DVec2, DVec3, UVec2};

use super::fixture::stitch;
use super::frame::{Frame, info, spread};
use crate::case;
use crate::support::psnr;

/// Stripes that repeat every `period` pixels along a slanted direction.
fn stripes(pixel: DVec2, period: f64) -> DVec3 {
    DVec3::splat(0.5 + 0.4 * (pixel.dot(DVec2::new(0.96, 0.28)) * TAU / period).cos())
}

case!(
    shrinking_removes_what_the_output_cannot_show,
    [NoGpu, TestDriver, Gpu],
    {
        let size = UVec2::splat(480);
        for (format, factor) in [("UYVY", 3), ("NV12", 8), ("RGBA", 20)] {
            let contrast = |period: f64| {
                let input = Frame::paint(&info(format, size), |pixel| stripes(pixel, period));
                let stitched = stitch("layout=grid", &[input], &info("RGBA", size / factor));
                let inner = 1..size.x / factor - 1;
                spread(
                    inner
                        .clone()
                        .flat_map(|y| stitched.row(1, y)[1..inner.end as usize].to_vec()),
                ) / 204.0
            };
            for period in [2.1, 0.7 * f64::from(factor), 1.1 * f64::from(factor)] {
                assert!(
                    contrast(period) < 0.07,
                    "1/{factor}, period {period}: {}",
                    contrast(period)
                );
            }
            assert!(contrast(8.0 * f64::from(factor)) > 0.9);
        }
    }
);

case!(
    bicubic_enlarges_more_truly_than_bilinear,
    [NoGpu, TestDriver, Gpu],
    {
        for (from, to) in [("UYVY", "I420"), ("NV12", "RGBA"), ("RGBA", "NV12")] {
            let input = [Frame::paint(&info(from, UVec2::splat(40)), |pixel| {
                stripes(pixel, 6.0)
            })];
            let truth = Frame::paint(&info(to, UVec2::splat(120)), |pixel| {
                stripes((pixel + 0.5) / 3.0 - 0.5, 6.0)
            });
            let [bilinear, bicubic] = ["bilinear", "bicubic"].map(|interpolation| {
                let stitched = stitch(
                    &format!("layout=grid interpolation={interpolation}"),
                    &input,
                    &truth.info,
                );
                let inner = (6..114).flat_map(|y| (6..114).map(move |x| (x, y)));
                psnr(inner.map(|(x, y)| stitched.at(0, x, y) - truth.at(0, x, y)))
            });
            assert!(
                bicubic > 43.0 && bicubic > bilinear + 10.0,
                "{from}: {bilinear} and {bicubic} dB"
            );
        }
    }
);
