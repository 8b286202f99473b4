//! The decoder that `uridecodebin` chooses for coded sound, and how it shifts that in time.

use gst::prelude::*;

pub fn find(coded: &gst::Structure) -> Option<gst::ElementFactory> {
    let caps = gst::Caps::from(coded.clone());
    let decoders = gst::ElementFactory::factories_with_type(
        gst::ElementFactoryType::DECODER,
        gst::Rank::MARGINAL,
    );
    let fitting = decoders
        .into_iter()
        .filter(|it| it.can_sink_any_caps(&caps));
    fitting.max_by_key(|it| it.rank())
}

/// The seconds by which decoded sound is late against its timestamps, as measured. That of libav is on time.
pub fn delay(coded: &gst::Structure) -> f64 {
    let rate = coded.get::<i32>("rate").unwrap_or(48_000);
    let aac_frame = 1024.0 / f64::from(rate.max(1));
    match find(coded).map(|it| it.name()).as_deref() {
        // It gives nothing for the first frame.
        Some("faad") => -aac_frame,
        // Its concealment holds a frame back, and its limiter looks ahead.
        Some("fdkaacdec") => aac_frame + 0.015,
        _ => 0.0,
    }
}
