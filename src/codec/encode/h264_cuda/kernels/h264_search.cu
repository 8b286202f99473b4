// Motion search. It finds each macroblock's best vectors by SATD, and leaves a few candidates for `h264_decide`.
//
// A warp takes one macroblock. A lane takes one 4x4 block, and the two halves of the warp try different vectors.
// A "shape" is one of the four partitionings, INTER_16X16 to INTER_8X8.
#include "inter.cuh"

const int SHAPES = 4;
const int ALL_SHAPES = 15;
const int NO_COST = 1 << 26;

// Mirrors `SearchPass` in arguments.rs.
struct SearchPass {
    // For each list, a vector for every macroblock to start from. They come from the lookahead, or from `found`.
    const Vector *seeds[2];
    // If it is not null, the pass only improves the seeds and writes them here, one list after the other.
    Vector *found;
    Candidate *candidates;
    Motion *field;
    // How many times a search may move at one step size.
    int moves;
    // Whether macroblocks may be split.
    int partitions;
    // How many neighbours' seeds are tried, with the macroblock's own: five, or all nine.
    int seed_count;
    // How many times a vector of a bi-predicted partition is moved, for 16x16 and for the other shapes.
    int bi_steps[2];
    // Further references, and smaller partitions, are searched only above these costs in bits.
    int reference_threshold;
    int split_threshold;
    // A split shape becomes a candidate unless it costs this many bits more than 16x16.
    int split_margin;
};

// The search in one list. For each shape, it has the best so far for the partition that covers this lane's block.
struct Search {
    int list;
    int lambda;
    Block source;
    Vector best[SHAPES];
    Vector predicted[SHAPES];
    int cost[SHAPES];
};

template <class T> DEVICE T pick(const T (&values)[SHAPES], int shape) {
    return shape & 2 ? (shape & 1 ? values[3] : values[2]) : (shape & 1 ? values[1] : values[0]);
}

DEVICE int vector_cost(int lambda, Vector v, Vector predicted) {
    return lambda * (vector_bits(v, predicted) + min(2 * reference_of(v), 3)) >> 4;
}

// Tries `v` for the `shapes` whose partitions have the same `v` in all their lanes.
DEVICE void try_vector(Search &search, const Frame &frame, const MbPos &pos, Vector v, int shapes) {
    int distortion[SHAPES];
    distortion[INTER_8X8] =
        sum_lanes<1, 4>(satd(search.source, predict_luma(frame, pos, lane_index() & 15, search.list, v)));
    distortion[INTER_16X8] = sum_lanes<4, 8>(distortion[INTER_8X8]);
    distortion[INTER_8X16] = sum_lanes<8, 16>(distortion[INTER_8X8]);
    distortion[INTER_16X16] = sum_lanes<8, 16>(distortion[INTER_16X8]);
    UNROLL for (int shape = 0; shape < SHAPES; shape++) {
        if (!(shapes >> shape & 1)) continue;
        int cost = distortion[shape] + vector_cost(search.lambda, v, search.predicted[shape]);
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
DEVICE void try_candidates(Search &search, const Frame &frame, const MbPos &pos, Vector candidate, int shapes) {
    u32 open = __ballot_sync(WARP, is_used(candidate));
    while (open) {
        Vector first = shuffle(candidate, __ffs(open) - 1);
        open &= ~__ballot_sync(WARP, candidate == first);
        Vector second = open ? shuffle(candidate, __ffs(open) - 1) : first;
        open &= ~__ballot_sync(WARP, candidate == second);
        try_vector(search, frame, pos, lane_index() < 16 ? first : second, shapes);
    }
    merge_halves(search, shapes);
}

// Diamond search: moves each partition of `shape` to the best of the four vectors around its own, halving `step`
// down to one quarter sample. The other `shapes` take those vectors too if they are better.
DEVICE void diamond(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos, int shape,
                    int shapes, int step) {
    for (int moves = 0; step;) {
        Vector centre = pick(search.best, shape);
        int offset = lane_index() < 16 ? step : -step;
        ROLLED for (int down = 0; down < 2; down++)
            try_vector(search, frame, pos, moved(frame, pos, centre, down ? 0 : offset, down ? offset : 0), shapes);
        merge_halves(search, shapes);
        if (!__any_sync(WARP, pick(search.best, shape) != centre) || ++moves == pass.moves) step >>= 1, moves = 0;
    }
}

// Adds up one cost from each partition of `shape`, and that of the macroblock's type.
DEVICE int shape_cost(int cost, int shape, int lambda) {
    int type_bits = shape == INTER_16X16 ? 1 : shape == INTER_8X8 ? 7 : 3;
    return (sum_lanes<4, 16>(cost) >> (shape == INTER_16X16 ? 2 : shape == INTER_8X8 ? 0 : 1)) + (lambda * type_bits >> 4);
}

// The same motion, continued to another reference of the list.
DEVICE Vector scaled(const Frame &frame, const MbPos &pos, int list, Vector v, int reference) {
    float ratio = __fdividef(frame.distances[list][reference], frame.distances[list][reference_of(v)]);
    return within_range(frame, pos, __float2int_rn(x_of(v) * ratio), __float2int_rn(y_of(v) * ratio), reference);
}

// Lane 0 has the macroblock's own seed, lanes 1 to 4 those to the left, above, to the right and below, and lanes 5
// to 8 those at the corners, from the top right.
DEVICE Vector seed(const Frame &frame, const SearchPass &pass, const MbPos &pos, int list) {
    int place = min(lane_index(), 8);
    int column = clamp_to(pos.column + int(0x200212101ull >> 4 * place & 3) - 1, 0, frame.columns - 1);
    int row = clamp_to(pos.row + int(0x220021011ull >> 4 * place & 3) - 1, 0, frame.rows - 1);
    return moved(frame, pos, (list ? pass.seeds[1] : pass.seeds[0])[row * frame.columns + column], 0, 0);
}

// Searches 16x16 in each reference, then the smaller partitions. Returns the best 16x16 vector of the first reference.
DEVICE Vector search_list(Search &search, const Frame &frame, const SearchPass &pass, const MbPos &pos) {
    int lane = lane_index(), references = pass.found ? 1 : frame.references[search.list];
    Vector own_seed = seed(frame, pass, pos, search.list), nearest = 0;
    Vector predicted = median_vector(shuffle(own_seed, 1), shuffle(own_seed, 2), shuffle(own_seed, 5), 0);
    UNROLL for (int shape = 0; shape < SHAPES; shape++)
        search.best[shape] = 0, search.predicted[shape] = predicted, search.cost[shape] = NO_COST;
    bool splits = !pass.found && pass.partitions;

    ROLLED for (int stage = 0; stage < references + (splits ? SHAPES - 1 : 0); stage++) {
        int whole = search.cost[INTER_16X16], shape = stage < references ? INTER_16X16 : references + INTER_8X8 - stage;
        int shapes = !splits ? 1 : shape == INTER_16X16 ? ALL_SHAPES : 1 << shape | 1 << INTER_8X8;
        Vector earlier = search.best[INTER_16X16], earlier_predicted = search.predicted[INTER_16X16];
        if (shape == INTER_16X16) {
            if (stage && 16 * whole < pass.reference_threshold * search.lambda) continue;
            Vector candidate = lane < pass.seed_count ? own_seed : lane == 9 ? predicted : lane == 10 ? 0 : UNUSED;
            if (stage) {
                // A still scene may match best at the same vector, and a moving one further along.
                candidate = lane == 0 ? scaled(frame, pos, search.list, earlier, stage) : with_reference(nearest, stage);
                search.predicted[INTER_16X16] = scaled(frame, pos, search.list, predicted, stage);
                search.cost[INTER_16X16] = NO_COST;
            }
            try_candidates(search, frame, pos, candidate, shapes);
        } else if (16 * whole < pass.split_threshold * search.lambda) {
            break;
        } else if (shape != INTER_8X8) {
            // Search 16x8 and 8x16 only if 8x8 is nearly as good as 16x16, and start from the 8x8 vectors.
            if (shape_cost(search.cost[INTER_8X8], INTER_8X8, search.lambda) > whole + search.lambda) break;
            int lanes = shape == INTER_16X8 ? 4 : 8;
            try_vector(search, frame, pos, shuffle(search.best[INTER_8X8], lane & ~lanes | (lane < 16 ? 0 : lanes)), 1 << shape);
            merge_halves(search, 1 << shape);
        }
        // A further reference that starts much worse than the best is not refined.
        if (shape != INTER_16X16 || 2 * search.cost[INTER_16X16] < 3 * whole)
            diamond(search, frame, pass, pos, shape, shapes, !stage || shape == INTER_8X8 ? 4 : shape ? 1 : 2);
        if (shape != INTER_16X16) continue;
        if (whole <= search.cost[INTER_16X16]) {
            search.cost[INTER_16X16] = whole, search.best[INTER_16X16] = earlier;
            search.predicted[INTER_16X16] = earlier_predicted;
        }
        if (!stage) nearest = search.best[INTER_16X16];
        // Partitions are mostly predicted from each other, which the vector of the whole stands for.
        UNROLL for (int split = INTER_16X8; split < SHAPES; split++) {
            search.cost[split] += vector_cost(search.lambda, search.best[split], search.best[INTER_16X16]) -
                                  vector_cost(search.lambda, search.best[split], search.predicted[split]);
            search.predicted[split] = search.best[INTER_16X16];
        }
    }
    return nearest;
}

// The motion of one partition, and its cost.
struct Partition {
    Vector vectors[2];
    int cost;
};

DEVICE Partition from_one_list(const Search &search, int shape) {
    Vector v = pick(search.best, shape);
    return {{search.list ? UNUSED : v, search.list ? v : UNUSED}, pick(search.cost, shape)};
}

// The best bi-prediction of each partition of `shape`. It starts from the best vector of each list and from
// `other`, and then moves one vector at a time.
DEVICE Partition search_both(const Search &first, const Search &second, const Frame &frame, const MbPos &pos,
                             int shape, int steps, const Partition &other) {
    bool lower = lane_index() < 16;
    Partition best = {{pick(first.best, shape), pick(second.best, shape)}, NO_COST};
    ROLLED for (int step = -1; step < steps; step++) {
        Partition own = step < 0 && !lower ? other : best;
        if (step >= 0) {
            int offset = lower ? 1 : -1, x = step & 1 ? 0 : offset, y = offset - x;
            if (step & 2) own.vectors[1] = moved(frame, pos, own.vectors[1], x, y);
            else own.vectors[0] = moved(frame, pos, own.vectors[0], x, y);
        }
        Block prediction = predict<false>(frame, pos, lane_index() & 15, own.vectors[0], own.vectors[1]).luma;
        own.cost = sum_lanes<1, 4>(satd(second.source, prediction));
        if (!(shape & INTER_8X16)) own.cost = sum_lanes<4, 8>(own.cost);
        if (!(shape & INTER_16X8)) own.cost = sum_lanes<8, 16>(own.cost);
        own.cost += vector_cost(second.lambda, own.vectors[0], pick(first.predicted, shape)) +
                    vector_cost(second.lambda, own.vectors[1], pick(second.predicted, shape)) + (second.lambda >> 3);
        Partition rival = {{shuffle_xor(own.vectors[0], 16), shuffle_xor(own.vectors[1], 16)}, shuffle_xor(own.cost, 16)};
        if (rival.cost < own.cost || (rival.cost == own.cost && !lower)) own = rival;
        if (own.cost < best.cost) best = own;
    }
    return best;
}

extern "C" __global__ void __launch_bounds__(32, 24) h264_search(Frame frame, SearchPass pass) {
    MbPos pos = mb_pos(frame, blockIdx.x, blockIdx.y);
    int lane = lane_index(), quadrant = lane >> 2 & 3;
    Search first, search;
    search.lambda = lambda_at(frame, pos).satd;
    search.source = source_luma(frame, pos, lane & 15);
    Vector nearest = 0;
    ROLLED for (search.list = 0; search.list < 2; search.list++) {
        nearest = search_list(search, frame, pass, pos);
        if (pass.found && lane == 0) pass.found[search.list * frame.columns * frame.rows + pos.index] = nearest;
        if (search.list + 1 == frame.lists()) break;
        first = search;
    }
    if (pass.found) return;

    // The best and another 16x16 motion, then the two best split ones.
    const Partition NONE = {{UNUSED, UNUSED}, NO_COST};
    Partition found[SEARCHED_CANDIDATES] = {NONE, NONE, NONE, NONE}, both_whole = NONE;
    ROLLED for (int shape = 0; shape < SHAPES; shape++) {
        Partition best = from_one_list(search, shape), other = {{nearest, UNUSED}, NO_COST};
        if (frame.slice_type == B_SLICE) {
            if (pick(first.cost, shape) <= best.cost) best = from_one_list(first, shape);
            if (!shape) both_whole = {{first.predicted[0], search.predicted[0]}, NO_COST};
            other = search_both(first, search, frame, pos, shape, shape ? pass.bi_steps[1] : pass.bi_steps[0], both_whole);
            if (!shape) both_whole = other;
            if (other.cost < best.cost) {
                Partition single = best;
                best = other, other = single;
            }
        }
        best.cost = shape_cost(best.cost, shape, search.lambda);
        if (!shape) {
            found[0] = best;
            if (other.vectors[0] != best.vectors[0] || other.vectors[1] != best.vectors[1]) found[1] = other;
            if (!pass.partitions || 16 * best.cost < pass.split_threshold * search.lambda) break;
        } else if (16 * (best.cost - found[0].cost) < pass.split_margin * search.lambda) {
            if (best.cost < found[2].cost) found[3] = found[2], found[2] = best;
            else if (best.cost < found[3].cost) found[3] = best;
        }
    }

    Candidate *candidates = pass.candidates + 32 * pos.index;
    Partition own = lane < 16 ? pick(found, lane & 3) : NONE;
    candidates[(lane & 16) + 4 * (lane & 3) + quadrant] = {{own.vectors[0], own.vectors[1]}, PENDING, PENDING};
    Motion &motion = pass.field[pos.index];
    if (lane < 8) motion.vectors[lane >> 2][lane & 3] = lane < 4 ? found[0].vectors[0] : found[0].vectors[1];
    if (lane == 0) motion.type = INTER_16X16, motion.changed = true;
}
