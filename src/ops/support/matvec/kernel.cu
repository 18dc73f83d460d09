// Products of a matrix in C order with a vector, at the speed of memory. ACROSS adjacent threads share a
// row, and each reads STEP adjacent columns at once.
#include "prelude.cuh"

struct __align__(8 * STEP) Run {
    double at[STEP];
};

// The rows that a thread reads together, to keep enough loads in flight.
constexpr int TOGETHER = 4, GROUPS = THREADS / ACROSS;

KERNEL __launch_bounds__(THREADS)
    row_products(const double* __restrict__ matrix, const double* __restrict__ vector, const u8* active,
                 double* products, i64 rows, i64 columns, i64 matrix_stride, i64 vector_stride) {
    const i64 fit = blockIdx.z, first = blockIdx.x * (i64)(TOGETHER * GROUPS) + threadIdx.x / ACROSS;
    if (masked(active, fit)) return;
    const Run *lines[TOGETHER], *factors = (const Run*)(vector + fit * vector_stride);
    #pragma unroll
    for (int i = 0; i < TOGETHER; ++i)
        lines[i] = (const Run*)(matrix + fit * matrix_stride + min(first + i * GROUPS, rows - 1) * columns);
    double sums[TOGETHER] = {};
    #pragma unroll 2
    for (i64 j = threadIdx.x % ACROSS; j < columns / STEP; j += ACROSS) {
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
        const double sum = lane_sum<ACROSS>(sums[i]);
        if (threadIdx.x % ACROSS == 0 && first + i * GROUPS < rows) products[fit * rows + first + i * GROUPS] = sum;
    }
}

// A block sums ACROSS runs of columns (blockIdx.x) over one share of the rows (blockIdx.y). With `sizes`,
// only so many of each `height` rows count, and the others may hold anything.
KERNEL __launch_bounds__(THREADS, 4) column_sums(const double* __restrict__ matrix, const double* __restrict__ vector,
                                                 const u8* active, double* partials, i64 rows, i64 columns,
                                                 i64 matrix_stride, i64 vector_stride, const i64* sizes, i64 height) {
    __shared__ double by_group[GROUPS][ACROSS * STEP];
    const i64 fit = blockIdx.z, first = blockIdx.x * (i64)(ACROSS * STEP);
    if (masked(active, fit)) return;
    const int group = threadIdx.x / ACROSS, own = threadIdx.x % ACROSS * STEP;
    matrix += fit * matrix_stride + first + own;
    vector += fit * vector_stride;
    double sums[STEP] = {};
    const auto add = [&](i64 row) {
        const Run run = *(const Run*)(matrix + row * columns);
        #pragma unroll
        for (int e = 0; e < STEP; ++e) sums[e] += run.at[e] * vector[row];
    };
    const i64 start = first + own < columns ? blockIdx.y * GROUPS + group : rows, step = gridDim.y * GROUPS;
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
    for (int e = 0; e < STEP; ++e) by_group[group][own + e] = sums[e];
    __syncthreads();
    if (threadIdx.x >= ACROSS * STEP || first + threadIdx.x >= columns) return;
    double sum = 0;
    for (int other = 0; other < GROUPS; ++other) sum += by_group[other][threadIdx.x];
    partials[(fit * gridDim.y + blockIdx.y) * columns + first + threadIdx.x] = sum;
}
