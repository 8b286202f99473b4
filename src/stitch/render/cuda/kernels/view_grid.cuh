// Evaluates a function of the view's rays at a warp's 32x8 pixels. Where it is smooth, it is evaluated only on a grid of
// 9x3 nodes that are four pixels apart, one in each lane, and interpolated between them.
#pragma once

#include "layer.cuh"
#include "projection.cuh"

#define NODE_SPACING 4
#define NODE_COLUMNS (TILE / NODE_SPACING + 1)
#define NODE_ROWS 3
#define ALL_LANES 0xffffffffu
// The most that a function may bend from node to node. Interpolation is then off by an eighth of that, or by a quarter at a kink.
#define MOST_SECOND_DIFFERENCE 0.08f
// The cosine of two degrees. With nodes further apart, a function could do much between them unseen.
#define LEAST_NODE_COSINE 0.9994f

// Values for each of a thread's pixels. They are kept in shared memory, which unlike registers a loop can index.
// No thread reads another's.
template <typename Value>
struct PerPixel {
    Value values[PIXELS][THREADS];

    __device__ __forceinline__ Value &operator[](int pixel) { return values[pixel][threadIdx.x]; }
};

// All lanes of a warp must call its functions together.
struct ViewGrid {
    const View &view;
    int width, height;
    // The lane's node, of which the spare lanes repeat the last.
    int node;
    float3 node_ray;
    // All nodes have rays, which are close together.
    bool is_fine;

    __device__ __forceinline__ ViewGrid(const View &view, int width, int height) : view(view), width(width), height(height) {
        node = min((int)threadIdx.x % 32, NODE_COLUMNS * NODE_ROWS - 1);
        int top = blockIdx.y * TILE + threadIdx.x / 32 * NODE_SPACING * (NODE_ROWS - 1);
        node_ray = view_ray(view, blockIdx.x * TILE + node % NODE_COLUMNS * NODE_SPACING, top + node / NODE_COLUMNS * NODE_SPACING, width, height);
        int diagonal = node + (node % NODE_COLUMNS ? -1 : 1) + (node / NODE_COLUMNS ? -NODE_COLUMNS : NODE_COLUMNS);
        float other[] = {at_node(node_ray.x, diagonal), at_node(node_ray.y, diagonal), at_node(node_ray.z, diagonal)};
        is_fine = holds_everywhere(dot(other, node_ray) > LEAST_NODE_COSINE);
    }

    static __device__ __forceinline__ bool holds_everywhere(bool holds) { return !__any_sync(ALL_LANES, !holds); }

    static __device__ __forceinline__ float at_node(float own, int node) { return __shfl_sync(ALL_LANES, own, node); }
    static __device__ __forceinline__ float2 at_node(float2 own, int node) { return make_float2(at_node(own.x, node), at_node(own.y, node)); }

    // The ray of a pixel, counted from the thread's first.
    __device__ __forceinline__ float3 ray(int right, int down) const {
        return view_ray(view, blockIdx.x * TILE + first_column() + right, blockIdx.y * TILE + first_row() + down, width, height);
    }

    // `own` is the function's value at the lane's node.
    __device__ __forceinline__ bool is_smooth(float2 own) const {
        auto is_straight = [&](int step) {
            float2 before = at_node(own, node - step), after = at_node(own, node + step);
            return fabsf(before.x + after.x - 2.0f * own.x) + fabsf(before.y + after.y - 2.0f * own.y) < MOST_SECOND_DIFFERENCE;
        };
        int column = node % NODE_COLUMNS;
        bool across = is_straight(column > 0 && column < NODE_COLUMNS - 1);
        bool down = is_straight(node / NODE_COLUMNS == 1 ? NODE_COLUMNS : 0);
        return holds_everywhere(is_fine && across && down);
    }

    __device__ __forceinline__ void interpolate(float2 own, PerPixel<float2> &values) const {
        int row = first_row() % (NODE_SPACING * (NODE_ROWS - 1));
        int corner = row / NODE_SPACING * NODE_COLUMNS + first_column() / NODE_SPACING;
        float2 top_left = at_node(own, corner), bottom_left = at_node(own, corner + NODE_COLUMNS);
        float2 top_right = at_node(own, corner + 1), bottom_right = at_node(own, corner + NODE_COLUMNS + 1);
#pragma unroll
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            float down = (float)(row % NODE_SPACING + pixel / 4) * (1.0f / NODE_SPACING);
            values[pixel] = mix(mix(top_left, bottom_left, down), mix(top_right, bottom_right, down), (float)(pixel % 4) / NODE_SPACING);
        }
    }

    // Fills `values` with `function`, whose value at the lane's node is `own`. True if it was smooth.
    template <typename Function>
    __device__ __forceinline__ bool evaluate(float2 own, bool may_interpolate, PerPixel<float2> &values, Function function) const {
        if (is_smooth(own) && may_interpolate) {
            interpolate(own, values);
            return true;
        }
#pragma unroll 1
        for (int pixel = 0; pixel < PIXELS; pixel++) values[pixel] = function(ray(pixel % 4, pixel / 4));
        return false;
    }
};
