// Shares out the upper triangle of a Q × Q matrix among the registers of some warps, in patches of 16 × 8.
//
// PARTS blocks (blockIdx.y) are fed the same rows, and each has a part of the triangle. If it is small, a block has it
// TEAMS times over, and the teams split a tile's rows. triangle.rs chooses both, and STRIP.
#pragma once
#include "feed.cuh"
#include "mma.cuh"

namespace triangle {
constexpr int DOWN = (Q + 15) / 16, ACROSS = (Q + 7) / 8, PATCHES = DOWN * (ACROSS - DOWN + 1);
constexpr int SHARES = WARPS / TEAMS * PARTS, MOST = (PATCHES + SHARES - 1) / SHARES;

// The patches go column by column through strips that are STRIP of them high.
struct Order {
    Patch patches[PATCHES];

    constexpr Order() : patches() {
        for (int strip = 0, count = 0; strip < Q; strip += 16 * STRIP)
            for (int left = strip; left < Q; left += 8)
                for (int top = strip; top < strip + 16 * STRIP && top <= left; top += 16)
                    patches[count++] = {top, left};
    }
};

constexpr Order ORDER;
__constant__ Order order = ORDER;

// The first shares are the larger ones, and so fall to different tensor cores.
constexpr int start_of(int share) {
    return share * (PATCHES / SHARES) + (share < PATCHES % SHARES ? share : PATCHES % SHARES);
}

inline int own_team() { return threadIdx.x / 32 % TEAMS; }
inline int own_share() { return threadIdx.x / 32 / TEAMS * PARTS + (PARTS > 1 ? blockIdx.y : 0); }

// One of this warp's MOST patches. If it has one fewer, the last lies past the last column.
inline Patch own_patch(int i) {
    const int index = start_of(own_share()) + i;
    return i < MOST - 1 || index < start_of(own_share() + 1) ? order.patches[index] : Patch{0, Q};
}

template <int INDEX_> struct Share {
    static constexpr int INDEX = INDEX_, START = start_of(INDEX), COUNT = start_of(INDEX + 1) - START;

    static constexpr Patch patch(int i) { return ORDER.patches[START + i]; }

    // Whether no later patch has the same `side`.
    static constexpr bool is_last(int i, int Patch::* side) {
        for (int later = i + 1; later < COUNT; ++later)
            if (patch(later).*side == patch(i).*side) return false;
        return true;
    }

    // A bit for each of which that is so.
    static constexpr u64 lasts(int Patch::* side) {
        u64 bits = 0;
        for (int i = 0; i < COUNT; ++i) bits |= (u64)is_last(i, side) << i;
        return bits;
    }

    static constexpr int distinct(int Patch::* side) {
        int count = 0;
        for (int i = 0; i < COUNT; ++i) count += is_last(i, side);
        return count;
    }
};

// Calls `work` with this warp's share, and the first of each eight slots that its team has. Each share so has its own
// code, in which patches that have an operand in common load it once.
template <int INDEX = 0, class Work>
__forceinline__ void each_eight_slots(Work work, int own = __shfl_sync(WARP, own_share(), 0)) {
    static_assert(ROWS % (8 * TEAMS) == 0);
    if constexpr (INDEX + 1 < SHARES)
        if (own != INDEX) return each_eight_slots<INDEX + 1>(work, own);
    #pragma unroll 1
    for (int slot = 8 * own_team(); slot < ROWS; slot += 8 * TEAMS) work(Share<INDEX>(), slot);
}
} // namespace triangle
