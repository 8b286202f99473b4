// Colour matrices and quantising. Values are code values divided by the largest code, so 0..1.
#pragma once

// A 3x4 row-major matrix, as `colour::Affine` computes it. The last column is the offset.
struct Affine {
    float m[12];
};

// One output component, for the kernels that need luma and chroma at different places.
__device__ __forceinline__ float apply_row(const float *m, int row, float3 c) {
    const float *r = m + 4 * row;
    return __fmaf_rn(r[0], c.x, __fmaf_rn(r[1], c.y, __fmaf_rn(r[2], c.z, r[3])));
}

__device__ __forceinline__ float3 apply(const float *m, float3 c) {
    return make_float3(apply_row(m, 0, c), apply_row(m, 1, c), apply_row(m, 2, c));
}

// The nearest code in 0..=largest, in the low 16 bits; the high bits are not zero.
// Adding 2^23 leaves the rounded integer in the mantissa, and costs a quarter of a conversion.
__device__ __forceinline__ unsigned quantise_low(float value, float largest) {
    return __float_as_uint(__fmaf_rn(__saturatef(value), largest, 8388608.0f));
}

// The nearest code in 0..=largest, for a `largest` of up to 65535.
__device__ __forceinline__ unsigned quantise(float value, float largest) {
    return quantise_low(value, largest) & 0xffffu;
}

// Two 8-bit codes as they lie in memory, `a` first, in the low 16 bits.
__device__ __forceinline__ unsigned pack8x2(float a, float b) {
    // Byte 1 of an 8-bit code is zero, and fills the high half.
    return __byte_perm(quantise_low(a, 255.0f), quantise_low(b, 255.0f), 0x1140);
}

// Four 8-bit codes as they lie in memory, `a` first.
__device__ __forceinline__ unsigned pack8x4(float a, float b, float c, float d) {
    return __byte_perm(pack8x2(a, b), pack8x2(c, d), 0x5410);
}
