// What the encoder's kernels share: the description of a frame, its macroblocks, and warp helpers.
// Clause and table numbers are those of ITU-T H.264.
#pragma once

#define DEVICE static __device__ __forceinline__
#define TABLE static __device__ const
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

// A motion vector in quarter samples: x in the low half, y in the high half.
typedef u32 Vector;
// Markers for an intra macroblock and for a neighbour that does not exist. No real vector is this long.
const Vector INTRA = 0x80008000u;
const Vector ABSENT = 0x80008001u;

DEVICE Vector vector(int x, int y) { return (u32(x) & 0xffff) | u32(y) << 16; }
DEVICE int x_of(Vector v) { return short(v); }
DEVICE int y_of(Vector v) { return int(v) >> 16; }
DEVICE bool is_inter(Vector v) { return v >> 1 != INTRA >> 1; }

// The first four are also the values of mb_type in a P slice.
enum Type { P_16X16, P_16X8, P_8X16, P_8X8, I_4X4, I_16X16, I_PCM };

struct __align__(16) Motion {
    Vector quadrant[4];
    u8 type;
    // Whether the pass that wrote this moved a vector.
    bool changed;
};

struct __align__(16) Macroblock {
    Motion motion;
    // TotalCoeff of the luma blocks in raster order, then of the four Cb and four Cr blocks.
    u8 total_coeff[24];
    // One bit for each residual block with levels. The others are not stored.
    u32 blocks;
    u8 cbp;
    u8 luma_mode;
    u8 chroma_mode;
    u8 block_modes[16];
};

static_assert(sizeof(Motion) == 32 && sizeof(Macroblock) == 80, "arguments.rs states these sizes");

// Residual blocks, in the order of the bitstream.
enum { LUMA_DC = 0, LUMA = 1, CHROMA_DC = 17, CHROMA_AC = 19, RESIDUAL_BLOCKS = 27 };

// Levels in zig-zag order. A block without its DC leaves the first at zero.
struct __align__(16) Levels {
    short at[16];
};

// The padding around the half-sample planes. Beyond it the samples only repeat, so reads are clamped to it.
const int MARGIN = 16;

// Mirrors `Frame` in arguments.rs. Pictures are NV12 in whole macroblocks, with no padding between rows.
struct Frame {
    const u8 *source;
    u8 *unfiltered;
    u8 *picture;
    // Luma of `picture` with margins, at whole, half-right, half-down and half-diagonal positions.
    u8 *half_pel;
    const u8 *reference_picture;
    const u8 *reference_half_pel;
    Macroblock *macroblocks;
    Levels *levels;
    // A macroblock is reconstructed once its entry equals `generation`. That rises each time a picture is
    // coded, so the entries never need clearing.
    u32 *finished;
    // How many macroblocks the blocks of `h264_intra` have claimed.
    u32 *work_counter;
    u32 generation;
    int columns;
    int rows;
    int slices;
    int predicted;
    int qp;
    // Lambda for costs that are squared errors: the cost of one bit, in squared quantiser steps.
    float lambda;
    // Lambda for costs that are SATD: the cost of one bit, times 16.
    int satd_lambda;

    __device__ int width() const { return columns * 16; }
    __device__ int height() const { return rows * 16; }
    __device__ int luma_size() const { return width() * height(); }
    __device__ int margined_width() const { return width() + 2 * MARGIN; }
    __device__ int margined_height() const { return height() + 2 * MARGIN; }
    __device__ int first_row(int slice) const { return slice * rows / slices; }
    __device__ int slice_of(int row) const { return ((row + 1) * slices - 1) / rows; }
};

// An intra macroblock must wait for its intra neighbours, so a large intra area is coded almost serially. To
// split such areas in a P picture, every eighth diagonal is a "gap": its macroblocks prefer inter coding, and
// those on the next diagonal do not predict from their top left neighbour, which lies across the gap.
const int GAP_SPACING = 8;

// A macroblock's position. Slices are whole rows, so the top left neighbour exists where left and top do.
struct MbPos {
    int column;
    int row;
    int index;
    bool left;
    bool top;
    // Whether intra prediction may use the top left neighbour.
    bool corner;
};

DEVICE MbPos mb_pos(const Frame &frame, int column, int row) {
    bool left = column > 0, top = row != frame.first_row(frame.slice_of(row));
    bool after_gap = frame.predicted && (column + row) % GAP_SPACING == 0;
    return {column, row, row * frame.columns + column, left, top, left && top && !after_gap};
}

DEVICE bool in_gap(const MbPos &pos) { return (pos.column + pos.row + 1) % GAP_SPACING == 0; }

const u32 WARP = 0xffffffffu;

DEVICE int lane_index() { return threadIdx.x & 31; }

// The position of luma block `index` (6.4.3). Four consecutive blocks make a quadrant.
DEVICE int block_x(int index) { return (index & 1) | (index >> 1 & 2); }
DEVICE int block_y(int index) { return (index >> 1 & 1) | (index >> 2 & 2); }
DEVICE int block_at(int x, int y) { return (x & 1) | (y & 1) << 1 | (x & 2) << 1 | (y & 2) << 2; }

template <class T> DEVICE T shuffle_xor(T value, int lanes) { return __shfl_xor_sync(WARP, value, lanes); }

// Sums over the lanes whose indices differ only in the bits from FIRST up to, not including, END.
template <int FIRST, int END, class T> DEVICE T sum_lanes(T value) {
    UNROLL for (int bit = FIRST; bit < END; bit *= 2) value += shuffle_xor(value, bit);
    return value;
}

template <int FIRST, int END> DEVICE u32 min_lanes(u32 value) {
    UNROLL for (int bit = FIRST; bit < END; bit *= 2) value = min(value, shuffle_xor(value, bit));
    return value;
}

DEVICE int clamp_to(int value, int low, int high) { return min(max(value, low), high); }
DEVICE int clip_sample(int value) { return clamp_to(value, 0, 255); }

// Exp-Golomb codes (9.1).
DEVICE int unsigned_bits(u32 value) { return 63 - 2 * __clz(value + 1); }
DEVICE u32 signed_code(int value) { return value > 0 ? 2 * value - 1 : -2 * value; }
DEVICE int signed_bits(int value) { return 65 - 2 * __clz(abs(value)); }

// Table 8-15.
TABLE u8 CHROMA_QP_FROM_30[22] = {29, 30, 31, 32, 32, 33, 34, 34, 35, 35, 36,
                                  36, 37, 37, 37, 38, 38, 38, 39, 39, 39, 39};

DEVICE int chroma_qp(int qp) { return qp < 30 ? qp : CHROMA_QP_FROM_30[qp - 30]; }
