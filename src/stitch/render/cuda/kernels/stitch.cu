// The stitcher's main pass for the usual case: bilinear sampling with no photometry.
#include "draw.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 8) stitch_yuv(DrawArgs draw) {
    draw_tile<BilinearSampler, true>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_rgb(DrawArgs draw) {
    draw_tile<BilinearSampler, false>(draw);
}
