// Small equirectangular pictures of the whole sphere. The CPU reference is stitch/plan/sphere.rs.
#pragma once

#include "convert/cuda/sample.cuh"

#define SPHERE_WIDTH 512
#define SPHERE_HEIGHT 256
#define SPHERE_TEXELS (SPHERE_WIDTH * SPHERE_HEIGHT)

// `x` wraps around, and a row beyond a pole is the last row at the opposite longitude.
__device__ __forceinline__ int sphere_index(int level, int x, int y) {
    int width = SPHERE_WIDTH >> level, row = min(max(y, 0), (SPHERE_HEIGHT >> level) - 1);
    return row * width + ((row == y ? x : x + width / 2) & (width - 1));
}

// The four texels around a position, and its fractional offset from the first.
struct Neighbours {
    int index[4];
    float right, down;
};

__device__ __forceinline__ Neighbours sphere_neighbours(int level, float x, float y) {
    int column = __float2int_rd(x), row = __float2int_rd(y);
    Neighbours at;
#pragma unroll
    for (int corner = 0; corner < 4; corner++) {
        at.index[corner] = sphere_index(level, column + (corner & 1), row + corner / 2);
    }
    at.right = x - column;
    at.down = y - row;
    return at;
}

__device__ __forceinline__ float mix(float a, float b, float t) {
    return __fmaf_rn(b - a, t, a);
}

__device__ __forceinline__ float2 mix(float2 a, float2 b, float t) {
    return make_float2(mix(a.x, b.x, t), mix(a.y, b.y, t));
}

template <typename Texel>
__device__ __forceinline__ Texel interpolate(const Texel *texels, const Neighbours &at) {
    return mix(mix(texels[at.index[0]], texels[at.index[1]], at.right),
               mix(texels[at.index[2]], texels[at.index[3]], at.right), at.down);
}
