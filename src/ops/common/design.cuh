// Expands tiles of a design into shared memory. design/packed.rs lays out its bytes.
// Compiled with DENSE columns, BLOCKS compact blocks, and Q columns in all. PRODUCTS says whether any block is more
// than one indicator or one spline.
#pragma once
#include "staging.cuh"

struct Entry {
    i64 first, width, index, values, pieces, height, stride, next;
};

struct Piece {
    double coefficients[4][4];
    i64 first;

    double at(int j, double t) const {
        return coefficients[0][j] + t * (coefficients[1][j] + t * (coefficients[2][j] + t * coefficients[3][j]));
    }
};

// HEIGHT by PANEL entries of a design. Those beyond its edges are left as they were.
// With a stride 4 above a multiple of 8, four rows by four columns fall in different banks, which is how
// the tensor cores read. A second design gives its own PLAIN columns, COMPACT blocks and MULTIPLIED.
template <int HEIGHT, int PANEL, int ROW = PANEL + 4, int PLAIN = DENSE, int COMPACT = BLOCKS,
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
        if constexpr (COMPACT > 0) {
            const Entry* table = (const Entry*)(x + n * PLAIN);
            for (int i = threadIdx.x; i < HEIGHT * COMPACT; i += TEAM)
                if (i % HEIGHT < rows)
                    expand(tile + i % HEIGHT * STRIDE, (const char*)x, table, table[i / HEIGHT], row0 + i % HEIGHT,
                           column0);
        }
    }

    // Writes one row of one block, zeros included.
    static void expand(double* line, const char* bytes, const Entry* table, const Entry& block, i64 row, int column0) {
        const int start = block.first - column0, from = max(start, 0), to = min(start + (int)block.width, PANEL);
        if (from >= to) return;
        const u32 index = !MULTIPLIED || block.index ? ((const u32*)(bytes + block.index))[row] : 0;
        const double t = block.pieces ? ((const double*)(bytes + block.values))[row] : 0;
        for (int column = from; column < to; ++column) line[column] = 0;
        const auto put = [&](int column, double value) {
            if (from <= column && column < to) line[column] = value;
        };
        const Piece& piece = ((const Piece*)(bytes + block.pieces))[index];
        // Each `choice` picks one non-zero from each of the other margins.
        for (int choice = 0; MULTIPLIED || choice == 0; ++choice) {
            int first = start, rest = choice;
            double factor = 1;
            for (i64 next = MULTIPLIED ? block.next : 0; next; next = table[next].next) {
                const Entry& other = table[next];
                const int height = other.height, j = rest % height;
                const u32 own = other.index ? ((const u32*)(bytes + other.index))[row] : 0;
                const double* values = (const double*)(bytes + other.values);
                const Piece* pieces = (const Piece*)(bytes + other.pieces);
                first += ((other.pieces ? pieces[own].first : own) + j) * other.stride;
                factor *= other.pieces ? pieces[own].at(j, values[row]) : other.values ? values[row * height + j] : 1;
                rest /= height;
            }
            if (rest > 0) return;
            if (block.pieces) {
                #pragma unroll
                for (int j = 0; j < 4; ++j) put(first + piece.first + j, factor * piece.at(j, t));
            } else if (MULTIPLIED && block.values) {
                const double* values = (const double*)(bytes + block.values) + row * block.height;
                for (int j = 0; j < block.height; ++j) put(first + j, factor * values[j]);
            } else {
                put(first + index, factor);
            }
        }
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
