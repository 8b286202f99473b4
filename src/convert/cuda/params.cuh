// The argument of the conversion kernels, which `params.rs` fills, and their loads and stores.
#pragma once
#include "colour.cuh"
#include "sample.cuh"

// Maps the samples along one axis of the output to positions along one axis of a source texture.
struct Axis {
    float origin, step;
    // The radius of the triangle filter, in texels. At 1 it is plain bilinear sampling.
    float radius;
    // Each tap fetches two neighbouring texels at once.
    int taps;
    // The centres of the first and last texels inside the crop.
    float low, high;
};

// The output samples of one resolution: the full one, or that of subsampled chroma.
struct Grid {
    Axis luma[2], chroma[2]; // along the source's x and y
    int width, height;
    int left, top, right, bottom; // the picture, between its borders
    int first_channel, channel_count;
    int reads_luma, reads_chroma;
};

// Where one component goes.
struct Channel {
    unsigned char *data;
    int pitch, step;
    float largest;
    int shift;
};

// A plane of the source, aligned to 16 bytes.
struct Plane {
    const unsigned char *data;
    long long pitch;
};

struct ConvertParams {
    Source source;
    Plane plane[2]; // under the first two textures
    Channel channel[4];
    Affine matrix; // from a sample as it is fetched to channels 0, 1 and 2
    float border[4];
    Grid grid[2];
    int chroma_first_row; // of the launch, where the rows of `grid[1]` start
    int transposed;
    int source_is_8_bit;
    int source_subsampled;
    int store_bytes; // 1 or 2 for each channel, or 4 for all channels in one word
    int tile_store;
    float chroma_spread; // see `chroma_site`
    int padding;
};

// One instruction: without flushing to zero, the GPU's division also handles subnormal numbers.
__device__ __forceinline__ float reciprocal(float value) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return 1.0f / value;
#endif
}

__device__ __forceinline__ float3 colour_of(float4 v) {
    return make_float3(v.x, v.y, v.z);
}

template <class T>
__device__ __forceinline__ T load(const Plane &plane, int x_bytes, int y) {
    return __ldg(reinterpret_cast<const T *>(plane.data + y * plane.pitch + x_bytes));
}

__device__ __forceinline__ bool is_in_picture(const Grid &grid, int x, int y) {
    return x >= grid.left && x < grid.right && y >= grid.top && y < grid.bottom;
}

// Stores the first `rows` of `codes` from x, y downwards.
template <class T, int ROWS>
__device__ __forceinline__ void store_codes(const Channel &channel, int x, int y, const unsigned (&codes)[ROWS], int rows) {
    unsigned char *at = channel.data + (long long)y * channel.pitch + x * channel.step;
#pragma unroll
    for (int n = 0; n < ROWS; n++, at += channel.pitch) {
        if (n < rows) *reinterpret_cast<T *>(at) = codes[n];
    }
}

// Converts and stores the samples from x, y downwards, in any format. Those in the borders are ignored.
template <int ROWS>
__device__ __forceinline__ void store_column(const ConvertParams &params, const Grid &grid, int x, int y, const float4 *sample) {
    unsigned words[ROWS] = {}, codes[ROWS];
    int rows = grid.height - y;
#pragma unroll
    for (int c = 0; c < 4; c++) {
        if (unsigned(c - grid.first_channel) >= unsigned(grid.channel_count)) continue;
        const Channel &channel = params.channel[c];
#pragma unroll
        for (int n = 0; n < ROWS; n++) {
            float alpha = params.source.has_alpha ? sample[n].w : 1.0f;
            float value = c < 3 ? apply_row(params.matrix.m, c, colour_of(sample[n])) : alpha;
            if (!is_in_picture(grid, x, y + n)) value = params.border[c];
            codes[n] = quantise(value, channel.largest) << channel.shift;
            words[n] |= codes[n];
        }
        if (params.store_bytes == 1) store_codes<unsigned char>(channel, x, y, codes, rows);
        else if (params.store_bytes == 2) store_codes<unsigned short>(channel, x, y, codes, rows);
    }
    if (params.store_bytes == 4) store_codes<unsigned>(params.channel[0], x, y, words, rows);
}
