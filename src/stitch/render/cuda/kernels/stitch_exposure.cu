// Finds the gains of automatic exposure. The CPU reference in stitch/render/cpu/exposure explains the method, the
// structs and the constants.
#include "camera.cuh"
#include "sphere.cuh"

#define THREADS 256
// As in stitch/plan/overlap.rs.
#define MOST_PAIR_TEXELS 2048
#define SAMPLES (MOST_PAIR_TEXELS / THREADS)

#define DARKEST 0.02f
#define GREY_SATURATION 0.15f
#define FEWEST_GREYS 0.004f
#define TOLERANCE 0.3f
#define BALANCE_TOLERANCE 0.08f
#define PASSES 6
#define WIDENING(pass) (pass == 0 ? 4.0f : pass == 1 ? 2.0f : pass == 2 ? 1.4f : 1.0f)
#define AGREEMENT 0.25f, 0.4f
#define BALANCE_AGREEMENT 0.25f, 0.45f
#define CORRELATION 0.5f, 0.75f
#define EVIDENCE 0.0f, 4.0f
#define EXPOSURE 1.7f, 1.3f
#define PLAIN_VARIANCE 0.02f
#define HALF_EVIDENCE 128.0f
#define TINY 1e-9f
#define REGULARISATION 1e-3f

// Mirrors `Pair` in stitch/plan/overlap.rs.
struct Pair {
    unsigned cameras[2], start, end;
};

// Its size is `COMPARISON_BYTES` in mod.rs.
struct Comparison {
    float log_ratio[3], trust, weight;
};

// Mirrors `GainArgs` in mod.rs.
struct GainArgs {
    const Pair *pairs;
    const unsigned *texels;
    const float4 *colours;
    Comparison *comparisons;
    float4 *log_gains;
    unsigned cameras, pair_count;
    float rate, memory;
};

struct Sample {
    float log_ratio[3], shares[3], weight, grey_weight, level;
};

struct Estimate {
    float exposure, balance[3], balance_trust;
};

// The fields of `Sums`, as indices of an array.
enum {
    SUM_ALL,
    SUM_AGREEING,
    SUM_EXPOSURE,
    SUM_LEVEL = SUM_EXPOSURE + 2,
    SUM_GREYS = SUM_LEVEL + 2,
    SUM_AGREEING_GREYS,
    SUM_BALANCE,
    SUMS = SUM_BALANCE + 3
};

__device__ __forceinline__ float falloff(float squared_error, float tolerance) {
    return __fdividef(1.0f, square(1.0f + __fdividef(squared_error, square(tolerance))));
}

__device__ __forceinline__ float ramp(float value, float none, float full) {
    return __saturatef((value - none) / (full - none));
}

__device__ __forceinline__ float log_level(float value) {
    float fourth_power = square(square(fminf(value, 0.999f)));
    return 0.25f * 0.69314718f * __log2f(__fdividef(fourth_power, 1.0f - fourth_power));
}

__device__ __forceinline__ float sensitivity(float value) {
    return square((value - DARKEST) * (WHITE - value) * (1.0f + value) * (1.0f / 0.35f));
}

// Writes a colour's components within the range that is compared, and their log levels less the log gains.
__device__ __forceinline__ void read_levels(float4 colour, float4 log_gain, float *seen, float *levels) {
    seen[0] = fminf(fmaxf(colour.x, DARKEST), WHITE);
    seen[1] = fminf(fmaxf(colour.y, DARKEST), WHITE);
    seen[2] = fminf(fmaxf(colour.z, DARKEST), WHITE);
    float3 matched = apply_gains(make_float3(seen[0], seen[1], seen[2]), gain_of(log_gain));
    levels[0] = log_level(matched.x) - log_gain.x;
    levels[1] = log_level(matched.y) - log_gain.y;
    levels[2] = log_level(matched.z) - log_gain.z;
}

__device__ __forceinline__ Sample make_sample(float4 first, float4 second, const float4 *log_gains) {
    float seen[2][3], levels[2][3];
    read_levels(first, log_gains[0], seen[0], levels[0]);
    read_levels(second, log_gains[1], seen[1], levels[1]);
    Sample sample = {};
    float weights[3], total = 0.0f, least = 2.0f, darkest = 2.0f, brightest = 0.0f;
#pragma unroll
    for (int c = 0; c < 3; c++) {
        float a = seen[0][c], b = seen[1][c];
        weights[c] = __fdividef(2.0f * sensitivity(a) * sensitivity(b), sensitivity(a) + sensitivity(b) + TINY);
        total += weights[c];
        least = fminf(least, weights[c]);
        darkest = fminf(darkest, a + b);
        brightest = fmaxf(brightest, a + b);
        sample.log_ratio[c] = levels[0][c] - levels[1][c];
        sample.level += 0.5f * weights[c] * (levels[0][c] + levels[1][c]);
    }
    float per_weight = __fdividef(1.0f, total + TINY), is_opaque = first.w + second.w == 0.0f;
#pragma unroll
    for (int c = 0; c < 3; c++) sample.shares[c] = weights[c] * per_weight;
    sample.level *= per_weight;
    sample.weight = is_opaque * total * (1.0f / 3.0f);
    sample.grey_weight = is_opaque * least * falloff(square(1.0f - __fdividef(darkest, brightest)), GREY_SATURATION);
    return sample;
}

__device__ __forceinline__ void add_sample(float *sums, const Sample &sample, const Estimate &last, float widening) {
    float mean = (sample.log_ratio[0] + sample.log_ratio[1] + sample.log_ratio[2]) * (1.0f / 3.0f);
    float exposure = 0.0f, error = 0.0f, balance_error = 0.0f;
#pragma unroll
    for (int c = 0; c < 3; c++) {
        error += sample.shares[c] * square(sample.log_ratio[c] - last.exposure - last.balance[c]);
        exposure += sample.shares[c] * (sample.log_ratio[c] - last.balance_trust * last.balance[c]);
        balance_error += square(sample.log_ratio[c] - mean - last.balance[c]) * (1.0f / 3.0f);
    }
    float agreeing = sample.weight * falloff(error, TOLERANCE * widening);
    float grey = sample.grey_weight * falloff(square(exposure - last.exposure), TOLERANCE * widening);
    float agreeing_grey = grey * falloff(balance_error, BALANCE_TOLERANCE * widening);
    sums[SUM_ALL] += sample.weight;
    sums[SUM_AGREEING] += agreeing;
    sums[SUM_EXPOSURE] += agreeing * exposure;
    sums[SUM_EXPOSURE + 1] += agreeing * square(exposure);
    sums[SUM_LEVEL] += agreeing * sample.level;
    sums[SUM_LEVEL + 1] += agreeing * square(sample.level);
    sums[SUM_GREYS] += grey;
    sums[SUM_AGREEING_GREYS] += agreeing_grey;
#pragma unroll
    for (int c = 0; c < 3; c++) sums[SUM_BALANCE + c] += agreeing_grey * (sample.log_ratio[c] - mean);
}

// Replaces each thread's sums by those of the whole block.
__device__ __forceinline__ void add_over_block(float *sums) {
    __shared__ float partial[SUMS][THREADS];
#pragma unroll
    for (int sum = 0; sum < SUMS; sum++) partial[sum][threadIdx.x] = sums[sum];
    __syncthreads();
#pragma unroll 1
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) {
#pragma unroll
            for (int sum = 0; sum < SUMS; sum++) partial[sum][threadIdx.x] += partial[sum][threadIdx.x + half];
        }
        __syncthreads();
    }
#pragma unroll
    for (int sum = 0; sum < SUMS; sum++) sums[sum] = partial[sum][0];
    // The next pass overwrites them.
    __syncthreads();
}

__device__ __forceinline__ Estimate estimate_of(const float *sums) {
    Estimate estimate;
    estimate.exposure = sums[SUM_EXPOSURE] / (sums[SUM_AGREEING] + TINY);
#pragma unroll
    for (int c = 0; c < 3; c++) estimate.balance[c] = sums[SUM_BALANCE + c] / (sums[SUM_AGREEING_GREYS] + TINY);
    float greys = sums[SUM_GREYS] + FEWEST_GREYS * sums[SUM_AGREEING] + TINY;
    estimate.balance_trust = ramp(sums[SUM_AGREEING_GREYS] / greys, BALANCE_AGREEMENT);
    return estimate;
}

__device__ __forceinline__ float correlation(const float *sums) {
    float weight = sums[SUM_AGREEING] + TINY;
    float shared = 4.0f * (sums[SUM_LEVEL + 1] / weight - square(sums[SUM_LEVEL] / weight)) + PLAIN_VARIANCE;
    float differing = sums[SUM_EXPOSURE + 1] / weight - square(sums[SUM_EXPOSURE] / weight);
    return (shared - differing) / (shared + differing);
}

// Compares two cameras in their overlap, with a block for each pair. The samples stay in registers.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_compare_pairs(GainArgs args) {
    Pair pair = args.pairs[blockIdx.x];
    const float4 log_gains[2] = {args.log_gains[pair.cameras[0]], args.log_gains[pair.cameras[1]]};
    Sample samples[SAMPLES] = {};
#pragma unroll
    for (int slot = 0; slot < SAMPLES; slot++) {
        unsigned index = pair.start + slot * THREADS + threadIdx.x;
        if (index >= pair.end) continue;
        const float4 *texel = args.colours + args.texels[index];
        samples[slot] =
            make_sample(texel[pair.cameras[0] * SPHERE_TEXELS], texel[pair.cameras[1] * SPHERE_TEXELS], log_gains);
    }
    Estimate estimate = {};
    float sums[SUMS];
#pragma unroll 1
    for (int pass = 0; pass < PASSES; pass++) {
#pragma unroll
        for (int sum = 0; sum < SUMS; sum++) sums[sum] = 0.0f;
#pragma unroll
        for (int slot = 0; slot < SAMPLES; slot++) add_sample(sums, samples[slot], estimate, WIDENING(pass));
        add_over_block(sums);
        estimate = estimate_of(sums);
    }
    if (threadIdx.x > 0) return;
    Comparison &found = args.comparisons[blockIdx.x];
    float agreeing = sums[SUM_AGREEING];
#pragma unroll
    for (int c = 0; c < 3; c++) found.log_ratio[c] = estimate.exposure + estimate.balance_trust * estimate.balance[c];
    found.trust = ramp(agreeing / (sums[SUM_ALL] + TINY), AGREEMENT) * ramp(correlation(sums), CORRELATION) *
                  ramp(agreeing, EVIDENCE) * ramp(fabsf(estimate.exposure), EXPOSURE);
    found.weight = found.trust * agreeing / (agreeing + HALF_EVIDENCE);
}

// Solves for the gains by Gauss-Jordan elimination. It runs as one block, with a thread for each camera's
// equation.
extern "C" __global__ void __launch_bounds__(MAX_CAMERAS) stitch_solve_gains(GainArgs args) {
    __shared__ float matrix[MAX_CAMERAS][MAX_CAMERAS + 1];
    __shared__ float4 wanted[MAX_CAMERAS];
    unsigned own = threadIdx.x;
    float3 remembered = scaled(xyz(args.log_gains[own]), args.memory), gain = scaled(remembered, REGULARISATION);
    for (unsigned column = 0; column < args.cameras; column++) matrix[own][column] = 0.0f;
    for (unsigned index = 0; index < args.pair_count; index++) {
        Pair pair = args.pairs[index];
        bool is_first = pair.cameras[0] == own;
        if (!is_first && pair.cameras[1] != own) continue;
        unsigned other = is_first ? pair.cameras[1] : pair.cameras[0];
        Comparison found = args.comparisons[index];
        float3 before = add_scaled(remembered, xyz(args.log_gains[other]), -args.memory);
        float3 log_ratio = make_float3(found.log_ratio[0], found.log_ratio[1], found.log_ratio[2]);
        matrix[own][own] += found.weight;
        matrix[own][other] -= found.weight;
        gain = add_scaled(gain, before, found.weight * (1.0f - found.trust));
        gain = add_scaled(gain, log_ratio, found.weight * (is_first ? -found.trust : found.trust));
    }
    matrix[own][own] += REGULARISATION;
    // The barriers also keep a gain from being written before every thread has read it.
    for (unsigned pivot = 0; pivot < args.cameras; pivot++) {
        if (own == pivot) wanted[own] = with_w(gain, 0.0f);
        __syncthreads();
        if (own != pivot) {
            float factor = matrix[own][pivot] / matrix[pivot][pivot];
            for (unsigned column = 0; column < args.cameras; column++)
                matrix[own][column] -= factor * matrix[pivot][column];
            gain = add_scaled(gain, xyz(wanted[pivot]), -factor);
        }
        __syncthreads();
    }
    args.log_gains[own] = mix(args.log_gains[own], with_w(scaled(gain, 1.0f / matrix[own][own]), 0.0f), args.rate);
}
