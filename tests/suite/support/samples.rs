//! What a sample holds, and how close that is to what it should.

use gst_video::VideoFrameRef;
use gst_video::prelude::*;

/// The rows of one component.
pub fn component_rows(frame: &VideoFrameRef<&gst::BufferRef>, component: u8) -> Vec<Vec<u16>> {
    let info = frame.info();
    let plane = info.comp_plane(component);
    let data = frame.plane_data(plane).unwrap();
    let stride = frame.plane_stride()[plane as usize] as usize;
    let step = info.comp_pstride(component);
    // GStreamer 1.22 gives V's offset in P010 as one byte.
    let first = match (info.n_planes(), component) {
        (2, 2) => step as u32 / 2,
        _ => info.comp_poffset(component),
    };
    let shift = info.format_info().shift()[component as usize];
    let sample = |at: usize| match info.comp_depth(component) {
        ..=8 => u16::from(data[at]),
        _ => u16::from_le_bytes([data[at], data[at + 1]]) >> shift,
    };
    let row = |y: u32| {
        let at = |x: u32| y as usize * stride + (first + x * step as u32) as usize;
        (0..info.comp_width(component))
            .map(at)
            .map(sample)
            .collect()
    };
    (0..info.comp_height(component)).map(row).collect()
}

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
