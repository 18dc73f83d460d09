// The products of a tile of a design's rows with VECTORS vectors, on the tensor cores, left in shared memory.
#pragma once
#include "mma.cuh"
#include "tile.cuh"

// A block has a thread for each row of the tile.
constexpr int ROWS = 128;

struct Scores {
    using Panel = Tile<ROWS, 32>;
    static constexpr int STRIDE = VECTORS + 1;

    // The scores take the place of the panels that they were made from. mod.rs sizes this.
    double* shared;

    double operator()(int row, int vector) const { return shared[row * STRIDE + vector]; }

    // Of the vectors, `count` exist.
    void find(const double* x, i64 n, i64 row0, const double* vectors, int count) const {
        double* right = shared + Panel::SIZE;
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        Block<32, VECTORS> block;
        for (int first = 0; first < Q; first += 32) {
            __syncthreads();
            Panel::load<ROWS>(shared, x, n, row0, first);
            #pragma unroll
            for (int j = warp; j < VECTORS; j += ROWS / 32) {
                if (j < count && first + lane < Q)
                    copy_async<1>(right + j * Panel::STRIDE + lane, vectors + j * (i64)Q + first + lane);
                else right[j * Panel::STRIDE + lane] = 0;
            }
            // What lies past the last column is stale, and need not be finite.
            if (Q % 8 && first + 32 > Q)
                for (int column = Q % 32; column % 8; ++column) shared[threadIdx.x * Panel::STRIDE + column] = 0;
            commit_copies();
            await_copies<0>();
            #pragma unroll
            for (int k = 0; k < 32; k += 8)
                if (first + k < Q)
                    block.add([&](int i, int column) { return shared[(32 * warp + i) * Panel::STRIDE + k + column]; },
                              [&](int j, int column) { return right[j * Panel::STRIDE + k + column]; });
        }
        __syncthreads();
        block.each([&](int i, int j, double sum) { shared[(32 * warp + i) * STRIDE + j] = sum; });
        __syncthreads();
    }
};
