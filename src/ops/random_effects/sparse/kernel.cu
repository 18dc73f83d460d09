// The twins of factor.rs, solve.rs and inverse.rs.
#include "pattern.cuh"

#define BEGIN                                                                                                          \
    const i64 fit = blockIdx.z, local = u - k;                                                                         \
    if (masked(active, fit) || is_refused(bad_column)) return

KERNEL copy_values(ARROW, const double* values, const double* ridge, const double* bump, double* factor, double* used) {
    const i64 fit = blockIdx.z, entry = thread_in_grid();
    if (masked(active, fit)) return;
    if (entry == 0) used[fit] = (ridge ? ridge[fit] : 0) + (bump ? bump[fit] : 0);
    if (entry < e) factor[fit * e + entry] = values[fit * e + entry];
}

// A warp for each block. Another warp may refuse the pattern meanwhile, so its lanes agree on whether to begin.
KERNEL eliminate(ARROW, const double* values, const double* ridges, double* factor, double* log_dets, Status* statuses,
                 double min_pivot) {
    const i64 fit = blockIdx.z, local = u - k, block = thread_in_grid() / 32;
    if (block >= b || masked(active, fit) || __any_sync(WARP, is_refused(bad_column))) return;
    const int lane = threadIdx.x % 32;
    const Lower lower{starts, rows};
    values += fit * e, factor += fit * e;
    double log_det = 0;
    Status status{};
    for (int column = blocks[block]; column < blocks[block + 1]; ++column) {
        const int first = starts[column], end = starts[column + 1];
        const double pivot = factor[first] + ridges[fit];
        const bool is_sound = pivot > min_pivot * fabs(values[first] + ridges[fit]);
        const double root = is_sound ? sqrt(pivot) : NOT_A_NUMBER;
        log_det += 2 * log(root);
        __syncwarp();
        double largest = 0;
        for (int entry = first + lane; entry < end; entry += 32) {
            largest = isfinite(values[entry]) ? fmax(largest, fabs(values[entry])) : INFINITE;
            factor[entry] = entry == first ? root : factor[entry] / root;
        }
        for (int step = 16; step > 0; step /= 2) largest = fmax(largest, __shfl_xor_sync(WARP, largest, step));
        if (!isfinite(largest)) status = {Status::NOT_FINITE, 0, block, 0};
        else if (!is_sound && status.code == Status::FINE)
            status = {Status::NOT_POSITIVE_DEFINITE, (u32)(column + 1 - blocks[block]), block,
                      largest > 0 ? largest : 1};
        __syncwarp();
        for (int inner = first + 1; inner < end && rows[inner] < local; ++inner)
            for (int entry = inner + lane; entry < end; entry += 32) {
                const int target = lower.between(rows[inner], rows[entry]);
                if (target < 0) refuse(bad_column, column);
                else factor[target] -= factor[entry] * factor[inner];
            }
        __syncwarp();
    }
    if (lane == 0) log_dets[fit * b + block] = log_det, statuses[fit * b + block] = status;
}

// The first block that is not finite counts, or else the first that is not definite.
KERNEL __launch_bounds__(1024)
    judge_blocks(ARROW, const double* log_dets, const Status* statuses, double* log_det, Status* status) {
    BEGIN;
    double sum = 0;
    i64 worst = 2 * b;
    for (i64 block = threadIdx.x; block < b; block += blockDim.x) {
        const Status::Code code = statuses[fit * b + block].code;
        sum += log_dets[fit * b + block];
        if (code != Status::FINE) worst = min(worst, code == Status::NOT_FINITE ? block : b + block);
    }
    sum = block_total(sum), worst = block_min(worst);
    if (threadIdx.x == 0) log_det[fit] = sum, status[fit] = worst < 2 * b ? statuses[fit * b + worst % b] : Status{};
}

KERNEL choose_ridge(ARROW, const double* factor, const double* ridge, const double* bump, double* used) {
    BEGIN;
    double largest = 0;
    for (i64 j = local + threadIdx.x; j < u; j += blockDim.x)
        largest = fmax(largest, fabs(factor[fit * e + starts[j]]));
    largest = block_max(largest);
    if (threadIdx.x == 0) used[fit] = (ridge ? ridge[fit] : 0) + (bump ? bump[fit] : 0) * (largest > 0 ? largest : 1);
}

// A block of threads for each row, which takes the columns that reach it in turn. It looks up many of those at a time.
KERNEL __launch_bounds__(THREADS)
    subtract_blocks(ARROW, const double* __restrict__ factor, const double* ridges, double* complement) {
    const i64 fit = blockIdx.z, local = u - k, row = blockIdx.x;
    if (masked(active, fit) || block_min(!is_refused(bad_column)) == 0) return;
    __shared__ int firsts[THREADS], lasts[THREADS];
    __shared__ double scales[THREADS];
    double* const line = complement + (fit * k + row) * k;
    factor += fit * e;
    for (i64 j = threadIdx.x; j < k; j += THREADS) line[j] = j == row ? ridges[fit] : 0;
    for (int next = border_starts[row]; next < border_starts[row + 1]; next += THREADS) {
        const int count = min(border_starts[row + 1] - next, THREADS);
        if (threadIdx.x < count) {
            const int *const pair = border_entries + 2ll * (next + threadIdx.x), last = pair[0], column = pair[1];
            const bool is_sound = rows[last] == local + row;
            if (!is_sound) refuse(bad_column, column);
            firsts[threadIdx.x] = is_sound ? lower_bound(rows, starts[column], last, local) : last + 1;
            lasts[threadIdx.x] = last, scales[threadIdx.x] = factor[last];
        }
        __syncthreads();
        for (int i = 0; i < count; ++i) {
            for (int entry = firsts[i] + threadIdx.x; entry <= lasts[i]; entry += THREADS)
                line[rows[entry] - local] -= scales[i] * factor[entry];
            __syncthreads();
        }
    }
}

KERNEL add_border(ARROW, const double* factor, double* complement) {
    BEGIN;
    const i64 column = blockIdx.x;
    for (int entry = starts[local + column] + threadIdx.x; entry < starts[local + column + 1]; entry += blockDim.x)
        complement[(fit * k + rows[entry] - local) * k + column] += factor[fit * e + entry];
}

// A thread for each system of each block.
KERNEL substitute_forward(ARROW, i64 m, const double* factor, const double* right, double* half) {
    BEGIN;
    if (thread_in_grid() >= b * m) return;
    const i64 block = thread_in_grid() / m, own = fit * u * m + thread_in_grid() % m;
    factor += fit * e, right += own, half += own;
    for (i64 column = blocks[block]; column < blocks[block + 1]; ++column) half[column * m] = right[column * m];
    for (i64 column = blocks[block]; column < blocks[block + 1]; ++column) {
        const double value = half[column * m] /= factor[starts[column]];
        for (int entry = starts[column] + 1; entry < starts[column + 1] && rows[entry] < local; ++entry)
            half[rows[entry] * m] -= factor[entry] * value;
    }
}

// A warp for each system of each row.
KERNEL reduce_border(ARROW, i64 m, const double* factor, const double* right, double* half, double* reduced) {
    BEGIN;
    const i64 place = thread_in_grid() / 32;
    if (place >= k * m) return;
    const i64 row = place / m, own = fit * u * m + place % m;
    double sum = 0;
    for (i64 i = border_starts[row] + threadIdx.x % 32; i < border_starts[row + 1]; i += 32)
        sum += factor[fit * e + border_entries[2 * i]] * half[own + border_entries[2 * i + 1] * m];
    sum = lane_sum(sum);
    const double value = right[own + (local + row) * m];
    if (threadIdx.x % 32 == 0) half[own + (local + row) * m] = value, reduced[fit * k * m + place] = value - sum;
}

KERNEL copy_border(ARROW, i64 m, const double*, const double* border, double* solution) {
    BEGIN;
    if (thread_in_grid() < k * m)
        solution[(fit * u + local) * m + thread_in_grid()] = border[fit * k * m + thread_in_grid()];
}

KERNEL substitute_back(ARROW, i64 m, const double* __restrict__ factor, const double* half, double* solution) {
    BEGIN;
    if (thread_in_grid() >= b * m) return;
    const i64 block = thread_in_grid() / m, own = fit * u * m + thread_in_grid() % m;
    factor += fit * e, half += own, solution += own;
    for (i64 column = blocks[block + 1] - 1; column >= blocks[block]; --column) {
        double value = half[column * m];
        #pragma unroll 4
        for (int entry = starts[column] + 1; entry < starts[column + 1]; ++entry)
            value -= factor[entry] * solution[rows[entry] * m];
        solution[column * m] = value / factor[starts[column]];
    }
}

// A block of threads for each block, with a thread for each entry of a column.
KERNEL __launch_bounds__(THREADS)
    invert_blocks(ARROW, const double* __restrict__ factor, const double* __restrict__ border, double* inverse) {
    BEGIN;
    const Lower lower{starts, rows};
    factor += fit * e, inverse += fit * e, border += fit * k * k;
    for (int column = blocks[blockIdx.x + 1] - 1; column >= blocks[blockIdx.x]; --column) {
        const int first = starts[column], end = starts[column + 1], outer = lower_bound(rows, first, end, local);
        const double root = factor[first];
        double form = 0;
        for (int entry = first + 1 + threadIdx.x; entry < end; entry += blockDim.x) {
            const int row = rows[entry], looked_up = row < local ? end : outer;
            double sum = 0;
            for (int other = first + 1; other < looked_up; ++other) {
                const int place = lower.between(row, rows[other]);
                sum += (place < 0 ? NOT_A_NUMBER : inverse[place]) * factor[other];
            }
            #pragma unroll 8
            for (int other = looked_up; other < end; ++other)
                sum += border[(rows[other] - local) * k + row - local] * factor[other];
            inverse[entry] = -sum / root;
            form -= sum / root * factor[entry];
        }
        form = block_total(form);
        if (threadIdx.x == 0) inverse[first] = (1 / root - form) / root;
        __syncthreads();
    }
}

// A warp for each column.
KERNEL finish_inverse(ARROW, const double* border, const double* left, const double* right, double* inverse, i64 m) {
    BEGIN;
    const i64 column = thread_in_grid() / 32;
    if (column >= u) return;
    for (int entry = starts[column] + threadIdx.x % 32; entry < starts[column + 1]; entry += 32) {
        const i64 row = rows[entry];
        double sum = 0;
        for (i64 j = 0; j < m; ++j) sum += left[(fit * u + row) * m + j] * right[(fit * u + column) * m + j];
        double& value = inverse[fit * e + entry];
        value = (column < local ? value : border[(fit * k + column - local) * k + row - local]) + sum;
    }
}
