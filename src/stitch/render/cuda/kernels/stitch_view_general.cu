// The same pass as in stitch_view.cu, with bicubic sampling or a calibration's photometry. It is a separate module so
// that the driver compiles it only when one of those is used.
#include "view.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_general_yuv(DrawArgs draw, ViewArgs args) {
    draw_view<true, true>(draw, args);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_general_rgb(DrawArgs draw, ViewArgs args) {
    draw_view<false, true>(draw, args);
}
