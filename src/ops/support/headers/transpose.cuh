// Transposes square matrices, a tile of 32 × 32 for each block, so that both sides move along their rows.
#pragma once
#include "prelude.cuh"

// The matrix of the batch that this block's tile is in.
inline i64 tiles_matrix(i64 size) { return blockIdx.x / ((size + 31) / 32 * ((size + 31) / 32)); }

// Calls write(j, i, read(i, j)) for each element of the tile.
template <class Read, class Write> void transpose_tile(i64 size, Read read, Write write) {
    __shared__ double tile[32][33];
    const i64 across = (size + 31) / 32, top = blockIdx.x / across % across * 32, left = blockIdx.x % across * 32;
    const int lane = threadIdx.x % 32;
    #pragma unroll
    for (int row = threadIdx.x / 32; row < 32; row += THREADS / 32)
        if (top + row < size && left + lane < size) tile[row][lane] = read(top + row, left + lane);
    __syncthreads();
    #pragma unroll
    for (int row = threadIdx.x / 32; row < 32; row += THREADS / 32)
        if (left + row < size && top + lane < size) write(left + row, top + lane, tile[lane][row]);
}
