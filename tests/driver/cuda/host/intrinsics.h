// CUDA's arithmetic, bit and memory functions, in plain C++.
#pragma once

#define MIN_MAX(R, A, B)                                        \
    inline R min(A a, B b) { return (R)a < (R)b ? a : b; }      \
    inline R max(A a, B b) { return (R)a > (R)b ? a : b; }
MIN_MAX(int, int, int)
MIN_MAX(unsigned, unsigned, unsigned)
MIN_MAX(unsigned, int, unsigned)
MIN_MAX(unsigned, unsigned, int)
MIN_MAX(long long, long long, long long)
MIN_MAX(unsigned long long, unsigned long long, unsigned long long)
MIN_MAX(float, float, float)
#undef MIN_MAX
inline int abs(int a) { return a < 0 ? -a : a; }

extern "C" {
float expf(float), exp2f(float), log2f(float), fabsf(float), floorf(float), ceilf(float), rintf(float);
float sinf(float), cosf(float), sinhf(float), sqrtf(float), atan2f(float, float), fmaf(float, float, float);
}
#define fminf host::lesser
#define fmaxf host::greater
#define __expf expf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define rsqrtf(a) (1.0f / __builtin_sqrtf(a))

namespace host {
// The C library's are calls, which is too slow for each pixel.
inline float lesser(float a, float b) { return a < b || b != b ? a : b; }
inline float greater(float a, float b) { return a > b || b != b ? a : b; }

// Conversions saturate, and give zero for NaN.
inline int to_int(double a) { return a != a ? 0 : a < -0x1p31 ? -0x80000000ll : a >= 0x1p31 ? 0x7fffffff : int(a); }
inline unsigned to_uint(double a) { return a >= 0x1p32 ? ~0u : a > 0 ? unsigned(a) : 0; }
} // namespace host

inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float a) { return a > 1.0f ? 1.0f : a > 0.0f ? a : 0.0f; }
inline int __float2int_rn(float a) { return host::to_int(rintf(a)); }
inline int __float2int_rd(float a) { return host::to_int(floorf(a)); }
inline int __float2int_ru(float a) { return host::to_int(ceilf(a)); }
inline int __float2int_rz(float a) { return host::to_int(a); }
inline unsigned __float2uint_rn(float a) { return host::to_uint(rintf(a)); }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }

inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }

namespace host {
inline unsigned long long join(unsigned low, unsigned high) { return 1ull * high << 32 | low; }
} // namespace host

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return host::join(low, high) >> (n & 31); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    auto byte = [=](int n) { return unsigned(host::join(low, high) >> 8 * (selector >> 4 * n & 7) & 255) << 8 * n; };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

inline unsigned __vsadu4(unsigned a, unsigned b) {
    auto byte = [=](int n) { return abs(int(a >> 8 * n & 255) - int(b >> 8 * n & 255)); };
    return byte(0) + byte(1) + byte(2) + byte(3);
}

template <class T> T __ldg(const T *address) { return *address; }
inline void __threadfence() {}

// Only one fiber runs at a time, so plain updates are atomic.
#define ATOMIC(name, expression)                                \
    template <class T, class V> T name(T *address, V value) {   \
        T a = *address, b = value;                              \
        *address = expression;                                  \
        return a;                                               \
    }
ATOMIC(atomicAdd, a + b)
ATOMIC(atomicOr, a | b)
#undef ATOMIC
