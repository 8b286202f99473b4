// The stitcher's main pass for a view or seams that move. It has no mesh: each thread finds the rays of its
// pixels, where they land in each camera, and the cameras' weights. The reference for those steps is
// stitch/plan/tile.rs.
#include "general.cuh"
#include "projection.cuh"

// As in stitch/plan/layer.rs.
#define NO_POSITION -1e6f
#define LONGEST_SINGLE_TAP_STEP 1.5f
#define TAP_SPACING 1.25f
#define MOST_TAPS 63
// As in stitch/plan/seam_weights.rs.
#define FULL_RANK 0.04f
#define BORDER_RANK 8.0f
#define FALLBACK_RANK 0.001f
// As in stitch/plan/depth.rs.
#define OVERLAP 0.01f

// Mirrors `Warp` in stitch/plan/warps.rs.
struct __align__(16) Warp {
    Optics optics;
    unsigned camera, first_node;
    float size[2];
    int cells[2];
    unsigned padding[3];
};

// Mirrors `ViewArgs` in mod.rs.
struct ViewArgs {
    View view;
    const Warp *warps;
    const float2 *nodes;
    // Level 1 of each camera's shares. Null while the seams are in their geometric places.
    const float *shares;
    unsigned count;
    float fade_width;
};

struct __align__(16) Hit {
    float2 position;
    // Not above zero where the camera may not be used.
    float depth, vignetting_gain;
};

// Values for each of a thread's pixels. They are kept in shared memory, which unlike registers a loop can index.
// No thread reads another's.
template <typename Value>
struct PerPixel {
    Value values[PIXELS][THREADS];

    __device__ __forceinline__ Value &operator[](int pixel) { return values[pixel][threadIdx.x]; }
};

// Positions a little outside the usable area are still given, for the chroma samples of the pixels at its border.
__device__ __forceinline__ Hit locate(const Warp &warp, const float2 *nodes, float3 ray) {
    Hit hit = {make_float2(NO_POSITION, NO_POSITION), -1.0f, 1.0f};
    float2 at;
    if ((ray.x == 0.0f && ray.y == 0.0f && ray.z == 0.0f) || !project(warp.optics, ray, at)) return hit;
    float width = warp.size[0], height = warp.size[1];
    if (fabsf(at.x) < -NO_POSITION && fabsf(at.y) < -NO_POSITION) hit.position = at;
    if (!(at.x > -OVERLAP && at.x < width + OVERLAP && at.y > -OVERLAP && at.y < height + OVERLAP)) return hit;
    int columns = warp.cells[0], rows = warp.cells[1];
    float x = __saturatef(__fdividef(at.x, width)) * columns, y = __saturatef(__fdividef(at.y, height)) * rows;
    int column = min((int)x, columns - 1), row = min((int)y, rows - 1);
    const float2 *above = nodes + warp.first_node + row * (columns + 1) + column, *below = above + columns + 1;
    float2 node = mix(mix(__ldg(above), __ldg(above + 1), x - column), mix(__ldg(below), __ldg(below + 1), x - column), y - row);
    hit.depth = node.x, hit.vignetting_gain = node.y;
    return hit;
}

// What a thread knows of its pixels before it looks at a camera.
struct Pixels {
    int x, y;
    PerPixel<float3> &rays;
    float sphere_x[PIXELS], sphere_y[PIXELS];
};

// The camera's parameters are read once for all pixels.
__device__ __forceinline__ void locate_pixels(const ViewArgs &args, unsigned index, const Pixels &pixels, PerPixel<Hit> &hits) {
    Warp warp = args.warps[index];
#pragma unroll 1
    for (int pixel = 0; pixel < PIXELS; pixel++) hits[pixel] = locate(warp, args.nodes, pixels.rays[pixel]);
}

// The depth, or what takes its place once the seams have moved.
__device__ __forceinline__ float rank_of(const ViewArgs &args, unsigned camera, const Pixels &pixels, int pixel, float depth) {
    if (!args.shares || depth <= 0.0f) return depth;
    Neighbours at = sphere_neighbours(1, pixels.sphere_x[pixel] * 0.5f - 0.25f, pixels.sphere_y[pixel] * 0.5f - 0.25f);
    float share = interpolate(args.shares + camera * (SPHERE_TEXELS / 4), at);
    return fminf(FULL_RANK * share + FALLBACK_RANK * depth, BORDER_RANK * depth);
}

// The source offsets of one output pixel to the right and of one down. Each is measured to both sides, and the shorter
// counts, because one side may lie across the edge of a cube face or the wrap of a panoramic input.
__device__ __noinline__ float4 steps_at(View view, int width, int height, const Warp *warp, const float2 *nodes, int x, int y,
                                        float2 position) {
    float2 right = make_float2(0.0f, 0.0f), down = right;
    float shortest = 0.0f;
#pragma unroll 1
    for (int neighbour = 0; neighbour < 4; neighbour++) {
        int side = neighbour % 2 * 2 - 1, is_vertical = neighbour / 2;
        if (side < 0) shortest = square(NO_POSITION / 2.0f);
        float3 ray = view_ray(view, is_vertical ? x : x + side, is_vertical ? y + side : y, width, height);
        float2 other = locate(*warp, nodes, ray).position;
        float2 offset = make_float2(side * (other.x - position.x), side * (other.y - position.y));
        float squared = squared_length(offset.x, offset.y);
        if (squared >= shortest) continue;
        shortest = squared;
        if (is_vertical) down = offset;
        else right = offset;
    }
    return make_float4(right.x, right.y, down.x, down.y);
}

__device__ __forceinline__ unsigned taps_for(float step) {
    return step <= LONGEST_SINGLE_TAP_STEP ? 1 : min(__float2int_ru(2.0f * step / TAP_SPACING - 1.0f), MOST_TAPS);
}

// Adds a camera with weights that are not yet divided by their `totals`. It counts where its rank is above `least`.
template <bool SUBSAMPLED>
__device__ __forceinline__ void add_camera(const DrawArgs &draw, const ViewArgs &args, const Warp *warp, const Pixels &pixels,
                                           PerPixel<Hit> &hits, const float *least, float *totals, Sums<SUBSAMPLED> &sums) {
    unsigned camera = warp->camera;
    float weights[PIXELS], heaviest = 0.0f;
    // The filter is chosen at the pixel where the camera has most weight.
    int middle = 0;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        weights[pixel] = fmaxf(rank_of(args, camera, pixels, pixel, hits[pixel].depth) - least[pixel], 0.0f);
        totals[pixel] += weights[pixel];
        if (weights[pixel] > heaviest) heaviest = weights[pixel], middle = pixel;
    }
    if (heaviest == 0.0f) return;
    // Steps short enough for a single tap need no direction, so the thread's own pixels can give them.
    float2 position = hits[middle].position, beside = hits[middle ^ 1].position, below = hits[middle ^ 4].position;
    float4 steps = make_float4(beside.x - position.x, beside.y - position.y, below.x - position.x, below.y - position.y);
    if (fmaxf(squared_length(steps.x, steps.y), squared_length(steps.z, steps.w)) > square(LONGEST_SINGLE_TAP_STEP)) {
        steps = steps_at(args.view, draw.width, draw.height, warp, args.nodes, pixels.x + middle % 4, pixels.y + middle / 4, position);
    }
    float across = sqrtf(squared_length(steps.x, steps.y)), along = sqrtf(squared_length(steps.z, steps.w));
    uint2 taps = make_uint2(taps_for(across), taps_for(along));

    Sites<SUBSAMPLED> sites;
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) sites.x[pixel] = hits[pixel].position.x, sites.y[pixel] = hits[pixel].position.y;
    if (draw.shifts) add_shifts(draw.shifts, camera, pixels.sphere_x, pixels.sphere_y, sites.x, sites.y);
    sites.place_blocks(draw.chroma_site, 4.0f * fmaxf(across, along) + 1.0f);
    float matrix[12];
    read_matrix(draw, camera, matrix);
    Sums<SUBSAMPLED> colours = {};
    each_tap(sites, taps, [&] { return steps; }, [&](float share) {
        float shares[PIXELS], vignetting_gain[PIXELS];
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) shares[pixel] = share, vignetting_gain[pixel] = hits[pixel].vignetting_gain;
        if (draw.bicubic | draw.has_photometry) add_general(draw, camera, taps, vignetting_gain, colours, sites, matrix, shares);
        else BilinearSampler::add(draw, nullptr, draw.sources[camera], colours, sites, matrix, shares);
    });
    add_with_gains(draw, camera, colours, weights, sums);
    if (draw.corrections) add_correction(draw, camera, pixels.sphere_x, pixels.sphere_y, weights, sums);
}

template <bool SUBSAMPLED>
__device__ __forceinline__ void draw_view(const DrawArgs &draw, const ViewArgs &args) {
    __shared__ PerPixel<float3> rays;
    __shared__ PerPixel<Hit> hits;
    Pixels pixels = {(int)blockIdx.x * TILE + first_column(), (int)blockIdx.y * TILE + first_row(), rays};
    if (pixels.x >= draw.width || pixels.y >= draw.height) return;
#pragma unroll 1
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        rays[pixel] = view_ray(args.view, pixels.x + pixel % 4, pixels.y + pixel / 4, draw.width, draw.height);
    }
#pragma unroll
    for (int pixel = 0; pixel < PIXELS && (draw.corrections || draw.shifts); pixel++) {
        float3 ray = rays[pixel];
        float latitude = atan2f(ray.y, sqrtf(squared_length(ray.x, ray.z)));
        pixels.sphere_x[pixel] = __fmaf_rn(atan2f(ray.x, ray.z), SPHERE_WIDTH / (2.0f * PI), SPHERE_WIDTH / 2 - 0.5f);
        pixels.sphere_y[pixel] = __fmaf_rn(latitude, SPHERE_HEIGHT / PI, SPHERE_HEIGHT / 2 - 0.5f);
    }

    // The candidates are the cameras that may have weight, and so are located again to be drawn. A camera is none
    // if, at every pixel, an earlier or a later one is more than the fade's width above it.
    float least[PIXELS] = {};
    unsigned candidates = 0;
#pragma unroll 1
    for (unsigned index = 0; index < args.count; index++) {
        locate_pixels(args, index, pixels, hits);
        bool has_weight = false, hides_earlier = true;
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            float rank = rank_of(args, args.warps[index].camera, pixels, pixel, hits[pixel].depth);
            has_weight |= rank > least[pixel];
            hides_earlier &= rank - args.fade_width > least[pixel] + args.fade_width;
            least[pixel] = fmaxf(least[pixel], rank - args.fade_width);
        }
        candidates = (hides_earlier ? 0 : candidates) | (unsigned)has_weight << index;
    }

    Sums<SUBSAMPLED> sums = {};
    float totals[PIXELS] = {};
#pragma unroll 1
    for (; candidates; candidates &= candidates - 1) {
        unsigned index = __ffs(candidates) - 1;
        locate_pixels(args, index, pixels, hits);
        add_camera(draw, args, args.warps + index, pixels, hits, least, totals, sums);
    }
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        int index = sums.chroma_for(pixel);
        float scale = 1.0f / fmaxf(totals[pixel], 1e-30f);
        sums.first[pixel] = __fmaf_rn(sums.first[pixel], scale, draw.black[0]);
        if (pixel != sums.pixel_of(index)) continue;
        sums.second[index] = __fmaf_rn(sums.second[index], scale, draw.black[1]);
        sums.third[index] = __fmaf_rn(sums.third[index], scale, draw.black[2]);
    }
    store(draw, pixels.x, pixels.y, sums);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_yuv(DrawArgs draw, ViewArgs args) {
    draw_view<true>(draw, args);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) stitch_view_rgb(DrawArgs draw, ViewArgs args) {
    draw_view<false>(draw, args);
}
