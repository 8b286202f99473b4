// Makes the weights for a frame with transparent pixels. stitch/render/alpha.rs explains the method, and is
// with cpu/alpha.rs the reference.
#include "camera.cuh"
#include "layer.cuh"

#define SCAN_THREADS 256

// Mirrors `AlphaArgs` in mod.rs.
struct AlphaArgs {
    Source sources[MAX_CAMERAS];
    // The number of the last frame that had a transparent pixel.
    unsigned *last_transparent;
    const uint2 *usual_tiles;
    const Layer *usual_layers;
    const unsigned char *usual_weights;
    const uint2 *full_tiles;
    const Layer *full_layers, *full_spheres;
    const unsigned char *full_weights;
    const float *full_tables;
    const float2 *shifts;
    // The results, which take the place of the full mesh's own when it is drawn.
    uint2 *tiles;
    unsigned char *weights;
    unsigned frame, padding;
};

// Looks for a pixel that is less than opaque. The grid has a row of blocks for each camera, and a block takes
// two rows of pixels at a time. A fetch at the corner between four pixels gives their mean.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS) stitch_find_transparency(AlphaArgs args) {
    const Source &source = args.sources[blockIdx.y];
    if (!source.has_alpha) return;
    int width = (int)source.width, height = (int)source.height;
    float least = 1.0f;
    for (int y = 2 * blockIdx.x; y < height; y += 2 * gridDim.x) {
#pragma unroll 4
        for (int x = 2 * threadIdx.x; x < width; x += 2 * SCAN_THREADS) {
            least = fminf(least, fetch(source.texture[0], x + 1.0f, y + 1.0f).w);
        }
    }
    // One pixel of 254 lowers the mean by twice this.
    if (least < 1.0f - 0.125f / 255.0f) *args.last_transparent = args.frame;
}

// Where one of the thread's pixels lies in the weights that have this index.
__device__ __forceinline__ size_t weight_offset(unsigned index, int pixel) {
    return ((size_t)index * TILE + first_row() + pixel / 4) * TILE + first_column() + pixel % 4;
}

// Writes a layer's alpha where its weights will go.
__device__ __forceinline__ void store_alpha(const AlphaArgs &args, unsigned index) {
    const Layer *layer = args.full_layers + index;
    Header header = read_header(layer);
    const Source &source = args.sources[header.camera];
    float x[PIXELS], y[PIXELS];
    read_positions(layer, header.table, args.full_tables, x, y);
    shift_layer(args.shifts, layer, args.full_spheres, args.full_tables, x, y);
    uint2 taps = layer->taps;
    float4 steps = layer->steps;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float alpha = 1.0f;
#pragma unroll 1
        for (unsigned tap = 0; source.has_alpha && tap < taps.x * taps.y; tap++) {
            float right = tent_tap(tap % taps.x, taps.x).x, down = tent_tap(tap / taps.x, taps.y).x;
            alpha = fminf(alpha, least_around(source, x[pixel] + steps.x * right + steps.z * down,
                                              y[pixel] + steps.y * right + steps.w * down));
        }
        args.weights[weight_offset(index, pixel)] = (unsigned char)__float2uint_rn(alpha * 255.0f);
    }
}

// One layer at one pixel.
struct LayerPixel {
    unsigned usual, fill, alpha;

    __device__ __forceinline__ unsigned given_up() const { return usual * (255 - alpha); }
    __device__ __forceinline__ float opacity() const { return alpha / 255.0f; }
    __device__ __forceinline__ float kept() const { return usual * opacity(); }
    __device__ __forceinline__ float claim(unsigned by_all) const { return fill * opacity() * (by_all - given_up()); }
};

__device__ __forceinline__ LayerPixel layer_pixel(const AlphaArgs &args, uint2 usual_layers, unsigned index, int pixel) {
    size_t offset = weight_offset(index, pixel);
    LayerPixel layer = {0, args.full_weights[offset], args.weights[offset]};
#pragma unroll 1
    for (unsigned other = usual_layers.x; other < usual_layers.y; other++) {
        Header header = read_header(args.usual_layers + other);
        if (header.camera != args.full_layers[index].header.camera) continue;
        layer.usual = header.weights == NONE ? 255 : args.usual_weights[weight_offset(header.weights, pixel)];
    }
    return layer;
}

// Has the grid and the threads of the main pass. If the frame is opaque, it marks every tile to be left alone.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_weigh(AlphaArgs args) {
    int tile = blockIdx.y * gridDim.x + blockIdx.x;
    if (*args.last_transparent != args.frame) {
        if (threadIdx.x == 0) args.tiles[tile] = make_uint2(NONE, NONE);
        return;
    }
    uint2 layers = args.full_tiles[tile], usual_layers = args.usual_tiles[tile];
    if (threadIdx.x == 0) args.tiles[tile] = layers;
#pragma unroll 1
    for (unsigned index = layers.x; index < layers.y; index++) store_alpha(args, index);
#pragma unroll 1
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        unsigned given_up = 0, given = 0;
        float uncovered = 1.0f, kept = 0.0f, claims = 0.0f, sum = 0.5f;
#pragma unroll 1
        for (unsigned index = layers.x; index < layers.y; index++) {
            LayerPixel layer = layer_pixel(args, usual_layers, index, pixel);
            given_up += layer.given_up();
            kept += layer.kept();
            if (layer.fill > 0) uncovered *= 1.0f - layer.opacity();
        }
#pragma unroll 1
        for (unsigned index = layers.x; index < layers.y; index++) {
            claims += layer_pixel(args, usual_layers, index, pixel).claim(given_up);
        }
        float per_claim = fmaxf(255.0f * (1.0f - uncovered) - kept, 0.0f) / fmaxf(claims, 1e-6f);
#pragma unroll 1
        for (unsigned index = layers.x; index < layers.y; index++) {
            LayerPixel layer = layer_pixel(args, usual_layers, index, pixel);
            sum += layer.kept() + layer.claim(given_up) * per_claim;
            unsigned rounded = (unsigned)fminf(sum, 255.0f);
            args.weights[weight_offset(index, pixel)] = (unsigned char)(rounded - given);
            given = rounded;
        }
    }
}
