// The stitcher's main pass with bilinear sampling and automatic exposure. It is a separate module so that the
// driver compiles it only when it is used.
#include "draw.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) stitch_gains_yuv(DrawArgs draw) {
    draw_tile<BilinearSampler, true, true, true>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_gains_rgb(DrawArgs draw) {
    draw_tile<BilinearSampler, false, true, true>(draw);
}
