// Samples one camera's frame, and converts the samples to colours.
#pragma once

#include "convert/cuda/colour.cuh"
#include "convert/cuda/sample.cuh"

#define MAX_CAMERAS 32
// As in stitch/render/alpha.rs and sample_luma.rs.
#define LEAST_SHARE (1.0f / 64.0f)
#define TAP_GRID 4.0f
#define FULL_TAP (255.0f * TAP_GRID * TAP_GRID)

// Mirrors `CameraColour` in mod.rs. `gain` and `knee` are those of `PhotometryParams` in
// stitch/render/colours.rs.
struct __align__(16) CameraColour {
    Affine to_rgb;
    float gain[3];
    float knee;
};

// Layouts are told apart at run time. All threads of a block read one camera, so the branches are cheap.
__device__ __forceinline__ float luma_of(const Source &s, float x, float y) {
    return s.layout == LAYOUT_UYVY ? sample_luma<LAYOUT_UYVY>(s, x, y) : sample_luma<LAYOUT_PLANAR>(s, x, y);
}

__device__ __forceinline__ float2 chroma_of(const Source &s, float x, float y) {
    if (s.layout == LAYOUT_PLANAR) return sample_chroma<LAYOUT_PLANAR>(s, x, y);
    if (s.layout == LAYOUT_UYVY) return sample_chroma<LAYOUT_UYVY>(s, x, y);
    if (s.layout == LAYOUT_YUY2) return sample_chroma<LAYOUT_YUY2>(s, x, y);
    return sample_chroma<LAYOUT_SEMI_PLANAR>(s, x, y);
}

__device__ __forceinline__ float3 sample_of(const Source &s, float x, float y) {
    if (s.layout == LAYOUT_PACKED) return sample<LAYOUT_PACKED>(s, x, y);
    float2 chroma = chroma_of(s, x, y);
    return make_float3(luma_of(s, x, y), chroma.x, chroma.y);
}

// One tap of a luma sum, at a position that is a multiple of 1 / TAP_GRID.
__device__ __forceinline__ unsigned luma_tap(const Source &s, float x, float y) {
    if (s.layout != LAYOUT_PACKED) return 4 * __float2uint_rn(luma_of(s, x, y) * FULL_TAP);
    float3 rgb = sample<LAYOUT_PACKED>(s, x, y);
    return __float2uint_rn(rgb.x * FULL_TAP) + 2 * __float2uint_rn(rgb.y * FULL_TAP) + __float2uint_rn(rgb.z * FULL_TAP);
}

// The least alpha of the pixels that a bilinear tap mixes.
__device__ __forceinline__ float least_around(const Source &source, float x, float y) {
    const float REACH = 0.5f - LEAST_SHARE;
    float least = 1.0f;
#pragma unroll
    for (int corner = 0; corner < 4; corner++) {
        float column = floorf(x + (corner & 1 ? REACH : -REACH)), row = floorf(y + (corner & 2 ? REACH : -REACH));
        least = fminf(least, fetch(source.texture[0], column + 0.5f, row + 0.5f).w);
    }
    return least;
}

__device__ __forceinline__ float3 xyz(float4 v) {
    return make_float3(v.x, v.y, v.z);
}

__device__ __forceinline__ float4 with_w(float3 v, float w) {
    return make_float4(v.x, v.y, v.z, w);
}

__device__ __forceinline__ float3 scaled(float3 v, float by) {
    return make_float3(v.x * by, v.y * by, v.z * by);
}

__device__ __forceinline__ float3 add_scaled(float3 sum, float3 value, float weight) {
    return make_float3(__fmaf_rn(value.x, weight, sum.x), __fmaf_rn(value.y, weight, sum.y),
                       __fmaf_rn(value.z, weight, sum.z));
}

__device__ __forceinline__ float scale_light(float value, float gain, float knee) {
    value = __saturatef(value);
    return __fdividef(gain * value, __fmaf_rn((gain - 1.0f) * knee, value, 1.0f));
}

// The calibration's exposure, white balance and vignetting, applied to R'G'B'.
__device__ __forceinline__ float3 apply_photometry(const CameraColour &colour, float3 rgb, float vignetting_gain) {
    return make_float3(scale_light(rgb.x, colour.gain[0] * vignetting_gain, colour.knee),
                       scale_light(rgb.y, colour.gain[1] * vignetting_gain, colour.knee),
                       scale_light(rgb.z, colour.gain[2] * vignetting_gain, colour.knee));
}

__device__ __forceinline__ float3 gain_of(float4 log_gain) {
    return make_float3(__expf(log_gain.x), __expf(log_gain.y), __expf(log_gain.z));
}

__device__ __forceinline__ float square(float value) {
    return value * value;
}

// The rest is as in stitch/render/exposure.rs.
#define WHITE 0.98f

__device__ __forceinline__ float apply_gain(float value, float gain, float whiteness) {
    if (gain < 1.0f) return value * __fmaf_rn(1.0f - gain, whiteness, gain);
    return value * gain * rsqrtf(__fmaf_rn(square(gain) - 1.0f, square(__saturatef(value)), 1.0f));
}

__device__ __forceinline__ float3 apply_gains(float3 rgb, float3 gains) {
    float3 levels = scaled(rgb, 1.0f / WHITE);
    float mean = (__saturatef(levels.x) + __saturatef(levels.y) + __saturatef(levels.z)) * (1.0f / 3.0f);
    float whiteness = square(square(square(mean)));
    return make_float3(apply_gain(rgb.x, gains.x, whiteness), apply_gain(rgb.y, gains.y, whiteness),
                       apply_gain(rgb.z, gains.z, whiteness));
}
