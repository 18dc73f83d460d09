// Left-looking Cholesky, one launch for each 32 columns. A pivot that fails becomes NaN, which spreads
// to all later ones, so the last kernel can find the first.
#include "prelude.cuh"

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

    double largest = 0;
    if (uniform) {
        for (i64 i = threadIdx.x; i < p; i += THREADS) largest = fmax(largest, fabs(matrix[i * p + i]));
        largest = block_max(largest);
    }

    double in_square[4], in_own[4];
    #pragma unroll
    for (int i = 0, row = warp; i < 4; ++i, row += 8) {
        in_square[i] = lower(matrix, first + row, first + lane);
        in_own[i] = lower(matrix, top + row, first + lane);
        if (row == lane) {
            const double unit = in_square[i] == 0 ? 1 : fabs(in_square[i]);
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

KERNEL judge_factor(const double* matrix, double* factor, const u8* active, double* log_det, Status* status, i64 p) {
    const i64 fit = blockIdx.z;
    if (masked(active, fit)) return;
    matrix += fit * p * p;
    factor += fit * p * p;
    double logs = 0, sound = 0, strays = 0;
    for (i64 i = threadIdx.x; i < p; i += THREADS) {
        logs += 2 * log(factor[i * p + i]);
        sound += factor[i * p + i] > 0;
    }
    logs = block_sum(logs);
    sound = block_sum(sound);
    Status verdict = {};
    if (sound < p) {
        for (i64 i = threadIdx.x; i < p * p; i += THREADS) {
            strays += i % p <= i / p && !isfinite(matrix[i]);
            factor[i] = NOT_A_NUMBER;
        }
        verdict = block_sum(strays) > 0 ? Status{Status::NOT_FINITE, 0, fit, 0}
                                        : Status{Status::NOT_POSITIVE_DEFINITE, (u32)sound + 1, fit, 1};
    }
    if (threadIdx.x == 0) log_det[fit] = logs, status[fit] = verdict;
}
