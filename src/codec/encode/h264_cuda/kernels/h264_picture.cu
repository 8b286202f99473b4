// The first and the last step in coding a picture's macroblocks: their QPs, and the syntax that depends on their
// neighbours.
#include "edges.cuh"
#include "vectors.cuh"

// Mirrors `QpMap` in arguments.rs.
struct QpMap {
    // From the lookahead, for each macroblock. It is null if all have the same QP.
    const float *offsets;
    // The QP that the offsets are added to, and the bounds of the result.
    float base;
    float lowest;
    float highest;
    // mb_qp_delta costs bits, so a macroblock keeps the QP of the one before unless it wants one this far away.
    float hysteresis;
};

DEVICE void fill(u32 *words, int count, u32 value) {
    for (int i = 4 * lane_index(); i < count; i += 4 * 32) *(uint4 *)(words + i) = make_uint4(value, value, value, value);
}

// One warp for each row. It also stores the picture's prices, and clears its counters, its borders and the field that a serial
// pass writes, unless that is null.
extern "C" __global__ void __launch_bounds__(32) h264_prepare(Frame frame, QpMap map, Prices prices, Motion *serial_field) {
    int lane = lane_index(), row = blockIdx.x, running = frame.qp;
    if (row == 0) {
        if (lane < COUNTERS) frame.counters[lane] = 0;
        ROLLED for (int i = lane; i < int(sizeof(Prices) / 4); i += 32) ((float *)frame.prices)[i] = ((const float *)&prices)[i];
    }
    fill(frame.borders + 32 * row * frame.columns, 32 * frame.columns, 0);
    if (serial_field) fill((u32 *)(serial_field + row * frame.columns), sizeof(Motion) / 4 * frame.columns, UNDECIDED);
    if (lane < frame.words_per_row()) frame.sends_qp[row * frame.words_per_row() + lane] = 0;
    ROLLED for (int first = 0; first < frame.columns; first += 32) {
        int index = row * frame.columns + min(first + lane, frame.columns - 1);
        MbQp own = {frame.qp, map.base};
        if (map.offsets) {
            own.exact = fminf(fmaxf(map.base + map.offsets[index], map.lowest), map.highest);
            ROLLED for (int i = 0; i < 32; i++) {
                float wanted = shuffle(own.exact, i);
                if (fabsf(wanted - running) > map.hysteresis) running = min(__float2int_rn(wanted), 51);
                if (i == lane) own.qp = running;
            }
        }
        if (first + lane < frame.columns) frame.qps[index] = own;
    }
}

// QP_Y,PRED (7.4.5): the QP of the last macroblock of the slice before this one that sent mb_qp_delta.
DEVICE int predicted_qp(const Frame &frame, const MbPos &pos) {
    int pitch = frame.words_per_row(), word = pos.row * pitch + pos.column / 32;
    int first = frame.first_row(frame.slice_of(pos.row)) * pitch;
    u32 senders = __ldg(frame.sends_qp + word) & (1u << pos.column % 32) - 1;
    while (!senders && word > first) senders = __ldg(frame.sends_qp + --word);
    return senders ? frame.qps[word / pitch * frame.columns + word % pitch * 32 + highest_bit(senders)].qp : frame.qp;
}

// Tells from the vectors, because other threads are writing the macroblocks' types.
DEVICE bool has_motion(const Macroblock &macroblock) {
    return is_used(min(macroblock.vectors[0][0], macroblock.vectors[1][0]));
}

DEVICE bool has_levels(const Macroblock &macroblock, int block) {
    return macroblock.transform_8x8 ? macroblock.cbp >> block / 4 & 1 : macroblock.blocks >> LUMA + block & 1;
}

// 8.7.2.1, between two luma blocks. No picture is in both lists, so each list can be compared apart.
DEVICE int edge_strength(const Macroblock &p, int p_block, const Macroblock &q, int q_block, bool outer) {
    if (!has_motion(p) || !has_motion(q)) return outer ? 4 : 3;
    if (has_levels(p, p_block) || has_levels(q, q_block)) return 2;
    bool differs = false;
    UNROLL for (int list = 0; list < 2; list++) {
        Vector a = p.vectors[list][p_block >> 2], b = q.vectors[list][q_block >> 2];
        differs |= reference_of(a) != reference_of(b) || abs(x_of(a) - x_of(b)) >= 4 || abs(y_of(a) - y_of(b)) >= 4;
    }
    return differs;
}

DEVICE u16 line_strengths(const Frame &frame, const MbPos &pos, int direction, int line) {
    const Macroblock *own = frame.macroblocks + pos.index;
    auto block = [&](int step) { return direction == ALONG_ROW ? block_at(step, line) : block_at(line, step); };
    u32 strengths = 0;
    ROLLED for (int edge = (direction == ALONG_ROW ? pos.column : pos.row) == 0; edge < 4; edge++) {
        if (edge & 1 && own->transform_8x8) continue;
        const Macroblock &before = edge ? *own : own[direction == ALONG_ROW ? -1 : -frame.columns];
        strengths |= edge_strength(before, block(edge + 3 & 3), *own, block(edge), edge == 0) << 4 * edge;
    }
    return strengths;
}

const int SYNTAX_THREADS = 128;

// Eight threads for each macroblock: one for each list and quadrant, and for each direction and line of edges. It
// runs after all macroblocks are coded, because any of them may have become I_PCM. `edges` is null if the picture
// is not deblocked.
extern "C" __global__ void __launch_bounds__(SYNTAX_THREADS) h264_syntax(Frame frame, Edges *edges) {
    __shared__ Neighbours neighbours[SYNTAX_THREADS / 8];
    int thread = threadIdx.x & 7, list = thread >> 2, quadrant = thread & 3, shift = lane_index() & ~7;
    int column = (blockIdx.x * SYNTAX_THREADS + threadIdx.x) / 8;
    MbPos pos = mb_pos(frame, min(column, frame.columns - 1), blockIdx.y);
    Macroblock &own = frame.macroblocks[pos.index];
    Neighbours &around = neighbours[threadIdx.x / 8];
    for (int neighbour = quadrant; neighbour < NEIGHBOURS; neighbour += 4) {
        int index = neighbour_index(frame, pos, neighbour);
        around.vectors[list][neighbour] = index < 0 ? ABSENT : frame.macroblocks[index].vectors[list][neighbour_quadrant(neighbour)];
    }
    __syncwarp();
    Vector v = own.vectors[list][quadrant];
    bool inter = has_motion(own);
    u32 inferred = __ballot_sync(WARP, inter && v == inferred_vector(frame, pos, around, list, quadrant)) >> shift;
    inferred &= inferred >> 4 & 15;
    // The vector that later pictures take from this quadrant is that of list 0, if it has one.
    bool is_zero = reference_of(v) == 0 && abs(x_of(v)) <= 1 && abs(y_of(v)) <= 1 && !(list && is_used(own.vectors[0][quadrant]));
    u32 zero = __ballot_sync(WARP, is_zero) >> shift;
    if (column >= frame.columns) return;

    if (inter) {
        int type = partitioning(own.vectors);
        if (inferred == 15 && (!own.cbp || frame.slice_type == B_SLICE)) type = own.cbp ? DIRECT : SKIP;
        u32 direct = frame.slice_type == B_SLICE && type >= INTER_8X8 ? inferred : 0;
        if (type <= INTER_8X8 && is_used(v) && !(direct >> quadrant & 1)) {
            Vector predicted = predict_vector(around.vectors[list], own.vectors[list], type, quadrant, reference_of(v));
            own.differences[list][quadrant] = {short(x_of(v) - x_of(predicted)), short(y_of(v) - y_of(predicted))};
        }
        if (thread == 0) own.type = type, own.direct = direct;
    }
    if (edges) edges[pos.index].strengths[list][quadrant] = line_strengths(frame, pos, list, quadrant);
    if (thread) return;
    if (frame.qp_varies) {
        int predicted = predicted_qp(frame, pos);
        // The QP wraps around, so that every difference has a code.
        if (own.cbp || own.type == I_16X16) own.qp_delta = (own.qp - predicted + 26 + 52) % 52 - 26;
        else own.qp = predicted;
    }
    if (!edges) return;
    int qp = own.type == I_PCM ? 0 : own.qp;
    edges[pos.index].qps[0] = qp, edges[pos.index].qps[1] = chroma_qp(qp);
    frame.own_zero[pos.index] = (zero | zero >> 4) & 15;
}
