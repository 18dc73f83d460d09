// A lower triangle in one block's shared memory, in square tiles for the tensor cores.
#pragma once
#include "mma.cuh"
#include "staging.cuh"

constexpr int SIDE = 16, ALL = 512, WARPS = ALL / 32;

extern __shared__ __align__(16) double tiles[];

// Columns are shuffled by row, so that neither a row nor the tensor cores' four columns share a bank.
struct Square {
    double* corner;

    Square(int down, int across) : corner(tiles + (down * (down + 1) / 2 + across) * (SIDE * SIDE)) {}

    double& operator()(int i, int j) const { return corner[i * SIDE + (j ^ (i % 4 * 4 + i / 4))]; }
};

inline double& entry(int i, int j) { return Square(i / SIDE, j / SIDE)(i % SIDE, j % SIDE); }

// The whole block calls it. The identity pads the matrix to whole tiles.
inline void load_triangle(const double* matrix, int p) {
    // A thread keeps to one place in every other tile.
    const int count = (p + SIDE - 1) / SIDE, row = threadIdx.x / SIDE % SIDE, column = threadIdx.x % SIDE;
    for (int down = 0, i = row; down < count; ++down, i += SIDE)
        for (int across = threadIdx.x / (SIDE * SIDE); across <= down; across += ALL / (SIDE * SIDE)) {
            double& own = Square(down, across)(row, column);
            if (const int j = across * SIDE + column; i < p && j <= i) copy_async<1>(&own, matrix + i * p + j);
            else own = i == j;
        }
    commit_copies();
    await_copies<0>();
}
