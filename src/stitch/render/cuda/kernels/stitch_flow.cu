// Estimates the optical flow between neighbouring cameras. The CPU reference, which explains each step and
// constant, is stitch/render/cpu/flow. Both must give the same bits, so floats are added in the same order here,
// and nothing is fused or approximated.
#include "camera.cuh"

#define THREADS 128
#define LABELS 64
#define UNSEEN 0xffff
#define NO_CENSUS 0xffffffffffffffffull
#define NO_CANDIDATE 0xffffffffu

#define NOISE 16
#define ROWS 2
#define ROW_COST 3
#define MOST_COST 18
#define UNSEEN_COST 14
#define MOVED_COST 2
#define CHANGED_COST 1

#define PIECE 32
#define LEAD 16
#define STEP_COST 10
#define JUMP_COST 36

#define NARROW_X 1
#define NARROW_Y 2
#define BROAD_X 6
#define BROAD_Y 10

typedef unsigned long long Census;

// These three mirror those in stitch/plan/flow_map/mod.rs.
struct __align__(8) RectifiedPixel {
    unsigned short position[2];
    signed char steps[2][2];
};

struct ShiftTerm {
    float2 cell, gains[2];
    float room;
    unsigned padding;
};

struct ShiftPoint {
    ShiftTerm terms[2];
    unsigned index;
    float longest, room;
    unsigned padding;
};

// Mirrors `FlowArgs` in mod.rs.
struct FlowArgs {
    const RectifiedPixel *pixels;
    const unsigned *cameras;
    const ShiftPoint *points;
    unsigned short *luma;
    Census *census;
    // By cell, then label. `paths` has that for each of the four directions.
    unsigned char *costs, *paths;
    // Each cell's flow, confidence and evidence.
    float4 *matches;
    // Its flow times its confidence, and its confidence. `rows` has the means of those along the rows.
    float4 *weighted, *rows;
    float2 *flow, *shifts;
    // Both are null if there is no frame before.
    const unsigned short *previous_luma;
    const float2 *previous_flow;
    int width, height, most_disparity, point_count;
};

// Mirrors the array of that size in mod.rs.
struct Sources {
    Source cameras[MAX_CAMERAS];
};

__device__ __forceinline__ int thread_index() {
    return blockIdx.x * THREADS + threadIdx.x;
}

__device__ __forceinline__ int cell_count(const FlowArgs &args) {
    return args.width * args.height / 4;
}

__device__ __forceinline__ int2 centre_of(const FlowArgs &args, int cell) {
    return make_int2(2 * (cell % (args.width / 2)), 2 * (cell / (args.width / 2)));
}

// A value of the left picture, whose `side` is 0, or of the right one.
template <typename T>
__device__ __forceinline__ T pixel_of(const FlowArgs &args, const T *pictures, int side, int x, int y, T outside) {
    if (x < 0 || x >= args.width || y < 0 || y >= args.height) return outside;
    return pictures[(side * args.height + y) * args.width + x];
}

__device__ __forceinline__ int luma_at(const FlowArgs &args, const unsigned short *luma, int side, int x, int y) {
    return pixel_of<unsigned short>(args, luma, side, x, y, UNSEEN);
}

__device__ __forceinline__ Census census_at(const FlowArgs &args, int side, int x, int y) {
    return pixel_of<Census>(args, args.census, side, x, y, NO_CENSUS);
}

__device__ __forceinline__ float ramp(float value, float from, float to) {
    return fminf(fmaxf((value - from) / (to - from), 0.0f), 1.0f);
}

__device__ __forceinline__ float length_of(float2 v) {
    return sqrtf(v.x * v.x + v.y * v.y);
}

__device__ __forceinline__ float2 towards(float2 from, float2 to, float part) {
    return make_float2(from.x + (to.x - from.x) * part, from.y + (to.y - from.y) * part);
}

// Has a thread for each pixel of both pictures.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_rectify(FlowArgs args, Sources sources) {
    int index = thread_index();
    if (index >= 2 * args.width * args.height) return;
    RectifiedPixel pixel = args.pixels[index];
    const Source &source = sources.cameras[args.cameras[index / args.width]];
    int x = pixel.position[0], y = pixel.position[1];
    if ((x == 0 && y == 0) || (source.has_alpha && least_around(source, x / TAP_GRID, y / TAP_GRID) < 1.0f)) {
        args.luma[index] = UNSEEN;
        return;
    }
    unsigned sum = 0;
#pragma unroll
    for (int tap = 0; tap < 9; tap++) {
        int right = tap % 3 - 1, down = tap / 3 - 1;
        sum += luma_tap(source, (x + right * pixel.steps[0][0] + down * pixel.steps[1][0]) / TAP_GRID,
                        (y + right * pixel.steps[0][1] + down * pixel.steps[1][1]) / TAP_GRID);
    }
    args.luma[index] = (unsigned short)(sum / 36);
}

// Has the same grid.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_census(FlowArgs args) {
    int index = thread_index(), row = index / args.width, side = row / args.height;
    int x = index % args.width, y = row % args.height;
    if (side > 1 || (side == 0 && y % 2)) return;
    args.census[index] = NO_CENSUS;
    if (args.luma[index] == UNSEEN) return;
    int window[31], count = 0, sum = 0, most = 0;
#pragma unroll
    for (int tap = 0; tap < 35; tap++) {
        int right = tap % 5 - 2, down = tap / 5 - 3;
        if (abs(right) == 2 && abs(down) == 3) continue;
        int luma = luma_at(args, args.luma, side, x + right, y + down);
        window[count++] = luma, sum += luma, most = max(most, luma);
    }
    if (most == UNSEEN) return;
    int mean = sum / 31, clearly = NOISE + mean / 128;
    Census census = 0;
#pragma unroll
    for (int tap = 0; tap < 31; tap++) {
        census = census << 2 | (window[tap] > mean + clearly) << 1 | (window[tap] < mean - clearly);
    }
    args.census[index] = census;
}

// The least cost at a disparity times 8, plus the row at which it is found, counted from ROWS above the cell.
__device__ __forceinline__ unsigned candidate(const FlowArgs &args, int2 centre, int disparity) {
    int left = centre.x - (disparity >> 1);
    Census own = census_at(args, 0, left, centre.y);
    unsigned best = NO_CANDIDATE;
    if (census_at(args, 0, centre.x, centre.y) == NO_CENSUS || census_at(args, 1, centre.x, centre.y) == NO_CENSUS) return best;
    if (own == NO_CENSUS) return best;
#pragma unroll
    for (int row = -ROWS; row <= ROWS; row++) {
        Census other = census_at(args, 1, left + disparity, centre.y + row);
        unsigned cost = __popcll(own ^ other) + ROW_COST * abs(row);
        if (other != NO_CENSUS) best = min(best, cost << 3 | (row + ROWS));
    }
    return best;
}

// Has a thread for each label of each cell.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_costs(FlowArgs args) {
    int index = thread_index(), cell = index / LABELS, disparity = index % LABELS - LABELS / 2;
    if (cell >= cell_count(args)) return;
    unsigned cost = MOST_COST;
    if (abs(disparity) <= args.most_disparity) {
        unsigned best = candidate(args, centre_of(args, cell), disparity);
        cost = best == NO_CANDIDATE ? UNSEEN_COST : min(best >> 3, MOST_COST);
    }
    if (disparity != 0) cost += MOVED_COST;
    if (args.previous_flow && fabsf(args.previous_flow[cell].x - disparity) > 1.0f) cost += CHANGED_COST;
    args.costs[index] = (unsigned char)cost;
}

// A warp follows one path, with two labels in each lane. The grid has a row of blocks for each direction: to the
// right, to the left, down and up.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_paths(FlowArgs args) {
    int lane = threadIdx.x % 32, line = thread_index() / 32, direction = blockIdx.y;
    int columns = args.width / 2, rows = args.height / 2;
    // The path has `count` cells that are `stride` apart. The first `lead` of them belong to another piece.
    int cell, stride, count, lead = 0;
    if (direction < 2) {
        if (line >= rows) return;
        cell = line * columns + direction * (columns - 1), stride = 1, count = columns;
    } else {
        int top = line / columns * PIECE, bottom = min(top + PIECE, rows);
        if (top >= rows) return;
        lead = min(LEAD, direction == 2 ? top : rows - bottom);
        cell = (direction == 2 ? top - lead : bottom - 1 + lead) * columns + line % columns;
        stride = columns, count = bottom - top + lead;
    }
    if (direction % 2) stride = -stride;
    const uchar2 *costs = (const uchar2 *)args.costs + lane;
    uchar2 *paths = (uchar2 *)args.paths + (size_t)direction * cell_count(args) * (LABELS / 2) + lane;
    uchar2 next = costs[cell * (LABELS / 2)];
    int even = 0, odd = 0;
    for (int step = 0; step < count; step++, cell += stride) {
        uchar2 cost = next;
        if (step + 1 < count) next = costs[(cell + stride) * (LABELS / 2)];
        int least = min(even, odd);
#pragma unroll
        for (int flip = 16; flip > 0; flip /= 2) least = min(least, __shfl_xor_sync(~0u, least, flip));
        int before = __shfl_sync(~0u, odd, lane - 1), after = __shfl_sync(~0u, even, lane + 1), jumped = least + JUMP_COST;
        int to_even = min(min(even, jumped), min(lane == 0 ? jumped : before, odd) + STEP_COST);
        int to_odd = min(min(odd, jumped), min(lane == 31 ? jumped : after, even) + STEP_COST);
        even = cost.x + to_even - least, odd = cost.y + to_odd - least;
        if (step >= lead) paths[cell * (LABELS / 2)] = make_uchar2(even, odd);
    }
}

// What remains of the flow between two pixels that match, by one step of Lucas and Kanade's method.
__device__ __forceinline__ float2 fraction(const FlowArgs &args, int2 left, int2 right) {
    const float DAMPING = 1e5f;
    auto in_left = [&](int x, int y) { return (float)args.luma[(left.y + y) * args.width + left.x + x]; };
    auto in_right = [&](int x, int y) { return (float)args.luma[(args.height + right.y + y) * args.width + right.x + x]; };
    float left_sum = 1.0f, right_sum = 1.0f;
#pragma unroll
    for (int tap = 0; tap < 15; tap++) {
        left_sum += in_left(tap % 3 - 1, tap / 3 - 2), right_sum += in_right(tap % 3 - 1, tap / 3 - 2);
    }
    float gain = left_sum / right_sum;
    auto both = [&](int x, int y) { return in_left(x, y) + in_right(x, y) * gain; };
    auto difference = [&](int x, int y) { return in_right(x, y) * gain - in_left(x, y); };
    float xx = DAMPING, xy = 0.0f, yy = DAMPING, xe = 0.0f, ye = 0.0f;
#pragma unroll
    for (int tap = 0; tap < 15; tap++) {
        int x = tap % 3 - 1, y = tap / 3 - 2;
        float across = both(x + 1, y) - both(x - 1, y), down = both(x, y + 1) - both(x, y - 1);
        float around = difference(x - 1, y) + difference(x + 1, y) + difference(x, y - 1) + difference(x, y + 1);
        float error = (2.0f * difference(x, y) + around) * (4.0f / 6.0f);
        xx += across * across, xy += across * down, yy += down * down, xe += across * error, ye += down * error;
    }
    float determinant = xx * yy - xy * xy;
    auto limited = [&](float step) { return fminf(fmaxf(step / determinant, -1.0f), 1.0f); };
    return make_float2(limited(xy * ye - yy * xe), limited(xy * xe - xx * ye));
}

// Has a thread for each cell.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_match(FlowArgs args) {
    const float MARGINS[] = {16.0f, 64.0f}, COSTS[] = {16.0f, 6.0f}, FULL_DETAIL = 16.0f, PLAIN = 0.125f;
    const int SMALL_DISPARITY = 2, DISTANT_COST = 8, FLANK = 3;
    const float DISTANT_CONFIDENCE = 0.5f, ADVANTAGES[] = {4.0f, 12.0f}, CONTRASTS[] = {3.0f, 6.0f};
    int cell = thread_index();
    if (cell >= cell_count(args)) return;
    int totals[LABELS] = {};
#pragma unroll
    for (int direction = 0; direction < 4; direction++) {
        const uint4 *path = (const uint4 *)(args.paths + ((size_t)direction * cell_count(args) + cell) * LABELS);
#pragma unroll
        for (int part = 0; part < LABELS / 16; part++) {
            uint4 four = path[part];
            unsigned words[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int byte = 0; byte < 16; byte++) totals[16 * part + byte] += words[byte / 4] >> 8 * (byte % 4) & 255;
        }
    }
    int key = 0x7fffffff, second = 0x7fffffff;
#pragma unroll
    for (int label = 0; label < LABELS; label++) key = min(key, totals[label] << 8 | label);
    int best = key & 255, disparity = best - LABELS / 2;
#pragma unroll
    for (int label = 0; label < LABELS; label++) second = abs(label - best) > 2 ? min(second, totals[label]) : second;
    float unique = ramp((float)(second - (key >> 8)), MARGINS[0], MARGINS[1]);

    int2 centre = centre_of(args, cell);
    unsigned found = candidate(args, centre, disparity);
    if (found == NO_CANDIDATE) {
        args.matches[cell] = make_float4((float)disparity, 0.0f, unique * PLAIN, 0.0f);
        return;
    }
    auto left_of = [&](int disparity) { return make_int2(centre.x - (disparity >> 1), centre.y); };
    auto right_of = [&](int disparity, unsigned found) {
        return make_int2(left_of(disparity).x + disparity, centre.y + (int)(found & 7) - ROWS);
    };
    auto detail_of = [&](int disparity, unsigned found) {
        int2 left = left_of(disparity), right = right_of(disparity, found);
        Census shared = census_at(args, 0, left.x, left.y) & census_at(args, 1, right.x, right.y);
        auto cost = [&](int by) { return (int)args.costs[cell * LABELS + min(max(disparity + LABELS / 2 + by, 0), LABELS - 1)]; };
        float contrast = (float)(min(cost(-FLANK), cost(FLANK)) - cost(0));
        return ramp((float)__popcll(shared), 0.0f, FULL_DETAIL) * ramp(contrast, CONTRASTS[0], CONTRASTS[1]);
    };
    unsigned distant = NO_CANDIDATE;
    int distant_disparity = 0;
    for (int small = -1; small <= 1 && abs(disparity) > SMALL_DISPARITY; small++) {
        unsigned other = candidate(args, centre, small);
        if (other >> 3 < distant >> 3) distant = other, distant_disparity = small;
    }
    float confidence = DISTANT_CONFIDENCE, evidence = DISTANT_CONFIDENCE;
    if (distant >> 3 < DISTANT_COST && detail_of(distant_disparity, distant) == 1.0f) {
        found = distant, disparity = distant_disparity;
    } else {
        // NO_CANDIDATE has so high a cost that the advantage over it is full.
        float advantage = ramp((float)(distant >> 3) - (float)(found >> 3), ADVANTAGES[0], ADVANTAGES[1]);
        float trust = unique * ramp((float)(found >> 3), COSTS[0], COSTS[1]), detail = detail_of(disparity, found);
        confidence = trust * fmaxf(detail, PLAIN), evidence = trust * detail * advantage;
    }
    int2 left = left_of(disparity), right = right_of(disparity, found);
    float2 rest = fraction(args, left, right);
    args.matches[cell] = make_float4(disparity + rest.x, right.y - left.y + rest.y, confidence, evidence);
}

// Has a thread for each cell.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_support(FlowArgs args) {
    const int REACH = 4;
    const float SUPPORTS[] = {2.0f, 10.0f}, SUPPORT_PER_PIXEL = 2.2f;
    int cell = thread_index(), columns = args.width / 2, rows = args.height / 2;
    if (cell >= cell_count(args)) return;
    float4 own = args.matches[cell];
    float support = 0.0f;
    for (int row = max(cell / columns - REACH, 0); row <= min(cell / columns + REACH, rows - 1); row++) {
#pragma unroll
        for (int right = -REACH; right <= REACH; right++) {
            int column = cell % columns + right;
            if (column < 0 || column >= columns) continue;
            float4 other = __ldg(args.matches + row * columns + column);
            if (fabsf(other.x - own.x) <= 1.0f) support += other.w;
        }
    }
    own.z *= ramp(support - SUPPORT_PER_PIXEL * fabsf(own.x), SUPPORTS[0], SUPPORTS[1]);
    args.weighted[cell] = make_float4(own.x * own.z, own.y * own.z, own.z, 0.0f);
}

__device__ __forceinline__ float3 near(const FlowArgs &args, const float4 *values, int cell, int right, int down) {
    int columns = args.width / 2, rows = args.height / 2;
    return xyz(values[min(max(cell / columns + down, 0), rows - 1) * columns + min(max(cell % columns + right, 0), columns - 1)]);
}

template <int REACH, typename Value>
__device__ __forceinline__ float3 tent(Value value) {
    float3 sum = make_float3(0.0f, 0.0f, 0.0f);
#pragma unroll
    for (int at = -REACH; at <= REACH; at++) {
        float3 term = scaled(value(at), (float)(REACH + 1 - abs(at)));
        sum.x += term.x, sum.y += term.y, sum.z += term.z;
    }
    const float TOTAL = (REACH + 1) * (REACH + 1);
    return make_float3(sum.x / TOTAL, sum.y / TOTAL, sum.z / TOTAL);
}

// The first half of the broad mean. Has a thread for each cell.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_smooth_rows(FlowArgs args) {
    int cell = thread_index();
    if (cell >= cell_count(args)) return;
    args.rows[cell] = with_w(tent<BROAD_X>([&](int x) { return near(args, args.weighted, cell, x, 0); }), 0.0f);
}

// How much the luma around a pixel has changed since the frame before, in the mean over both pictures.
__device__ __forceinline__ float change_at(const FlowArgs &args, int2 centre) {
    int sum = 0, count = 0;
#pragma unroll
    for (int tap = 0; tap < 30; tap++) {
        int side = tap / 15, x = centre.x + 3 * (tap % 5 - 2), y = centre.y + 2 * (tap / 5 % 3 - 1);
        int now = luma_at(args, args.luma, side, x, y), before = luma_at(args, args.previous_luma, side, x, y);
        if (now != UNSEEN && before != UNSEEN) sum += abs(now - before), count++;
    }
    return (float)sum / (float)max(count, 1);
}

// Has a thread for each cell.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_smooth(FlowArgs args) {
    const float NARROW_CONFIDENCE = 0.2f, BROAD_CONFIDENCE = 0.1f;
    const float LEAST_FLOWS[] = {0.25f, 0.5f}, STILL_RATE = 0.15f, CHANGES[] = {24.0f, 72.0f};
    int cell = thread_index();
    if (cell >= cell_count(args)) return;
    float3 broad = tent<BROAD_Y>([&](int y) { return near(args, args.rows, cell, 0, y); });
    float3 narrow = tent<NARROW_Y>([&](int y) { return tent<NARROW_X>([&](int x) { return near(args, args.weighted, cell, x, y); }); });
    float lack = fmaxf(NARROW_CONFIDENCE - narrow.z, 0.0f);
    float3 made_up = scaled(broad, lack / fmaxf(broad.z, BROAD_CONFIDENCE));
    float2 mean = make_float2((narrow.x + made_up.x) / (narrow.z + lack), (narrow.y + made_up.y) / (narrow.z + lack));
    float kept = ramp(length_of(mean), LEAST_FLOWS[0], LEAST_FLOWS[1]);
    float2 flow = make_float2(mean.x * kept, mean.y * kept);
    if (args.previous_flow) {
        float rate = fmaxf(ramp(change_at(args, centre_of(args, cell)), CHANGES[0], CHANGES[1]), STILL_RATE);
        flow = towards(args.previous_flow[cell], flow, rate);
    }
    args.flow[cell] = flow;
}

// Has a thread for each shift point.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_shift(FlowArgs args) {
    if (thread_index() >= args.point_count) return;
    ShiftPoint point = args.points[thread_index()];
    auto flow_at = [&](float2 cell) {
        int columns = args.width / 2, column = (int)cell.x, row = (int)cell.y;
        const float2 *above = args.flow + row * columns + column, *below = above + columns;
        return towards(towards(above[0], above[1], cell.x - column), towards(below[0], below[1], cell.x - column), cell.y - row);
    };
    float2 flows[2] = {flow_at(point.terms[0].cell), flow_at(point.terms[1].cell)};
    float fade_width = fmaxf(fmaxf(length_of(flows[0]), length_of(flows[1])), 1.0f);
    auto presence = [&](float room) { return fminf(room, fade_width) / (2.0f * fade_width - fminf(room, fade_width)); };
    auto of_term = [&](const ShiftTerm &term, float2 flow) {
        return make_float2((term.gains[0].x * flow.x + term.gains[1].x * flow.y) * presence(term.room),
                           (term.gains[0].y * flow.x + term.gains[1].y * flow.y) * presence(term.room));
    };
    float absence = 1.0f - presence(fmaxf(point.room, point.terms[0].room));
    float total = presence(point.room) + presence(point.terms[0].room) + presence(point.terms[1].room) + absence * absence;
    float2 first = of_term(point.terms[0], flows[0]), second = of_term(point.terms[1], flows[1]);
    float2 shift = make_float2((first.x + second.x) / total, (first.y + second.y) / total);
    float scale = point.longest / fmaxf(length_of(shift), point.longest);
    args.shifts[point.index] = make_float2(shift.x * scale, shift.y * scale);
}
