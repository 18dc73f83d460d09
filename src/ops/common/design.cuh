// Expands tiles of a design into shared memory. design/packed.rs lays out its bytes.
// Compiled with DENSE columns, BLOCKS compact blocks, and Q columns in all.
#pragma once
#include "staging.cuh"

struct Entry {
    i64 first, width, index, position, pieces;
};

struct Piece {
    double coefficients[4][4];
    i64 first;
};

// HEIGHT by PANEL entries of a design. Those beyond its edges are left as they were.
// With a stride 4 above a multiple of 8, four rows by four columns fall in different banks, which is how
// the tensor cores read. A second design gives its own PLAIN columns and COMPACT blocks.
template <int HEIGHT, int PANEL, int ROW = PANEL + 4, int PLAIN = DENSE, int COMPACT = BLOCKS> struct Tile {
    static constexpr int STRIDE = ROW, SIZE = HEIGHT * STRIDE;

    template <int TEAM> static void load(double* tile, const double* x, i64 n, i64 row0, int column0) {
        const int rows = min((i64)HEIGHT, n - row0);
        if constexpr (PLAIN > 0) {
            // Even rows start on 16 bytes only if every row does.
            constexpr int STEP = PLAIN % 2 ? 1 : 2, ACROSS = (PLAIN < PANEL ? PLAIN : PANEL) / STEP;
            // A thread keeps to one column, so that its addresses differ by constants.
            static_assert(TEAM >= ACROSS);
            constexpr int DOWN = TEAM / ACROSS;
            const int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * STEP;
            const int count = row < DOWN && column0 + column < PLAIN ? rows - row : 0;
            const double* from = x + (row0 + row) * PLAIN + column0 + column;
            double* to = tile + row * STRIDE + column;
            #pragma unroll
            for (int i = 0; i < HEIGHT; i += DOWN)
                if (i < count) copy_async<STEP>(to + i * STRIDE, from + i * (i64)PLAIN);
        }
        if constexpr (COMPACT > 0) {
            const Entry* table = (const Entry*)(x + n * PLAIN);
            for (int i = threadIdx.x; i < HEIGHT * COMPACT; i += TEAM)
                if (i % HEIGHT < rows)
                    expand(tile + i % HEIGHT * STRIDE, (const char*)x, table[i / HEIGHT], row0 + i % HEIGHT, column0);
        }
    }

    // Writes one row of one block, zeros included.
    static void expand(double* line, const char* bytes, const Entry& block, i64 row, int column0) {
        const int start = block.first - column0, from = max(start, 0), to = min(start + (int)block.width, PANEL);
        if (from >= to) return;
        const u32 index = ((const u32*)(bytes + block.index))[row];
        const double t = block.pieces ? ((const double*)(bytes + block.position))[row] : 0;
        for (int column = from; column < to; ++column) line[column] = 0;
        const auto put = [&](int column, double value) {
            if (from <= column && column < to) line[column] = value;
        };
        if (!block.pieces) return put(start + index, 1);
        const Piece& piece = ((const Piece*)(bytes + block.pieces))[index];
        const auto& c = piece.coefficients;
        #pragma unroll
        for (int j = 0; j < 4; ++j) put(start + piece.first + j, c[0][j] + t * (c[1][j] + t * (c[2][j] + t * c[3][j])));
    }

    // A row times β, from the LANES adjacent threads that share the row. Neighbouring rows take
    // their columns in different orders, to keep to different banks.
    template <int LANES, int WIDTH, class Beta> static double dot(const double* tile, int thread, Beta beta) {
        const int row = thread / LANES, lane = thread % LANES, skew = (row / 4 * LANES) % 4;
        double sums[4] = {};
        #pragma unroll
        for (int j = 0; j < (WIDTH + LANES - 1) / LANES; ++j) {
            const int column = (j * LANES + lane) ^ skew;
            if (WIDTH % LANES == 0 || column < WIDTH) sums[j % 4] += tile[row * STRIDE + column] * beta(column);
        }
        return lane_sum<LANES>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
};
