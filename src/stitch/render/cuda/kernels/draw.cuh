// Converts, warps and blends all cameras in one pass. The CPU reference is stitch/render/cpu/strip.rs.
#pragma once

#include "camera.cuh"
#include "layer.cuh"

enum Packing { PACKING_NV12, PACKING_I420, PACKING_P010, PACKING_RGBA, PACKING_BGRA };

// Mirrors `DrawArgs` in mod.rs.
struct DrawArgs {
    Source sources[MAX_CAMERAS];
    const uint2 *tiles;
    const Layer *layers, *spheres;
    const unsigned char *weights;
    const float *tables;
    const CameraColour *camera_colours;
    // Three rows for each camera, which give the output's components minus its black. Their input is R'G'B'
    // if there is photometry, and otherwise raw samples.
    const float4 *matrices;
    // Null unless blending is multiband.
    const float4 *corrections;
    // Null unless exposure is automatic.
    const float4 *log_gains;
    // Null without flow.
    const float2 *shifts;
    unsigned char *planes[3];
    unsigned pitches[3];
    int width, height, packing;
    float2 chroma_site;
    // From R'G'B' to the output's components minus its black, and back.
    Affine from_rgb, to_rgb;
    float black[3];
    int bicubic, has_photometry, padding;
};

// A thread's output. With SUBSAMPLED, the second and third components have one value per 2x2 block.
template <bool SUBSAMPLED>
struct Sums {
    static const int CHROMA = SUBSAMPLED ? 2 : PIXELS;
    float first[PIXELS], second[CHROMA], third[CHROMA];

    // The pixel whose weight a chroma value takes, and the chroma value that a pixel takes.
    static __device__ __forceinline__ int pixel_of(int chroma) { return SUBSAMPLED ? 2 * chroma : chroma; }
    static __device__ __forceinline__ int chroma_for(int pixel) { return SUBSAMPLED ? pixel % 4 / 2 : pixel; }

    __device__ __forceinline__ void add_first(int pixel, const float *matrix, float3 value, const float *weights) {
        first[pixel] = __fmaf_rn(apply_row(matrix, 0, value), weights[pixel], first[pixel]);
    }

    __device__ __forceinline__ void add_chroma(int index, const float *matrix, float3 value, const float *weights) {
        second[index] = __fmaf_rn(apply_row(matrix, 1, value), weights[pixel_of(index)], second[index]);
        third[index] = __fmaf_rn(apply_row(matrix, 2, value), weights[pixel_of(index)], third[index]);
    }
};

// Where a layer is read for each pixel and each 2x2 block.
template <bool SUBSAMPLED>
struct Sites {
    float x[PIXELS], y[PIXELS];
    float2 blocks[2];

    __device__ __forceinline__ float2 pixel(int index) const { return make_float2(x[index], y[index]); }
    __device__ __forceinline__ float2 chroma(int index) const { return SUBSAMPLED ? blocks[index % 2] : pixel(index); }

    __device__ __forceinline__ void place_blocks(float2 chroma_site, float longest_step) {
#pragma unroll
        for (int block = 0; block < 2; block++) {
            blocks[block] = make_float2(at_site(x, block, chroma_site, longest_step), at_site(y, block, chroma_site, longest_step));
        }
    }

    // Shifts all sites to another filter tap. A block's filter is twice as wide as a pixel's, so blocks move
    // twice as far.
    __device__ __forceinline__ void move(float right, float down) {
#pragma unroll
        for (int index = 0; index < PIXELS; index++) x[index] += right, y[index] += down;
#pragma unroll
        for (int block = 0; block < 2; block++) blocks[block].x += 2.0f * right, blocks[block].y += 2.0f * down;
    }
};

// Samples all three channels at every site. `read` takes a position, a pixel's index, and whether the site is
// that pixel (true) or its block's chroma sample (false).
template <bool SUBSAMPLED, typename Read>
__device__ __forceinline__ void add_in_full(Sums<SUBSAMPLED> &sums, const Sites<SUBSAMPLED> &sites, const float *matrix,
                                            const float *weights, Read read) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float3 value = read(sites.pixel(pixel), pixel, true);
        sums.add_first(pixel, matrix, value, weights);
        if (!SUBSAMPLED) sums.add_chroma(pixel, matrix, value, weights);
    }
#pragma unroll
    for (int block = 0; SUBSAMPLED && block < 2; block++) {
        sums.add_chroma(block, matrix, read(sites.chroma(block), 2 * block, false), weights);
    }
}

// Samples chroma only where the output has it. All fetches are issued before any is used, so their latencies
// overlap.
template <int LAYOUT, bool SUBSAMPLED>
__device__ __forceinline__ void fetch_planes(const Source &source, const Sites<SUBSAMPLED> &sites, float *luma,
                                             float2 *chroma) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        luma[pixel] = sample_luma<LAYOUT>(source, sites.x[pixel], sites.y[pixel]);
    }
#pragma unroll
    for (int index = 0; index < Sums<SUBSAMPLED>::CHROMA; index++) {
        chroma[index] = sample_chroma<LAYOUT>(source, sites.chroma(index).x, sites.chroma(index).y);
    }
}

// Bilinear sampling with no photometry.
struct BilinearSampler {
    template <bool SUBSAMPLED>
    static __device__ __forceinline__ void add(const DrawArgs &, const Layer *, const Source &source,
                                               Sums<SUBSAMPLED> &sums, const Sites<SUBSAMPLED> &sites,
                                               const float *matrix, const float *weights) {
        if (source.layout == LAYOUT_PACKED) {
            add_in_full(sums, sites, matrix, weights,
                        [&](float2 at, int, bool) { return sample<LAYOUT_PACKED>(source, at.x, at.y); });
            return;
        }
        float luma[PIXELS];
        float2 chroma[Sums<SUBSAMPLED>::CHROMA];
        if (source.layout == LAYOUT_UYVY) fetch_planes<LAYOUT_UYVY>(source, sites, luma, chroma);
        else if (source.layout == LAYOUT_YUY2) fetch_planes<LAYOUT_YUY2>(source, sites, luma, chroma);
        else if (source.layout == LAYOUT_PLANAR) fetch_planes<LAYOUT_PLANAR>(source, sites, luma, chroma);
        else fetch_planes<LAYOUT_SEMI_PLANAR>(source, sites, luma, chroma);
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            int index = sums.chroma_for(pixel);
            float3 value = make_float3(luma[pixel], chroma[index].x, chroma[index].y);
            sums.add_first(pixel, matrix, value, weights);
            if (pixel == sums.pixel_of(index)) sums.add_chroma(index, matrix, value, weights);
        }
    }
};

// Adds a layer's filtered colours, with the gains of automatic exposure if there are any.
template <bool SUBSAMPLED>
__device__ __forceinline__ void add_with_gains(const DrawArgs &draw, unsigned camera, const Sums<SUBSAMPLED> &colours,
                                               const float *weights, Sums<SUBSAMPLED> &sums) {
    float3 gain = draw.log_gains ? gain_of(__ldg(draw.log_gains + camera)) : make_float3(1.0f, 1.0f, 1.0f);
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        int index = sums.chroma_for(pixel);
        float3 value = make_float3(colours.first[pixel], colours.second[index], colours.third[index]);
        value = apply_gains(apply(draw.to_rgb.m, value), gain);
        sums.add_first(pixel, draw.from_rgb.m, value, weights);
        if (pixel == sums.pixel_of(index)) sums.add_chroma(index, draw.from_rgb.m, value, weights);
    }
}

__device__ __forceinline__ void read_matrix(const DrawArgs &draw, unsigned camera, float *matrix) {
#pragma unroll
    for (int row = 0; row < 3; row++) {
        float4 m = __ldg(draw.matrices + 3 * camera + row);
        matrix[4 * row] = m.x, matrix[4 * row + 1] = m.y, matrix[4 * row + 2] = m.z, matrix[4 * row + 3] = m.w;
    }
}

// Moves `sites` to each tap of the anti-aliasing filter, and calls `visit` with the tap's weight. `read_steps`
// gives the source offset of one output pixel to the right, then of one down.
template <bool SUBSAMPLED, typename Steps, typename Visit>
__device__ __forceinline__ void each_tap(Sites<SUBSAMPLED> &sites, uint2 taps, Steps read_steps, Visit visit) {
    float2 last = make_float2(0.0f, 0.0f);
    unsigned column = 0, row = 0;
#pragma unroll 1
    do {
        float share = 1.0f;
        if (taps.x * taps.y > 1) {
            float2 right = tent_tap(column, taps.x), down = tent_tap(row, taps.y);
            float4 steps = read_steps();
            float2 by = make_float2(right.x - last.x, down.x - last.y);
            sites.move(steps.x * by.x + steps.z * by.y, steps.y * by.x + steps.w * by.y);
            last = make_float2(right.x, down.x);
            share = right.y * down.y;
        }
        visit(share);
        if (++column == taps.x) column = 0, row++;
    } while (row < taps.y);
}

// Gains are not linear, so with GAINS a layer's taps are summed on their own before they are weighted.
template <typename Sampler, bool SUBSAMPLED, bool GAINS, bool SHIFTS>
__device__ __forceinline__ void add_layer(const DrawArgs &draw, const Layer *layer, Sums<SUBSAMPLED> &sums) {
    Header header = read_header(layer);
    uint2 taps = __ldg(&layer->taps), packed = read_weights(draw.weights, header.weights);
    float matrix[12];
    read_matrix(draw, header.camera, matrix);
    Sites<SUBSAMPLED> sites;
    read_positions(layer, header.table, draw.tables, sites.x, sites.y);
    if (!warp_has_weight(packed)) return;
    if (SHIFTS) shift_layer(draw.shifts, layer, draw.spheres, draw.tables, sites.x, sites.y);
    sites.place_blocks(draw.chroma_site, header.longest_step);
    Sums<SUBSAMPLED> colours = {};
    float weights[PIXELS];
    each_tap(sites, taps, [&] { return __ldg(&layer->steps); }, [&](float share) {
        unpack_weights(GAINS ? make_uint2(~0u, ~0u) : packed, share, weights);
        Sampler::add(draw, layer, draw.sources[header.camera], GAINS ? colours : sums, sites, matrix, weights);
    });
    if (!GAINS) return;
    unpack_weights(packed, 1.0f, weights);
    add_with_gains(draw, header.camera, colours, weights, sums);
}

// Adds one camera's coarse bands of a multiband blend, for pixels at these places on the sphere.
template <bool SUBSAMPLED>
__device__ __forceinline__ void add_correction(const DrawArgs &draw, unsigned camera, const float *x, const float *y,
                                               const float *weights, Sums<SUBSAMPLED> &sums) {
    const float4 *texels = draw.corrections + camera * SPHERE_TEXELS;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        int index = sums.chroma_for(pixel);
        float3 value = xyz(interpolate(texels, sphere_neighbours(0, x[pixel], y[pixel])));
        sums.add_first(pixel, draw.from_rgb.m, value, weights);
        if (pixel == sums.pixel_of(index)) sums.add_chroma(index, draw.from_rgb.m, value, weights);
    }
}

template <bool SUBSAMPLED>
__device__ __forceinline__ void add_corrections(const DrawArgs &draw, int tile, uint2 layers, Sums<SUBSAMPLED> &sums) {
    const Layer *sphere = draw.spheres + tile;
    float x[PIXELS], y[PIXELS];
    read_positions(sphere, read_header(sphere).table, draw.tables, x, y);
#pragma unroll 1
    for (const Layer *layer = draw.layers + layers.x; layer < draw.layers + layers.y; layer++) {
        Header header = read_header(layer);
        float weights[PIXELS];
        unpack_weights(read_weights(draw.weights, header.weights), 1.0f, weights);
        add_correction(draw, header.camera, x, y, weights, sums);
    }
}

// Stores a word's first `count` bytes, or all of it.
template <typename Word>
__device__ __forceinline__ void store_bytes(unsigned char *to, Word word, int count) {
    if (count >= (int)sizeof(Word)) {
        *(Word *)to = word;
        return;
    }
#pragma unroll 1
    for (int byte = 0; byte < count; byte++) to[byte] = (unsigned char)(word >> 8 * byte);
}

__device__ __forceinline__ unsigned char *row_of(const DrawArgs &draw, int plane, int row) {
    return draw.planes[plane] + (size_t)row * draw.pitches[plane];
}

// Four 10-bit codes, each in the high bits of two bytes.
__device__ __forceinline__ unsigned long long pack10x4(float a, float b, float c, float d) {
    auto pair = [](float low, float high) { return quantise(low, 1023.0f) << 6 | quantise(high, 1023.0f) << 22; };
    return (unsigned long long)pair(c, d) << 32 | pair(a, b);
}

__device__ __forceinline__ void store(const DrawArgs &draw, int x, int y, const Sums<true> &sums) {
    const float *luma = sums.first, *u = sums.second, *v = sums.third;
    int pixels = draw.width - x, blocks = (pixels + 1) / 2;
    if (draw.packing == PACKING_P010) {
        store_bytes(row_of(draw, 0, y) + 2 * x, pack10x4(luma[0], luma[1], luma[2], luma[3]), 2 * pixels);
        if (y + 1 < draw.height)
            store_bytes(row_of(draw, 0, y + 1) + 2 * x, pack10x4(luma[4], luma[5], luma[6], luma[7]), 2 * pixels);
        store_bytes(row_of(draw, 1, y / 2) + 2 * x, pack10x4(u[0], v[0], u[1], v[1]), 4 * blocks);
        return;
    }
    store_bytes(row_of(draw, 0, y) + x, pack8x4(luma[0], luma[1], luma[2], luma[3]), pixels);
    if (y + 1 < draw.height)
        store_bytes(row_of(draw, 0, y + 1) + x, pack8x4(luma[4], luma[5], luma[6], luma[7]), pixels);
    if (draw.packing == PACKING_NV12) {
        store_bytes(row_of(draw, 1, y / 2) + x, pack8x4(u[0], v[0], u[1], v[1]), 2 * blocks);
    } else {
        store_bytes(row_of(draw, 1, y / 2) + x / 2, (unsigned short)pack8x2(u[0], u[1]), blocks);
        store_bytes(row_of(draw, 2, y / 2) + x / 2, (unsigned short)pack8x2(v[0], v[1]), blocks);
    }
}

__device__ __forceinline__ void store(const DrawArgs &draw, int x, int y, const Sums<false> &sums) {
    unsigned order = draw.packing == PACKING_BGRA ? 0x3012 : 0x3210;
#pragma unroll
    for (int row = 0; row < 2; row++) {
        if (y + row >= draw.height) return;
        unsigned words[4], *to = (unsigned *)row_of(draw, 0, y + row) + x;
#pragma unroll
        for (int column = 0; column < 4; column++) {
            int pixel = 4 * row + column;
            words[column] =
                __byte_perm(pack8x4(sums.first[pixel], sums.second[pixel], sums.third[pixel], 1.0f), 0, order);
        }
        if (x + 4 <= draw.width) {
            *(uint4 *)to = make_uint4(words[0], words[1], words[2], words[3]);
            continue;
        }
#pragma unroll
        for (int column = 0; column < 3; column++) {
            if (x + column < draw.width) to[column] = words[column];
        }
    }
}

template <typename Sampler, bool SUBSAMPLED, bool GAINS, bool SHIFTS>
__device__ __forceinline__ void draw_tile(const DrawArgs &draw) {
    int tile = blockIdx.y * gridDim.x + blockIdx.x;
    uint2 layers = __ldg(draw.tiles + tile);
    // `stitch_weigh` marks a tile that is to stay as it is.
    if (layers.x == NONE) return;
    Sums<SUBSAMPLED> sums;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        sums.first[pixel] = draw.black[0];
        sums.second[sums.chroma_for(pixel)] = draw.black[1];
        sums.third[sums.chroma_for(pixel)] = draw.black[2];
    }
#pragma unroll 1
    for (unsigned layer = layers.x; layer < layers.y; layer++) {
        add_layer<Sampler, SUBSAMPLED, GAINS, SHIFTS>(draw, draw.layers + layer, sums);
    }
    if (draw.corrections) add_corrections(draw, tile, layers, sums);
    int x = blockIdx.x * TILE + first_column(), y = blockIdx.y * TILE + first_row();
    if (x < draw.width && y < draw.height) store(draw, x, y, sums);
}
