//! What is known about a GPU's NVENC engine without opening a context or a session.

use std::ops::RangeInclusive;

use crate::driver::cuda::Device;

/// The compute capabilities of A100 and A30, H100 and H200, B200, and B300.
const CHIPS_WITHOUT_ENGINE: [(u32, u32); 4] = [(8, 0), (9, 0), (10, 0), (10, 3)];
/// Entry-level cards without NVENC, whose compute capabilities are shared by cards that have it.
/// "MX" is in the names of the GeForce MX110 to MX570, and of the 920MX to 940MX.
const NAMES_WITHOUT_ENGINE: [&str; 3] = ["MX", "GT 1010", "GT 1030"];
const TURING: (u32, u32) = (7, 5);
const LARGEST_SIDE: u32 = 4096;

/// Whether the GPU has an NVENC engine, even one that cannot be used now.
///
/// The driver cannot tell: it answers "unsupported device" both for a chip without an engine and in
/// some containers. A chip that is not known to lack one is taken to have one.
pub fn has_engine(device: &Device) -> bool {
    is_built_with_engine(&device.name, device.capability)
}

fn is_built_with_engine(name: &str, capability: (u32, u32)) -> bool {
    !CHIPS_WITHOUT_ENGINE.contains(&capability)
        && !NAMES_WITHOUT_ENGINE.iter().any(|part| name.contains(part))
}

/// The widths and heights of H.264 that the GPU's engine is expected to take, for caps. The minima
/// are rounded up to whole macroblocks, as in upstream's caps. [`super::Limits`] has the exact range.
pub fn expected_sizes(device: &Device) -> [RangeInclusive<u32>; 2] {
    let smallest = if device.capability < TURING {
        [48, 32]
    } else {
        [160, 64]
    };
    smallest.map(|side| side..=LARGEST_SIDE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_cards_without_an_engine() {
        for (name, capability, expected) in [
            ("NVIDIA A100-SXM4-80GB", (8, 0), false),
            ("NVIDIA H100 80GB HBM3", (9, 0), false),
            ("NVIDIA GeForce MX150", (6, 1), false),
            ("NVIDIA GeForce GT 1030", (6, 1), false),
            ("NVIDIA GeForce GTX 1060 6GB", (6, 1), true),
            ("Tesla V100-SXM2-16GB", (7, 0), true),
            ("NVIDIA A10", (8, 6), true),
            ("NVIDIA GeForce RTX 5090", (12, 0), true),
        ] {
            assert_eq!(is_built_with_engine(name, capability), expected, "{name}");
        }
    }
}
