// The second half of a pass for many fits: XᵀWX, as the products of pairs of columns times each fit's weights.
#include "jobs.cuh"
#include "mma.cuh"

constexpr int KEPT = 256;
using Products = Block<32, GROUP>;

// `lefts` and `rights` are where this lane finds the two factors of each of its products.
template <int SEATS>
void add_half(Products& block, const double* lines, const double* weights, const int* lefts, const int* rights) {
    #pragma unroll
    for (int first = 0; first < HALF; first += 8)
        block.add<false, SEATS>(
            [&](int i, int k) {
                const auto factor = [&](int column) {
                    return strided<0, STRIDE>(lines + column + first * STRIDE)(0, k);
                };
                return factor(lefts[i / 8]) * factor(rights[i / 8]);
            },
            strided<1, STRIDE>(weights + first * STRIDE));
}

// A block has one task (blockIdx.x), and a warp 32 of its products for the whole group.
KERNEL __launch_bounds__(THREADS, 1)
    sum_products(JOBS, const u32* orders, const u32* starts, const double* row_weights, double* partials) {
    const Group group(roster, fits);
    if (group.is_empty()) return;
    int index = 0;
    while (jobs[index].first_task + jobs[index].cells <= blockIdx.x) ++index;
    const Job job = jobs[index];
    const int cell = blockIdx.x - job.first_task, count = job.products() - job.skip;
    // If there are few products, the later shift shares the earlier's rows, or else shares out the seats of its own.
    const bool in_turns = count <= KEPT / 2;
    const int warp = threadIdx.x / 32 % 4, sharers = in_turns || !own_shift() || count > 192 ? 1 : count > 160 ? 2 : 4;
    const int first = (in_turns ? 0 : own_shift() * KEPT / 2) + warp / sharers * 32;
    const int first_seat = warp % sharers * (GROUP / sharers), seats = min(group.size - first_seat, GROUP / sharers);

    int lefts[4], rights[4];
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int product = job.skip + min(first + 8 * i + (int)threadIdx.x % 32 / 4, count - 1);
        if (product < job.height * job.width) lefts[i] = product / job.width, rights[i] = product % job.width;
        else unpack(product - job.height * job.width, lefts[i], rights[i]), rights[i] += job.width;
        lefts[i] += job.width;
    }

    Products block;
    const Design design = for_streaming(THE_DESIGN);
    const Chunk chunk(job, orders, starts, design);
    stream(design, group, job, cell, chunk, chunk.cell(cell, job.cells), group.part(row_weights, n), in_turns,
           [&](const double* lines, const double* weights, const u32*, int) {
               weights += first_seat;
               // A tensor core is no less busy with an instruction that is switched off.
               if (first >= count || seats <= 0) return;
               else if (seats > 48) add_half<64>(block, lines, weights, lefts, rights);
               else if (seats > 32) add_half<48>(block, lines, weights, lefts, rights);
               else if (seats > 16) add_half<32>(block, lines, weights, lefts, rights);
               else if (seats > 8) add_half<16>(block, lines, weights, lefts, rights);
               else add_half<8>(block, lines, weights, lefts, rights);
           });

    if (in_turns) {
        const auto kept = [&](int product, int seat) -> double& { return slots[(first + product) * GROUP + seat]; };
        __syncthreads();
        if (own_shift()) block.each([&](int product, int seat, double sum) { kept(product, seat) = sum; });
        __syncthreads();
        if (own_shift()) return;
        block.each([&](int product, int seat, double& sum) { sum += kept(product, seat); });
    }
    partials = group.part(partials, gridDim.y * (i64)gridDim.x * KEPT);
    partials += ((blockIdx.y * (i64)gridDim.x + blockIdx.x) * KEPT + first) * group.seats + first_seat;
    block.each([&](int product, int seat, double sum) {
        if (first + product < count && seat < seats) partials[product * group.seats + seat] = sum;
    });
}

// Some blocks make one row (blockIdx.x) of the lower triangles, from the cells that have it among their left columns.
KERNEL finish_grams(JOBS, const double* partials, double* gram, i64 chunks, i64 tasks) {
    const Group group(roster, fits);
    const int row = blockIdx.x, seat = threadIdx.x % GROUP, step = gridDim.y * (THREADS / GROUP);
    if (seat >= group.size) return;
    partials = group.part(partials, chunks * tasks * KEPT) + seat, gram += group.fit(seat) * columns * columns;
    for (int index = 0; index < job_count; ++index) {
        const Job job = jobs[index];
        if (row < job.left || row >= job.left_in(job.cells - 1) + job.height) continue;
        const int count = job.width + (job.own ? row - job.left + 1 : 0);
        for (int j = threadIdx.x / GROUP * gridDim.y + blockIdx.y; j < count; j += step) {
            const int column = j < job.width ? job.right + j : job.left + j - job.width;
            double sum = 0;
            bool is_elsewhere = false;
            for (int cell = 0; cell < job.cells; ++cell) {
                const int down = row - job.left_in(cell), across = column - job.left_in(cell);
                if (down < 0 || down >= job.height || (j >= job.width && across < 0)) continue;
                const int in_triangle = job.height * job.width + down * (down + 1) / 2 + across;
                const int product = (j < job.width ? down * job.width + j : in_triangle) - job.skip;
                if ((is_elsewhere = product < 0 || product >= KEPT)) break;
                #pragma unroll 8
                for (int chunk = 0; chunk < chunks; ++chunk)
                    sum += partials[((chunk * tasks + job.first_task + cell) * KEPT + product) * group.seats];
            }
            if (!is_elsewhere) gram[row * columns + column] = gram[column * columns + row] = sum;
        }
    }
}

// A vector's last element is the deviance.
KERNEL __launch_bounds__(1024)
    finish_scores(const double* vectors, const u8* active, double* deviance, double* score, i64 parts, i64 q) {
    const i64 fit = blockIdx.z, i = blockIdx.x * 32 + threadIdx.x % 32;
    if (masked(active, fit)) return;
    const double sum = sum_parts(vectors + fit * parts * (q + 1) + i, i <= q ? parts : 0, q + 1);
    if (threadIdx.x < 32 && i <= q) (i < q ? score[fit * q + i] : deviance[fit]) = sum;
}
