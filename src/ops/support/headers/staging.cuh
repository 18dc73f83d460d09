// Moves tiles into shared memory.
#pragma once
#include "prelude.cuh"

// Copies without waiting, where the GPU can.
template <int DOUBLES> void copy_async(double* shared, const double* global) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(shared);
    if constexpr (DOUBLES == 2) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global));
    else asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(address), "l"(global));
#else
    #pragma unroll
    for (int i = 0; i < DOUBLES; ++i) shared[i] = global[i];
#endif
}

#if __CUDA_ARCH__ >= 800
inline void copy_word(u32* shared, const u32* global) {
    const u32 address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(global));
}
#endif

// Sixteen bytes, with zeros for any after the first `present`. That is a multiple of 4, and may be negative.
inline void copy_padded(void* shared, const void* global, int present) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "r"(max(min(present, 16), 0)));
#else
    if (present >= 16) *(uint4*)shared = *(const uint4*)global;
    else
        for (int i = 0; i < 4; ++i) ((u32*)shared)[i] = 4 * i < present ? ((const u32*)global)[i] : 0;
#endif
}

#if __CUDA_ARCH__ >= 900
// A barrier in shared memory, which counts a fixed number of arrivals in each round and need not be waited at.
struct Rounds {
    u64 barrier;

    u32 address() const { return __cvta_generic_to_shared(&barrier); }

    void prepare(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }

    // The round then also waits for copies of so many `bytes`.
    void arrive(int bytes = 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
    }

    // On sm_120 a copy to the cluster's memory is a system call. An NVRTC before 12.8 has no other form, and no later
    // card.
#if __CUDA_ARCH__ >= 1000
#define BULK_SCOPE "cta"
#else
#define BULK_SCOPE "cluster"
#endif

    // By the copy engine, which unlike the copies above never holds up the thread, however much is in flight.
    // The addresses and the size are multiples of 16.
    void copy(void* shared, const void* global, int bytes) {
        const u32 to = __cvta_generic_to_shared(shared);
        asm volatile("cp.async.bulk.shared::" BULK_SCOPE
                     ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                     "l"(global), "r"(bytes), "r"(address())
                     : "memory");
    }

    void await(int round) const {
        for (u32 done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(address()), "r"(round % 2)
                         : "memory");
    }
};
#endif

// Starts a line of memory on its way to the cache that all multiprocessors share.
inline void fetch_early(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

// Waits for all of a warp's copies.
inline void await_warp_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
}

// Waits for all but the last PENDING groups of copies, and for the rest of the block. Unlike
// __syncthreads, this barrier may be reached from different branches by different warps.
template <int PENDING> void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
    asm volatile("barrier.sync 0;" ::: "memory");
}

// Stale entries beyond a matrix's edges only ever meet zeros, so they need only be finite.
inline void clear(double* shared, int size) {
    for (int i = threadIdx.x; i < size; i += blockDim.x) shared[i] = 0;
    __syncthreads();
}
