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
// Two doubles, or else two zeros.
inline void copy_or_clear(double* shared, const double* global, bool copy) {
    const u32 address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global), "r"(copy ? 16 : 0));
}

inline void copy_word(u32* shared, const u32* global) {
    const u32 address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(global));
}
#endif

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
