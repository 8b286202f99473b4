// The common 8-bit conversions at one size: one thread for 4x2 pixels, with wide stores.
#pragma once
#include "params.cuh"

enum TileStore { TILE_PACKED = 0, TILE_PLANAR_444 = 1, TILE_PLANAR_420 = 2, TILE_SEMI_PLANAR_420 = 3 };

template <class T>
__device__ __forceinline__ void store(const Channel &channel, int x, int y, T value) {
    *reinterpret_cast<T *>(channel.data + (long long)y * channel.pitch + x * channel.step) = value;
}

__device__ __forceinline__ void store_plane_row(const ConvertParams &params, int c, int x, int y, const float4 *pixel) {
    auto at = [&](int n) { return apply_row(params.matrix.m, c, colour_of(pixel[n])); };
    store(params.channel[c], x, y, pack8x4(at(0), at(1), at(2), at(3)));
}

__device__ __forceinline__ void store_packed_row(const ConvertParams &params, int x, int y, const float4 *pixel) {
    auto at = [&](int n) {
        float3 colour = apply(params.matrix.m, colour_of(pixel[n]));
        return pack8x4(colour.x, colour.y, colour.z, params.source.has_alpha ? pixel[n].w : 1.0f);
    };
    store(params.channel[0], x, y, make_uint4(at(0), at(1), at(2), at(3)));
}

// One byte of a word, scaled to 0..1. Placing it in the mantissa of 2^23 avoids an integer-to-float conversion.
__device__ __forceinline__ float byte_of(unsigned word, int index) {
    return (__uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + index)) - 8388608.0f) * (1.0f / 255.0f);
}

__device__ __forceinline__ float4 pixel_of(unsigned word) {
    return make_float4(byte_of(word, 0), byte_of(word, 1), byte_of(word, 2), byte_of(word, 3));
}

// Nothing in the first plane needs filtering, and one wide load is far cheaper than four fetches.
template <int LAYOUT>
__device__ __forceinline__ void read_row(const ConvertParams &params, int x, int y, float4 *pixel) {
    const Source &s = params.source;
    if (LAYOUT == LAYOUT_PACKED) {
        uint4 words = load<uint4>(params.plane[0], 4 * x, y);
        pixel[0] = pixel_of(words.x), pixel[1] = pixel_of(words.y);
        pixel[2] = pixel_of(words.z), pixel[3] = pixel_of(words.w);
        return;
    }
    uint2 words = make_uint2(0, 0);
    if (LAYOUT <= LAYOUT_SEMI_PLANAR && params.source_is_8_bit) words.x = load<unsigned>(params.plane[0], x, y);
    else words = load<uint2>(params.plane[0], 2 * x, y);
#pragma unroll
    for (int n = 0; n < 4; n++) {
        float2 chroma = make_float2(0.0f, 0.0f);
        if (params.grid[0].reads_chroma) chroma = sample_chroma<LAYOUT>(s, x + 0.5f + n, y + 0.5f);
        pixel[n] = make_float4(0.0f, chroma.x, chroma.y, 1.0f);
    }
#pragma unroll
    for (int n = 0; n < 4; n++) {
        unsigned pair = (n < 2 ? words.x : words.y) >> 16 * (n % 2);
        if (LAYOUT > LAYOUT_SEMI_PLANAR) pixel[n].x = byte_of(pair, LAYOUT == LAYOUT_UYVY);
        else pixel[n].x = params.source_is_8_bit ? byte_of(words.x, n) : (pair & 0xffff) * (1.0f / 65535.0f);
    }
}

__device__ __forceinline__ void store_row(const ConvertParams &params, int x, int y, const float4 *pixel) {
    if (params.tile_store == TILE_PACKED) return store_packed_row(params, x, y, pixel);
    store_plane_row(params, 0, x, y, pixel);
    if (params.tile_store == TILE_PLANAR_444) {
        store_plane_row(params, 1, x, y, pixel);
        store_plane_row(params, 2, x, y, pixel);
    }
}

// The source's colour for the 4:2:0 chroma sample of the 2x2 pixels at x, y. For centred chroma, one fetch
// between the four pixels averages them. For co-sited chroma, two fetches half a pixel to either side weigh
// three columns 1:2:1.
template <int LAYOUT>
__device__ __forceinline__ float4 chroma_site(const ConvertParams &params, int x, int y) {
    float across = x + params.grid[1].luma[0].origin, down = y + params.grid[1].luma[1].origin;
    float4 v = sample_with_alpha<LAYOUT>(params.source, across - params.chroma_spread, down);
    if (params.chroma_spread == 0.0f) return v;
    return mix(v, sample_with_alpha<LAYOUT>(params.source, across + params.chroma_spread, down), 0.5f);
}

// The same for both sites of a tile of a packed source, from the pixels that are loaded already.
__device__ __forceinline__ void packed_chroma_sites(const ConvertParams &params, int x, int y, float4 (*pixel)[4], float4 *site) {
    auto column = [&](int n) { return mix(pixel[0][n], pixel[1][n], 0.5f); };
    site[0] = mix(column(0), column(1), 0.5f);
    site[1] = mix(column(2), column(3), 0.5f);
    if (params.chroma_spread == 0.0f) return;
    site[0] = mix(site[0], fetch(params.source.texture[0], x, y + 1.0f), 0.5f);
    site[1] = mix(site[1], mix(column(1), column(2), 0.5f), 0.5f);
}

template <int LAYOUT>
__device__ __forceinline__ void convert_tile(const ConvertParams &params, int x, int y) {
    float4 pixel[2][4], site[2];
    read_row<LAYOUT>(params, x, y, pixel[0]);
    read_row<LAYOUT>(params, x, y + 1, pixel[1]);
    store_row(params, x, y, pixel[0]);
    store_row(params, x, y + 1, pixel[1]);
    if (params.tile_store < TILE_PLANAR_420) return;
    if (LAYOUT == LAYOUT_PACKED) packed_chroma_sites(params, x, y, pixel, site);
    else site[0] = chroma_site<LAYOUT>(params, x, y), site[1] = chroma_site<LAYOUT>(params, x + 2, y);
    float3 a = apply(params.matrix.m, colour_of(site[0])), b = apply(params.matrix.m, colour_of(site[1]));
    if (params.tile_store == TILE_SEMI_PLANAR_420) return store(params.channel[1], x / 2, y / 2, pack8x4(a.y, a.z, b.y, b.z));
    store<unsigned short>(params.channel[1], x / 2, y / 2, pack8x2(a.y, b.y));
    store<unsigned short>(params.channel[2], x / 2, y / 2, pack8x2(a.z, b.z));
}
