// Streams the rows of a job through shared memory. jobs.rs plans the JOBS.
#pragma once
#include "design.cuh"
#include "lockstep.cuh"

// The products of `height` left columns with `width` right ones, and then perhaps of the left with their `own` kind,
// as a packed triangle. Of those it takes up to 256, from `skip` on.
//
// If it has a `sort`, its left columns start at `left` plus the cell. If not, its cells are only shares of the rows.
struct Job {
    int sort, left, height, right, width;
    bool own;
    int skip, cells, first_task;

    int products() const { return height * width + (own ? height * (height + 1) / 2 : 0); }
    int left_in(int cell) const { return sort < 0 ? left : left + cell; }
};

__constant__ Job jobs[] = {JOBS};
constexpr int JOB_COUNT = sizeof(jobs) / sizeof(Job);

// A line has the right columns and then the left. After the lines comes one more for each row, with a value for each
// seat.
using Lines = Tile<ROWS, 64>;
constexpr int STRIDE = Lines::STRIDE, SLOT = 2 * Lines::SIZE, HALF = ROWS / 2;
extern __shared__ __align__(16) double slots[];

// The rows of this block's chunk (blockIdx.y), in a job's order.
struct Chunk {
    const u32 *order = nullptr, *starts = nullptr;
    Span places;

    Chunk(const Job& job, const u32* orders, const u32* all_starts, i64 n)
        : places(Span{0, n}.part(blockIdx.y, gridDim.y)) {
        if (job.sort < 0) return;
        order = orders + job.sort * n, starts = all_starts + (job.sort * gridDim.y + blockIdx.y) * (Q + 1);
    }

    Span cell(int own, int cells) const { return order ? Span{starts[own], starts[own + 1]} : places.part(own, cells); }
};

inline Window window_of(const Entry* table, int first, int width) {
    Window window = {first, width, CURVES, CURVES};
    #pragma unroll 8
    for (int block = CURVES; block < BLOCKS; ++block) {
        window.first_block += table[block].first + table[block].width <= first;
        window.end_block += table[block].first < first + width;
    }
    return window;
}

// Two warps share each tensor core. The later ones do their fetching after their work, so that it is always fed.
inline int own_shift() { return threadIdx.x / (THREADS / 2); }

// Calls `work(lines, values, rows, count)` on each HALF of each tile of the rows at some `places`, all in one cell.
// With `in_turns`, each shift has only one of the halves.
//
// `by_row` has the values for each seat, unless it is null. The lines after `count` have values of zero.
template <class Work>
void stream(const double* x, i64 n, const Group& group, const Job& job, int cell, const Chunk& chunk, Span places,
            const double* by_row, bool in_turns, Work work) {
    // Those of this tile and the next two.
    __shared__ __align__(16) u32 rows[3][ROWS];
    const int total = places.end - places.begin, lane = threadIdx.x % 32;
    if (total <= 0) return;
    const auto fetch_rows = [&](u32* to, int first) {
        if (threadIdx.x >= ROWS || first >= total) return;
        const u32 place = places.begin + min(first + (int)threadIdx.x, total - 1);
        if (chunk.order) copy_word(to + threadIdx.x, chunk.order + place);
        else to[threadIdx.x] = place;
    };
    const Window right = window_of(Lines::table_of(x, n), job.right, job.width);
    const Window left = window_of(Lines::table_of(x, n), job.left_in(cell), job.height);
    const int right_dense = max(min(DENSE - right.first, right.width), 0);
    const int dense = right_dense + max(min(DENSE - left.first, left.width), 0);

    const auto copy = [&](double* slot, const u32* all, int count) {
        constexpr int EACH = ROWS / (THREADS / 32);
        const int first = threadIdx.x / 32 * EACH;
        u32 own[EACH];
        #pragma unroll
        for (int i = 0; i < EACH; ++i) own[i] = all[first + i];
        slot += first * STRIDE;
        if (by_row && 2 * lane < group.size)
            #pragma unroll
            for (int i = 0; i < EACH; ++i)
                copy_padded(slot + (ROWS + i) * STRIDE + 2 * lane, by_row + 2 * lane + (u64)own[i] * (u32)group.seats,
                            i < count - first ? 16 : 0);
        #pragma unroll 1
        for (int j = lane; DENSE > 0 && j < dense; j += 32) {
            const double* column = x + (j < right_dense ? right.first + j : left.first + j - right_dense);
            #pragma unroll
            for (int i = 0; i < EACH; ++i) copy_async<1>(slot + i * STRIDE + j, column + (u64)own[i] * DENSE);
        }
        commit_copies();
    };

    __syncthreads();
    fetch_rows(rows[0], 0);
    commit_copies();
    for (int first = -ROWS, turn = 2, slot = SLOT; first < total; first += ROWS, slot = SLOT - slot) {
        await_copies<0>();
        const u32* own_rows = rows[turn];
        turn = turn == 2 ? 0 : turn + 1;
        fetch_rows(rows[turn == 2 ? 0 : turn + 1], first + 2 * ROWS);
        const bool has_next = first + ROWS < total;
        double* const next = slots + SLOT - slot;
        #pragma unroll 1
        for (int half = 0; half <= 2; ++half) {
            if (has_next && half == own_shift()) copy(next, rows[turn], total - first - ROWS);
            if (BLOCKS > 0 && has_next && half == 2 * own_shift()) {
                const auto row_of = [&](int i) { return rows[turn][i]; };
                Lines::evaluate<THREADS>(next, x, n, right, threadIdx.x, ROWS, row_of);
                Lines::evaluate<THREADS>(next + job.width, x, n, left, THREADS - 1 - threadIdx.x, ROWS, row_of);
            }
            const int count = total - first - half * HALF;
            const double* lines = slots + slot + half * HALF * STRIDE;
            if (first >= 0 && half < 2 && count > 0 && !(in_turns && half == own_shift()))
                work(lines, lines + Lines::SIZE, own_rows + half * HALF, count);
        }
    }
}
