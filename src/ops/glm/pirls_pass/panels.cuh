// The second half of a wide, dense pass from sm_90 on: XᵀWX, by pairs of panels of 128 columns.
//
// A block has one pair (blockIdx.x), over one share of the rows (blockIdx.y). Its warps take turns to fetch a tile,
// AHEAD of its use. They wait for each other only if one falls two tiles behind, so the tensor cores never drain.
#pragma once
#include "patches.cuh"
#include "staging.cuh"

constexpr int WARPS = THREADS / 32, PANEL = 128, LAST = (Q - 1) / PANEL * PANEL, AHEAD = STAGES - 2;

extern __shared__ __align__(128) double stages[];
__shared__ Rounds landed[STAGES], used[STAGES];

// A warp has every second patch down and every fourth across, so that all have as much to do in a pair that is on the
// DIAGONAL or whose WIDTH is less.
template <class Real, bool DIAGONAL_, int WIDTH> struct Patches {
    static constexpr bool DIAGONAL = DIAGONAL_;
    static constexpr int COUNT = (WIDTH + 31) / 32 * 4;

    Real sums[COUNT][2][2] = {};

    static Patch first() { return {(int)threadIdx.x / 128 * 16, (int)threadIdx.x / 32 % 4 * 8}; }

    // Calls `visit` with how far each is from the first, and its sums.
    template <class Visit> __forceinline__ void each(Visit visit) {
        #pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (!DIAGONAL || i % 4 <= i / 4) visit(Patch{i % 4 * 32, i / 4 * 32}, sums[i]);
    }

    __forceinline__ void move_to(Patch pair, double* out, const double* earlier) {
        const Patch start = {pair.top + first().top, pair.left + first().left};
        move_patches(sums, [&](int i) { return Patch{start.top + i % 4 * 32, start.left + i / 4 * 32}; }, out, earlier);
    }
};

template <bool DIAGONAL, int WIDTH, class Tiles>
__forceinline__ void sum_pair(const Tiles& tiles, Patch pair, int sixteenths, double* out) {
    constexpr int FLUSHED = sizeof(typename Tiles::Real) == 4 ? MAX_SINGLE_ROWS / ROWS : 1 << 30;
    // A lighter pair has fewer shares, so that all take about as long and read each row at about the same time.
    const int shares = (gridDim.y * sixteenths + 15) / 16, warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
    const int steps = blockIdx.y < shares ? ((tiles.n + ROWS - 1) / ROWS + shares - 1 - blockIdx.y) / shares : 0;
    const auto tile_at = [&](int step) { return blockIdx.y + step * (i64)shares; };
    const auto fetch = [&](u32 step) {
        if (step >= steps) return;
        if (step >= STAGES) used[step % STAGES].await(step / STAGES - 1);
        tiles.template fetch<DIAGONAL>(stages + step % STAGES * Tiles::STAGE, tile_at(step), pair,
                                       landed[step % STAGES]);
        __syncwarp();
    };

    Patches<typename Tiles::Real, DIAGONAL, WIDTH> patches;
    if (warp < AHEAD) fetch(warp);
    u32 step = 0;
    do {
        const double* earlier = step ? out : nullptr;
        for (const u32 end = min(step + FLUSHED, (u32)steps); step < end; ++step) {
            if ((step + AHEAD) % WARPS == warp) fetch(step + AHEAD);
            landed[step % STAGES].await(step / STAGES);
            tiles.add(stages + step % STAGES * Tiles::STAGE, tile_at(step), patches);
            __syncwarp();
            if (threadIdx.x % 32 == 0) used[step % STAGES].arrive();
        }
        // Otherwise each sum's address is worked out before the loop, and takes registers.
        Patch place = pair;
        asm volatile("" : "+r"(place.top), "+r"(place.left));
        patches.move_to(place, out, earlier);
    } while (step < steps);
}

template <class Tiles> __forceinline__ void sum_panels(const Tiles& tiles, double* grams) {
    if (threadIdx.x < STAGES) landed[threadIdx.x].prepare(1), used[threadIdx.x].prepare(WARPS);
    __syncthreads();
    Patch pair;
    unpack(blockIdx.x, pair.left, pair.top);
    pair.top *= PANEL, pair.left *= PANEL;
    double* out = grams + (blockIdx.z * (i64)gridDim.y + blockIdx.y) * TRIANGLE;
    // By whether a pair has the last panel, and whether it is on the diagonal.
    constexpr int WORK[2][2] = {SIXTEENTHS};
    constexpr bool IS_RAGGED = Q - LAST <= PANEL - 32;
    if (IS_RAGGED && pair.top == LAST) sum_pair<true, Q - LAST>(tiles, pair, WORK[1][1], out);
    else if (IS_RAGGED && pair.left == LAST) sum_pair<false, Q - LAST>(tiles, pair, WORK[1][0], out);
    else if (pair.top == pair.left) sum_pair<true, PANEL>(tiles, pair, WORK[0][1], out);
    else sum_pair<false, PANEL>(tiles, pair, WORK[0][0], out);
}
