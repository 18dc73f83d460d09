// A block for each penalty (blockIdx.x). That of a group's first does the whole group.
#include "prelude.cuh"

#define EACH(i, count) for (i64 i = threadIdx.x; i < (count); i += THREADS)
#define EACH_BY_WARP(i, from, to) for (i64 i = (from) + threadIdx.x / 32; i < (to); i += THREADS / 32)
#define EACH_BY_LANE(i, count) for (i64 i = threadIdx.x % 32; i < (count); i += 32)

struct Penalty {
    i64 first, rows, group, group_rows, rank;

    bool fits(i64 r, i64 p) const {
        const bool is_inside = 0 <= group && group <= first && first <= r && 0 <= rows && rows <= r;
        return is_inside && 0 <= rank && rank <= min(group_rows, p) && group_rows <= r - group &&
               first + rows <= group + group_rows;
    }
};

// Makes the columns of `q`, which lie one after another, orthonormal, and returns the logarithm of |QᵀQ| before that.
//
// It is Gram-Schmidt with the longest column first, and each column cleared of the earlier ones twice. A small λ then
// keeps its digits beside a large one.
inline double orthonormalise(double* q, double* scratch, i64 height, i64 width) {
    const auto dot = [&](i64 a, i64 b) {
        double sum = 0;
        EACH_BY_LANE(i, height) sum += q[a * height + i] * q[b * height + i];
        return lane_sum(sum);
    };
    double log_det = 0;
    for (i64 j = 0; j < width; ++j) {
        double* const own = q + j * height;
        EACH_BY_WARP(l, j, width) scratch[l] = dot(l, l);
        __syncthreads();
        i64 longest = j;
        for (i64 l = j + 1; l < width; ++l) longest = scratch[l] > scratch[longest] ? l : longest;
        EACH(i, height) {
            const double entry = q[longest * height + i];
            q[longest * height + i] = own[i], own[i] = entry;
        }
        __syncthreads();
        EACH_BY_WARP(l, 0, j) scratch[l] = dot(l, j);
        __syncthreads();
        double square = 0;
        EACH(i, height) {
            double entry = own[i];
            for (i64 l = 0; l < j; ++l) entry -= scratch[l] * q[l * height + i];
            own[i] = entry, square += entry * entry;
        }
        square = block_sum(square), log_det += log(square);
        EACH(i, height) own[i] /= sqrt(square);
        __syncthreads();
        EACH_BY_WARP(l, j + 1, width) {
            const double along = dot(l, j);
            EACH_BY_LANE(i, height) q[l * height + i] -= along * own[i];
        }
        __syncthreads();
    }
    return log_det;
}

KERNEL __launch_bounds__(THREADS)
    log_dets(const double* roots, const Penalty* penalties, const i64* columns, const double* eigenvalues,
             const double* rho, const u8* active, double* log_det, double* gradient, double* hessian, double* workspace,
             i64 r, i64 p, i64 m) {
    const i64 fit = blockIdx.z, j = blockIdx.x;
    if (masked(active, fit)) return;
    rho += fit * m, log_det += fit * m, gradient += fit * m, hessian += fit * m * m;
    const Penalty own = penalties[j];
    const auto is_member = [&](i64 l) {
        return penalties[l].group == own.group && penalties[l].group_rows == own.group_rows && penalties[l].fits(r, p);
    };
    bool is_stray = !own.fits(r, p);
    EACH(l, is_stray ? 0 : own.rank) is_stray |= (u64)columns[own.group + l] >= p;
    is_stray = __syncthreads_or(is_stray);
    const bool is_lone = own.rows == own.group_rows;
    EACH(l, m) if (is_stray || is_lone || !is_member(l)) hessian[j * m + l] = 0;
    if (is_stray || own.first != own.group) {
        if (threadIdx.x == 0) log_det[j] = is_stray ? NOT_A_NUMBER : 0;
        return;
    }
    const auto entry = [&](i64 i, i64 l) { return roots[(own.group + i) * p + columns[own.group + l]]; };
    if (is_lone) {
        double sum = 0;
        EACH(i, own.rank) sum += 2 * log(fabs(entry(i, i)));
        sum = block_sum(sum);
        if (threadIdx.x == 0) gradient[j] = own.rank, log_det[j] = sum + own.rank * rho[j];
        return;
    }

    const i64 height = own.group_rows;
    double* const q = workspace + (fit * r + own.group) * (p + 1);
    if (eigenvalues && eigenvalues[own.group] != 0) {
        // Calls `visit` with each direction of a member, and its eigenvalue there times λ.
        const auto each_part = [&](i64 a, auto visit) {
            EACH(i, penalties[a].rows) {
                const i64 row = penalties[a].first + i;
                if ((u64)columns[row] < own.rank) visit(columns[row], exp(rho[a]) * eigenvalues[row]);
                else is_stray = true;
            }
            __syncthreads();
        };
        double *const totals = q, *const shares = q + own.rank, sum = 0;
        EACH(i, own.rank) totals[i] = shares[i] = 0;
        __syncthreads();
        for (i64 a = 0; a < m; ++a)
            if (is_member(a)) each_part(a, [&](i64 i, double part) { totals[i] += part; });
        EACH(i, own.rank) sum += log(totals[i]);
        sum = block_sum(is_stray ? NOT_A_NUMBER : sum);
        if (threadIdx.x == 0) log_det[j] = sum;
        for (i64 a = 0; a < m; ++a) {
            if (!is_member(a)) continue;
            double trace = 0;
            each_part(a, [&](i64 i, double part) { trace += shares[i] = part / totals[i]; });
            trace = block_sum(trace);
            for (i64 b = 0; b <= a; ++b) {
                if (!is_member(b)) continue;
                double product = 0;
                each_part(b, [&](i64 i, double part) { product += shares[i] * (part / totals[i]); });
                product = block_sum(product);
                if (threadIdx.x == 0) hessian[a * m + b] = hessian[b * m + a] = (a == b) * trace - product;
            }
            if (threadIdx.x == 0) gradient[a] = trace;
            each_part(a, [&](i64 i, double) { shares[i] = 0; });
        }
        return;
    }
    for (i64 a = 0; a < m; ++a) {
        if (!is_member(a)) continue;
        const i64 first = penalties[a].first - own.group, rows = penalties[a].rows;
        const double factor = exp(0.5 * rho[a]);
        EACH(i, rows * own.rank) q[i / rows * height + first + i % rows] = factor * entry(first + i % rows, i / rows);
    }
    __syncthreads();
    const double total = orthonormalise(q, q + height * own.rank, height, own.rank);
    if (threadIdx.x == 0) log_det[j] = total;

    // The derivatives are sums over the blocks of the projection QQᵀ.
    for (i64 a = 0; a < m; ++a)
        for (i64 b = 0; b <= a && is_member(a); ++b) {
            if (!is_member(b)) continue;
            const Penalty down = penalties[a], across = penalties[b];
            double trace = 0, squares = 0;
            EACH(item, down.rows * across.rows) {
                const i64 i = down.first - own.group + item / across.rows;
                const i64 l = across.first - own.group + item % across.rows;
                double share = 0;
                #pragma unroll 4
                for (i64 column = 0; column < own.rank; ++column)
                    share += q[column * height + i] * q[column * height + l];
                trace += i == l ? share : 0, squares += share * share;
            }
            trace = block_sum(trace), squares = block_sum(squares);
            if (threadIdx.x > 0) continue;
            hessian[a * m + b] = hessian[b * m + a] = trace - squares;
            if (a == b) gradient[a] = trace;
        }
}
