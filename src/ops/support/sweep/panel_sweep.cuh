// The sweep for a design of any width, which reads all but one panel of it twice. sweep.cuh has the contract.
#pragma once
#include "tile.cuh"

template <bool SUMMED, class Read, class RowValue>
void sweep(const double* x, i64 n, const double* beta, double* sums, Read read, RowValue row_value) {
    constexpr int ROWS = SWEEP_ROWS, PANEL = SWEEP_PANEL, LANES = THREADS / ROWS;
    // A narrow panel leaves threads over, so teams of them split its rows.
    constexpr int TEAMS = THREADS / PANEL;
    using Panel = Tile<ROWS, PANEL>;
    __shared__ __align__(16) double tile[Panel::SIZE];
    __shared__ double v[ROWS];
    clear(tile, Panel::SIZE);
    const auto load = [&](i64 row0, int column0) {
        __syncthreads();
        Panel::load<THREADS>(tile, x, n, row0, column0);
        commit_copies();
        await_copies<0>();
    };

    const int team = threadIdx.x / PANEL, own = threadIdx.x % PANEL;
    double narrow_sum = 0;
    if (SUMMED && Q > PANEL)
        for (int column = own; column < Q; column += PANEL) sums[column] = 0;
    for (i64 row0 = blockIdx.x * (i64)ROWS; row0 < n; row0 += gridDim.x * (i64)ROWS) {
        double product = 0;
        for (int column0 = 0; column0 < Q; column0 += PANEL) {
            load(row0, column0);
            product += Panel::dot<LANES, PANEL>(tile, threadIdx.x,
                                                [&](int j) { return column0 + j < Q ? beta[column0 + j] : 0; });
        }
        // The rows are gathered into whole warps, which then do not diverge.
        if (threadIdx.x % LANES == 0) v[threadIdx.x / LANES] = product;
        __syncthreads();
        if (threadIdx.x < ROWS)
            v[threadIdx.x] = row_value(row0 + threadIdx.x, read(row0 + threadIdx.x), v[threadIdx.x]);
        __syncthreads();
        if (!SUMMED) continue;
        // Backwards, since the last panel is still loaded.
        for (int column0 = (Q - 1) / PANEL * PANEL; column0 >= 0; column0 -= PANEL) {
            if (column0 + PANEL < Q) load(row0, column0);
            double sum = 0;
            if (team < TEAMS)
                for (int row = team; row < ROWS; row += TEAMS) sum += v[row] * tile[row * Panel::STRIDE + own];
            if (Q <= PANEL) narrow_sum += sum;
            else if (column0 + own < Q) sums[column0 + own] += sum;
        }
    }
    if (SUMMED && Q <= PANEL) {
        __syncthreads();
        tile[threadIdx.x] = narrow_sum;
        __syncthreads();
        for (int other = 1; other < TEAMS; ++other) narrow_sum += tile[other * PANEL + own];
        if (threadIdx.x < Q) sums[threadIdx.x] = narrow_sum;
    }
}
