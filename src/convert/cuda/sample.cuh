// Bilinear sampling of a frame through pitched textures. `sample.rs` describes the frame.
//
// Positions are in luma pixels, with the centre of the first pixel at (0.5, 0.5), and are clamped
// to the frame. A sample holds the channels in the order and scale in which they are stored:
// `Sampling::fold` puts the reordering and the bit depth into the colour matrix, where they are free.
#pragma once

typedef unsigned long long Texture;

enum Layout {
    LAYOUT_PLANAR = 0,      // I420, Y42B, Y444, GBR, ...: a texture for each component
    LAYOUT_SEMI_PLANAR = 1, // NV12, NV21, P010, ...
    LAYOUT_UYVY = 2,
    LAYOUT_YUY2 = 3,
    LAYOUT_PACKED = 4,      // RGBA, BGRA, RGBx, BGRx, VUYA
    LAYOUT_ALPHA_FIRST = 5, // ARGB, ABGR
    LAYOUT_THREE_BYTES = 6, // RGB, BGR
    LAYOUT_TEN_BITS = 7,    // RGB10A2_LE, BGR10A2_LE
};

struct Source {
    Texture texture[4];
    // A luma position times the scale, plus the offset, is a position in the chroma textures.
    float chroma_scale_x, chroma_scale_y;
    float chroma_offset_x, chroma_offset_y;
    float width, height;
    int layout;
    int has_alpha;
};

// One filtered fetch from a texture of one, two or four channels.
#ifdef __CUDA_ARCH__
__device__ __forceinline__ float4 fetch(Texture texture, float x, float y) {
    float4 v;
    asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}];"
        : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
        : "l"(texture), "f"(x), "f"(y));
    return v;
}
#else
__device__ __forceinline__ float4 fetch(Texture texture, float x, float y) {
    return tex2D<float4>(texture, x, y);
}
#endif

__device__ __forceinline__ float2 chroma_position(const Source &s, float x, float y) {
    return make_float2(__fmaf_rn(x, s.chroma_scale_x, s.chroma_offset_x),
                       __fmaf_rn(y, s.chroma_scale_y, s.chroma_offset_y));
}

// The first channel alone, in one fetch. For the layouts up to LAYOUT_YUY2.
template <int LAYOUT>
__device__ __forceinline__ float sample_luma(const Source &s, float x, float y) {
    float4 v = fetch(s.texture[0], x, y);
    return LAYOUT == LAYOUT_UYVY ? v.y : v.x;
}

// The second and third channels at a position in the chroma textures: two fetches if planar, else
// one. For the layouts up to LAYOUT_YUY2.
template <int LAYOUT>
__device__ __forceinline__ float2 fetch_chroma(const Source &s, float2 at) {
    float4 v = fetch(s.texture[1], at.x, at.y);
    if (LAYOUT == LAYOUT_PLANAR) return make_float2(v.x, fetch(s.texture[2], at.x, at.y).x);
    if (LAYOUT == LAYOUT_UYVY) return make_float2(v.x, v.z);
    if (LAYOUT == LAYOUT_YUY2) return make_float2(v.y, v.w);
    return make_float2(v.x, v.y);
}

// The same at a luma position.
template <int LAYOUT>
__device__ __forceinline__ float2 sample_chroma(const Source &s, float x, float y) {
    return fetch_chroma<LAYOUT>(s, chroma_position(s, x, y));
}

__device__ __forceinline__ float4 mix(float4 a, float4 b, float t) {
    return make_float4(__fmaf_rn(b.x - a.x, t, a.x), __fmaf_rn(b.y - a.y, t, a.y),
                       __fmaf_rn(b.z - a.z, t, a.z), __fmaf_rn(b.w - a.w, t, a.w));
}

// No texture has three channels, so each byte is a texel and the hardware only filters vertically.
__device__ __forceinline__ float4 three_bytes_column(const Source &s, float column, float y) {
    float x = 3.0f * fminf(fmaxf(column, 0.0f), s.width - 1.0f);
    return make_float4(fetch(s.texture[0], x + 0.5f, y).x, fetch(s.texture[0], x + 1.5f, y).x,
                       fetch(s.texture[0], x + 2.5f, y).x, 1.0f);
}

// A pixel is read as two 16-bit halves at its centre, where filtering changes nothing.
__device__ __forceinline__ float4 ten_bits_pixel(const Source &s, float column, float row) {
    float4 halves = fetch(s.texture[0], column + 0.5f, row + 0.5f);
    unsigned word = __float2uint_rn(halves.x * 65535.0f) | __float2uint_rn(halves.y * 65535.0f) << 16;
    const float step = 1.0f / 1023.0f;
    return make_float4((word & 1023) * step, (word >> 10 & 1023) * step, (word >> 20 & 1023) * step,
                       (word >> 30) * (1.0f / 3.0f));
}

// Three channels and alpha. Alpha has a meaning only if `s.has_alpha`.
template <int LAYOUT>
__device__ __forceinline__ float4 sample_with_alpha(const Source &s, float x, float y) {
    if (LAYOUT <= LAYOUT_YUY2) {
        float2 chroma = sample_chroma<LAYOUT>(s, x, y);
        float alpha = LAYOUT == LAYOUT_PLANAR && s.has_alpha ? fetch(s.texture[3], x, y).x : 1.0f;
        return make_float4(sample_luma<LAYOUT>(s, x, y), chroma.x, chroma.y, alpha);
    }
    if (LAYOUT == LAYOUT_PACKED) return fetch(s.texture[0], x, y);
    if (LAYOUT == LAYOUT_ALPHA_FIRST) {
        float4 v = fetch(s.texture[0], x, y);
        return make_float4(v.y, v.z, v.w, v.x);
    }
    float column = floorf(x - 0.5f), right = x - 0.5f - column;
    if (LAYOUT == LAYOUT_THREE_BYTES) {
        return mix(three_bytes_column(s, column, y), three_bytes_column(s, column + 1.0f, y), right);
    }
    float row = floorf(y - 0.5f), down = y - 0.5f - row;
    return mix(mix(ten_bits_pixel(s, column, row), ten_bits_pixel(s, column + 1.0f, row), right),
               mix(ten_bits_pixel(s, column, row + 1.0f), ten_bits_pixel(s, column + 1.0f, row + 1.0f), right),
               down);
}

template <int LAYOUT>
__device__ __forceinline__ float3 sample(const Source &s, float x, float y) {
    float4 v = sample_with_alpha<LAYOUT>(s, x, y);
    return make_float3(v.x, v.y, v.z);
}
