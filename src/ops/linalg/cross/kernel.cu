// What goes round the cross-products' kernel.
#include "prelude.cuh"

// Adds the shares of one product, which start at `partials`, into a window of each fit's `out`. If it is
// `packed`, it is a lower triangle. With a `mirror`, its transpose goes to the window that starts there.
KERNEL finish_product(const double* partials, const u8* active, double* out, i64 parts, i64 part_size, i64 start,
                      i64 count, i64 columns, i64 packed, i64 out_size, i64 out_columns, i64 corner, i64 mirror) {
    const i64 fit = blockIdx.z, i = blockIdx.x * 32ll + threadIdx.x % 32;
    if (masked(active, fit)) return;
    const double sum = sum_parts(partials + fit * parts * part_size + start + i, i < count ? parts : 0, part_size);
    if (threadIdx.x >= 32 || i >= count) return;
    const i64 row = packed ? (i64)((sqrt(8.0 * i + 1) - 1) / 2) : i / columns,
              column = i - (packed ? row * (row + 1) / 2 : row * columns);
    out[fit * out_size + corner + row * out_columns + column] = sum;
    if (mirror >= 0) out[fit * out_size + mirror + column * out_columns + row] = sum;
}

// A warp for each row.
KERNEL weigh_rows(const double* y, const double* weights, double* weighted, i64 n, i64 columns) {
    const i64 row = thread_in_grid() / 32;
    if (row >= n) return;
    const double weight = weights[row];
    #pragma unroll 8
    for (i64 j = threadIdx.x % 32; j < columns; j += 32) weighted[row * columns + j] = weight * y[row * columns + j];
}
