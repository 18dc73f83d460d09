// xᵀVx for each row: XV on the tensor cores, a panel at a time, and then its row products with X.
// Only V's blocks on and above the diagonal are used, and those above count twice.
#include "mma.cuh"
#include "tile.cuh"

constexpr int PANEL = 32 * SIDE, ALL = ROWS * SIDE;
using Panel = Tile<ROWS, PANEL>;

KERNEL __launch_bounds__(ALL, 2)
    leverages(const double* x, const double* matrix, const u8* active, double* leverage, i64 n) {
    extern __shared__ __align__(16) double tile[];
    __shared__ double shares[SIDE][ROWS];
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    matrix += fit * Q * Q;
    clear(tile, Panel::SIZE);
    // Later columns take more work, so alternate bands of rows take them in opposite orders.
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, band = warp / SIDE;
    const int across = band % 2 ? SIDE - 1 - warp % SIDE : warp % SIDE;
    const double* rows = tile + 32 * band * Panel::STRIDE;

    for (i64 row0 = blockIdx.x * (i64)ROWS; row0 < n; row0 += gridDim.x * (i64)ROWS) {
        double forms[4] = {};
        #pragma unroll 1
        for (int panel = 0; panel < Q; panel += PANEL) {
            const int left = panel + 32 * across;
            Block<> block;
            #pragma unroll 1
            for (int first = 0; first <= panel; first += PANEL) {
                __syncthreads();
                Panel::load<ALL>(tile, x, n, row0, first);
                commit_copies();
                await_copies<0>();
                const int end = left < Q ? min(min(first + PANEL, left + 32), Q) : 0;
                #pragma unroll 1
                for (int k = first; k < end; k += 8)
                    block.add([&](int row, int term) { return rows[row * Panel::STRIDE + k - first + term]; },
                              [&](int column, int term) {
                                  const bool inside = k + term < Q && left + column < Q;
                                  return inside ? (k < left ? 2 : 1) * matrix[(k + term) * (i64)Q + left + column] : 0;
                              });
            }
            block.each([&](int row, int column, double sum) {
                forms[row / 8] += sum * rows[row * Panel::STRIDE + 32 * across + column];
            });
        }
        #pragma unroll
        for (int i = 0; i < 4; ++i) {
            const double form = lane_sum<4>(forms[i]);
            if (lane % 4 == 0) shares[across][32 * band + 8 * i + lane / 4] = form;
        }
        __syncthreads();
        if (threadIdx.x < ROWS && row0 + threadIdx.x < n) {
            double form = 0;
            #pragma unroll
            for (int i = 0; i < SIDE; ++i) form += shares[i][threadIdx.x];
            leverage[fit * n + row0 + threadIdx.x] = form;
        }
        __syncthreads();
    }
}
