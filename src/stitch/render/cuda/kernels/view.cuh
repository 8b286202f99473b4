// The stitcher's main pass for a view or seams that move. It has no mesh: each thread finds where the rays of its
// pixels land in each camera, and the cameras' weights. The reference for those steps is stitch/plan/tile.rs.
#pragma once

#include "general.cuh"
#include "view_grid.cuh"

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

// Positions a little outside the usable area are still given, for the chroma samples of the pixels at its border.
__device__ __noinline__ float2 locate(const Warp *warp, float3 ray) {
    float2 at;
    bool lands = (ray.x != 0.0f || ray.y != 0.0f || ray.z != 0.0f) && project(warp->optics, ray, at);
    return lands && fabsf(at.x) < -NO_POSITION && fabsf(at.y) < -NO_POSITION ? at : make_float2(NO_POSITION, NO_POSITION);
}

// The depth and the vignetting gain at a position. The depth is not above zero where the camera may not be used.
__device__ __forceinline__ float2 depth_and_gain(const Warp *warp, const float2 *nodes, float2 at) {
    float width = __ldg(warp->size), height = __ldg(warp->size + 1);
    int columns = __ldg(warp->cells), rows = __ldg(warp->cells + 1);
    float x = __saturatef(__fdividef(at.x, width)) * columns, y = __saturatef(__fdividef(at.y, height)) * rows;
    int column = min((int)x, columns - 1), row = min((int)y, rows - 1);
    const float2 *above = nodes + __ldg(&warp->first_node) + row * (columns + 1) + column, *below = above + columns + 1;
    float2 node = mix(mix(__ldg(above), __ldg(above + 1), x - column), mix(__ldg(below), __ldg(below + 1), x - column), y - row);
    bool is_inside = at.x > -OVERLAP && at.x < width + OVERLAP && at.y > -OVERLAP && at.y < height + OVERLAP;
    return is_inside ? node : make_float2(-1.0f, 1.0f);
}

__device__ __noinline__ float2 sphere_position(float3 ray) {
    float latitude = atan2f(ray.y, sqrtf(squared_length(ray.x, ray.z)));
    return make_float2(__fmaf_rn(atan2f(ray.x, ray.z), SPHERE_WIDTH / (2.0f * PI), SPHERE_WIDTH / 2 - 0.5f),
                       __fmaf_rn(latitude, SPHERE_HEIGHT / PI, SPHERE_HEIGHT / 2 - 0.5f));
}

// What a thread knows of its pixels: where they are on the sphere, and their positions and ranks in one camera.
struct Pixels {
    PerPixel<float2> sphere, positions;
    // The depth, or what takes its place once the seams have moved.
    PerPixel<float> ranks;
};

enum Coverage { COVERAGE_NONE, COVERAGE_SMOOTH, COVERAGE_UNEVEN };

// Finds the positions and ranks in a camera, unless it sees none of the warp's pixels.
__device__ __forceinline__ Coverage locate_pixels(const ViewArgs &args, const ViewGrid &grid, const Warp *warp, Pixels &pixels) {
    float2 own = locate(warp, grid.node_ray);
    bool lands = own.x != NO_POSITION, all_land = grid.holds_everywhere(lands);
    bool is_beside = grid.holds_everywhere(own.x < -1.0f) | grid.holds_everywhere(own.x > warp->size[0] + 1.0f) |
                     grid.holds_everywhere(own.y < -1.0f) | grid.holds_everywhere(own.y > warp->size[1] + 1.0f);
    if (grid.holds_everywhere(!lands) ? grid.is_fine : grid.is_fine && all_land && is_beside) return COVERAGE_NONE;
    bool is_smooth = grid.evaluate(own, all_land, pixels.positions, [&](float3 ray) { return locate(warp, ray); });
#pragma unroll 4
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float rank = depth_and_gain(warp, args.nodes, pixels.positions[pixel]).x;
        if (args.shares && rank > 0.0f) {
            Neighbours at = sphere_neighbours(1, pixels.sphere[pixel].x * 0.5f - 0.25f, pixels.sphere[pixel].y * 0.5f - 0.25f);
            float share = interpolate(args.shares + warp->camera * (SPHERE_TEXELS / 4), at);
            rank = fminf(FULL_RANK * share + FALLBACK_RANK * rank, BORDER_RANK * rank);
        }
        pixels.ranks[pixel] = rank;
    }
    return is_smooth ? COVERAGE_SMOOTH : COVERAGE_UNEVEN;
}

// The source offsets of one output pixel to the right and of one down. Each is measured to both sides, and the shorter
// counts, because one side may lie across the edge of a cube face or the wrap of a panoramic input.
__device__ __forceinline__ float4 uneven_steps(const ViewGrid &grid, const Warp *warp, int pixel, float2 position) {
    float2 right = make_float2(0.0f, 0.0f), down = right;
    float shortest = 0.0f;
#pragma unroll 1
    for (int neighbour = 0; neighbour < 4; neighbour++) {
        int side = neighbour % 2 * 2 - 1, is_vertical = neighbour / 2;
        if (side < 0) shortest = square(NO_POSITION / 2.0f);
        float2 other = locate(warp, grid.ray(pixel % 4 + (is_vertical ? 0 : side), pixel / 4 + (is_vertical ? side : 0)));
        float2 offset = make_float2(other.x - position.x, other.y - position.y);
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

__device__ __forceinline__ void split(PerPixel<float2> &points, float *x, float *y) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) x[pixel] = points[pixel].x, y[pixel] = points[pixel].y;
}

// The filtered colours of the camera that was located last. The filter is chosen at the pixel `middle`. It is symmetric, so
// the signs of the steps do not matter.
template <bool SUBSAMPLED, bool GENERAL>
__device__ __forceinline__ Sums<SUBSAMPLED> sample_camera(const DrawArgs &draw, const ViewArgs &args, const ViewGrid &grid,
                                                          const Warp *warp, Coverage coverage, Pixels &pixels, int middle) {
    unsigned camera = warp->camera;
    float2 position = pixels.positions[middle], beside = pixels.positions[middle ^ 1], below = pixels.positions[middle ^ 4];
    float4 steps = make_float4(beside.x - position.x, beside.y - position.y, below.x - position.x, below.y - position.y);
    if (coverage == COVERAGE_UNEVEN) steps = uneven_steps(grid, warp, middle, position);
    float across = sqrtf(squared_length(steps.x, steps.y)), along = sqrtf(squared_length(steps.z, steps.w));
    uint2 taps = make_uint2(taps_for(across), taps_for(along));

    Sites<SUBSAMPLED> sites;
    split(pixels.positions, sites.x, sites.y);
    float vignetting_gain[PIXELS];
#pragma unroll
    for (int pixel = 0; GENERAL && pixel < PIXELS; pixel++) vignetting_gain[pixel] = depth_and_gain(warp, args.nodes, sites.pixel(pixel)).y;
    if (draw.shifts) {
        float x[PIXELS], y[PIXELS];
        split(pixels.sphere, x, y);
        add_shifts(draw.shifts, camera, x, y, sites.x, sites.y);
    }
    sites.place_blocks(draw.chroma_site, 4.0f * fmaxf(across, along) + 1.0f);
    float matrix[12];
    read_matrix(draw, camera, matrix);
    Sums<SUBSAMPLED> colours = {};
    each_tap(sites, taps, [&] { return steps; }, [&](float share) {
        float shares[PIXELS];
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) shares[pixel] = share;
        if (GENERAL) add_general(draw, camera, taps, vignetting_gain, colours, sites, matrix, shares);
        else BilinearSampler::add(draw, nullptr, draw.sources[camera], colours, sites, matrix, shares);
    });
    return colours;
}

// Finds the rank above which a camera has weight at each pixel. It returns a bit for each camera that may have some in the warp.
// A camera has none if, at every pixel, an earlier or a later one is more than the fade's width above it.
__device__ __forceinline__ unsigned rank_cameras(const ViewArgs &args, const ViewGrid &grid, Pixels &pixels, float *least) {
    unsigned candidates = 0;
#pragma unroll 1
    for (unsigned index = 0; index < args.count; index++) {
        if (locate_pixels(args, grid, args.warps + index, pixels) == COVERAGE_NONE) continue;
        bool has_weight = false, hides_earlier = true;
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            float rank = pixels.ranks[pixel];
            has_weight |= rank > least[pixel];
            hides_earlier &= rank - args.fade_width > least[pixel] + args.fade_width;
            least[pixel] = fmaxf(least[pixel], rank - args.fade_width);
        }
        if (grid.holds_everywhere(hides_earlier)) candidates = 0;
        if (__any_sync(ALL_LANES, has_weight)) candidates |= 1u << index;
    }
    return candidates;
}

// With GENERAL, sampling may be bicubic and have a calibration's photometry.
template <bool SUBSAMPLED, bool GENERAL>
__device__ __forceinline__ void draw_view(const DrawArgs &draw, const ViewArgs &args) {
    __shared__ Pixels pixels;
    ViewGrid grid(args.view, draw.width, draw.height);
    if (draw.corrections || draw.shifts) grid.evaluate(sphere_position(grid.node_ray), true, pixels.sphere, sphere_position);
    float least[PIXELS] = {}, totals[PIXELS] = {};
    Sums<SUBSAMPLED> sums = {};
#pragma unroll 1
    for (unsigned candidates = rank_cameras(args, grid, pixels, least); candidates; candidates &= candidates - 1) {
        const Warp *warp = args.warps + __ffs(candidates) - 1;
        Coverage coverage = locate_pixels(args, grid, warp, pixels);
        // The weights are divided by their totals at the end.
        float weights[PIXELS], heaviest = 0.0f;
        int middle = 0;
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            weights[pixel] = fmaxf(pixels.ranks[pixel] - least[pixel], 0.0f);
            totals[pixel] += weights[pixel];
            if (weights[pixel] > heaviest) heaviest = weights[pixel], middle = pixel;
        }
        if (heaviest > 0.0f) {
            add_with_gains(draw, warp->camera, sample_camera<SUBSAMPLED, GENERAL>(draw, args, grid, warp, coverage, pixels, middle), weights, sums);
            float x[PIXELS], y[PIXELS];
            if (draw.corrections) split(pixels.sphere, x, y), add_correction(draw, warp->camera, x, y, weights, sums);
        }
        __syncwarp();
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
    int x = blockIdx.x * TILE + first_column(), y = blockIdx.y * TILE + first_row();
    if (x < draw.width && y < draw.height) store(draw, x, y, sums);
}
