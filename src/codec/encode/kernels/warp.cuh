// Types, and operations across the 32 lanes of a warp, that all of the encoder's kernels use.
#pragma once

#define DEVICE static __device__ __forceinline__
#define TABLE static __device__ const
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

const u32 WARP = 0xffffffffu;

DEVICE int lane_index() { return threadIdx.x & 31; }

template <class T> DEVICE T shuffle(T value, int lane) { return __shfl_sync(WARP, value, lane); }
template <class T> DEVICE T shuffle_xor(T value, int lanes) { return __shfl_xor_sync(WARP, value, lanes); }

// Sums over the lanes whose indices differ only in the bits from FIRST up to, not including, END.
template <int FIRST, int END, class T> DEVICE T sum_lanes(T value) {
    UNROLL for (int bit = FIRST; bit < END; bit *= 2) value += shuffle_xor(value, bit);
    return value;
}

template <int FIRST, int END> DEVICE u32 min_lanes(u32 value) {
    UNROLL for (int bit = FIRST; bit < END; bit *= 2) value = min(value, shuffle_xor(value, bit));
    return value;
}

DEVICE int clamp_to(int value, int low, int high) { return min(max(value, low), high); }
DEVICE int highest_bit(u32 mask) { return 31 - __clz(mask); }
