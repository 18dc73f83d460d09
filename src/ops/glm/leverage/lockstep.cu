// xᵀVx for many fits. Each launch adds one job's products, to sums that are kept by row and then by seat.
// A warp holds the job's part of V for eight fits in registers.
#include "jobs.cuh"
#include "mma.cuh"

// The compiler would turn an `if` into a branch, and move the value's arithmetic into that.
inline void store_if(bool wanted, double* to, double value) {
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.global.f64 [%1], %2; }" ::"r"((int)wanted), "l"(to),
                 "d"(value));
}

// Blocks (blockIdx.x) take equal shares of a chunk. The jobs go backwards, since the first usually has the rows in
// order, which suits writing the result.
KERNEL __launch_bounds__(THREADS, 1) add_forms(JOBS, const u32* orders, const u32* starts, const double* matrix,
                                               double* sums, double* leverage, i64 index) {
    using Forms = Block<32, HALF>;
    const Group group(roster, fits);
    if (group.is_empty()) return;
    const Design design = for_streaming(THE_DESIGN);
    const int q = design.columns;
    const Job job = jobs[index];
    const bool in_turns = group.size <= GROUP / 2;
    const int seat = threadIdx.x / 4 % (in_turns ? GROUP / 2 : GROUP), terms = job.width + (job.own ? job.height : 0);
    const bool is_begun = index + 1 < job_count;
    matrix += group.fit(seat) * q * q, sums = group.part(sums, n);
    double* const out = index ? sums + seat : leverage + group.fit(seat) * n;
    const u32 pitch = index ? group.seats : 1;
    clear(slots, 2 * SLOT);

    const Chunk chunk(job, orders, starts, design);
    const Span share = chunk.places.part(blockIdx.x, gridDim.x);
    const int cells = job.sort ? job.cells : 1;
    for (int cell = 0; cell < cells; ++cell) {
        const Span all = chunk.cell(cell, cells), places = {max(all.begin, share.begin), min(all.end, share.end)};
        if (places.begin >= places.end) continue;
        // Its rows are by left column and then by fit. What lies off the diagonal counts twice.
        Forms::Held held[8];
        const int left = job.left_in(cell);
        #pragma unroll
        for (int k = 0; k < 64; k += 8)
            held[k / 8] = Forms::hold([&](int i, int term) {
                const int j = k + term, column = j < job.width ? job.right + j : left + j - job.width;
                const double entry = i / 8 < job.height && j < terms ? __ldg(matrix + (left + i / 8) * q + column) : 0;
                return (j < job.width ? 2 : 1) * entry;
            });

        const auto add = [&](const double* lines, const double* before, const u32* rows, int count) {
            if (seat / 8 * 8 >= group.size) return;
            Forms block;
            #pragma unroll
            for (int k = 0; k < 64; k += 8)
                if (k < terms) block.add_held(held[k / 8], strided<STRIDE, 1>(lines + k));
            // The rows go side by side, since each step waits for the other warp's products.
            double forms[HALF / 4];
            const int first = threadIdx.x % 4 * 2;
            const auto line_of = [](int e) { return e / 2 * 8 + e % 2; };
            lines += first * STRIDE + job.width, before += first * STRIDE + seat, rows += first, count -= first;
            #pragma unroll
            for (int e = 0; e < HALF / 4; ++e) forms[e] = is_begun ? before[line_of(e) * STRIDE] : 0;
            #pragma unroll
            for (int h = 0; h < 4; ++h)
                #pragma unroll
                for (int e = 0; e < HALF / 4; ++e)
                    forms[e] += lines[line_of(e) * STRIDE + h] * block.sums[h][e / 2][e % 2];
            #pragma unroll
            for (int e = 0; e < HALF / 4; ++e)
                store_if(seat < group.size && line_of(e) < count, out + (u64)rows[line_of(e)] * pitch, forms[e]);
        };
        stream(design, group, job, cell, chunk, places, is_begun ? sums : nullptr, in_turns, add);
    }
}
