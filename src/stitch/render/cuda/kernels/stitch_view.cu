// The stitcher's main pass for a view or seams that move, with bilinear sampling and no photometry.
#include "view.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_yuv(DrawArgs draw, ViewArgs args) {
    draw_view<true, false>(draw, args);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_rgb(DrawArgs draw, ViewArgs args) {
    draw_view<false, false>(draw, args);
}
