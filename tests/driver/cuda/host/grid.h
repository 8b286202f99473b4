// Threads, warps and blocks: what kernels see of `grid.cpp`, and what `launch.rs` sees of kernels.
#pragma once

#pragma GCC visibility push(hidden)
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
const int warpSize = 32;

void __syncthreads();

namespace host {

// The context that launched the running kernel.
extern size_t context;

// Ends the launch, as an exception on the GPU does.
[[noreturn]] void fault(const char *reason);

// As a `source`: collect one bit from every lane.
const int BALLOT = -1;

// Waits for the lanes of `mask`, and gives the `value` that lane `source` brought.
unsigned long long exchange(unsigned mask, unsigned long long value, int source);

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T> T shuffle(unsigned mask, T value, int source) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = exchange(mask, bits, source);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Mirrors `Kernel` in `launch.rs`.
struct Kernel {
    void (*run)(void **arguments);
    size_t argument_sizes[33]; // ends at the first zero
};

template <class... Rest> struct Unpack {
    template <auto kernel, class... Done> static void run(void **, const Done &...done) { kernel(done...); }
};

template <class First, class... Rest> struct Unpack<First, Rest...> {
    template <auto kernel, class... Done> static void run(void **next, const Done &...done) {
        Unpack<Rest...>::template run<kernel>(next + 1, done..., *static_cast<First *>(*next));
    }
};

template <auto kernel, class... Arguments> constexpr Kernel describe(void (*)(Arguments...)) {
    return {Unpack<Arguments...>::template run<kernel>, {sizeof(Arguments)...}};
}

} // namespace host
#pragma GCC visibility pop

#define EXPORT_KERNEL(name) extern "C" constexpr host::Kernel host_kernel_##name = host::describe<name>(name);

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return host::exchange(mask, predicate != 0, host::BALLOT);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return host::shuffle(mask, value, (host::lane() & -width) | (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
    int lane = host::lane(), source = lane ^ flip;
    return host::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = host::lane();
    return host::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
