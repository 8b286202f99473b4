//! Rate-distortion curves, and the bitrate that one needs beyond another at equal quality (the Bjøntegaard delta
//! rate).

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use glam::{DMat4, DVec4};
use gstnvcodec::testing::codec::syntax::h264::{nal_type, unit_type};
use gstnvcodec::testing::codec::syntax::nal::split_byte_stream;

use super::footage::{Footage, for_each_sample};

#[derive(Clone, Copy)]
pub enum Metric {
    LumaPsnr,
    ChromaPsnr,
    Ssim,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub kilobits_per_second: f64,
    /// By [`Metric`], each in dB.
    pub quality: [f64; 3],
}

/// From the best quality down.
pub type Curve = [Point; 4];

/// The curve of a clip through four encoders, which is measured only once.
pub fn curve(clip: &'static str, encoders: [String; 4]) -> Curve {
    type Measured = HashMap<(&'static str, [String; 4]), Curve>;
    static MEASURED: LazyLock<Mutex<Measured>> = LazyLock::new(Mutex::default);
    let key = (clip, encoders);
    if let Some(&curve) = MEASURED.lock().unwrap().get(&key) {
        return curve;
    }
    let source = &Footage::from_clip(clip);
    // Nothing here is timed, so all points are measured at once.
    let curve = std::thread::scope(|scope| {
        let threads = key
            .1
            .each_ref()
            .map(|encoder| scope.spawn(move || measure(source, encoder)));
        threads.map(|thread| thread.join().unwrap())
    });
    MEASURED.lock().unwrap().insert(key, curve);
    curve
}

fn measure(source: &Footage, encoder: &str) -> Point {
    let coded = source.through(encoder);
    let (frames, width) = (source.buffers.len(), source.info().width() as usize);
    let decoder =
        "h264parse ! nvh264dec max-engines=1 ! video/x-raw,format=NV12 ! appsink name=sink";
    let mut errors = Vec::new();
    for_each_sample(&coded.replaying(decoder), |sample| {
        let decoded = Footage::from(sample);
        let [luma, chroma] =
            [0, 1].map(|plane| [source.plane(errors.len(), plane), decoded.plane(0, plane)]);
        let [luma_error, chroma_error] =
            [&luma, &chroma].map(|it| squared_error(it) / 255.0 / 255.0);
        errors.push([luma_error, chroma_error, 1.0 - ssim(&luma, width)]);
    });
    assert_eq!(errors.len(), frames);
    let mean =
        |metric: usize| errors.iter().map(|frame| frame[metric]).sum::<f64>() / frames as f64;
    // x264 writes its options into an SEI, which must not count against it.
    let size = |buffer: &gst::Buffer| -> usize {
        let bytes = buffer.map_readable().unwrap();
        let units = split_byte_stream(&bytes);
        units
            .iter()
            .filter(|unit| unit_type(unit) != nal_type::SEI)
            .map(|unit| 4 + unit.len())
            .sum()
    };
    Point {
        kilobits_per_second: coded.buffers.iter().map(size).sum::<usize>() as f64 * 8e-3 * 30.0
            / frames as f64,
        quality: [0, 1, 2].map(|metric| -10.0 * mean(metric).log10()),
    }
}

fn squared_error([a, b]: &[Vec<u8>; 2]) -> f64 {
    let square = |(&a, &b): (&u8, &u8)| u32::from(a.abs_diff(b)).pow(2);
    let chunk = |(a, b): (&[u8], &[u8])| f64::from(a.iter().zip(b).map(square).sum::<u32>());
    a.chunks(4096).zip(b.chunks(4096)).map(chunk).sum::<f64>() / a.len() as f64
}

/// The mean over windows of 8x8 samples, four apart.
fn ssim([a, b]: &[Vec<u8>; 2], width: usize) -> f64 {
    // For four rows, and each four columns: the sums of both pictures, of their squares, and of their product.
    let sums = |(a, b): (&[u8], &[u8])| -> Vec<[u32; 4]> {
        let mut columns = [0; 4].map(|_| vec![0u32; width]);
        for (a, b) in a.chunks(width).zip(b.chunks(width)) {
            let pairs = || a.iter().zip(b).map(|(&a, &b)| (u32::from(a), u32::from(b)));
            columns[0]
                .iter_mut()
                .zip(pairs())
                .for_each(|(sum, (a, _))| *sum += a);
            columns[1]
                .iter_mut()
                .zip(pairs())
                .for_each(|(sum, (_, b))| *sum += b);
            columns[2]
                .iter_mut()
                .zip(pairs())
                .for_each(|(sum, (a, b))| *sum += a * a + b * b);
            columns[3]
                .iter_mut()
                .zip(pairs())
                .for_each(|(sum, (a, b))| *sum += a * b);
        }
        let block = |x: usize| {
            columns
                .each_ref()
                .map(|sums| sums[4 * x..][..4].iter().sum())
        };
        (0..width / 4).map(block).collect()
    };
    let rows: Vec<_> = a
        .chunks_exact(4 * width)
        .zip(b.chunks_exact(4 * width))
        .map(sums)
        .collect();
    let window = |rows: &[Vec<[u32; 4]>], x: usize| {
        let mean = |of: usize| {
            f64::from(
                rows.iter()
                    .map(|row| row[x][of] + row[x + 1][of])
                    .sum::<u32>(),
            ) / 64.0
        };
        let ([a, b, squares, product], [c1, c2]) =
            ([0, 1, 2, 3].map(mean), [2.55f64.powi(2), 7.65f64.powi(2)]);
        (2.0 * a * b + c1) * (2.0 * (product - a * b) + c2)
            / ((a * a + b * b + c1) * (squares - a * a - b * b + c2))
    };
    let across = width / 4 - 1;
    let total: f64 = rows
        .windows(2)
        .map(|rows| (0..across).map(|x| window(rows, x)).sum::<f64>())
        .sum();
    total / (across * (rows.len() - 1)) as f64
}

/// In percent: the mean distance between cubics through the log rates, over the qualities that both curves reach.
pub fn delta_rate(curve: &Curve, anchor: &Curve, metric: Metric) -> f64 {
    let quality = |point: &Point| point.quality[metric as usize];
    let low = quality(&curve[3]).max(quality(&anchor[3]));
    let high = quality(&curve[0]).min(quality(&anchor[0]));
    assert!(
        low < high,
        "the curves do not overlap: one ends at {high:.1} dB, and the other begins at {low:.1} dB"
    );
    let mean_log_rate = |curve: &Curve| {
        let powers = curve.map(|point| {
            [0, 1, 2, 3].map(|power| ((quality(&point) - low) / (high - low)).powi(power))
        });
        let log_rates = DVec4::from(curve.map(|point| point.kilobits_per_second.ln()));
        let cubic = DMat4::from_cols_array_2d(&powers).transpose().inverse() * log_rates;
        cubic.dot(DVec4::new(1.0, 2.0, 3.0, 4.0).recip())
    };
    100.0 * (mean_log_rate(curve) - mean_log_rate(anchor)).exp_m1()
}
