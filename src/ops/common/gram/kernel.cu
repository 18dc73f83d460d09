// A wide XᵀWX, or XᵀX if it is not WEIGHTED. A block sums one 128 × 128 square of the lower triangle
// (blockIdx.x) over one share of the rows (blockIdx.y), and each of its warps a 32 × 32 block of that.
#include "design.cuh"
#include "mma.cuh"

constexpr int PANEL = 128, ALL = 512, STAGES = 3;
using Panel = Tile<ROWS, PANEL>;
// Two panels of X, and the rows' weights.
constexpr int SLOT = 2 * Panel::SIZE + ROWS;

KERNEL __launch_bounds__(ALL, 1)
    weighted_gram(const double* x, const u8* active, const double* row_weights, double* grams, i64 n, i64 x_stride) {
    extern __shared__ __align__(16) double slots[];
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    x += fit * x_stride;
    clear(slots, STAGES * SLOT);

    int panel_down, panel_across, warp = threadIdx.x / 32, down = warp / 4, across = warp % 4;
    unpack(blockIdx.x, panel_down, panel_across);
    const bool diagonal = panel_down == panel_across;
    if (diagonal) unpack(warp, down, across);
    const int top = PANEL * panel_down + 32 * down, left = PANEL * panel_across + 32 * across;
    const bool working = down < 4 && top < Q;

    const auto first_row = [&](int step) { return (blockIdx.y + step * (i64)gridDim.y) * ROWS; };
    const auto fetch = [&](int step) {
        double* slot = slots + step % STAGES * SLOT;
        const i64 row0 = first_row(step), row = row0 + threadIdx.x;
        if (row0 < n) {
            Panel::load<ALL>(slot, x, n, row0, PANEL * panel_down);
            if (!diagonal) Panel::load<ALL>(slot + Panel::SIZE, x, n, row0, PANEL * panel_across);
            double* weight = slot + 2 * Panel::SIZE + threadIdx.x;
            if (WEIGHTED && threadIdx.x < ROWS && row < n) copy_async<1>(weight, row_weights + fit * n + row);
            else if (threadIdx.x < ROWS) *weight = 0;
            // With no weights to cancel them, the stale rows past the end must be cleared.
            if (!WEIGHTED && row0 + ROWS > n)
                for (int i = (n - row0) * Panel::STRIDE + threadIdx.x; i < Panel::SIZE; i += ALL) slot[i] = 0;
        }
        commit_copies();
    };

    Block<> block;
    #pragma unroll 1
    for (int step = 0; step < STAGES - 1; ++step) fetch(step);
    for (int step = 0; first_row(step) < n; ++step) {
        await_copies<STAGES - 2>();
        fetch(step + STAGES - 1);
        if (!working) continue;
        const double *slot = slots + step % STAGES * SLOT, *w = slot + 2 * Panel::SIZE;
        const double *a = slot + 32 * down, *b = slot + (diagonal ? 0 : Panel::SIZE) + 32 * across;
        const auto weight = [&](int row) { return WEIGHTED ? w[row] : 1.0; };
        #pragma unroll
        for (int k = 0; k < ROWS; k += 8)
            block.add([&](int column, int row) { return weight(k + row) * a[(k + row) * Panel::STRIDE + column]; },
                      [&](int column, int row) { return b[(k + row) * Panel::STRIDE + column]; });
    }
    double* gram = grams + (fit * gridDim.y + blockIdx.y) * (Q * (Q + 1ll) / 2);
    if (working)
        block.each([&](int i, int j, double sum) {
            const i64 row = top + i, column = left + j;
            if (column <= row && row < Q) gram[row * (row + 1) / 2 + column] = sum;
        });
}
