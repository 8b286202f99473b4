// Finds the probability state of every bin. A state depends only on the earlier bins of its context, so the bins
// are sorted by context, and each context is followed on its own.
#pragma once

#include "cabac_buffers.cuh"
#include "cabac_tables.cuh"
#include "syntax.cuh"

const int SORT_WARPS = 8;
const int SORT_THREADS = 32 * SORT_WARPS;
const int WARP_BINS = TILE / SORT_WARPS;

// One bit for each lane whose bin has the same context as this lane's.
DEVICE u32 same_context(u32 bin) {
    u32 lanes = WARP;
    UNROLL for (u32 bit = 2; bit <= NO_CONTEXT; bit *= 2) {
        u32 set = __ballot_sync(WARP, bin & bit);
        lanes &= bin & bit ? set : ~set;
    }
    return lanes;
}

// One block sorts the values of a tile by context, keeping their order.
extern "C" __global__ void __launch_bounds__(SORT_THREADS) h264_sort_bins(CabacBuffers buffers) {
    __shared__ u32 bins[TILE], values[TILE / 32], taken;
    __shared__ u16 counts[SORT_WARPS][CONTEXTS], places[CONTEXTS];
    int slice = blockIdx.y, tile = blockIdx.x, thread = threadIdx.x, warp = thread / 32, lane = lane_index();
    int count = min(int(buffers.bin_count(slice)) - tile * TILE, TILE);
    if (count <= 0) return;
    u32 *tile_bins = buffers.of(slice, buffers.bins) + tile * TILE;
    UNROLL for (int round = 0; round < TILE / SORT_THREADS; round++) {
        int index = round * SORT_THREADS + thread;
        bins[index] = index < count ? __ldg(tile_bins + index) : NO_CONTEXT;
    }
    ROLLED for (int context = lane; context < CONTEXTS; context += 32) counts[warp][context] = 0;
    if (thread < TILE / 32) values[thread] = 0;
    if (thread == 0) taken = 0;
    __syncthreads();

    ROLLED for (int first = warp * WARP_BINS; first < min((warp + 1) * WARP_BINS, count); first += 32) {
        u32 bin = bins[first + lane], same = same_context(bin), rank = 0;
        if (bin < NO_CONTEXT) rank = counts[warp][bin >> 1] + __popc(same & (1u << lane) - 1);
        __syncwarp();
        if (bin < NO_CONTEXT && same >> lane == 1) counts[warp][bin >> 1] = rank + 1;
        bins[first + lane] = rank << 16 | bin;
        __syncwarp();
    }
    __syncthreads();

    ROLLED for (int context = thread; context < CONTEXTS; context += SORT_THREADS) {
        u32 total = 0;
        UNROLL for (int other = 0; other < SORT_WARPS; other++) {
            u32 own = counts[other][context];
            counts[other][context] = total;
            total += own;
        }
        u32 place = total ? atomicAdd(&taken, total) : 0;
        places[context] = place;
        buffers.tiles_of_context(slice, context)[tile] = place << 16 | total;
        if (total) atomicAdd(&buffers.of(slice, buffers.summary)->totals[context], total);
    }
    __syncthreads();

    ROLLED for (int index = thread; index < count; index += SORT_THREADS) {
        u32 bin = bins[index] & 0xffff;
        if (bin >= NO_CONTEXT) continue;
        u32 rank = (bins[index] >> 16) + counts[index / WARP_BINS][bin >> 1], place = places[bin >> 1] + rank;
        tile_bins[index] = rank << 16 | bin;
        if (bin & 1) atomicOr(values + place / 32, 1u << place % 32);
    }
    __syncthreads();
    if (thread < TILE / 32) buffers.of(slice, buffers.tile_values)[tile * (TILE / 32) + thread] = values[thread];
}

const int STATES_THREADS = 256;

// Copies `count` bits into zeroed words that other threads write too. Returns how many are set.
DEVICE u32 copy_bits(const u32 *from, u32 source, u32 *to, u32 target, int count) {
    u32 ones = 0;
    ROLLED for (; count > 0; count -= 32, source += 32, target += 32) {
        u32 bits = __funnelshift_r(__ldg(from + source / 32), __ldg(from + source / 32 + 1), source);
        if (count < 32) bits &= (1u << count) - 1;
        u32 low = bits << target % 32, high = bits >> 1 >> 31 - target % 32;
        if (low) atomicOr(to + target / 32, low);
        if (high) atomicOr(to + target / 32 + 1, high);
        ones += __popc(bits);
    }
    return ones;
}

// Joins a context's values from all tiles, at `first_word` of `values`. The whole block must call it.
DEVICE void gather_values(const CabacBuffers &buffers, int slice, int context, u32 first_word, u32 words) {
    __shared__ u32 warp_totals[STATES_THREADS / 32];
    u32 *values = buffers.of(slice, buffers.values), *tiles = buffers.tiles_of_context(slice, context);
    ROLLED for (u32 word = threadIdx.x; word < words; word += blockDim.x) values[first_word + word] = 0;
    u32 tile_count = (buffers.bin_count(slice) + TILE - 1) / TILE, share = (tile_count + blockDim.x - 1) / blockDim.x;
    u32 from = threadIdx.x * share, to = min(from + share, tile_count), own = 0, ones = 0;
    ROLLED for (u32 tile = from; tile < to; tile++) own += tiles[tile] & 0xffff;
    u32 end = tile_count > 1 ? prefix_sum(own) : own;
    if (lane_index() == 31) warp_totals[threadIdx.x / 32] = end;
    __syncthreads();
    u32 place = 32 * first_word + end - own;
    ROLLED for (u32 warp = 0; warp < threadIdx.x / 32; warp++) place += warp_totals[warp];
    ROLLED for (u32 tile = from; tile < to; tile++) {
        u32 entry = tiles[tile];
        tiles[tile] = place;
        ones += copy_bits(buffers.of(slice, buffers.tile_values), tile * TILE + (entry >> 16), values, place,
                          entry & 0xffff);
        place += entry & 0xffff;
    }
    if (ones) atomicAdd(&buffers.of(slice, buffers.summary)->ones[context], ones);
    __syncthreads();
}

// The state after the 32 bins of `word`. `before` gets the state before every fourth.
DEVICE u32 follow(const Transitions<4> &table, u32 state, u32 word, uint2 &before) {
    before = make_uint2(0, 0);
    UNROLL for (int group = 0; group < 8; group++) {
        (group < 4 ? before.x : before.y) |= state << 8 * (group & 3);
        state = table.after[word >> 4 * group & 15][state];
    }
    return state;
}

struct InitialStates {
    u8 of[CONTEXTS];
};

// One block follows one context, and each thread a stretch of its bins.
//
// Put the states in order of how probable they make a 1. No bin changes that order, so if a stretch takes the two
// extreme states to the same end, it takes every state there. Most stretches of a few hundred bins do. Only those
// that do not must wait for the one before.
extern "C" __global__ void __launch_bounds__(STATES_THREADS)
    h264_follow_states(CabacBuffers buffers, InitialStates initial) {
    const u32 SHORTEST_STRETCH_WORDS = 8, UNKNOWN = 255;
    __shared__ Transitions<4> table;
    __shared__ u32 first_word;
    __shared__ u8 ends[STATES_THREADS];
    u32 slice = blockIdx.y, context = blockIdx.x, thread = threadIdx.x;
    Summary &summary = *buffers.of(slice, buffers.summary);
    u32 words = (summary.totals[context] + 31) / 32;
    if (!words) return;
    if (thread == 0) first_word = atomicAdd(&summary.value_words, words);
    ROLLED for (u32 index = thread; index < sizeof table / 16; index += blockDim.x)
        ((uint4 *)&table)[index] = ((const uint4 *)&FOUR_BINS)[index];
    __syncthreads();
    gather_values(buffers, slice, context, first_word, words);

    const u32 *values = buffers.of(slice, buffers.values) + first_word;
    uint2 *states = (uint2 *)buffers.of(slice, buffers.states) + first_word, before;
    u32 share = max((words + blockDim.x - 1) / blockDim.x, SHORTEST_STRETCH_WORDS), from = thread * share;
    // No stretch needs the end of the last.
    u32 low = 124, high = 125;
    if (from + share < words) {
        ROLLED for (u32 word = from; word < from + share; word++) {
            low = follow(table, low, values[word], before);
            high = follow(table, high, values[word], before);
        }
    }
    ends[thread] = low == high ? low : UNKNOWN;
    __syncthreads();

    u32 state = thread ? ends[thread - 1] : initial.of[context];
    if (state == UNKNOWN) return;
    u32 last = thread;
    ROLLED while ((last + 1) * share < words && ends[last] == UNKNOWN) last++;
    u32 end = min((last + 1) * share, words), next = values[min(from, end - 1)];
    ROLLED for (u32 word = from; word < end; word++) {
        u32 current = next;
        next = values[min(word + 1, end - 1)];
        state = follow(table, state, current, before);
        states[word] = before;
    }
}

// The step of a sorted bin of `tile`.
DEVICE u32 step_of(const CabacBuffers &buffers, int slice, u32 tile, u32 sorted) {
    u32 bin = sorted & 0xffff;
    // A bin without a context reads the first place, so that the loads of several bins can overlap.
    bool known = bin >= NO_CONTEXT;
    u32 first = __ldg(buffers.tiles_of_context(slice, known ? 0 : bin >> 1) + tile);
    u32 place = known ? 0 : first + (sorted >> 16);
    u32 values = __ldg(buffers.of(slice, buffers.values) + place / 32) >> (place & 28);
    u32 state = __ldg(buffers.of(slice, buffers.states) + place / 4);
    UNROLL for (u32 earlier = 0; earlier < 3; earlier++)
        if (earlier < place % 4) state = ONE_BIN.after[values >> earlier & 1][state];
    return known ? bin - NO_CONTEXT : state ^ bin & 1;
}
