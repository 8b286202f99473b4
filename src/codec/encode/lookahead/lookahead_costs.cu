// Judges source frames for the choice of picture types and of QPs. Costs are the SATD of a 16x16 block at half size.
//
// The "importance" of a block is how many times its error will be seen again in the pictures that predict from it,
// directly or through others. A block of importance n is best coded with a lambda that is n + 1 times smaller.
#include "codec/encode/kernels/block.cuh"
#include "codec/encode/kernels/vector.cuh"

// Mirrors `Estimate` in arguments.rs.
struct Estimate {
    const u16 *intra;
    // For the earlier and the later reference, as `lookahead_match` wrote them. They are null where there is none.
    const Vector *vectors[2];
    const ushort2 *costs[2];
    // In units of IMPORTANCE_ONE. `x` comes from the B pictures beside this one, and is added once. `y` comes from the
    // next P picture, and is added anew whenever the lookahead has moved on.
    uint2 *importance;
    int columns;
    int rows;
    // A block with this cost inherits half of its reference's error. With a higher one, it sends a residual that
    // replaces most of that error.
    float half_inherited_cost;
    // How strongly a cost near that of intra coding counts against inheriting.
    float intra_discount;
    // For the last picture that the lookahead has seen: how many more are taken to inherit as this one does.
    float unseen_pictures;
};

const float IMPORTANCE_ONE = 1024.0f;

struct BlockEstimate {
    float cost;
    // The share of each reference's error that the block inherits.
    float inherited[2];
    float importance;
};

DEVICE BlockEstimate estimate_block(const Estimate &estimate, int index) {
    float intra = estimate.intra[index], cost = intra, later_share = 0.0f;
    if (estimate.costs[0]) cost = fminf(cost, estimate.costs[0][index].x);
    if (estimate.costs[1]) {
        ushort2 later = estimate.costs[1][index];
        if (later.x < cost) cost = later.x, later_share = 1.0f;
        // Bi-prediction is free in a skipped block, so it wins when it is close.
        if (later.y < 1.1f * cost) cost = fminf(cost, later.y), later_share = 0.5f;
    }
    float ratio = cost / estimate.half_inherited_cost;
    float inherited = (1.0f - exp2f(estimate.intra_discount * __log2f((cost + 1.0f) / (intra + 1.0f)))) / fmaf(ratio, ratio, 1.0f);
    uint2 importance = estimate.importance[index];
    // A geometric series, or its number of terms if that is less.
    float unseen = inherited * estimate.unseen_pictures / fmaf(1.0f - inherited, estimate.unseen_pictures, 1.0f);
    return {cost, {inherited * (1.0f - later_share), inherited * later_share}, (importance.x + importance.y) / IMPORTANCE_ONE + unseen};
}

// One thread for each block. It adds what the block inherits to the importance of those that its vectors point at:
// to `y` and then forgetting its own `y` if `is_repeated`, and otherwise to `x`.
extern "C" __global__ void __launch_bounds__(128)
    lookahead_propagate(Estimate estimate, uint2 *earlier, uint2 *later, int is_repeated) {
    int column = blockIdx.x * 128 + threadIdx.x, index = blockIdx.y * estimate.columns + column;
    if (column >= estimate.columns) return;
    BlockEstimate block = estimate_block(estimate, index);
    if (is_repeated) estimate.importance[index].y = 0;
    UNROLL for (int list = 0; list < 2; list++) {
        if (block.inherited[list] <= 0.0f) continue;
        // The limit keeps the sums within 32 bits.
        float amount = fminf(1.0f + block.importance, 256.0f) * block.inherited[list] * (IMPORTANCE_ONE / (64 * 64));
        int x = 64 * column + x_of(estimate.vectors[list][index]), y = 64 * blockIdx.y + y_of(estimate.vectors[list][index]);
        UNROLL for (int i = 0; i < 4; i++) {
            int to_column = (x >> 6) + (i & 1), to_row = (y >> 6) + (i >> 1);
            int area = (i & 1 ? x & 63 : 64 - (x & 63)) * (i & 2 ? y & 63 : 64 - (y & 63));
            if (!area || u32(to_column) >= u32(estimate.columns) || u32(to_row) >= u32(estimate.rows)) continue;
            uint2 &importance = (list ? later : earlier)[to_row * estimate.columns + to_column];
            atomicAdd(is_repeated ? &importance.y : &importance.x, __float2uint_rn(amount * area));
        }
    }
}

// Mirrors `Summary` in arguments.rs, which describes it.
struct Summary {
    float intra_cost;
    float cost;
    float weighted_cost;
    float weighted_offset;
    float mean;
    float mean_square;
    float brightening;
};

// Mirrors `Adaptation` in arguments.rs.
struct Adaptation {
    const uint2 *moments;
    float *offsets;
    // In QP for each doubling of a block's importance, and of its variance.
    float temporal_strength;
    float spatial_strength;
};

const int SUMMARY_THREADS = 1024;
// As in `Summary` of arguments.rs.
const float MOST_BRIGHTENING = 2.0f;

// A single thread block. It finds each block's QP offset, and averages the picture into host memory.
extern "C" __global__ void __launch_bounds__(SUMMARY_THREADS)
    lookahead_summarise(Estimate estimate, Adaptation adaptation, Summary *summary) {
    const int SUMS = sizeof(Summary) / sizeof(float);
    // Texture hides errors only where its variance is well above FLAT_VARIANCE, as in SSIM. A block keeps its QP where
    // the two add up to USUAL_VARIANCE.
    const float USUAL_VARIANCE = 160.0f, FLAT_VARIANCE = 48.0f;
    __shared__ float partial[SUMS][SUMMARY_THREADS / 32];
    int count = estimate.columns * estimate.rows;
    float sums[SUMS] = {};
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
        BlockEstimate block = estimate_block(estimate, index);
        float mean = adaptation.moments[index].x * (1.0f / 256), mean_square = adaptation.moments[index].y * (1.0f / 256);
        float offset = adaptation.spatial_strength * __log2f((fmaxf(mean_square - mean * mean, 0.0f) + FLAT_VARIANCE) * (1.0f / USUAL_VARIANCE)) -
                       adaptation.temporal_strength * __log2f(1.0f + block.importance);
        adaptation.offsets[index] = offset;
        float weighted = (block.cost + 1.0f) * exp2f(offset * (-1.0f / 6));
        float brightening = estimate.costs[0] ? (estimate.costs[0][index].y - 0x8000) * (1.0f / 64) : 0.0f;
        brightening = fminf(fmaxf(brightening, -MOST_BRIGHTENING), MOST_BRIGHTENING);
        float own[SUMS] = {float(estimate.intra[index]), block.cost + 1.0f, weighted, weighted * offset, mean, mean_square, brightening};
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] += own[i];
    }
    UNROLL for (int i = 0; i < SUMS; i++) {
        float sum = sum_lanes<1, 32>(sums[i]);
        if (lane_index() == 0) partial[i][threadIdx.x / 32] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= SUMS) return;
    float total = 0.0f;
    for (int warp = 0; warp < int(blockDim.x / 32); warp++) total += partial[threadIdx.x][warp];
    ((float *)summary)[threadIdx.x] = total / count;
}
