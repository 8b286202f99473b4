//! Bitrate at equal luma PSNR (the Bjøntegaard delta rate), for each clip.

use glam::{DMat4, DVec4};
use rayon::prelude::*;

use super::at_qp;
use super::footage::{BRIDGE, CameraMove, Footage, GOPRO};
use crate::harness::{Case, Measurement, Side, Target, Unit};

/// The natural CIF clips of 50 frames or more, but for the monochrome one, which not every GPU decodes.
const CLIPS: [&str; 6] = [
    "BA1_FT_C.264",
    "freh11.264",
    "Freh2_B.264",
    "freh5.264",
    "freh6.264",
    "FRExt_MMCO4_Sony_B.264",
];
const QPS: [u32; 4] = [22, 27, 32, 37];
const GOP: u32 = 60;

#[derive(Clone, Copy)]
struct Point {
    kilobits_per_second: f64,
    psnr: f64,
}

type Curve = [Point; 4];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for clip in CLIPS {
        let name = format!("encode/bd-rate-{}", clip.trim_end_matches(".264"));
        cases.push(Case::new(name, move |_| compare(&Footage::from_clip(clip))));
    }
    for (name, photo, movement) in [
        ("gopro-pan", GOPRO, CameraMove::Pan),
        ("gopro-zoom", GOPRO, CameraMove::Zoom),
        ("bridge-pan", BRIDGE, CameraMove::Pan),
        ("bridge-zoom", BRIDGE, CameraMove::Zoom),
    ] {
        cases.push(Case::new(format!("encode/bd-rate-{name}"), move |_| {
            compare(&Footage::over_photo(photo, movement))
        }));
    }
    cases
        .into_iter()
        .map(|case| case.once().target(Target::AtMost(10.0)))
        .collect()
}

fn compare(source: &Footage) -> Measurement {
    // Nothing here is timed, so all points are measured at once.
    let [ours, x264] = std::thread::scope(|scope| {
        let start = |side| QPS.map(|qp| scope.spawn(move || measure(source, side, qp)));
        let threads = [Side::Ours, Side::Peer].map(start);
        threads.map(|curve| curve.map(|thread| thread.join().unwrap()))
    });
    let list = |curve: &Curve| {
        curve
            .map(|point| format!("{:.0} {:.2}", point.kilobits_per_second, point.psnr))
            .join(", ")
    };
    let note = format!("kbit/s and dB: {}; x264: {}", list(&ours), list(&x264));
    Measurement::new(delta_rate(&ours, &x264), Unit::Percent).with_note(note)
}

fn measure(source: &Footage, side: Side, qp: u32) -> Point {
    let coded = source.through(&at_qp(side, GOP, qp));
    let decoded = coded.through("h264parse ! nvh264dec ! video/x-raw,format=NV12");
    let frames = source.buffers.len();
    let frame_error = |frame| {
        let (a, b) = (source.plane(frame, 0), decoded.plane(frame, 0));
        let squares: u64 = a
            .iter()
            .zip(&b)
            .map(|(&a, &b)| u64::from(a.abs_diff(b)).pow(2))
            .sum();
        squares as f64 / a.len() as f64
    };
    let error = (0..frames).into_par_iter().map(frame_error).sum::<f64>() / frames as f64;
    let bytes: usize = coded.buffers.iter().map(|buffer| buffer.size()).sum();
    Point {
        kilobits_per_second: bytes as f64 * 8e-3 * 30.0 / frames as f64,
        psnr: 10.0 * (255.0 * 255.0 / error).log10(),
    }
}

/// The mean distance between cubics through the log rates, over the PSNRs that both curves reach.
fn delta_rate(ours: &Curve, x264: &Curve) -> f64 {
    let (low, high) = (
        ours[3].psnr.max(x264[3].psnr),
        ours[0].psnr.min(x264[0].psnr),
    );
    assert!(low < high, "the curves do not overlap");
    let mean_log_rate = |curve: &Curve| {
        let powers = curve
            .map(|point| [0, 1, 2, 3].map(|power| ((point.psnr - low) / (high - low)).powi(power)));
        let log_rates = DVec4::from(curve.map(|point| point.kilobits_per_second.ln()));
        let cubic = DMat4::from_cols_array_2d(&powers).transpose().inverse() * log_rates;
        cubic.dot(DVec4::new(1.0, 2.0, 3.0, 4.0).recip())
    };
    100.0 * (mean_log_rate(ours) - mean_log_rate(x264)).exp_m1()
}
