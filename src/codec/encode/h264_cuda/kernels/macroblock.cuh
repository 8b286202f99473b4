// A macroblock while one warp codes it in shared memory, and the step that writes it to global memory.
#pragma once

#include "block.cuh"
#include "cavlc.cuh"

struct __align__(16) WorkingMb {
    Macroblock macroblock;
    Levels levels[RESIDUAL_BLOCKS];
    u8 luma[16][16];
    u8 chroma[8][16];
    // A level or the inverse transform is out of range, so the macroblock must be sent as I_PCM.
    bool overflow;
};

DEVICE void begin_macroblock(WorkingMb &work, const Motion &motion) {
    int lane = lane_index();
    if (lane < RESIDUAL_BLOCKS) work.levels[lane] = Levels{};
    if (lane < 16) work.macroblock.block_modes[lane] = 2;
    if (lane == 0) {
        work.macroblock.motion = motion;
        work.macroblock.luma_mode = work.macroblock.chroma_mode = 0;
        work.overflow = false;
    }
    __syncwarp();
}

DEVICE Motion intra_motion(int type) { return {{INTRA, INTRA, INTRA, INTRA}, u8(type), false}; }

// Quantises one coefficient of a DC transform that has `gain` over a block's own DC.
DEVICE int quantise_dc(const Quantiser &quantiser, int value, float gain, RdCost &rd) {
    float scaled = fabsf(float(value)) * quantiser.inverse_step[0] / gain;
    int level = choose_level(quantiser, scaled, rd.saving);
    rd.energy = scaled * scaled;
    if (!level) rd.saving = 0.0f;
    return value < 0 ? -level : level;
}

// Chroma block `lane % 8`.
struct ChromaLevels {
    Coefficients ac;
    int dc;
    // What the levels of all eight blocks save together.
    float saving;
};

DEVICE ChromaLevels quantise_chroma(const Quantiser &quantiser, const Block &source, const Block &prediction) {
    ChromaLevels levels;
    levels.ac = transform(source, prediction);
    RdCost dc;
    levels.dc = quantise_dc(quantiser, hadamard_lanes<4>(levels.ac.at[0]), 2.0f, dc);
    // The DC and AC levels must each outweigh their coeff_tokens and a longer coded_block_pattern.
    float ac_saving = sum_lanes<1, 8>(quantise(quantiser, levels.ac, false).saving) - 10.0f * quantiser.lambda;
    levels.saving = sum_lanes<1, 8>(dc.saving) - 4.0f * quantiser.lambda + fmaxf(ac_saving, 0.0f);
    drop_unless(ac_saving > 0.0f, levels.ac);
    return levels;
}

DEVICE void reconstruct_chroma(WorkingMb &work, const Quantiser &quantiser, ChromaLevels &levels,
                               const Block &prediction, bool keep) {
    int index = lane_index();
    keep = keep && levels.saving > 0.0f;
    drop_unless(keep, levels.ac);
    int dc = keep ? levels.dc : 0;
    bool overflow = abs(dc) > MAX_LEVEL;
    Block block = reconstruct(quantiser, levels.ac, hadamard_lanes<4>(dc) * quantiser.level_scale[0] >> 1,
                              prediction, overflow);
    if (index >= 8) return;
    if (overflow) work.overflow = true;
    work.levels[CHROMA_DC + (index >> 2)].at[index & 3] = dc;
    store_levels(work.levels[CHROMA_AC + index], levels.ac);
    UNROLL for (int i = 0; i < 16; i++) {
        work.chroma[(index & 2) * 2 + (i >> 2)][(index & 1) * 8 + (i & 3) * 2 + (index >> 2)] =
            block.at(i & 3, i >> 2);
    }
}

DEVICE void store_luma(WorkingMb &work, int index, const Coefficients &levels, const Block &block, bool overflow) {
    if (overflow) work.overflow = true;
    store_levels(work.levels[LUMA + index], levels);
    store_block(&work.luma[4 * block_y(index)][4 * block_x(index)], 16, block);
}

// A.3.1 allows a macroblock 3200 bits, and no header takes more than 300 of them.
const int MAX_RESIDUAL_BITS = 2900;

// A quick upper limit. A level takes at most twice its magnitude plus three bits, and its run three.
// The token, total_zeros and one long run take 33.
DEVICE int max_bits(const Levels &levels, u32 mask) {
    int magnitudes = 0;
    UNROLL for (int step = 0; step < 16; step++) magnitudes += abs(levels.at[step]);
    return mask ? 33 + 6 * __popc(mask) + 2 * magnitudes : 6;
}

DEVICE bool too_long(const Levels &levels, u32 mask, int type) {
    if (sum_lanes<1, 32>(max_bits(levels, mask)) <= MAX_RESIDUAL_BITS) return false;
    int block = lane_index();
    BitCounter counter = {0};
    // The neighbours' counts, which choose the token's table, may not be known yet.
    if (block < RESIDUAL_BLOCKS) {
        put_block(counter, levels, mask, first_step(block, type),
                  is_chroma_dc(block) ? CHROMA_DC_CONTEXT : LONGEST_CONTEXT);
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

// Writes the macroblock to global memory: the luma and header of `work`, and the chroma of `chroma`. It becomes
// I_PCM if its levels are out of range or could take too many bits.
DEVICE void write_macroblock(const Frame &frame, const MbPos &pos, WorkingMb &work, const WorkingMb &chroma) {
    __syncwarp();
    int lane = lane_index();
    Macroblock &macroblock = work.macroblock;
    int type = macroblock.motion.type;
    const Levels &levels = (lane < CHROMA_DC ? work : chroma).levels[min(lane, RESIDUAL_BLOCKS - 1)];
    u32 mask = lane < RESIDUAL_BLOCKS ? nonzero_mask(levels) : 0;
    u32 blocks = __ballot_sync(WARP, mask != 0);
    bool pcm = too_long(levels, mask, type) || work.overflow || chroma.overflow;

    if (mask) frame.levels[pos.index * RESIDUAL_BLOCKS + lane] = levels;
    __syncwarp();
    if (lane >= LUMA && lane < RESIDUAL_BLOCKS && !is_chroma_dc(lane))
        macroblock.total_coeff[total_coeff_index(lane)] = pcm ? 16 : __popc(mask);
    if (pcm && lane < 16) macroblock.block_modes[lane] = 2;
    if (lane == 0) {
        macroblock.blocks = blocks;
        macroblock.cbp = coded_block_pattern(blocks, type);
        macroblock.chroma_mode = chroma.macroblock.chroma_mode;
        if (pcm) macroblock.motion = intra_motion(I_PCM);
    }
    __syncwarp();

    if (lane < 24) {
        int row = lane < 16 ? pos.row * 16 + lane : frame.height() + pos.row * 8 + lane - 16;
        int offset = row * frame.width() + pos.column * 16;
        const u8 *samples = pcm         ? frame.source + offset
                            : lane < 16 ? work.luma[lane]
                                        : chroma.chroma[lane - 16];
        *(uint4 *)(frame.unfiltered + offset) = *(const uint4 *)samples;
    } else if (lane - 24 < int(sizeof(Macroblock) / sizeof(uint4))) {
        ((uint4 *)&frame.macroblocks[pos.index])[lane - 24] = ((const uint4 *)&macroblock)[lane - 24];
    }
}
