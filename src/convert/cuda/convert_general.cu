// The conversions that `convert.cu` leaves out: tone mapping, interlaced frames, and shrinking very far. They
// are a module of their own, so that other streams do not wait for the driver to compile them.
#include "resample.cuh"
#include "tone.cuh"

struct GeneralParams {
    ConvertParams convert; // with tone mapping, its matrix starts from R'G'B'
    Affine to_rgb;         // from a sample as it is fetched
    ToneMap tone;
    int maps_tone;
    int by_field;
};

// The threads of a block of `convert_far`.
const int TEAM_WIDTH = 32, TEAM_HEIGHT = 8;

struct Sum {
    float4 value;
    float weight;
};

// The total over the block, for all its threads.
__device__ __forceinline__ Sum sum_over_block(Sum own) {
    __shared__ Sum sums[TEAM_WIDTH * TEAM_HEIGHT];
    int thread = threadIdx.y * TEAM_WIDTH + threadIdx.x;
    sums[thread] = own;
    __syncthreads();
    for (int half = TEAM_WIDTH * TEAM_HEIGHT / 2; half > 0; half /= 2) {
        if (thread < half) {
            sums[thread].value = add_weighted(sums[thread].value, sums[thread + half].value, 1.0f);
            sums[thread].weight += sums[thread + half].weight;
        }
        __syncthreads();
    }
    Sum total = sums[0];
    // The next call writes the array again.
    __syncthreads();
    return total;
}

// The triangle filter with a fetch for each row, so that it can leave out the rows of the other field. With
// TEAM, the threads of a block share the work on one sample.
template <bool TEAM> struct RowFilter {
    int by_field, field; // both 0 for a whole frame

    __device__ __forceinline__ RowFilter(const GeneralParams &params, int y) : by_field(params.by_field), field(y & by_field) {}

    template <int COLUMNS, class Fetch>
    __device__ __forceinline__ float4 run(const Axis *axes, float2 index, Fetch fetch_at) const {
        const Axis &across = axes[0], &down = axes[1];
        float x = __fmaf_rn(index.x, across.step, across.origin), y = __fmaf_rn(index.y, down.step, down.origin);
        int stride = 1 + by_field, low = int(down.low), high = int(down.high);
        if (low < high) low += (low ^ field) & by_field, high -= (high ^ field) & by_field;
        float radius = down.radius * stride, left = floorf(x - across.radius + 0.5f) + 0.5f;
        int top = __float2int_rd(y - radius + 0.5f);
        top += (top ^ field) & by_field;
        Sum sum = {make_float4(0.0f, 0.0f, 0.0f, 0.0f), 0.0f};
#pragma unroll 1
        for (int j = TEAM ? threadIdx.y : 0; j < 2 * down.taps; j += TEAM ? TEAM_HEIGHT : 1) {
            int row = top + j * stride;
            float weight = radius - fabsf(row + 0.5f - y), centre = min(max(row, low), high) + 0.5f;
            if (weight <= 0.0f) continue;
            Sum line = {make_float4(0.0f, 0.0f, 0.0f, 0.0f), 0.0f};
#pragma unroll 1
            for (int i = TEAM ? threadIdx.x : 0; i < across.taps; i += TEAM ? TEAM_WIDTH : 1) {
                Tap column = tap(across, x, left + 2 * i);
                line = {add_weighted(line.value, fetch_at(column.position, centre), column.weight), line.weight + column.weight};
            }
            sum = {add_weighted(sum.value, line.value, weight), __fmaf_rn(line.weight, weight, sum.weight)};
        }
        if (TEAM) sum = sum_over_block(sum);
        return add_weighted(make_float4(0.0f, 0.0f, 0.0f, 0.0f), sum.value, reciprocal(sum.weight));
    }
};

template <class Filter>
__device__ __forceinline__ void make_sample(const GeneralParams &params, const Grid &grid, int x, int y, Filter filter, bool stores) {
    if (x >= grid.width || y >= grid.height) return;
    float4 sample = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    if (is_in_picture(grid, x, y)) {
        sample = resample_any(params.convert, grid, params.convert.transposed ? make_float2(y, x) : make_float2(x, y), filter);
        if (params.maps_tone) {
            float3 colour = tone_map(params.tone, apply(params.to_rgb.m, colour_of(sample)));
            sample = make_float4(colour.x, colour.y, colour.z, sample.w);
        }
    }
    if (stores) store_column<1>(params.convert, grid, x, y, &sample);
}

// `y` is a row of the launch. The rows of subsampled chroma start at an even one, so it also gives the field.
template <class Filter>
__device__ __forceinline__ void make_sample_of_launch(const GeneralParams &params, int x, int y, Filter filter, bool stores) {
    // Two calls, because indexing an argument at run time would copy it to local memory.
    if (y < params.convert.chroma_first_row) make_sample(params, params.convert.grid[0], x, y, filter, stores);
    else make_sample(params, params.convert.grid[1], x, y - params.convert.chroma_first_row, filter, stores);
}

extern "C" __global__ void __launch_bounds__(256) convert_tone(const GeneralParams params) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    make_sample_of_launch(params, x, y, FrameFilter(), true);
}

extern "C" __global__ void __launch_bounds__(256) convert_fields(const GeneralParams params) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    make_sample_of_launch(params, x, y, RowFilter<false>(params, y), true);
}

// A block for each sample, since one thread would take too long over millions of source pixels.
extern "C" __global__ void __launch_bounds__(256) convert_far(const GeneralParams params) {
    make_sample_of_launch(params, blockIdx.x, blockIdx.y, RowFilter<true>(params, blockIdx.y), threadIdx.x + threadIdx.y == 0);
}
