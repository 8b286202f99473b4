// CAVLC of one residual block (7.3.5.3.2, 9.2).
#pragma once

#include "cavlc_tables.cuh"
#include "codec/encode/h264_cuda/kernels/macroblock_layer.cuh"

// Contexts for coeff_token that are not counts of neighbouring coefficients.
const int CHROMA_DC_CONTEXT = -1;
const int LONGEST_CONTEXT = -2;

struct BitCounter {
    int bits;

    __device__ void put(u32, int length) { bits += length; }
};

// Writes into zeroed words, most significant bit first. Other threads may write beside it.
struct BitWriter {
    u32 *words;
    u32 position;

    __device__ void put(u32 code, int length) {
        if (code) {
            u32 aligned = code << 32 - length, used = position & 31;
            atomicOr(words + (position >> 5), aligned >> used);
            if (used + length > 32) atomicOr(words + (position >> 5) + 1, aligned << 32 - used);
        }
        position += length;
    }
};

template <class Sink> DEVICE void put_code(Sink &sink, u16 code) { sink.put(code & 255, code >> 8); }

template <class Sink> DEVICE void put_token(Sink &sink, int context, int total, int ones) {
    if (context == CHROMA_DC_CONTEXT) put_code(sink, CHROMA_DC_TOKEN[total][ones]);
    else if (context == LONGEST_CONTEXT) sink.put(0, total ? 16 : 6);
    else if (context >= 8) sink.put(total ? (total - 1) << 2 | ones : 3, 6);
    else put_code(sink, COEFF_TOKEN[min(context >> 1, 2)][total][ones]);
}

// The inverse of the parsing in 9.2.2.1.
template <class Sink> DEVICE void put_level(Sink &sink, int code, int suffix_length) {
    int escape = suffix_length ? 15 << suffix_length : 30;
    if (code >= escape) sink.put(1 << 12 | code - escape, 28);
    else if (!suffix_length && code >= 14) sink.put(1 << 4 | code - 14, 19);
    else
        sink.put(1 << suffix_length | code & (1 << suffix_length) - 1,
                 (code >> suffix_length) + 1 + suffix_length);
}

// One bit for each level that is not zero.
DEVICE u32 nonzero_mask(const Levels &levels) {
    u32 mask = 0;
    UNROLL for (int step = 0; step < 16; step += 2) {
        u32 pair = *(const u32 *)&levels.at[step];
        mask |= ((pair & 0xffff ? 1 : 0) | (pair >> 16 ? 2 : 0)) << step;
    }
    return mask;
}

// Writes the levels that `mask` selects, of a block that starts at zig-zag position `first`.
template <class Sink> DEVICE void put_block(Sink &sink, const Levels &levels, u32 mask, int first, int context) {
    int total = __popc(mask), ones = 0;
    u32 rest = mask, signs = 0;
    for (; rest && ones < 3 && abs(levels.at[highest_bit(rest)]) == 1; ones++) {
        signs = signs << 1 | (levels.at[highest_bit(rest)] < 0);
        rest ^= 1 << highest_bit(rest);
    }
    put_token(sink, context, total, ones);
    if (!total) return;
    sink.put(signs, ones);

    // After fewer than three trailing ones, the next level cannot be another.
    int suffix_length = total > 10 && ones < 3, excluded = ones < 3 ? 2 : 0;
    for (; rest; rest ^= 1 << highest_bit(rest), excluded = 0) {
        int level = levels.at[highest_bit(rest)];
        put_level(sink, 2 * abs(level) - 2 + (level < 0) - excluded, suffix_length);
        suffix_length = max(suffix_length, 1);
        suffix_length += suffix_length < 6 && abs(level) > 3 << suffix_length - 1;
    }

    int step = highest_bit(mask), zeros = step + 1 - first - total;
    if (context != CHROMA_DC_CONTEXT && total < 16 - first) put_code(sink, TOTAL_ZEROS[total - 1][zeros]);
    if (context == CHROMA_DC_CONTEXT && total < 4) put_code(sink, CHROMA_DC_TOTAL_ZEROS[total - 1][zeros]);
    for (rest = mask ^ 1 << step; rest && zeros; rest ^= 1 << step) {
        int run = step - highest_bit(rest) - 1;
        put_code(sink, RUN_BEFORE[min(zeros, 7) - 1][run]);
        zeros -= run;
        step -= run + 1;
    }
}

DEVICE bool is_chroma_dc(int block) { return block >= CHROMA_DC && block < CHROMA_AC; }

// The first zig-zag position that a residual block sends: 1 if its DC is sent apart, and otherwise 0.
DEVICE int first_step(int block, int type) {
    return block >= CHROMA_AC || (type == I_16X16 && block >= LUMA && block < CHROMA_DC);
}

// The index in `Macroblock::total_coeff` of a block that is not a DC block.
DEVICE int total_coeff_index(int block) {
    return block >= CHROMA_AC ? 16 + block - CHROMA_AC : 4 * block_y(block - LUMA) + block_x(block - LUMA);
}
