// Chooses each macroblock's motion, or intra coding, by its cost in bits.
//
// A vector is coded as its difference from a prediction out of the neighbours' vectors, and a skipped macroblock
// takes its motion from them. So each choice depends on those to the left and above. A parallel pass lets all
// macroblocks choose at once, from their neighbours' choices of the pass before. Repeated passes converge on the
// serial result, and revisit only macroblocks whose neighbours changed. A serial pass, which runs as a wavefront,
// gets there at once but takes longer. Either way the stream is right, because `h264_syntax` derives the syntax
// from the final vectors.
//
// The first pass takes the neighbours' motion from the search, or from the picture before. That motion has settled
// already, so where the scene moves steadily, the passes of many pictures add up.
//
// A warp takes one macroblock, and each lane holds one quadrant of one of its eight candidates. What a
// candidate's residual costs does not depend on the neighbours, so it is measured once and kept between passes.
#include "inter.cuh"
#include "quantise.cuh"

// Mirrors `DecisionPass` in arguments.rs.
struct DecisionPass {
    const Motion *before;
    Motion *after;
    Candidate *candidates;
    int is_serial;
    // Whether to visit every macroblock.
    int visits_all;
    // How many of the proposals of round 0 are made.
    int proposals;
    // How many times the best candidate's vectors are moved by a quarter sample.
    int refinements;
    // Whether split candidates may take partitions from the others.
    int mixes;
    // A candidate is measured unless it would lose even with this share of the best residual's cost.
    float hope;
    // The bits that a later neighbour saves if it has the same motion as this macroblock.
    float shared_motion_bits;
    // What explicit motion is taken to cost at least, when skipping is judged without pricing the others.
    float least_motion_bits;
    // Whether this is the picture's first pass, so that no choice in `before` has been weighed for this picture.
    int is_first;
};

struct __align__(16) DecisionState {
    TransformScratch scratch;
    Vector vectors[8][2][4];
    Neighbours around;
};

// A macroblock while it chooses.
struct Choice {
    Candidate own;
    // The motion that skipping gives this lane's quadrant, and that of the later neighbour which touches it.
    Vector inferred[2];
    Vector successor[2];
    // One bit at the first lane of each candidate that must not be replaced.
    u32 kept;
    // The `Type` of this lane's candidate, and its cost.
    int type;
    float cost;
};

// The first lane of each candidate.
const u32 FIRST_LANES = 0x11111111;

// From one bit for each lane, one at the first lane of each candidate whose four bits are set.
DEVICE u32 whole_candidates(u32 lanes) {
    lanes &= lanes >> 1;
    return lanes & lanes >> 2 & FIRST_LANES;
}

DEVICE bool same_motion(const Vector (&a)[2], const Vector (&b)[2]) { return a[0] == b[0] && a[1] == b[1]; }
DEVICE bool is_motion(const Vector (&vectors)[2]) { return is_used(min(vectors[0], vectors[1])); }

// The first lane of the candidate with the least `cost`, or -1 if all are infinite.
DEVICE int cheapest(float cost) {
    // Positive floats sort as their bits do. The offset makes room for rewards.
    const float OFFSET = 64.0f;
    u32 key = min_lanes<4, 32>(cost < INFINITE_COST ? __float_as_uint(cost + OFFSET) & ~7u | lane_index() >> 2 : ~0u);
    return key == ~0u ? -1 : 4 * int(key & 7);
}

// Makes `vectors`, which each lane gives for its quadrant, a candidate. Returns whether it is a new one.
DEVICE bool propose(Choice &choice, const Frame &frame, const MbPos &pos, const Vector (&vectors)[2]) {
    bool allowed = is_motion(vectors) && y_of(vectors[0]) <= max_vertical_vector(frame, pos);
    if (__any_sync(WARP, !allowed)) return false;
    u32 equal = __ballot_sync(WARP, same_motion(choice.own.vectors, vectors));
    choice.kept |= whole_candidates(equal);
    if (whole_candidates(equal)) return false;
    u32 free = __ballot_sync(WARP, !is_motion(choice.own.vectors)) & FIRST_LANES;
    if (!free) free = FIRST_LANES << 4 * SEARCHED_CANDIDATES & ~choice.kept;
    if (!free) return false;
    int first = __ffs(free) - 1, lane = lane_index();
    choice.kept |= 1 << first;
    // Another candidate may have measured this quadrant already.
    u32 twins = equal & __ballot_sync(WARP, choice.own.coded != PENDING) & FIRST_LANES << (lane & 3);
    float coded = shuffle(choice.own.coded, __ffs(twins) - 1), plain = shuffle(choice.own.plain, __ffs(twins) - 1);
    if ((lane & ~3) == first) choice.own = {{vectors[0], vectors[1]}, twins ? coded : PENDING, plain};
    return true;
}

DEVICE float difference_bits(const Prices &prices, int difference) {
    int size = abs(difference);
    // From 9 on, a third-order Exp-Golomb code follows (9.3.2.3).
    return __ldg(prices.differences + min(size, 9)) + (size > 16 ? 2 * (highest_bit(size - 1) - 3) : 0);
}

// The bits of this lane's quadrant's motion, if it were a partition of `type` in a macroblock with `siblings`.
DEVICE float partition_bits(const Choice &choice, const Frame &frame, const Neighbours &around,
                            const Vector (&siblings)[2][4], int type) {
    const Prices &prices = *frame.prices;
    float bits = 0.0f;
    if (type == INTER_8X8 && frame.slice_type == B_SLICE) {
        if (same_motion(choice.own.vectors, choice.inferred)) return __ldg(prices.sub_types);
        bits = __ldg(prices.sub_types + is_used(choice.own.vectors[0]) + 2 * is_used(choice.own.vectors[1]));
    }
    ROLLED for (int list = 0; list < frame.lists(); list++) {
        Vector v = list ? choice.own.vectors[1] : choice.own.vectors[0];
        if (!is_used(v)) continue;
        Vector predicted = predict_vector(around.vectors[list], siblings[list], type, lane_index() & 3, reference_of(v));
        bits += difference_bits(prices, x_of(v) - x_of(predicted)) + difference_bits(prices, y_of(v) - y_of(predicted));
        if (frame.references[list] > 1) bits += __ldg(prices.references + reference_of(v));
    }
    return bits;
}

// The value of mb_type (Tables 7-13 and 7-14).
DEVICE int mb_type(const Frame &frame, const Vector (&own)[2][4], int type) {
    if (frame.slice_type != B_SLICE) return type;
    // 0 is list 0, 1 is list 1, and 2 is both.
    auto direction = [&](int quadrant) { return is_used(own[1][quadrant]) << is_used(own[0][quadrant]); };
    if (type == INTER_16X16) return 1 + direction(0);
    if (type == INTER_8X8) return 22;
    return 2 * int(0xa98735642ull >> 4 * (3 * direction(0) + direction(3)) & 15) + (type == INTER_8X16);
}

// Measures the candidates that start at two lanes, each in one half of the warp.
DEVICE void measure(Choice &choice, DecisionState &state, const Frame &frame, const MbPos &pos, const Lambda &lambda,
                    int first, int second) {
    int lane = lane_index(), index = lane & 15;
    const auto &vectors = state.vectors[(lane < 16 ? first : second) >> 2];
    Block source = source_luma(frame, pos, index);
    ChromaBlock chroma = source_chroma(frame, pos, index);
    Prediction prediction = predict<true>(frame, pos, index, vectors[0][index >> 2], vectors[1][index >> 2]);
    float luma_error = lambda.error_weight * sum_lanes<1, 4>(ssd(source, prediction.luma));
    float chroma_error = lambda.error_weight * frame.chroma_weight *
                         sum_lanes<1, 4>(ssd(chroma.row[0], prediction.chroma.row[0]) + ssd(chroma.row[1], prediction.chroma.row[1]));
    float plain = luma_error + chroma_error, coded = luma_error + chroma_cost(chroma_error);
    if (__any_sync(WARP, luma_error > LEAST_RESIDUAL_BITS)) {
        bool large = frame.transform_8x8_mode;
        Coefficients residual =
            large ? transform_8x8(source, prediction.luma, state.scratch) : transform_4x4(source, prediction.luma);
        Levels unused;
        float saving = quantise<true>(frame, lambda.qp, lambda.error_weight, large ? CAT_LUMA_8X8 : CAT_LUMA_4X4, residual, unused);
        coded = fmaxf(coded - fmaxf(sum_lanes<1, 4>(saving) - frame.prices->quadrant[large], 0.0f), 0.0f);
    }
    int from = ((lane & ~3) == first ? 0 : 16) + 4 * (lane & 3);
    coded = shuffle(coded, from), plain = shuffle(plain, from);
    if ((lane & ~3) == first || (lane & ~3) == second) choice.own.coded = coded, choice.own.plain = plain;
}

// Finds the cost and type of every candidate that could be the best. The others get an infinite cost.
DEVICE void evaluate(Choice &choice, DecisionState &state, const Frame &frame, const DecisionPass &pass,
                     const MbPos &pos, const Lambda &lambda, const float *skip_flag) {
    const Prices &prices = *frame.prices;
    int lane = lane_index(), quadrant = lane & 3;
    auto &siblings = state.vectors[lane >> 2];
    __syncwarp();
    UNROLL for (int list = 0; list < 2; list++) siblings[list][quadrant] = choice.own.vectors[list];
    __syncwarp();
    bool exists = is_motion(choice.own.vectors);
    bool inferred = whole_candidates(__ballot_sync(WARP, same_motion(choice.own.vectors, choice.inferred))) >> (lane & ~3) & 1;
    int shape = partitioning(siblings);
    bool direct = inferred && frame.slice_type == B_SLICE, starts = partition_starts(shape) >> quadrant & 1;
    float header = sum_lanes<1, 4>(starts && !direct ? partition_bits(choice, frame, state.around, siblings, shape) : 0.0f) +
                   __ldg(prices.inter_types + (direct ? 0 : mb_type(frame, siblings, shape))) + skip_flag[0] + prices.no_residual;
    float reward = sum_lanes<1, 4>(same_motion(choice.own.vectors, choice.successor) ? pass.shared_motion_bits : 0.0f);
    float least_bits = (inferred ? skip_flag[1] : header) - reward;
    for (;;) {
        bool known = whole_candidates(__ballot_sync(WARP, choice.own.coded != PENDING)) >> (lane & ~3) & 1;
        float coded = sum_lanes<1, 4>(choice.own.coded), plain = sum_lanes<1, 4>(choice.own.plain);
        float with_residual = coded + header + prices.residual - reward;
        choice.cost = known ? fminf(with_residual, plain + least_bits) : INFINITE_COST;
        choice.type = !inferred ? shape : choice.cost < with_residual ? SKIP : DIRECT;
        int best = cheapest(choice.cost);
        float allowance = shuffle(choice.cost - pass.hope * coded, best);
        u32 open = __ballot_sync(WARP, exists && !known && (best < 0 || least_bits < allowance)) & FIRST_LANES;
        if (!open) return;
        // The inferred motion goes first, since it rules out the most others.
        u32 urgent = __ballot_sync(WARP, inferred) & open;
        int first = __ffs(urgent ? urgent : open) - 1;
        open ^= 1 << first;
        measure(choice, state, frame, pos, lambda, first, open ? __ffs(open) - 1 : first);
    }
}

// The best split candidate, with each partition taken from the candidate that serves it best.
DEVICE void mix(Vector (&mixed)[2], const Choice &choice, const DecisionState &state, const Frame &frame) {
    int base = cheapest(choice.type > INTER_16X16 && choice.type <= INTER_8X8 ? choice.cost : INFINITE_COST);
    if (base < 0) return;
    int shape = shuffle(choice.type, base), quadrant = lane_index() & 3;
    float cost = choice.own.coded;
    if (partition_starts(shape) >> quadrant & 1) cost += partition_bits(choice, frame, state.around, state.vectors[base >> 2], shape);
    int source = quadrant;
    if (shape != INTER_8X8) cost += shuffle_xor(cost, shape), source &= ~shape;
    int best = cheapest(choice.cost < INFINITE_COST ? cost : INFINITE_COST);
    UNROLL for (int list = 0; list < 2; list++) mixed[list] = state.vectors[best >> 2][list][source];
}

// The proposals of one round. Round 0 has the inferred motion, the macroblock's last choice with its predicted
// vectors, and the motion to the left and above. Odd rounds mix, and even ones move the best candidate's vectors.
DEVICE bool propose_round(Choice &choice, const DecisionState &state, const Frame &frame, const DecisionPass &pass,
                          const MbPos &pos, const Vector (&leader)[2], int round) {
    bool any = false;
    ROLLED for (int i = 0; i < (round & 1 ? pass.mixes : round ? 4 : pass.proposals); i++) {
        Vector vectors[2] = {UNUSED, UNUSED};
        if (round & 1) {
            mix(vectors, choice, state, frame);
        } else if (round) {
            int offset = i & 1 ? 1 : -1, x = i & 2 ? 0 : offset;
            bool second = !is_used(leader[0]) || (is_used(leader[1]) && !(round & 2));
            Vector v = moved(frame, pos, second ? leader[1] : leader[0], x, offset - x);
            vectors[0] = second ? leader[0] : v, vectors[1] = second ? v : leader[1];
        } else {
            UNROLL for (int list = 0; list < 2; list++) {
                const Vector *around = state.around.vectors[list];
                if (i == 0) vectors[list] = choice.inferred[list];
                if (i >= 2) vectors[list] = min(around[i == 2 ? LEFT : TOP], UNUSED);
                if (i == 1 && list < frame.lists()) {
                    Vector known = shuffle(leader[list], 0);
                    if (is_used(known)) vectors[list] = predict_vector(around, around, INTER_16X16, 0, reference_of(known));
                }
            }
        }
        any |= propose(choice, frame, pos, vectors);
    }
    return any;
}

// What a macroblock learns from its neighbours, beside their vectors.
struct Surroundings {
    bool changed;
    // How many of those to the left and above are skipped, and whether either is intra.
    int skipped;
    bool intra;
};

// A serial pass waits here until other thread blocks have written the neighbours. Each word tells by itself whether
// it has arrived, so no memory fence is needed.
DEVICE Surroundings load_neighbours(Neighbours &around, const Frame &frame, const DecisionPass &pass, const MbPos &pos) {
    int lane = lane_index(), neighbour = lane & 7, list = lane >> 3 & 1;
    int index = lane < 16 && neighbour < NEIGHBOURS ? neighbour_index(frame, pos, neighbour) : -1;
    Vector v = ABSENT;
    u32 type = INTER_16X16, changed = false;
    if (index >= 0) {
        const volatile Motion &motion = (pass.is_serial ? pass.after : pass.before)[index];
        u32 changed_before = pass.before[index].changed;
        do v = motion.vectors[list][neighbour_quadrant(neighbour)], type = motion.type, changed = motion.changed;
        while (v == UNDECIDED || type == UNDECIDED || changed == UNDECIDED);
        changed |= changed_before;
    }
    __syncwarp();
    if (lane < 16 && neighbour < NEIGHBOURS) around.vectors[list][neighbour] = v;
    __syncwarp();
    const u32 SIDES = 1 << LEFT | 1 << TOP;
    u32 kinds = __ballot_sync(WARP, list ? is_intra(type) : type == SKIP);
    return {bool(__any_sync(WARP, changed)), __popc(kinds & SIDES), bool(kinds & SIDES << 8)};
}

// The cost of the inferred motion's error, with no residual. Each half of the warp predicts from one list.
DEVICE float inferred_error(const Choice &choice, const Frame &frame, const MbPos &pos, const Lambda &lambda) {
    int lane = lane_index(), index = lane & 15;
    Vector first = shuffle(choice.inferred[0], index >> 2), second = shuffle(choice.inferred[1], index >> 2);
    int list = lane < 16 ? !is_used(first) : is_used(second);
    Block source = source_luma(frame, pos, index), luma = predict_luma(frame, pos, index, list, list ? second : first);
    ChromaBlock source_pairs = source_chroma(frame, pos, index), chroma = predict_chroma(frame, pos, index, list, list ? second : first);
    // Each half goes on with half of the rows.
    u32 own[3], other[3], wanted[3];
    UNROLL for (int i = 0; i < 3; i++) {
        u32 upper = i < 2 ? luma.row[i] : chroma.row[0], lower = i < 2 ? luma.row[i + 2] : chroma.row[1];
        own[i] = lane < 16 ? upper : lower, other[i] = lane < 16 ? lower : upper;
        wanted[i] = i < 2 ? (lane < 16 ? source.row[i] : source.row[i + 2]) : lane < 16 ? source_pairs.row[0] : source_pairs.row[1];
    }
    if (is_used(first) && is_used(second)) {
        u32 share = frame.implicit_weights[reference_of(first)][reference_of(second)];
        UNROLL for (int i = 0; i < 3; i++) own[i] = blend(own[i], shuffle_xor(other[i], 16), list ? 64 - share : share);
    }
    return lambda.error_weight * sum_lanes<1, 32>(ssd(wanted[0], own[0]) + ssd(wanted[1], own[1]) + frame.chroma_weight * ssd(wanted[2], own[2]));
}

// Whether skipping is better than any measured candidate could be. Most visits after the first end here.
DEVICE bool is_clearly_skipped(const Choice &choice, const Frame &frame, const DecisionPass &pass, const MbPos &pos,
                               const Lambda &lambda, const float *skip_flag, float intra_cost) {
    float rival = sum_lanes<1, 4>(choice.own.coded == PENDING ? INFINITE_COST : choice.own.coded);
    rival = __uint_as_float(min_lanes<4, 32>(__float_as_uint(rival))) + frame.prices->no_residual + pass.least_motion_bits;
    return inferred_error(choice, frame, pos, lambda) + skip_flag[1] < fminf(rival, intra_cost) + skip_flag[0];
}

DEVICE void decide(DecisionState &state, const Frame &frame, const DecisionPass &pass, const MbPos &pos) {
    int lane = lane_index(), quadrant = lane & 3;
    const Motion &before = pass.before[pos.index];
    Vector previous[2] = {before.vectors[0][quadrant], before.vectors[1][quadrant]}, leader[2] = {previous[0], previous[1]};
    int type = before.type;
    // A serial pass loads these before it waits, and a parallel one only if it needs them.
    Choice choice;
    Lambda lambda;
    float intra_cost;
    auto load_own = [&] {
        choice.own = pass.candidates[32 * pos.index + lane];
        int successor = quadrant == 1 && pos.column + 1 < frame.columns ? 1 : quadrant == 2 && pos.row + 1 < frame.rows ? frame.columns : 0;
        UNROLL for (int list = 0; list < 2; list++)
            choice.successor[list] = successor ? pass.before[pos.index + successor].vectors[list][0] : ABSENT;
        lambda = lambda_at(frame, pos);
        intra_cost = is_refreshed(frame, pos) ? -INFINITE_COST : frame.intra[pos.index].cost;
    };
    if (pass.is_serial) load_own();
    Surroundings surroundings = load_neighbours(state.around, frame, pass, pos);
    const float *skip_flag = frame.prices->skip[surroundings.skipped];
    bool visits = pass.visits_all || surroundings.changed;
    if (visits) {
        if (!pass.is_serial) load_own();
        Vector inferred = inferred_vector(frame, pos, state.around, lane >> 2 & 1, quadrant);
        UNROLL for (int list = 0; list < 2; list++) choice.inferred[list] = shuffle(inferred, 4 * list + quadrant);
        // A skipped macroblock stays so while its inferred motion is the same.
        visits = pass.is_first || type != SKIP || __any_sync(WARP, !same_motion(previous, choice.inferred));
    }
    // The shortcut knows nothing of the vectors that intra refresh forbids.
    if (visits && !pass.visits_all && pos.row >= frame.refresh_rows[0] && is_clearly_skipped(choice, frame, pass, pos, lambda, skip_flag, intra_cost))
        visits = false, type = SKIP, leader[0] = choice.inferred[0], leader[1] = choice.inferred[1];
    if (visits) {
        float cost = INFINITE_COST;
        ROLLED for (int round = 0; round < 2 + 2 * pass.refinements; round++) {
            if (round >= 2 && type == SKIP) break;
            choice.kept = whole_candidates(__ballot_sync(WARP, same_motion(choice.own.vectors, leader)));
            if (!propose_round(choice, state, frame, pass, pos, leader, round) && round) continue;
            evaluate(choice, state, frame, pass, pos, lambda, skip_flag);
            int best = cheapest(choice.cost);
            cost = shuffle(choice.cost, best), type = shuffle(choice.type, best);
            UNROLL for (int list = 0; list < 2; list++) leader[list] = state.vectors[best >> 2][list][quadrant];
        }
        pass.candidates[32 * pos.index + lane] = choice.own;
        float tolerance = in_gap(pos) && surroundings.intra ? frame.gap_tolerance : 1.0f;
        if ((intra_cost + skip_flag[0]) * tolerance < cost) type = I_16X16, leader[0] = leader[1] = UNUSED;
    }
    bool changed = __any_sync(WARP, !same_motion(leader, previous));
    volatile Motion &after = pass.after[pos.index];
    if (lane < 8) after.vectors[lane >> 2][quadrant] = lane < 4 ? leader[0] : leader[1];
    if (lane == 8) after.type = type, after.changed = changed;
}

// A parallel pass has a thread block for each macroblock. A serial pass has one for each row, and they claim rows
// in order, so that a row waits only for one that is already running.
extern "C" __global__ void __launch_bounds__(32) h264_decide(Frame frame, DecisionPass pass) {
    __shared__ DecisionState state;
    int row = blockIdx.y, end = blockIdx.x + 1;
    if (pass.is_serial) {
        if (lane_index() == 0) row = atomicAdd(frame.counters + NEXT_ROW, 1u);
        row = shuffle(row, 0), end = frame.columns;
    }
    ROLLED for (int column = blockIdx.x; column < end; column++) {
        decide(state, frame, pass, mb_pos(frame, column, row));
        __syncwarp();
    }
}
