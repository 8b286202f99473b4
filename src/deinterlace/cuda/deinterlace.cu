// Makes a progressive frame from one field. `../interpolate.rs` explains the arithmetic, which is the same here.
// A thread has four bytes of a pair of rows: it copies those of the shown field, and interpolates the others.

// These three mirror the structs of `params.rs`.
struct Rows {
    unsigned long long address, pitch;
};

struct PlaneParams {
    Rows current, adjacent, near, far, target;
    int row_bytes, rows;
    // The first row of threads that works on this plane.
    int first_pair;
    // Whether every row starts on a multiple of four bytes.
    int is_aligned;
};

struct DeinterlaceParams {
    PlaneParams planes[4];
    // The first row of the shown field.
    int field;
    int has_neighbours;
    int step, shift, depth;
    int padding;
};

// Where a thread works. Unless WHOLE, its word is cut short by the end of the row, or is not aligned.
template <bool WHOLE> struct Cursor {
    int x, y, bytes, last_row;

    // From row `y + offset`, or outside the plane the nearest row of the same field.
    __device__ __forceinline__ unsigned load(Rows plane, int offset) const {
        int wanted = y + offset;
        int row = min(max(wanted, wanted & 1), last_row - ((last_row ^ wanted) & 1));
        unsigned long long address = plane.address + row * plane.pitch + x;
        unsigned word = 0;
        if constexpr (WHOLE) {
            word = __ldg((const unsigned *)address);
        } else {
#pragma unroll 1
            for (int n = 0; n < bytes; n++) word |= unsigned(((const unsigned char *)address)[n]) << 8 * n;
        }
        return word;
    }

    __device__ __forceinline__ void store(Rows plane, unsigned word) const {
        unsigned long long address = plane.address + y * plane.pitch + x;
        if constexpr (WHOLE) {
            *(unsigned *)address = word;
        } else {
#pragma unroll 1
            for (int n = 0; n < bytes; n++) ((unsigned char *)address)[n] = word >> 8 * n;
        }
    }
};

// Words or samples above and below a missing one. `Column` in `../interpolate.rs` names the rows.
struct Column {
    int shown[4], other[5], adjacent[5], near[5], far[2];
};

template <int N> __device__ __forceinline__ void unpack(const int (&words)[N], int shift, int depth, int (&samples)[N]) {
#pragma unroll
    for (int n = 0; n < N; n++) samples[n] = unsigned(words[n]) >> shift & ((1 << depth) - 1);
}

__device__ __forceinline__ int vertical(const Column &c) {
    return 75 * (c.shown[1] + c.shown[2]) - 11 * (c.shown[0] + c.shown[3]);
}

__device__ __forceinline__ int motion_adaptive(const Column &c, int depth) {
    int middle = c.other[2] + c.adjacent[2];
    int fine = 2 * middle - c.other[1] - c.adjacent[1] - c.other[3] - c.adjacent[3];
    int coarse = 2 * middle - c.other[0] - c.adjacent[0] - c.other[4] - c.adjacent[4];
    int still = 64 * middle;
    int moving = vertical(c) + 3 * fine - coarse;

    int shown_change = abs(c.shown[1] - c.near[1]) + abs(c.shown[2] - c.near[3]) + abs(c.shown[1] - c.far[0]) +
                       abs(c.shown[2] - c.far[1]);
    int other_change = 4 * abs(c.other[2] - c.near[2]) + abs(c.other[1] - c.near[0]) + abs(c.other[3] - c.near[4]);
    float motion = 8 * (2 * shown_change + other_change);

    int slope = abs(c.shown[1] - c.shown[2]);
    int curve = abs(c.shown[1] + c.shown[2] - c.shown[0] - c.shown[3]);
    int noise = 48 << max(depth - 8, 0);
    float detail = 6 * (slope + curve) + 3 * abs(fine) + noise;

    float weight = motion * motion / (motion * motion + detail * detail);
    return still + __float2int_rz(weight * float(moving - still));
}

// Interpolates each sample of a word. They are STEP bits apart.
template <int STEP> __device__ __forceinline__ unsigned interpolate(const DeinterlaceParams &params, const Column &words) {
    unsigned word = 0;
#pragma unroll
    for (int bit = 0; bit < 32; bit += STEP) {
        int shift = STEP == 16 ? bit + params.shift : bit;
        int depth = STEP == 16 ? params.depth : min(STEP, 32 - bit);
        Column samples;
        unpack(words.shown, shift, depth, samples.shown);
        unpack(words.other, shift, depth, samples.other);
        unpack(words.adjacent, shift, depth, samples.adjacent);
        unpack(words.near, shift, depth, samples.near);
        unpack(words.far, shift, depth, samples.far);
        int estimate = params.has_neighbours ? motion_adaptive(samples, depth) : vertical(samples);
        word |= unsigned(max(min((estimate + 64) >> 7, (1 << depth) - 1), 0)) << shift;
    }
    return word;
}

template <bool WHOLE>
__device__ __forceinline__ void fill_pair(const DeinterlaceParams &params, const PlaneParams &plane, int x, int top) {
    int bytes = min(plane.row_bytes - x, 4), last_row = plane.rows - 1;
    // A plane of one row has no second field.
    Cursor<WHOLE> kept = {x, last_row == 0 ? 0 : top + params.field, bytes, last_row};
    if (kept.y <= last_row) kept.store(plane.target, kept.load(plane.current, 0));

    Cursor<WHOLE> missing = {x, top + 1 - params.field, bytes, last_row};
    if (missing.y > last_row || last_row == 0) return;
    Column words;
#pragma unroll
    for (int n = 0; n < 5; n++) {
        if (n < 4) words.shown[n] = missing.load(plane.current, 2 * n - 3);
        words.other[n] = missing.load(plane.current, 2 * n - 4);
        words.adjacent[n] = missing.load(plane.adjacent, 2 * n - 4);
        words.near[n] = missing.load(plane.near, n - 2);
        if (n < 2) words.far[n] = missing.load(plane.far, 2 * n - 1);
    }
    missing.store(plane.target, params.step == 8    ? interpolate<8>(params, words)
                                : params.step == 16 ? interpolate<16>(params, words)
                                                    : interpolate<10>(params, words));
}

extern "C" __global__ void __launch_bounds__(256) deinterlace_field(const DeinterlaceParams params) {
    int x = 4 * (blockIdx.x * blockDim.x + threadIdx.x), pair = blockIdx.y * blockDim.y + threadIdx.y;
    // Indexing an argument at run time would copy it to local memory.
    PlaneParams plane = params.planes[0];
#pragma unroll
    for (int n = 1; n < 4; n++) {
        if (pair >= params.planes[n].first_pair) plane = params.planes[n];
    }
    int top = 2 * (pair - plane.first_pair);
    if (x >= plane.row_bytes || top >= plane.rows) return;
    if (plane.is_aligned && x + 4 <= plane.row_bytes) fill_pair<true>(params, plane, x, top);
    else fill_pair<false>(params, plane, x, top);
}
