// Fills a tile for a design whose blocks are each one indicator, or one spline with its cubics in shared memory.
//
// A warp fills its part alone, with each instruction waiting for the last. So the blocks are looked up only once, and
// this has none of the general path, whose registers would push the sums out of theirs.
#pragma once
#include "design.cuh"

// A block, with its columns as a tile has them.
struct Band {
    const u32* index;
    // Null for an indicator.
    const double* values;
    // It starts at `start`, and only those from `from` to `to` are in its window.
    int start, from, to, staged;

    void erase(double* line, int pitch) const {
        #pragma unroll 4
        for (int column = from, end = to; column < end; ++column) line[column * pitch] = 0;
    }

    void write(double* line, int pitch, const double* cubics, int place, double t) const {
        const auto put = [&, low = from, high = to](int column, double value) {
            if (low <= column && column < high) line[column * pitch] = value;
        };
        if (!values) return put(start + place, 1);
        const Piece piece(cubics + staged + 17 * place, 4, 0);
        const int first = start + piece.first();
        double found[4];
        #pragma unroll
        for (int j = 0; j < 4; ++j) found[j] = piece.at(j, t);
        #pragma unroll
        for (int j = 0; j < 4; ++j) put(first + j, found[j]);
    }
};

struct Bands {
    // parts.rs allows one fewer, since a block may be in both of a part's windows.
    Band list[49];
    int count;

    // Adds those of a window that a tile has from its column `corner` on.
    void add(const Design& design, Window window, int corner) {
        #pragma unroll 1
        for (int place = window.first_block; place < window.end_block; ++place) {
            const Entry& block = design.table()[place];
            const int start = block.first - window.first;
            list[count++] = {design.part<u32>(block.index),
                             block.pieces ? design.part<double>(block.values) : nullptr,
                             corner + start,
                             corner + max(start, 0),
                             corner + min(start + (int)block.width, window.width),
                             (int)block.staged};
        }
    }

    // Writes a `row` to one line, in every `step`th band from the `first`, and starts a `later` row towards the cache.
    // Two bands go together, since each waits for memory.
    void fill(double* line, int pitch, const double* cubics, int first, int step, i64 row, i64 later) const {
        #pragma unroll 1
        for (const int end = count; first < end; first += 2 * step) {
            u32 index[2];
            double t[2] = {};
            #pragma unroll
            for (int j = 0; j < 2; ++j) {
                const Band& band = list[min(first + j * step, end - 1)];
                index[j] = __ldg(band.index + row), fetch_early(band.index + later);
                if (band.values) t[j] = __ldg(band.values + row), fetch_early(band.values + later);
            }
            const int taken = first + step < end ? 2 : 1;
            #pragma unroll 1
            for (int j = 0; j < taken; ++j) list[first + j * step].erase(line, pitch);
            #pragma unroll
            for (int j = 0; j < 2; ++j)
                if (j < taken) list[first + j * step].write(line, pitch, cubics, index[j], t[j]);
        }
    }
};
