// Solves with each block's factor for each column of `right`, with a thread for each.
#include "arrow.cuh"

// Gives −D⁻¹ right. If `symmetric`, it gives D⁻¹(I − right), and mirrors the lower triangle.
KERNEL __launch_bounds__(128) solve_columns(const double* factors, const i64* sizes, u64* bad_size, const u8* active,
                                            double* right, double* solution, i64 n, i64 d, i64 columns, i64 symmetric) {
    const i64 block = thread_in_grid() / columns, column = thread_in_grid() % columns, own = blockIdx.z * n + block;
    if (masked(active, blockIdx.z) || block >= n) return;
    if (D) d = D;
    Column x = {right + own * d * columns + column, columns, (int)d};
    x.forward(factors + own * d * d, checked_rows(sizes, bad_size, block, d),
              [&](int i) { return (symmetric && i == column) - x.home[i * columns]; });
    // Without a store between the two, the compiler keeps all of L from the first, and spills it.
    if (D > 8) x.send_home();
    x.backward(factors + own * d * d);
    solution += own * d * columns;
    #pragma unroll
    for (int i = 0; i < x.size(); ++i) {
        if (symmetric && i < column) continue;
        solution[i * columns + column] = x[i];
        if (symmetric) solution[column * columns + i] = x[i];
    }
}
