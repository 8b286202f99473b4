// Motion vector prediction (8.4.1), and the syntax that expresses a macroblock's motion.
#pragma once

#include "frame.cuh"

// The quadrants that touch a macroblock. Each side has two.
enum { LEFT, TOP = 2, TOP_LEFT = 4, TOP_RIGHT, NEIGHBOURS };

struct Neighbours {
    Vector vectors[2][NEIGHBOURS];
};

// The index of the macroblock that holds a neighbouring quadrant, or -1.
DEVICE int neighbour_index(const Frame &frame, const MbPos &pos, int neighbour) {
    if (neighbour < TOP) return pos.left ? pos.index - 1 : -1;
    int right = neighbour == TOP_LEFT ? -1 : neighbour == TOP_RIGHT, column = pos.column + right;
    return pos.top && column >= 0 && column < frame.columns ? pos.index - frame.columns + right : -1;
}

DEVICE int neighbour_quadrant(int neighbour) { return 0x233231 >> 4 * neighbour & 3; }

DEVICE Vector with_reference(Vector v, int reference) { return v & (1u << 29) - 1 | u32(reference) << 29; }

// 8.4.1.3, in one list, for the partition of `type` that covers `quadrant`. `own` are the macroblock's vectors.
DEVICE Vector predict_vector(const Vector *around, const Vector *own, int type, int quadrant, int reference) {
    bool right = (quadrant & 1) && (type == INTER_8X16 || type == INTER_8X8);
    bool lower = (quadrant & 2) && (type == INTER_16X8 || type == INTER_8X8);
    bool wide = type == INTER_16X16 || type == INTER_16X8;
    Vector a, b, c;
    if (lower) {
        a = right ? own[2] : around[LEFT + 1];
        b = own[right];
        c = wide ? around[LEFT] : own[!right];
    } else {
        a = right ? own[0] : around[LEFT];
        b = around[TOP + right];
        c = around[wide || right ? TOP_RIGHT : TOP + 1];
        if (c == ABSENT) c = around[right ? TOP : TOP_LEFT];
    }
    Vector favoured = type == INTER_16X8 ? (lower ? a : b) : type == INTER_8X16 ? (right ? c : a) : ABSENT;
    if (reference_of(favoured) == reference) return favoured;
    if (b == ABSENT && c == ABSENT) return with_reference(a, reference);
    bool as_a = reference_of(a) == reference, as_b = reference_of(b) == reference, as_c = reference_of(c) == reference;
    if (as_a + as_b + as_c == 1) return as_a ? a : as_b ? b : c;
    return median_vector(a, b, c, reference);
}

DEVICE int direct_reference(const Vector *around) {
    Vector c = around[around[TOP_RIGHT] == ABSENT ? TOP_LEFT : TOP_RIGHT];
    return reference_of(min(min(around[LEFT], around[TOP]), min(c, UNUSED)));
}

// The vector that a skipped macroblock has: that of P_Skip (8.4.1.1), or of spatial direct prediction (8.4.1.2.2).
DEVICE Vector inferred_vector(const Frame &frame, const MbPos &pos, const Neighbours &neighbours, int list,
                              int quadrant) {
    const Vector *around = neighbours.vectors[list];
    const int NONE = reference_of(UNUSED);
    int reference = 0;
    if (frame.slice_type == B_SLICE) {
        reference = direct_reference(around);
        if (reference == NONE) return direct_reference(neighbours.vectors[!list]) == NONE ? 0 : UNUSED;
        if (reference == 0 && frame.colocated_zero[pos.index] >> quadrant & 1) return 0;
    } else {
        if (list) return UNUSED;
        if (around[LEFT] == ABSENT || around[TOP] == ABSENT || !around[LEFT] || !around[TOP]) return 0;
    }
    return predict_vector(around, around, INTER_16X16, 0, reference);
}

// The type with the fewest partitions that has these vectors.
DEVICE int partitioning(const Vector (&own)[2][4]) {
    u32 across = 0, down = 0;
    UNROLL for (int list = 0; list < 2; list++) {
        across |= own[list][0] ^ own[list][1] | own[list][2] ^ own[list][3];
        down |= own[list][0] ^ own[list][2] | own[list][1] ^ own[list][3];
    }
    return (down ? INTER_16X8 : 0) | (across ? INTER_8X16 : 0);
}

// The largest vertical vector that a macroblock may have. Above an intra refresh, it must read nothing that the
// macroblocks under the clean rows may have touched: deblocking reaches three samples, and so does interpolation.
DEVICE int max_vertical_vector(const Frame &frame, const MbPos &pos) {
    int limit = frame.max_vertical_mv - 1;
    return pos.row < frame.refresh_rows[0] ? min(limit, 4 * (16 * (frame.clean_rows - pos.row - 1) - 8)) : limit;
}

DEVICE Vector within_range(const Frame &frame, const MbPos &pos, int x, int y, int reference) {
    const int HORIZONTAL_RANGE = 2048;
    return vector(clamp_to(x, -HORIZONTAL_RANGE, HORIZONTAL_RANGE - 1),
                  clamp_to(y, -frame.max_vertical_mv, max_vertical_vector(frame, pos)), reference);
}

DEVICE Vector moved(const Frame &frame, const MbPos &pos, Vector v, int x, int y) {
    return within_range(frame, pos, x_of(v) + x, y_of(v) + y, reference_of(v));
}

// One quadrant of a motion that a macroblock might have. The macroblock's eight candidates lie one after another.
struct __align__(16) Candidate {
    // Both are UNUSED in a free place.
    Vector vectors[2];
    // The quadrant's cost with its best residual, and with none. They are PENDING until they have been measured.
    float coded;
    float plain;
};

const float PENDING = -1.0f;
// The first candidates come from the motion search.
const int SEARCHED_CANDIDATES = 4;
