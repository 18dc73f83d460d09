// Factors a matrix of up to about 200 columns in one block's shared memory, for the least wait.
//
// It is right-looking, on tiles of the lower triangle. The first warp factors each diagonal tile in registers, as soon
// as that has been updated, while the others update the rest on the tensor cores.
#include "squares.cuh"
#include "status.cuh"

// A lane has a row. `scales` holds the least pivots, and is left with the reciprocals of the factor's diagonal.
inline void factor_square(Square square, double* scales) {
    const int own = threadIdx.x % SIDE;
    double row[SIDE], pivot = 1;
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) row[j] = square(own, j);
    #pragma unroll
    for (int k = 0; k < SIDE; ++k) {
        const double diagonal = __shfl_sync(WARP, row[k], k), share = row[k] * __drcp_rn(diagonal);
        if (own == k) pivot = diagonal;
        #pragma unroll
        for (int j = k + 1; j < SIDE; ++j) row[j] -= share * __shfl_sync(WARP, row[k], j);
    }
    const double scale = pivot > scales[own] ? rsqrt(pivot) : NOT_A_NUMBER;
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) row[j] *= __shfl_sync(WARP, scale, j);
    __syncwarp();
    if (threadIdx.x >= SIDE) return;
    scales[own] = scale;
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) square(own, j) = j <= own ? row[j] : 0;
}

// A thread has a row below the diagonal tile.
inline void solve_row(Square square, int own, Square diagonal, const double* scales) {
    double row[SIDE];
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) row[j] = square(own, j);
    #pragma unroll
    for (int k = 0; k < SIDE; ++k) {
        row[k] *= scales[k];
        #pragma unroll
        for (int j = k + 1; j < SIDE; ++j) row[j] -= row[k] * diagonal(j, k);
    }
    #pragma unroll
    for (int j = 0; j < SIDE; ++j) square(own, j) = row[j];
}

inline void update(int down, int across, int panel) {
    const Square own(down, across), left(down, panel), right(across, panel);
    Block<SIDE, SIDE> block;
    #pragma unroll
    for (int first = 0; first < SIDE; first += 8)
        block.add([&](int i, int k) { return left(i, first + k); }, [&](int j, int k) { return right(j, first + k); });
    block.each([&](int i, int j, double sum) { own(i, j) -= sum; });
}

KERNEL __launch_bounds__(ALL) factor_whole(const double* matrix, const double* ridge, const u8* active, double* factor,
                                           double* log_det, Status* status, i64 size, double least_pivot) {
    __shared__ double scales[THREADS];
    const i64 fit = blockIdx.x;
    if (masked(active, fit)) return;
    const int p = size, count = (p + SIDE - 1) / SIDE, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    matrix += fit * p * p, factor += fit * p * p;

    load_triangle(matrix, p);
    if (const int i = threadIdx.x; i < count * SIDE) {
        scales[i] = least_pivot * unit_of(entry(i, i));
        if (ridge && i < p) entry(i, i) += ridge[fit] * unit_of(entry(i, i));
    }
    __syncthreads();

    for (int panel = 0; panel < count; ++panel) {
        if (warp == 0) {
            if (panel > 0) update(panel, panel, panel - 1);
            __syncwarp();
            factor_square({panel, panel}, scales + panel * SIDE);
        } else if (panel > 0) {
            for (int index = warp; index < (count - panel) * (count - panel + 1) / 2; index += WARPS - 1) {
                int down, across;
                unpack(index, down, across);
                update(panel + down, panel + across, panel - 1);
            }
        }
        __syncthreads();
        if (const int down = panel + 1 + threadIdx.x / SIDE; down < count)
            solve_row({down, panel}, threadIdx.x % SIDE, {panel, panel}, scales + panel * SIDE);
        __syncthreads();
    }

    const double diagonal = threadIdx.x < p ? entry(threadIdx.x, threadIdx.x) : 1;
    const double logs = block_total(2 * log(diagonal));
    const int sound = block_min(diagonal > 0 && diagonal < INFINITE ? p : threadIdx.x);
    bool stray = false;
    for (int i = warp; i < p; i += WARPS)
        for (int j = lane; j < p; j += 32) {
            factor[i * p + j] = sound < p ? NOT_A_NUMBER : j <= i ? entry(i, j) : 0;
            if (sound < p && j <= i) stray |= !isfinite(matrix[i * p + j]);
        }
    stray = __syncthreads_or(stray);
    if (threadIdx.x == 0) log_det[fit] = logs, status[fit] = verdict(fit, stray, sound < p ? sound + 1 : 0);
}
