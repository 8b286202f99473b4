// Motion vector prediction (8.4.1) and inter prediction (8.4.2), with one reference picture.
#pragma once

#include "block.cuh"

// The vectors of the quadrants that touch a macroblock.
struct Neighbours {
    Vector left[2];
    Vector top[2];
    Vector top_left;
    Vector top_right;
    bool changed;
};

DEVICE const Motion &motion_of(const Motion &motion) { return motion; }
DEVICE const Motion &motion_of(const Macroblock &macroblock) { return macroblock.motion; }

template <class T> DEVICE Neighbours neighbours_in(const T *mv_field, const Frame &frame, const MbPos &pos) {
    Neighbours around = {{ABSENT, ABSENT}, {ABSENT, ABSENT}, ABSENT, ABSENT, false};
    auto take = [&](int offset, int quadrant) {
        const Motion &motion = motion_of(mv_field[pos.index + offset]);
        around.changed |= motion.changed;
        return motion.quadrant[quadrant];
    };
    if (pos.left) around.left[0] = take(-1, 1), around.left[1] = take(-1, 3);
    if (pos.top) around.top[0] = take(-frame.columns, 2), around.top[1] = take(-frame.columns, 3);
    if (pos.top && pos.left) around.top_left = take(-frame.columns - 1, 3);
    if (pos.top && pos.column + 1 < frame.columns) around.top_right = take(1 - frame.columns, 2);
    return around;
}

DEVICE int median(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

DEVICE Vector median_vector(Vector a, Vector b, Vector c) {
    int count = is_inter(a) + is_inter(b) + is_inter(c);
    a = is_inter(a) ? a : 0, b = is_inter(b) ? b : 0, c = is_inter(c) ? c : 0;
    if (count == 1) return a | b | c;
    return vector(median(x_of(a), x_of(b), x_of(c)), median(y_of(a), y_of(b), y_of(c)));
}

// The prediction for the partition of `type` that covers `quadrant`. `own` are the vectors of the
// macroblock's first three quadrants.
DEVICE Vector predict_vector(const Neighbours &around, int type, int quadrant, Vector own0, Vector own1,
                             Vector own2) {
    bool right = (quadrant & 1) && (type == P_8X16 || type == P_8X8);
    bool lower = (quadrant & 2) && (type == P_16X8 || type == P_8X8);
    bool wide = type == P_16X16 || type == P_16X8;
    Vector a, b, c;
    if (lower) {
        a = right ? own2 : around.left[1];
        b = right ? own1 : own0;
        c = wide ? around.left[0] : right ? own0 : own1;
    } else {
        a = right ? own0 : around.left[0];
        b = right ? around.top[1] : around.top[0];
        c = wide || right ? around.top_right : around.top[1];
        if (c == ABSENT) c = right ? around.top[0] : around.top_left;
    }
    Vector favoured = type == P_16X8 ? (lower ? a : b) : type == P_8X16 ? (right ? c : a) : ABSENT;
    return is_inter(favoured) ? favoured : median_vector(a, b, c);
}

DEVICE Vector skip_vector(const Neighbours &around) {
    Vector a = around.left[0], b = around.top[0];
    if (a == ABSENT || b == ABSENT || a == 0 || b == 0) return 0;
    return predict_vector(around, P_16X16, 0, 0, 0, 0);
}

DEVICE bool can_skip(const Motion &motion, const Neighbours &around) {
    return motion.type == P_16X16 && motion.quadrant[0] == skip_vector(around);
}

DEVICE int vector_bits(Vector v, Vector predicted) {
    return signed_bits(x_of(v) - x_of(predicted)) + signed_bits(y_of(v) - y_of(predicted));
}

// The block at a position in half samples.
DEVICE Block half_sample_block(const Frame &frame, int x, int y) {
    int pitch = frame.margined_width(), height = frame.margined_height();
    int column = clamp_to((x >> 1) + MARGIN, 0, pitch - 8), row = clamp_to((y >> 1) + MARGIN, 0, height - 4);
    int plane = (x & 1) + 2 * (y & 1);
    const u32 *words = (const u32 *)frame.reference_half_pel + ((plane * height + row) * pitch + column >> 2);
    Block block;
    UNROLL for (int line = 0; line < 4; line++, words += pitch >> 2) {
        block.row[line] = __funnelshift_r(__ldg(words), __ldg(words + 1), 8 * column);
    }
    return block;
}

// Every quarter-sample position is the mean of two half-sample positions (8.4.2.2.1).
DEVICE Block predict_luma(const Frame &frame, const MbPos &pos, int index, Vector v) {
    int x = pos.column * 64 + block_x(index) * 16 + x_of(v),
        y = pos.row * 64 + block_y(index) * 16 + y_of(v);
    bool diagonal = x & y & 1;
    Block block = half_sample_block(frame, x >> 1 | diagonal, diagonal ? y + 1 >> 2 << 1 : y >> 1);
    if ((x | y) & 1) {
        Block other = half_sample_block(frame, diagonal ? x + 1 >> 2 << 1 : x + 1 >> 1,
                                        diagonal ? y >> 1 | 1 : y + 1 >> 1);
        UNROLL for (int line = 0; line < 4; line++) {
            u32 a = block.row[line], b = other.row[line];
            block.row[line] = (a | b) - ((a ^ b) >> 1 & 0x7f7f7f7f);
        }
    }
    return block;
}

// 8.4.2.2.2, for a block numbered as in `source_chroma`.
DEVICE Block predict_chroma(const Frame &frame, const MbPos &pos, int index, Vector v) {
    const u8 *plane = frame.reference_picture + frame.luma_size() + (index >> 2);
    int left = pos.column * 8 + (index & 1) * 4 + (x_of(v) >> 3),
        top = pos.row * 8 + (index & 2) * 2 + (y_of(v) >> 3);
    int right_weight = x_of(v) & 7, lower_weight = y_of(v) & 7;
    Block block = {};
    int above[4] = {};
    UNROLL for (int y = 0; y < 5; y++) {
        const u8 *line = plane + clamp_to(top + y, 0, frame.rows * 8 - 1) * frame.width();
        int samples[5];
        UNROLL for (int x = 0; x < 5; x++)
            samples[x] = __ldg(line + 2 * clamp_to(left + x, 0, frame.columns * 8 - 1));
        UNROLL for (int x = 0; x < 4; x++) {
            int mixed = (8 - right_weight) * samples[x] + right_weight * samples[x + 1];
            if (y > 0)
                block.row[y - 1] |= u32((8 - lower_weight) * above[x] + lower_weight * mixed + 32 >> 6) << 8 * x;
            above[x] = mixed;
        }
    }
    return block;
}
