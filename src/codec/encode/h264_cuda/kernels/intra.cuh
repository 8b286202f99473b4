// Intra prediction (8.3).
#pragma once

#include "block.cuh"

// In the numbering of Intra_16x16. Intra_4x4 shares the first three.
enum { VERTICAL, HORIZONTAL, DC, PLANE };

// The samples above and left of a square. Both start with the corner.
struct Border {
    u8 top[17];
    u8 left[17];
};

// Reads the border of one component of a macroblock, where 0 is luma. The picture is volatile because another
// thread block may have just written those samples.
DEVICE void load_border(Border &border, const volatile u8 *picture, const Frame &frame, const MbPos &pos,
                        int component) {
    int size = component ? 8 : 16, stride = component ? 2 : 1, pitch = frame.width(), lane = lane_index();
    const volatile u8 *corner = picture + (component ? frame.luma_size() + component - 1 : 0) +
                                (pos.row * size - 1) * pitch + pos.column * 16 - stride;
    if (lane > size) return;
    int above = (lane ? pos.top : pos.corner) ? corner[lane * stride] : 0;
    int beside = (lane ? pos.left : pos.corner) ? corner[lane * pitch] : 0;
    border.top[lane] = above;
    border.left[lane] = beside;
}

DEVICE bool mode_allowed(int mode, bool left, bool top, bool corner) {
    return mode == DC || (mode == VERTICAL ? top : mode == HORIZONTAL ? left : corner);
}

// The mean of `1 << shift` samples on each side that is used.
DEVICE int border_mean(int left_sum, bool left, int top_sum, bool top, int shift) {
    if (!left && !top) return 128;
    shift += left && top;
    return (left ? left_sum : 0) + (top ? top_sum : 0) + (1 << shift >> 1) >> shift;
}

template <int COUNT> DEVICE int sum_samples(const u8 *samples) {
    int sum = 0;
    UNROLL for (int i = 0; i < COUNT; i++) sum += samples[i];
    return sum;
}

template <int SIZE> DEVICE int plane_slope(const u8 *side) {
    int sum = 0;
    UNROLL for (int i = 1; i <= SIZE / 2; i++) sum += i * (side[SIZE / 2 + i] - side[SIZE / 2 - i]);
    return (SIZE == 16 ? 5 : 34) * sum + 32 >> 6;
}

// The block at `x`, `y` samples in a luma (SIZE 16) or chroma (SIZE 8) macroblock.
template <int SIZE>
DEVICE Block predict_square(const Border &border, const MbPos &pos, int mode, int x, int y) {
    const u8 *top = border.top + 1 + x, *left = border.left + 1 + y;
    Block block;
    if (mode == PLANE) {
        int dx = plane_slope<SIZE>(border.top), dy = plane_slope<SIZE>(border.left);
        int start =
            16 * (border.top[SIZE] + border.left[SIZE] + 1) + dx * (x + 1 - SIZE / 2) + dy * (y + 1 - SIZE / 2);
        UNROLL for (int line = 0; line < 4; line++, start += dy) {
            block.row[line] = pack_samples(clip_sample(start >> 5), clip_sample(start + dx >> 5),
                                           clip_sample(start + 2 * dx >> 5), clip_sample(start + 3 * dx >> 5));
        }
        return block;
    }
    // The two chroma blocks off the diagonal use only the side that they touch, if it exists.
    int mean = SIZE == 16
                   ? border_mean(sum_samples<16>(left - y), pos.left, sum_samples<16>(top - x), pos.top, 4)
                   : border_mean(sum_samples<4>(left), pos.left && !(x > y && pos.top), sum_samples<4>(top),
                                 pos.top && !(y > x && pos.left), 2);
    u32 above = pack_samples(top[0], top[1], top[2], top[3]);
    UNROLL for (int line = 0; line < 4; line++) {
        block.row[line] = mode == VERTICAL ? above : repeat_sample(mode == DC ? mean : left[line]);
    }
    return block;
}

// The Intra_16x16 mode with the least SATD. Each lane passes luma block `lane % 16` as `source`.
DEVICE int choose_luma_mode(const Frame &frame, const MbPos &pos, const Border &border, const Block &source) {
    int index = lane_index() & 15;
    u32 best = ~0u;
    ROLLED for (int mode = lane_index() >> 4; mode < 4; mode += 2) {
        Block prediction = predict_square<16>(border, pos, mode, 4 * block_x(index), 4 * block_y(index));
        u32 cost = sum_lanes<1, 16>(satd(source, prediction)) + (frame.satd_lambda * unsigned_bits(mode + 1) >> 4);
        if (mode_allowed(mode, pos.left, pos.top, pos.corner)) best = min(best, cost << 2 | mode);
    }
    return min_lanes<16, 32>(best) & 3;
}

// Every sample that an Intra_4x4 mode predicts is one entry of a list of predictors. The list holds the 13
// border samples from bottom left to top right, their mean, and the border filtered with two and three taps.
enum { BORDER_SAMPLES = 13, MEAN = 13, TWO_TAPS = 16, THREE_TAPS = 32, PREDICTOR_COUNT = 48 };

enum { DOWN_LEFT = 3, DOWN_RIGHT, VERTICAL_RIGHT, HORIZONTAL_DOWN, VERTICAL_LEFT, HORIZONTAL_UP, BLOCK_MODES };

// The predictor that `mode` uses for the sample at `x`, `y` (8.3.1.2.1 to 8.3.1.2.9).
DEVICE int predictor_index(int mode, int x, int y) {
    int taps_by_row = y & 1 ? THREE_TAPS : TWO_TAPS, taps_by_column = x & 1 ? THREE_TAPS : TWO_TAPS;
    switch (mode) {
    case VERTICAL: return 5 + x;
    case HORIZONTAL: return 3 - y;
    case DOWN_LEFT: return THREE_TAPS + 6 + x + y;
    case DOWN_RIGHT: return THREE_TAPS + 4 + x - y;
    case VERTICAL_RIGHT: return 2 * x - y < -1 ? THREE_TAPS + 5 - y : taps_by_row + 4 + x - y / 2;
    case HORIZONTAL_DOWN: return 2 * y - x < -1 ? THREE_TAPS + 3 + x : taps_by_column + 3 + (x & 1) - y + x / 2;
    case VERTICAL_LEFT: return taps_by_row + 5 + (y & 1) + x + y / 2;
    case HORIZONTAL_UP: return x + 2 * y > 5 ? 0 : taps_by_column + 2 - y - x / 2;
    default: return MEAN;
    }
}

DEVICE bool block_mode_allowed(int mode, bool left, bool top, bool corner) {
    bool from_top = mode == DOWN_LEFT || mode == VERTICAL_LEFT;
    return mode < BLOCK_MODES && mode_allowed(from_top                ? VERTICAL
                                              : mode == HORIZONTAL_UP ? HORIZONTAL
                                                                      : mode,
                                              left, top, corner);
}

// 8.3.1.1. A macroblock of another type counts as DC, and a missing one is negative.
DEVICE int most_probable_mode(int left, int top) { return min(left, top) < 0 ? DC : min(left, top); }
