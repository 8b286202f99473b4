// What deblocking needs to know of a macroblock.
#pragma once

#include "codec/encode/kernels/warp.cuh"

enum Direction { ALONG_ROW, ALONG_COLUMN };

struct __align__(4) Edges {
    // By direction and line of 4x4 blocks, a nibble with the strength (8.7.2.1) of each of the four edges crossed.
    u16 strengths[2][4];
    // Of luma and of chroma.
    u8 qps[2];
};

static_assert(sizeof(Edges) == 20, "arguments.rs states this size");
