// Xᵀv for a design of narrow bands, without its zeros. Each thread keeps its own sums in shared memory, so that their
// order is fixed. Each of a fit's k predictors counts as a fit of its own.
#include "design.cuh"

// Several rows go together, since each waits for memory.
constexpr int TOGETHER = 4;

extern __shared__ __align__(16) double sums[];

// A block of threads has one of the design's blocks (blockIdx.y), or after those four of its dense columns.
KERNEL __launch_bounds__(THREADS, 4)
    sum_columns(DESIGN, const double* __restrict__ values, const u8* active, double* partials, i64 k) {
    const Design design = THE_DESIGN;
    if (masked(active, blockIdx.z / (u32)k)) return;
    const bool is_dense = blockIdx.y >= blocks;
    const Entry block = is_dense ? Entry{4 * (blockIdx.y - blocks)} : design.table()[blockIdx.y];
    const int width = is_dense ? min(4ll, dense - block.first) : block.width;
    double *const own = sums + threadIdx.x, *const cubics = sums + width * THREADS;
    for (int column = 0; column < width; ++column) own[column * THREADS] = 0;
    for (int i = threadIdx.x; block.pieces && i < 17 * block.count; i += THREADS)
        cubics[i] = design.part<double>(block.pieces)[i];
    __syncthreads();

    values += blockIdx.z * n;
    const i64 step = gridDim.x * (i64)THREADS;
    for (i64 first = thread_in_grid(); first < n; first += TOGETHER * step) {
        u32 index[TOGETHER];
        double t[TOGETHER], v[TOGETHER];
        #pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const i64 row = min(first + i * step, n - 1);
            index[i] = is_dense ? 0 : __ldg(design.part<u32>(block.index) + row);
            t[i] = block.pieces ? __ldg(design.part<double>(block.values) + row) : 0;
            v[i] = values[row];
        }
        #pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const i64 row = first + i * step;
            if (row >= n) break;
            if (block.pieces) {
                const Piece piece(cubics, 4, index[i]);
                double* const band = own + piece.first() * THREADS;
                double added[4];
                #pragma unroll
                for (int j = 0; j < 4; ++j) added[j] = band[j * THREADS] + v[i] * piece.at(j, t[i]);
                #pragma unroll
                for (int j = 0; j < 4; ++j) band[j * THREADS] = added[j];
            } else if (is_dense) {
                #pragma unroll
                for (int j = 0; j < 4; ++j)
                    if (j < width) own[j * THREADS] += v[i] * __ldg(x + row * dense + block.first + j);
            } else {
                own[index[i] * THREADS] += v[i];
            }
        }
    }

    __syncthreads();
    partials += (blockIdx.z * (i64)gridDim.x + blockIdx.x) * columns + block.first;
    for (int column = threadIdx.x / 32; column < width; column += THREADS / 32) {
        double sum = 0;
        for (int thread = threadIdx.x % 32; thread < THREADS; thread += 32) sum += sums[column * THREADS + thread];
        sum = lane_sum(sum);
        if (threadIdx.x % 32 == 0) partials[column] = sum;
    }
}

KERNEL finish_columns(const double* partials, const u8* active, double* vector, i64 parts, i64 q, i64 k) {
    if (!masked(active, blockIdx.z / (u32)k)) add_vectors(partials, nullptr, vector, parts, q);
}
