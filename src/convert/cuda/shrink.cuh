// Downscales NV12 and NV21 with a separable filter. Texture fetches are too slow for this, since their number
// grows with the square of the ratio. A block filters its part of the source vertically into shared memory, 16
// bytes at a time, and then filters that horizontally.
#pragma once
#include "params.cuh"

// A block has PATCH_WIDTH x 4 threads, each of which makes a column of four samples.
const int PATCH_WIDTH = 32, COLUMN_HEIGHT = 4, PATCH_HEIGHT = 16;
const int PATCH_THREADS = PATCH_WIDTH * PATCH_HEIGHT / COLUMN_HEIGHT;
// The largest radius of the filter, in texels.
const int LARGEST_RADIUS = 8;

// A plane whose texels have CHANNELS bytes, filtered downwards for each row of a patch.
template <int CHANNELS> struct Band {
    // The 16-byte chunks in a row. Two are added, because a row may start and end anywhere within a chunk.
    static const int CHUNKS = CHANNELS * (PATCH_WIDTH + 1) * LARGEST_RADIUS / 16 + 2;
    uint4 sums[PATCH_HEIGHT][2 * CHUNKS]; // 16 bits for each byte
    float scale[PATCH_HEIGHT];            // from a sum to 0..1
};

// The texels under one output sample.
struct Window {
    int first;
    float distance; // of the first from the centre
};

__device__ __forceinline__ Window window(const Axis &axis, int index) {
    float centre = __fmaf_rn(index, axis.step, axis.origin), first = floorf(centre - axis.radius + 0.5f);
    return {int(first), first + 0.5f - centre};
}

__device__ __forceinline__ int inside_crop(const Axis &axis, int texel) {
    return min(max(texel, int(axis.low)), int(axis.high));
}

// The filter's weight at `distance`, times `height`, rounded to an integer.
__device__ __forceinline__ unsigned whole_weight(const Axis &axis, float distance, float height) {
    return __float_as_uint(__fmaf_rn(fmaxf(axis.radius - fabsf(distance), 0.0f), height, 8388608.0f)) & 0xffffu;
}

// The first byte of a band's row, for the patch that starts at column x.
template <int CHANNELS>
__device__ __forceinline__ int band_start(const Axis &across, int x) {
    return CHANNELS * inside_crop(across, window(across, x).first) & ~15;
}

// Adds eight weighted bytes to 16-bit sums, two with each multiplication.
__device__ __forceinline__ void add_bytes(uint4 &sums, unsigned first, unsigned second, unsigned weight) {
    sums.x += __byte_perm(first, 0, 0x4140) * weight, sums.y += __byte_perm(first, 0, 0x4342) * weight;
    sums.z += __byte_perm(second, 0, 0x4140) * weight, sums.w += __byte_perm(second, 0, 0x4342) * weight;
}

template <int CHANNELS>
__device__ __forceinline__ void filter_down(Band<CHANNELS> &band, const Plane &plane, const Axis *axes, int x, int y) {
    const Axis &across = axes[0], &down = axes[1];
    const int THREADS_IN_ROW = PATCH_THREADS / PATCH_HEIGHT;
    int thread = threadIdx.y * PATCH_WIDTH + threadIdx.x, row = thread / THREADS_IN_ROW;
    int start = band_start<CHANNELS>(across, x);
    int last = CHANNELS * inside_crop(across, window(across, x + PATCH_WIDTH - 1).first + 2 * across.taps - 1);
    Window rows = window(down, y + row);
    // The filter's weights add up to between radius^2 and radius^2 + 1/4. Scaled like this, their total stays
    // within 257 even if each is rounded up, so a weighted sum of bytes fits 16 bits.
    float height = (256 - LARGEST_RADIUS) * reciprocal(__fmaf_rn(down.radius, down.radius, 0.25f));
#pragma unroll 1
    for (int chunk = thread % THREADS_IN_ROW; start + 16 * chunk <= last; chunk += THREADS_IN_ROW) {
        uint4 left = make_uint4(0, 0, 0, 0), right = left;
        unsigned total = 0;
        float distance = rows.distance;
#pragma unroll 1
        for (int tap = 0; tap < down.taps; tap++) {
#pragma unroll
            for (int n = 0; n < 2; n++, distance += 1.0f) {
                uint4 bytes = load<uint4>(plane, start + 16 * chunk, inside_crop(down, rows.first + 2 * tap + n));
                unsigned weight = whole_weight(down, distance, height);
                add_bytes(left, bytes.x, bytes.y, weight);
                add_bytes(right, bytes.z, bytes.w, weight);
                total += weight;
            }
        }
        band.sums[row][2 * chunk] = left, band.sums[row][2 * chunk + 1] = right;
        if (chunk == 0) band.scale[row] = reciprocal(255.0f * total);
    }
}

// Filters this thread's column horizontally, and calls `store(row, channel, value)` for each result.
template <int CHANNELS, class Store>
__device__ __forceinline__ void filter_across(const Band<CHANNELS> &band, const Axis &across, int x, Store store) {
    // The total is then at most 2^14, and a sum fits 32 bits.
    const float height = 256.0f;
    int top = COLUMN_HEIGHT * threadIdx.y, start = band_start<CHANNELS>(across, x);
    Window columns = window(across, x + threadIdx.x);
    unsigned sums[COLUMN_HEIGHT][CHANNELS] = {}, total = 0;
#pragma unroll 1
    for (int tap = 0; tap < across.taps; tap++) {
#pragma unroll
        for (int n = 0; n < 2; n++, columns.distance += 1.0f) {
            int at = CHANNELS * inside_crop(across, columns.first + 2 * tap + n) - start;
            unsigned weight = whole_weight(across, columns.distance, height);
            total += weight;
#pragma unroll
            for (int i = 0; i < COLUMN_HEIGHT * CHANNELS; i++) {
                auto row = reinterpret_cast<const unsigned short *>(band.sums[top + i / CHANNELS]);
                sums[i / CHANNELS][i % CHANNELS] += row[at + i % CHANNELS] * weight;
            }
        }
    }
    float scale = reciprocal(total);
#pragma unroll
    for (int i = 0; i < COLUMN_HEIGHT * CHANNELS; i++) {
        int row = i / CHANNELS, channel = i % CHANNELS;
        store(row, channel, sums[row][channel] * (scale * band.scale[top + row]));
    }
}

struct Bands {
    Band<1> luma;
    Band<2> chroma;
};

// The whole block makes the patch whose first sample is x, y.
__device__ __forceinline__ void shrink_patch(const ConvertParams &params, const Grid &grid, Bands &bands, int x, int y) {
    if (x >= grid.width) return;
    if (grid.reads_luma) filter_down(bands.luma, params.plane[0], grid.luma, x, y);
    if (grid.reads_chroma) filter_down(bands.chroma, params.plane[1], grid.chroma, x, y);
    __syncthreads();
    if (x + threadIdx.x >= grid.width) return;
    float4 column[COLUMN_HEIGHT] = {};
    if (grid.reads_luma) {
        filter_across(bands.luma, grid.luma[0], x, [&](int row, int, float value) { column[row].x = value; });
    }
    if (grid.reads_chroma) {
        filter_across(bands.chroma, grid.chroma[0], x, [&](int row, int channel, float value) {
            (channel == 0 ? column[row].y : column[row].z) = value;
        });
    }
    store_column<COLUMN_HEIGHT>(params, grid, x + threadIdx.x, y + COLUMN_HEIGHT * threadIdx.y, column);
}
