// Imports source frames, and finds their motion on smaller copies. This needs no reconstruction, and so runs
// while earlier pictures are still being coded. A "block" is 16x16 samples of the source.
#include "codec/encode/kernels/block.cuh"
#include "codec/encode/kernels/vector.cuh"

// An NV12 frame. Rows start at multiples of four bytes.
struct SourcePlanes {
    const u8 *luma;
    const u8 *chroma;
    int luma_pitch;
    int chroma_pitch;
    int width;
    int height;
};

// Four bytes from `x` on. Past `width`, the last sample of `size` bytes repeats.
DEVICE u32 load_extended(const u8 *line, int x, int width, int size) {
    if (x + 4 <= width) return *(const u32 *)(line + x);
    u32 word = 0;
    UNROLL for (int i = 0; i < 4; i++) word |= u32(line[min(x + i, width - size + i % size)]) << 8 * i;
    return word;
}

// Mirrors `Pyramid` in arguments.rs.
struct Pyramid {
    // NV12 in whole blocks, with no padding between rows.
    u8 *source;
    // The luma at a half, a quarter and a sixteenth of its width and height.
    u8 *half;
    u8 *quarter;
    u8 *sixteenth;
    // For each block, the sum of its luma and that of the squares.
    uint2 *moments;
    // See lookahead_costs.cu. It starts at zero.
    uint2 *importance;
    int columns;
    int rows;
};

// Extends the input to whole blocks, and scales its luma down. A thread takes 4x4 samples, and a thread block two
// blocks side by side.
extern "C" __global__ void __launch_bounds__(32) lookahead_import(SourcePlanes input, Pyramid out) {
    int lane = lane_index(), column = 2 * blockIdx.x + (lane >> 4), width = out.columns * 16;
    int x = column * 16 + (lane & 3) * 4, y = blockIdx.y * 16 + (lane & 12);
    u32 sum = 0, squares = 0;
    if (column < out.columns) {
        UNROLL for (int line = y; line < y + 4; line += 2) {
            u32 quads = 0;
            UNROLL for (int row = line; row < line + 2; row++) {
                u32 word = load_extended(input.luma + size_t(min(row, input.height - 1)) * input.luma_pitch, x, input.width, 1);
                *(u32 *)(out.source + row * width + x) = word;
                quads += even_samples(word) + odd_samples(word);
                squares += u32(ssd(word, 0));
            }
            *(u16 *)(out.half + (line * width >> 2) + x / 2) = __byte_perm(quads + 0x00020002 >> 2, 0, 0x20);
            sum += (quads & 0xffff) + (quads >> 16);
            const u8 *pairs = input.chroma + size_t(min(line / 2, input.height / 2 - 1)) * input.chroma_pitch;
            *(u32 *)(out.source + (out.rows * 16 + line / 2) * width + x) = load_extended(pairs, x, input.width, 2);
        }
        out.quarter[y / 4 * out.columns * 4 + x / 4] = sum + 8 >> 4;
    }
    sum = sum_lanes<1, 16>(sum), squares = sum_lanes<1, 16>(squares);
    if (column >= out.columns || lane % 16) return;
    int index = blockIdx.y * out.columns + column;
    out.sixteenth[index] = sum + 128 >> 8;
    out.moments[index] = make_uint2(sum, squares);
    out.importance[index] = make_uint2(0, 0);
}

// The SATD of intra prediction at half size. Four threads take a block. Each predicts
// its quarter from the source above, to the left, or their mean.
extern "C" __global__ void __launch_bounds__(128) lookahead_intra(const u8 *half, u16 *costs, int columns) {
    int thread = blockIdx.x * 128 + threadIdx.x, column = min(thread / 4, columns - 1), pitch = 8 * columns;
    int x = 4 * (thread & 1), y = 2 * (thread & 2);
    const u8 *corner = half + 8 * blockIdx.y * pitch + 8 * column, *left = corner + y * pitch - (column > 0);
    Block source = load_block(corner + y * pitch + x, pitch);
    u32 above = *(const u32 *)(corner + x - (blockIdx.y ? pitch : 0));
    u32 beside = pack_samples(left[0], left[pitch], left[2 * pitch], left[3 * pitch]);
    int mean = sum_lanes<1, 4>(__vsadu4(above, 0) + __vsadu4(beside, 0)) + 16 >> 5, least = 0xffff;
    ROLLED for (int mode = 0; mode < 4; mode++) {
        Block prediction;
        UNROLL for (int line = 0; line < 4; line++) {
            u32 level = repeat_sample(mode == 3 ? mean : beside >> 8 * line & 255);
            prediction.row[line] = mode == 0 ? above : mode == 1 ? mean_samples(above, level) : level;
        }
        least = min(least, sum_lanes<1, 4>(satd(source, prediction)));
    }
    // Even a flat block takes some bits.
    const int HEADER_COST = 16;
    if (thread % 4 == 0 && thread / 4 < columns) costs[blockIdx.y * columns + column] = min(least + HEADER_COST, 0xffff);
}

// One level of the coarse search's image pyramid. It has a vector for each 4x4 cell, in its own whole samples.
struct PyramidLevel {
    const u8 *current;
    const u8 *reference;
    // The vectors of the level that is four times smaller, if any.
    const Vector *parents;
    Vector *vectors;
    int width;
    int height;
};

const int RANGE = 8;
// A cell is matched with two samples of its surroundings on each side.
const int PATCH = 8;
const int WINDOW = PATCH + 2 * RANGE;

template <int SIZE>
DEVICE void load_square(u32 *square, const u8 *plane, const PyramidLevel &level, int left, int top) {
    for (int i = lane_index(); i < SIZE * SIZE; i += 32) {
        int x = clamp_to(left + i % SIZE, 0, level.width - 1), y = clamp_to(top + i / SIZE, 0, level.height - 1);
        ((u8 *)square)[i] = __ldg(plane + y * level.width + x);
    }
}

// Tries every offset within RANGE of `centre`. Returns the least cost, with its offset in the low byte.
DEVICE u32 scan_window(const u32 *patch, const u32 *window, Vector centre) {
    int x = lane_index() & 15;
    u32 best = ~0u;
    ROLLED for (int y = lane_index() >> 4; y < 2 * RANGE; y += 2) {
        // Among equal matches, the shortest vector wins.
        u32 cost = abs(x_of(centre) + x - RANGE) + abs(y_of(centre) + y - RANGE);
        UNROLL for (int line = 0; line < PATCH; line++) {
            const u32 *words = window + (y + line) * (WINDOW / 4) + x / 4;
            cost += __vsadu4(patch[2 * line], __funnelshift_r(words[0], words[1], 8 * x));
            cost += __vsadu4(patch[2 * line + 1], __funnelshift_r(words[1], words[2], 8 * x));
        }
        best = min(best, cost << 8 | y << 4 | x);
    }
    return min_lanes<1, 32>(best);
}

// One warp for each cell: an exhaustive search around no motion, and around the parent's vector.
extern "C" __global__ void __launch_bounds__(32) lookahead_coarse(PyramidLevel level) {
    __shared__ u32 patch[PATCH * PATCH / 4], window[WINDOW * WINDOW / 4];
    int left = blockIdx.x * 4 - 2, top = blockIdx.y * 4 - 2;
    Vector parent = level.parents ? level.parents[blockIdx.y / 4 * ((gridDim.x + 3) / 4) + blockIdx.x / 4] : 0;
    load_square<PATCH>(patch, level.current, level, left, top);
    Vector centre = vector(4 * x_of(parent), 4 * y_of(parent)), best = 0;
    for (u32 least = ~0u;; centre = 0) {
        load_square<WINDOW>(window, level.reference, level, left + x_of(centre) - RANGE,
                            top + y_of(centre) - RANGE);
        __syncwarp();
        u32 found = scan_window(patch, window, centre);
        if (found < least) {
            least = found;
            best = vector(x_of(centre) + int(found & 15) - RANGE, y_of(centre) + int(found >> 4 & 15) - RANGE);
        }
        if (!centre) break;
        __syncwarp();
    }
    if (lane_index() == 0) level.vectors[blockIdx.y * gridDim.x + blockIdx.x] = best;
}

// Mirrors `Match` in arguments.rs. The pictures are the luma at half size.
struct Match {
    const u8 *current;
    const u8 *reference;
    // From `lookahead_coarse`, at a quarter of the size.
    const Vector *coarse;
    // If the picture is bi-predicted and this is its second reference: the first, and the vectors found there.
    const u8 *first_reference;
    const Vector *first_vectors;
    // For each block: its vector in quarter samples of the source, and the SATD of the prediction from this
    // reference and from both. For a first reference, the last is instead 0x8000 plus `brightening`.
    Vector *vectors;
    ushort2 *costs;
    int columns;
    int rows;
};

// The 4x4 samples at a position in quarter samples, interpolated linearly. The position is moved into the picture.
DEVICE Block interpolated(const u8 *plane, const Match &match, int x, int y) {
    int pitch = 8 * match.columns;
    x = clamp_to(x, 0, 4 * (pitch - 4)), y = clamp_to(y, 0, 4 * (8 * match.rows - 4));
    const u32 *words = (const u32 *)(plane + (y >> 2) * pitch) + (x >> 4);
    u32 right = x & 3, lower = y & 3, bytes = 0x3210 + 0x1111 * (x >> 2 & 3), even[5], odd[5];
    UNROLL for (int line = 0; line < 5; line++, words += pitch >> 2) {
        u32 low = __ldg(words), high = __ldg(words + 1);
        u32 own = __byte_perm(low, high, bytes), next = __byte_perm(low, high, bytes + 0x1111);
        even[line] = even_samples(own) * (4 - right) + even_samples(next) * right;
        odd[line] = odd_samples(own) * (4 - right) + odd_samples(next) * right;
    }
    Block block;
    UNROLL for (int line = 0; line < 4; line++) {
        block.row[line] = interleave(even[line] * (4 - lower) + even[line + 1] * lower + 0x00080008 >> 4,
                                     odd[line] * (4 - lower) + odd[line + 1] * lower + 0x00080008 >> 4);
    }
    return block;
}

DEVICE int sum_of(const Block &block) {
    u32 pairs = 0;
    UNROLL for (int line = 0; line < 4; line++) pairs += even_samples(block.row[line]) + odd_samples(block.row[line]);
    return (pairs & 0xffff) + (pairs >> 16);
}

// How much the sum of a block exceeds that of its match. Each four lanes hold the block, and this lane's part is at
// `x` and `y`. In a fade over a smooth area, the search finds a wrong match of equal brightness. So the block that is
// in the same place is taken instead if it matches as well apart from its brightness.
DEVICE int brightening(const Match &match, const Block &source, int x, int y, Vector found) {
    const int MARGIN = 32;
    // At whole samples, because interpolation rounds up.
    int across = x_of(found) + 2 & ~3, down = y_of(found) + 2 & ~3, is_moved = lane_index() >= 16;
    Block other = interpolated(match.reference, match, 4 * x + is_moved * across, 4 * y + is_moved * down);
    int difference = sum_of(source) - sum_of(other), rest = sum_lanes<1, 4>(satd(source, other) - abs(difference) / 2);
    return shuffle(sum_lanes<1, 4>(difference), shuffle(rest, 0) <= shuffle(rest, 16) + MARGIN ? 0 : 16);
}

// Refines the coarse vectors at half size. One warp takes a block, and each four of its lanes try one vector.
extern "C" __global__ void __launch_bounds__(32) lookahead_match(Match match) {
    // The SATD that a bit of a vector is worth, and how many times the search may move by a whole sample.
    const int LAMBDA = 3, WHOLE_MOVES = 3;
    int lane = lane_index(), group = lane >> 2, index = blockIdx.y * match.columns + blockIdx.x;
    int x = 8 * blockIdx.x + 4 * (lane & 1), y = 8 * blockIdx.y + 2 * (lane & 2);
    Block source = load_block(match.current + y * 8 * match.columns + x, 8 * match.columns);
    // The eight neighbours of a point, starting with those to the left and above.
    int across = int(0x20201210 >> 4 * group & 3) - 1, down = int(0x22002101 >> 4 * group & 3) - 1;
    auto coarse = [&](int column, int row) {
        Vector v = match.coarse[clamp_to(row, 0, match.rows - 1) * match.columns + clamp_to(column, 0, match.columns - 1)];
        return vector(8 * x_of(v), 8 * clamp_to(y_of(v), -127, 127));
    };
    Vector v = coarse(blockIdx.x + (group < 5) * across, blockIdx.y + (group < 5) * down);
    Vector predicted = median_vector(shuffle(v, 0), shuffle(v, 4), shuffle(v, 20), 0), best = 0;
    if (group >= 6) v = group == 6 ? predicted : 0;
    u32 least = ~0u;
    for (int step = 4, moves = -1; step;) {
        int distortion = sum_lanes<1, 4>(satd(source, interpolated(match.reference, match, 4 * x + x_of(v), 4 * y + y_of(v))));
        u32 key = min_lanes<4, 32>(distortion + LAMBDA * vector_bits(v, predicted) << 3 | group);
        Vector found = shuffle(v, 4 * (key & 7));
        bool better = key >> 3 < least;
        if (better) least = key >> 3, best = found;
        if (!better || ++moves >= (step == 4 ? WHOLE_MOVES : 1)) step >>= 1;
        v = vector(x_of(best) + step * across, y_of(best) + step * down);
    }
    int second;
    if (match.first_reference) {
        Vector first = match.first_vectors[index];
        Block a = interpolated(match.first_reference, match, 4 * x + x_of(first) / 2, 4 * y + y_of(first) / 2);
        Block b = interpolated(match.reference, match, 4 * x + x_of(best), 4 * y + y_of(best));
        UNROLL for (int line = 0; line < 4; line++) a.row[line] = mean_samples(a.row[line], b.row[line]);
        second = min(sum_lanes<1, 4>(satd(source, a)), 0xffff);
    } else {
        second = 0x8000 + brightening(match, source, x, y, best);
    }
    if (lane) return;
    match.vectors[index] = vector(2 * x_of(best), 2 * y_of(best));
    match.costs[index] = make_ushort2(min(least - LAMBDA * vector_bits(best, predicted), 0xffffu), second);
}
