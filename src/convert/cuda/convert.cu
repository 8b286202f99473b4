// Crops, scales, turns and converts a frame in one pass. `convert/job.rs` chooses the kernel.
#include "samples.cuh"
#include "shrink.cuh"
#include "tiles.cuh"

extern "C" __global__ void __launch_bounds__(256) convert_samples(const Job job) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    // Two calls, because indexing an argument at run time would copy it to local memory.
    if (y < job.chroma_first_row) convert_sample(job, job.grid[0], x, y);
    else convert_sample(job, job.grid[1], x, y - job.chroma_first_row);
}

extern "C" __global__ void __launch_bounds__(PATCH_THREADS) convert_shrinking(const Job job) {
    __shared__ Bands bands;
    int x = blockIdx.x * PATCH_WIDTH, y = blockIdx.y * PATCH_HEIGHT;
    if (y < job.chroma_first_row) shrink_patch(job, job.grid[0], bands, x, y);
    else shrink_patch(job, job.grid[1], bands, x, y - job.chroma_first_row);
}

extern "C" __global__ void __launch_bounds__(256) convert_tiles(const Job job) {
    int x = 4 * (blockIdx.x * blockDim.x + threadIdx.x), y = 2 * (blockIdx.y * blockDim.y + threadIdx.y);
    if (x >= job.grid[0].width || y >= job.grid[0].height) return;
    switch (job.source.layout) {
    case LAYOUT_PLANAR: return convert_tile<LAYOUT_PLANAR>(job, x, y);
    case LAYOUT_SEMI_PLANAR: return convert_tile<LAYOUT_SEMI_PLANAR>(job, x, y);
    case LAYOUT_UYVY: return convert_tile<LAYOUT_UYVY>(job, x, y);
    case LAYOUT_YUY2: return convert_tile<LAYOUT_YUY2>(job, x, y);
    default: return convert_tile<LAYOUT_PACKED>(job, x, y);
    }
}
