// xᵀVx for each row, with V's upper triangle held in registers: VXᵀ on the tensor cores, and then its products with Xᵀ.
// Each of the PARTS writes its own terms of the sums.
#include "triangle.cuh"

// The entry `own` columns after the `first`, where `own` is less than 8.
inline double entry(const double* row, int first, int own) {
    return first + 8 <= Q || first + own < Q ? (row + own)[first] : 0;
}

KERNEL __launch_bounds__(THREADS, TOGETHER)
    leverages(const double* x, const double* matrix, const u8* active, double* forms, i64 n) {
    __shared__ double shares[2][WARPS / TEAMS][ROWS];
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    matrix += fit * Q * Q, forms += (fit * PARTS + blockIdx.y) * n;
    const Feed feed(x, n);
    const int major = threadIdx.x % 32 / 4, minor = threadIdx.x % 4;

    // The patches that do not touch the diagonal count twice.
    Two held[triangle::MOST][2] = {};
    #pragma unroll
    for (int own = 0; own < triangle::MOST; ++own) {
        const Patch patch = triangle::own_patch(own);
        #pragma unroll
        for (int e = 0; e < 4; ++e) {
            const int row = patch.top + major + e / 2 * 8, column = patch.left + minor + e % 2 * 4;
            if (row < Q && column < Q)
                held[own][e / 2][e % 2] = (patch.left < patch.top + 16 ? 1 : 2) * matrix[row * Q + column];
        }
    }

    for (int step = 0; feed.has(step); ++step) {
        const double* tile = feed.take(step);
        triangle::each_eight_slots([&](auto share, int slot) {
            const double* lines = tile + slot / 4 * tile::BY_LINE;
            const double *terms = lines + tile::start_of(major), *pair = lines + tile::start_of(2 * minor);
            Two products[STRIP][2] = {}, sums = {};
            constexpr u64 ENDS = decltype(share)::lasts(&Patch::top);
            #pragma unroll
            for (int i = 0; i < share.COUNT; ++i) {
                const Patch patch = share.patch(i);
                auto& product = products[patch.top / 16 % STRIP];
                add_16x8(product[0], product[1], held[i][0], held[i][1],
                         {entry(terms, patch.left, minor), entry(terms, patch.left + 4, minor)});
                #pragma unroll
                for (int e = 0; e < 4 && ENDS >> i & 1; ++e) {
                    sums[e % 2] +=
                        product[e / 2][e % 2] * entry(pair + e % 2 * tile::BY_SLOT, patch.top + e / 2 * 8, major);
                    product[e / 2][e % 2] = 0;
                }
            }
            // Half the lanes take each slot of a pair, which halves the shuffles.
            double sum = (major % 2 ? sums[1] : sums[0]) + __shfl_xor_sync(WARP, major % 2 ? sums[0] : sums[1], 4);
            sum += __shfl_xor_sync(WARP, sum, 8);
            sum += __shfl_xor_sync(WARP, sum, 16);
            if (major < 2) shares[step % 2][threadIdx.x / 32 / TEAMS][slot + 2 * minor + major] = sum;
        });
        feed.release(step);
        if (threadIdx.x < ROWS && feed.row_at(step, threadIdx.x) < n) {
            double form = 0;
            #pragma unroll
            for (int share = 0; share < WARPS / TEAMS; ++share) form += shares[step % 2][share][threadIdx.x];
            forms[feed.row_at(step, threadIdx.x)] = form;
        }
    }
}
