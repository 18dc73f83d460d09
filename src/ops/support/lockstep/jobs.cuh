// Streams the rows of a job through shared memory. jobs.rs plans the jobs.
#pragma once
#include "bands.cuh"
#include "curves.cuh"
#include "lockstep.cuh"

// The products of `height` left columns with `width` right ones, and then perhaps of the left with their `own` kind,
// as a packed triangle. Of those it takes up to 256, from `skip` on.
//
// If it has a `sort`, which is counted from 1, its left columns start at `left` plus the cell. If not, its cells are
// only shares of the rows.
struct Job {
    int sort, left, height, right, width, own, skip, cells, first_task;

    int products() const { return height * width + (own ? height * (height + 1) / 2 : 0); }
    int left_in(int cell) const { return sort ? left + cell : left; }
};

// The first arguments of a kernel.
#define JOBS DESIGN, const int *roster, i64 fits, const Job *jobs, i64 job_count

// A line has the right columns and then the left. After the lines comes one more for each row, with a value for each
// seat.
constexpr int STRIDE = 68, LINES = ROWS * STRIDE, SLOT = 2 * LINES, HALF = ROWS / 2;
// A warp fills so many lines.
constexpr int EACH = ROWS / (THREADS / 32);
extern __shared__ __align__(16) double slots[];

// The design of a kernel's arguments. If bands.cuh is to fill the tiles, its cubics are staged after those.
inline Design for_streaming(Design design) {
    if constexpr (BANDS) design.stage(slots + 2 * SLOT);
    return design;
}

// The rows of this block's chunk (blockIdx.y), in a job's order.
struct Chunk {
    const u32 *order = nullptr, *starts = nullptr;
    Span places;

    Chunk(const Job& job, const u32* orders, const u32* all_starts, const Design& design)
        : places(Span{0, design.n}.part(blockIdx.y, gridDim.y)) {
        if (!job.sort) return;
        order = orders + (job.sort - 1) * design.n;
        starts = all_starts + ((job.sort - 1) * gridDim.y + blockIdx.y) * (design.columns + 1);
    }

    Span cell(int own, int cells) const { return order ? Span{starts[own], starts[own + 1]} : places.part(own, cells); }
};

// Two warps share each tensor core. The later ones do their fetching after their work, so that it is always fed.
inline int own_shift() { return threadIdx.x / (THREADS / 2); }

// Calls `work(lines, values, rows, count)` on each HALF of each tile of the rows at some `places`, all in one cell.
// With `in_turns`, each shift has only one of the halves.
//
// `by_row` has the values for each seat, unless it is null. The lines after `count` have values of zero.
template <class Work>
void stream(const Design design, const Group& group, const Job& job, int cell, const Chunk& chunk, Span places,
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
    const Window right = design.window(job.right, job.width);
    const Window left = design.window(job.left_in(cell), job.height);
    const int right_dense = max(min(design.dense - right.first, right.width), 0);
    const int dense = right_dense + max(min(design.dense - left.first, left.width), 0);

    const auto copy = [&](double* slot, const u32* all, int count) {
        const int first = threadIdx.x / 32 * EACH;
        u32 own[EACH];
        #pragma unroll
        for (int i = 0; i < EACH; ++i) own[i] = all[first + i];
        slot += first * STRIDE;
        if constexpr (BANDS) {
            #pragma unroll
            for (int i = 0; i < EACH * STRIDE / 2; i += 32)
                if (i + lane < EACH * STRIDE / 2) ((double2*)slot)[i + lane] = {};
            __syncwarp();
        }
        if (by_row && 2 * lane < group.size)
            #pragma unroll
            for (int i = 0; i < EACH; ++i)
                copy_padded(slot + (ROWS + i) * STRIDE + 2 * lane, by_row + 2 * lane + (u64)own[i] * (u32)group.seats,
                            i < count - first ? 16 : 0);
        #pragma unroll 1
        for (int j = lane; design.dense > 0 && j < dense; j += 32) {
            const double* column = design.x + (j < right_dense ? right.first + j : left.first + j - right_dense);
            #pragma unroll
            for (int i = 0; i < EACH; ++i) copy_async<1>(slot + i * STRIDE + j, column + (u64)own[i] * design.dense);
        }
        commit_copies();
    };

    __shared__ Bands<1> bands;
    __shared__ Curves<1, STRIDE> curves;
    __syncthreads();
    if (BANDS && threadIdx.x == THREADS - 1) {
        bands.count = 0;
        #pragma unroll 1
        for (int side = 0; side < 2; ++side) bands.add(design, side ? left : right, side * job.width);
    } else if (TRACED && threadIdx.x == THREADS - 33) {
        curves.clear();
        #pragma unroll 1
        for (int side = 0; side < 2; ++side) curves.add(design, side ? left : right, side * job.width);
    }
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
            const bool fills = design.blocks > 0 && has_next && half == 2 * own_shift();
            if (fills && BANDS) {
                const int line = threadIdx.x / 32 * EACH + lane % EACH;
                bands.fill(next + line * STRIDE, slots + 2 * SLOT, lane / EACH, 32 / EACH, rows[turn][line]);
                const int own = line - lane % EACH;
                if constexpr (TRACED)
                    curves.fill<EACH>(
                        1, lane, 32, 0, [&](int i) { return next + (own + i) * STRIDE; },
                        [&](int i) { return rows[turn][own + i]; });
            } else if (fills) {
                const auto row_of = [&](int i) { return rows[turn][i]; };
                #pragma unroll 1
                for (int side = 0; side < 2; ++side)
                    design.evaluate({next + side * job.width, STRIDE, 1, ROWS}, side ? left : right, ROWS,
                                    side ? THREADS - 1 - threadIdx.x : threadIdx.x, THREADS, row_of);
            }
            const int count = total - first - half * HALF;
            const double* lines = slots + slot + half * HALF * STRIDE;
            if (first >= 0 && half < 2 && count > 0 && !(in_turns && half == own_shift()))
                work(lines, lines + LINES, own_rows + half * HALF, count);
        }
    }
}
