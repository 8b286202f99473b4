// The kernels that need only source frames, and so can run while earlier pictures are still being coded.
#include "block.cuh"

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

// Extends the input to whole macroblocks, and scales its luma by a quarter and a sixteenth. A thread
// takes 4x4 samples, and a block two macroblocks side by side.
extern "C" __global__ void __launch_bounds__(32)
    h264_import(SourcePlanes input, u8 *source, u8 *quarter, u8 *sixteenth, int columns, int rows) {
    int lane = lane_index(), column = 2 * blockIdx.x + (lane >> 4), width = columns * 16;
    int x = column * 16 + (lane & 3) * 4, y = blockIdx.y * 16 + (lane & 12), sum = 0;
    if (column < columns) {
        UNROLL for (int line = y; line < y + 4; line++) {
            u32 word = load_extended(input.luma + size_t(min(line, input.height - 1)) * input.luma_pitch, x,
                                     input.width, 1);
            *(u32 *)(source + line * width + x) = word;
            sum += __vsadu4(word, 0);
        }
        UNROLL for (int line = y / 2; line < y / 2 + 2; line++) {
            const u8 *pairs = input.chroma + size_t(min(line, input.height / 2 - 1)) * input.chroma_pitch;
            *(u32 *)(source + (rows * 16 + line) * width + x) = load_extended(pairs, x, input.width, 2);
        }
        quarter[y / 4 * columns * 4 + x / 4] = sum + 8 >> 4;
    }
    sum = sum_lanes<1, 16>(sum);
    if (column < columns && lane % 16 == 0) sixteenth[blockIdx.y * columns + column] = sum + 128 >> 8;
}

// One level of the coarse search's image pyramid. It has a vector for each 4x4 cell, in its own whole samples.
struct PyramidLevel {
    const u8 *current;
    const u8 *previous;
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
extern "C" __global__ void __launch_bounds__(32) h264_coarse(PyramidLevel level) {
    __shared__ u32 patch[PATCH * PATCH / 4], window[WINDOW * WINDOW / 4];
    int left = blockIdx.x * 4 - 2, top = blockIdx.y * 4 - 2;
    Vector parent = level.parents ? level.parents[blockIdx.y / 4 * ((gridDim.x + 3) / 4) + blockIdx.x / 4] : 0;
    load_square<PATCH>(patch, level.current, level, left, top);
    Vector centre = vector(4 * x_of(parent), 4 * y_of(parent)), best = 0;
    for (u32 least = ~0u;; centre = 0) {
        load_square<WINDOW>(window, level.previous, level, left + x_of(centre) - RANGE,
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
