// The 4x4 and 8x8 transforms. The inverse ones are those of 8.5.12 and 8.5.13. The forward ones are orthonormal
// and in floating point, so that a coefficient's squared error is that of the samples.
#pragma once

#include "codec/encode/kernels/block.cuh"
#include "macroblock_layer.cuh"

// Sixteen coefficients in zig-zag order: a 4x4 block, or a quarter of an 8x8 block.
struct Coefficients {
    float at[16];
};

// Table 8-13, one nibble for each entry, so that unrolled loops index registers.
__host__ __device__ constexpr int zigzag(int step) { return 0xfeb7adc963258410ull >> 4 * step & 15; }

// A 4x4 coefficient's scale depends on how many of its two frequencies are odd.
__host__ __device__ constexpr int scale_class(int position) { return (position & 1) + (position >> 2 & 1); }

// The kinds of `TransformTables::steps`. An 8x8 block has one for each of its quarters.
enum { STEPS_DC, STEPS_4X4, STEPS_8X8 };

struct __align__(16) TransformTables {
    // The first halves of the even and of the odd 8-point basis functions.
    float basis[2][16];
    // Each coefficient's quantiser step and its inverse, by QP % 6, as a multiple of the DC's.
    float steps[6][6][16][2];
    // The zig-zag step of each coefficient that a lane of `transform_8x8` computes.
    u8 computed_steps[4][16];
    // The zig-zag step of each 8x8 coefficient in raster order, and its scale (equation 8-318) by QP % 6.
    u8 steps_8x8[64];
    u8 scales_8x8[6][64];
    // Equation 8-315, by `scale_class`.
    u8 scales_4x4[6][4];
};

__host__ __device__ constexpr TransformTables transform_tables() {
    const int SCALES_4X4[6][3] = {{10, 13, 16}, {11, 14, 18}, {13, 16, 20}, {14, 18, 23}, {16, 20, 25}, {18, 23, 29}};
    const int SCALES_8X8[6][6] = {{20, 18, 32, 19, 25, 24}, {22, 19, 35, 21, 28, 26}, {26, 23, 42, 24, 33, 31},
                                  {28, 25, 45, 26, 35, 33}, {32, 28, 51, 30, 40, 38}, {36, 32, 58, 34, 46, 43}};
    // The column of SCALES_8X8 for two frequencies modulo 4.
    const int CLASSES[4][4] = {{0, 3, 4, 3}, {3, 1, 5, 1}, {4, 5, 2, 5}, {3, 1, 5, 1}};
    const int BASIS[8][4] = {{8, 8, 8, 8},   {12, 10, 6, 3},  {8, 4, -4, -8}, {10, -3, -12, -6},
                             {8, -8, -8, 8}, {6, -12, 3, 10}, {4, -8, 8, -4}, {3, -6, 10, -12}};
    // The lengths of the inverse transforms' basis functions: by frequency modulo 4, and for 4x4 by `scale_class`.
    const float LENGTHS_8[4] = {2.82842712f, 3.00520382f, 2.23606798f, 3.00520382f};
    const float LENGTHS_4X4[3] = {4.0f, 3.16227766f, 2.5f};
    TransformTables tables = {};
    for (int i = 0; i < 32; i++)
        tables.basis[i >> 2 & 1][i / 8 * 4 + i % 4] = BASIS[i / 4][i % 4] / (8 * LENGTHS_8[i / 4 % 4]);
    for (int diagonal = 0, step = 0; diagonal < 15; diagonal++) {
        for (int i = 0; i <= diagonal; i++) {
            int x = diagonal & 1 ? diagonal - i : i, y = diagonal - x;
            if (x > 7 || y > 7) continue;
            tables.computed_steps[(x & 1) + 2 * (y & 1)][y / 2 * 4 + x / 2] = tables.steps_8x8[8 * y + x] = step;
            for (int qp = 0; qp < 6; qp++) {
                int scale = tables.scales_8x8[qp][8 * y + x] = SCALES_8X8[qp][CLASSES[x % 4][y % 4]];
                tables.steps[qp][STEPS_8X8 + step / 16][step % 16][0] =
                    scale * LENGTHS_8[x % 4] * LENGTHS_8[y % 4] / (16 * SCALES_4X4[qp][0]);
            }
            step++;
        }
    }
    for (int qp = 0; qp < 6; qp++) {
        for (int step = 0; step < 16; step++) {
            int kind = scale_class(zigzag(step)), scale = tables.scales_4x4[qp][kind] = SCALES_4X4[qp][kind];
            tables.steps[qp][STEPS_DC][step][0] = 1.0f;
            tables.steps[qp][STEPS_4X4][step][0] = scale * LENGTHS_4X4[kind] / (4 * SCALES_4X4[qp][0]);
            for (auto &row : tables.steps[qp]) row[step][1] = 1.0f / row[step][0];
        }
    }
    return tables;
}

TABLE TransformTables TRANSFORM = transform_tables();

DEVICE void forward_pass(float &a, float &b, float &c, float &d) {
    float outer = a + d, inner = b + c, outer_step = a - d, inner_step = b - c;
    a = outer + inner, b = fmaf(0.5f, inner_step, outer_step), c = outer - inner, d = fmaf(0.5f, outer_step, -inner_step);
}

DEVICE Coefficients transform_4x4(const Block &source, const Block &prediction) {
    const float NORMS[3] = {0.25f, 0.316227766f, 0.4f};
    float c[16];
    UNROLL for (int i = 0; i < 16; i++) c[i] = sample_difference(source.row[i >> 2], prediction.row[i >> 2], i & 3);
    UNROLL for (int y = 0; y < 16; y += 4) forward_pass(c[y], c[y + 1], c[y + 2], c[y + 3]);
    UNROLL for (int x = 0; x < 4; x++) forward_pass(c[x], c[x + 4], c[x + 8], c[x + 12]);
    Coefficients result;
    UNROLL for (int step = 0; step < 16; step++) result.at[step] = c[zigzag(step)] * NORMS[scale_class(zigzag(step))];
    return result;
}

// Shared memory through which the four lanes of each 8x8 block exchange values.
struct __align__(16) TransformScratch {
    // The rows are longer than they need be, so that they start in different banks.
    u32 blocks[8][68];
};

// Multiplies each row of `c` by `basis`, and transposes the result.
DEVICE void multiply_rows(float (&c)[16], const float *basis) {
    float result[16];
    UNROLL for (int k = 0; k < 4; k++) {
        float4 b = ((const float4 *)basis)[k];
        UNROLL for (int y = 0; y < 4; y++)
            result[4 * k + y] = fmaf(c[4 * y], b.x, fmaf(c[4 * y + 1], b.y, fmaf(c[4 * y + 2], b.z, c[4 * y + 3] * b.w)));
    }
    UNROLL for (int i = 0; i < 16; i++) c[i] = result[i];
}

// Four consecutive lanes pass the four blocks of a quadrant, and each gets a quarter of its coefficients. The
// whole warp must call this.
//
// Even basis functions are symmetric and odd ones antisymmetric. So once the quadrant is folded in both
// directions, by adding or subtracting its mirrored halves, each lane needs only a 4x4 transform.
DEVICE Coefficients transform_8x8(const Block &source, const Block &prediction, TransformScratch &scratch) {
    int part = lane_index() & 3;
    u32 *shared = scratch.blocks[lane_index() >> 2];
    // Each word holds two 16-bit residuals.
    u32 first = part & 1 ? 0x4243 : 0x4140, second = part & 1 ? 0x4041 : 0x4342;
    __syncwarp();
    UNROLL for (int y = 0; y < 4; y++) {
        u32 a = source.row[y], b = prediction.row[y];
        *(uint2 *)(shared + 8 * part + 2 * (part & 2 ? 3 - y : y)) = make_uint2(
            __byte_perm(a, 0, first) - __byte_perm(b, 0, first), __byte_perm(a, 0, second) - __byte_perm(b, 0, second));
    }
    __syncwarp();
    u32 across = part & 1 ? -1 : 1, down = part & 2 ? -1 : 1;
    float c[16];
    UNROLL for (int i = 0; i < 8; i++) {
        u32 pair = shared[i] + across * shared[8 + i] + down * (shared[16 + i] + across * shared[24 + i]) + 0x80008000;
        c[2 * i] = __uint_as_float(__byte_perm(pair, 0x4b000000, 0x7410)) - 8421376.0f;
        c[2 * i + 1] = __uint_as_float(__byte_perm(pair, 0x4b000000, 0x7432)) - 8421376.0f;
    }
    __syncwarp();
    multiply_rows(c, TRANSFORM.basis[part & 1]);
    multiply_rows(c, TRANSFORM.basis[part >> 1]);
    Block steps = load_block(TRANSFORM.computed_steps[part], 4);
    UNROLL for (int i = 0; i < 16; i++) shared[steps.at(i & 3, i >> 2)] = __float_as_uint(c[i]);
    __syncwarp();
    Coefficients result;
    UNROLL for (int step = 0; step < 16; step++) result.at[step] = __uint_as_float(shared[16 * part + step]);
    return result;
}

// Whether a value leaves the 16 bits that the standard grants a decoder.
DEVICE bool overflows(int value) { return u32(value + 0x8000) >> 16; }

DEVICE void inverse_pass(int &a, int &b, int &c, int &d) {
    int sum = a + c, difference = a - c, minor = (b >> 1) - d, major = b + (d >> 1);
    a = sum + major, b = difference + minor, c = difference - minor, d = sum - major;
}

DEVICE int dc_scale(int qp) { return TRANSFORM.scales_4x4[qp % 6][0] << qp / 6; }

// `dc` is already scaled, where it comes from a transform of its own.
DEVICE Block reconstruct_4x4(const Levels &levels, int qp, int dc, const Block &prediction, bool &overflow) {
    u32 scales = *(const u32 *)TRANSFORM.scales_4x4[qp % 6];
    int c[16];
    UNROLL for (int step = 0; step < 16; step++)
        c[zigzag(step)] = levels.at[step] * int((scales >> 8 * scale_class(zigzag(step)) & 255) << qp / 6);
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

DEVICE void inverse_pass(int (&d)[8]) {
    int odd[4] = {d[5] - d[3] - d[7] - (d[7] >> 1), d[1] + d[7] - d[3] - (d[3] >> 1),
                  d[7] - d[1] + d[5] + (d[5] >> 1), d[3] + d[5] + d[1] + (d[1] >> 1)};
    int steps[4] = {odd[3] - (odd[0] >> 2), (odd[1] >> 2) - odd[2], odd[1] + (odd[2] >> 2), odd[0] + (odd[3] >> 2)};
    int even[4] = {d[0], d[2], d[4], d[6]};
    inverse_pass(even[0], even[1], even[2], even[3]);
    UNROLL for (int i = 0; i < 4; i++) d[i] = even[i] + steps[i], d[7 - i] = even[i] - steps[i];
}

// Eight consecutive lanes add the residual of an 8x8 block to the prediction at `samples`, if they are `active`.
// The whole warp must call this.
DEVICE void reconstruct_8x8(bool active, const Levels *levels, int qp, u8 *samples, int pitch,
                            TransformScratch &scratch, bool &overflow) {
    int line = lane_index() & 7, d[8];
    int *shared = (int *)scratch.blocks[lane_index() >> 3];
    __syncwarp();
    if (active) {
        UNROLL for (int x = 0; x < 8; x++) {
            int level = ((const short *)levels)[TRANSFORM.steps_8x8[8 * line + x]];
            d[x] = level * (TRANSFORM.scales_8x8[qp % 6][8 * line + x] << qp / 6) + 2 >> 2;
        }
        inverse_pass(d);
        UNROLL for (int x = 0; x < 8; x++) shared[8 * x + line] = d[x];
    }
    __syncwarp();
    if (active) {
        UNROLL for (int y = 0; y < 8; y++) d[y] = shared[8 * line + y];
        d[0] += 32;
        inverse_pass(d);
        UNROLL for (int y = 0; y < 8; y++) {
            if (overflows(d[y])) overflow = true;
            samples[y * pitch + line] = clip_sample(samples[y * pitch + line] + (d[y] >> 6));
        }
    }
    __syncwarp();
}
