// A pass that finds Xβ for a group of fits, calls a function on each row of each, and may sum Xᵀv.
// A warp has eight of the fits, and a thread has every fourth row of one.
#pragma once
#include "bands.cuh"
#include "curves.cuh"
#include "lockstep.cuh"
#include "mma.cuh"

#ifdef Q
#include "tile.cuh"
constexpr int RUN = 16, WIDTH = (Q + RUN - 1) / RUN * RUN, BY_ROW = WIDTH + 4, BY_COLUMN = 1;
#else
// A tile lies by columns, so that its strides do not depend on how many it has. A wider design takes more blocks
// (blockIdx.y), each of which sums WIDTH of its columns.
constexpr int RUN = 32, WIDTH = 256, BY_ROW = 1, BY_COLUMN = ROWS + 4;
#endif

// The sums take most of the registers, unless the design is narrow.
constexpr int TOGETHER = WIDTH <= 96 ? 2 : 1;

// The first arguments of a kernel.
#define SWEEP DESIGN, const int *roster, i64 fits, i64 is_banded

inline int own_seat() { return threadIdx.x / 4; }

// `read(i)` is called well before `row_value(i, what it read, x_i·β)`, which returns v_i. If SUMMED, this block's share
// of each fit's Xᵀv goes to `sums`, by fit and by block, in vectors of `length`.
template <bool SUMMED, class Read, class RowValue>
void sweep(Design design, bool is_banded, const Group& group, const double* beta, double* sums, int length, Read read,
           RowValue row_value) {
    extern __shared__ __align__(16) double slots[];
    constexpr int LINE = ROWS + 4;
    const int q = design.columns, padded = (q + RUN - 1) / RUN * RUN;
    const int size = BY_ROW == 1 ? padded * BY_COLUMN : ROWS * BY_ROW, own = blockIdx.y * WIDTH;
    const int first_seat = threadIdx.x / 32 * 8, lane = threadIdx.x % 32;
    const bool seated = own_seat() < group.size;
    double* const values = slots + 2 * size + first_seat * LINE;
    beta += group.fit(own_seat()) * q;
    const int rows = design.n, stride = gridDim.x * ROWS;
    const Window all = {0, q, design.curves, design.blocks};
    __shared__ Bands<BY_COLUMN> bands;
#ifndef Q
    __shared__ Curves<BY_COLUMN, 2 * WIDTH> curves;
    if (TRACED && threadIdx.x == 32) curves.clear(), curves.add(design, all, 0);
#endif
    double* const cubics = slots + 2 * size + GROUP * LINE;
    if (is_banded && design.blocks > 0) {
        design.stage(cubics);
        if (threadIdx.x == 0) bands.count = 0, bands.add(design, all, 0);
    }
    const auto load = [&](double* tile, int first) {
#ifdef Q
        Tile<ROWS, WIDTH>::load<THREADS>(tile, design.x, design.n, first, 0);
#else
        const Lines lines = {tile, BY_ROW, BY_COLUMN, ROWS};
        const int line = threadIdx.x % ROWS;
        design.copy_dense(lines, all, ROWS, first);
        if (design.staged) {
            bands.fill(tile + line, cubics, threadIdx.x / ROWS, THREADS / ROWS, min(first + line, rows - 1),
                       min(first + line + (i64)stride, design.n - 1));
            if constexpr (!TRACED) return;
            curves.prefetch(first + (i64)stride, ROWS, design.n);
            curves.fill<4>(
                ROWS / 4, threadIdx.x, THREADS, 0, [&](int i) { return tile + i; },
                [&](int i) { return min(first + i, rows - 1); });
        } else {
            design.evaluate(lines, all, min(ROWS, rows - first), threadIdx.x, THREADS,
                            [&](int i) { return first + i; });
        }
#endif
    };

    clear(slots, 2 * size);
    Block<RUN, 8> totals[SUMMED ? WIDTH / RUN : 1];
    auto next = read(min((int)blockIdx.x * ROWS + lane % 4, rows - 1));
    for (int first = blockIdx.x * ROWS - stride, slot = 0; first < rows; first += stride, slot = size - slot) {
        await_copies<0>();
        if (first + stride < rows) load(slots + size - slot, first + stride);
        commit_copies();
        if (first < 0 || first_seat >= group.size) continue;

        const double* tile = slots + slot;
        Block<ROWS, 8> products;
        #pragma unroll(TOGETHER > 1 ? 2 : 4)
        for (int k = 0; k < q; k += 8)
            products.add(strided<BY_ROW, BY_COLUMN>(tile + k * BY_COLUMN),
                         [&](int, int term) { return k + term < q ? strided<0, 1>(beta + k)(0, term) : 0; });
        products.each([&](int row, int seat, double product) { values[seat * LINE + row] = product; });
        __syncwarp();

        #pragma unroll 1
        for (int i = lane % 4; i < ROWS; i += 4) {
            const auto own = next;
            const int row = first + i;
            next = read(min(row + 4 + (i + 4 < ROWS ? 0 : stride - ROWS), rows - 1));
            double& value = values[lane / 4 * LINE + i];
            value = seated && row < rows ? row_value(row, own, value) : 0;
        }
        __syncwarp();
        if constexpr (SUMMED)
            #pragma unroll 1
            for (int k = 0; k < ROWS; k += 8)
                #pragma unroll
                for (int run = 0; run < WIDTH / RUN; ++run)
                    if (own + run * RUN < q)
                        totals[run].add(strided<BY_COLUMN, BY_ROW>(tile + k * BY_ROW + (own + run * RUN) * BY_COLUMN),
                                        strided<LINE, 1>(values + k));
    }
    if constexpr (SUMMED)
        #pragma unroll
        for (int run = 0; run < WIDTH / RUN; ++run)
            totals[run].each([&](int i, int seat, double sum) {
                if (const int column = own + run * RUN + i; column < q && first_seat + seat < group.size)
                    sums[(group.fit(first_seat + seat) * gridDim.x + blockIdx.x) * length + column] = sum;
            });
}
