// The twins of rows.rs and sums.rs.
#include "design.cuh"
#include "pattern.cuh"

#define LOADINGS const int *places, const double *loadings, const u64 *bad_place, const u8 *active, i64 t, i64 u
#define LOWER const int *starts, const int *rows, const u64 *bad_column

KERNEL check_indices(const int* indices, u64* verdict, i64 count, i64 bound) {
    const i64 i = thread_in_grid();
    if (i < count && (indices[i] < 0 || indices[i] >= bound)) refuse(verdict, i);
}

KERNEL predict(LOADINGS, const double* effects, const double* offset, double* eta, i64 n, i64 offset_stride) {
    const i64 fit = blockIdx.z, row = thread_in_grid();
    if (row >= n || masked(active, fit) || is_refused(bad_place)) return;
    double sum = offset ? offset[fit * offset_stride + row] : 0;
    for (i64 a = 0; a < t; ++a) sum += loadings[(fit * n + row) * t + a] * effects[fit * u + places[row * t + a]];
    eta[fit * n + row] = sum;
}

KERNEL add_leverages(LOADINGS, DESIGN, LOWER, const double* inverse, const double* cross, double* leverage,
                     double* images, i64 e, i64 rank) {
    const Design design = THE_DESIGN;
    const Lower lower{starts, rows};
    const i64 fit = blockIdx.z, row = thread_in_grid();
    if (row >= n || masked(active, fit) || is_refused(bad_place) || is_refused(bad_column)) return;
    places += row * t, loadings += (fit * n + row) * t;
    for (i64 a = 0; a < t; ++a) {
        const double* const line = cross + (fit * u + places[a]) * columns;
        double of_design = 0, of_levels = 0;
        for (int column = 0; column < dense; ++column) of_design += x[row * dense + column] * line[column];
        for (int block = 0; block < blocks; ++block)
            design.each_entry(design.table()[block], row,
                              [&](int column, double entry) { of_design += entry * line[column]; });
        for (i64 c = rank; c < t; ++c) {
            const int entry = lower.between(places[a], places[c]);
            of_levels += loadings[c] * (entry < 0 ? NOT_A_NUMBER : inverse[fit * e + entry]);
        }
        if (a >= rank) leverage[fit * n + row] += loadings[a] * (2 * of_design + of_levels);
        images[(fit * n + row) * t + a] = of_design + of_levels;
    }
}

// A warp for each unknown, which takes 32 of its rows at a time. Lanes that may add to one sum take turns.
KERNEL sum_levels(LOADINGS, DESIGN, LOWER, const int* members, const int* spans, const u64* bad_member,
                  const u64* bad_span, const double* score, const double* weights, double* sums, double* cross,
                  double* values, i64 e, i64 rank) {
    const Design design = THE_DESIGN;
    const Lower lower{starts, rows};
    const i64 fit = blockIdx.z, j = thread_in_grid() / 32;
    const int lane = threadIdx.x % 32;
    if (j >= u || masked(active, fit)) return;
    if (is_refused(bad_place) || is_refused(bad_column) || is_refused(bad_member) || is_refused(bad_span)) return;
    if (weights) {
        cross += (fit * u + j) * columns, values += fit * e;
        for (int column = lane; column < columns; column += 32) cross[column] = 0;
        for (int entry = starts[j] + lane; entry < starts[j + 1]; entry += 32) values[entry] = 0;
        __syncwarp();
    }
    double sum = 0, diagonal = 0;
    for (int next = spans[2 * j]; next < spans[2 * j + 1]; next += 32) {
        const int count = min(spans[2 * j + 1] - next, 32);
        const i64 row = members[next + min(lane, count - 1)];
        const int* const own = places + row * t;
        const double* const z = loadings + (fit * n + row) * t;
        i64 a = lane < count ? 0 : t;
        while (a < t && own[a] != j) ++a;
        if (a >= rank && a < t) sum += z[a] * score[fit * n + row];
        if (!weights) continue;
        const double weight = a < t ? z[a] * weights[fit * n + row] : 0;
        if (a >= rank && a < t) diagonal += weight * z[a];
        for (i64 c = 0; c < t; ++c) {
            const bool is_wanted = a < t && own[c] > j && max(a, c) >= rank;
            const int entry = is_wanted ? lower.between(j, own[c]) : -1;
            if (is_wanted && entry < 0) diagonal = NOT_A_NUMBER;
            for (u32 turns = __ballot_sync(WARP, entry >= 0); turns; turns &= turns - 1) {
                if (lane == __ffs(turns) - 1) values[entry] += weight * z[c];
                __syncwarp();
            }
        }
        if (dense <= count) {
            for (int column = 0; column < dense; ++column) {
                const double total = lane_sum(weight * x[row * dense + column]);
                if (lane == 0) cross[column] += total;
            }
        }
        for (int turn = 0; turn < count && (blocks > 0 || dense > count); ++turn) {
            const i64 its_row = __shfl_sync(WARP, row, turn);
            const double value = __shfl_sync(WARP, weight, turn);
            for (int column = lane; column < dense && dense > count; column += 32)
                cross[column] += value * x[its_row * dense + column];
            for (int block = lane; block < blocks; block += 32)
                design.each_entry(design.table()[block], its_row,
                                  [&](int column, double entry) { cross[column] += value * entry; });
        }
        __syncwarp();
    }
    sum = lane_sum(sum), diagonal = lane_sum(diagonal);
    if (lane == 0) sums[fit * u + j] = sum;
    if (lane == 0 && weights) values[starts[j]] = 1 + diagonal;
}
