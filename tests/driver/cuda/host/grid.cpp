// Runs a grid on the calling thread. Blocks run in order, and the threads of a block are fibers that
// each run until they must wait, so a missing barrier gives a wrong result every time.
// With TEST_CUDA_REVERSED set, blocks and threads run from the last to the first, which shows the races
// that the usual order hides.
#include "cuda.h"

extern "C" char *getenv(const char *name);

uint3 threadIdx, blockIdx, blockDim, gridDim;
size_t host::context;

// Saves the caller's stack pointer in `*from` and continues the fiber that saved `to`.
extern "C" void switch_fiber(void **from, void *to);

#if defined(__x86_64__)
asm(R"(
    .text
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");
const int FRAME_WORDS = 8, RETURN_WORD = 6;
#elif defined(__aarch64__)
asm(R"(
    .text
    .p2align 2
switch_fiber:
    stp x29, x30, [sp, -160]!
    stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]
    stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp; str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]
    ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    ldp x29, x30, [sp], 160
    ret
)");
const int FRAME_WORDS = 20, RETURN_WORD = 1;
#else
#error "switch_fiber is not written for this architecture"
#endif

namespace {

const int MAX_THREADS = 1024;
// Not a power of two, so that the stacks' tops fall in different cache sets.
const int STACK_WORDS = 8192 + 40;

struct Thread {
    void *stack; // null until the thread first waits
    uint3 index;
    unsigned mask;
    int source;
    unsigned long long brought, result;
};

// One bit for each lane.
struct Warp {
    unsigned alive, ready, exchanging;
};

__align__(64) void *stacks[MAX_THREADS][STACK_WORDS];
Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / warpSize];
int thread_count, warp_count, stacks_used, current;
const host::Kernel *kernel;
void **arguments;
void *launcher;
const char *fault_reason;
bool is_reversed;

// Which of `count` blocks or warps has this turn. It also gives the turn of a block or warp.
int in_order(int turn, int count) {
    return is_reversed ? count - 1 - turn : turn;
}

[[noreturn]] void leave_block() {
    void *unused;
    switch_fiber(&unused, launcher);
    __builtin_unreachable();
}

// Lets the lanes that wait with `mask` go on, if no live lane of it is missing.
void finish_exchange(int warp_index, unsigned mask) {
    Warp &warp = warps[warp_index];
    unsigned group = mask & warp.alive;
    if (group & ~warp.exchanging) return;
    Thread *lanes = threads + warp_index * warpSize;
    unsigned ballot = 0;
    for (unsigned rest = group; rest; rest &= rest - 1) {
        int lane = __builtin_ctz(rest);
        if (lanes[lane].mask != mask) return;
        ballot |= (lanes[lane].brought & 1) << lane;
    }
    for (unsigned rest = group; rest; rest &= rest - 1) {
        Thread &thread = lanes[__builtin_ctz(rest)];
        if (thread.source == host::BALLOT) thread.result = ballot;
        else thread.result = group >> thread.source & 1 ? lanes[thread.source].brought : 0xcdcdcdcd;
    }
    warp.exchanging &= ~group;
    warp.ready |= group;
}

// Every thread has returned or waits: opens the block's barrier, or ends the block.
void finish_barrier() {
    unsigned alive = 0;
    for (int index = 0; index < warp_count; index++) {
        if (warps[index].exchanging) host::fault("lanes wait in a warp function that the rest of their mask never calls");
        alive |= warps[index].ready = warps[index].alive;
    }
    if (!alive) leave_block();
}

// Makes the next thread that can run the current one.
Thread &advance() {
    int turn = in_order(current / warpSize, warp_count);
    while (!warps[in_order(turn, warp_count)].ready) {
        if (++turn == warp_count) {
            finish_barrier();
            turn = 0;
        }
    }
    int index = in_order(turn, warp_count);
    unsigned &ready = warps[index].ready;
    int lane = is_reversed ? warpSize - 1 - __builtin_clz(ready) : __builtin_ctz(ready);
    current = index * warpSize + lane;
    ready &= ~(1u << lane);
    threadIdx = threads[current].index;
    return threads[current];
}

// Runs threads one after another on one stack, so a kernel without barriers never switches.
void fiber() {
    for (;;) {
        kernel->run(arguments);
        int index = current / warpSize;
        Warp &warp = warps[index];
        warp.alive &= ~(1u << current % warpSize);
        for (unsigned rest = warp.exchanging; rest; rest &= (rest - 1) & warp.exchanging) {
            finish_exchange(index, threads[index * warpSize + __builtin_ctz(rest)].mask);
        }
        void *unused;
        if (void *next = advance().stack) switch_fiber(&unused, next);
    }
}

void *new_fiber() {
    void **frame = stacks[stacks_used++] + STACK_WORDS - FRAME_WORDS;
    frame[RETURN_WORD] = reinterpret_cast<void *>(fiber);
    return frame;
}

void wait(Thread &self) {
    Thread &next = advance();
    if (&next != &self) switch_fiber(&self.stack, next.stack ? next.stack : new_fiber());
}

void run_block() {
    for (int index = 0; index < thread_count; index++) threads[index].stack = nullptr;
    for (int index = 0; index < warp_count; index++) {
        unsigned lanes = ~0u >> max(0, (index + 1) * warpSize - thread_count);
        warps[index] = {lanes, lanes, 0};
    }
    stacks_used = 0;
    current = in_order(0, thread_count);
    advance();
    switch_fiber(&launcher, new_fiber());
}

} // namespace

void host::fault(const char *reason) {
    fault_reason = reason;
    leave_block();
}

unsigned long long host::exchange(unsigned mask, unsigned long long value, int source) {
    Thread &self = threads[current];
    unsigned lane = 1u << current % warpSize;
    if (!(mask & lane)) fault("a lane calls a warp function with a mask that leaves it out");
    self.mask = mask;
    self.brought = value;
    self.source = source;
    warps[current / warpSize].exchanging |= lane;
    finish_exchange(current / warpSize, mask);
    wait(self);
    return self.result;
}

void __syncthreads() {
    wait(threads[current]);
}

// Returns the reason of a fault, or null. The caller runs one grid at a time.
extern "C" const char *host_run_grid(const host::Kernel *launched, const uint3 *grid, const uint3 *block,
                                     void **values, size_t launching_context) {
    kernel = launched;
    arguments = values;
    gridDim = *grid;
    blockDim = *block;
    host::context = launching_context;
    fault_reason = nullptr;
    thread_count = block->x * block->y * block->z;
    warp_count = (thread_count + warpSize - 1) / warpSize;
    for (int index = 0; index < thread_count; index++) {
        threads[index].index = {index % block->x, index / block->x % block->y, index / (block->x * block->y)};
    }
    is_reversed = getenv("TEST_CUDA_REVERSED");
    int block_count = grid->x * grid->y * grid->z;
    for (int turn = 0; turn < block_count && !fault_reason; turn++) {
        unsigned index = in_order(turn, block_count);
        blockIdx = {index % grid->x, index / grid->x % grid->y, index / (grid->x * grid->y)};
        run_block();
    }
    return fault_reason;
}
