//! The structures that the kernels take. Each is described where its `.cu` or `.cuh` file declares it.

pub const MOTION_BYTES: usize = 32;
pub const MACROBLOCK_BYTES: usize = 80;
pub const SEARCH_RESULTS_BYTES: usize = 104;
pub const LEVELS_BYTES: usize = 27 * 32;
/// The most that one macroblock adds to a slice.
pub const CODED_BYTES: usize = 104 * 4;
pub const SAMPLE_BYTES: usize = 384;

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
pub struct PyramidLevel {
    pub current: u64,
    pub previous: u64,
    pub parents: u64,
    pub vectors: u64,
    pub width: u32,
    pub height: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    pub source: u64,
    pub unfiltered: u64,
    pub picture: u64,
    pub half_pel: u64,
    pub reference_picture: u64,
    pub reference_half_pel: u64,
    pub macroblocks: u64,
    pub levels: u64,
    pub finished: u64,
    pub packet: u64,
    pub generation: u32,
    pub columns: u32,
    pub rows: u32,
    pub slices: u32,
    pub predicted: u32,
    pub qp: u32,
    pub lambda: f32,
    pub satd_lambda: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SearchPass {
    pub coarse: u64,
    pub before: u64,
    pub after: u64,
    pub results: u64,
    pub max_vertical_mv: i32,
    pub moves: u32,
    pub partitions: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EntropyBuffers {
    pub mb_bits: u64,
    pub lengths: u64,
    pub offsets: u64,
    pub packed: u64,
    pub slice_bytes: u64,
    pub output: u64,
    pub header_bits: u32,
}
