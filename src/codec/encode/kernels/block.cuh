// One 4x4 block of samples in one lane, and the measures of how far two of them differ.
#pragma once

#include "warp.cuh"

// Selects two of a word's four samples, each with room for a product.
const u32 EVEN_BYTES = 0x00ff00ff;

struct Block {
    u32 row[4];

    __device__ int at(int x, int y) const { return row[y] >> 8 * x & 255; }
};

DEVICE int clip_sample(int value) { return clamp_to(value, 0, 255); }
DEVICE u32 pack_samples(int a, int b, int c, int d) { return a | b << 8 | c << 16 | u32(d) << 24; }
DEVICE u32 repeat_sample(int sample) { return sample * 0x01010101u; }
DEVICE u32 even_samples(u32 word) { return word & EVEN_BYTES; }
DEVICE u32 odd_samples(u32 word) { return __byte_perm(word, 0, 0x4341); }
// The inverse of the two above. It ignores the high byte of each half.
DEVICE u32 interleave(u32 even, u32 odd) { return __byte_perm(even, odd, 0x6240); }

// The means of four pairs of samples, rounded up.
DEVICE u32 mean_samples(u32 a, u32 b) { return (a | b) - ((a ^ b) >> 1 & 0x7f7f7f7f); }

DEVICE Block load_block(const u8 *corner, int pitch) {
    Block block;
    UNROLL for (int y = 0; y < 4; y++) block.row[y] = *(const u32 *)(corner + y * pitch);
    return block;
}

DEVICE void store_block(u8 *corner, int pitch, const Block &block) {
    UNROLL for (int y = 0; y < 4; y++) *(u32 *)(corner + y * pitch) = block.row[y];
}

// The difference of sample `x` of two words. It builds both as floats near 2^23, which avoids the GPU's slow
// conversions.
DEVICE float sample_difference(u32 a, u32 b, int x) {
    const u32 EXPONENT = 0x4b000000;
    return __uint_as_float(__byte_perm(a, EXPONENT, 0x7440 + x)) - __uint_as_float(__byte_perm(b, EXPONENT, 0x7440 + x));
}

// The sum of squared differences of two words.
DEVICE float ssd(u32 a, u32 b) {
    float sum = 0.0f;
    UNROLL for (int x = 0; x < 4; x++) sum = fmaf(sample_difference(a, b, x), sample_difference(a, b, x), sum);
    return sum;
}

DEVICE float ssd(const Block &a, const Block &b) {
    return ssd(a.row[0], b.row[0]) + ssd(a.row[1], b.row[1]) + ssd(a.row[2], b.row[2]) + ssd(a.row[3], b.row[3]);
}

template <class T> DEVICE void hadamard(T &a, T &b, T &c, T &d) {
    T ab = a + b, cd = c + d, a_b = a - b, c_d = c - d;
    a = ab + cd, b = a_b + c_d, c = ab - cd, d = a_b - c_d;
}

// Half the absolute sum of the difference's Hadamard transform. Each word carries two columns, and
// the butterfly between them is never made, as |a + b| + |a - b| = 2 max(|a|, |b|).
DEVICE int satd(const Block &a, const Block &b) {
    u32 sum[4], difference[4];
    UNROLL for (int y = 0; y < 4; y++) {
        u32 even = even_samples(a.row[y]) - even_samples(b.row[y]);
        u32 odd = odd_samples(a.row[y]) - odd_samples(b.row[y]);
        sum[y] = even + odd;
        difference[y] = even - odd;
    }
    hadamard(sum[0], sum[1], sum[2], sum[3]);
    hadamard(difference[0], difference[1], difference[2], difference[3]);
    int total = 0;
    UNROLL for (int i = 0; i < 8; i++) {
        u32 pair = i < 4 ? sum[i & 3] : difference[i & 3];
        total += max(abs(int(short(pair))), abs(int(pair + 0x8000) >> 16));
    }
    return total;
}
