//! The structures that the kernels take. Each is described where its `.cu` or `.cuh` file declares it.

pub const MAX_REFERENCES: usize = 4;

// The bytes that each macroblock takes in an array.
pub const SAMPLE_BYTES: usize = 384;
pub const MACROBLOCK_BYTES: usize = 128;
pub const LEVELS_BYTES: usize = 27 * 32;
pub const MOTION_BYTES: usize = 48;
pub const CANDIDATES_BYTES: usize = 32 * 16;
pub const INTRA_ESTIMATE_BYTES: usize = 16;
pub const EDGES_BYTES: usize = 20;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CodedPicture {
    pub macroblocks: u64,
    pub levels: u64,
    pub source: u64,
    pub columns: u32,
    pub rows: u32,
    pub slices: u32,
    pub slice_type: u32,
    pub qp: u32,
    pub references: [u32; 2],
    pub transform_8x8_mode: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    pub picture: CodedPicture,
    pub unfiltered: u64,
    pub planes: [[u64; MAX_REFERENCES]; 2],
    pub colocated_zero: u64,
    pub own_zero: u64,
    pub prices: u64,
    pub qps: u64,
    pub intra: u64,
    pub borders: u64,
    pub sends_qp: u64,
    pub counters: u64,
    pub weights: [[i16; 4]; MAX_REFERENCES],
    pub implicit_weights: [[u8; MAX_REFERENCES]; MAX_REFERENCES],
    pub distances: [[u8; MAX_REFERENCES]; 2],
    pub weighted: u32,
    pub qp_varies: u32,
    pub max_vertical_mv: i32,
    pub refresh_rows: [u32; 2],
    pub clean_rows: u32,
    pub lambda: f32,
    pub satd_lambda: f32,
    pub chroma_weight: f32,
    pub gap_tolerance: f32,
}

const _: () = assert!(size_of::<Frame>() == 288);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct QpMap {
    pub offsets: u64,
    pub base: f32,
    pub lowest: f32,
    pub highest: f32,
    pub hysteresis: f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SearchPass {
    pub seeds: [u64; 2],
    pub found: u64,
    pub candidates: u64,
    pub field: u64,
    pub search: Search,
}

/// The part of `SearchPass` that says how hard to search.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Search {
    pub moves: u32,
    pub partitions: u32,
    pub seed_count: u32,
    pub bi_steps: [u32; 2],
    pub reference_threshold: u32,
    pub split_threshold: u32,
    pub split_margin: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct IntraSearch {
    pub cost_limit: f32,
    pub least_bits: f32,
    pub factors: [f32; 3],
    pub penalty: f32,
    pub tolerances: [f32; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DecisionPass {
    pub before: u64,
    pub after: u64,
    pub candidates: u64,
    pub is_serial: u32,
    pub visits_all: u32,
    pub proposals: u32,
    pub refinements: u32,
    pub mixes: u32,
    pub hope: f32,
    pub shared_motion_bits: f32,
    pub least_motion_bits: f32,
    pub is_first: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Filter {
    pub unfiltered: u64,
    pub row_filtered: u64,
    pub picture: u64,
    pub planes: u64,
    pub edges: u64,
    pub columns: u32,
    pub rows: u32,
}
