// Products of a matrix in C order with a vector, at the speed of memory. `across` adjacent threads share a
// row, and each reads STEP adjacent columns at once.
#include "prelude.cuh"

template <int STEP> struct __align__(8 * STEP) Columns {
    double at[STEP];
};

// The rows that a thread reads together, to keep enough loads in flight.
constexpr int TOGETHER = 4;

#define MATVEC                                                                                                         \
    const double *__restrict__ matrix, const double *__restrict__ vector, const u8 *active, double *results, i64 rows, \
        i64 columns, i64 matrix_stride, i64 vector_stride, i64 lanes
#define GIVEN matrix, vector, active, results, rows, columns, matrix_stride, vector_stride, lanes

template <int STEP> __forceinline__ void by_rows(MATVEC) {
    using Run = Columns<STEP>;
    const u32 across = lanes, groups = THREADS / across;
    const i64 fit = blockIdx.z, first = blockIdx.x * (i64)(TOGETHER * groups) + threadIdx.x / across;
    if (masked(active, fit)) return;
    const Run *lines[TOGETHER], *factors = (const Run*)(vector + fit * vector_stride);
    #pragma unroll
    for (int i = 0; i < TOGETHER; ++i)
        lines[i] = (const Run*)(matrix + fit * matrix_stride + min(first + i * groups, rows - 1) * columns);
    double sums[TOGETHER] = {};
    #pragma unroll 2
    for (i64 j = threadIdx.x % across; j < columns / STEP; j += across) {
        const Run factor = factors[j];
        #pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const Run run = lines[i][j];
            #pragma unroll
            for (int e = 0; e < STEP; ++e) sums[i] += run.at[e] * factor.at[e];
        }
    }
    #pragma unroll
    for (int i = 0; i < TOGETHER; ++i) {
        double sum = sums[i];
        for (int gap = across / 2; gap > 0; gap /= 2) sum += __shfl_xor_sync(WARP, sum, gap);
        if (threadIdx.x % across == 0 && first + i * groups < rows) results[fit * rows + first + i * groups] = sum;
    }
}

// A block sums `across` runs of columns (blockIdx.x) over one share of the rows (blockIdx.y). With `sizes`,
// only so many of each `height` rows count, and the others may hold anything.
template <int STEP> __forceinline__ void by_columns(MATVEC, const i64* sizes, i64 height) {
    using Run = Columns<STEP>;
    const u32 across = lanes, groups = THREADS / across;
    __shared__ double by_group[THREADS * STEP];
    const i64 fit = blockIdx.z, first = blockIdx.x * (i64)(across * STEP);
    if (masked(active, fit)) return;
    const int group = threadIdx.x / across, own = threadIdx.x % across * STEP;
    matrix += fit * matrix_stride + first + own;
    vector += fit * vector_stride;
    double sums[STEP] = {};
    const auto add = [&](i64 row) {
        const Run run = *(const Run*)(matrix + row * columns);
        #pragma unroll
        for (int e = 0; e < STEP; ++e) sums[e] += run.at[e] * vector[row];
    };
    const i64 start = first + own < columns ? blockIdx.y * groups + group : rows, step = gridDim.y * groups;
    if (sizes) {
        for (i64 row = start; row < rows; row += step)
            if (row % height < sizes[row / height]) add(row);
    } else {
        i64 row = start;
        for (; row + (TOGETHER - 1) * step < rows; row += TOGETHER * step) {
            Run runs[TOGETHER];
            double factors[TOGETHER];
            #pragma unroll
            for (int i = 0; i < TOGETHER; ++i)
                runs[i] = *(const Run*)(matrix + (row + i * step) * columns), factors[i] = vector[row + i * step];
            #pragma unroll
            for (int i = 0; i < TOGETHER * STEP; ++i) sums[i % STEP] += runs[i / STEP].at[i % STEP] * factors[i / STEP];
        }
        for (; row < rows; row += step) add(row);
    }
    #pragma unroll
    for (int e = 0; e < STEP; ++e) by_group[threadIdx.x * STEP + e] = sums[e];
    __syncthreads();
    if (threadIdx.x >= across * STEP || first + threadIdx.x >= columns) return;
    double sum = 0;
    for (int other = 0; other < groups; ++other) sum += by_group[other * across * STEP + threadIdx.x];
    results[(fit * gridDim.y + blockIdx.y) * columns + first + threadIdx.x] = sum;
}

KERNEL __launch_bounds__(THREADS) odd_row_products(MATVEC) { by_rows<1>(GIVEN); }
KERNEL __launch_bounds__(THREADS) even_row_products(MATVEC) { by_rows<2>(GIVEN); }
KERNEL __launch_bounds__(THREADS, 4) odd_column_sums(MATVEC, const i64* sizes, i64 height) {
    by_columns<1>(GIVEN, sizes, height);
}
KERNEL __launch_bounds__(THREADS, 4) even_column_sums(MATVEC, const i64* sizes, i64 height) {
    by_columns<2>(GIVEN, sizes, height);
}
