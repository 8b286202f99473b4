// The stitcher's main pass for the usual case: bilinear sampling with no photometry or gains.
#include "draw.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 8) stitch_yuv(DrawArgs draw) {
    draw_tile<BilinearSampler, true, false, false>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_rgb(DrawArgs draw) {
    draw_tile<BilinearSampler, false, false, false>(draw);
}

// The same with the shifts of the flow, which need more registers.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_shifted_yuv(DrawArgs draw) {
    draw_tile<BilinearSampler, true, false, true>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_shifted_rgb(DrawArgs draw) {
    draw_tile<BilinearSampler, false, false, true>(draw);
}
