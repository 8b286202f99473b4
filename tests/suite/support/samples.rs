//! What a sample holds, and how close that is to what it should.

/// The whole buffer, with any padding.
pub fn bytes_of(sample: &gst::Sample) -> Vec<u8> {
    sample.buffer().unwrap().map_readable().unwrap().to_vec()
}

/// In decibels, from the differences between 8-bit values. It is infinite if all are zero.
pub fn psnr(errors: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = errors.fold((0.0, 0.0), |(sum, count), error| {
        (sum + error * error, count + 1.0)
    });
    10.0 * (255.0 * 255.0 * count / sum).log10()
}
