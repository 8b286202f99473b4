//! H.264 profiles, and the coding tools that each allows.

/// The values of `profile_idc` (Annex A).
pub mod profile_idc {
    pub const BASELINE: u8 = 66;
    pub const MAIN: u8 = 77;
    pub const HIGH: u8 = 100;
    pub const HIGH_444: u8 = 244;
}

/// The bit of `constraint_set<number>_flag` in the byte that follows `profile_idc`.
pub(super) const fn constraint_set(number: u8) -> u8 {
    0x80 >> number
}

/// In order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    High,
    ProgressiveHigh,
    Main,
    ConstrainedHigh,
    ConstrainedBaseline,
    Baseline,
    High444,
}

impl Profile {
    pub const ALL: [Self; 7] = [
        Self::High,
        Self::ProgressiveHigh,
        Self::Main,
        Self::ConstrainedHigh,
        Self::ConstrainedBaseline,
        Self::Baseline,
        Self::High444,
    ];

    /// The name in caps.
    pub fn name(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::ProgressiveHigh => "progressive-high",
            Self::Main => "main",
            Self::ConstrainedHigh => "constrained-high",
            Self::ConstrainedBaseline => "constrained-baseline",
            Self::Baseline => "baseline",
            Self::High444 => "high-4:4:4",
        }
    }

    pub fn allows_cabac(self) -> bool {
        !matches!(self, Self::Baseline | Self::ConstrainedBaseline)
    }

    pub fn allows_b_frames(self) -> bool {
        self.allows_cabac() && self != Self::ConstrainedHigh
    }

    pub fn allows_fields(self) -> bool {
        matches!(self, Self::High | Self::Main | Self::High444)
    }
}
