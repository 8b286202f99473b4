// Which syntax elements a macroblock sends, and their values (7.3.5), for both entropy coders.
#pragma once

#include "codec/encode/h264_cuda/kernels/macroblock_layer.cuh"

// A warp codes a macroblock. Each lane takes one element before the residual, in the order of the bitstream.
enum {
    // mb_type and sub_mb_type.
    TYPE_LANE = 0,
    // ref_idx, by list and quadrant.
    REFERENCE_LANES = 1,
    // mvd by list, quadrant and component, or the intra prediction mode of each block.
    PREDICTION_LANES = 9,
    CHROMA_MODE_LANE = 25,
    PATTERN_LANE,
    TRANSFORM_LANE,
    QP_LANE,
};

// The sum over this lane and those before it.
DEVICE u32 prefix_sum(u32 value) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        u32 before = __shfl_up_sync(WARP, value, distance);
        if (lane_index() >= distance) value += before;
    }
    return value;
}

// Table 9-3 inverted.
DEVICE u32 code_number(int value) { return value > 0 ? 2 * value - 1 : -2 * value; }

// sub_mb_type in a B slice (Table 7-18): 0 for direct, 1 for list 0, 2 for list 1 and 3 for both.
DEVICE int b_sub_type(const Macroblock &macroblock, int quadrant) {
    if (macroblock.direct >> quadrant & 1) return 0;
    return is_used(macroblock.vectors[0][quadrant]) + 2 * is_used(macroblock.vectors[1][quadrant]);
}

// Table 7-14: the mb_type of 16x8 partitions, by the lists of the first and the second. That of 8x16 follows it.
TABLE u8 B_16X8_TYPE[3][3] = {{4, 8, 12}, {10, 6, 14}, {16, 18, 20}};
const int B_8X8_TYPE = 22;

// mb_type of an inter macroblock in a B slice.
DEVICE int b_type(const Macroblock &macroblock) {
    if (macroblock.type == DIRECT) return 0;
    if (macroblock.type == INTER_8X8) return B_8X8_TYPE;
    int first = b_sub_type(macroblock, 0);
    if (macroblock.type == INTER_16X16) return first;
    return B_16X8_TYPE[first - 1][b_sub_type(macroblock, 3) - 1] + (macroblock.type == INTER_8X16);
}

// Whether a partition starts at this quadrant and sends a vector for this list.
DEVICE bool vector_is_sent(const Macroblock &macroblock, int list, int quadrant) {
    return macroblock.type <= INTER_8X8 && (partition_starts(macroblock.type) & ~macroblock.direct) >> quadrant & 1 &&
           is_used(macroblock.vectors[list][quadrant]);
}

DEVICE int reference_count(const CodedPicture &picture, int list) {
    return list ? picture.references[1] : picture.references[0];
}

// rem_intra4x4_pred_mode or rem_intra8x8_pred_mode at luma block `index`, or -1 for the most probable mode.
DEVICE int remaining_mode(const CodedPicture &picture, const MbPos &pos, const Macroblock *own, int index) {
    int x = block_x(index), y = block_y(index), at = 4 * y + x, mode = own->block_modes[at];
    int left = x ? own->block_modes[at - 1] : pos.left ? own[-1].block_modes[at + 3] : -1;
    int top = y ? own->block_modes[at - 4] : pos.top ? own[-picture.columns].block_modes[at + 12] : -1;
    int probable = most_probable_mode(left, top);
    return mode == probable ? -1 : mode - (mode > probable);
}

DEVICE bool qp_delta_is_sent(const Macroblock &macroblock) { return macroblock.cbp || macroblock.type == I_16X16; }

DEVICE bool block_is_sent(const Macroblock &macroblock, int block) {
    if (macroblock.type == I_PCM || block >= RESIDUAL_BLOCKS) return false;
    if (block == LUMA_DC) return macroblock.type == I_16X16;
    if (block < CHROMA_DC) return macroblock.cbp >> (block - LUMA) / 4 & 1;
    return macroblock.cbp >> (block < CHROMA_AC ? 4 : 5);
}

const int PCM_SAMPLES = 384;

// Four of the samples of an I_PCM macroblock, the first in the high byte.
DEVICE u32 pcm_word(const CodedPicture &picture, const MbPos &pos, int word) {
    const u8 *column = picture.source + pos.column * 16;
    if (word < 64)
        return __byte_perm(((const u32 *)(column + (pos.row * 16 + word / 4) * picture.width()))[word & 3], 0,
                           0x0123);
    uint2 pairs = ((const uint2 *)(column + picture.luma_size() +
                                   (pos.row * 8 + (word >> 1 & 7)) * picture.width()))[word & 1];
    return __byte_perm(pairs.x, pairs.y, word < 80 ? 0x0246 : 0x1357);
}
