// Turns the reconstruction into the next reference: deblocking (8.7), then half-sample planes.
//
// The standard filters macroblocks one after another, but here none waits for another. Along a row or column,
// the last quarter of a macroblock (its "tail": four luma samples) does not depend on how the first two edges
// were filtered. The next macroblock needs only that tail, so it computes it again for itself. The first three
// quarters are called the "head".
#include "codec/encode/kernels/block.cuh"
#include "edges.cuh"

// The padding around a reference's planes, as in frame.cuh.
const int MARGIN = 16;

// Mirrors `Filter` in arguments.rs. The first three pictures are NV12 in whole macroblocks, with no padding.
struct Filter {
    const u8 *unfiltered;
    u8 *row_filtered;
    u8 *picture;
    // As in `Frame::planes`.
    u8 *planes;
    const Edges *edges;
    int columns;
    int rows;

    __device__ int width() const { return columns * 16; }
    __device__ int height() const { return rows * 16; }
};

// Table 8-16.
TABLE u8 ALPHA[52] = {0,  0,  0,  0,  0,  0,  0,   0,   0,   0,   0,   0,   0,   0,   0,   0,  4,  4,
                      5,  6,  7,  8,  9,  10, 12,  13,  15,  17,  20,  22,  25,  28,  32,  36, 40, 45,
                      50, 56, 63, 71, 80, 90, 101, 113, 127, 144, 162, 182, 203, 226, 255, 255};
TABLE u8 BETA[52] = {0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0, 2,  2,
                     2,  3,  3,  3,  3,  4,  4,  4,  6,  6,  7,  7,  8,  8,  9,  9, 10, 10,
                     11, 11, 12, 12, 13, 13, 14, 14, 15, 15, 16, 16, 17, 17, 18, 18};
// Table 8-17, by strength less one.
TABLE u8 TC0[3][52] = {
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1,  1,  1,
     1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 9, 10, 11, 13},
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,  1,  1,  1,  1,  1,
     1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 8, 10, 11, 12, 13, 15, 17},
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1,  1,  1,  1,  1,  1,  1,  1,  1,
     1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 9, 10, 11, 13, 14, 16, 18, 20, 23, 25},
};

// 8.7.2.4 for one side. `near` points at its first sample and `STEP` leads away from the edge.
template <int STEP> DEVICE void filter_strongly(int *near, int far0, int far1, bool smooth) {
    int s0 = near[0], s1 = near[STEP];
    if (!smooth) {
        near[0] = 2 * s1 + s0 + far1 + 2 >> 2;
        return;
    }
    int s2 = near[2 * STEP], middle = s1 + s0 + far0;
    near[0] = s2 + 2 * middle + far1 + 4 >> 3;
    near[STEP] = s2 + middle + 2 >> 2;
    near[2 * STEP] = 2 * near[3 * STEP] + 3 * s2 + middle + 4 >> 3;
}

// 8.7.2.3, across the edge just before `q`.
template <bool IS_LUMA> DEVICE void filter_edge(int *q, int strength, int qp) {
    int p0 = q[-1], p1 = q[-2], q0 = q[0], q1 = q[1], alpha = ALPHA[qp], beta = BETA[qp];
    if (abs(p0 - q0) >= alpha || abs(p1 - p0) >= beta || abs(q1 - q0) >= beta) return;
    bool p_flat = IS_LUMA && abs(q[-3] - p0) < beta, q_flat = IS_LUMA && abs(q[2] - q0) < beta;
    if (strength == 4) {
        bool gentle = abs(p0 - q0) < (alpha >> 2) + 2;
        filter_strongly<-1>(q - 1, q0, q1, p_flat && gentle);
        filter_strongly<1>(q, p0, p1, q_flat && gentle);
        return;
    }
    int tc0 = TC0[strength - 1][qp], tc = tc0 + (IS_LUMA ? p_flat + q_flat : 1), mean = p0 + q0 + 1 >> 1;
    int delta = clamp_to(4 * (q0 - p0) + p1 - q1 + 4 >> 3, -tc, tc);
    q[-1] = clip_sample(p0 + delta);
    q[0] = clip_sample(q0 - delta);
    if (p_flat) q[-2] += clamp_to(q[-3] + mean - 2 * p1 >> 1, -tc0, tc0);
    if (q_flat) q[1] += clamp_to(q[2] + mean - 2 * q1 >> 1, -tc0, tc0);
}

// A row or column through one component of a macroblock, after the tail of the macroblock before it.
template <int SIZE> struct Line {
    static const int TAIL = SIZE / 4, HEAD = SIZE - TAIL, STRIDE = 16 / SIZE;
    int samples[TAIL + SIZE];

    __device__ int &operator[](int i) { return samples[TAIL + i]; }

    // Filters from edge FIRST up to END, counted in luma edges.
    template <int FIRST, int END>
    __device__ __forceinline__ void filter(const Filter &frame, int column, int row, Direction direction,
                                           int line) {
        const Edges *own = frame.edges + row * frame.columns + column;
        u32 strengths = own->strengths[direction][line / TAIL];
        UNROLL for (int edge = FIRST; edge < END; edge += STRIDE) {
            int strength = strengths >> 4 * edge & (edge ? 3 : 7);
            if (!strength) continue;
            int qp = own->qps[SIZE < 16];
            if (!edge) qp = qp + own[direction == ALONG_ROW ? -1 : -frame.columns].qps[SIZE < 16] + 1 >> 1;
            filter_edge<SIZE == 16>(&(*this)[edge * TAIL], strength, qp);
        }
    }

    // Filters just enough for the tail to be correct. No edge inside a macroblock changes the tail of chroma.
    __device__ __forceinline__ void filter_tail(const Filter &frame, int column, int row, Direction direction,
                                                int line) {
        if (SIZE == 16) filter<2, 4>(frame, column, row, direction, line);
    }

    template <int FIRST, int END> __device__ __forceinline__ void load(const u8 *origin, int step) {
        UNROLL for (int i = FIRST; i < END; i++) (*this)[i] = origin[i * step];
    }

    template <int FIRST, int END> __device__ __forceinline__ void store(u8 *origin, int step) {
        UNROLL for (int i = FIRST; i < END; i++) origin[i * step] = (*this)[i];
    }

    // Loads a macroblock's row in one piece. `component` is 1 for Cr.
    __device__ __forceinline__ void load_row(const u8 *row, int component) {
        uint4 loaded = *(const uint4 *)row;
        u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
        UNROLL for (int i = 0; i < SIZE; i++)
            (*this)[i] = words[i * STRIDE / 4] >> 8 * (i * STRIDE % 4 + component) & 255;
    }
};

// Where a macroblock's row starts. Rows before the first of a macroblock are negative.
template <int SIZE> DEVICE int row_offset(const Filter &frame, int column, int row, int line) {
    return ((SIZE == 16 ? 0 : frame.height()) + row * SIZE + line) * frame.width() + column * 16;
}

// Sixteen threads for each macroblock, and for one more column and row: luma lines, or Cb and Cr lines.
// It finishes the tail columns of the macroblock on the left, and filters its own rows into `row_filtered`.
template <int SIZE>
DEVICE void filter_rows(const Filter &frame, u8 *shared, int column, int row) {
    const int TAIL = Line<SIZE>::TAIL, HEAD = Line<SIZE>::HEAD, STRIDE = Line<SIZE>::STRIDE;
    int line = threadIdx.x % SIZE, component = threadIdx.x % 16 / SIZE;
    bool left = column > 0 && column <= frame.columns, above = row > 0, level = row < frame.rows,
         own = column < frame.columns;
    // The tail columns of the left macroblock. Negative rows are those of the one above it.
    u8 *tails = shared + (2 * component + 1) * SIZE * TAIL;
    Line<SIZE> samples = {};

    UNROLL for (int up = 0; up < 2; up++) {
        if (!left || !(up ? above : level)) continue;
        samples.load_row(frame.unfiltered + row_offset<SIZE>(frame, column - 1, row - up, line), component);
        samples.filter_tail(frame, column - 1, row - up, ALONG_ROW, line);
        samples.template store<HEAD, SIZE>(tails + (line - up * SIZE) * TAIL - HEAD, 1);
    }
    __syncwarp();
    if (left && above && line < TAIL) {
        samples.template load<0, SIZE>(tails - SIZE * TAIL + line, TAIL);
        samples.filter_tail(frame, column - 1, row - 1, ALONG_COLUMN, HEAD + line);
        samples.template store<HEAD, SIZE>(tails - SIZE * TAIL + line, TAIL);
    }
    __syncwarp();
    // In the standard's order, the macroblock above filters this corner before the one on the left does.
    u8 *corner = tails + (line - SIZE + 1) * TAIL;
    if (left && above && own && line >= HEAD) {
        samples.load_row(frame.unfiltered + row_offset<SIZE>(frame, column, row - 1, line), component);
        samples.template load<-TAIL, 0>(corner, 1);
        samples.template filter<0, 1>(frame, column, row - 1, ALONG_ROW, line);
        samples.template store<-TAIL, 0>(corner, 1);
    }
    __syncwarp();
    if (left && level && line < TAIL) {
        samples.template load<-TAIL, SIZE>(tails + line, TAIL);
        samples.template filter<0, 4>(frame, column - 1, row, ALONG_COLUMN, HEAD + line);
        samples.template store<-TAIL, SIZE>(tails + line, TAIL);
    }
    __syncwarp();

    int offset = row_offset<SIZE>(frame, column, row, line);
    if (left && above && line >= HEAD) {
        samples.template load<-TAIL, 0>(corner, 1);
        samples.template store<-TAIL, 0>(frame.picture + offset - SIZE * frame.width() + component, STRIDE);
    }
    if (!level) return;
    samples.template load<-TAIL, 0>(tails + (line + 1) * TAIL, 1);
    if (own) {
        samples.load_row(frame.unfiltered + offset, component);
        samples.template filter<0, 4>(frame, column, row, ALONG_ROW, line);
        samples.template store<0, HEAD>(frame.row_filtered + offset + component, STRIDE);
    }
    if (left && line < HEAD) samples.template store<-TAIL, 0>(frame.picture + offset + component, STRIDE);
}

const int FILTER_THREADS = 64;

// The grid's third axis is luma, then chroma.
extern "C" __global__ void __launch_bounds__(FILTER_THREADS) h264_deblock_rows(Filter frame) {
    __shared__ u8 tails[FILTER_THREADS / 16][2 * 16 * 4];
    int column = (blockIdx.x * FILTER_THREADS + threadIdx.x) / 16;
    if (blockIdx.z == 0) filter_rows<16>(frame, tails[threadIdx.x / 16], column, blockIdx.y);
    else filter_rows<8>(frame, tails[threadIdx.x / 16], column, blockIdx.y);
}

// Finishes one column outside the tails, from the tail of the macroblock above to this one's head.
template <int SIZE>
DEVICE void filter_column(const Filter &frame, int column, int row, int byte) {
    const int TAIL = Line<SIZE>::TAIL, HEAD = Line<SIZE>::HEAD;
    int pitch = frame.width(), offset = row_offset<SIZE>(frame, column, row, 0) + byte,
        line = byte / Line<SIZE>::STRIDE;
    Line<SIZE> samples = {};
    if (row > 0) {
        samples.template load<TAIL, SIZE>(frame.row_filtered + offset - SIZE * pitch, pitch);
        samples.filter_tail(frame, column, row - 1, ALONG_COLUMN, line);
        UNROLL for (int i = 0; i < TAIL; i++) samples[i - TAIL] = samples[HEAD + i];
    }
    if (row < frame.rows) {
        samples.template load<0, SIZE>(frame.row_filtered + offset, pitch);
        samples.template filter<0, 4>(frame, column, row, ALONG_COLUMN, line);
        samples.template store<0, HEAD>(frame.picture + offset, pitch);
    }
    if (row > 0) samples.template store<-TAIL, 0>(frame.picture + offset, pitch);
}

// Twelve threads for each macroblock, and for one more row.
extern "C" __global__ void __launch_bounds__(FILTER_THREADS)
    h264_deblock_columns(Filter frame) {
    int thread = blockIdx.x * FILTER_THREADS + threadIdx.x, column = thread / 12;
    if (column >= frame.columns) return;
    if (blockIdx.z == 0) filter_column<16>(frame, column, blockIdx.y, thread % 12);
    else filter_column<8>(frame, column, blockIdx.y, thread % 12);
}

template <class T> DEVICE int six_taps(const T *first, int step) {
    return first[0] + first[5 * step] - 5 * (first[step] + first[4 * step]) +
           20 * (first[2 * step] + first[3 * step]);
}

// 8.4.2.2.1. A block fills 64x16 samples of each luma plane, four to a thread, and copies their chroma.
extern "C" __global__ void __launch_bounds__(256) h264_interpolate(Filter frame) {
    const int WIDTH = 64, HEIGHT = 16, SPAN = WIDTH + 8;
    // Columns start four samples before the tile, and the rows of `whole` two.
    __shared__ __align__(4) u8 whole[HEIGHT + 5][SPAN];
    __shared__ short between_rows[HEIGHT][SPAN];
    int left = blockIdx.x * WIDTH, top = blockIdx.y * HEIGHT;
    for (int i = threadIdx.x; i < (HEIGHT + 5) * SPAN / 4; i += 256) {
        int x = left - MARGIN - 4 + i % (SPAN / 4) * 4,
            y = clamp_to(top - MARGIN - 2 + i / (SPAN / 4), 0, frame.height() - 1);
        u32 word = *(const u32 *)(frame.picture + y * frame.width() + clamp_to(x, 0, frame.width() - 4));
        ((u32 *)whole)[i] = x < 0                ? repeat_sample(word & 255)
                            : x >= frame.width() ? repeat_sample(word >> 24)
                                                 : word;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < HEIGHT * SPAN; i += 256)
        between_rows[i / SPAN][i % SPAN] = six_taps(&whole[i / SPAN][i % SPAN], SPAN);
    __syncthreads();

    int x = threadIdx.x % 16 * 4, y = threadIdx.x / 16, pitch = frame.width() + 2 * MARGIN, height = frame.height() + 2 * MARGIN;
    if (left + x >= pitch) return;
    if (y < HEIGHT / 2) {
        int column = left + x - MARGIN, row = frame.height() + clamp_to((top - MARGIN) / 2 + y, 0, frame.height() / 2 - 1);
        u32 word = *(const u32 *)(frame.picture + row * frame.width() + clamp_to(column, 0, frame.width() - 4));
        *(u32 *)(frame.planes + (4 * height + top / 2 + y) * pitch + left + x) =
            __byte_perm(word, 0, column < 0 ? 0x1010 : column >= frame.width() ? 0x3232 : 0x3210);
    }
    u32 planes[4] = {};
    UNROLL for (int i = 0; i < 4; i++) {
        planes[0] |= u32(whole[y + 2][x + i + 4]) << 8 * i;
        planes[1] |= u32(clip_sample(six_taps(&whole[y + 2][x + i + 2], 1) + 16 >> 5)) << 8 * i;
        planes[2] |= u32(clip_sample(between_rows[y][x + i + 4] + 16 >> 5)) << 8 * i;
        planes[3] |= u32(clip_sample(six_taps(&between_rows[y][x + i + 2], 1) + 512 >> 10)) << 8 * i;
    }
    UNROLL for (int plane = 0; plane < 4; plane++) {
        *(u32 *)(frame.planes + (plane * height + top + y) * pitch + left + x) = planes[plane];
    }
}
