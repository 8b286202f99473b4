// Codes the residual of every macroblock and reconstructs the picture, before deblocking.
#include "macroblock.cuh"
#include "intra.cuh"
#include "vectors.cuh"

// One warp for each macroblock. It leaves those that `mv_field` marks as intra to `h264_intra`. If `mv_field`
// is null, every macroblock is skipped.
extern "C" __global__ void __launch_bounds__(32) h264_inter(Frame frame, const Motion *mv_field) {
    __shared__ WorkingMb work;
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    if (mv_field && mv_field[pos.index].type > P_8X8) {
        if (lane_index() == 0) frame.macroblocks[pos.index].motion.type = mv_field[pos.index].type;
        return;
    }
    begin_macroblock(work, mv_field ? mv_field[pos.index] : Motion{});
    const Motion &motion = work.macroblock.motion;
    int lane = lane_index(), index = lane & 15;

    Quantiser luma_quantiser = quantiser_for(frame.qp, frame.lambda);
    Block luma = predict_luma(frame, pos, index, motion.quadrant[index >> 2]);
    Coefficients levels = transform(source_luma(frame, pos, block_x(index), block_y(index)), luma);
    float saving = fmaxf(quadrant_saving(luma_quantiser, quantise(luma_quantiser, levels, true)), 0.0f);

    Quantiser chroma_quantiser = quantiser_for(chroma_qp(frame.qp), frame.lambda);
    Block chroma = predict_chroma(frame, pos, lane & 7, motion.quadrant[lane & 3]);
    ChromaLevels chroma_levels =
        quantise_chroma(chroma_quantiser, source_chroma(frame, pos, lane & 7), chroma);

    bool skippable = mv_field && can_skip(motion, neighbours_in(mv_field, frame, pos));
    float header = (skippable ? SKIP_SAVES_BITS : 0.0f) + RESIDUAL_HEADER_BITS;
    bool keep = sum_lanes<4, 16>(saving) + fmaxf(chroma_levels.saving, 0.0f) > header * frame.lambda && mv_field;

    drop_unless(keep && saving > 0.0f, levels);
    bool overflow = false;
    luma = reconstruct(luma_quantiser, levels, 0, luma, overflow);
    if (lane < 16) store_luma(work, index, levels, luma, overflow);
    reconstruct_chroma(work, chroma_quantiser, chroma_levels, chroma, keep);
    write_macroblock(frame, pos, work, work);
    if (lane == 0) frame.finished[pos.index] = frame.generation;
}

DEVICE void code_intra_chroma(WorkingMb &work, const Frame &frame, const MbPos &pos, const Border borders[2],
                              const Block &source) {
    int index = lane_index() & 7, x = (index & 1) * 4, y = (index & 2) * 2;
    // intra_chroma_pred_mode swaps the numbers of DC and vertical.
    int code = lane_index() >> 3, mode = code & 1 ? code : code ^ 2;
    Block prediction = predict_square<8>(borders[index >> 2], pos, mode, x, y);
    u32 cost = sum_lanes<1, 8>(satd(source, prediction)) + (frame.satd_lambda * unsigned_bits(code) >> 4);
    bool allowed = mode_allowed(mode, pos.left, pos.top, pos.corner);
    code = min_lanes<8, 32>(allowed ? cost << 2 | code : ~0u) & 3;
    UNROLL for (int line = 0; line < 4; line++)
        prediction.row[line] = __shfl_sync(WARP, prediction.row[line], 8 * code + index);

    Quantiser quantiser = quantiser_for(chroma_qp(frame.qp), frame.lambda);
    ChromaLevels levels = quantise_chroma(quantiser, source, prediction);
    reconstruct_chroma(work, quantiser, levels, prediction, true);
    if (lane_index() == 0) work.macroblock.chroma_mode = code;
}

// Returns the cost.
DEVICE float code_intra_16x16(WorkingMb &work, const Frame &frame, const MbPos &pos, const Border &border,
                              const Block &source) {
    int index = lane_index() & 15, x = block_x(index), y = block_y(index);
    int mode = choose_luma_mode(frame, pos, border, source);
    Block prediction = predict_square<16>(border, pos, mode, 4 * x, 4 * y);
    Quantiser quantiser = quantiser_for(frame.qp, frame.lambda);
    Coefficients levels = transform(source, prediction);
    RdCost dc_rd;
    int dc = quantise_dc(quantiser, hadamard_lanes<16>(levels.at[0]), 4.0f, dc_rd);
    RdCost ac_rd = quantise(quantiser, levels, false);
    float ac_saving = fmaxf(sum_lanes<1, 16>(ac_rd.saving) - 20.0f * frame.lambda, 0.0f);
    float dc_saving = fmaxf(sum_lanes<1, 16>(dc_rd.saving), 0.0f);
    drop_unless(ac_saving > 0.0f, levels);
    if (dc_saving == 0.0f) dc = 0;

    bool overflow = abs(dc) > MAX_LEVEL;
    Block block = reconstruct(quantiser, levels, hadamard_lanes<16>(dc) * quantiser.level_scale[0] + 2 >> 2,
                              prediction, overflow);
    if (lane_index() < 16) {
        store_luma(work, index, levels, block, overflow);
        // The butterflies leave the frequencies in the order 0, 3, 1, 2.
        work.levels[LUMA_DC].at[zigzag_step(4 * (0x2130 >> 4 * y & 3) + (0x2130 >> 4 * x & 3))] = dc;
    }
    if (lane_index() == 0) work.macroblock.luma_mode = mode;
    return sum_lanes<1, 16>(dc_rd.energy + ac_rd.energy) - dc_saving - ac_saving + 6.0f * frame.lambda;
}

// What Intra_4x4 works on. Samples and modes start one row and one column before the macroblock.
struct __align__(16) Intra4x4State {
    u8 source[16][16];
    u8 samples[17][20];
    signed char modes[5][5];
    u8 predictors[2][PREDICTOR_COUNT];

    __device__ u8 &sample(int x, int y) { return samples[y + 1][x + 4]; }
};

DEVICE void begin_intra_4x4(Intra4x4State &state, const Frame &frame, const MbPos &pos, const Border &border) {
    int lane = lane_index();
    const volatile Macroblock *own = frame.macroblocks + pos.index;
    if (lane <= 16) {
        state.sample(lane - 1, -1) = border.top[lane];
        if (lane) state.sample(-1, lane - 1) = border.left[lane];
    } else if (lane <= 20) {
        state.modes[0][lane - 16] = pos.top ? own[-frame.columns].block_modes[12 + lane - 17] : -1;
        state.modes[lane - 16][0] = pos.left ? own[-1].block_modes[4 * (lane - 17) + 3] : -1;
    }
    __syncwarp();
}

// Half a warp computes the list of predictors (see intra.cuh) for the block at `x`, `y`.
DEVICE void fill_predictors(u8 *samples, Intra4x4State &state, int x, int y, bool left, bool top) {
    // Blocks whose top right neighbour comes later, or lies in the next macroblock.
    const u32 NO_TOP_RIGHT = 1 << 3 | 1 << 5 | 1 << 7 | 1 << 11 | 1 << 13 | 1 << 15;
    int entry = lane_index() & 15, last = NO_TOP_RIGHT >> block_at(x, y) & 1 ? 8 : 12;
    auto border = [&](int i) -> int {
        i = clamp_to(i, 0, last);
        return state.sample(4 * x + max(i - 5, -1), 4 * y + max(3 - i, -1));
    };
    int before = border(entry - 1), own = border(entry), after = border(entry + 1);
    int mean = border_mean(border(0) + border(1) + border(2) + border(3), left,
                           border(5) + border(6) + border(7) + border(8), top, 2);
    samples[entry] = entry == MEAN ? mean : own;
    samples[TWO_TAPS + entry] = own + after + 1 >> 1;
    samples[THREE_TAPS + entry] = before + 2 * own + after + 2 >> 2;
}

// Each half of the warp takes one block of a diagonal, and each of its lanes codes it with one mode.
// Returns the cost.
DEVICE float code_intra_4x4(WorkingMb &work, Intra4x4State &state, const Frame &frame, const MbPos &pos,
                            const Block &entries) {
    int half = lane_index() >> 4, mode = lane_index() & 15;
    Quantiser quantiser = quantiser_for(frame.qp, frame.lambda);
    u8 *samples = state.predictors[half];
    float total = 0.0f;
    ROLLED for (int diagonal = 0; diagonal < 10; diagonal++) {
        int row = (diagonal >> 1) - half, y = row & 3, x = diagonal - 2 * row;
        bool left = x || pos.left, top = y || pos.top, active = row == y;
        if (active) fill_predictors(samples, state, x, y, left, top);
        int probable = most_probable_mode(state.modes[y + 1][x], state.modes[y][x + 1]);
        __syncwarp();

        Block prediction = {};
        UNROLL for (int i = 0; i < 16; i++)
            prediction.row[i >> 2] |= u32(samples[entries.at(i & 3, i >> 2)]) << 8 * (i & 3);
        Coefficients levels = transform(load_block(&state.source[4 * y][4 * x], 16), prediction);
        RdCost rd = quantise(quantiser, levels, true);
        float cost = fmaxf(rd.energy - rd.saving, 0.0f) + (mode == probable ? 2.0f : 5.0f) * frame.lambda;
        // Modes that read the macroblock at the top right are not used, so that nothing has to wait for it.
        bool reads_next = x == 3 && y == 0 && (mode == DOWN_LEFT || mode == VERTICAL_LEFT);
        bool allowed = block_mode_allowed(mode, left, top, x || y ? left && top : pos.corner) && !reads_next;
        // Positive floats sort as their bits do.
        u32 best = min_lanes<1, 16>(allowed ? __float_as_uint(cost) & ~15u | mode : ~0u);
        __syncwarp();
        if (active && mode == int(best & 15)) {
            bool overflow = false;
            Block block = reconstruct(quantiser, levels, 0, prediction, overflow);
            store_block(&state.sample(4 * x, 4 * y), sizeof state.samples[0], block);
            state.modes[y + 1][x + 1] = work.macroblock.block_modes[4 * y + x] = mode;
            store_luma(work, block_at(x, y), levels, block, overflow);
            total += cost;
        }
        __syncwarp();
    }
    return sum_lanes<1, 32>(total) + 4.0f * frame.lambda;
}

DEVICE void await_neighbours(const Frame &frame, const MbPos &pos) {
    int lane = lane_index(), left = lane & 1, up = lane >> 1;
    if (lane == 1 ? pos.left : lane == 2 ? pos.top : lane == 3 && pos.corner) {
        const volatile u32 *finished = frame.finished + pos.index - up * frame.columns - left;
        while (*finished != frame.generation) {}
        __threadfence();
    }
    __syncwarp();
}

// Two warps code one macroblock. The second tries Intra_16x16. The first tries Intra_4x4 unless the
// search ruled that out, and the one with less to do takes the chroma.
DEVICE void code_intra(const Frame &frame, const MbPos &pos, const Block &entries) {
    __shared__ WorkingMb candidates[2];
    __shared__ Border borders[4];
    __shared__ Intra4x4State state;
    __shared__ float costs[2];
    int warp = threadIdx.x >> 5, lane = lane_index(), x = block_x(lane & 15), y = block_y(lane & 15);
    Block luma = source_luma(frame, pos, x, y), chroma = source_chroma(frame, pos, lane & 7);
    bool try_blocks = !frame.predicted || frame.macroblocks[pos.index].motion.type == I_4X4;
    int chroma_warp = try_blocks;
    if (threadIdx.x < 16) store_block(&state.source[4 * y][4 * x], 16, luma);
    begin_macroblock(candidates[warp], intra_motion(warp ? I_16X16 : I_4X4));

    await_neighbours(frame, pos);
    load_border(borders[warp], frame.unfiltered, frame, pos, 0);
    if (warp == chroma_warp) {
        load_border(borders[2], frame.unfiltered, frame, pos, 1);
        load_border(borders[3], frame.unfiltered, frame, pos, 2);
    }
    __syncwarp();
    if (warp == chroma_warp) code_intra_chroma(candidates[warp], frame, pos, borders + 2, chroma);
    float cost = INFINITE_COST;
    if (warp) {
        cost = code_intra_16x16(candidates[1], frame, pos, borders[1], luma);
    } else if (try_blocks) {
        begin_intra_4x4(state, frame, pos, borders[0]);
        cost = code_intra_4x4(candidates[0], state, frame, pos, entries);
    }
    if (lane == 0) costs[warp] = cost;
    __syncthreads();
    if (warp) return;
    write_macroblock(frame, pos, candidates[costs[1] <= costs[0]], candidates[chroma_warp]);
    __threadfence();
    __syncwarp();
    if (lane == 0) *(volatile u32 *)&frame.finished[pos.index] = frame.generation;
}

// Codes every macroblock that `h264_inter` has left. Thread blocks claim them one at a time from `order`,
// through an atomic counter. Each macroblock comes after its neighbours there, so a neighbour that a block
// waits for has already been claimed by a running block. This cannot deadlock, however few blocks the GPU runs
// at once. An entry has the column in its low half and the row in its high half.
extern "C" __global__ void __launch_bounds__(64) h264_intra(Frame frame, const u32 *order) {
    __shared__ u32 claimed;
    const u32 NONE = ~0u;
    Block entries = {};
    UNROLL for (int i = 0; i < 16; i++)
        entries.row[i >> 2] |= predictor_index(lane_index() & 15, i & 3, i >> 2) << 8 * (i & 3);
    for (;;) {
        if (threadIdx.x == 0) {
            u32 position;
            do {
                u32 next = atomicAdd(frame.work_counter, 1u);
                position = next < u32(frame.columns * frame.rows) ? order[next] : NONE;
            } while (position != NONE &&
                     frame.finished[y_of(position) * frame.columns + x_of(position)] == frame.generation);
            claimed = position;
        }
        __syncthreads();
        if (claimed == NONE) return;
        code_intra(frame, mb_pos(frame, x_of(claimed), y_of(claimed)), entries);
        __syncthreads();
    }
}
