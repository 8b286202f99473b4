// Crops, scales, rotates and converts a frame in one pass. `params.rs` chooses the kernel.
#include "resample.cuh"
#include "shrink.cuh"
#include "tiles.cuh"

extern "C" __global__ void __launch_bounds__(256) convert_samples(const ConvertParams params) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    // Two calls, because indexing an argument at run time would copy it to local memory.
    if (y < params.chroma_first_row) convert_sample(params, params.grid[0], x, y);
    else convert_sample(params, params.grid[1], x, y - params.chroma_first_row);
}

extern "C" __global__ void __launch_bounds__(PATCH_THREADS) convert_shrinking(const ConvertParams params) {
    __shared__ Bands bands;
    int x = blockIdx.x * PATCH_WIDTH, y = blockIdx.y * PATCH_HEIGHT;
    if (y < params.chroma_first_row) shrink_patch(params, params.grid[0], bands, x, y);
    else shrink_patch(params, params.grid[1], bands, x, y - params.chroma_first_row);
}

extern "C" __global__ void __launch_bounds__(256) convert_tiles(const ConvertParams params) {
    int x = 4 * (blockIdx.x * blockDim.x + threadIdx.x), y = 2 * (blockIdx.y * blockDim.y + threadIdx.y);
    if (x >= params.grid[0].width || y >= params.grid[0].height) return;
    switch (params.source.layout) {
    case LAYOUT_PLANAR: return convert_tile<LAYOUT_PLANAR>(params, x, y);
    case LAYOUT_SEMI_PLANAR: return convert_tile<LAYOUT_SEMI_PLANAR>(params, x, y);
    case LAYOUT_UYVY: return convert_tile<LAYOUT_UYVY>(params, x, y);
    case LAYOUT_YUY2: return convert_tile<LAYOUT_YUY2>(params, x, y);
    default: return convert_tile<LAYOUT_PACKED>(params, x, y);
    }
}
