// Shares out the upper triangle of a matrix over a design's columns among the registers of some warps, in patches of
// 16 × 8 that run along strips. mod.rs plans the parts. The design's layout is data, so one kernel serves every
// formula.
#pragma once
#include "bands.cuh"
#include "curves.cuh"
#include "mma.cuh"

constexpr int WARPS = THREADS / 32, MOST = 23;

// The patches of one warp, from the first on. Bit i of `turns` is set if patch i is the first that it has in another
// strip, or is one past its last.
struct Share {
    int top, left, count;
    u32 turns;
};

// The products of `height` columns from `top` on with `width` from `left` on, which `blocks` blocks of threads make
// from `first_block` on. The columns may be counted from a leading one, which is not the design's.
struct Part {
    int top, height, left, width, first_block, blocks;
    // Where a tile has the columns from `left` on. Those from `top` on start it.
    int second;
    // If its strips are taken from each end in turn, where the last starts, and otherwise 0.
    int far_end;
    Share shares[WARPS];

    bool is_diagonal() const { return second == 0; }

    int after(int strip) const { return !far_end ? strip + 16 : far_end - strip + (2 * strip < far_end ? 0 : 16); }

    // Goes from a patch to the next.
    void step(int& strip, int& column, bool turns) const {
        strip = turns ? after(strip) : strip, column = !turns ? column + 8 : is_diagonal() ? strip : 0;
    }
};

// A tile has `rows` rows of `room` columns, in slabs of 16 rows that lie by columns. `teams` of warps split its slabs.
#define TILING i64 rows, i64 room, i64 teams, i64 is_staged

extern __shared__ __align__(16) double tiles[];

// Hides where a value comes from, so that what follows from it is found again, and is not kept in the sums' registers.
inline int afresh(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// These read shared memory by its address. They are volatile, or the compiler would put each off until its value is
// needed, and the tensor cores would wait for it.
inline double one_at(u32 address) {
    double value;
    asm volatile("ld.volatile.shared.f64 %0, [%1];" : "=d"(value) : "r"(address));
    return value;
}

inline double2 two_at(u32 address) {
    double2 values;
    asm volatile("ld.volatile.shared.v2.f64 {%0,%1}, [%2];" : "=d"(values.x), "=d"(values.y) : "r"(address));
    return values;
}

// Two tiles, so that one is filled while the tensor cores work on the other. A slab's columns are PITCH apart, which is
// more than 16 so that the tensor cores' reads fall in different banks.
template <int PITCH> struct Tiles {
    // The bytes from a column to the next, and from a patch to the next.
    static constexpr int COLUMN = 8 * PITCH, PATCH = 8 * COLUMN;

    Design design;
    const int rows, slab, size;
    const u32 address = afresh(__cvta_generic_to_shared(tiles));

    Tiles(Design given, TILING) : design(given), rows(rows), slab(room * PITCH), size(rows / 16 * slab) {
        if (is_staged) design.stage(tiles + 2 * size);
    }

    Lines lines(int start) const { return {tiles + start, 1, PITCH, rows, slab - 16}; }

    static Window& window(int which) {
        __shared__ Window windows[2];
        return windows[which];
    }

    static Bands<PITCH>& bands() {
        __shared__ Bands<PITCH> own;
        return own;
    }

    // The widest part is a square, of two windows.
    static Curves<PITCH, 2 * 144>& curves() {
        __shared__ Curves<PITCH, 2 * 144> own;
        return own;
    }

    // The whole block calls it. Columns that the design does not reach are zero, but for the leading one, which is 1.
    void choose(const Part& part, int lead) const {
        __syncthreads();
        if (threadIdx.x < 2)
            window(threadIdx.x) = threadIdx.x ? design.window(part.left - lead, part.width)
                                              : design.window(part.top - lead, part.is_diagonal() ? 0 : part.height);
        #pragma unroll 1
        for (int i = threadIdx.x; i < size; i += THREADS) tiles[i] = tiles[size + i] = i % slab < 16 && part.top < lead;
        __syncthreads();
        if constexpr (!BANDS) return;
        if (threadIdx.x == 0) {
            bands().count = 0;
            #pragma unroll 1
            for (int which = part.is_diagonal(); which < 2; ++which)
                bands().add(design, window(which), which * part.second);
        } else if (TRACED && threadIdx.x == 32) {
            curves().clear();
            #pragma unroll 1
            for (int which = part.is_diagonal(); which < 2; ++which)
                curves().add(design, window(which), which * part.second);
        }
        __syncthreads();
    }

    // Calls `visit` with the lines and the columns of each of a part's windows.
    template <class Visit> void each_window(int tile, const Part& part, Visit visit) const {
        #pragma unroll 1
        for (int which = part.is_diagonal(); which < 2; ++which)
            visit(lines(tile + which * part.second * PITCH), window(which));
    }

    // A few columns, such as the intercept's, take only the first warps.
    void copy_dense(Lines lines, Window window, i64 row0) const {
        if (design.dense >= 8) return design.copy_dense(lines, window, rows, row0);
        const int shift = __ffs(rows) - 1, line = threadIdx.x & (rows - 1);
        const int end = min(design.dense, window.first + window.width);
        const double* const row = design.x + min(row0 + line, design.n - 1) * design.dense;
        #pragma unroll 1
        for (int column = max(window.first, 0) + (threadIdx.x >> shift); column < end; column += THREADS >> shift)
            copy_async<1>(&lines(line, column - window.first), row + column);
    }

    // All but the dense columns. Rows past the end of the design repeat its last. Those `ahead` start towards the
    // cache.
    void fill(int tile, const Part& part, i64 row0, i64 ahead) const {
        if constexpr (BANDS) {
            // A tile's rows are a power of two.
            const int thread = afresh(threadIdx.x), line = thread & (rows - 1), shift = __ffs(afresh(rows)) - 1;
            bands().fill(&lines(tile)(line, 0), tiles + 2 * size, thread >> shift, THREADS >> shift,
                         min(row0 + line, design.n - 1), min(ahead + line, design.n - 1));
            if constexpr (!TRACED) return;
            const u32 last = min(design.n - 1 - row0, (i64)rows);
            curves().prefetch(ahead, rows, design.n);
            // The first warps have had the bands, so the last take any more columns than the rest.
            curves().template fill<4>(
                rows / 4, THREADS - 1 - thread, THREADS, row0, [&](int line) { return &lines(tile)(line, 0); },
                [&](u32 line) { return min(line, last); });
        } else {
            each_window(tile, part, [&](Lines lines, Window window) {
                design.evaluate(lines, window, rows, threadIdx.x, THREADS,
                                [&](int line) { return min(row0 + line, design.n - 1); });
            });
            prefetch(ahead);
        }
    }

    // Starts a later tile's rows on their way to the cache, 16 at a time.
    void prefetch(i64 row0) const {
        #pragma unroll 1
        for (u32 i = threadIdx.x; i < design.blocks * (rows / 16); i += THREADS) {
            const Entry& block = design.table()[i / (rows / 16)];
            const i64 row = min(row0 + i % (rows / 16) * 16, design.n - 1);
            if (block.index) fetch_early(design.part<u32>(block.index) + row);
            if (block.pieces) fetch_early(design.part<double>(block.values) + row);
        }
    }

    // Calls `work(tile)` on the tiles from row `first` on, `stride` rows apart, each of which is an index in `tiles`.
    // `begin(tile, row0)` may add to a tile as it is filled, and `end(row0)` follows a barrier after the work.
    //
    // Two warps share each tensor core. One fills its part of the next tile before its work and one after, so that the
    // core is always fed.
    template <class Begin, class Work, class End>
    __forceinline__ void each(const Part& part, i64 first, i64 stride, Begin begin, Work work, End end) const {
        const int shift = afresh(threadIdx.x / (THREADS / 2));
        int slot = 0;
        for (i64 row0 = first - stride; row0 < design.n; row0 += stride, slot = size - slot) {
            // The copies start first, so that they have arrived by the barrier.
            if (row0 + stride < design.n) {
                begin(size - slot, row0 + stride);
                if (threadIdx.x < design.dense * rows)
                    each_window(size - slot, part,
                                [&](Lines lines, Window window) { copy_dense(lines, window, row0 + stride); });
            }
            #pragma unroll 1
            for (int phase = 0; phase < 2; ++phase) {
                if (phase != shift) {
                    if (row0 >= first) work(slot);
                } else if (row0 + stride < design.n) {
                    fill(size - slot, part, row0 + stride, row0 + 2 * stride);
                }
            }
            commit_copies();
            await_copies<0>();
            if (row0 >= first) end(row0);
        }
    }
};

// This block's copy of a part, since it is read again and again.
inline const Part& keep(const Part& part) {
    __shared__ Part own;
    __syncthreads();
    if (threadIdx.x < sizeof(Part) / sizeof(int)) ((int*)&own)[threadIdx.x] = ((const int*)&part)[threadIdx.x];
    __syncthreads();
    return own;
}
