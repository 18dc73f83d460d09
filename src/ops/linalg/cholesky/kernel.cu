// Left-looking Cholesky, one launch for each 32 columns. A pivot that fails becomes NaN, so that the
// last kernel can find the first.
#include "status.cuh"
#include "transpose.cuh"

// The largest diagonal entry if the ridge is `uniform`, and otherwise 0.
inline double common_unit(const double* matrix, i64 p, bool uniform) {
    if (!uniform) return 0;
    double largest = 0;
    for (i64 i = threadIdx.x; i < p; i += THREADS) largest = fmax(largest, fabs(matrix[i * p + i]));
    return block_max(largest);
}

// Each block makes 32 rows of the panel. All of them factor its top square for themselves, which
// costs less than waiting for one to do it.
KERNEL factor_panel(const double* matrix, const double* ridge, const u8* active, double* factor, i64 p, i64 first,
                    i64 uniform, double least_pivot) {
    __shared__ double square[32][33], own[32][33], least[32];
    const i64 fit = blockIdx.z, top = first + 32 * blockIdx.x;
    if (masked(active, fit)) return;
    matrix += fit * p * p;
    factor += fit * p * p;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const auto lower = [&](const double* of, i64 row, i64 column) {
        return row < p && column <= row ? of[row * p + column] : 0;
    };

    const double largest = common_unit(matrix, p, uniform);
    double in_square[4], in_own[4];
    #pragma unroll
    for (int i = 0, row = warp; i < 4; ++i, row += 8) {
        in_square[i] = lower(matrix, first + row, first + lane);
        in_own[i] = lower(matrix, top + row, first + lane);
        if (row == lane) {
            const double unit = unit_of(in_square[i]);
            least[row] = least_pivot * unit;
            if (ridge) in_square[i] += ridge[fit] * (largest > 0 ? largest : unit);
        }
    }
    for (i64 start = 0; start < first; start += 32) {
        #pragma unroll
        for (int row = warp; row < 32; row += 8) {
            square[row][lane] = lower(factor, first + row, start + lane);
            own[row][lane] = lower(factor, top + row, start + lane);
        }
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < 32; ++k)
            #pragma unroll
            for (int i = 0; i < 4; ++i) {
                in_square[i] -= square[warp + 8 * i][k] * square[lane][k];
                in_own[i] -= own[warp + 8 * i][k] * square[lane][k];
            }
        __syncthreads();
    }

    // Each column is published once it is final, and then taken from those to its right.
    const int width = min(32ll, p - first);
    double scale = 0;
    for (int k = 0; k < width; ++k) {
        if (lane == k)
            #pragma unroll
            for (int i = 0; i < 4; ++i) square[warp + 8 * i][k] = in_square[i], own[warp + 8 * i][k] = in_own[i];
        __syncthreads();
        const double inverse_root = square[k][k] > least[k] ? rsqrt(square[k][k]) : NOT_A_NUMBER;
        if (lane == k) scale = inverse_root;
        if (lane <= k) continue;
        const double share = square[lane][k] * inverse_root * inverse_root;
        #pragma unroll
        for (int i = 0; i < 4; ++i) {
            in_square[i] -= square[warp + 8 * i][k] * share;
            in_own[i] -= own[warp + 8 * i][k] * share;
        }
    }
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 row = top + warp + 8 * i, column = first + lane;
        if (row >= p || column > row) continue;
        factor[column * p + row] = 0;
        factor[row * p + column] = scale * (blockIdx.x == 0 ? in_square[i] : in_own[i]);
    }
}

// These two go round cuSOLVER, which is faster on the other triangle, and has no ridge and no least pivot.
// `upper` may be the factor itself, if cuSOLVER skips the masked fits.
KERNEL stage_matrix(const double* matrix, const double* ridge, const u8* active, double* upper, i64 p, i64 uniform,
                    i64 skips) {
    const i64 fit = tiles_matrix(p);
    if (skips && masked(active, fit)) return;
    matrix += fit * p * p, upper += fit * p * p;
    const double largest = common_unit(matrix, p, uniform);
    const auto read = [&](i64 i, i64 j) -> double {
        if (masked(active, fit) || j > i) return i == j;
        const double entry = matrix[i * p + j];
        return i == j && ridge ? entry + ridge[fit] * (largest > 0 ? largest : unit_of(entry)) : entry;
    };
    transpose_tile(p, read, [&](i64 i, i64 j, double entry) {
        if (j >= i) upper[i * p + j] = entry;
    });
}

KERNEL collect_factor(const double* matrix, const u8* active, double* factor, const double* upper, const int* failed,
                      i64 p, double least_pivot) {
    const i64 fit = tiles_matrix(p), start = fit * p * p;
    if (masked(active, fit)) return;
    const auto read = [&](i64 i, i64 j) {
        const double entry = j >= i ? upper[start + i * p + j] : 0;
        if (j > i) factor[start + i * p + j] = 0;
        const bool sound =
            i != j || (i + 1 != failed[fit] && entry * entry > least_pivot * unit_of(matrix[start + i * p + i]));
        return sound ? entry : NOT_A_NUMBER;
    };
    transpose_tile(p, read, [&](i64 i, i64 j, double entry) {
        if (j <= i) factor[start + i * p + j] = entry;
    });
}

KERNEL judge_factor(const double* matrix, double* factor, const u8* active, double* log_det, Status* status, i64 p) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    matrix += fit * p * p;
    factor += fit * p * p;
    double logs = 0, strays = 0;
    i64 sound = p;
    #pragma unroll 4
    for (i64 i = threadIdx.x; i < p; i += THREADS) {
        logs += 2 * log(factor[i * p + i]);
        if (!(factor[i * p + i] > 0 && factor[i * p + i] < INFINITE)) sound = min(sound, i);
    }
    logs = block_sum(logs), sound = block_min(sound);
    if (sound < p)
        for (i64 i = threadIdx.x; i < p * p; i += THREADS) {
            strays += i % p <= i / p && !isfinite(matrix[i]);
            factor[i] = NOT_A_NUMBER;
        }
    strays = block_sum(strays);
    if (threadIdx.x == 0) log_det[fit] = logs, status[fit] = verdict(fit, strays > 0, sound < p ? sound + 1 : 0);
}
