//! How hard the kernels work on a picture. Each array has the values for presets P1 to P7.

use super::kernels::{Decision, IntraSearch, Search};

/// A picture's place in the stream, which says how much time it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// In Baseline profile, which is for calls, where speed counts most.
    Baseline,
    /// Any other picture of a stream without B pictures. The next one waits for it.
    Sequential,
    /// An IDR or P picture among B pictures. It has the time of its whole group.
    Anchor,
    /// Many B pictures are coded at once, so only their work counts, and not how long each takes.
    B,
}

#[derive(Debug, Clone, Copy)]
pub struct Effort {
    /// Passes before the search, which only refine the lookahead's vectors at full size.
    pub seed_passes: u32,
    pub search: Search,
    pub intra: IntraSearch,
    pub decision: Decision,
}

impl Effort {
    /// `preset` counts from zero. With `hurries_idrs`, an IDR gives up some quality to be done sooner. That
    /// needs the 8x8 transform.
    pub fn new(preset: usize, role: Role, hurries_idrs: bool) -> Self {
        Self {
            seed_passes: match role {
                Role::Baseline | Role::Sequential => [0, 0, 0, 1, 1, 1, 2][preset],
                Role::Anchor | Role::B => [0, 0, 1, 1, 1, 2, 2][preset],
            },
            search: search(preset, role),
            intra: intra(preset, role, hurries_idrs),
            decision: decision(preset, role),
        }
    }
}

#[rustfmt::skip]
fn search(preset: usize, role: Role) -> Search {
    Search {
        moves: [1, 1, 2, 2, 3, 4, 6][preset],
        partitions: (preset > usize::from(role == Role::B)).into(),
        seed_count: match role {
            Role::Sequential => [5, 9, 9, 9, 9, 9, 9][preset],
            _ => [5, 5, 5, 9, 9, 9, 9][preset],
        },
        bi_steps: [[0, 0], [0, 0], [0, 0], [4, 0], [4, 4], [8, 4], [12, 8]][preset],
        reference_threshold: [160, 140, 120, 80, 50, 20, 0][preset],
        split_threshold: [200, 180, 140, 100, 60, 40, 30][preset],
        split_margin: [6, 6, 8, 10, 12, 14, 16][preset],
    }
}

#[rustfmt::skip]
fn intra(preset: usize, role: Role, hurries_idrs: bool) -> IntraSearch {
    IntraSearch {
        cost_limit: match role {
            Role::Baseline => [0.9, 1.0, 1.3, 2.0, 2.0, 4.0, 9.0][preset],
            Role::Sequential => [0.9, 0.9, 1.0, 1.3, 2.0, 4.0, 9.0][preset],
            Role::Anchor => [0.9, 1.3, 2.0, 4.0, 4.0, 9.0, 9.0][preset],
            Role::B => [0.0, 0.5, 0.7, 0.9, 0.9, 1.3, 2.0][preset],
        },
        least_bits: match role {
            Role::Anchor => [14.0, 14.0, 6.0, 4.0, 4.0, 0.0, 0.0][preset],
            _ => [20.0, 14.0, 14.0, 14.0, 10.0, 8.0, 4.0][preset],
        },
        // The smaller the blocks, the longer each step of the wavefront.
        factors: if hurries_idrs { [3.0, 1.5, 1.0] } else { [1.1, 1.0, 1.0] },
        penalty: if role == Role::Sequential { 3.0 } else { 6.0 },
        tolerances: match preset {
            _ if hurries_idrs || role == Role::B => [1.0, 1.0],
            ..4 => [1.03, 1.1],
            _ => [1.3, 1.3],
        },
    }
}

#[rustfmt::skip]
fn decision(preset: usize, role: Role) -> Decision {
    // Parallel passes do not settle in a B picture, whose large skipped areas take their motion from far away.
    let (passes, first_serial_preset) = match role {
        Role::Baseline => ([2, 3, 4, 6, 8, 2, 3], 5),
        Role::Sequential => ([3, 4, 5, 8, 12, 2, 3], 5),
        Role::Anchor => ([2, 2, 2, 2, 2, 3, 3], 1),
        Role::B => ([1, 1, 1, 2, 2, 3, 3], 0),
    };
    let serial = preset >= first_serial_preset;
    Decision {
        passes: passes[preset],
        serial,
        inherits: !serial && matches!(role, Role::Baseline | Role::Sequential),
        thorough_passes: match role {
            Role::Baseline => [0, 0, 0, 2, 2, 3, 4][preset],
            _ => [0, 1, 2, 2, 2, 3, 4][preset],
        },
        later_proposals: match role {
            Role::B => [1, 2, 4, 4, 4, 4, 4][preset],
            Role::Baseline | Role::Sequential => [2, 2, 4, 4, 4, 4, 4][preset],
            Role::Anchor => [2, 2, 2, 4, 4, 4, 4][preset],
        },
        refinements: [0, 0, 0, 1, 2, 2, 4][preset],
        serial_refinements: [0, 0, 0, 0, 0, 0, 1][preset],
        mixes: preset >= 2,
        hope: match role {
            Role::Baseline => [0.9, 0.8, 0.8, 0.6, 0.5, 0.5, 0.3][preset],
            Role::Sequential => [0.9, 0.8, 0.5, 0.5, 0.5, 0.5, 0.3][preset],
            Role::Anchor | Role::B => [0.9, 0.8, 0.6, 0.5, 0.5, 0.4, 0.3][preset],
        },
        // In a serial pass, the later neighbours can still adapt.
        shared_motion_bits: if role == Role::B { [2.0, 1.0] } else { [4.0, 2.0] },
        least_motion_bits: if role == Role::B { [30.0, 9.0, 5.0, 4.0, 3.0, 0.0, 0.0][preset] } else { 3.0 },
        gap_tolerance: match role {
            Role::Baseline | Role::Sequential if preset < 5 => 1.4,
            Role::Anchor if preset == 0 => 1.4,
            _ => 1.0,
        },
    }
}
