// Intra prediction (8.3).
#pragma once

#include "frame.cuh"

// In the numbering of Intra_16x16. Intra_4x4 and Intra_8x8 share the first three.
enum { VERTICAL, HORIZONTAL, DC, PLANE };
enum { DOWN_LEFT = 3, DOWN_RIGHT, VERTICAL_RIGHT, HORIZONTAL_DOWN, VERTICAL_LEFT, HORIZONTAL_UP, BLOCK_MODES };

// The sides of a block or macroblock that it may predict from.
struct Sides {
    bool left;
    bool top;
    bool corner;
};

DEVICE Sides sides_of(const Frame &frame, const MbPos &pos) { return {pos.left, pos.top, uses_corner(frame, pos)}; }

// The sides of the block at `x`, `y` in a macroblock with `outer`.
DEVICE Sides sides_at(const Sides &outer, int x, int y) {
    bool left = x || outer.left, top = y || outer.top;
    return {left, top, x || y ? left && top : outer.corner};
}

// The samples above and left of one component of a macroblock. Both start with the corner, and `top` of luma goes
// on over half of the next macroblock.
struct Border {
    u8 top[25];
    u8 left[17];
};

DEVICE bool mode_allowed(int mode, const Sides &sides) {
    return mode == DC || (mode == VERTICAL ? sides.top : mode == HORIZONTAL ? sides.left : sides.corner);
}

DEVICE bool block_mode_allowed(int mode, const Sides &sides) {
    bool from_top = mode == DOWN_LEFT || mode == VERTICAL_LEFT;
    return mode < BLOCK_MODES && mode_allowed(from_top ? VERTICAL : mode == HORIZONTAL_UP ? HORIZONTAL : mode, sides);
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
template <int SIZE> DEVICE Block predict_square(const Border &border, const Sides &sides, int mode, int x, int y) {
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
                   ? border_mean(sum_samples<16>(left - y), sides.left, sum_samples<16>(top - x), sides.top, 4)
                   : border_mean(sum_samples<4>(left), sides.left && !(x > y && sides.top), sum_samples<4>(top),
                                 sides.top && !(y > x && sides.left), 2);
    u32 above = pack_samples(top[0], top[1], top[2], top[3]);
    UNROLL for (int line = 0; line < 4; line++) {
        block.row[line] = mode == VERTICAL ? above : repeat_sample(mode == DC ? mean : left[line]);
    }
    return block;
}

DEVICE Block shuffle(const Block &block, int lane) {
    return {{shuffle(block.row[0], lane), shuffle(block.row[1], lane), shuffle(block.row[2], lane), shuffle(block.row[3], lane)}};
}

// The mode of a whole component that has the least SATD, and one block of its prediction.
struct SquareMode {
    int mode;
    int cost;
    Block prediction;
};

// Each lane passes luma block `lane % 16`.
DEVICE SquareMode choose_luma_mode(const Border &border, const Sides &sides, int lambda, const Block &source) {
    int index = lane_index() & 15;
    u32 own = ~0u;
    Block kept = {};
    ROLLED for (int mode = lane_index() >> 4; mode < 4; mode += 2) {
        Block prediction = predict_square<16>(border, sides, mode, 4 * block_x(index), 4 * block_y(index));
        u32 key = sum_lanes<1, 16>(satd(source, prediction)) + (lambda * unsigned_bits(mode + 1) >> 5) << 2 | mode;
        if (mode_allowed(mode, sides) && key < own) own = key, kept = prediction;
    }
    u32 best = min_lanes<16, 32>(own);
    return {int(best & 3), int(best >> 2), shuffle(kept, (best & 1) << 4 | index)};
}

// Each lane passes chroma block `lane % 8`. Blocks 0 to 3 are Cb and 4 to 7 are Cr, each in raster order. The mode
// is a value of intra_chroma_pred_mode, which swaps the numbers of DC and vertical.
DEVICE SquareMode choose_chroma_mode(const Border *borders, const Sides &sides, int lambda, const Block &source) {
    int index = lane_index() & 7, code = lane_index() >> 3, mode = code & 1 ? code : code ^ 2;
    Block prediction = predict_square<8>(borders[index >> 2], sides, mode, (index & 1) * 4, (index & 2) * 2);
    u32 cost = sum_lanes<1, 8>(satd(source, prediction)) + (lambda * unsigned_bits(code) >> 4);
    u32 best = min_lanes<8, 32>(mode_allowed(mode, sides) ? cost << 2 | code : ~0u);
    return {int(best & 3), int(best >> 2), shuffle(prediction, 8 * (best & 3) + index)};
}

DEVICE Block source_chroma_block(const Frame &frame, const MbPos &pos, int index) {
    const u8 *corner = frame.source + row_offset(frame, pos, 16 + (index & 2) * 2) + (index & 1) * 8;
    Block block;
    UNROLL for (int y = 0; y < 4; y++) {
        uint2 pairs = *(const uint2 *)(corner + y * frame.width());
        block.row[y] = __byte_perm(pairs.x, pairs.y, index & 4 ? 0x7531 : 0x6420);
    }
    return block;
}

// A macroblock's luma with its border, for prediction in 4x4 or 8x8 blocks.
struct __align__(4) BorderedLuma {
    enum { PITCH = 28 };
    u8 samples[17][PITCH];

    __device__ u8 &at(int x, int y) { return samples[y + 1][x + 4]; }
};

// Every sample that a mode of Intra_4x4 or Intra_8x8 predicts is one entry of a list of predictors. For a block of
// size N, the list holds the 3N + 1 border samples from bottom left to top right, their mean, and the border
// filtered with two and with three taps.
enum { MEAN = 31, TWO_TAPS = 32, THREE_TAPS = 64, PREDICTOR_COUNT = 92 };

// The predictor that `mode` uses for the sample at `x`, `y` (8.3.1.2 and 8.3.2.2).
__host__ __device__ constexpr int predictor_index(int size, int mode, int x, int y) {
    int by_row = y & 1 ? THREE_TAPS : TWO_TAPS, by_column = x & 1 ? THREE_TAPS : TWO_TAPS;
    switch (mode) {
    case VERTICAL: return size + 1 + x;
    case HORIZONTAL: return size - 1 - y;
    case DOWN_LEFT: return THREE_TAPS + size + 2 + x + y;
    case DOWN_RIGHT: return THREE_TAPS + size + x - y;
    case VERTICAL_RIGHT: return 2 * x - y < -1 ? THREE_TAPS + size + 1 - y + 2 * x : by_row + size + x - y / 2;
    case HORIZONTAL_DOWN:
        return 2 * y - x < -1 ? THREE_TAPS + size - 1 + x - 2 * y : by_column + size - 1 + (x & 1) - y + x / 2;
    case VERTICAL_LEFT: return by_row + size + 1 + (y & 1) + x + y / 2;
    case HORIZONTAL_UP: return x + 2 * y > 2 * size - 3 ? 0 : by_column + size - 2 - y - x / 2;
    default: return MEAN;
    }
}

// `predictor_index` by mode, for the four blocks of an 8x8 block and then for a 4x4 block.
struct __align__(16) PredictorTable {
    u8 indices[BLOCK_MODES][5][16];
};

__host__ __device__ constexpr PredictorTable predictor_table() {
    PredictorTable table = {};
    for (int mode = 0; mode < BLOCK_MODES; mode++) {
        for (int i = 0; i < 5 * 16; i++) {
            int part = i / 16, x = (part & 1) * 4 + i % 4, y = (part & 2) * 2 + i / 4 % 4;
            table.indices[mode][part][i % 16] = predictor_index(part < 4 ? 8 : 4, mode, x, y);
        }
    }
    return table;
}

TABLE PredictorTable PREDICTORS = predictor_table();
const int WHOLE_4X4 = 4;

DEVICE Block predictor_indices(int mode, int part) { return load_block(PREDICTORS.indices[mode][part], 4); }

DEVICE Block predict_block(const u8 *predictors, const Block &indices) {
    Block block;
    UNROLL for (int y = 0; y < 4; y++) {
        block.row[y] = pack_samples(predictors[indices.at(0, y)], predictors[indices.at(1, y)],
                                    predictors[indices.at(2, y)], predictors[indices.at(3, y)]);
    }
    return block;
}

// Whether the samples above and to the right of the block at `x`, `y` come before it.
DEVICE bool sees_top_right(int size, int x, int y, bool top_right_macroblock) {
    const u32 LATER_4X4 = 1 << 3 | 1 << 7 | 1 << 11 | 1 << 13 | 1 << 15;
    if (x + size == 16) return y == 0 && top_right_macroblock;
    return size == 8 || !(LATER_4X4 >> block_at(x / 4, y / 4) & 1);
}

// Fills the list of the block at `x`, `y`. `lanes` share the work, and this is number `first` of them. The whole warp
// must call this.
DEVICE void fill_predictors(u8 *list, BorderedLuma &luma, int size, int x, int y, const Sides &sides, bool top_right,
                            int first, int lanes) {
    auto sample = [&](int i) -> int {
        i = clamp_to(i, 0, top_right ? 3 * size : 2 * size);
        return luma.at(x + max(i - size - 1, -1), y + max(size - 1 - i, -1));
    };
    ROLLED for (int i = first; i <= 3 * size; i += lanes) {
        // An 8x8 block smooths its border first (8.3.2.2.1), without a corner that does not exist.
        int before = i - (sides.corner || i != size + 1), after = i + (sides.corner || i != size - 1);
        list[i] = size == 4 ? sample(i) : sample(before) + 2 * sample(i) + sample(after) + 2 >> 2;
    }
    __syncwarp();
    ROLLED for (int i = first; i <= 3 * size; i += lanes) {
        int before = list[max(i - 1, 0)], own = list[i], after = list[min(i + 1, 3 * size)];
        list[TWO_TAPS + i] = own + after + 1 >> 1;
        list[THREE_TAPS + i] = before + 2 * own + after + 2 >> 2;
    }
    if (first == 0) {
        auto side = [&](const u8 *start) { return sum_samples<4>(start) + (size == 8 ? sum_samples<4>(start + 4) : 0); };
        list[MEAN] = border_mean(side(list), sides.left, side(list + size + 1), sides.top, size == 8 ? 3 : 2);
    }
    __syncwarp();
}
