//! The levels of H.264 (Table A-1), and the choice of one for a stream.

use h264_reader::nal::sps::{self, LevelLimit};

/// No level lets the decoded picture buffer (DPB) hold more frames than this.
pub(super) const MAX_DPB_FRAMES: u32 = 16;

/// How many frames of this size fit a level's MaxDpbMbs. It is `None` for an unknown level.
pub(super) fn dpb_capacity(level: sps::Level, macroblocks: u32) -> Option<u32> {
    Some(level.limits()?.max_dpb_mbs / macroblocks.max(1))
}

/// A level, by its `level_idc`. Level 1b is not used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(u8);

/// The properties of a stream that a level limits. The bitrate and the size of the coded picture buffer
/// are zero if they are not known.
#[derive(Debug, Clone, Copy)]
pub struct Requirements {
    /// In macroblocks.
    pub columns: u32,
    pub rows: u32,
    pub frames_per_second: f64,
    pub bits_per_second: u32,
    pub cpb_bits: u32,
}

impl Level {
    const IDCS: [u8; 19] = [
        10, 11, 12, 13, 20, 21, 22, 30, 31, 32, 40, 41, 42, 50, 51, 52, 60, 61, 62,
    ];
    pub const HIGHEST: Self = Self(62);

    /// From the lowest to the highest.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::IDCS.into_iter().map(Self)
    }

    /// The lowest level that is at least `idc`, or else the highest.
    pub fn from_idc(idc: u8) -> Self {
        Self::all()
            .find(|level| level.0 >= idc)
            .unwrap_or(Self::HIGHEST)
    }

    pub fn idc(self) -> u8 {
        self.0
    }

    /// The level for a new stream, which leaves its bitrate room to rise.
    ///
    /// It is at least 3.1, the level of WebRTC's default offer. Level 4.1 replaces 4, since it has the
    /// same picture sizes and a higher bitrate. The result is one of `accepted`, even if that is too
    /// low for the bitrate. Only if none of them allows the size and frame rate is another level
    /// chosen.
    pub fn choose(requirements: &Requirements, accepted: &[Self]) -> Self {
        let needed = Self::all().find(|level| level.meets(requirements));
        let wanted = match needed.unwrap_or(Self::HIGHEST) {
            Self(..31) => Self(31),
            Self(40) => Self(41),
            other => other,
        };
        let usable = || {
            accepted
                .iter()
                .filter(|level| level.holds_pictures(requirements))
        };
        let chosen = usable().filter(|&&level| level >= wanted).min();
        *chosen.or(usable().max()).unwrap_or(&wanted)
    }

    pub fn meets(self, requirements: &Requirements) -> bool {
        self.holds_pictures(requirements)
            && requirements.bits_per_second <= self.max_bitrate()
            && requirements.cpb_bits <= self.max_buffer_bits()
    }

    fn holds_pictures(self, requirements: &Requirements) -> bool {
        let (size, limits) = (requirements.columns * requirements.rows, self.limits());
        size <= limits.max_fs
            && requirements.columns.max(requirements.rows).pow(2) <= 8 * limits.max_fs
            && f64::from(size) * requirements.frames_per_second <= f64::from(limits.max_mbps)
    }

    /// MaxBR in bits per second, with the factor of Baseline and Main. Other profiles allow more.
    pub fn max_bitrate(self) -> u32 {
        1000 * self.limits().max_br
    }

    /// MaxCPB, with the same factor.
    pub fn max_buffer_bits(self) -> u32 {
        1000 * self.limits().max_cpb
    }

    /// MaxDpbFrames: how many pictures of this many macroblocks a decoder can keep.
    pub fn max_references(self, macroblocks: u32) -> u32 {
        dpb_capacity(self.parsed(), macroblocks).map_or(1, |frames| frames.clamp(1, MAX_DPB_FRAMES))
    }

    /// MaxVmvR, the limit on vertical motion vectors, in quarter samples. It stops at that of level
    /// 5.2.
    pub fn max_vertical_mv(self) -> i32 {
        4 * self.limits().max_vmv_r.min(512) as i32
    }

    fn parsed(self) -> sps::Level {
        sps::Level::from_constraint_flags_and_level_idc(0.into(), self.0)
    }

    fn limits(self) -> LevelLimit {
        self.parsed()
            .limits()
            .expect("each of IDCS is in Table A-1")
    }
}

/// The name in caps.
impl std::fmt::Display for Level {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.0 / 10, self.0 % 10) {
            (major, 0) => write!(out, "{major}"),
            (major, minor) => write!(out, "{major}.{minor}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requirements(
        columns: u32,
        rows: u32,
        frames_per_second: f64,
        kilobits: u32,
    ) -> Requirements {
        Requirements {
            columns,
            rows,
            frames_per_second,
            bits_per_second: 1000 * kilobits,
            cpb_bits: 0,
        }
    }

    #[test]
    fn follows_size_shape_speed_and_rate() {
        for (requirements, lowest, chosen) in [
            (requirements(11, 9, 15.0, 64), Some(10), 31),
            (requirements(22, 18, 30.0, 0), Some(13), 31),
            (requirements(22, 18, 30.0, 1000), Some(20), 31),
            (requirements(80, 45, 30.0, 0), Some(31), 31),
            (requirements(80, 45, 60.0, 0), Some(32), 32),
            (requirements(120, 68, 30.0, 8000), Some(40), 41),
            (requirements(120, 68, 30.0, 30_000), Some(41), 41),
            (requirements(120, 68, 60.0, 8000), Some(42), 42),
            (requirements(240, 135, 30.0, 0), Some(51), 51),
            (requirements(256, 3, 1.0, 0), Some(40), 41),
            (requirements(256, 256, 30.0, 0), Some(60), 60),
            (requirements(256, 256, 1000.0, 0), None, 62),
        ] {
            let all: Vec<_> = Level::all().collect();
            let found = Level::all().find(|level| level.meets(&requirements));
            assert_eq!(found, lowest.map(Level), "{requirements:?}");
            assert_eq!(
                Level::choose(&requirements, &all),
                Level(chosen),
                "{requirements:?}"
            );
        }
    }

    #[test]
    fn keeps_to_downstream_s_levels_where_the_pictures_fit() {
        for (requirements, accepted, chosen) in [
            (requirements(22, 18, 30.0, 100), &[12, 13, 20][..], 20),
            (requirements(22, 18, 30.0, 9000), &[13], 13),
            (requirements(22, 18, 30.0, 100), &[13, 42, 51], 42),
            (requirements(120, 68, 30.0, 100), &[31, 40], 40),
            (requirements(120, 68, 30.0, 100), &[31], 41),
        ] {
            let accepted: Vec<_> = accepted.iter().copied().map(Level).collect();
            assert_eq!(Level::choose(&requirements, &accepted), Level(chosen));
        }
    }

    #[test]
    fn limits_vertical_motion() {
        let ranges = [10, 11, 20, 21, 30, 31, 62].map(|idc| Level(idc).max_vertical_mv());
        assert_eq!(ranges, [256, 512, 512, 1024, 1024, 2048, 2048]);
    }
}
