#include "tile.cuh"

KERNEL __launch_bounds__(THREADS) expand_design(const double* x, double* matrix, i64 n) {
    using Panel = Tile<SWEEP_ROWS, SWEEP_PANEL>;
    __shared__ __align__(16) double tile[Panel::SIZE];
    for (i64 row0 = blockIdx.x * (i64)SWEEP_ROWS; row0 < n; row0 += gridDim.x * (i64)SWEEP_ROWS)
        for (int column0 = 0; column0 < Q; column0 += SWEEP_PANEL) {
            __syncthreads();
            Panel::load<THREADS>(tile, x, n, row0, column0);
            commit_copies();
            await_copies<0>();
            for (int i = threadIdx.x; i < SWEEP_ROWS * SWEEP_PANEL; i += THREADS) {
                const int line = i / SWEEP_PANEL, column = i % SWEEP_PANEL;
                if (row0 + line < n && column0 + column < Q)
                    matrix[(row0 + line) * Q + column0 + column] = tile[line * Panel::STRIDE + column];
            }
        }
}
