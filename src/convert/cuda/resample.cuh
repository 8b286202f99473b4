// Any conversion: one thread for each output sample, which filters through textures.
#pragma once
#include "params.cuh"

struct Tap {
    float position, weight;
};

// Combines the weights of two neighbouring texels into one bilinear fetch between them.
__device__ __forceinline__ Tap tap(const Axis &axis, float centre, float first_texel) {
    float near = fmaxf(axis.radius - fabsf(first_texel - centre), 0.0f);
    float far = fmaxf(axis.radius - fabsf(first_texel + 1.0f - centre), 0.0f);
    float position = __fmaf_rn(far, reciprocal(near + far + 1e-20f), first_texel);
    return {fminf(fmaxf(position, axis.low), axis.high), near + far};
}

__device__ __forceinline__ float4 add_weighted(float4 sum, float4 v, float weight) {
    return make_float4(__fmaf_rn(v.x, weight, sum.x), __fmaf_rn(v.y, weight, sum.y),
                       __fmaf_rn(v.z, weight, sum.z), __fmaf_rn(v.w, weight, sum.w));
}

// The triangle filter. It takes up to COLUMNS horizontal taps at a time, so that they share each vertical tap.
template <int COLUMNS, class Fetch>
__device__ __forceinline__ float4 filter(const Axis *axes, float2 index, Fetch fetch_at) {
    const Axis &across = axes[0], &down = axes[1];
    float x = __fmaf_rn(index.x, across.step, across.origin), y = __fmaf_rn(index.y, down.step, down.origin);
    if (across.taps * down.taps == 1) {
        return fetch_at(fminf(fmaxf(x, across.low), across.high), fminf(fmaxf(y, down.low), down.high));
    }
    float left = floorf(x - across.radius + 0.5f) + 0.5f, top = floorf(y - down.radius + 0.5f) + 0.5f;
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    float total = 0.0f;
#pragma unroll 1
    for (int remaining = across.taps; remaining > 0; remaining -= COLUMNS) {
        Tap column[COLUMNS];
        float width = 0.0f;
#pragma unroll
        for (int n = 0; n < COLUMNS; n++, left += 2.0f) {
            if (n > 0 && n >= remaining) continue;
            column[n] = tap(across, x, left);
            width += column[n].weight;
        }
        float texel = top;
#pragma unroll 1
        for (int j = 0; j < down.taps; j++, texel += 2.0f) {
            Tap row = tap(down, y, texel);
            float4 v[COLUMNS], line = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
#pragma unroll
            for (int n = 0; n < COLUMNS; n++) {
                if (n == 0 || n < remaining) v[n] = fetch_at(column[n].position, row.position);
            }
#pragma unroll
            for (int n = 0; n < COLUMNS; n++) {
                if (n == 0 || n < remaining) line = add_weighted(line, v[n], column[n].weight);
            }
            sum = add_weighted(sum, line, row.weight);
            total = __fmaf_rn(width, row.weight, total);
        }
    }
    float scale = reciprocal(total);
    return make_float4(sum.x * scale, sum.y * scale, sum.z * scale, sum.w * scale);
}

// The filter for progressive frames. `convert_general.cu` has another.
struct FrameFilter {
    template <int COLUMNS, class Fetch>
    __device__ __forceinline__ float4 run(const Axis *axes, float2 index, Fetch fetch_at) const {
        return filter<COLUMNS>(axes, index, fetch_at);
    }
};

// For sources whose channels all have the same resolution.
template <int LAYOUT, class Filter>
__device__ __forceinline__ float4 resample(const Source &s, const Grid &grid, float2 index, Filter filter) {
    return filter.template run<LAYOUT == LAYOUT_PACKED ? 3 : 1>(grid.luma, index, [&](float x, float y) { return sample_with_alpha<LAYOUT>(s, x, y); });
}

template <int LAYOUT, class Filter>
__device__ __forceinline__ float4 resample_subsampled(const Source &s, const Grid &grid, float2 index, Filter filter) {
    float4 luma = make_float4(0.0f, 0.0f, 0.0f, 0.0f), chroma = luma;
    if (grid.reads_luma) {
        luma = filter.template run<3>(grid.luma, index, [&](float x, float y) {
            return make_float4(sample_luma<LAYOUT>(s, x, y), 0.0f, 0.0f, 0.0f);
        });
    }
    if (grid.reads_chroma) {
        chroma = filter.template run<3>(grid.chroma, index, [&](float x, float y) {
            float2 v = fetch_chroma<LAYOUT>(s, make_float2(x, y));
            return make_float4(v.x, v.y, 0.0f, 0.0f);
        });
    }
    return make_float4(luma.x, chroma.x, chroma.y, 1.0f);
}

template <class Filter>
__device__ __forceinline__ float4 resample_any(const ConvertParams &params, const Grid &grid, float2 index, Filter filter) {
    const Source &s = params.source;
    switch (s.layout) {
    case LAYOUT_PLANAR:
        if (params.source_subsampled) return resample_subsampled<LAYOUT_PLANAR>(s, grid, index, filter);
        return resample<LAYOUT_PLANAR>(s, grid, index, filter);
    case LAYOUT_SEMI_PLANAR: return resample_subsampled<LAYOUT_SEMI_PLANAR>(s, grid, index, filter);
    case LAYOUT_UYVY: return resample_subsampled<LAYOUT_UYVY>(s, grid, index, filter);
    case LAYOUT_YUY2: return resample_subsampled<LAYOUT_YUY2>(s, grid, index, filter);
    case LAYOUT_PACKED: return resample<LAYOUT_PACKED>(s, grid, index, filter);
    case LAYOUT_ALPHA_FIRST: return resample<LAYOUT_ALPHA_FIRST>(s, grid, index, filter);
    case LAYOUT_THREE_BYTES: return resample<LAYOUT_THREE_BYTES>(s, grid, index, filter);
    default: return resample<LAYOUT_TEN_BITS>(s, grid, index, filter);
    }
}

__device__ __forceinline__ void convert_sample(const ConvertParams &params, const Grid &grid, int x, int y) {
    if (x >= grid.width || y >= grid.height) return;
    float4 sample = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    if (is_in_picture(grid, x, y)) sample = resample_any(params, grid, params.transposed ? make_float2(y, x) : make_float2(x, y), FrameFilter());
    store_column<1>(params, grid, x, y, &sample);
}
