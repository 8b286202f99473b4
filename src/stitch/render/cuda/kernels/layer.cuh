// The mesh of stitch/plan, as one thread reads it. A block draws a tile, and a thread 4x2 of its pixels.
#pragma once

#include "sphere.cuh"

#define TILE 32
#define PIXELS 8
#define THREADS (TILE * TILE / PIXELS)
#define NONE 0xffffffffu

enum Field { FIELD_X, FIELD_Y, FIELD_VIGNETTING_GAIN };

// Together these mirror `Layer` in stitch/plan/layer.rs.
struct __align__(16) Header {
    unsigned table, weights, camera;
    float longest_step;
};

struct Layer {
    float4 patches[3][4];
    Header header;
    // The source offset of one output pixel to the right, then of one down.
    float4 steps;
    uint2 taps;
    unsigned is_shifted, padding;
};

__device__ __forceinline__ Header read_header(const Layer *layer) {
    uint4 words = __ldg((const uint4 *)&layer->header);
    return {words.x, words.y, words.z, __uint_as_float(words.w)};
}

// The thread's first pixel within the tile. A warp has eight rows. The texture unit serves four threads at a time, which
// lie in a square so that they read few cache lines however the camera is turned.
__device__ __forceinline__ int first_column() {
    return (threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2) * 4;
}

__device__ __forceinline__ int first_row() {
    return (threadIdx.x / 2 % 2 + threadIdx.x / 16 * 2) * 2;
}

__device__ __forceinline__ float cubic(float a, float b, float c, float d, float at) {
    return __fmaf_rn(__fmaf_rn(__fmaf_rn(d, at, c), at, b), at, a);
}

// Where the centre of a pixel lies when the tile spans -1 to 1.
__device__ __forceinline__ float place_of(int first, int further) {
    return __fmaf_rn((float)first, 2.0f / TILE, (2 * further + 1) * (1.0f / TILE) - 1.0f);
}

// One patch at the thread's pixels, row by row.
__device__ __forceinline__ void read_patch(const Layer *layer, int field, float *values) {
    const float4 *patch = layer->patches[field];
    float4 a = __ldg(patch), b = __ldg(patch + 1), c = __ldg(patch + 2), d = __ldg(patch + 3);
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float y = place_of(first_row(), row);
        float4 along = make_float4(cubic(a.x, b.x, c.x, d.x, y), cubic(a.y, b.y, c.y, d.y, y),
                                   cubic(a.z, b.z, c.z, d.z, y), cubic(a.w, b.w, c.w, d.w, y));
#pragma unroll
        for (int column = 0; column < 4; column++) {
            values[4 * row + column] = cubic(along.x, along.y, along.z, along.w, place_of(first_column(), column));
        }
    }
}

__device__ __forceinline__ void read_table(const float *tables, unsigned table, float *values) {
    const float *first = tables + ((size_t)table * TILE + first_row()) * TILE + first_column();
#pragma unroll
    for (int row = 0; row < 2; row++) {
        float4 four = __ldg((const float4 *)(first + row * TILE));
        values[4 * row] = four.x, values[4 * row + 1] = four.y, values[4 * row + 2] = four.z,
                   values[4 * row + 3] = four.w;
    }
}

// Patches are read even where tables replace them, so that their loads need not wait for the header's.
__device__ __forceinline__ void read_positions(const Layer *layer, unsigned table, const float *tables, float *x,
                                               float *y) {
    read_patch(layer, FIELD_X, x);
    read_patch(layer, FIELD_Y, y);
    if (table == NONE) return;
    read_table(tables, table + FIELD_X, x);
    read_table(tables, table + FIELD_Y, y);
}

// Adds the flow's shifts to a camera's source positions.
__device__ __forceinline__ void add_shifts(const float2 *shifts, unsigned camera, const float *sphere_x,
                                           const float *sphere_y, float *x, float *y) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float2 shift = interpolate(shifts + camera * SPHERE_TEXELS, sphere_neighbours(0, sphere_x[pixel], sphere_y[pixel]));
        x[pixel] += shift.x, y[pixel] += shift.y;
    }
}

// The same for a layer of the block's tile, if it has any.
__device__ __forceinline__ void shift_layer(const float2 *shifts, const Layer *layer, const Layer *spheres,
                                            const float *tables, float *x, float *y) {
    if (!__ldg(&layer->is_shifted)) return;
    const Layer *sphere = spheres + blockIdx.y * gridDim.x + blockIdx.x;
    float sphere_x[PIXELS], sphere_y[PIXELS];
    read_positions(sphere, read_header(sphere).table, tables, sphere_x, sphere_y);
    add_shifts(shifts, read_header(layer).camera, sphere_x, sphere_y, x, y);
}

// Interpolates a field at the offset `site` from the first pixel of one of the thread's two 2x2 blocks.
__device__ __forceinline__ float at_site(const float *values, int block, float2 site, float longest_step) {
    float first = values[2 * block], right = values[2 * block + 1] - first, down = values[2 * block + 4] - first;
    return __fmaf_rn(fabsf(right) < longest_step ? right : 0.0f, site.x,
                     __fmaf_rn(fabsf(down) < longest_step ? down : 0.0f, site.y, first));
}

// The thread's two rows of weights, a byte for each pixel.
__device__ __forceinline__ uint2 read_weights(const unsigned char *all, unsigned index) {
    if (index == NONE) return make_uint2(NONE, NONE);
    const unsigned char *first = all + ((size_t)index * TILE + first_row()) * TILE + first_column();
    return make_uint2(__ldg((const unsigned *)first), __ldg((const unsigned *)(first + TILE)));
}

__device__ __forceinline__ bool warp_has_weight(uint2 rows) {
    return __any_sync(0xffffffffu, rows.x | rows.y);
}

__device__ __forceinline__ void unpack_weights(uint2 rows, float scale, float *weights) {
    scale *= 1.0f / 255.0f;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        // Placing the byte in the mantissa of 2^23 is four times quicker than an integer-to-float conversion.
        float biased = __uint_as_float(__byte_perm(pixel < 4 ? rows.x : rows.y, 0x4b000000u, 0x7440 + pixel % 4));
        weights[pixel] = __fmaf_rn(biased, scale, -8388608.0f * scale);
    }
}

// The offset, in output pixels, of one of the `count` taps of a tent, and its weight.
__device__ __forceinline__ float2 tent_tap(unsigned tap, unsigned count) {
    float spacing = __fdividef(2.0f, (float)(count + 1)), offset = __fmaf_rn((float)(tap + 1), spacing, -1.0f);
    return make_float2(offset, __fdividef(1.0f - fabsf(offset), (float)((count + 1) * (count + 1) / 4) * spacing));
}
