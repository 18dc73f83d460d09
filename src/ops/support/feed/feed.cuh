// Feeds a block its share of a dense design, in tiles of ROWS whole rows, which are used where they land. mod.rs
// chooses ROWS and STAGES.
#pragma once
#include "staging.cuh"

constexpr int WARPS = THREADS / 32;

extern __shared__ __align__(128) double room[];

// A tile's rows are in *slots*, four to a line. The four are 4 above a multiple of 8 apart, so that four columns of
// each fall in different banks, which is how the tensor cores read. What lies past a row's last column is arbitrary.
namespace tile {
// A tile is four runs of adjacent rows, so that four copies bring it whatever its width.
constexpr int RUNS = 4, LINES = ROWS / RUNS;
constexpr int BY_SLOT = (LINES * Q + 3) / 8 * 8 + 4, BY_LINE = Q, SIZE = RUNS * BY_SLOT;

inline int start_of(int slot) { return slot % 4 * BY_SLOT + slot / 4 * BY_LINE; }
inline int row_in(int slot) { return slot % 4 * LINES + slot / 4; }
} // namespace tile

class Feed {
    static constexpr int RUN_BYTES = 8 * tile::LINES * Q;

#if __CUDA_ARCH__ >= 900
    static Rounds& landed(int step) {
        __shared__ Rounds rounds[STAGES];
        return rounds[step % STAGES];
    }
#endif

    const double* x;
    i64 n;

  public:
    // The first double of `room` that is left for others.
    static constexpr int END = (STAGES * tile::SIZE + 17) / 2 * 2;

    // The whole block calls each of these functions.
    Feed(const double* x, i64 n) : x(x), n(n) {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x < STAGES) landed(threadIdx.x).prepare(tile::RUNS);
        __syncthreads();
#endif
        #pragma unroll 1
        for (int step = 0; step < STAGES; ++step) fetch(step);
    }

    static i64 tile_at(int step) { return blockIdx.x + step * (i64)gridDim.x; }
    static i64 row_at(int step, int slot) { return tile_at(step) * ROWS + tile::row_in(slot); }

    bool has(int step) const { return tile_at(step) * ROWS < n; }

    // Rows past the end of the design are zeros.
    const double* take(int step) const {
#if __CUDA_ARCH__ >= 900
        if (is_whole(step)) landed(step).await(step / STAGES);
        else await_copies<0>();
#else
        await_copies<STAGES - 1>();
#endif
        return room + step % STAGES * tile::SIZE;
    }

    // It waits for the rest of the block.
    void release(int step) const {
        __syncthreads();
        fetch(step + STAGES);
    }

  private:
    bool is_whole(int step) const { return (tile_at(step) + 1) * ROWS <= n; }

    void fetch(int step) const {
        double* const stage = room + step % STAGES * tile::SIZE;
        const auto start = [&](int run) { return (const char*)x + (tile_at(step) * tile::RUNS + run) * RUN_BYTES; };
#if __CUDA_ARCH__ >= 900
        if (is_whole(step)) {
            // A warp's copies start one after another, so the warps share them out.
            if (const int run = threadIdx.x / 32; threadIdx.x % 32 == 0 && run < tile::RUNS) {
                landed(step).arrive(RUN_BYTES);
                landed(step).copy(stage + run * tile::BY_SLOT, start(run), RUN_BYTES);
            }
            return;
        }
#endif
        #pragma unroll 1
        for (int run = 0; run < tile::RUNS && has(step); ++run) {
            const int present = max(min((i64)((const char*)(x + n * Q) - start(run)), (i64)RUN_BYTES), 0ll);
            #pragma unroll 1
            for (int at = 16 * threadIdx.x; at < RUN_BYTES; at += 16 * THREADS)
                copy_padded(stage + run * tile::BY_SLOT + at / 8, at < present ? start(run) + at : (const char*)x,
                            present - at);
        }
        commit_copies();
    }
};
