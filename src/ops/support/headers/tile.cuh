// Tiles of a design whose layout is compiled in: DENSE columns, BLOCKS compact blocks of which the first are CURVES,
// and Q columns in all. PRODUCTS says whether any other block is more than one indicator or one spline.
#pragma once
#include "design.cuh"

// HEIGHT by PANEL entries of a design. Those beyond its edges are left as they were.
// With a stride 4 above a multiple of 8, four rows by four columns fall in different banks, which is how
// the tensor cores read. A second design gives its own PLAIN columns, COMPACT blocks, CURVED ones and MULTIPLIED.
template <int HEIGHT, int PANEL, int ROW = PANEL + 4, int PLAIN = DENSE, int COMPACT = BLOCKS, int CURVED = CURVES,
          bool MULTIPLIED = PRODUCTS>
struct Tile {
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
        if constexpr (COMPACT > 0)
            Design{x, n, PLAIN, CURVED, COMPACT, 0, MULTIPLIED}.evaluate(
                {tile, STRIDE, 1, HEIGHT}, {column0, PANEL, CURVED, COMPACT}, rows, threadIdx.x, TEAM,
                [&](int line) { return row0 + line; });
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
