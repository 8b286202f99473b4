// Estimates what each macroblock would cost as intra, and with which types. No neighbour is coded yet, so it
// predicts from the source, which lets all macroblocks and all their blocks go at once.
#include "intra.cuh"
#include "quantise.cuh"

// Mirrors `IntraSearch` in arguments.rs.
struct IntraSearch {
    // Intra is not tried if the lookahead found it this many times as costly as inter prediction, nor if that costs
    // less than this many bits are worth.
    float cost_limit;
    float least_bits;
    // The source predicts better than the reconstruction will, and most so in small blocks. Each type's cost is
    // multiplied by its factor, for I_4X4, I_8X8 and I_16X16.
    float factors[3];
    // Added to the cost, for the vector prediction that an intra macroblock interrupts.
    float penalty;
    // I_4X4 and I_8X8 are tried unless they cost this many times more than the best type.
    float tolerances[2];
};

// Mirrors `Costs` in lookahead/arguments.rs. The inter costs are null where there is no such reference.
struct LookaheadCosts {
    const u16 *intra;
    const ushort2 *inter[2];
};

DEVICE bool is_hopeless(const IntraSearch &search, const LookaheadCosts &costs, const MbPos &pos, const Lambda &lambda) {
    int inter = costs.inter[0][pos.index].x;
    if (costs.inter[1]) inter = min(inter, min(int(costs.inter[1][pos.index].x), int(costs.inter[1][pos.index].y)));
    return costs.intra[pos.index] > search.cost_limit * inter + 16.0f || 16 * inter < search.least_bits * lambda.satd;
}

// Reads the source's border of one component, where 0 is luma.
DEVICE void load_border(Border &border, const Frame &frame, const MbPos &pos, const Sides &sides, int component) {
    int size = component ? 8 : 16, stride = component ? 2 : 1, pitch = frame.width(), lane = lane_index();
    const u8 *corner = frame.source + row_offset(frame, pos, component ? 16 : 0) + (component == 2) - pitch - stride;
    bool has_above = lane > size ? !component && has_top_right(frame, pos) : lane ? sides.top : sides.corner;
    if (lane < 25) border.top[lane] = has_above ? corner[lane * stride] : 0;
    if (lane <= size) border.left[lane] = (lane ? sides.left : sides.corner) ? corner[lane * pitch] : 0;
}

// One warp for each macroblock. Its first half takes I_4X4, and its second I_8X8.
extern "C" __global__ void __launch_bounds__(32, 24) h264_estimate(Frame frame, IntraSearch search, LookaheadCosts known) {
    __shared__ Border borders[3];
    __shared__ BorderedLuma luma;
    __shared__ u8 predictors[16 + 4][PREDICTOR_COUNT];
    __shared__ TransformScratch scratch;
    const Prices &prices = *frame.prices;
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    IntraEstimate &estimate = frame.intra[pos.index];
    int lane = lane_index(), index = lane & 15;
    Lambda lambda = lambda_at(frame, pos);
    if (frame.slice_type != I_SLICE && !is_refreshed(frame, pos) && is_hopeless(search, known, pos, lambda)) {
        if (lane == 0) estimate.cost = INFINITE_COST;
        return;
    }

    Sides outer = sides_of(frame, pos);
    Block source = source_luma(frame, pos, index);
    UNROLL for (int component = 0; component < 3; component++) load_border(borders[component], frame, pos, outer, component);
    __syncwarp();
    SquareMode whole = choose_luma_mode(borders[0], outer, lambda.satd, source);

    if (lane < 25) luma.at(lane - 1, -1) = borders[0].top[lane];
    if (lane < 16) luma.at(-1, lane) = borders[0].left[lane + 1];
    if (lane < 16) store_block(&luma.at(4 * block_x(index), 4 * block_y(index)), BorderedLuma::PITCH, source);
    __syncwarp();
    bool large = lane >= 16;
    int size = large ? 8 : 4, x = 4 * block_x(index) & -size, y = 4 * block_y(index) & -size;
    u8 *list = predictors[large ? 16 + (index >> 2) : index];
    Sides sides = sides_at(outer, x, y);
    fill_predictors(list, luma, size, x, y, sides, sees_top_right(size, x, y, has_top_right(frame, pos)),
                    large ? lane & 3 : 0, large ? 4 : 1);
    u32 best = ~0u, worst = 0;
    Block prediction = {};
    ROLLED for (int mode = 0; mode < BLOCK_MODES; mode++) {
        Block block = predict_block(list, predictor_indices(mode, large ? lane & 3 : WHOLE_4X4));
        int own = satd(source, block), quadrant = sum_lanes<1, 4>(own);
        // The lowest modes are the most often predicted ones.
        u32 key = (large ? quadrant : own) + (mode > DC ? lambda.satd >> 3 : 0) << 4 | mode;
        if (!block_mode_allowed(mode, sides)) key |= 1u << 31;
        if (key < best) best = key, prediction = block;
        if (mode != DC) worst = max(worst, key);
    }
    int mode = best & 15, step = size / 4;
    int left = shuffle(mode, lane & 16 | block_at(max(x / 4 - step, 0), y / 4));
    int top = shuffle(mode, lane & 16 | block_at(x / 4, max(y / 4 - step, 0)));
    float mode_bits = prices.block_mode[mode == min(x ? left : DC, y ? top : DC)] * (large ? 0.25f : 1.0f);

    float as_blocks = 0.0f, as_whole = 0.0f;
    ROLLED for (int round = 0; round < 2; round++) {
        if (round) prediction = whole.prediction, large = false, mode_bits = 0.0f;
        Coefficients residual = transform_4x4(source, prediction);
        if (round) {
            // The DC transform, with each frequency in one lane.
            float &dc = residual.at[0];
            UNROLL for (int bit = 1; bit < 16; bit *= 2) {
                float other = shuffle_xor(dc, bit);
                dc = 0.5f * 1.41421356f * (lane & bit ? other - dc : other + dc);
            }
        } else if (frame.transform_8x8_mode) {
            Coefficients quarter = transform_8x8(source, prediction, scratch);
            if (large) residual = quarter;
        }
        Levels unused;
        float saving = quantise<true>(frame, lambda.qp, lambda.error_weight, large ? CAT_LUMA_8X8 : CAT_LUMA_4X4, residual, unused);
        saving = fmaxf(sum_lanes<1, 4>(saving) - prices.quadrant[large], 0.0f);
        as_blocks = as_whole;
        as_whole = sum_lanes<1, 16>(fmaf(lambda.error_weight, ssd(source, prediction), mode_bits - 0.25f * saving));
    }

    Block chroma = source_chroma_block(frame, pos, lane & 7);
    float chroma_error = sum_lanes<4, 8>(ssd(chroma, choose_chroma_mode(borders + 1, outer, lambda.satd, chroma).prediction));
    float shared = sum_lanes<1, 4>(chroma_cost(chroma_error * lambda.error_weight * frame.chroma_weight));
    float costs[3] = {shuffle(as_blocks, 0), shuffle(as_blocks, 16), as_whole};
    UNROLL for (int type = 0; type < 3; type++) costs[type] = fmaf(costs[type], search.factors[type], prices.intra_types[type]);
    // Intra_8x8 always reads the corner, if there is one.
    if (!frame.transform_8x8_mode || outer.corner != (pos.left && pos.top)) costs[1] = INFINITE_COST;
    float least = fminf(fminf(costs[0], costs[1]), costs[2]);
    u32 worst_modes = sum_lanes<4, 16>((worst & 15) << (index & 12));
    if (lane != 16) return;
    estimate.cost = least + shared + search.penalty;
    estimate.types = (costs[0] <= least * search.tolerances[0]) | (costs[1] <= least * search.tolerances[1]) << 1;
    estimate.worst_modes = worst_modes;
}
