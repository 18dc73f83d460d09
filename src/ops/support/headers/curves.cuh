// Fills a tile's columns of curves. Their cubics are too many for shared memory, so each value waits for the cache.
//
// As in bands.cuh, the blocks are looked up only once. Adjacent lanes take adjacent columns, whose cubics are adjacent.
#pragma once
#include "design.cuh"

struct __align__(16) Curve {
    const u32* index;
    const double* values;
    // Those of the first piece, as if the curve began at the tile's first column.
    const double* cubics;
    int height;
};

// A tile has at most WIDEST columns. One line's are PITCH apart.
template <int PITCH, int WIDEST> struct Curves {
    // `can_band` allows one fewer, since a block may be in both of a part's windows.
    Curve list[49];
    // Each column's place in the tile, and its curve's in the list.
    ushort2 columns[WIDEST];
    int listed, count;

    void clear() { listed = count = 0; }

    // Adds those of a window that a tile has from its column `corner` on.
    void add(const Design& design, Window window, int corner) {
        #pragma unroll 1
        for (int place = 0; place < design.curves; ++place) {
            const Entry& block = design.table()[place];
            const int start = block.first - window.first, to = min(start + (int)block.width, window.width);
            if (max(start, 0) >= to) continue;
            #pragma unroll 1
            for (int column = max(start, 0); column < to; ++column)
                columns[count++] = make_ushort2(corner + column, listed);
            list[listed++] = {design.part<u32>(block.index), design.part<double>(block.values),
                              design.part<double>(block.pieces) - (corner + start), (int)block.height};
        }
    }

    // Writes `groups` of LINES lines, with a `team` of threads. A line starts at `line_at(line)`, and has the row
    // `row0 + row_of(line)`. A group's lines are read together, while the next group's pieces are found.
    template <int LINES, class LineAt, class RowOf>
    void fill(int groups, int thread, int team, i64 row0, LineAt line_at, RowOf row_of) const {
        const int across = count;
        if (thread >= across * groups) return;
        int group = thread / across, column = thread - group * across;
        const int skipped = team / across;
        u32 index[LINES];
        const auto find_pieces = [&] {
            const u32* const all = list[columns[column].y].index + row0;
            #pragma unroll
            for (int j = 0; j < LINES; ++j) index[j] = __ldg(all + row_of(group * LINES + j));
        };
        find_pieces();
        #pragma unroll 1
        while (group < groups) {
            const ushort2 own = columns[column];
            const Curve curve = list[own.y];
            const int first = group * LINES;
            double terms[4][LINES], t[LINES];
            #pragma unroll
            for (int j = 0; j < LINES; ++j) {
                const double* const cubic = curve.cubics + own.x + index[j] * (u64)(4u * curve.height + 1);
                #pragma unroll
                for (int power = 0; power < 4; ++power) terms[power][j] = __ldg(cubic + power * curve.height);
                t[j] = __ldg(curve.values + row0 + row_of(first + j));
            }
            group += skipped, column += team - skipped * across;
            if (column >= across) ++group, column -= across;
            if (group < groups) find_pieces();
            // Each multiply-add waits for the tensor core, unless it follows another. So the cubics go side by side.
            #pragma unroll
            for (int power = 2; power >= 0; --power)
                #pragma unroll
                for (int j = 0; j < LINES; ++j) terms[3][j] = terms[power][j] + t[j] * terms[3][j];
            double* const to = line_at(first) + own.x * PITCH;
            #pragma unroll
            for (int j = 0; j < LINES; j += 2)
                if constexpr (PITCH > 1) *(double2*)(to + j) = {terms[3][j], terms[3][j + 1]};
                else line_at(first + j)[own.x] = terms[3][j], line_at(first + j + 1)[own.x] = terms[3][j + 1];
        }
    }

    // Starts some later `rows` from `row0` on towards the cache, 16 at a time.
    void prefetch(i64 row0, int rows, i64 n) const {
        #pragma unroll 1
        for (int line = threadIdx.x % 2 * 16; line < rows && threadIdx.x / 2 < listed; line += 32) {
            const i64 row = min(row0 + line, n - 1);
            fetch_early(list[threadIdx.x / 2].index + row), fetch_early(list[threadIdx.x / 2].values + row);
        }
    }
};
