// Codes and reconstructs the intra macroblocks, as a wavefront. Three warps try one type each.
#include "intra.cuh"
#include "residual.cuh"

// What Intra_4x4 and Intra_8x8 each work on. The modes start one row and one column before the macroblock.
struct __align__(16) BlocksState {
    BorderedLuma luma;
    signed char modes[5][5];
    u8 predictors[2][PREDICTOR_COUNT];
};

// This lane's `border_word` of a macroblock, or zero if that has not been reconstructed yet.
DEVICE u32 peek_border(const Frame &frame, int index) { return ((const volatile u32 *)frame.borders)[32 * index + lane_index()]; }

// This lane's `border_word` of three neighbours.
struct BorderWords {
    u32 left;
    u32 top;
    u32 corner;
};

DEVICE BorderWords await_neighbours(const Frame &frame, const MbPos &pos, const Sides &sides) {
    BorderWords words = {~0u, ~0u, ~0u};
    do {
        if (sides.left) words.left = peek_border(frame, pos.index - 1);
        if (sides.top) words.top = peek_border(frame, pos.index - frame.columns);
        if (sides.corner) words.corner = peek_border(frame, pos.index - frame.columns - 1);
    } while (!words.left || !words.top || !words.corner);
    return words;
}

// A neighbour that does not exist leaves modes of -1.
DEVICE void begin_blocks(BlocksState &state, const BorderWords &words) {
    int lane = lane_index();
    if (lane >= 16) return;
    state.luma.at(-1, lane) = words.left, state.luma.at(lane, -1) = words.top >> 16;
    if (lane == 15) state.luma.at(-1, -1) = words.corner;
    if (lane % 4 == 0) state.modes[1 + lane / 4][0] = words.left >> 8, state.modes[0][1 + lane / 4] = int(words.top << 1) >> 25;
}

// Fills the borders of luma, Cb and Cr.
DEVICE void unpack_borders(Border *borders, const BorderWords &words) {
    int lane = lane_index(), last = lane < 16 ? 15 : 7, along = lane & last;
    Border &border = borders[max(lane / 8 - 1, 0)];
    border.left[1 + along] = words.left, border.top[1 + along] = words.top >> 16;
    if (along == last) border.left[0] = border.top[0] = words.corner;
}

DEVICE void end_blocks(WorkingMb &work, BlocksState &state) {
    int lane = lane_index();
    if (lane >= 16) return;
    store_block(work.samples.luma_block(lane), 16, load_block(&state.luma.at(4 * block_x(lane), 4 * block_y(lane)), BorderedLuma::PITCH));
    work.macroblock.block_modes[lane] = state.modes[1 + lane / 4][1 + lane % 4];
}

// A cost, with a small number in its lowest bits. Positive floats sort as their bits do.
DEVICE u32 cost_key(float cost, int number) { return __float_as_uint(fmaxf(cost, 0.0f)) & ~15u | number; }

// Each half of the warp takes one block of a diagonal, and each of its lanes codes it with one mode.
// Returns the cost.
DEVICE float code_intra_4x4(WorkingMb &work, BlocksState &state, Samples &source, const Frame &frame,
                            const Sides &outer, const Lambda &lambda) {
    const Prices &prices = *frame.prices;
    int half = lane_index() >> 4, mode = lane_index() & 15;
    Block indices = predictor_indices(min(mode, BLOCK_MODES - 1), WHOLE_4X4);
    float total = 0.0f;
    ROLLED for (int diagonal = 0; diagonal < 10; diagonal++) {
        int row = (diagonal >> 1) - half, y = row & 3, x = diagonal - 2 * row;
        Sides sides = sides_at(outer, x, y);
        fill_predictors(state.predictors[half], state.luma, 4, 4 * x, 4 * y, sides, sees_top_right(4, 4 * x, 4 * y, false), mode, 16);
        int probable = most_probable_mode(state.modes[y + 1][x], state.modes[y][x + 1]);
        Block original = load_block(&source.rows[4 * y][4 * x], 16), prediction = predict_block(state.predictors[half], indices);
        // Modes that read the macroblock at the top right are not used, so that nothing has to wait for it.
        bool reads_next = x == 3 && y == 0 && (mode == DOWN_LEFT || mode == VERTICAL_LEFT);
        bool allowed = row == y && block_mode_allowed(mode, sides) && !reads_next;
        if (!allowed) prediction = original;
        Levels levels;
        float saving = quantise<false>(frame, lambda.qp, lambda.error_weight, CAT_LUMA_4X4, transform_4x4(original, prediction), levels);
        float cost = fmaf(lambda.error_weight, ssd(original, prediction), prices.block_mode[mode == probable] - saving);
        u32 best = min_lanes<1, 16>(allowed ? cost_key(cost, mode) : ~0u);
        __syncwarp();
        if (allowed && mode == int(best & 15)) {
            bool overflow = false;
            store_block(&state.luma.at(4 * x, 4 * y), BorderedLuma::PITCH, reconstruct_4x4(levels, lambda.qp, 0, prediction, overflow));
            state.modes[y + 1][x + 1] = mode;
            work.levels[LUMA + block_at(x, y)] = levels, work.savings[block_at(x, y)] = saving;
            if (overflow) work.overflow = true;
            total += cost;
        }
        __syncwarp();
    }
    if (lane_index() < 4 && work.saving<4>(4 * lane_index()) > 0.0f) total += prices.quadrant[0];
    return sum_lanes<1, 32>(total);
}

// Each four lanes code a block with one mode. That leaves no room for the ninth, so `worst_modes` are left out.
// Returns the cost.
DEVICE float code_intra_8x8(WorkingMb &work, BlocksState &state, Samples &source, const Frame &frame,
                            const MbPos &pos, const Sides &outer, const Lambda &lambda, u32 worst_modes) {
    __shared__ TransformScratch scratch;
    bool top_right = has_top_right(frame, pos);
    const Prices &prices = *frame.prices;
    int lane = lane_index(), part = lane & 3;
    float total = 0.0f;
    ROLLED for (int quadrant = 0; quadrant < 4; quadrant++) {
        // The macroblock at the top right is the last to finish, and the first block does not need it.
        if (quadrant == 1 && top_right) {
            u32 word;
            do word = peek_border(frame, pos.index - frame.columns + 1);
            while (!word);
            if (lane < 8) state.luma.at(16 + lane, -1) = word >> 16;
            __syncwarp();
        }
        int x = (quadrant & 1) * 2, y = quadrant & 2, mode = (lane >> 2) + (lane >> 2 >= int(worst_modes >> 4 * quadrant & 15));
        Block indices = predictor_indices(mode, part);
        Sides sides = sides_at(outer, x, y);
        fill_predictors(state.predictors[0], state.luma, 8, 4 * x, 4 * y, sides, sees_top_right(8, 4 * x, 4 * y, top_right), lane, 32);
        int probable = most_probable_mode(state.modes[y + 1][x], state.modes[y][x + 1]);
        Block original = load_block(source.luma_block(4 * quadrant + part), 16), prediction = predict_block(state.predictors[0], indices);
        bool allowed = block_mode_allowed(mode, sides);
        if (!allowed) prediction = original;
        Levels levels;
        float saving = sum_lanes<1, 4>(quantise<true>(frame, lambda.qp, lambda.error_weight, CAT_LUMA_8X8,
                                                      transform_8x8(original, prediction, scratch), levels)) - prices.quadrant[1];
        float cost = fmaf(lambda.error_weight, sum_lanes<1, 4>(ssd(original, prediction)),
                          prices.block_mode[mode == probable] - fmaxf(saving, 0.0f));
        u32 best = min_lanes<4, 32>(allowed ? cost_key(cost, mode) : ~0u);
        bool wins = mode == int(best & 15);
        __syncwarp();
        if (wins) {
            int block_x = x + (part & 1), block_y = y + (part >> 1);
            store_block(&state.luma.at(4 * block_x, 4 * block_y), BorderedLuma::PITCH, prediction);
            state.modes[block_y + 1][block_x + 1] = mode;
            if (saving > 0.0f) work.levels[LUMA + 4 * quadrant + part] = levels;
        }
        total += __uint_as_float(best);
        bool overflow = false, coded = __any_sync(WARP, wins && saving > 0.0f);
        reconstruct_8x8(coded && lane < 8, work.levels + LUMA + 4 * quadrant, lambda.qp, &state.luma.at(4 * x, 4 * y),
                        BorderedLuma::PITCH, scratch, overflow);
        if (overflow) work.overflow = true;
    }
    if (lane == 0) work.macroblock.transform_8x8 = true;
    return total;
}

// Codes Intra_16x16, and the chroma of every type. Returns the cost of the luma.
DEVICE float code_intra_16x16(WorkingMb &work, Samples &source, const Frame &frame, const Border *borders,
                              const Sides &sides, const Lambda &lambda) {
    const Prices &prices = *frame.prices;
    int lane = lane_index();
    Block original = load_block(source.luma_block(lane & 15), 16);
    SquareMode luma = choose_luma_mode(borders[0], sides, lambda.satd, original);
    SquareMode chroma = choose_chroma_mode(borders + 1, sides, lambda.satd, load_block(source.chroma_block(lane & 7), 16));
    if (lane < 16) store_block(work.samples.luma_block(lane), 16, luma.prediction);
    if (lane < 8) store_block(work.samples.chroma_block(lane), 16, chroma.prediction);
    if (lane == 0) work.macroblock.luma_mode = luma.mode, work.macroblock.chroma_mode = chroma.mode;
    quantise_blocks(work, source, frame, lambda, true);
    float ac_saving = fmaxf(work.saving<16>(LUMA) - prices.intra_16x16_ac, 0.0f);
    reconstruct_blocks(work, 1 << LUMA_DC | (ac_saving > 0.0f ? LUMA_BLOCKS : 0) | worthwhile_chroma(work, prices).blocks,
                       lambda.qp, true, false);
    return lambda.error_weight * sum_lanes<1, 16>(ssd(original, luma.prediction)) - work.savings[LUMA_DC] - ac_saving;
}

DEVICE void code_intra(const Frame &frame, const MbPos &pos) {
    const int WHOLE = I_16X16 - I_4X4;
    __shared__ WorkingMb candidates[3];
    __shared__ Samples source;
    __shared__ Border borders[3];
    __shared__ BlocksState states[2];
    __shared__ float costs[3];
    int warp = threadIdx.x >> 5, lane = lane_index();
    IntraEstimate estimate = frame.intra[pos.index];
    Lambda lambda = lambda_at(frame, pos);
    Sides sides = sides_of(frame, pos);
    WorkingMb &work = candidates[warp];
    if (warp == WHOLE) load_source(source, frame, pos);
    begin_macroblock(work, I_4X4 + warp, lambda.qp);
    __syncthreads();

    float cost = INFINITE_COST;
    if (warp == WHOLE || estimate.types >> warp & 1) {
        BorderWords words = await_neighbours(frame, pos, sides);
        if (warp == WHOLE) {
            unpack_borders(borders, words);
            __syncwarp();
            cost = code_intra_16x16(work, source, frame, borders, sides, lambda);
        } else {
            BlocksState &state = states[warp];
            begin_blocks(state, words);
            __syncwarp();
            cost = warp ? code_intra_8x8(work, state, source, frame, pos, sides, lambda, estimate.worst_modes)
                        : code_intra_4x4(work, state, source, frame, sides, lambda);
            end_blocks(work, state);
        }
    }
    if (lane == 0) costs[warp] = cost + frame.prices->intra_types[warp];
    __syncthreads();
    if (warp) return;
    int best = costs[1] < costs[0];
    write_macroblock(frame, pos, candidates[costs[WHOLE] <= costs[best] ? WHOLE : best], candidates[WHOLE]);
}

// Codes every macroblock that `h264_inter` has left. Thread blocks claim them one at a time from `order`,
// through an atomic counter. Each macroblock comes after its neighbours there, so a neighbour that a block
// waits for has already been claimed by a running block. This cannot deadlock, however few blocks the GPU runs
// at once. An entry has the column in its low half and the row in its high half.
extern "C" __global__ void __launch_bounds__(96) h264_intra(Frame frame, const u32 *order) {
    __shared__ u32 claimed;
    const u32 NONE = ~0u;
    for (;;) {
        if (threadIdx.x == 0) {
            u32 position;
            do {
                u32 next = atomicAdd(frame.counters + NEXT_INTRA, 1u);
                position = next < u32(frame.columns * frame.rows) ? order[next] : NONE;
            } while (position != NONE && frame.borders[32 * ((position >> 16) * frame.columns + (position & 0xffff))]);
            claimed = position;
        }
        __syncthreads();
        if (claimed == NONE) return;
        code_intra(frame, mb_pos(frame, claimed & 0xffff, claimed >> 16));
        __syncthreads();
    }
}
