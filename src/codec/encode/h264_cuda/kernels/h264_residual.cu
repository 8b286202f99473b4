// Codes the residual of every macroblock and reconstructs the picture, before deblocking.
#include "draft.cuh"
#include "intra.cuh"
#include "vectors.cuh"

// One warp for each macroblock. It leaves those that `field` marks as intra to `h264_intra`. With no
// field, every macroblock repeats the reference.
extern "C" __global__ void __launch_bounds__(32) h264_inter(Frame frame, const Motion *field) {
    __shared__ Draft draft;
    Place place = place_of(frame, blockIdx.x, blockIdx.y);
    if (field && field[place.index].type > P_8X8) {
        if (lane_index() == 0) frame.macroblocks[place.index].motion.type = field[place.index].type;
        return;
    }
    begin_draft(draft, field ? field[place.index] : Motion{});
    const Motion &motion = draft.macroblock.motion;
    int lane = lane_index(), index = lane & 15;

    Quantiser luma_quantiser = quantiser_for(frame.qp, frame.lambda);
    Block luma = predict_luma(frame, place, index, motion.quadrant[index >> 2]);
    Coefficients levels = transform(source_luma(frame, place, block_x(index), block_y(index)), luma);
    float saving = fmaxf(quadrant_saving(luma_quantiser, quantise(luma_quantiser, levels, true)), 0.0f);

    Quantiser chroma_quantiser = quantiser_for(chroma_qp(frame.qp), frame.lambda);
    Block chroma = predict_chroma(frame, place, lane & 7, motion.quadrant[lane & 3]);
    ChromaLevels chroma_levels =
        quantise_chroma(chroma_quantiser, source_chroma(frame, place, lane & 7), chroma);

    bool skippable = field && can_skip(motion, neighbours_in(field, frame, place));
    float header = (skippable ? SKIP_SAVES_BITS : 0.0f) + RESIDUAL_HEADER_BITS;
    bool keep = sum_lanes<4, 16>(saving) + fmaxf(chroma_levels.saving, 0.0f) > header * frame.lambda && field;

    drop_unless(keep && saving > 0.0f, levels);
    bool overflow = false;
    luma = reconstruct(luma_quantiser, levels, 0, luma, overflow);
    if (lane < 16) draft_luma(draft, index, levels, luma, overflow);
    draft_chroma(draft, chroma_quantiser, chroma_levels, chroma, keep);
    commit(frame, place, draft, draft);
    if (lane == 0) frame.finished[place.index] = frame.stamp;
}

DEVICE void code_intra_chroma(Draft &draft, const Frame &frame, const Place &place, const Border borders[2],
                              const Block &source) {
    int index = lane_index() & 7, x = (index & 1) * 4, y = (index & 2) * 2;
    // intra_chroma_pred_mode swaps the numbers of DC and vertical.
    int code = lane_index() >> 3, mode = code & 1 ? code : code ^ 2;
    Block prediction = predict_square<8>(borders[index >> 2], place, mode, x, y);
    u32 cost = sum_lanes<1, 8>(satd(source, prediction)) + (frame.bit_price * unsigned_bits(code) >> 4);
    bool allowed = mode_allowed(mode, place.left, place.top, place.corner);
    code = min_lanes<8, 32>(allowed ? cost << 2 | code : ~0u) & 3;
    UNROLL for (int line = 0; line < 4; line++)
        prediction.row[line] = __shfl_sync(WARP, prediction.row[line], 8 * code + index);

    Quantiser quantiser = quantiser_for(chroma_qp(frame.qp), frame.lambda);
    ChromaLevels levels = quantise_chroma(quantiser, source, prediction);
    draft_chroma(draft, quantiser, levels, prediction, true);
    if (lane_index() == 0) draft.macroblock.chroma_mode = code;
}

// Returns the cost.
DEVICE float code_intra_16x16(Draft &draft, const Frame &frame, const Place &place, const Border &border,
                              const Block &source) {
    int index = lane_index() & 15, x = block_x(index), y = block_y(index);
    int mode = choose_luma_mode(frame, place, border, source);
    Block prediction = predict_square<16>(border, place, mode, 4 * x, 4 * y);
    Quantiser quantiser = quantiser_for(frame.qp, frame.lambda);
    Coefficients levels = transform(source, prediction);
    Worth dc_worth;
    int dc = quantise_dc(quantiser, hadamard_lanes<16>(levels.at[0]), 4.0f, dc_worth);
    Worth ac_worth = quantise(quantiser, levels, false);
    float ac_saving = fmaxf(sum_lanes<1, 16>(ac_worth.saving) - 20.0f * frame.lambda, 0.0f);
    float dc_saving = fmaxf(sum_lanes<1, 16>(dc_worth.saving), 0.0f);
    drop_unless(ac_saving > 0.0f, levels);
    if (dc_saving == 0.0f) dc = 0;

    bool overflow = abs(dc) > MAX_LEVEL;
    Block block = reconstruct(quantiser, levels, hadamard_lanes<16>(dc) * quantiser.level_scale[0] + 2 >> 2,
                              prediction, overflow);
    if (lane_index() < 16) {
        draft_luma(draft, index, levels, block, overflow);
        // The butterflies leave the frequencies in the order 0, 3, 1, 2.
        draft.levels[LUMA_DC].at[zigzag_step(4 * (0x2130 >> 4 * y & 3) + (0x2130 >> 4 * x & 3))] = dc;
    }
    if (lane_index() == 0) draft.macroblock.luma_mode = mode;
    return sum_lanes<1, 16>(dc_worth.energy + ac_worth.energy) - dc_saving - ac_saving + 6.0f * frame.lambda;
}

// What Intra_4x4 works on. Samples and modes start one row and one column before the macroblock.
struct __align__(16) BlockCanvas {
    u8 source[16][16];
    u8 samples[17][20];
    signed char modes[5][5];
    u8 palettes[2][PALETTE_SIZE];

    __device__ u8 &sample(int x, int y) { return samples[y + 1][x + 4]; }
};

DEVICE void begin_canvas(BlockCanvas &canvas, const Frame &frame, const Place &place, const Border &border) {
    int lane = lane_index();
    const volatile Macroblock *own = frame.macroblocks + place.index;
    if (lane <= 16) {
        canvas.sample(lane - 1, -1) = border.top[lane];
        if (lane) canvas.sample(-1, lane - 1) = border.left[lane];
    } else if (lane <= 20) {
        canvas.modes[0][lane - 16] = place.top ? own[-frame.columns].block_modes[12 + lane - 17] : -1;
        canvas.modes[lane - 16][0] = place.left ? own[-1].block_modes[4 * (lane - 17) + 3] : -1;
    }
    __syncwarp();
}

// Half a warp lists the samples that the modes of the block at `x`, `y` choose from.
DEVICE void fill_palette(u8 *palette, BlockCanvas &canvas, int x, int y, bool left, bool top) {
    // Blocks whose top right neighbour comes later, or lies in the next macroblock.
    const u32 NO_TOP_RIGHT = 1 << 3 | 1 << 5 | 1 << 7 | 1 << 11 | 1 << 13 | 1 << 15;
    int entry = lane_index() & 15, last = NO_TOP_RIGHT >> block_at(x, y) & 1 ? 8 : 12;
    auto border = [&](int i) -> int {
        i = clamp_to(i, 0, last);
        return canvas.sample(4 * x + max(i - 5, -1), 4 * y + max(3 - i, -1));
    };
    int before = border(entry - 1), own = border(entry), after = border(entry + 1);
    int mean = border_mean(border(0) + border(1) + border(2) + border(3), left,
                           border(5) + border(6) + border(7) + border(8), top, 2);
    palette[entry] = entry == MEAN ? mean : own;
    palette[TWO_TAPS + entry] = own + after + 1 >> 1;
    palette[THREE_TAPS + entry] = before + 2 * own + after + 2 >> 2;
}

// Each half of the warp takes one block of a diagonal, and each of its lanes codes it with one mode.
// Returns the cost.
DEVICE float code_intra_4x4(Draft &draft, BlockCanvas &canvas, const Frame &frame, const Place &place,
                            const Block &entries) {
    int half = lane_index() >> 4, mode = lane_index() & 15;
    Quantiser quantiser = quantiser_for(frame.qp, frame.lambda);
    u8 *palette = canvas.palettes[half];
    float total = 0.0f;
    ROLLED for (int diagonal = 0; diagonal < 10; diagonal++) {
        int row = (diagonal >> 1) - half, y = row & 3, x = diagonal - 2 * row;
        bool left = x || place.left, top = y || place.top, active = row == y;
        if (active) fill_palette(palette, canvas, x, y, left, top);
        int likely = likely_mode(canvas.modes[y + 1][x], canvas.modes[y][x + 1]);
        __syncwarp();

        Block prediction = {};
        UNROLL for (int i = 0; i < 16; i++)
            prediction.row[i >> 2] |= u32(palette[entries.at(i & 3, i >> 2)]) << 8 * (i & 3);
        Coefficients levels = transform(load_block(&canvas.source[4 * y][4 * x], 16), prediction);
        Worth worth = quantise(quantiser, levels, true);
        float cost = fmaxf(worth.energy - worth.saving, 0.0f) + (mode == likely ? 2.0f : 5.0f) * frame.lambda;
        // Never reading the macroblock at the top right shortens the wavefront.
        bool reads_next = x == 3 && y == 0 && (mode == DOWN_LEFT || mode == VERTICAL_LEFT);
        bool allowed = block_mode_allowed(mode, left, top, x || y ? left && top : place.corner) && !reads_next;
        // Positive floats sort as their bits do.
        u32 best = min_lanes<1, 16>(allowed ? __float_as_uint(cost) & ~15u | mode : ~0u);
        __syncwarp();
        if (active && mode == int(best & 15)) {
            bool overflow = false;
            Block block = reconstruct(quantiser, levels, 0, prediction, overflow);
            store_block(&canvas.sample(4 * x, 4 * y), sizeof canvas.samples[0], block);
            canvas.modes[y + 1][x + 1] = draft.macroblock.block_modes[4 * y + x] = mode;
            draft_luma(draft, block_at(x, y), levels, block, overflow);
            total += cost;
        }
        __syncwarp();
    }
    return sum_lanes<1, 32>(total) + 4.0f * frame.lambda;
}

DEVICE void await_neighbours(const Frame &frame, const Place &place) {
    int lane = lane_index(), left = lane & 1, up = lane >> 1;
    if (lane == 1 ? place.left : lane == 2 ? place.top : lane == 3 && place.corner) {
        const volatile u32 *finished = frame.finished + place.index - up * frame.columns - left;
        while (*finished != frame.stamp) {}
        __threadfence();
    }
    __syncwarp();
}

// Two warps code one macroblock. The second tries Intra_16x16. The first tries Intra_4x4 unless the
// search ruled that out, and the one with less to do takes the chroma.
DEVICE void code_intra(const Frame &frame, const Place &place, const Block &entries) {
    __shared__ Draft drafts[2];
    __shared__ Border borders[4];
    __shared__ BlockCanvas canvas;
    __shared__ float costs[2];
    int warp = threadIdx.x >> 5, lane = lane_index(), x = block_x(lane & 15), y = block_y(lane & 15);
    Block luma = source_luma(frame, place, x, y), chroma = source_chroma(frame, place, lane & 7);
    bool try_blocks = !frame.predicted || frame.macroblocks[place.index].motion.type == I_4X4;
    int chroma_warp = try_blocks;
    if (threadIdx.x < 16) store_block(&canvas.source[4 * y][4 * x], 16, luma);
    begin_draft(drafts[warp], intra_motion(warp ? I_16X16 : I_4X4));

    await_neighbours(frame, place);
    load_border(borders[warp], frame.unfiltered, frame, place, 0);
    if (warp == chroma_warp) {
        load_border(borders[2], frame.unfiltered, frame, place, 1);
        load_border(borders[3], frame.unfiltered, frame, place, 2);
    }
    __syncwarp();
    if (warp == chroma_warp) code_intra_chroma(drafts[warp], frame, place, borders + 2, chroma);
    float cost = NEVER;
    if (warp) {
        cost = code_intra_16x16(drafts[1], frame, place, borders[1], luma);
    } else if (try_blocks) {
        begin_canvas(canvas, frame, place, borders[0]);
        cost = code_intra_4x4(drafts[0], canvas, frame, place, entries);
    }
    if (lane == 0) costs[warp] = cost;
    __syncthreads();
    if (warp) return;
    commit(frame, place, drafts[costs[1] <= costs[0]], drafts[chroma_warp]);
    __threadfence();
    __syncwarp();
    if (lane == 0) *(volatile u32 *)&frame.finished[place.index] = frame.stamp;
}

// Codes every macroblock that is not finished. Blocks draw them from `order` (column in the low half,
// row in the high half), where each comes after its neighbours. So whatever a block waits for is in
// the hands of a block that is running, however few the GPU runs at once.
extern "C" __global__ void __launch_bounds__(64) h264_intra(Frame frame, const u32 *order) {
    __shared__ u32 drawn;
    const u32 NONE = ~0u;
    Block entries = {};
    UNROLL for (int i = 0; i < 16; i++)
        entries.row[i >> 2] |= palette_entry(lane_index() & 15, i & 3, i >> 2) << 8 * (i & 3);
    for (;;) {
        if (threadIdx.x == 0) {
            u32 position;
            do {
                u32 ticket = atomicAdd(frame.ticket, 1u);
                position = ticket < u32(frame.columns * frame.rows) ? order[ticket] : NONE;
            } while (position != NONE &&
                     frame.finished[y_of(position) * frame.columns + x_of(position)] == frame.stamp);
            drawn = position;
        }
        __syncthreads();
        if (drawn == NONE) return;
        code_intra(frame, place_of(frame, x_of(drawn), y_of(drawn)), entries);
        __syncthreads();
    }
}
