// The stitcher's main pass with bicubic sampling or a calibration's photometry. It is a separate module so
// that the driver compiles it only when one of those is used.
#include "general.cuh"

struct GeneralSampler {
    template <bool SUBSAMPLED>
    static __device__ __forceinline__ void add(const DrawArgs &draw, const Layer *layer, const Source &,
                                               Sums<SUBSAMPLED> &sums, const Sites<SUBSAMPLED> &sites,
                                               const float *matrix, const float *weights) {
        float vignetting_gain[PIXELS];
        Header header = read_header(layer);
        if (header.table == NONE) read_patch(layer, FIELD_VIGNETTING_GAIN, vignetting_gain);
        else read_table(draw.tables, header.table + FIELD_VIGNETTING_GAIN, vignetting_gain);
        add_general(draw, header.camera, layer->taps, vignetting_gain, sums, sites, matrix, weights);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) stitch_general_yuv(DrawArgs draw) {
    draw_tile<GeneralSampler, true, true, true>(draw);
}

extern "C" __global__ void __launch_bounds__(THREADS) stitch_general_rgb(DrawArgs draw) {
    draw_tile<GeneralSampler, false, true, true>(draw);
}
