//! H.264 profiles, and the coding tools that each allows.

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
