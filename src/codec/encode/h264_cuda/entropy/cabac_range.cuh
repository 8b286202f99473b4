// The arithmetic coder (9.3.4), for all chunks of a slice at once.
//
// The range after a least probable symbol depends on only two bits of the range before it, qCodIRangeIdx. Call
// such a bin, or an I_PCM sample, an anchor, and those two bits its case. Each chunk is run for the four cases of
// the last anchor before it, and a scan then finds which is true. The code word is a sum of offsets at known bit
// positions, so each chunk adds its own, and the carries are passed on at the end.
#pragma once

#include "cabac_states.cuh"

const u32 FIRST_RANGE = 510;
const u32 NO_ANCHOR = 255;
const int STEP_WARPS = 4;

DEVICE bool is_anchor(u32 step) { return step < BYPASS ? step & 1 : step >= SAMPLE; }
DEVICE u32 case_of(u32 range) { return range >> 6 & 3; }

// A step's row of RANGE_LPS. It is zero where the step leaves the range alone.
DEVICE u32 lps_row(u32 step) { return step < BYPASS ? ((const u32 *)RANGE_LPS)[step >> 1] : 0; }
DEVICE u32 lps_range(u32 row, u32 range) { return __byte_perm(0, row, range >> 6); }

// A chunk without an anchor gets a table. For each range from 256, it has the range at the end, less 256, in the
// low byte and the number of bits in the high byte.
DEVICE void tabulate(const u32 *rows, u32 bypass_bins, u16 *table) {
    u32 ranges[8], bits[8];
    UNROLL for (int i = 0; i < 8; i++) ranges[i] = 256 + 32 * i + lane_index(), bits[i] = bypass_bins;
    ROLLED for (int index = 0; index < CHUNK; index++) {
        u32 row = rows[index];
        if (!row) continue;
        UNROLL for (int i = 0; i < 8; i++) {
            ranges[i] -= lps_range(row, ranges[i]);
            if (ranges[i] < 256) ranges[i] *= 2, bits[i]++;
        }
    }
    UNROLL for (int i = 0; i < 8; i++) table[32 * i + lane_index()] = bits[i] << 8 | ranges[i] - 256;
}

// One warp turns the bins of a chunk into steps, and finds its last anchor or makes its table.
extern "C" __global__ void __launch_bounds__(32 * STEP_WARPS) h264_make_steps(CabacBuffers buffers) {
    __shared__ u32 rows[STEP_WARPS][CHUNK];
    u32 slice = blockIdx.y, warp = threadIdx.x / 32, lane = lane_index(), count = buffers.bin_count(slice);
    ROLLED for (u32 chunk = blockIdx.x * STEP_WARPS + warp; chunk * CHUNK < count; chunk += gridDim.x * STEP_WARPS) {
        u32 steps[CHUNK / 32], anchor = NO_ANCHOR, bypass_bins = 0;
        UNROLL for (int i = 0; i < CHUNK / 32; i++) {
            u32 index = chunk * CHUNK + 32 * i + lane;
            u32 bin = index < count ? buffers.of(slice, buffers.bins)[index] : NO_CONTEXT + PADDING;
            steps[i] = step_of(buffers, slice, chunk / (TILE / CHUNK), bin);
        }
        UNROLL for (int i = 0; i < CHUNK / 32; i++) {
            buffers.of(slice, buffers.steps)[chunk * CHUNK + 32 * i + lane] = steps[i];
            if (u32 anchors = __ballot_sync(WARP, is_anchor(steps[i]))) anchor = 32 * i + highest_bit(anchors);
        }
        if (lane == 0) buffers.of(slice, buffers.anchors)[chunk] = anchor;
        if (anchor != NO_ANCHOR) continue;
        UNROLL for (int i = 0; i < CHUNK / 32; i++) {
            rows[warp][32 * i + lane] = lps_row(steps[i]);
            bypass_bins += steps[i] >> 1 == BYPASS >> 1;
        }
        __syncwarp();
        tabulate(rows[warp], sum_lanes<1, 32>(bypass_bins), buffers.range_table(slice, chunk));
        __syncwarp();
    }
}

// What a step does to the code word: it adds `offset` to the ten bits at the position, and moves on by `bits`.
struct Effect {
    u32 offset;
    u32 bits;
};

DEVICE Effect take_step(u32 step, u32 row, u32 &range) {
    u32 lps = lps_range(row, range), mps = range - lps;
    bool least = step < BYPASS && step & 1;
    u32 next = least ? lps : mps, shift = __clz(next) - 23;
    Effect effect = {least ? 2 * mps : 0, shift};
    if (step >> 1 == BYPASS >> 1) effect = {step & 1 ? range : 0, 1};
    if (step >= SAMPLE) effect = {4 * (step - SAMPLE), 8};
    range = step == FLUSH || step >= SAMPLE ? FIRST_RANGE : next << shift;
    return effect;
}

// 9.3.4.5 writes this many bits beyond the renormalisation. The last is 1, and zeros then fill the byte.
const u32 FLUSH_BITS = 2;

// Calls `visit` with each step of a chunk from `first`, and its row of RANGE_LPS. The loads run ahead of it.
template <class Visit> DEVICE void for_steps(const u16 *chunk, u32 first, Visit visit) {
    const uint2 *groups = (const uint2 *)chunk;
    uint2 next = __ldg(groups + first / 4);
    ROLLED for (u32 group = first / 4; group < CHUNK / 4; group++) {
        u32 steps[4] = {next.x & 0xffff, next.x >> 16, next.y & 0xffff, next.y >> 16}, rows[4];
        next = __ldg(groups + min(group + 1, u32(CHUNK / 4 - 1)));
        UNROLL for (int i = 0; i < 4; i++) {
            if (4 * group + i < first) steps[i] = PADDING;
            rows[i] = lps_row(steps[i]);
        }
        UNROLL for (int i = 0; i < 4; i++) visit(steps[i], rows[i]);
    }
}

// What consecutive chunks do in one case. They add `bits` to the position. If they flush, the position is then
// rounded up to a byte and `aligned_bits` are added; otherwise that is negative.
struct Passage {
    // The case of the last anchor at their end.
    u32 next_case;
    int bits;
    int aligned_bits;

    __device__ int end() const { return aligned_bits < 0 ? bits : (bits + 7 & ~7) + aligned_bits; }
};

DEVICE Passage join(const Passage &a, const Passage &b) {
    if (a.aligned_bits < 0) return {b.next_case, a.bits + b.bits, b.aligned_bits};
    return {b.next_case, a.bits, Passage{0, a.aligned_bits + b.bits, b.aligned_bits}.end()};
}

// The passage of one chunk, and the range at its start, fit a word.
DEVICE u32 pack(const Passage &passage, u32 range) {
    return range - 256 | passage.next_case << 8 | passage.bits << 10 | u32(passage.aligned_bits + 1) << 21;
}
DEVICE Passage passage_in(u32 word) { return {word >> 8 & 3, int(word >> 10 & 2047), int(word >> 21) - 1}; }
DEVICE u32 range_in(u32 word) { return 256 + (word & 255); }

// A thread starts at the last anchor of a chunk, or at the start of the slice, in one of the four cases. It finds
// the passages of the following chunks, up to the next that has an anchor.
extern "C" __global__ void __launch_bounds__(128) h264_try_cases(CabacBuffers buffers) {
    u32 slice = blockIdx.y, thread = blockIdx.x * blockDim.x + threadIdx.x, chunk = thread / 4, own_case = thread % 4;
    u32 chunks = buffers.chunk_count(slice), range = FIRST_RANGE;
    if (chunk >= chunks) return;
    const u8 *anchors = buffers.of(slice, buffers.anchors);
    const u16 *steps = buffers.of(slice, buffers.steps);
    u32 *passages = buffers.of(slice, buffers.passages) + own_case;
    if (chunk) {
        u32 anchor = anchors[chunk - 1];
        if (anchor == NO_ANCHOR) return;
        range = 256 + 64 * own_case;
        for_steps(steps + (chunk - 1) * CHUNK, anchor, [&](u32 step, u32 row) { take_step(step, row, range); });
    }
    // The last chunk has an anchor, because the slice ends with FLUSH.
    ROLLED for (; __ldg(anchors + chunk) == NO_ANCHOR; chunk++) {
        u32 entry = __ldg(buffers.range_table(slice, chunk) + range - 256);
        passages[4 * chunk] = pack({own_case, int(entry >> 8), -1}, range);
        range = range_in(entry);
    }
    u32 first_range = range, at_anchor = 0;
    int bits = 0, flushed = -1;
    for_steps(steps + chunk * CHUNK, 0, [&](u32 step, u32 row) {
        if (is_anchor(step)) at_anchor = range;
        bits += take_step(step, row, range).bits;
        if (step == FLUSH) flushed = bits + FLUSH_BITS, bits = 0;
    });
    Passage passage = {case_of(at_anchor), flushed < 0 ? bits : flushed, flushed < 0 ? -1 : bits};
    passages[4 * chunk] = pack(passage, first_range);
}

// Continues `passage` through some chunks. `visit` gets each chunk, its first range, and the passage before it.
template <class Visit>
DEVICE Passage pass_chunks(const u32 *passages, u32 from, u32 to, Passage passage, Visit visit) {
    ROLLED for (u32 chunk = from; chunk < to; chunk += 4) {
        uint4 cases[4];
        UNROLL for (int i = 0; i < 4; i++) cases[i] = __ldg((const uint4 *)passages + min(chunk + i, to - 1));
        UNROLL for (int i = 0; i < 4; i++) {
            bool odd = passage.next_case & 1;
            u32 word = passage.next_case & 2 ? (odd ? cases[i].w : cases[i].z) : odd ? cases[i].y : cases[i].x;
            if (chunk + i >= to) break;
            visit(chunk + i, range_in(word), passage);
            passage = join(passage, passage_in(word));
        }
    }
    return passage;
}

const int SCAN_THREADS = 512;
// Offsets and the search for carries reach this many digits past the end of the data.
const u32 SPARE_DIGITS = 8;

// One block for each slice finds the start of every chunk, and clears the digits. Four threads, one for each
// case, share some consecutive chunks.
extern "C" __global__ void __launch_bounds__(SCAN_THREADS) h264_scan_cases(CabacBuffers buffers) {
    __shared__ Passage scanned[2][SCAN_THREADS];
    u32 slice = blockIdx.y, thread = threadIdx.x, chunks = buffers.chunk_count(slice), groups = blockDim.x / 4;
    u32 share = (chunks + groups - 1) / groups, from = thread / 4 * share, to = min(from + share, chunks);
    const u32 *passages = buffers.of(slice, buffers.passages);
    Passage own = pass_chunks(passages, from, to, {thread % 4, 0, -1}, [](u32, u32, const Passage &) {});
    int side = 0;
    for (u32 distance = 4;; distance *= 2, side ^= 1) {
        scanned[side][thread] = own;
        __syncthreads();
        if (distance >= blockDim.x) break;
        if (thread < distance) continue;
        Passage before = scanned[side][thread - distance];
        own = join(before, scanned[side][(thread & ~3) + before.next_case]);
    }

    u32 bytes = scanned[side][blockDim.x - 4].end() / 8;
    if (thread == 0) buffers.of(slice, buffers.summary)->bytes = bytes;
    if (bytes > buffers.byte_capacity) return;
    ROLLED for (u32 digit = 4 * thread; digit < bytes / 2 + SPARE_DIGITS; digit += 4 * blockDim.x)
        *(uint4 *)(buffers.of(slice, buffers.digits) + digit) = make_uint4(0, 0, 0, 0);
    if (thread % 4) return;
    uint2 *starts = buffers.of(slice, buffers.starts);
    pass_chunks(passages, from, to, thread ? scanned[side][thread - 4] : Passage{0, 0, -1},
                [&](u32 chunk, u32 range, const Passage &before) { starts[chunk] = make_uint2(range, before.end()); });
}

// A flush sets its last bit, whatever the sum is there. The digit's highest bits hold one more than its index.
const int LAST_BIT_SHIFT = 27;

// One thread adds the offsets of a chunk to the code word.
extern "C" __global__ void __launch_bounds__(64) h264_add_offsets(CabacBuffers buffers) {
    u32 slice = blockIdx.y, chunk = blockIdx.x * blockDim.x + threadIdx.x;
    if (chunk >= buffers.chunk_count(slice)) return;
    if (buffers.of(slice, buffers.summary)->bytes > buffers.byte_capacity) return;
    uint2 start = buffers.of(slice, buffers.starts)[chunk];
    u32 range = start.x, used = start.y % 16, *digit = buffers.of(slice, buffers.digits) + start.y / 16;
    // What is still to be added to this digit and the next.
    unsigned long long sum = 0;
    for_steps(buffers.of(slice, buffers.steps) + chunk * CHUNK, 0, [&](u32 step, u32 row) {
        Effect effect = take_step(step, row, range);
        sum += effect.offset << 22 - used;
        used += effect.bits;
        if (step == FLUSH) {
            u32 last = used + FLUSH_BITS - 1;
            atomicAdd(digit + last / 16, 16 - last % 16 << LAST_BIT_SHIFT);
            used = last + 8 & ~7;
        }
        if (used >= 16) {
            atomicAdd(digit++, u32(sum >> 16));
            sum = u32(sum) << 16, used -= 16;
        }
    });
    atomicAdd(digit, u32(sum >> 16));
    atomicAdd(digit + 1, u32(sum) & 0xffff);
}

// A digit with the excess of the next. It can overflow by one at most.
DEVICE u32 digit_sum(const u32 *digits, u32 index) {
    return (digits[index] & 0xffff) + ((digits[index + 1] & (1 << LAST_BIT_SHIFT) - 1) >> 16);
}
DEVICE u32 last_bit(u32 digit) { return 1 << (digit >> LAST_BIT_SHIFT) >> 1; }

// Four bytes of the code word, the first in the high byte.
DEVICE u32 finished_word(const u32 *digits, u32 word) {
    // A carry comes through any number of full digits. The spare ones after the data are not full.
    u32 later = 2 * word + 2;
    ROLLED while (digit_sum(digits, later) == 0xffff) later++;
    u32 sum = (digit_sum(digits, 2 * word) << 16) + digit_sum(digits, 2 * word + 1) + (digit_sum(digits, later) >> 16);
    return sum | last_bit(digits[2 * word]) << 16 | last_bit(digits[2 * word + 1]);
}
