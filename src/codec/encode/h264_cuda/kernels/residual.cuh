// A macroblock while one warp codes its residual in shared memory, and the step that writes it to global memory.
// Lane n takes residual block n.
#pragma once

#include "codec/encode/h264_cuda/entropy/cavlc.cuh"
#include "quantise.cuh"

// Sixteen rows of luma, then eight that each have Cb and Cr side by side.
struct __align__(16) Samples {
    u8 rows[24][16];

    __device__ u8 *luma_block(int index) { return &rows[4 * block_y(index)][4 * block_x(index)]; }
    __device__ u8 *chroma_block(int index) { return &rows[16 + (index & 2) * 2][(index & 1) * 4 + (index & 4) * 2]; }
    __device__ u8 *residual_block(int block) {
        return block < CHROMA_DC ? luma_block(block - LUMA) : chroma_block(block - CHROMA_AC);
    }
};

struct __align__(16) WorkingMb {
    Macroblock macroblock;
    Levels levels[RESIDUAL_BLOCKS];
    // The prediction, and then the reconstruction.
    Samples samples;
    // For each residual block: its DC coefficient, and what its levels save.
    float dcs[RESIDUAL_BLOCKS];
    float savings[RESIDUAL_BLOCKS];
    // The inverse transform is out of range, so the macroblock must be sent as I_PCM.
    bool overflow;

    template <int COUNT> __device__ float saving(int first) const {
        float sum = 0.0f;
        UNROLL for (int i = 0; i < COUNT; i++) sum += savings[first + i];
        return sum;
    }
};

// Masks of residual blocks.
const u32 LUMA_BLOCKS = 0xffffu << LUMA, CHROMA_DC_BLOCKS = 3u << CHROMA_DC, CHROMA_AC_BLOCKS = 0xffu << CHROMA_AC;

DEVICE void load_source(Samples &samples, const Frame &frame, const MbPos &pos) {
    int row = lane_index();
    if (row >= 24) return;
    uint4 w = *(const uint4 *)(frame.source + row_offset(frame, pos, row));
    *(uint4 *)samples.rows[row] = row < 16 ? w
                                           : make_uint4(__byte_perm(w.x, w.y, 0x6420), __byte_perm(w.z, w.w, 0x6420),
                                                        __byte_perm(w.x, w.y, 0x7531), __byte_perm(w.z, w.w, 0x7531));
}

// Starts a macroblock with no levels and no motion.
DEVICE void begin_macroblock(WorkingMb &work, int type, int qp) {
    int lane = lane_index();
    if (lane < RESIDUAL_BLOCKS) work.levels[lane] = Levels{};
    // The macroblock's 32 words start with eight of vectors, eight of differences and four of modes.
    ((u32 *)&work.macroblock)[lane] = lane < 8 ? UNUSED : lane >> 2 == 4 ? repeat_sample(2) : 0;
    __syncwarp();
    if (lane == 0) work.macroblock.type = type, work.macroblock.qp = qp, work.overflow = false;
}

// The 4-point Hadamard transform with its outputs in order of frequency, as in 8.5.10.
template <class T> DEVICE void ordered_hadamard(T &a, T &b, T &c, T &d) {
    T ab = a + b, cd = c + d, a_b = a - b, c_d = c - d;
    a = ab + cd, b = ab - cd, c = a_b - c_d, d = a_b + c_d;
}

DEVICE bool has_samples(int block) { return (LUMA_BLOCKS | CHROMA_AC_BLOCKS) >> block & 1; }

// Quantises every residual block with the 4x4 transform, into `levels` and `savings` of `work`.
DEVICE void quantise_blocks(WorkingMb &work, Samples &source, const Frame &frame, const Lambda &lambda, bool luma_dc) {
    int block = lane_index();
    Coefficients residual = {};
    __syncwarp();
    if (has_samples(block)) {
        residual = transform_4x4(load_block(source.residual_block(block), 16), load_block(work.samples.residual_block(block), 16));
        work.dcs[block] = residual.at[0];
        if (block >= CHROMA_AC || luma_dc) residual.at[0] = 0.0f;
    }
    __syncwarp();
    float *c = residual.at;
    if (is_chroma_dc(block)) {
        UNROLL for (int i = 0; i < 4; i++) c[i] = 0.5f * work.dcs[CHROMA_AC + 4 * (block - CHROMA_DC) + i];
        hadamard(c[0], c[1], c[2], c[3]);
    } else if (luma_dc && block == LUMA_DC) {
        float d[16];
        UNROLL for (int i = 0; i < 16; i++) d[i] = 0.25f * work.dcs[LUMA + block_at(i & 3, i >> 2)];
        UNROLL for (int y = 0; y < 16; y += 4) ordered_hadamard(d[y], d[y + 1], d[y + 2], d[y + 3]);
        UNROLL for (int x = 0; x < 4; x++) ordered_hadamard(d[x], d[x + 4], d[x + 8], d[x + 12]);
        UNROLL for (int step = 0; step < 16; step++) c[step] = d[zigzag(step)];
    }
    bool chroma = block >= CHROMA_DC;
    int category = block >= CHROMA_AC ? CAT_CHROMA_AC : chroma ? CAT_CHROMA_DC : !luma_dc ? CAT_LUMA_4X4 : block ? CAT_LUMA_AC : CAT_LUMA_DC;
    Levels levels;
    float saving = quantise<false>(frame, chroma ? chroma_qp(lambda.qp) : lambda.qp,
                                   lambda.error_weight * (chroma ? frame.chroma_weight : 1.0f), category, residual, levels);
    if (block < RESIDUAL_BLOCKS) work.levels[block] = levels, work.savings[block] = saving;
    __syncwarp();
}

// Some residual blocks, and what they save together.
struct Worthwhile {
    u32 blocks;
    float saving;
};

// Chroma's AC levels, and then all its levels, must outweigh the longer coded_block_pattern.
DEVICE Worthwhile worthwhile_chroma(const WorkingMb &work, const Prices &prices) {
    float ac = work.saving<8>(CHROMA_AC) - prices.chroma_ac;
    float saving = work.saving<2>(CHROMA_DC) - prices.chroma_dc + fmaxf(ac, 0.0f);
    if (saving <= 0.0f) return {0, 0.0f};
    return {CHROMA_DC_BLOCKS | (ac > 0.0f ? CHROMA_AC_BLOCKS : 0), saving};
}

// Drops the levels of all but the `kept` blocks, and adds the residual of the 4x4 blocks to the prediction.
DEVICE void reconstruct_blocks(WorkingMb &work, u32 kept, int qp, bool luma_dc, bool luma_is_8x8) {
    int block = lane_index();
    if (block < RESIDUAL_BLOCKS && !(kept >> block & 1)) work.levels[block] = Levels{};
    __syncwarp();
    if (!kept || !has_samples(block) || (luma_is_8x8 && block < CHROMA_DC)) return;
    int dc = 0;
    if (block >= CHROMA_AC) {
        int index = block - CHROMA_AC;
        const short *c = work.levels[CHROMA_DC + (index >> 2)].at;
        int across = index & 1 ? -1 : 1, down = index & 2 ? -1 : 1;
        qp = chroma_qp(qp);
        dc = (c[0] + across * c[1] + down * (c[2] + across * c[3])) * dc_scale(qp) >> 1;
    } else if (luma_dc) {
        // A nibble for each position, with a bit for each frequency that is negative there.
        u32 across = 0xa6c0 >> 4 * block_x(block - LUMA), down = 0xa6c0 >> 4 * block_y(block - LUMA);
        UNROLL for (int step = 0; step < 16; step++) {
            int level = work.levels[LUMA_DC].at[step];
            dc += (across >> zigzag(step) % 4 ^ down >> zigzag(step) / 4) & 1 ? -level : level;
        }
        dc = dc * dc_scale(qp) + 2 >> 2;
    }
    u8 *samples = work.samples.residual_block(block);
    bool overflow = false;
    store_block(samples, 16, reconstruct_4x4(work.levels[block], qp, dc, load_block(samples, 16), overflow));
    if (overflow) work.overflow = true;
}

// A.3.1 allows a macroblock 3200 bits, and no header takes more than 500 of them.
const int MAX_RESIDUAL_BITS = 2700;

// Whether the levels are out of range, or could take too many bits in CAVLC. CABAC takes about as many.
DEVICE bool too_large(const Levels &levels, u32 mask, int type) {
    int magnitudes = 0;
    UNROLL for (int step = 0; step < 16; step++) magnitudes += abs(levels.at[step]);
    // A quick upper limit. A level takes at most twice its magnitude plus three bits, and its run three. The
    // token, total_zeros and one long run take 33.
    if (sum_lanes<1, 32>(mask ? 33 + 6 * __popc(mask) + 2 * magnitudes : 6) <= MAX_RESIDUAL_BITS) return false;
    int block = lane_index();
    BitCounter counter = {0};
    // The neighbours' counts, which choose the token's table, may not be known yet.
    if (block < RESIDUAL_BLOCKS) {
        put_block(counter, levels, mask, first_step(block, type), is_chroma_dc(block) ? CHROMA_DC_CONTEXT : LONGEST_CONTEXT);
        ROLLED for (short level : levels.at) counter.bits += abs(level) > MAX_LEVEL ? MAX_RESIDUAL_BITS : 0;
    }
    return sum_lanes<1, 32>(counter.bits) > MAX_RESIDUAL_BITS;
}

// `blocks` has a bit for each residual block with levels.
DEVICE int coded_block_pattern(u32 blocks, int type) {
    int luma = 0;
    UNROLL for (int quadrant = 0; quadrant < 4; quadrant++)
        luma |= (blocks >> LUMA + 4 * quadrant & 15 ? 1 : 0) << quadrant;
    if (type == I_16X16 && luma) luma = 15;
    return luma | (blocks >> CHROMA_AC ? 32 : blocks >> CHROMA_DC ? 16 : 0);
}

// Word n of a macroblock's borders. Its low half describes the right column, and its high half the bottom row: luma
// in the first 16 words, then Cb and Cr in eight each. A half has a sample in its low byte, then that of luma has
// the block's intra mode. The top bit is always set. Each word thus tells by itself that it has arrived, and a
// thread block can wait for it without a memory fence.
DEVICE u32 border_word(const WorkingMb &work, const Samples &chroma) {
    int i = lane_index(), along = i & 7, component = i & 8;
    if (i >= 16) return pack_samples(chroma.rows[16 + along][component + 7], 0, chroma.rows[23][component + along], 0x80);
    const u8 *modes = work.macroblock.block_modes;
    return pack_samples(work.samples.rows[i][15], modes[i | 3], work.samples.rows[15][i], modes[12 + i / 4] | 0x80);
}

// Writes the macroblock to global memory: the luma and header of `work`, and the chroma of `chroma`. It becomes
// I_PCM if its levels are too large.
DEVICE void write_macroblock(const Frame &frame, const MbPos &pos, WorkingMb &work, WorkingMb &chroma) {
    __syncwarp();
    int lane = lane_index();
    Macroblock &macroblock = work.macroblock;
    int type = macroblock.type;
    const Levels &levels = (lane < CHROMA_DC ? work : chroma).levels[min(lane, RESIDUAL_BLOCKS - 1)];
    u32 mask = lane < RESIDUAL_BLOCKS ? nonzero_mask(levels) : 0;
    u32 blocks = __ballot_sync(WARP, mask != 0);
    bool pcm = blocks && (too_large(levels, mask, type) || work.overflow || chroma.overflow);

    if (pcm) {
        load_source(lane < 16 ? work.samples : chroma.samples, frame, pos);
        if (lane < 16) macroblock.block_modes[lane] = 2;
        if (lane < 8) macroblock.vectors[lane >> 2][lane & 3] = UNUSED;
    }
    __syncwarp();
    ((volatile u32 *)frame.borders)[32 * pos.index + lane] = border_word(work, chroma.samples);

    if (mask) frame.levels[pos.index * RESIDUAL_BLOCKS + lane] = levels;
    if (has_samples(lane)) macroblock.total_coeff[total_coeff_index(lane)] = pcm ? 16 : __popc(mask);
    if (lane == 0) {
        macroblock.blocks = pcm ? 0 : blocks;
        macroblock.cbp = pcm ? 0 : coded_block_pattern(blocks, type);
        macroblock.transform_8x8 &= !pcm && (type == I_8X8 || blocks & LUMA_BLOCKS);
        macroblock.chroma_mode = pcm ? 0 : chroma.macroblock.chroma_mode;
        if (pcm) macroblock.type = I_PCM;
        if (frame.qp_varies && !pcm && (blocks || type == I_16X16))
            atomicOr(frame.sends_qp + pos.row * frame.words_per_row() + pos.column / 32, 1u << pos.column % 32);
    }
    __syncwarp();

    ((u32 *)&frame.macroblocks[pos.index])[lane] = ((const u32 *)&macroblock)[lane];
    if (lane >= 24) return;
    uint4 w = *(const uint4 *)(lane < 16 ? work : chroma).samples.rows[lane];
    if (lane >= 16) {
        w = make_uint4(__byte_perm(w.x, w.z, 0x5140), __byte_perm(w.x, w.z, 0x7362), __byte_perm(w.y, w.w, 0x5140),
                       __byte_perm(w.y, w.w, 0x7362));
    }
    *(uint4 *)(frame.unfiltered + row_offset(frame, pos, lane)) = w;
}
