// One 4x4 block in one lane: its samples, transform, quantisation and reconstruction.
#pragma once

#include "frame.cuh"

struct Block {
    u32 row[4];

    __device__ int at(int x, int y) const { return row[y] >> 8 * x & 255; }
};

DEVICE u32 pack_samples(int a, int b, int c, int d) { return a | b << 8 | c << 16 | u32(d) << 24; }
DEVICE u32 repeat_sample(int sample) { return sample * 0x01010101u; }

DEVICE Block load_block(const u8 *corner, int pitch) {
    Block block;
    UNROLL for (int y = 0; y < 4; y++) block.row[y] = *(const u32 *)(corner + y * pitch);
    return block;
}

DEVICE void store_block(u8 *corner, int pitch, const Block &block) {
    UNROLL for (int y = 0; y < 4; y++) *(u32 *)(corner + y * pitch) = block.row[y];
}

DEVICE Block source_luma(const Frame &frame, const MbPos &pos, int x, int y) {
    return load_block(frame.source + (pos.row * 16 + y * 4) * frame.width() + pos.column * 16 + x * 4,
                      frame.width());
}

// Chroma blocks 0 to 3 are Cb and 4 to 7 are Cr, each in raster order.
DEVICE Block source_chroma(const Frame &frame, const MbPos &pos, int index) {
    const u8 *corner = frame.source + frame.luma_size() + (pos.row * 8 + (index & 2) * 2) * frame.width() +
                       pos.column * 16 + (index & 1) * 8;
    Block block;
    UNROLL for (int y = 0; y < 4; y++) {
        uint2 pairs = *(const uint2 *)(corner + y * frame.width());
        block.row[y] = __byte_perm(pairs.x, pairs.y, index & 4 ? 0x7531 : 0x6420);
    }
    return block;
}

template <class T> DEVICE void hadamard(T &a, T &b, T &c, T &d) {
    T ab = a + b, cd = c + d, a_b = a - b, c_d = c - d;
    a = ab + cd, b = a_b + c_d, c = ab - cd, d = a_b - c_d;
}

// Half the absolute sum of the difference's Hadamard transform. Each word carries two columns, and
// the butterfly between them is never made, as |a + b| + |a - b| = 2 max(|a|, |b|).
DEVICE int satd(const Block &a, const Block &b) {
    const u32 EVEN = 0x00ff00ff;
    u32 sum[4], difference[4];
    UNROLL for (int y = 0; y < 4; y++) {
        u32 even = (a.row[y] & EVEN) - (b.row[y] & EVEN);
        u32 odd = (a.row[y] >> 8 & EVEN) - (b.row[y] >> 8 & EVEN);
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

// Transform coefficients in raster order, or levels in the same order.
struct Coefficients {
    int at[16];
};

DEVICE void forward_pass(int &a, int &b, int &c, int &d) {
    int outer = a + d, inner = b + c, outer_step = a - d, inner_step = b - c;
    a = outer + inner, b = 2 * outer_step + inner_step, c = outer - inner, d = outer_step - 2 * inner_step;
}

DEVICE Coefficients transform(const Block &source, const Block &prediction) {
    Coefficients result;
    int *c = result.at;
    UNROLL for (int i = 0; i < 16; i++) c[i] = source.at(i & 3, i >> 2) - prediction.at(i & 3, i >> 2);
    UNROLL for (int y = 0; y < 16; y += 4) forward_pass(c[y], c[y + 1], c[y + 2], c[y + 3]);
    UNROLL for (int x = 0; x < 4; x++) forward_pass(c[x], c[x + 4], c[x + 8], c[x + 12]);
    return result;
}

// Table 8-13, one nibble for each entry, so that unrolled loops index registers.
DEVICE int zigzag(int step) { return 0xfeb7adc963258410ull >> 4 * step & 15; }
DEVICE int zigzag_step(int position) { return 0xfea9db83c7426510ull >> 4 * position & 15; }

// A coefficient's scale depends on how many of its two frequencies are odd.
DEVICE int scale_class(int position) { return (position & 1) + (position >> 2 & 1); }

// Equation 8-315, by `scale_class`.
TABLE u8 LEVEL_SCALE[6][3] = {{10, 13, 16}, {11, 14, 18}, {13, 16, 20},
                              {14, 18, 23}, {16, 20, 25}, {18, 23, 29}};

// Rate-distortion costs are the squared error, measured in quantiser steps, plus `lambda` for each bit.
struct Quantiser {
    float inverse_step[3];
    int level_scale[3];
    float lambda;
    // How far beyond one half the fraction of a level must be to round up.
    float deadzone;
};

// The cost of a mode that must not be chosen.
const float INFINITE_COST = 1e30f;

// A linear model of CAVLC, in bits above those of an empty block.
const float BITS_PER_LEVEL = 3.2f;
const float BITS_PER_ZERO = 0.75f;

DEVICE Quantiser quantiser_for(int qp, float lambda) {
    // The forward and inverse transforms together have a gain of 16, 20 or 25 over 64.
    const float gain[3] = {64.0f / 16, 64.0f / 20, 64.0f / 25};
    Quantiser quantiser;
    UNROLL for (int i = 0; i < 3; i++) {
        quantiser.level_scale[i] = LEVEL_SCALE[qp % 6][i] << qp / 6;
        quantiser.inverse_step[i] = gain[i] / quantiser.level_scale[i];
    }
    quantiser.lambda = lambda;
    // Rounding up pays where it saves more error than its bits cost.
    quantiser.deadzone = fminf(0.5f * (BITS_PER_LEVEL - BITS_PER_ZERO) * lambda, 0.45f);
    return quantiser;
}

struct RdCost {
    // The cost of sending no levels, which is the squared error of the prediction.
    float energy;
    // How much less it costs to send the levels.
    float saving;
};

// Quantises a magnitude that has been divided by the step size. `saving` is how much less the level costs than
// a zero.
DEVICE int choose_level(const Quantiser &quantiser, float scaled, float &saving) {
    // Adding this leaves the nearest integer in the low bits, without the GPU's slow conversions.
    const float SHIFT = 12582912.0f;
    float shifted = scaled - quantiser.deadzone + SHIFT, level = shifted - SHIFT;
    // A level's code grows with its logarithm, which three straight lines approximate.
    float bits = fminf(fmaf(level, BITS_PER_LEVEL - BITS_PER_ZERO, BITS_PER_ZERO),
                       fminf(fmaf(level, 0.6f, 5.0f), fmaf(level, 0.1f, 10.0f)));
    saving = fmaf(level, fmaf(2.0f, scaled, -level), -quantiser.lambda * bits);
    return __float_as_int(shifted) - __float_as_int(SHIFT);
}

// Turns coefficients into levels, and ends the block where the rest would cost more than it saves.
DEVICE RdCost quantise(const Quantiser &quantiser, Coefficients &block, bool with_dc) {
    RdCost rd = {0.0f, 0.0f};
    float running = 0.0f;
    int last = -1;
    if (!with_dc) {
        block.at[0] = 0;
        running = quantiser.lambda * BITS_PER_ZERO;
    }
    UNROLL for (int step = 0; step < 16; step++) {
        int &value = block.at[zigzag(step)];
        float scaled = fabsf(float(value)) * quantiser.inverse_step[scale_class(zigzag(step))], saving;
        int level = choose_level(quantiser, scaled, saving);
        value = value < 0 ? -level : level;
        rd.energy = fmaf(scaled, scaled, rd.energy);
        running += saving;
        if (level && running > rd.saving) rd.saving = running, last = step;
    }
    UNROLL for (int step = 0; step < 16; step++) {
        if (step > last) block.at[zigzag(step)] = 0;
    }
    return rd;
}

DEVICE void drop_unless(bool keep, Coefficients &levels) {
    UNROLL for (int i = 0; i < 16; i++) levels.at[i] = keep ? levels.at[i] : 0;
}

DEVICE void store_levels(Levels &stored, const Coefficients &levels) {
    UNROLL for (int step = 0; step < 16; step += 2) {
        *(u32 *)&stored.at[step] = vector(levels.at[zigzag(step)], levels.at[zigzag(step + 1)]);
    }
}

DEVICE void inverse_pass(int &a, int &b, int &c, int &d) {
    int sum = a + c, difference = a - c, minor = (b >> 1) - d, major = b + (d >> 1);
    a = sum + major, b = difference + minor, c = difference - minor, d = sum - major;
}

// 8.5.12. `dc` is already scaled, where it comes from a transform of its own. Sets `overflow` if the
// result leaves the 16 bits that the standard grants a decoder.
DEVICE Block reconstruct(const Quantiser &quantiser, const Coefficients &levels, int dc, const Block &prediction,
                         bool &overflow) {
    int c[16];
    UNROLL for (int i = 0; i < 16; i++) c[i] = levels.at[i] * quantiser.level_scale[scale_class(i)];
    c[0] += dc + 32;
    UNROLL for (int y = 0; y < 16; y += 4) inverse_pass(c[y], c[y + 1], c[y + 2], c[y + 3]);
    UNROLL for (int x = 0; x < 4; x++) inverse_pass(c[x], c[x + 4], c[x + 8], c[x + 12]);
    u32 range = 0;
    UNROLL for (int i = 0; i < 16; i++) {
        range |= c[i] + 0x8000;
        c[i] = clip_sample(prediction.at(i & 3, i >> 2) + (c[i] >> 6));
    }
    if (range >> 16) overflow = true;
    Block block;
    UNROLL for (int y = 0; y < 4; y++)
        block.row[y] = pack_samples(c[4 * y], c[4 * y + 1], c[4 * y + 2], c[4 * y + 3]);
    return block;
}

// The Hadamard transform of one value from each of COUNT neighbouring lanes. It is its own inverse.
template <int COUNT> DEVICE int hadamard_lanes(int value) {
    UNROLL for (int bit = 1; bit < COUNT; bit *= 2) {
        int other = shuffle_xor(value, bit);
        value = lane_index() & bit ? other - value : other + value;
    }
    return value;
}

// What the levels of an 8x8 quadrant save, less the cost of its four coeff_tokens and its bit of
// coded_block_pattern. If that is not positive, the quadrant is better left empty.
DEVICE float quadrant_saving(const Quantiser &quantiser, const RdCost &block) {
    return sum_lanes<1, 4>(block.saving) - 5.5f * quantiser.lambda;
}

// The bits that a residual adds to an inter macroblock's header, and the bits that P_Skip saves over a
// macroblock that is coded without a residual.
const float RESIDUAL_HEADER_BITS = 2.0f;
const float SKIP_SAVES_BITS = 5.0f;
