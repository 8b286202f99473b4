// Converts R'G'B' to other primaries and another transfer function. `colour/tone.rs` explains the steps, and
// `tone.rs` fills the argument. Light is in units of SDR white, 203 cd/m2.
#pragma once
#include "colour.cuh"

enum CurveKind { CURVE_GAMMA = 0, CURVE_SRGB = 1, CURVE_PQ = 2, CURVE_HLG = 3 };

struct Curve {
    int kind;
    float exponent; // of CURVE_GAMMA, in the direction in which the curve is used
};

struct ToneMap {
    Curve from, to;
    Affine gamut;
    float knee_light;                     // up to which light is kept as it is
    float knee, input_peak, output_peak; // as PQ signals
};

// The constants of ITU-R BT.2100, tables 4 and 5.
constexpr float PQ_M1 = 2610.0f / 16384, PQ_M2 = 2523.0f / 32;
constexpr float PQ_C1 = 3424.0f / 4096, PQ_C2 = 2413.0f / 128, PQ_C3 = 2392.0f / 128;
constexpr float HLG_A = 0.17883277f, HLG_B = 0.28466892f, HLG_C = 0.55991073f, HLG_GAMMA = 1.2f;
constexpr float PQ_PEAK = 10000.0f / 203, HLG_PEAK = 1000.0f / 203;
constexpr float LN_2 = 0.69314718f;

// The least base keeps the result finite for a negative exponent, and is too small to show in any signal.
__device__ __forceinline__ float power(float base, float exponent) {
    return __expf(exponent * LN_2 * __log2f(fmaxf(base, 1e-30f)));
}

__device__ __forceinline__ float pq_to_light(float signal) {
    float root = power(signal, 1.0f / PQ_M2);
    return PQ_PEAK * power(__fdividef(root - PQ_C1, __fmaf_rn(-PQ_C3, root, PQ_C2)), 1.0f / PQ_M1);
}

__device__ __forceinline__ float pq_to_signal(float light) {
    float raised = power(light * (1.0f / PQ_PEAK), PQ_M1);
    return power(__fdividef(__fmaf_rn(PQ_C2, raised, PQ_C1), __fmaf_rn(PQ_C3, raised, 1.0f)), PQ_M2);
}

template <class Function>
__device__ __forceinline__ float3 for_each(float3 c, Function function) {
    return make_float3(function(c.x), function(c.y), function(c.z));
}

__device__ __forceinline__ float3 scaled(float3 c, float factor) {
    return make_float3(c.x * factor, c.y * factor, c.z * factor);
}

__device__ __forceinline__ float hlg_luminance(float3 c) {
    return __fmaf_rn(0.2627f, c.x, __fmaf_rn(0.6780f, c.y, 0.0593f * c.z));
}

__device__ __forceinline__ float3 to_light(const Curve &curve, float3 signal) {
    if (curve.kind == CURVE_PQ) return for_each(signal, [](float v) { return pq_to_light(v); });
    if (curve.kind == CURVE_GAMMA) return for_each(signal, [&](float v) { return power(v, curve.exponent); });
    if (curve.kind == CURVE_SRGB) {
        return for_each(signal, [](float v) {
            return v <= 0.04045f ? v * (1.0f / 12.92f) : power((v + 0.055f) * (1.0f / 1.055f), 2.4f);
        });
    }
    float3 scene = for_each(signal, [](float v) {
        return v <= 0.5f ? v * v * (1.0f / 3) : (__expf((v - HLG_C) * (1.0f / HLG_A)) + HLG_B) * (1.0f / 12);
    });
    return scaled(scene, HLG_PEAK * power(hlg_luminance(scene), HLG_GAMMA - 1.0f));
}

__device__ __forceinline__ float3 to_signal(const Curve &curve, float3 light) {
    if (curve.kind == CURVE_GAMMA) return for_each(light, [&](float v) { return power(v, curve.exponent); });
    if (curve.kind == CURVE_PQ) return for_each(light, [](float v) { return pq_to_signal(v); });
    if (curve.kind == CURVE_SRGB) {
        return for_each(light, [](float v) {
            return v <= 0.0031308f ? v * 12.92f : __fmaf_rn(1.055f, power(v, 1.0f / 2.4f), -0.055f);
        });
    }
    light = scaled(light, 1.0f / HLG_PEAK);
    float3 scene = scaled(light, power(hlg_luminance(light), 1.0f / HLG_GAMMA - 1.0f));
    return for_each(scene, [](float v) {
        return v <= 1.0f / 12 ? power(3.0f * v, 0.5f) : __fmaf_rn(HLG_A * LN_2, __log2f(12.0f * v - HLG_B), HLG_C);
    });
}

// The EETF of ITU-R BT.2390, on the largest component.
__device__ __forceinline__ float3 roll_off(const ToneMap &map, float3 light) {
    float largest = fmaxf(light.x, fmaxf(light.y, light.z));
    if (largest <= map.knee_light) return light;
    float rest = __saturatef(__fdividef(map.input_peak - pq_to_signal(largest), map.input_peak - map.knee));
    float mapped = pq_to_light(__fmaf_rn(map.knee - map.output_peak, rest * rest * rest, map.output_peak));
    return scaled(light, __fdividef(mapped, largest));
}

// From full-range R'G'B' to full-range R'G'B'.
__device__ __forceinline__ float3 tone_map(const ToneMap &map, float3 signal) {
    auto saturate = [](float v) { return __saturatef(v); };
    float3 light = apply(map.gamut.m, to_light(map.from, for_each(signal, saturate)));
    light = roll_off(map, for_each(light, [](float v) { return fmaxf(v, 0.0f); }));
    return for_each(to_signal(map.to, light), saturate);
}
