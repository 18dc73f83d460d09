// Expands tiles of a design into shared memory. design/packed.rs lays out its bytes.
// Compiled with DENSE columns, BLOCKS compact blocks of which the first are CURVES, and Q columns in all. PRODUCTS says
// whether any other block is more than one indicator or one spline.
#pragma once
#include "staging.cuh"

struct Entry {
    i64 first, width, index, values, pieces, height, stride, next;
};

// The cubics of one piece of a margin.
struct Piece {
    const double* cubics;
    int height;

    Piece(const char* pieces, int height, u32 index)
        : cubics((const double*)pieces + index * (4ll * height + 1)), height(height) {}

    int first() const { return __ldg((const int*)(cubics + 4 * height)); }

    double at(int j, double t) const {
        const auto of = [&](int power) { return __ldg(cubics + power * height + j); };
        return of(0) + t * (of(1) + t * (of(2) + t * of(3)));
    }
};

// Where a row lies in a margin.
struct Place {
    u32 piece;
    double t;
};

// Some adjacent columns, and the blocks that may reach into them.
struct Window {
    int first, width, first_block, end_block;
};

// HEIGHT by PANEL entries of a design. Those beyond its edges are left as they were.
// With a stride 4 above a multiple of 8, four rows by four columns fall in different banks, which is how
// the tensor cores read. A second design gives its own PLAIN columns, COMPACT blocks, CURVED ones and MULTIPLIED.
template <int HEIGHT, int PANEL, int ROW = PANEL + 4, int PLAIN = DENSE, int COMPACT = BLOCKS, int CURVED = CURVES,
          bool MULTIPLIED = PRODUCTS>
struct Tile {
    static constexpr int STRIDE = ROW, SIZE = HEIGHT * STRIDE;

    static const Entry* table_of(const double* x, i64 n) { return (const Entry*)(x + n * PLAIN); }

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
        const Window window = {column0, PANEL, CURVED, COMPACT};
        evaluate<TEAM>(tile, x, n, window, threadIdx.x, rows, [&](int i) { return row0 + i; });
    }

    // Writes the columns of a window that are not dense. Line i of the tile gets the design's `row_of(i)`.
    template <int TEAM, class RowOf>
    static void evaluate(double* tile, const double* x, i64 n, Window window, int thread, int rows, RowOf row_of) {
        const Entry* table = table_of(x, n);
        if constexpr (CURVED > 0)
            trace_all<TEAM>(tile, x, n, window, thread, rows, [&](int, const Entry& block, int line) {
                const i64 row = row_of(line);
                return Place{__ldg((const u32*)((const char*)x + block.index) + row),
                             __ldg((const double*)((const char*)x + block.values) + row)};
            });
        if constexpr (COMPACT > CURVED)
            for (int i = HEIGHT * window.first_block + thread; i < HEIGHT * window.end_block; i += TEAM)
                if (i % HEIGHT < rows)
                    expand(tile + i % HEIGHT * STRIDE, (const char*)x, table, table[i / HEIGHT], row_of(i % HEIGHT),
                           window);
    }

    // Writes the curves in a window. `locate(b, table[b], i)` gives the place of line i in block b.
    template <int TEAM, class Locate>
    static void trace_all(double* tile, const double* x, i64 n, Window window, int thread, int rows, Locate locate) {
        // A thread keeps to one column, so that a warp reads adjacent cubics.
        const Entry* table = table_of(x, n);
        const int from = max(PLAIN, window.first), end = table[CURVED - 1].first + table[CURVED - 1].width;
        const int across = min(end, window.first + window.width) - from, down = max(TEAM / max(across, 1), 1);
        for (int i = thread; i < across * down; i += TEAM) {
            const int column = from + i % across;
            trace(tile + column - window.first, (const char*)x, table, column, i / across, down, rows, locate);
        }
    }

    // Writes one curve in every `step`th line. Several lines go together, since each waits for memory.
    template <class Locate>
    static void trace(double* out, const char* bytes, const Entry* table, int column, int line, int step, int rows,
                      Locate locate) {
        constexpr int TOGETHER_LINES = 4;
        int own = 0;
        #pragma unroll
        for (int block = 1; block < CURVED; ++block) own += table[block].first <= column;
        const Entry block = table[own];
        for (; line < rows; line += TOGETHER_LINES * step) {
            double values[TOGETHER_LINES];
            #pragma unroll
            for (int i = 0; i < TOGETHER_LINES; ++i) {
                const Place place = locate(own, block, min(line + i * step, rows - 1));
                values[i] = Piece(bytes + block.pieces, block.height, place.piece).at(column - block.first, place.t);
            }
            #pragma unroll
            for (int i = 0; i < TOGETHER_LINES; ++i)
                if (line + i * step < rows) out[(line + i * step) * STRIDE] = values[i];
        }
    }

    // Writes one row of one block, zeros included.
    static void expand(double* line, const char* bytes, const Entry* table, const Entry& block, i64 row,
                       Window window) {
        const int start = block.first - window.first, from = max(start, 0);
        const int to = min(start + (int)block.width, window.width);
        if (from >= to) return;
        const u32 index = !MULTIPLIED || block.index ? __ldg((const u32*)(bytes + block.index) + row) : 0;
        const double t = block.pieces ? __ldg((const double*)(bytes + block.values) + row) : 0;
        // Lines four apart share their banks, so they start at different columns.
        const int skewed = min(from + (int)threadIdx.x / 4 % 4, to);
        for (int column = skewed; column < to; ++column) line[column] = 0;
        for (int column = from; column < skewed; ++column) line[column] = 0;
        const auto put = [&](int column, double value) {
            if (from <= column && column < to) line[column] = value;
        };
        const int height = MULTIPLIED ? block.height : 4;
        const Piece piece(bytes + block.pieces, height, index);
        // Each `choice` picks one non-zero from each of the other margins.
        for (int choice = 0; MULTIPLIED || choice == 0; ++choice) {
            int first = start, rest = choice;
            double factor = 1;
            for (i64 next = MULTIPLIED ? block.next : 0; next; next = table[next].next) {
                const Entry& other = table[next];
                const int count = other.height, j = rest % count;
                const u32 own = other.index ? ((const u32*)(bytes + other.index))[row] : 0;
                const double* values = (const double*)(bytes + other.values);
                const Piece cubics(bytes + other.pieces, count, own);
                first += ((other.pieces ? cubics.first() : own) + j) * other.stride;
                factor *= other.pieces ? cubics.at(j, values[row]) : other.values ? values[row * count + j] : 1;
                rest /= count;
            }
            if (rest > 0) return;
            if (block.pieces) {
                first += piece.first();
                #pragma unroll 4
                for (int j = 0; j < height; ++j) put(first + j, factor * piece.at(j, t));
            } else if (MULTIPLIED && block.values) {
                const double* values = (const double*)(bytes + block.values) + row * height;
                for (int j = 0; j < height; ++j) put(first + j, factor * values[j]);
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
