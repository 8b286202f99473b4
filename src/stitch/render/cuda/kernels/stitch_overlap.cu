// Samples the cameras on the overlap map, and blends their coarse bands there. The CPU reference, which explains
// the method, is stitch/render/cpu/overlap.rs.
#include "camera.cuh"
#include "sphere.cuh"

#define THREADS 256
#define LEAST_WEIGHT 1e-9f
// As in stitch/render/alpha.rs.
#define OPAQUE 0.98f

// Mirrors `SamplePoint` in stitch/plan/overlap.rs.
struct __align__(16) SamplePoint {
    float2 position, diagonals[2];
    float vignetting_gain;
    unsigned texel;
};

// The structs that follow mirror those in mod.rs.
struct SampleArgs {
    Source sources[MAX_CAMERAS];
    // Each camera's range in `points`.
    uint2 ranges[MAX_CAMERAS];
    const SamplePoint *points;
    const CameraColour *camera_colours;
    // Null without flow.
    const float2 *shifts;
    float4 *colours;
    unsigned has_photometry, cameras;
};

// One level of the pyramids. Texels and shares are by camera, then texel. The finest level has no shares.
struct Band {
    float4 *texels;
    const float *shares;
    float4 *blended;
    // For each row, the result of `Level::tap_offsets`.
    const int2 *tap_offsets;
    int level, count;
};

struct SubtractArgs {
    float4 *texels;
    const unsigned *sampled_by;
    const unsigned char *owners;
    const float4 *log_gains;
};

__device__ __forceinline__ unsigned thread_index() {
    return blockIdx.x * THREADS + threadIdx.x;
}

__device__ __forceinline__ SamplePoint shifted_point(const SampleArgs &args, unsigned camera, unsigned index) {
    SamplePoint point = args.points[index];
    if (!args.shifts) return point;
    float2 shift = args.shifts[camera * SPHERE_TEXELS + point.texel];
    point.position.x += shift.x, point.position.y += shift.y;
    return point;
}

__device__ __forceinline__ float2 tap_of(const SamplePoint &point, int tap) {
    float2 diagonal = point.diagonals[tap / 2];
    float sign = tap % 2 ? -1.0f : 1.0f;
    return make_float2(point.position.x + sign * diagonal.x, point.position.y + sign * diagonal.y);
}

// Writes the R'G'B' colour at each sample point, with a fourth component of 1 where it is transparent. The grid
// has a row of blocks for each camera.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_sample_colours(SampleArgs args) {
    unsigned camera = blockIdx.y, index = args.ranges[camera].x + thread_index();
    if (index >= args.ranges[camera].y) return;
    SamplePoint point = shifted_point(args, camera, index);
    float3 mean = make_float3(0.0f, 0.0f, 0.0f);
#pragma unroll
    for (int tap = 0; tap < 4; tap++) {
        float2 at = tap_of(point, tap);
        mean = add_scaled(mean, sample_of(args.sources[camera], at.x, at.y), 0.25f);
    }
    float3 rgb = apply(args.camera_colours[camera].to_rgb.m, mean);
    if (args.has_photometry) rgb = apply_photometry(args.camera_colours[camera], rgb, point.vignetting_gain);
    float alpha = 1.0f;
    if (args.sources[camera].has_alpha) {
        for (int tap = 0; tap < 4; tap++) {
            float2 at = tap_of(point, tap);
            alpha -= 0.25f * (1.0f - fetch(args.sources[camera].texture[0], at.x, at.y).w);
        }
    }
    args.colours[camera * SPHERE_TEXELS + point.texel] = with_w(rgb, alpha < OPAQUE);
}

// Writes the luma sums that stitch/render/sample_luma.rs defines, with the same grid. It does not use
// `camera_colours` or `colours`.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_sample_luma(SampleArgs args, unsigned short *sums) {
    unsigned camera = blockIdx.y, index = args.ranges[camera].x + thread_index(), sum = 0;
    if (index >= args.ranges[camera].y) return;
    SamplePoint point = shifted_point(args, camera, index);
#pragma unroll
    for (int tap = 0; tap < 4; tap++) {
        float2 at = tap_of(point, tap);
        float x = floorf(at.x * TAP_GRID + 0.5f) / TAP_GRID, y = floorf(at.y * TAP_GRID + 0.5f) / TAP_GRID;
        sum += luma_tap(args.sources[camera], x, y);
    }
    sums[index] = (unsigned short)sum;
}

// Replaces each colour by its difference from the owner's. The fourth component is 1 where that is known, and
// else 0.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_subtract(SubtractArgs args, unsigned cameras) {
    float4 *texels = args.texels;
    unsigned texel = thread_index(), owner = args.owners[texel], known = args.sampled_by[texel] & ~(1u << owner);
    auto matched = [&](unsigned camera) {
        return apply_gains(xyz(texels[camera * SPHERE_TEXELS + texel]), gain_of(args.log_gains[camera]));
    };
    auto is_opaque = [&](unsigned camera) { return texels[camera * SPHERE_TEXELS + texel].w == 0.0f; };
    float3 cut = matched(owner);
    if (!is_opaque(owner)) known = 0;
    for (unsigned camera = 0; camera < cameras; camera++) {
        texels[camera * SPHERE_TEXELS + texel] = (known >> camera & 1) && is_opaque(camera)
                                                     ? with_w(add_scaled(matched(camera), cut, -1.0f), 1.0f)
                                                     : make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    }
}

// The binomial filter 1 3 3 1.
__device__ __forceinline__ float4 blur(const float4 *taps) {
    return mix(mix(taps[0], taps[3], 0.5f), mix(taps[1], taps[2], 0.5f), 0.75f);
}

// Fills `band` from the next finer one, with a row of blocks for each camera.
extern "C" __global__ void __launch_bounds__(THREADS) stitch_reduce(Band below, Band band) {
    int level = band.level, width = SPHERE_WIDTH >> level, count = band.count, texel = thread_index();
    if (texel >= count) return;
    int x = 2 * (texel % width), y = 2 * (texel / width);
    int2 tap_offset = band.tap_offsets[texel / width];
    int columns[4] = {x - tap_offset.y, x - tap_offset.x, x + 1 + tap_offset.x, x + 1 + tap_offset.y};
    const float4 *finer = below.texels + blockIdx.y * below.count;
    float4 rows[4], taps[4];
#pragma unroll
    for (int row = 0; row < 4; row++) {
#pragma unroll
        for (int tap = 0; tap < 4; tap++) taps[tap] = finer[sphere_index(level - 1, columns[tap], y + row - 1)];
        rows[row] = blur(taps);
    }
    band.texels[blockIdx.y * count + texel] = blur(rows);
}

// Adds one band to the blend of the coarser ones. `above.texels` is null for the coarsest. The finest level
// is left with each camera's correction.
extern "C" __global__ void __launch_bounds__(THREADS)
    stitch_collapse(Band band, Band above, const unsigned char *owners, unsigned cameras) {
    int level = band.level, width = SPHERE_WIDTH >> level, count = band.count, texel = thread_index();
    if (texel >= count) return;
    const float4 zero = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    Neighbours at = sphere_neighbours(level + 1, texel % width * 0.5f - 0.25f, texel / width * 0.5f - 0.25f);
    float3 blended = xyz(above.texels ? interpolate(above.blended, at) : zero);
    for (unsigned camera = 0; camera < cameras; camera++) {
        unsigned index = camera * count + texel;
        float4 wider = above.texels ? interpolate(above.texels + camera * above.count, at) : zero,
               sum = band.texels[index];
        float4 known = sum.w > 0.0f ? sum : wider;
        float share = level == 0 ? float(owners[texel] == camera) : band.shares[index];
        float scale = (1.0f - share) / fmaxf(known.w, LEAST_WEIGHT);
        float3 difference = scaled(xyz(known), scale);
        blended = add_scaled(blended, add_scaled(difference, xyz(wider), -1.0f), share);
        band.texels[index] = with_w(difference, known.w * scale);
    }
    band.blended[texel] = with_w(blended, 0.0f);
    for (unsigned camera = 0; level == 0 && camera < cameras; camera++) {
        float4 &own = band.texels[camera * count + texel];
        own = with_w(add_scaled(blended, xyz(own), -1.0f), 0.0f);
    }
}
