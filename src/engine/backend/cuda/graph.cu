// The kernels that a CUDA graph needs besides its nodes'.
using u64 = unsigned long long;

extern "C" __device__ void cudaGraphSetConditional(u64 condition, unsigned value);

enum When : u64 { ANY_SET, NONE_SET, ALWAYS, AGAIN };

struct State {
    u64 entries, trips, capped, last_look;
};

// `entries`, `capped` and `cancelled` are in host memory, and to reach that takes as long as a whole trip of a light
// loop. So a loop does so at most this often, and when it ends.
constexpr u64 LOOK_NANOSECONDS = 100000;

// Decides whether a conditional node runs its block, and counts the entry. One warp reads the flag.
extern "C" __global__ void test(u64 condition, When when, const unsigned char* flags, u64 count, u64 cap, State* state,
                                volatile u64* entries, volatile u64* capped, const volatile u64* cancelled) {
    State own = *state;
    bool any = false;
    // Buffers start on 16 bytes, and a batch may have thousands of flags.
    #pragma unroll 8
    for (u64 i = threadIdx.x; i < count / 16; i += 32)
        any |= (((const ulonglong2*)flags)[i].x | ((const ulonglong2*)flags)[i].y) != 0;
    if (threadIdx.x < count % 16) any |= flags[count - 1 - threadIdx.x] != 0;
    any = __any_sync(0xffffffffu, any);
    if (threadIdx.x > 0) return;

    if (when != AGAIN) own.trips = 0;
    bool go = own.trips < cap && (when == ALWAYS || any != (when == NONE_SET));
    if (any && own.trips == cap) *capped = ++own.capped;
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    const bool look = now - own.last_look > LOOK_NANOSECONDS;
    if (look && when == AGAIN) go = go && !*cancelled, own.last_look = now;
    own.trips += go, own.entries += go;
    if (look || when != AGAIN || !go) *entries = own.entries;
    *state = own;
    cudaGraphSetConditional(condition, go);
}

// Copies between the device and pinned memory, 16 bytes at a time. Buffers start on those.
extern "C" __global__ void copy(uint4* __restrict__ to, const uint4* __restrict__ from, u64 bytes) {
    const u64 thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const u64 last = bytes - 1 - thread;
    if (thread < bytes % 16) ((char*)to)[last] = ((const char*)from)[last];
    #pragma unroll 1
    for (u64 first = thread; first < bytes / 16; first += 4 * threads) {
        uint4 held[4];
        #pragma unroll
        for (int i = 0; i < 4; ++i)
            if (first + i * threads < bytes / 16) held[i] = from[first + i * threads];
        #pragma unroll
        for (int i = 0; i < 4; ++i)
            if (first + i * threads < bytes / 16) to[first + i * threads] = held[i];
    }
}
