// Reads a design in the bytes that design/packed.rs lays out. Its layout may be constants or a kernel's arguments.
#pragma once
#include "staging.cuh"

struct Entry {
    i64 first, width, index, values, pieces, height, stride, next, count, staged, folded, unused;
};

// The cubics of one piece of a margin.
struct Piece {
    const double* cubics;
    int height;

    Piece(const double* pieces, int height, u32 index) : cubics(pieces + index * (4ll * height + 1)), height(height) {}

    int first() const { return *(const int*)(cubics + 4 * height); }

    double at(int j, double t) const {
        const auto of = [&](int power) { return cubics[power * height + j]; };
        return of(0) + t * (of(1) + t * (of(2) + t * of(3)));
    }
};

// Some adjacent columns, and the blocks after the curves that may reach into them.
struct Window {
    int first, width, first_block, end_block;
};

// Room in shared memory for a window of `height` rows. After every 16 of them there may be a `gap`.
struct Lines {
    double* corner;
    int by_row, by_column, height, gap = 0;

    double& operator()(int line, int column) const {
        return corner[line * by_row + (line >> 4) * gap + column * by_column];
    }
};

// The first arguments of a kernel that serves any design.
#define DESIGN const double *x, i64 n, i64 dense, i64 curves, i64 blocks, i64 columns

// `dense` columns in C order, and then compact `blocks` of which the first are `curves`.
struct Design {
    const double* x;
    i64 n;
    int dense, curves, blocks, columns;
    // Whether any other block may be more than one indicator or one spline.
    bool has_products = true;
    // A copy of the splines' cubics in shared memory, if there is one.
    const double* staged = nullptr;

    const Entry* table() const { return (const Entry*)(x + n * dense); }

    template <class T> const T* part(i64 offset) const { return (const T*)((const char*)x + offset); }

    Window window(int first, int width) const {
        Window window = {first, width, curves, curves};
        #pragma unroll 4
        for (int block = curves; block < blocks; ++block) {
            window.first_block += table()[block].first + table()[block].width <= first;
            window.end_block += table()[block].first < first + width;
        }
        return window;
    }

    // Copies the splines' cubics to `room`, with the whole block. A barrier must follow.
    void stage(double* room) {
        for (int block = curves + threadIdx.x / 32; block < blocks; block += blockDim.x / 32) {
            const Entry& own = table()[block];
            #pragma unroll 4
            for (int i = threadIdx.x % 32; i < (own.staged < 0 ? 0 : 17 * own.count); i += 32)
                room[own.staged + i] = __ldg(part<double>(own.pieces) + i);
        }
        staged = room;
    }

    // Starts to copy a window's dense columns, for `rows` from `row0` on. Adjacent lanes take 8 columns of 4 rows.
    void copy_dense(Lines lines, Window window, int rows, i64 row0) const {
        const int end = min(dense, window.first + window.width);
        #pragma unroll 1
        for (int column = max(window.first, 0) + threadIdx.x % 8; column < end; column += 8)
            #pragma unroll 1
            for (int line = threadIdx.x / 8; line < rows; line += blockDim.x / 8)
                copy_async<1>(&lines(line, column - window.first), x + min(row0 + line, n - 1) * dense + column);
    }

    // Writes a window's other columns, with a `team` of threads. Each of the first `rows` lines gets `row_of(line)`.
    template <class RowOf>
    void evaluate(Lines lines, Window window, int rows, int thread, int team, RowOf row_of) const {
        if (curves > 0) trace_all(lines, window, rows, thread, team, row_of);
        if (blocks == curves) return;
        #pragma unroll 1
        for (u32 i = lines.height * window.first_block + thread; i < lines.height * window.end_block; i += team) {
            const int block = i / lines.height, line = i - block * lines.height;
            if (line < rows) expand(lines, line, window, table()[block], row_of(line));
        }
    }

    // Calls `visit` with the column and the value of each of a row's non-zeros in a block.
    template <class Visit> void each_entry(const Entry& block, i64 row, Visit visit) const {
        const u32 index = block.index ? __ldg(part<u32>(block.index) + row) : 0;
        const double t = block.pieces ? __ldg(part<double>(block.values) + row) : 0;
        const int height = block.height;
        const Piece piece(part<double>(block.pieces), height, index);
        // Each `choice` picks one non-zero from each of the other margins.
        #pragma unroll 1
        for (u32 choice = 0;; ++choice) {
            int first = block.first;
            u32 rest = choice;
            double factor = 1;
            #pragma unroll 1
            for (int next = block.next; next; next = table()[next].next) {
                const Entry& other = table()[next];
                const u32 count = other.height, j = rest % count, own = other.index ? part<u32>(other.index)[row] : 0;
                const double* values = part<double>(other.values);
                const Piece cubics(part<double>(other.pieces), count, own);
                first += ((other.pieces ? cubics.first() : own) + j) * (int)other.stride;
                factor *= other.pieces ? cubics.at(j, values[row]) : other.values ? values[row * count + j] : 1;
                rest /= count;
            }
            if (rest > 0) return;
            if (block.pieces) {
                first += piece.first();
                #pragma unroll 2
                for (int j = 0; j < height; ++j) visit(first + j, factor * piece.at(j, t));
            } else if (block.values) {
                #pragma unroll 1
                for (int j = 0; j < height; ++j)
                    visit(first + j, factor * part<double>(block.values)[row * height + j]);
            } else {
                visit(first + index, factor);
            }
        }
    }

  private:
    // A thread keeps to one column, so that a warp reads adjacent cubics. Several lines go together, since each waits
    // for memory.
    template <class RowOf>
    void trace_all(Lines lines, Window window, int rows, int thread, int team, RowOf row_of) const {
        constexpr int TOGETHER_LINES = 4;
        const int from = max(dense, window.first), end = table()[curves - 1].first + table()[curves - 1].width;
        const int across = min(end, window.first + window.width) - from, down = max(team / max(across, 1), 1);
        #pragma unroll 1
        for (int i = thread; i < across * down; i += team) {
            const int column = from + i % across;
            int own = 0;
            #pragma unroll 4
            for (int block = 1; block < curves; ++block) own += table()[block].first <= column;
            const Entry& block = table()[own];
            #pragma unroll 1
            for (int line = i / across; line < rows; line += TOGETHER_LINES * down) {
                double values[TOGETHER_LINES];
                #pragma unroll
                for (int j = 0; j < TOGETHER_LINES; ++j) {
                    const i64 row = row_of(min(line + j * down, rows - 1));
                    const Piece piece(part<double>(block.pieces), block.height, __ldg(part<u32>(block.index) + row));
                    values[j] = piece.at(column - block.first, __ldg(part<double>(block.values) + row));
                }
                #pragma unroll
                for (int j = 0; j < TOGETHER_LINES; ++j)
                    if (line + j * down < rows) lines(line + j * down, column - window.first) = values[j];
            }
        }
    }

    // Writes one row of one block, zeros included.
    void expand(Lines lines, int line, Window window, const Entry& block, i64 row) const {
        const int start = block.first - window.first, from = max(start, 0);
        const int to = min(start + (int)block.width, window.width);
        if (from >= to) return;
        const bool is_spline = has_products ? block.staged >= 0 : block.pieces != 0;
        const bool is_band = !has_products || is_spline || (block.next | block.values) == 0;
        const u32 index = is_band ? __ldg(part<u32>(block.index) + row) : 0;
        const double t = is_spline ? __ldg(part<double>(block.values) + row) : 0;
        // Where a line is adjacent in memory, lines four apart share their banks, so they start at different columns.
        const int skewed = lines.by_column == 1 ? min(from + (int)threadIdx.x / 4 % 4, to) : from;
        #pragma unroll 2
        for (int column = skewed; column < to; ++column) lines(line, column) = 0;
        #pragma unroll 1
        for (int column = from; column < skewed; ++column) lines(line, column) = 0;
        const auto put = [&](int column, double value) {
            if (from <= column && column < to) lines(line, column) = value;
        };
        if (is_spline) {
            const Piece piece(staged ? staged + block.staged : part<double>(block.pieces), 4, index);
            const int first = start + piece.first();
            double values[4];
            #pragma unroll
            for (int j = 0; j < 4; ++j) values[j] = piece.at(j, t);
            #pragma unroll
            for (int j = 0; j < 4; ++j) put(first + j, values[j]);
        } else if (is_band) {
            put(start + index, 1);
        } else {
            each_entry(block, row, [&](int column, double value) { put(column - window.first, value); });
        }
    }
};

// The design of a kernel's arguments. If its source was compiled for one design, that has the layout as constants.
inline Design design_of(DESIGN) {
#ifdef Q
    return {x, n, DENSE, CURVES, BLOCKS, Q, PRODUCTS};
#else
    return {x, n, (int)dense, (int)curves, (int)blocks, (int)columns};
#endif
}

#define THE_DESIGN design_of(x, n, dense, curves, blocks, columns)
