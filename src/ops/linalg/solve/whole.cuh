// Inverts a matrix of up to about 200 columns from its Cholesky factor, in one block's shared memory. L⁻¹ takes the
// place of L, and the inverse is L⁻ᵀL⁻¹.
#pragma once
#include "squares.cuh"

using Sums = Block<SIDE, SIDE>;

// Adds the product of two tiles, of which the left may be TRANSPOSED.
template <bool TRANSPOSED = false> void add_product(Sums& sums, Square left, Square right) {
    #pragma unroll
    for (int first = 0; first < SIDE; first += 8)
        sums.add([&](int i, int k) { return TRANSPOSED ? left(first + k, i) : left(i, first + k); },
                 [&](int j, int k) { return right(first + k, j); });
}

// A lane has a column.
inline void invert_square(Square square) {
    const int own = threadIdx.x % SIDE;
    const double scale = 1 / square(own, own);
    double column[SIDE];
    #pragma unroll
    for (int i = 0; i < SIDE; ++i) column[i] = i == own;
    #pragma unroll
    for (int k = 0; k < SIDE; ++k) {
        column[k] *= __shfl_sync(WARP, scale, k);
        #pragma unroll
        for (int i = k + 1; i < SIDE; ++i) column[i] -= square(i, k) * column[k];
    }
    __syncwarp();
    if (threadIdx.x % 32 >= SIDE) return;
    #pragma unroll
    for (int i = 0; i < SIDE; ++i) square(i, own) = column[i];
}

// There are no more tiles down than warps.
KERNEL __launch_bounds__(ALL) invert_whole(const double* factor, const u8* active, double* inverse, i64 size) {
    if (masked(active, blockIdx.x)) return;
    const int p = size, count = (p + SIDE - 1) / SIDE, warp = threadIdx.x / 32;
    inverse += blockIdx.x * size * size;
    load_triangle(factor + blockIdx.x * size * size, p);
    if (warp < count) invert_square({warp, warp});
    __syncthreads();

    for (int index = warp; index < count * (count - 1) / 2; index += WARPS) {
        int above, across;
        unpack(index, above, across);
        const Square own(above + 1, across);
        Sums sums;
        add_product(sums, own, {across, across});
        __syncwarp();
        sums.each([&](int i, int j, double sum) { own(i, j) = -sum; });
    }
    // Each column of tiles is now its product with the inverse of the triangle to its right.
    for (int across = count - 2; across >= 0; --across) {
        const int down = across + 1 + warp;
        Sums sums;
        __syncthreads();
        if (down < count)
            for (int k = across + 1; k <= down; ++k) add_product(sums, {down, k}, {k, across});
        __syncthreads();
        if (down < count) sums.each([&](int i, int j, double sum) { Square(down, across)(i, j) = sum; });
    }
    __syncthreads();

    for (int index = warp; index < count * (count + 1) / 2; index += WARPS) {
        int down, across;
        unpack(index, down, across);
        Sums sums;
        for (int k = down; k < count; ++k) add_product<true>(sums, {k, down}, {k, across});
        sums.each([&](int i, int j, double sum) {
            i += SIDE * down, j += SIDE * across;
            if (j <= i && i < p) inverse[i * p + j] = inverse[j * p + i] = sum;
        });
    }
}
