// Sums over short lists of indices, each in its own order.
#include "design.cuh"

#define LISTS                                                                                                          \
    const i64 *indices, const i64 *starts, u64 *bad_index, u64 *bad_start, const u8 *active, i64 entries, i64 bound
#define THE_LISTS indices, starts, bad_index, bad_start, active, entries, bound

// Calls `visit` with each sound index on a list.
template <class Visit> void each_index(LISTS, i64 list, Visit visit) {
    const i64 first = starts[list], end = starts[list + 1];
    if ((u64)first > entries) return refuse(bad_start, list);
    if ((u64)end > entries || end < first) return refuse(bad_start, list + 1);
    for (i64 entry = first; entry < end; ++entry) {
        const i64 index = indices[entry];
        if ((u64)index < bound) visit(index);
        else refuse(bad_index, entry);
    }
}

// A thread for each column of each list.
KERNEL sum_elements(LISTS, const double* from, double* to, i64 lists, i64 width) {
    const i64 fit = blockIdx.z, place = thread_in_grid();
    if (place >= lists * width || masked(active, fit)) return;
    from += fit * bound * width + place % width;
    double sum = 0;
    each_index(THE_LISTS, place / width, [&](i64 index) { sum += from[index * width]; });
    to[fit * lists * width + place] = sum;
}

// A warp for each list. A lane has its own dense columns and its own blocks, so no two add to one sum. If they fit, the
// sums are made in shared memory.
KERNEL sum_rows(LISTS, DESIGN, const double* __restrict__ values, double* sums, i64 lists, i64 is_shared) {
    extern __shared__ double shared[];
    const Design design = THE_DESIGN;
    const i64 fit = blockIdx.z, list = thread_in_grid() / 32;
    const int lane = threadIdx.x % 32;
    if (list >= lists || masked(active, fit)) return;
    sums += (fit * lists + list) * columns;
    const auto add_rows = [&](double* own) {
        for (int column = lane; column < columns; column += 32) own[column] = 0;
        __syncwarp();
        for (int column = lane; column < dense; column += 32)
            each_index(THE_LISTS, list,
                       [&](i64 row) { own[column] += values[fit * n + row] * x[row * dense + column]; });
        for (int block = lane; block < blocks; block += 32) {
            const auto layout = design.table()[block];
            each_index(THE_LISTS, list, [&](i64 row) {
                const double value = values[fit * n + row];
                design.each_entry(layout, row, [&](int column, double entry) { own[column] += value * entry; });
            });
        }
        if (dense + blocks == 0) each_index(THE_LISTS, list, [](i64) {});
        __syncwarp();
    };
    if (!is_shared) return add_rows(sums);
    double* const own = shared + threadIdx.x / 32 * columns;
    add_rows(own);
    for (int column = lane; column < columns; column += 32) sums[column] = own[column];
}

// A thread for each row.
KERNEL dot_rows(LISTS, DESIGN, const double* __restrict__ vectors, double* dots) {
    const Design design = THE_DESIGN;
    const i64 fit = blockIdx.z, row = thread_in_grid();
    if (row >= n || masked(active, fit)) return;
    double sum = 0;
    each_index(THE_LISTS, row, [&](i64 index) {
        const double* const vector = vectors + (fit * bound + index) * columns;
        for (int column = 0; column < dense; ++column) sum += x[row * dense + column] * vector[column];
        for (int block = 0; block < blocks; ++block)
            design.each_entry(design.table()[block], row,
                              [&](int column, double entry) { sum += entry * vector[column]; });
    });
    dots[fit * n + row] = sum;
}
