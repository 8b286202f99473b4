// Rate-distortion optimised quantisation: each level, and the end of each block, is chosen by its cost.
#pragma once

#include "frame.cuh"
#include "transform.cuh"

// Turns a lane's coefficients into levels, and returns how many bits less they cost than an empty block.
//
// If QUARTERS, the whole warp must call this, and lanes with CAT_LUMA_8X8 hold the four quarters of a block. One of
// them returns the block's saving, and the others zero.
//
// CABAC codes a block's levels backwards, in contexts that depend on those already coded. Here the contexts are
// estimated from the size of the later coefficients, so that one pass forwards settles everything.
template <bool QUARTERS>
DEVICE float quantise(const Frame &frame, int qp, float error_weight, int category, const Coefficients &coefficients,
                      Levels &levels) {
    // In quantiser steps: what can become a level at all, and what is expected to become a one, or more.
    const float SMALLEST = 0.55f, LIKELY_ONE = 0.8f, LIKELY_MORE = 1.7f;
    // The weight of a level above one, in a count of levels.
    const int MORE = 256;
    bool quarter = QUARTERS && category == CAT_LUMA_8X8;
    int part = quarter ? lane_index() & 3 : 0;
    float dc_step = dc_scale(qp) * (1.0f / 16), scale = __fdividef(1.0f, dc_step), weight = error_weight * dc_step * dc_step;
    float c[16];
    int later = 0;
    u32 sizeable = 0;
    UNROLL for (int i = 0; i < 16; i++) {
        c[i] = coefficients.at[i] * scale;
        later += fabsf(c[i]) > LIKELY_MORE ? MORE : fabsf(c[i]) > LIKELY_ONE;
        if (fabsf(c[i]) > SMALLEST) sizeable |= 1 << i;
    }
    if (QUARTERS) {
        int beside = shuffle_xor(later, 1), beyond = shuffle_xor(later + beside, 2);
        if (quarter) later += (part & 1 ? 0 : beside) + (part & 2 ? 0 : beyond);
    }

    int kind = quarter ? STEPS_8X8 + part : category == CAT_LUMA_DC || category == CAT_CHROMA_DC ? STEPS_DC : STEPS_4X4;
    const float2 *steps = (const float2 *)TRANSFORM.steps[qp % 6][kind], *places = frame.prices->steps[category + part];
    const float4 *level_prices = frame.prices->levels[category];
    float running = 0.0f, best = -0.5f * INFINITE_COST;
    float rounding = __fdividef(0.5f, weight);
    u32 chosen[8] = {}, worthwhile = 0, kept = 0;
    // Four coefficients at a time, with the arrays moving on through their registers. That keeps the code short.
    ROLLED for (int first = 0; first < 16; first += 4) {
        UNROLL for (int i = 0; i < 6; i++) chosen[i] = chosen[i + 2];
        if (sizeable >> first & 15) {
            int found[4];
            UNROLL for (int i = 0; i < 4; i++) {
                float size = fabsf(c[i]);
                later -= size > LIKELY_MORE ? MORE : size > LIKELY_ONE;
                float2 step = steps[first + i], place = places[first + i];
                float4 price = level_prices[later >= MORE ? 0 : min(later + 1, 4)];
                // Adding this leaves the nearest integer in the low bits, without the GPU's slow conversions.
                const float SHIFT = 12582912.0f;
                float shifted = fmaxf(fmaf(size, step.y, -rounding * price.z), 2.0f) + SHIFT;
                float level = shifted - SHIFT, value = level * step.x;
                float as_one = fmaf(weight * step.x, fmaf(2.0f, size, -step.x), -price.x);
                float as_more = fmaf(weight * value, fmaf(2.0f, size, -value), -fmaf(fminf(level, 18.0f), price.z, price.y));
                int magnitude = as_more > as_one ? __float_as_int(shifted) - __float_as_int(SHIFT) : 1;
                found[i] = c[i] < 0.0f ? -magnitude : magnitude;
                float saving = size > SMALLEST ? fmaxf(as_one, as_more) - place.x : -INFINITE_COST;
                float as_last = running + saving - place.y;
                kept = as_last > best ? worthwhile | 1 << first + i : kept;
                best = fmaxf(best, as_last);
                worthwhile |= u32(saving > 0.0f) << first + i;
                running += fmaxf(saving, 0.0f);
            }
            chosen[6] = __byte_perm(found[0], found[1], 0x5410), chosen[7] = __byte_perm(found[2], found[3], 0x5410);
        }
        UNROLL for (int i = 0; i < 12; i++) c[i] = c[i + 4];
    }

    if (QUARTERS) {
        float beside = shuffle_xor(running, 1), beyond = shuffle_xor(running + beside, 2);
        if (quarter) best += (part & 1 ? beside : 0.0f) + (part & 2 ? beyond : 0.0f);
        // Positive floats sort as their bits do. If no quarter saves anything, the first counts as the last.
        int last = min_lanes<1, 4>(best > 0.0f ? ~__float_as_uint(best) & ~3u | part : ~3u) & 3;
        if (quarter && part != last) best = 0.0f, kept = part < last ? worthwhile : 0;
        else if (best <= 0.0f) kept = 0;
    } else if (best <= 0.0f) {
        kept = 0;
    }
    UNROLL for (int i = 0; i < 16; i++) levels.at[i] = kept >> i & 1 ? chosen[i / 2] >> 16 * (i % 2) : 0;
    return fmaxf(best, 0.0f);
}

// An error that costs less than this many bits cannot pay for a level.
const float LEAST_RESIDUAL_BITS = 8.0f;
