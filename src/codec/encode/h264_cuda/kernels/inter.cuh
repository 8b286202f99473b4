// Inter prediction (8.4.2), for one 4x4 luma block and its chroma in each lane.
#pragma once

#include "vectors.cuh"

// The chroma of a 4x4 luma block: two rows of Cb, Cr, Cb, Cr.
struct ChromaBlock {
    u32 row[2];
};

DEVICE ChromaBlock source_chroma(const Frame &frame, const MbPos &pos, int index) {
    const u8 *corner = frame.source + row_offset(frame, pos, 16 + 2 * block_y(index)) + 4 * block_x(index);
    return {{*(const u32 *)corner, *(const u32 *)(corner + frame.width())}};
}

// The block at a position in half samples.
DEVICE Block half_sample_block(const Frame &frame, const u8 *planes, int x, int y) {
    int pitch = frame.margined_width(), height = frame.margined_height();
    int column = clamp_to((x >> 1) + MARGIN, 0, pitch - 8), row = clamp_to((y >> 1) + MARGIN, 0, height - 4);
    int plane = (x & 1) + 2 * (y & 1);
    const u32 *words = (const u32 *)planes + ((plane * height + row) * pitch + column >> 2);
    Block block;
    UNROLL for (int line = 0; line < 4; line++, words += pitch >> 2) {
        block.row[line] = __funnelshift_r(__ldg(words), __ldg(words + 1), 8 * column);
    }
    return block;
}

// Explicit weighted prediction of `COUNT` words. It is rare, so it is written to be short and not fast.
template <int COUNT> DEVICE void apply_weights(u32 (&words)[COUNT], const Weights &weights, bool is_chroma) {
    int scale = weights.scale, offset = 64 * weights.offsets[is_chroma] + 32;
    ROLLED for (int x = 0; x < 4; x++) {
        UNROLL for (u32 &word : words) word = word >> 8 | clip_sample(int(word & 255) * scale + offset >> 6) << 24;
    }
}

// Every quarter-sample position is the mean of two half-sample positions (8.4.2.2.1).
DEVICE Block predict_luma(const Frame &frame, const MbPos &pos, int index, int list, Vector v) {
    const u8 *planes = frame.planes[list][reference_of(v)];
    int x = pos.column * 64 + block_x(index) * 16 + x_of(v), y = pos.row * 64 + block_y(index) * 16 + y_of(v);
    bool diagonal = x & y & 1;
    Block block = half_sample_block(frame, planes, x >> 1 | diagonal, diagonal ? y + 1 >> 2 << 1 : y >> 1);
    if ((x | y) & 1) {
        Block other = half_sample_block(frame, planes, diagonal ? x + 1 >> 2 << 1 : x + 1 >> 1,
                                        diagonal ? y >> 1 | 1 : y + 1 >> 1);
        UNROLL for (int line = 0; line < 4; line++) block.row[line] = mean_samples(block.row[line], other.row[line]);
    }
    if (frame.weighted) apply_weights(block.row, frame.weights[reference_of(v)], false);
    return block;
}

// 8.4.2.2.2. Cb and Cr are computed together, in the two halves of a word.
DEVICE ChromaBlock predict_chroma(const Frame &frame, const MbPos &pos, int index, int list, Vector v) {
    int pitch = frame.margined_width(), height = frame.margined_height();
    int x = clamp_to(pos.column * 8 + 2 * block_x(index) + (x_of(v) >> 3) + MARGIN / 2, 0, pitch / 2 - 4);
    int y = clamp_to(pos.row * 8 + 2 * block_y(index) + (y_of(v) >> 3) + MARGIN / 2, 0, height / 2 - 3);
    const u32 *words = (const u32 *)frame.planes[list][reference_of(v)] + ((4 * height + y) * pitch + 2 * x >> 2);
    u32 right = x_of(v) & 7, lower = y_of(v) & 7, mixed[3][2];
    UNROLL for (int line = 0; line < 3; line++, words += pitch >> 2) {
        u32 high = __ldg(words + 1), low = __funnelshift_r(__ldg(words), high, 16 * x);
        u32 middle = __byte_perm(low, 0, 0x4342);
        mixed[line][0] = __byte_perm(low, 0, 0x4140) * (8 - right) + middle * right;
        mixed[line][1] = middle * (8 - right) + __byte_perm(high, 0, x & 1 ? 0x4342 : 0x4140) * right;
    }
    ChromaBlock block;
    UNROLL for (int line = 0; line < 2; line++) {
        auto pair = [&](int i) { return mixed[line][i] * (8 - lower) + mixed[line + 1][i] * lower + 0x00200020 >> 6; };
        block.row[line] = __byte_perm(pair(0), pair(1), 0x6420);
    }
    if (frame.weighted) apply_weights(block.row, frame.weights[reference_of(v)], true);
    return block;
}

// The weighted mean of two words of samples, in which `b` has `share` of 64.
DEVICE u32 blend(u32 a, u32 b, u32 share) {
    return interleave(even_samples(a) * (64 - share) + even_samples(b) * share + 0x00200020 >> 6,
                      odd_samples(a) * (64 - share) + odd_samples(b) * share + 0x00200020 >> 6);
}

struct Prediction {
    Block luma;
    ChromaBlock chroma;
};

// Predicts from either list or from both.
template <bool WITH_CHROMA>
DEVICE Prediction predict(const Frame &frame, const MbPos &pos, int index, Vector first, Vector second) {
    Prediction result = {};
    ROLLED for (int list = 0; list < frame.lists(); list++) {
        Vector v = list ? second : first;
        if (!is_used(v)) continue;
        Prediction own = {predict_luma(frame, pos, index, list, v), {}};
        if (WITH_CHROMA) own.chroma = predict_chroma(frame, pos, index, list, v);
        if (list && is_used(first)) {
            u32 share = frame.implicit_weights[reference_of(first)][reference_of(second)];
            UNROLL for (int y = 0; y < 4; y++) own.luma.row[y] = blend(result.luma.row[y], own.luma.row[y], share);
            UNROLL for (int y = 0; y < 2; y++) own.chroma.row[y] = blend(result.chroma.row[y], own.chroma.row[y], share);
        }
        result = own;
    }
    return result;
}
