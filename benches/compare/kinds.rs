//! One decoder's rate into each kind of memory, by resolution. `scripts/memory-chart` draws the result.

use crate::harness::*;

inventory::submit!(Area(cases));

fn cases() -> Vec<Case> {
    let kinds = [
        ("cuda", "(memory:CUDAMemory)"),
        ("gl", "(memory:GLMemory)"),
        ("system", ""),
    ];
    let sizes = [
        (320, 240, 4500),
        (1280, 720, 1350),
        (1920, 1080, 720),
        (3840, 2160, 210),
    ];
    let case = |(kind, feature): (&str, &'static str), (width, height, frames)| {
        Case::new(format!("kinds/{kind}-{height}p"), move |_| {
            let source = Clip::new(width, height, frames).source();
            throughput(
                &format!("{source} ! nvh264dec max-engines=1 ! video/x-raw{feature} ! fakesink"),
                frames,
            )
        })
    };
    kinds
        .into_iter()
        .flat_map(|kind| sizes.map(|size| case(kind, size)))
        .collect()
}
