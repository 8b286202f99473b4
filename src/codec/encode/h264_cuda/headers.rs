//! The values of the parameter sets and slice headers that the CUDA encoder writes.

use super::tools::Tools;
use crate::codec::encode::config::Config;
use crate::codec::encode::gop::{GopPicture, PictureType};
use crate::codec::encode::planner::PlannedPicture;
use crate::codec::syntax::h264::slice_type;
use crate::codec::syntax::h264::write::{self, Pps, SliceHeader, Sps, Weights};

fn pps(tools: &Tools) -> Pps {
    let structure = &tools.structure;
    Pps {
        cabac: tools.cabac,
        references: match structure.bframes {
            0 => [structure.p_references, 1],
            _ => [structure.b_references[0], 1],
        },
        weighted_pred: tools.weighted_pred,
        implicit_weights: structure.bframes > 0,
        transform_8x8: tools.transform_8x8,
    }
}

pub fn parameter_sets(config: &Config, tools: &Tools) -> Vec<u8> {
    let sps = Sps {
        profile: tools.profile,
        level: config.level,
        width: config.width,
        height: config.height,
        sample_aspect: config.sample_aspect(),
        signal: config.signal(),
        frame_rate: config.frame_rate,
        references: tools.structure.stored,
        reorder_depth: tools.structure.reorder_depth(),
    };
    write::parameter_sets(&sps, &pps(tools))
}

/// Its QP and `cabac_init_idc` are set for each attempt.
pub fn slice_header(tools: &Tools, picture: &PlannedPicture, idr_pic_id: bool) -> SliceHeader {
    let gop = &picture.gop;
    SliceHeader {
        pps: pps(tools),
        slice_type: match gop.picture_type {
            PictureType::Idr => slice_type::I,
            PictureType::P => slice_type::P,
            PictureType::ReferenceB | PictureType::B => slice_type::B,
        },
        is_reference: gop.picture_type.is_reference(),
        frame_num: gop.references_before,
        idr_pic_id,
        frames_since_idr: (tools.structure.bframes > 0).then_some(gop.since_idr),
        lists: (gop.lists.each_ref())
            .map(|list| list.iter().map(|it| it.references_before).collect()),
        weights: picture
            .fades
            .iter()
            .map(|&(scale, offset)| weights(scale, offset))
            .collect(),
        cabac_init_idc: 0,
        qp: 0,
    }
}

/// A fade scales the colours as it does the luma, around grey.
fn weights(scale: f32, offset: f32) -> Weights {
    /// The luma for which the offset makes up for rounding the scale.
    const MIDDLE: f32 = 96.0;
    let rounded = (64.0 * scale).round().clamp(0.0, 127.0);
    let luma = offset + (scale - rounded / 64.0) * MIDDLE;
    Weights {
        scale: rounded as u8,
        offsets: [luma.round() as i8, (128.0 - 2.0 * rounded) as i8],
    }
}

/// The share of the later reference in bi-prediction, of 64, for references this many frames away (8.4.2.3.1).
pub fn implicit_weight(earlier: u64, later: u64) -> u8 {
    // Picture order counts are twice the frame numbers.
    let (tb, td) = ((2 * earlier).min(127), (2 * (earlier + later)).min(127));
    let tx = (16384 + td / 2) / td;
    ((tb * tx + 32) >> 8) as u8
}

/// What intra refresh does in one picture, in rows of macroblocks.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Refresh {
    /// The rows that are coded as intra.
    pub rows: [u32; 2],
    /// How many rows of the reference have been refreshed.
    pub clean_rows: u32,
    /// In the first picture of a refresh: how many more it takes.
    pub recovery_frames: Option<u32>,
}

impl Refresh {
    /// A band of intra rows moves down the picture once in each period. Each band repeats the last row of the
    /// one before, because deblocking has mixed that with the row below it.
    pub fn new(tools: &Tools, picture: &GopPicture, rows: u32) -> Self {
        /// `recovery_frame_cnt` must be less than the range of `frame_num`.
        const LONGEST: u32 = 250;
        let Some(period) = tools
            .refresh_period
            .filter(|&period| picture.since_idr >= u64::from(period))
        else {
            return Self::default();
        };
        let (step, steps) = (
            (picture.since_idr % u64::from(period)) as u32,
            period.min(LONGEST),
        );
        if step >= steps {
            return Self::default();
        }
        let [clean_rows, end] = [step, step + 1].map(|step| (step * rows).div_ceil(steps));
        Self {
            rows: [clean_rows.saturating_sub(1), end],
            clean_rows,
            recovery_frames: (step == 0).then_some(steps - 1),
        }
    }
}
