// What CABAC's kernels hand to each other. Slices are coded independently, each in memory of its own.
#pragma once

#include "codec/encode/kernels/warp.cuh"

const int CONTEXTS = 460;
// Bins are sorted by context in tiles, and go through the arithmetic coder in chunks.
const int TILE = 4096;
const int CHUNK = 128;

// A step is a bin as the arithmetic coder needs it. Below BYPASS it is twice pStateIdx, plus one for the least
// probable symbol. A terminating bin behaves as pStateIdx 63 does.
enum {
    TERMINATE = 126,
    // A terminating bin of 1. It ends the code word, and only the 384 samples of I_PCM or nothing may follow.
    FLUSH = 127,
    // Plus the bin's value.
    BYPASS = 128,
    // Fills the last chunk.
    PADDING = 130,
    // Plus the value of an I_PCM sample.
    SAMPLE = 256,
};

// A bin is twice its ctxIdx plus its value. One without a context is NO_CONTEXT plus its step.
const u32 NO_CONTEXT = 1024;

// Mirrors `Summary` in cabac.rs.
struct Summary {
    // Includes `samples`. If this or `bytes` exceeds its capacity, the slice is not written.
    u32 bins;
    u32 samples;
    u32 bytes;
    // How many words of `values` the contexts have taken.
    u32 value_words;
    // How many bins each context has, and how many of them are 1.
    u32 totals[CONTEXTS];
    u32 ones[CONTEXTS];
};

const int SUMMARY_WORDS = sizeof(Summary) / 4;

// Mirrors `Buffers` in cabac.rs, which also states the size of each array.
struct CabacBuffers {
    // How many bins each macroblock and each row has. The rows are zero between pictures.
    u32 *macroblock_bins;
    u32 *row_bins;

    // These belong to the first slice. Those of the next lie `slice_stride` bytes further.
    Summary *summary;
    // In the order of the bitstream. Sorting adds, in the high half, how many earlier bins of the tile have the
    // same context. Once a chunk's steps are known, its bins make room for its `range_table`.
    u32 *bins;
    // One bit for the value of each bin, sorted by context within each tile.
    u32 *tile_values;
    // By context and tile. First the place in the tile's values (high half) and their number (low half), and
    // later the place in `values`.
    u32 *tile_contexts;
    // One bit for the value of each bin, sorted by context, and the state before every fourth.
    u32 *values;
    u8 *states;
    u16 *steps;
    // For each chunk: its last anchor, four `Passage`s, and the range and bit position at its start.
    u8 *anchors;
    u32 *passages;
    uint2 *starts;
    // The code word in digits of 16 bits, whose carries are not yet passed on.
    u32 *digits;

    // In host memory: for each slice its summary and `byte_capacity` bytes.
    u32 *output;
    size_t slice_stride;
    // For each slice. They are multiples of TILE and of 16.
    u32 bin_capacity;
    u32 byte_capacity;

    template <class T> __device__ T *of(int slice, T *array) const { return (T *)((u8 *)array + slice * slice_stride); }

    // The slice's number of bins, or zero if they do not fit.
    __device__ u32 bin_count(int slice) const {
        u32 count = of(slice, summary)->bins;
        return count <= bin_capacity ? count : 0;
    }
    __device__ u32 chunk_count(int slice) const { return (bin_count(slice) + CHUNK - 1) / CHUNK; }
    __device__ u32 *tiles_of_context(int slice, u32 context) const {
        return of(slice, tile_contexts) + context * (bin_capacity / TILE);
    }
    __device__ u16 *range_table(int slice, u32 chunk) const { return (u16 *)(of(slice, bins) + chunk * CHUNK); }
};
