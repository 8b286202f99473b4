// A picture as the values of its syntax elements (7.3.5). Reconstruction writes them, and entropy coding and
// deblocking read them. Clause and table numbers are those of ITU-T H.264.
#pragma once

#include "codec/encode/kernels/vector.cuh"

// The values of slice_type (Table 7-6).
enum { P_SLICE, B_SLICE, I_SLICE };

// The first four are also the values of mb_type in a P slice. No partition is smaller than 8x8. DIRECT is
// B_Direct_16x16, and SKIP is P_Skip or B_Skip.
enum Type { INTER_16X16, INTER_16X8, INTER_8X16, INTER_8X8, DIRECT, SKIP, I_4X4, I_8X8, I_16X16, I_PCM };

DEVICE bool is_intra(int type) { return type >= I_4X4; }

struct __align__(4) VectorDifference {
    short x, y;
};

struct __align__(16) Macroblock {
    // By list and 8x8 quadrant, also where they are inferred.
    Vector vectors[2][4];
    // mvd_l0 and mvd_l1, repeated in every quadrant of their partition. They are zero where none is sent.
    VectorDifference differences[2][4];
    // The prediction modes of I_4X4 or I_8X8, for each 4x4 block in raster order. Other types have 2, DC.
    u8 block_modes[16];
    // How many levels each luma block has, in raster order, then each of the four Cb and four Cr blocks. A DC
    // that is sent apart does not count. I_PCM has 16. With the 8x8 transform the luma entries mean nothing.
    u8 total_coeff[24];
    // One bit for each of the RESIDUAL_BLOCKS that has levels. The others are not stored. It is zero in I_PCM.
    u32 blocks;
    u8 type;
    // One bit for each quadrant of INTER_8X8 that is B_Direct_8x8. DIRECT and B_Skip have all four.
    u8 direct;
    // coded_block_pattern. A quadrant whose bit is set has levels, except in I_16X16, which sets all or none.
    u8 cbp;
    // transform_size_8x8_flag, which is false where it is not sent.
    bool transform_8x8;
    u8 luma_mode;
    u8 chroma_mode;
    // The QP that a decoder derives, and mb_qp_delta, which is zero where it is not sent.
    u8 qp;
    signed char qp_delta;
};

// Residual blocks, in the order of the bitstream.
enum { LUMA_DC = 0, LUMA = 1, CHROMA_DC = 17, CHROMA_AC = 19, RESIDUAL_BLOCKS = 27 };

// Levels in zig-zag order. A block without its DC leaves the first at zero. An 8x8 block takes the four entries
// of its quadrant, with 16 consecutive levels of its own zig-zag order in each.
struct __align__(16) Levels {
    short at[16];
};

static_assert(sizeof(Macroblock) == 128, "arguments.rs states this size");

// The largest level. In CAVLC below High profile, a level_prefix of 15 always reaches it.
const int MAX_LEVEL = 2063;

// Mirrors `CodedPicture` in arguments.rs.
struct CodedPicture {
    Macroblock *macroblocks;
    // RESIDUAL_BLOCKS for each macroblock.
    Levels *levels;
    // NV12 in whole macroblocks, with no padding between rows. I_PCM sends these samples.
    const u8 *source;
    int columns;
    int rows;
    // Slices are whole rows of macroblocks.
    int slices;
    int slice_type;
    // SliceQP.
    int qp;
    // The length of each reference list.
    int references[2];
    // transform_8x8_mode_flag, which is set only together with CABAC.
    int transform_8x8_mode;

    __device__ int width() const { return columns * 16; }
    __device__ int height() const { return rows * 16; }
    __device__ int luma_size() const { return width() * height(); }
    __device__ int first_row(int slice) const { return slice * rows / slices; }
    __device__ int slice_of(int row) const { return ((row + 1) * slices - 1) / rows; }
};

// A macroblock's position, and which of its neighbours lie in its slice.
struct MbPos {
    int column;
    int row;
    int index;
    bool left;
    bool top;
};

DEVICE MbPos mb_pos(const CodedPicture &picture, int column, int row) {
    bool top = picture.slices == 1 ? row > 0 : row != picture.first_row(picture.slice_of(row));
    return {column, row, row * picture.columns + column, column > 0, top};
}

// The position of luma block `index` (6.4.3). Four consecutive blocks make a quadrant.
DEVICE int block_x(int index) { return (index & 1) | (index >> 1 & 2); }
DEVICE int block_y(int index) { return (index >> 1 & 1) | (index >> 2 & 2); }
DEVICE int block_at(int x, int y) { return (x & 1) | (y & 1) << 1 | (x & 2) << 1 | (y & 2) << 2; }

// One bit for each quadrant at which a partition of an inter type starts.
DEVICE int partition_starts(int type) { return 0xf351 >> 4 * type & 15; }

// 8.3.1.1. A missing neighbour is negative.
DEVICE int most_probable_mode(int left, int top) { return min(left, top) < 0 ? 2 : min(left, top); }

// The length of an unsigned Exp-Golomb code (9.1).
DEVICE int unsigned_bits(u32 value) { return 63 - 2 * __clz(value + 1); }
