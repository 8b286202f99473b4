// Sampling with a bicubic filter or a calibration's photometry.
#pragma once

#include "draw.cuh"

// Catmull-Rom along one axis. The two inner weights are positive, so one bilinear tap reads both samples.
__device__ __forceinline__ void cubic_taps(float position, float *positions, float *weights) {
    float centre = floorf(position - 0.5f) + 0.5f, t = position - centre;
    weights[0] = -0.5f * t * (1.0f - t) * (1.0f - t);
    weights[2] = -0.5f * t * t * (1.0f - t);
    weights[1] = 1.0f - weights[0] - weights[2];
    positions[0] = centre - 1.0f;
    positions[1] = centre + __fdividef(t * (0.5f + t * (2.0f - 1.5f * t)), weights[1]);
    positions[2] = centre + 2.0f;
}

// Samples the first three channels of a texture with Catmull-Rom.
__device__ __forceinline__ float3 bicubic(Texture texture, float2 at) {
    float x[3], y[3], across[3], down[3];
    cubic_taps(at.x, x, across);
    cubic_taps(at.y, y, down);
    float3 sum = make_float3(0.0f, 0.0f, 0.0f);
#pragma unroll
    for (int tap = 0; tap < 9; tap++) {
        float4 value = fetch(texture, x[tap % 3], y[tap / 3]);
        sum = add_scaled(sum, make_float3(value.x, value.y, value.z), across[tap % 3] * down[tap / 3]);
    }
    return sum;
}

// `colour` is null if there is no photometry. `sharp` selects bicubic sampling.
__device__ __noinline__ float3 general_sample(Source source, const CameraColour *colour, float2 at,
                                              float vignetting_gain, bool sharp) {
    float3 value;
    if (sharp) {
        value = bicubic(source.texture[0], at);
        if (source.layout != LAYOUT_PACKED) {
            float2 chroma = chroma_of(source, at.x, at.y);
            value = make_float3(source.layout == LAYOUT_UYVY ? value.y : value.x, chroma.x, chroma.y);
        }
    } else {
        value = sample_of(source, at.x, at.y);
    }
    return colour ? apply_photometry(*colour, apply(colour->to_rgb.m, value), vignetting_gain) : value;
}

template <bool SUBSAMPLED>
__device__ __forceinline__ void add_general(const DrawArgs &draw, unsigned camera, uint2 taps, const float *vignetting_gain,
                                            Sums<SUBSAMPLED> &sums, const Sites<SUBSAMPLED> &sites, const float *matrix,
                                            const float *weights) {
    const CameraColour *colour = draw.has_photometry ? draw.camera_colours + camera : nullptr;
    // Bicubic sampling gains nothing under the anti-aliasing filter.
    bool sharp = draw.bicubic && taps.x * taps.y == 1;
    add_in_full(sums, sites, matrix, weights, [&](float2 at, int pixel, bool is_pixel) {
        return general_sample(draw.sources[camera], colour, at, vignetting_gain[pixel], sharp && is_pixel);
    });
}
