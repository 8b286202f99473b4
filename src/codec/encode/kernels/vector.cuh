// Motion vectors.
#pragma once

#include "warp.cuh"

// A motion vector in quarter samples, with its reference index: x in bits 0 to 15, y in bits 16 to 28, and the
// index above them.
typedef u32 Vector;
// The partition does not predict from this list, or is intra. Its x and y are zero.
const Vector UNUSED = 6u << 29;
// The neighbour does not exist.
const Vector ABSENT = 7u << 29;

DEVICE Vector vector(int x, int y, int reference = 0) {
    return (u32(x) & 0xffff) | (u32(y) & 0x1fff) << 16 | u32(reference) << 29;
}
DEVICE int x_of(Vector v) { return short(v); }
DEVICE int y_of(Vector v) { return int(v << 3) >> 19; }
DEVICE int reference_of(Vector v) { return v >> 29; }
DEVICE bool is_used(Vector v) { return v < UNUSED; }

DEVICE int median(int a, int b, int c) { return max(min(a, b), min(max(a, b), c)); }

DEVICE Vector median_vector(Vector a, Vector b, Vector c, int reference) {
    return vector(median(x_of(a), x_of(b), x_of(c)), median(y_of(a), y_of(b), y_of(c)), reference);
}

// About how many bits it takes to send `v` as its difference from `predicted`.
DEVICE int vector_bits(Vector v, Vector predicted) {
    return 130 - 2 * (__clz(abs(x_of(v) - x_of(predicted))) + __clz(abs(y_of(v) - y_of(predicted))));
}
