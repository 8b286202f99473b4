//! The structures that the lookahead's kernels take. Each is described where its `.cu` file declares it.

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SourcePlanes {
    pub luma: u64,
    pub chroma: u64,
    pub luma_pitch: u32,
    pub chroma_pitch: u32,
    pub width: u32,
    pub height: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pyramid {
    pub source: u64,
    pub half: u64,
    pub quarter: u64,
    pub sixteenth: u64,
    pub moments: u64,
    pub importance: u64,
    pub columns: u32,
    pub rows: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PyramidLevel {
    pub current: u64,
    pub reference: u64,
    pub parents: u64,
    pub vectors: u64,
    pub width: u32,
    pub height: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Match {
    pub current: u64,
    pub reference: u64,
    pub coarse: u64,
    pub first_reference: u64,
    pub first_vectors: u64,
    pub vectors: u64,
    pub costs: u64,
    pub columns: u32,
    pub rows: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Estimate {
    pub intra: u64,
    pub vectors: [u64; 2],
    pub costs: [u64; 2],
    pub importance: u64,
    pub columns: u32,
    pub rows: u32,
    pub half_inherited_cost: f32,
    pub intra_discount: f32,
    pub unseen_pictures: f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Adaptation {
    pub moments: u64,
    pub offsets: u64,
    pub temporal_strength: f32,
    pub spatial_strength: f32,
}

/// The addresses of each block's costs as intra, and from the earlier and the later reference.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Costs {
    pub intra: u64,
    pub inter: [u64; 2],
}

/// Averages over the 16x16 blocks of a picture. A cost is the SATD of a block at half size.
#[repr(C)]
#[derive(Debug, Default, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Summary {
    pub intra_cost: f32,
    /// With the best prediction.
    pub cost: f32,
    /// The same, doubled for every 6 by which a block's QP offset is lower.
    pub weighted_cost: f32,
    /// The QP offset times `weighted_cost`.
    pub weighted_offset: f32,
    /// Of the luma samples.
    pub mean: f32,
    pub mean_square: f32,
    /// By how many levels a block is brighter than its match in the earlier reference.
    pub brightening: f32,
}

impl Summary {
    /// No block's `brightening` counts for more, so that a few without a match do not decide it.
    pub const MOST_BRIGHTENING: f32 = 2.0;
}
