// What the kernels that code a picture share: its buffers, its references, and the weights of their decisions.
//
// Every decision minimises a cost in bits: the bits that it takes, plus its squared error divided by lambda.
#pragma once

#include "codec/encode/kernels/block.cuh"
#include "macroblock_layer.cuh"

const int MAX_REFERENCES = 4;

// The padding around a reference's planes. Beyond it the samples only repeat, so reads are clamped to it.
const int MARGIN = 16;

// The cost of a choice that must not be made.
const float INFINITE_COST = 1e30f;

// The values of ctxBlockCat (Table 9-42). An 8x8 block has one row of `Prices::steps` for each of its quarters.
enum { CAT_LUMA_DC, CAT_LUMA_AC, CAT_LUMA_4X4, CAT_CHROMA_DC, CAT_CHROMA_AC, CAT_LUMA_8X8 };

// What syntax elements are expected to take, in bits. Mirrors `Prices` in prices.rs, which describes each.
struct __align__(16) Prices {
    float4 levels[6][5];
    float2 steps[9][16];
    float skip[3][2];
    float inter_types[23];
    float sub_types[4];
    float intra_types[3];
    float references[MAX_REFERENCES];
    float differences[10];
    float block_mode[2];
    float no_residual;
    float residual;
    float quadrant[2];
    float transform_size[2];
    float intra_16x16_ac;
    float chroma_dc;
    float chroma_ac;
    float unused[3];
};

// A macroblock's QP, and the fractional QP that sets its lambda.
struct __align__(8) MbQp {
    int qp;
    float exact;
};

// A macroblock's entry in a motion field, while modes are being decided.
struct __align__(16) Motion {
    Vector vectors[2][4];
    // A `Type`. I_16X16 stands for every intra type, and DIRECT for any inferred motion that needs a residual.
    u32 type;
    // Whether the pass that wrote this changed a vector.
    u32 changed;
};

// Every word of the field that a serial pass writes has this value before.
const u32 UNDECIDED = ~0u;

// How a macroblock would fare as intra, judged from the source alone.
struct __align__(16) IntraEstimate {
    float cost;
    // Bits 0 and 1 say whether I_4X4 and I_8X8 are worth trying.
    u32 types;
    // A nibble for each quadrant, with its least promising I_8X8 mode.
    u32 worst_modes;
};

// Explicit weighted prediction (8.4.2.3), with a denominator of 64.
struct Weights {
    short scale;
    short offsets[2];
    short unused;
};

// The counters from which thread blocks claim their work.
enum { NEXT_ROW, NEXT_INTRA, COUNTERS };

// Mirrors `Frame` in arguments.rs.
struct Frame : CodedPicture {
    // The reconstruction before deblocking, laid out as `source`.
    u8 *unfiltered;
    // Each reference has five planes with margins: luma at whole, half-right, half-down and half-diagonal
    // positions, then chroma as in NV12. List 0 holds only earlier pictures, and list 1 only later ones.
    const u8 *planes[2][MAX_REFERENCES];
    // colZeroFlag (8.4.1.2.2) for each quadrant of a macroblock: of the first picture of list 1, and of this one.
    const u8 *colocated_zero;
    u8 *own_zero;
    Prices *prices;
    MbQp *qps;
    IntraEstimate *intra;
    // What intra prediction needs of each macroblock, in 32 words that are zero until it has been reconstructed.
    // See `border_word`.
    u32 *borders;
    // One bit for each macroblock that sends mb_qp_delta. Each row starts a word.
    u32 *sends_qp;
    u32 *counters;
    // By the reference index in list 0, if `weighted`.
    Weights weights[MAX_REFERENCES];
    // The share of list 1 in bi-prediction, of 64, by the two reference indices (8.4.2.3.1).
    u8 implicit_weights[MAX_REFERENCES][MAX_REFERENCES];
    // How far each reference lies from this picture, in frames.
    u8 distances[2][MAX_REFERENCES];
    int weighted;
    int qp_varies;
    // The level's limit on vertical vectors, in quarter samples.
    int max_vertical_mv;
    // Intra refresh codes the rows from the first of these up to the second as intra.
    int refresh_rows[2];
    // The rows above those may predict only from this many rows of the reference.
    int clean_rows;
    // Lambda, in squared quantiser steps for a bit, and in steps for a bit where the error is measured as SATD.
    float lambda;
    float satd_lambda;
    // The weight of chroma's squared error against luma's.
    float chroma_weight;
    // Above 1, it turns on the gaps that are described below.
    float gap_tolerance;

    __device__ int margined_width() const { return width() + 2 * MARGIN; }
    __device__ int margined_height() const { return height() + 2 * MARGIN; }
    __device__ int lists() const { return slice_type == B_SLICE ? 2 : 1; }
    __device__ int words_per_row() const { return columns + 31 >> 5; }
};

static_assert(sizeof(Prices) == 1888 && sizeof(Motion) == 48 && sizeof(Frame) == 288, "Rust states these sizes");

// An intra macroblock must wait for its intra neighbours, so a large intra area is coded almost serially. To
// split such areas in a predicted picture, every eighth diagonal is a "gap": its macroblocks are inter unless that
// costs `gap_tolerance` times more, and those on the next diagonal do not predict from their top left neighbour,
// which lies across the gap.
const int GAP_SPACING = 8;

DEVICE bool in_gap(const MbPos &pos) { return (pos.column + pos.row + 1) % GAP_SPACING == 0; }

// Whether intra prediction may use the top left neighbour.
DEVICE bool uses_corner(const Frame &frame, const MbPos &pos) {
    return pos.left && pos.top && !(frame.gap_tolerance > 1.0f && (pos.column + pos.row) % GAP_SPACING == 0);
}

DEVICE bool has_top_right(const Frame &frame, const MbPos &pos) { return pos.top && pos.column + 1 < frame.columns; }

DEVICE bool is_refreshed(const Frame &frame, const MbPos &pos) {
    return pos.row >= frame.refresh_rows[0] && pos.row < frame.refresh_rows[1];
}

// A macroblock's QP, and what its errors cost.
struct Lambda {
    int qp;
    // The bits that one unit of squared luma error is worth.
    float error_weight;
    // The SATD that one bit is worth, times 16.
    int satd;
};

DEVICE Lambda lambda_at(const Frame &frame, const MbPos &pos) {
    MbQp own = frame.qps[pos.index];
    float step = exp2f((own.exact - 4.0f) * (1.0f / 6));
    return {own.qp, __fdividef(1.0f, frame.lambda * step * step), int(16.0f * frame.satd_lambda * step + 0.5f)};
}

// The cost of one quadrant's chroma, from the cost of its error if no residual is sent. A residual lets a large
// error cost only about its logarithm.
DEVICE float chroma_cost(float error) {
    const float KNEE = 16.0f;
    return error <= KNEE ? error : KNEE * fmaf(__log2f(error * (1.0f / KNEE)), 0.7f, 1.0f);
}

// Table 8-15.
TABLE u8 CHROMA_QP_FROM_30[22] = {29, 30, 31, 32, 32, 33, 34, 34, 35, 35, 36,
                                  36, 37, 37, 37, 38, 38, 38, 39, 39, 39, 39};

DEVICE int chroma_qp(int qp) { return qp < 30 ? qp : CHROMA_QP_FROM_30[qp - 30]; }

// Luma block `index` of the source.
DEVICE Block source_luma(const Frame &frame, const MbPos &pos, int index) {
    int x = pos.column * 16 + block_x(index) * 4, y = pos.row * 16 + block_y(index) * 4;
    return load_block(frame.source + y * frame.width() + x, frame.width());
}

// The offset of a macroblock's row in an NV12 picture. Rows 16 to 23 are chroma.
DEVICE int row_offset(const Frame &frame, const MbPos &pos, int row) {
    return (row < 16 ? pos.row * 16 + row : frame.height() + pos.row * 8 + row - 16) * frame.width() + pos.column * 16;
}
