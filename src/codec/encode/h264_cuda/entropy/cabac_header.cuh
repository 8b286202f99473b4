// The bins and contexts (9.3.2, 9.3.3.1) of the syntax elements before the residual.
#pragma once

#include "cabac_buffers.cuh"
#include "syntax.cuh"

struct BinCounter {
    u32 count;

    __device__ void add(u32) { count++; }
};

struct BinWriter {
    u32 *next;

    __device__ void add(u32 bin) { *next++ = bin; }
};

template <class Sink> DEVICE void put(Sink &sink, int context, bool value) { sink.add(2 * context + value); }
template <class Sink> DEVICE void put_bypass(Sink &sink, bool value) { sink.add(NO_CONTEXT + BYPASS + value); }
template <class Sink> DEVICE void put_terminate(Sink &sink, bool value) { sink.add(NO_CONTEXT + TERMINATE + value); }

// A unary code that is cut off at `limit`. The first bin has the context `first`, and the others count up from
// `second` to `last`.
template <class Sink> DEVICE void put_unary(Sink &sink, int value, int limit, int first, int second, int last) {
    put(sink, first, value);
    ROLLED for (int bin = 1; bin < min(value + 1, limit); bin++) put(sink, min(second + bin - 1, last), bin < value);
}
DEVICE void put_unary(BinCounter &sink, int value, int limit, int, int, int) { sink.count += min(value + 1, limit); }

const int NO_LIMIT = 64;

// The Exp-Golomb suffix of 9.3.2.3.
template <class Sink> DEVICE void put_suffix(Sink &sink, u32 value, int order) {
    u32 code = value + (1 << order);
    int length = highest_bit(code);
    ROLLED for (int bit = order; bit <= length; bit++) put_bypass(sink, bit < length);
    ROLLED for (int bit = length - 1; bit >= 0; bit--) put_bypass(sink, code >> bit & 1);
}
DEVICE void put_suffix(BinCounter &sink, u32 value, int order) {
    sink.count += 2 * highest_bit(value + (1 << order)) + 1 - order;
}

// A macroblock and its neighbours A and B. One that is not available points at the macroblock itself.
struct Neighbourhood {
    MbPos pos;
    const Macroblock *own;
    const Macroblock *left;
    const Macroblock *top;

    // ctxIdxInc from a condition that is false for a neighbour that is not available.
    template <class Condition> __device__ int count(Condition condition, int top_weight = 1) const {
        return (pos.left & condition(*left)) + top_weight * (pos.top & condition(*top));
    }
};

DEVICE Neighbourhood neighbourhood(const CodedPicture &picture, int column, int row) {
    MbPos pos = mb_pos(picture, column, row);
    const Macroblock *own = picture.macroblocks + pos.index;
    return {pos, own, own - pos.left, pos.top ? own - picture.columns : own};
}

DEVICE bool has_block_modes(int type) { return type == I_4X4 || type == I_8X8; }

// Table 9-36. In P and B slices it follows a prefix, and has fewer contexts.
template <class Sink> DEVICE void put_intra_type(Sink &sink, int slice_type, const Neighbourhood &around) {
    const Macroblock &own = *around.own;
    bool alone = slice_type == I_SLICE;
    int base = alone ? 5 : slice_type == P_SLICE ? 17 : 32;
    int neighbours = around.count([](const Macroblock &other) { return !has_block_modes(other.type); });
    put(sink, alone ? 3 + neighbours : base, !has_block_modes(own.type));
    if (has_block_modes(own.type)) return;
    put_terminate(sink, own.type == I_PCM);
    if (own.type == I_PCM) return;
    put(sink, base + 1, own.cbp & 15);
    put(sink, base + 2, own.cbp >> 4);
    if (own.cbp >> 4) put(sink, base + 2 + alone, own.cbp >> 5);
    put(sink, base + 3 + alone, own.luma_mode >> 1);
    put(sink, base + 3 + 2 * alone, own.luma_mode & 1);
}

// Tables 9-37 and 9-38.
template <class Sink> DEVICE void put_p_type(Sink &sink, int type) {
    put(sink, 14, is_intra(type));
    if (is_intra(type)) return;
    bool halves = type == INTER_16X8 || type == INTER_8X16;
    put(sink, 15, halves);
    put(sink, 16 + halves, type == INTER_16X8 || type == INTER_8X8);
    if (type != INTER_8X8) return;
    UNROLL for (int quadrant = 0; quadrant < 4; quadrant++) put(sink, 21, true);
}

template <class Sink> DEVICE void put_b_type(Sink &sink, const Neighbourhood &around) {
    const Macroblock &own = *around.own;
    int neighbours = around.count([](const Macroblock &other) { return other.type != DIRECT && other.type != SKIP; });
    put(sink, 27 + neighbours, own.type != DIRECT);
    if (own.type == DIRECT) return;
    const int INTRA_PREFIX = 23;
    int type = is_intra(own.type) ? INTRA_PREFIX : b_type(own);
    put(sink, 30, type > 2);
    if (type <= 2) return put(sink, 32, type == 2);
    // The remaining four or five bins, as a number.
    bool five = type > 11 && type < B_8X8_TYPE;
    int rest = five ? type + 4 : type < 11 ? type - 3 : type == 11 ? 14 : type == B_8X8_TYPE ? 15 : 13;
    ROLLED for (int bit = 3 + five, context = 31; bit >= 0; bit--, context = 32) put(sink, context, rest >> bit & 1);
    if (type != B_8X8_TYPE) return;
    ROLLED for (int quadrant = 0; quadrant < 4; quadrant++) {
        int sub_type = b_sub_type(own, quadrant);
        put(sink, 36, sub_type);
        if (!sub_type) continue;
        put(sink, 37, sub_type == 3);
        if (sub_type == 3) put(sink, 38, false), put(sink, 39, false);
        put(sink, 39, sub_type == 2);
    }
}

template <class Sink> DEVICE void put_skip_flag(Sink &sink, int slice_type, const Neighbourhood &around) {
    int neighbours = around.count([](const Macroblock &other) { return other.type != SKIP; });
    put(sink, (slice_type == P_SLICE ? 11 : 24) + neighbours, around.own->type == SKIP);
}

template <class Sink> DEVICE void put_transform_flag(Sink &sink, const Neighbourhood &around, bool value) {
    put(sink, 399 + around.count([](const Macroblock &other) { return other.transform_8x8; }), value);
}

template <class Sink> DEVICE void put_type(Sink &sink, const CodedPicture &picture, const Neighbourhood &around) {
    int type = around.own->type;
    if (picture.slice_type != I_SLICE) put_skip_flag(sink, picture.slice_type, around);
    if (picture.slice_type == P_SLICE) put_p_type(sink, type);
    if (picture.slice_type == B_SLICE) put_b_type(sink, around);
    if (is_intra(type)) put_intra_type(sink, picture.slice_type, around);
    if (picture.transform_8x8_mode && has_block_modes(type)) put_transform_flag(sink, around, type == I_8X8);
}

// A property of the quadrant to the left and of the one above, or zero where there is none.
template <class Property> DEVICE int2 beside_quadrant(const Neighbourhood &around, int quadrant, Property property) {
    int left = property(*(quadrant & 1 ? around.own : around.left), quadrant ^ 1);
    int top = property(*(quadrant & 2 ? around.own : around.top), quadrant ^ 2);
    return make_int2(quadrant & 1 || around.pos.left ? left : 0, quadrant & 2 || around.pos.top ? top : 0);
}

template <class Sink>
DEVICE void put_reference(Sink &sink, const CodedPicture &picture, const Neighbourhood &around, int element) {
    int list = element >> 2, quadrant = element & 3;
    if (reference_count(picture, list) < 2 || !vector_is_sent(*around.own, list, quadrant)) return;
    int2 beside = beside_quadrant(around, quadrant, [=](const Macroblock &other, int at) {
        Vector v = other.vectors[list][at];
        return is_used(v) & reference_of(v) > 0 & !(other.direct >> at & 1);
    });
    put_unary(sink, reference_of(around.own->vectors[list][quadrant]), NO_LIMIT, 54 + beside.x + 2 * beside.y, 58, 59);
}

template <class Sink> DEVICE void put_difference(Sink &sink, const Neighbourhood &around, int element) {
    int list = element >> 3, quadrant = element >> 1 & 3, base = element & 1 ? 47 : 40;
    if (!vector_is_sent(*around.own, list, quadrant)) return;
    auto component = [=](const Macroblock &macroblock, int at) {
        VectorDifference difference = macroblock.differences[list][at];
        return int(element & 1 ? difference.y : difference.x);
    };
    int2 beside = beside_quadrant(around, quadrant, component);
    int sum = abs(beside.x) + abs(beside.y), value = component(*around.own, quadrant);
    put_unary(sink, abs(value), 9, base + (sum > 2) + (sum > 32), base + 3, base + 6);
    if (abs(value) >= 9) put_suffix(sink, abs(value) - 9, 3);
    if (value) put_bypass(sink, value < 0);
}

template <class Sink> DEVICE void put_block_mode(Sink &sink, int remaining) {
    put(sink, 68, remaining < 0);
    if (remaining < 0) return;
    UNROLL for (int bit = 0; bit < 3; bit++) put(sink, 69, remaining >> bit & 1);
}

// coded_block_pattern as the contexts see it.
DEVICE int pattern_of(const Macroblock &macroblock) { return macroblock.type == I_PCM ? 47 : macroblock.cbp; }

template <class Sink> DEVICE void put_pattern(Sink &sink, const Neighbourhood &around) {
    int own = around.own->cbp;
    int left = around.pos.left ? pattern_of(*around.left) : 15, top = around.pos.top ? pattern_of(*around.top) : 15;
    // One bit for each quadrant whose neighbour has no levels.
    int empty_left = ~(left >> 1 & 5 | own << 1 & 10), empty_top = ~(top >> 2 & 3 | own << 2 & 12);
    UNROLL for (int quadrant = 0; quadrant < 4; quadrant++)
        put(sink, 73 + (empty_left >> quadrant & 1) + 2 * (empty_top >> quadrant & 1), own >> quadrant & 1);
    put(sink, 77 + (left > 15) + 2 * (top > 15), own > 15);
    if (own > 15) put(sink, 81 + (left > 31) + 2 * (top > 31), own > 31);
}

// This lane's syntax element, in a macroblock that is not skipped.
template <class Sink> DEVICE void put_header(Sink &sink, const CodedPicture &picture, const Neighbourhood &around) {
    const Macroblock &own = *around.own;
    int lane = lane_index(), type = own.type;
    if (lane == TYPE_LANE) return put_type(sink, picture, around);
    if (type == I_PCM) return;
    if (lane < PREDICTION_LANES) {
        put_reference(sink, picture, around, lane - REFERENCE_LANES);
    } else if (lane < CHROMA_MODE_LANE) {
        int element = lane - PREDICTION_LANES;
        if (!is_intra(type)) put_difference(sink, around, element);
        else if (type == I_4X4 || (type == I_8X8 && element % 4 == 0))
            put_block_mode(sink, remaining_mode(picture, around.pos, &own, element));
    } else if (lane == CHROMA_MODE_LANE && is_intra(type)) {
        int neighbours = around.count([](const Macroblock &other) {
            return is_intra(other.type) & other.type != I_PCM & other.chroma_mode != 0;
        });
        put_unary(sink, own.chroma_mode, 3, 64 + neighbours, 67, 67);
    } else if (lane == PATTERN_LANE && type != I_16X16) {
        put_pattern(sink, around);
    } else if (lane == TRANSFORM_LANE && picture.transform_8x8_mode && !is_intra(type) && own.cbp & 15) {
        put_transform_flag(sink, around, own.transform_8x8);
    } else if (lane == QP_LANE && qp_delta_is_sent(own)) {
        // The macroblock before this one may be the last of the row above.
        bool follows_change = (around.pos.left || around.pos.top) && around.own[-1].qp_delta;
        put_unary(sink, code_number(own.qp_delta), NO_LIMIT, 60 + follows_change, 62, 63);
    }
}
