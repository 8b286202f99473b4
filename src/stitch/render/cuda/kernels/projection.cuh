// From an output pixel to its ray, and from a ray to a camera's pixel. The references are view.rs, camera.rs
// and lens.rs in stitch/rig, and the structs mirror those in params.rs there.
#pragma once

#include "camera.cuh"

#define PI 3.14159265f

enum Projection { EQUIRECTANGULAR, CYLINDRICAL, RECTILINEAR, FISHEYE, STEREOGRAPHIC, EQUISOLID, MERCATOR, CUBEMAP };
enum Mapping { MAPPING_TANGENT, MAPPING_LINEAR, MAPPING_SINE, MAPPING_CYLINDRICAL, MAPPING_EQUIRECTANGULAR };
enum Distortion { DISTORTION_PANOTOOLS, DISTORTION_PINHOLE, DISTORTION_FISHEYE };

struct View {
    float rotation[9], origin[2], pitch[2];
    unsigned projection;
};

struct Optics {
    float world_to_camera[9], offset[3], plane[3], xi;
    unsigned mapping;
    float rate, scale, max_radius;
    unsigned distortion;
    float coefficients[8], to_frame[6];
};

__device__ __forceinline__ float dot(const float *row, float3 v) {
    return __fmaf_rn(row[0], v.x, __fmaf_rn(row[1], v.y, row[2] * v.z));
}

__device__ __forceinline__ float3 rotated(const float *rows, float3 v) {
    return make_float3(dot(rows, v), dot(rows + 3, v), dot(rows + 6, v));
}

__device__ __forceinline__ float squared_length(float x, float y) {
    return __fmaf_rn(x, x, y * y);
}

__device__ __forceinline__ float3 normalised(float3 v) {
    return scaled(v, rsqrtf(__fmaf_rn(v.z, v.z, squared_length(v.x, v.y))));
}

// Which of `count` cube faces a pixel lies on along one axis, and where on it, from -1 to 1.
__device__ __forceinline__ int face_along(int pixel, int size, int count, float &place) {
    int face = 0;
    while (face + 1 < count && pixel >= size * (face + 1) / count) face++;
    int first = size * face / count, side = size * (face + 1) / count - first;
    place = (float)(2 * (pixel - first) + 1 - side) / (float)side;
    return face;
}

__device__ __forceinline__ float3 cube_ray(int x, int y, int width, int height) {
    float u, v;
    switch (face_along(x, width, 3, u) + 3 * face_along(y, height, 2, v)) {
    case 0: return make_float3(1.0f, v, -u);
    case 1: return make_float3(-1.0f, v, u);
    case 2: return make_float3(u, -1.0f, v);
    case 3: return make_float3(u, 1.0f, -v);
    case 4: return make_float3(u, v, 1.0f);
    default: return make_float3(-u, v, -1.0f);
    }
}

// The unit ray that a pixel shows. It is zero beyond the poles and outside a fisheye's circle.
__device__ __noinline__ float3 view_ray(View view, int x, int y, int width, int height) {
    float u = __fmaf_rn((float)x, view.pitch[0], view.origin[0]), v = __fmaf_rn((float)y, view.pitch[1], view.origin[1]);
    const float3 NOTHING = make_float3(0.0f, 0.0f, 0.0f);
    float3 ray;
    if (view.projection == EQUIRECTANGULAR) {
        if (fabsf(v) > PI / 2.0f) return NOTHING;
        ray = make_float3(__sinf(u) * __cosf(v), __sinf(v), __cosf(u) * __cosf(v));
    } else if (view.projection == CYLINDRICAL || view.projection == MERCATOR) {
        float rise = view.projection == MERCATOR ? sinhf(fminf(fmaxf(v, -30.0f), 30.0f)) : v;
        ray = make_float3(__sinf(u), rise, __cosf(u));
    } else if (view.projection == RECTILINEAR) {
        ray = make_float3(u, v, 1.0f);
    } else if (view.projection == STEREOGRAPHIC) {
        ray = make_float3(u, v, 1.0f - squared_length(u, v) / 4.0f);
    } else if (view.projection == EQUISOLID) {
        float squared = squared_length(u, v), across = sqrtf(fmaxf(1.0f - squared / 4.0f, 0.0f));
        if (squared > 4.0f) return NOTHING;
        ray = make_float3(u * across, v * across, 1.0f - squared / 2.0f);
    } else if (view.projection == FISHEYE) {
        float angle = sqrtf(squared_length(u, v)), across = __fdividef(__sinf(angle), fmaxf(angle, 1e-9f));
        if (angle > PI) return NOTHING;
        ray = make_float3(u * across, v * across, __cosf(angle));
    } else {
        ray = cube_ray(x, y, width, height);
    }
    return rotated(view.rotation, normalised(ray));
}

// The image of a ray in the camera's axes, before distortion. False where the lens forms none.
__device__ __forceinline__ bool ideal_point(const Optics &optics, float3 ray, float2 &point) {
    if (optics.mapping >= MAPPING_CYLINDRICAL) {
        float level = sqrtf(squared_length(ray.x, ray.z));
        float rise = optics.mapping == MAPPING_CYLINDRICAL ? ray.y / level : atan2f(ray.y, level);
        point = make_float2(atan2f(ray.x, ray.z) * optics.scale, rise * optics.scale);
        return level > 0.0f;
    }
    float factor;
    if (optics.mapping == MAPPING_TANGENT && optics.rate == 1.0f) {
        if (ray.z <= 0.0f) return false;
        factor = optics.scale / ray.z;
    } else {
        float off_axis = fmaxf(sqrtf(squared_length(ray.x, ray.y)), 1e-12f);
        float radius = atan2f(off_axis, ray.z) * optics.rate;
        if (optics.mapping != MAPPING_LINEAR) {
            if (radius >= PI / 2.0f) return false;
            radius = optics.mapping == MAPPING_SINE ? __sinf(radius) : __fdividef(__sinf(radius), __cosf(radius));
        }
        factor = radius * optics.scale / off_axis;
    }
    point = make_float2(ray.x * factor, ray.y * factor);
    return true;
}

__device__ __forceinline__ float series(float a, float b, float c, float at) {
    return __fmaf_rn(__fmaf_rn(__fmaf_rn(c, at, b), at, a), at, 1.0f);
}

__device__ __forceinline__ float2 distorted(const Optics &optics, float2 point, float squared) {
    const float *k = optics.coefficients;
    float scale;
    if (optics.distortion == DISTORTION_PANOTOOLS) {
        scale = series(k[2], k[1], k[0], sqrtf(squared)) - (k[0] + k[1] + k[2]);
    } else if (optics.distortion == DISTORTION_FISHEYE) {
        scale = series(k[0], k[1], __fmaf_rn(k[3], squared, k[2]), squared);
    } else {
        scale = series(k[0], k[1], k[4], squared) / series(k[5], k[6], k[7], squared) +
                2.0f * (point.x * k[3] + point.y * k[2]);
        return make_float2(__fmaf_rn(point.x, scale, squared * k[3]), __fmaf_rn(point.y, scale, squared * k[2]));
    }
    return make_float2(point.x * scale, point.y * scale);
}

// Where a unit ray lands in a frame, whose first pixel's centre is at 0.5. False where it lands nowhere.
__device__ __forceinline__ bool project(const Optics &optics, float3 ray, float2 &position) {
    bool is_flat = optics.plane[0] != 0.0f || optics.plane[1] != 0.0f || optics.plane[2] != 0.0f;
    float nearness = is_flat ? dot(optics.plane, ray) : 1.0f;
    if (nearness <= 0.0f) return false;
    float3 offset = make_float3(optics.offset[0], optics.offset[1], optics.offset[2]);
    ray = rotated(optics.world_to_camera, add_scaled(ray, offset, -nearness));
    if (optics.xi > 0.0f) {
        ray = normalised(ray);
        if (ray.z <= -fminf(optics.xi, 1.0f / optics.xi)) return false;
        ray.z += optics.xi;
    }
    float2 point;
    if (!ideal_point(optics, ray, point)) return false;
    float squared = squared_length(point.x, point.y);
    if (!(squared <= square(optics.max_radius))) return false;
    point = distorted(optics, point, squared);
    float3 homogeneous = make_float3(point.x, point.y, 1.0f);
    position = make_float2(dot(optics.to_frame, homogeneous), dot(optics.to_frame + 3, homogeneous));
    return true;
}
