// Motion search and the choice of each macroblock's type.
//
// A vector is coded as its difference from a prediction out of the neighbours' vectors, so an exact search
// would be serial. Instead all macroblocks are searched at once, in several passes, and each pass predicts from
// the vectors of the pass before. This only makes the estimated costs inexact: the entropy coder predicts from
// the final vectors.
//
// A warp takes one macroblock. A lane takes one 4x4 block, and the two halves of the warp try different
// vectors. A "shape" is one of the four partitionings, P_16X16 to P_8X8.
#include "intra.cuh"
#include "vectors.cuh"

const int SHAPES = 4;
const int ALL_SHAPES = 15;

struct IntraEstimate {
    float cost;
    int type;
};

// What a macroblock keeps between passes.
struct SearchResults {
    Vector vectors[SHAPES][4];
    u16 distortions[SHAPES][4];
    IntraEstimate intra;
};

static_assert(sizeof(SearchResults) == 104, "arguments.rs states these sizes");

// Mirrors `SearchPass` in arguments.rs.
struct SearchPass {
    // From `h264_coarse`, at a quarter of the size.
    const Vector *coarse;
    // The motion field of the previous pass. For the first pass, it is that of the previous picture.
    const Motion *before;
    Motion *after;
    SearchResults *results;
    // The level's limit on vertical vectors, in quarter samples.
    int max_vertical_mv;
    // How many times a search may move at one step size.
    int moves;
    int partitions;
};

// For each shape, the best so far for the partition that covers this lane's block.
struct Search {
    Block source;
    Vector best[SHAPES];
    Vector predicted[SHAPES];
    int cost[SHAPES];
};

DEVICE int lane_quadrant() { return lane_index() >> 2 & 3; }

template <class T> DEVICE T pick(const T (&values)[SHAPES], int shape) {
    return shape & 2 ? (shape & 1 ? values[3] : values[2]) : (shape & 1 ? values[1] : values[0]);
}

DEVICE int mv_cost(const Frame &frame, Vector v, Vector predicted) {
    return frame.satd_lambda * vector_bits(v, predicted) >> 4;
}

// Tries `v` for the `shapes` whose partitions have the same `v` in all their lanes.
DEVICE void try_vector(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos, Vector v,
                       int shapes) {
    const int HORIZONTAL_RANGE = 2048;
    v = vector(clamp_to(x_of(v), -HORIZONTAL_RANGE, HORIZONTAL_RANGE - 1),
               clamp_to(y_of(v), -pass.max_vertical_mv, pass.max_vertical_mv - 1));
    int distortion[SHAPES];
    distortion[P_8X8] = sum_lanes<1, 4>(satd(search.source, predict_luma(frame, pos, lane_index() & 15, v)));
    distortion[P_16X8] = sum_lanes<4, 8>(distortion[P_8X8]);
    distortion[P_8X16] = sum_lanes<8, 16>(distortion[P_8X8]);
    distortion[P_16X16] = sum_lanes<8, 16>(distortion[P_16X8]);
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        if (!(shapes >> shape & 1)) continue;
        int cost = distortion[shape] + mv_cost(frame, v, search.predicted[shape]);
        if (cost < search.cost[shape]) search.cost[shape] = cost, search.best[shape] = v;
    }
}

DEVICE void merge_halves(Search &search, int shapes) {
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        if (!(shapes >> shape & 1)) continue;
        int cost = shuffle_xor(search.cost[shape], 16);
        Vector v = shuffle_xor(search.best[shape], 16);
        if (cost < search.cost[shape] || (cost == search.cost[shape] && v < search.best[shape])) {
            search.cost[shape] = cost, search.best[shape] = v;
        }
    }
}

// Tries each lane's candidate vector on the whole macroblock. Duplicates are tried once.
DEVICE void try_candidates(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos,
                           Vector candidate) {
    u32 open = __ballot_sync(WARP, is_inter(candidate));
    while (open) {
        Vector first = __shfl_sync(WARP, candidate, __ffs(open) - 1);
        open &= ~__ballot_sync(WARP, candidate == first);
        Vector second = open ? __shfl_sync(WARP, candidate, __ffs(open) - 1) : first;
        open &= ~__ballot_sync(WARP, candidate == second);
        try_vector(search, frame, pass, pos, lane_index() < 16 ? first : second, ALL_SHAPES);
    }
    merge_halves(search, ALL_SHAPES);
}

// Diamond search: moves each partition of `shape` to the best of the four vectors around its own, halving
// `step` down to one quarter sample.
DEVICE void diamond(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos, int shape,
                    int step) {
    int shapes = shape == P_16X16 ? ALL_SHAPES : 1 << shape | 1 << P_8X8;
    for (int moves = 0; step;) {
        Vector centre = pick(search.best, shape);
        int offset = lane_index() < 16 ? step : -step;
        ROLLED for (int down = 0; down < 2; down++) {
            try_vector(search, frame, pass, pos,
                       vector(x_of(centre) + (down ? 0 : offset), y_of(centre) + (down ? offset : 0)), shapes);
        }
        merge_halves(search, shapes);
        if (!__any_sync(WARP, pick(search.best, shape) != centre) || ++moves == pass.moves)
            step >>= 1, moves = 0;
    }
}

// Predicts the best vectors again, from `around` and from each other, and updates their costs.
DEVICE void update_costs(Search &search, const Frame &frame, const Neighbours &around) {
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        Vector v = search.best[shape], own[3] = {};
        UNROLL for (int quadrant = 0; quadrant < (shape == P_8X8 ? 3 : shape ? 1 : 0); quadrant++) {
            own[quadrant] = __shfl_sync(WARP, v, 4 * quadrant);
        }
        Vector predicted = predict_vector(around, shape, lane_quadrant(), own[0], own[1], own[2]);
        search.cost[shape] +=
            mv_cost(frame, v, predicted) - mv_cost(frame, v, search.predicted[shape]);
        search.predicted[shape] = predicted;
    }
}

// Adds up one value from each partition of `shape`.
DEVICE int sum_partitions(int value, int shape) {
    return sum_lanes<4, 16>(value) >> (shape == P_16X16 ? 2 : shape == P_8X8 ? 0 : 1);
}

DEVICE int type_bits(int shape) { return shape == P_16X16 ? 1 : shape == P_8X8 ? 9 : 3; }

DEVICE int shape_cost(const Search &search, const Frame &frame, int shape) {
    return sum_partitions(pick(search.cost, shape), shape) + (frame.satd_lambda * type_bits(shape) >> 4);
}

// The cost of the residual that `prediction` leaves in this half's macroblock. The header grows by
// `header_bits` if any of it is sent.
DEVICE float residual_cost(const Quantiser &quantiser, Coefficients residual, float header_bits) {
    RdCost rd = quantise(quantiser, residual, true);
    float saving =
        sum_lanes<4, 16>(fmaxf(quadrant_saving(quantiser, rd), 0.0f)) - header_bits * quantiser.lambda;
    return sum_lanes<1, 16>(rd.energy) - fmaxf(saving, 0.0f);
}

// The best of the three plain Intra_4x4 modes, predicted from the source.
DEVICE Block estimate_4x4_prediction(const Frame &frame, const MbPos &pos, const Block &source) {
    int index = lane_index() & 15, pitch = frame.width();
    bool left = block_x(index) || pos.left, top = block_y(index) || pos.top;
    const u8 *corner =
        frame.source + (pos.row * 16 + 4 * block_y(index)) * pitch + pos.column * 16 + 4 * block_x(index);
    u32 above = top ? *(const u32 *)(corner - pitch) : 0, beside = 0;
    if (left) beside = pack_samples(corner[-1], corner[pitch - 1], corner[2 * pitch - 1], corner[3 * pitch - 1]);
    int mean = border_mean(__vsadu4(beside, 0), left, __vsadu4(above, 0), top, 2), least = 1 << 30;
    Block best = {};
    ROLLED for (int mode = VERTICAL; mode <= DC; mode++) {
        Block block;
        UNROLL for (int y = 0; y < 4; y++)
            block.row[y] = mode == VERTICAL ? above : repeat_sample(mode == DC ? mean : beside >> 8 * y & 255);
        int cost = satd(source, block);
        if (cost < least && mode_allowed(mode, left, top, false)) least = cost, best = block;
    }
    return best;
}

// Estimates the cost of intra coding from the source's own borders, as no neighbour is coded yet.
DEVICE IntraEstimate estimate_intra(const Frame &frame, const MbPos &pos, const Block &source) {
    // The two headers, with a share for the vector prediction that an intra macroblock interrupts.
    const float WHOLE_BITS = 28.0f, BLOCKS_BITS = 55.0f;
    __shared__ Border border;
    load_border(border, frame.source, frame, pos, 0);
    __syncwarp();
    int index = lane_index() & 15, mode = choose_luma_mode(frame, pos, border, source);
    bool whole = lane_index() < 16;
    Coefficients residual =
        transform(source, whole ? predict_square<16>(border, pos, mode, 4 * block_x(index), 4 * block_y(index))
                                : estimate_4x4_prediction(frame, pos, source));
    int dc = hadamard_lanes<16>(residual.at[0]) / 4;
    if (whole) residual.at[0] = dc;
    float cost = residual_cost(quantiser_for(frame.qp, frame.lambda), residual, 0.0f) +
                 (whole ? WHOLE_BITS : BLOCKS_BITS) * frame.lambda;
    float as_whole = __shfl_sync(WARP, cost, 0), as_blocks = __shfl_sync(WARP, cost, 16);
    // Intra_4x4 is slow and delays the macroblocks that wait for this one, so it must be clearly better.
    return {fminf(as_whole, as_blocks), as_blocks < 0.95f * as_whole ? I_4X4 : I_16X16};
}

// The vectors to the right and below, which are predicted from this macroblock's.
struct Successors {
    Vector right;
    Vector below;
};

DEVICE Successors successors_in(const Motion *mv_field, const Frame &frame, const MbPos &pos) {
    return {pos.column + 1 < frame.columns ? mv_field[pos.index + 1].quadrant[0] : ABSENT,
            pos.row + 1 < frame.rows ? mv_field[pos.index + frame.columns].quadrant[0] : ABSENT};
}

// The bits that a successor saves if it has the same vector as this macroblock.
const float SHARED_VECTOR_BITS = 2.5f;

struct Decision {
    float cost;
    int type;
    Vector vector;
};

// Each half of the warp passes a shape and its vectors. This finds their rate-distortion costs by quantising
// the luma residual, and keeps the best in `decision`.
DEVICE void try_modes(Decision &decision, const Search &search, const Frame &frame, const MbPos &pos, int shape,
                      Vector v, Vector skip, const Successors &successors) {
    int bits = sum_partitions(vector_bits(v, pick(search.predicted, shape)), shape) + type_bits(shape) + 2;
    bool skips = shape == P_16X16 && v == skip;
    Coefficients residual = transform(search.source, predict_luma(frame, pos, lane_index() & 15, v));
    float cost = residual_cost(quantiser_for(frame.qp, frame.lambda), residual,
                               RESIDUAL_HEADER_BITS + (skips ? bits : 0));
    int shared = sum_lanes<4, 16>((lane_quadrant() == 1 && v == successors.right) +
                                  (lane_quadrant() == 2 && v == successors.below));
    Decision own = {cost + ((skips ? 0 : bits) - SHARED_VECTOR_BITS * shared) * frame.lambda, shape, v};
    Decision other = {shuffle_xor(own.cost, 16), shuffle_xor(shape, 16), shuffle_xor(v, 16)};
    if (other.cost < own.cost || (other.cost == own.cost && lane_index() >= 16)) own = other;
    if (own.cost < decision.cost) decision = own;
}

DEVICE Decision choose(const Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos,
                       Vector skip) {
    // The two best of the split shapes, as cost and shape in one number.
    int first = 1 << 30, second = first;
    UNROLL for (int shape = P_16X8; shape < SHAPES; shape++) {
        int key = shape_cost(search, frame, shape) << 2 | shape;
        second = min(second, max(first, key));
        first = min(first, key);
    }
    int whole = shape_cost(search, frame, P_16X16);
    int rounds = pass.partitions && first >> 2 < whole + (frame.satd_lambda >> 4) ? 2 : 1;
    bool lower = lane_index() < 16;
    Successors successors = successors_in(pass.before, frame, pos);
    Decision decision = {INFINITE_COST, P_16X16, skip};
    ROLLED for (int round = 0; round < rounds; round++) {
        int shape = round ? (lower ? first : second) & 3 : P_16X16;
        try_modes(decision, search, frame, pos, shape, !round && lower ? skip : pick(search.best, shape), skip,
                  successors);
    }
    return decision;
}

// On a gap diagonal (see GAP_SPACING), inter coding is chosen even if it costs this much more than intra.
const float GAP_TOLERANCE = 1.25f;

// Chooses the type and vectors, and leaves them for the next pass.
DEVICE void decide(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos,
                   const Neighbours &around, IntraEstimate intra) {
    update_costs(search, frame, around);
    Decision decision = choose(search, frame, pass, pos, skip_vector(around));
    bool bridges = in_gap(pos) && (around.left[0] == INTRA || around.top[0] == INTRA);
    if (intra.cost * (bridges ? GAP_TOLERANCE : 1.0f) < decision.cost) decision = {intra.cost, intra.type, INTRA};
    int lane = lane_index(), quadrant = lane_quadrant();
    // Partitions that agree are one partition, which may then be skipped.
    if (decision.type <= P_8X8 && !__any_sync(WARP, decision.vector != __shfl_sync(WARP, decision.vector, 0)))
        decision.type = P_16X16;
    bool changed = __any_sync(WARP, decision.vector != pass.before[pos.index].quadrant[quadrant]);
    if (lane >= 16 || lane & 3) return;
    SearchResults &results = pass.results[pos.index];
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        results.vectors[shape][quadrant] = search.best[shape];
        results.distortions[shape][quadrant] =
            min(search.cost[shape] - mv_cost(frame, search.best[shape], search.predicted[shape]), 0xffff);
    }
    Motion &motion = pass.after[pos.index];
    motion.quadrant[quadrant] = decision.vector;
    if (lane == 0) motion.type = decision.type, motion.changed = changed, results.intra = intra;
}

// The first pass's candidate for this lane. Lanes 0 to 4 have the coarse vectors of this macroblock and its
// four neighbours, lanes 5 to 9 the previous picture's vectors there, and the others the zero vector.
DEVICE Vector first_candidate(const Frame &frame, const SearchPass &pass, const MbPos &pos) {
    int lane = lane_index(), spot = lane % 5;
    int column = clamp_to(pos.column + (spot == 1) - (spot == 2), 0, frame.columns - 1);
    int row = clamp_to(pos.row + (spot == 3) - (spot == 4), 0, frame.rows - 1),
        index = row * frame.columns + column;
    if (lane < 5) return vector(16 * x_of(pass.coarse[index]), 16 * y_of(pass.coarse[index]));
    return lane < 10 ? pass.before[index].quadrant[0] : 0;
}

// A macroblock that is matched this well has nothing to gain from more bits.
DEVICE bool good_enough(const Search &search, const Frame &frame) {
    return search.cost[P_16X16] < 2 * frame.satd_lambda;
}

// The first pass.
extern "C" __global__ void __launch_bounds__(32) h264_search(Frame frame, SearchPass pass) {
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    int index = lane_index() & 15;
    Neighbours around = neighbours_in(pass.before, frame, pos);
    Search search;
    search.source = source_luma(frame, pos, block_x(index), block_y(index));
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        search.best[shape] = 0;
        search.predicted[shape] = predict_vector(around, P_16X16, 0, 0, 0, 0);
        search.cost[shape] = 1 << 28;
    }
    try_candidates(search, frame, pass, pos, first_candidate(frame, pass, pos));

    ROLLED for (int stage = 0; stage < (pass.partitions ? SHAPES : 1); stage++) {
        int shape = -stage & 3;
        if (stage && good_enough(search, frame)) break;
        if (stage == 1) {
            UNROLL for (int split = P_16X8; split < SHAPES; split++) {
                search.cost[split] += mv_cost(frame, search.best[split], search.best[P_16X16]) -
                                      mv_cost(frame, search.best[split], search.predicted[split]);
                search.predicted[split] = search.best[P_16X16];
            }
        }
        if (stage >= 2) {
            // Search 16x8 and 8x16 only if 8x8 is nearly as good as 16x16, and start from the 8x8 vectors.
            if (shape_cost(search, frame, P_8X8) > shape_cost(search, frame, P_16X16) + frame.satd_lambda) break;
            int lanes = shape == P_16X8 ? 4 : 8, from = lane_index() & ~lanes | (lane_index() < 16 ? 0 : lanes);
            try_vector(search, frame, pass, pos, __shfl_sync(WARP, search.best[P_8X8], from), 1 << shape);
            merge_halves(search, 1 << shape);
        }
        diamond(search, frame, pass, pos, shape, stage == 0 ? 8 : stage == 1 ? 4 : 1);
    }

    IntraEstimate intra = good_enough(search, frame) ? IntraEstimate{INFINITE_COST, I_16X16}
                                                     : estimate_intra(frame, pos, search.source);
    decide(search, frame, pass, pos, around, intra);
}

// Every later pass. It revisits only the macroblocks whose neighbours' vectors changed in the previous pass.
extern "C" __global__ void __launch_bounds__(32) h264_refine(Frame frame, SearchPass pass) {
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    int lane = lane_index(), index = lane & 15;
    Neighbours around = neighbours_in(pass.before, frame, pos);
    if (!around.changed) {
        Motion motion = pass.before[pos.index];
        motion.changed = false;
        if (lane == 0) pass.after[pos.index] = motion;
        return;
    }
    const SearchResults &results = pass.results[pos.index];
    IntraEstimate intra = results.intra;
    Search search;
    search.source = source_luma(frame, pos, block_x(index), block_y(index));
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        search.best[shape] = search.predicted[shape] = results.vectors[shape][lane_quadrant()];
        search.cost[shape] = results.distortions[shape][lane_quadrant()] + mv_cost(frame, 0, 0);
    }
    update_costs(search, frame, around);

    Vector known = search.best[P_16X16];
    Vector candidate = lane == 0   ? search.predicted[P_16X16]
                       : lane == 1 ? around.left[0]
                       : lane == 2 ? around.top[0]
                                   : around.top_right;
    try_candidates(search, frame, pass, pos, candidate == known ? ABSENT : candidate);
    if (search.best[P_16X16] != known && !good_enough(search, frame))
        diamond(search, frame, pass, pos, P_16X16, 1);
    decide(search, frame, pass, pos, around, intra);
}
