// Fills a tile for a design whose blocks are each one indicator, or one spline with its cubics in shared memory.
//
// A warp fills its part alone, with each instruction waiting for the last. So the blocks are looked up only once, and
// this has none of the general path, whose registers would push the sums out of theirs.
#pragma once
#include "design.cuh"

// A block, with its columns as a tile has them.
struct __align__(16) Band {
    const u32* index;
    // Null for an indicator.
    const double* values;
    // It starts at `start`, and only those from `from` to `to` are in its window.
    int start, from, to, staged;
};

// A line's columns are PITCH apart. If they are adjacent, the caller has cleared them, and its rows are in no order.
template <int PITCH> struct Bands {
    // `can_band` allows one fewer, since a block may be in both of a part's windows.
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

    // Writes a `row` to one line, in every `step`th band from the `first`, and starts any `later` row towards the
    // cache. Two bands go together, since each waits for memory.
    void fill(double* line, const double* cubics, int first, int step, i64 row, i64 later = 0) const {
        #pragma unroll 1
        for (const int end = count; first < end; first += 2 * step) {
            // The last may be written twice.
            const Band both[2] = {list[first], list[first + step < end ? first + step : first]};
            u32 index[2];
            double t[2] = {};
            #pragma unroll
            for (int j = 0; j < 2; ++j) {
                const auto read = [&](const auto* column) {
                    const auto value = __ldg(column + row);
                    if constexpr (PITCH > 1) fetch_early(column + later);
                    return value;
                };
                index[j] = read(both[j].index);
                if (both[j].values) t[j] = read(both[j].values);
            }
            #pragma unroll
            for (int j = 0; j < 2; ++j)
                #pragma unroll 1
                for (int column = both[j].from; PITCH > 1 && column < both[j].to; column += 12)
                    #pragma unroll
                    for (int i = 0; i < 12; ++i)
                        if (i < both[j].to - column) line[(column + i) * PITCH] = 0;
            // Each multiply-add waits for the tensor core, unless it follows another. So the cubics go side by side.
            const double* pieces[2];
            double values[2][4] = {};
            #pragma unroll
            for (int j = 0; j < 2; ++j) pieces[j] = cubics + (both[j].values ? both[j].staged + 17 * index[j] : 0);
            #pragma unroll
            for (int power = 3; power >= 0; --power)
                #pragma unroll
                for (int e = 0; e < 8; ++e) {
                    double& value = values[e / 4][e % 4];
                    value = pieces[e / 4][4 * power + e % 4] + (power < 3 ? t[e / 4] * value : -0.0);
                }
            #pragma unroll
            for (int j = 0; j < 2; ++j) {
                const Band& band = both[j];
                const int start = band.start + (band.values ? Piece(pieces[j], 4, 0).first() : index[j]);
                const int end = band.values ? band.to : min(band.to, start + 1);
                if (!band.values) values[j][0] = 1;
                #pragma unroll
                for (int i = 0; i < 4; ++i)
                    if (band.from <= start + i && start + i < end) line[(start + i) * PITCH] = values[j][i];
            }
        }
    }
};
