// The stitcher's pass for bilinear sampling with no tone.
#include "draw.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 8) stitch_yuv(Draw draw) {
    draw_tile<Plain, true>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_rgb(Draw draw) {
    draw_tile<Plain, false>(draw);
}
