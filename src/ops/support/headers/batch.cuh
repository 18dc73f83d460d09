// Cholesky factors of many small matrices. D is their size if a row fits in registers, and otherwise 0.
// A pivot that fails becomes NaN, which spreads to all later ones.
#pragma once
#include "staging.cuh"

// A warp's share of the matrices, in shared memory, with one lane for each row.
struct WarpBlocks {
    static constexpr int SIZE = D ? D : 1;
    static constexpr int LANES = SIZE > 16  ? 32
                                 : SIZE > 8 ? 16
                                 : SIZE > 4 ? 8
                                 : SIZE > 2 ? 4
                                            : SIZE,
                         COUNT = 32 / LANES;
    // Rows start on 16 bytes, and an odd number of those apart, so that they start in different banks.
    static constexpr int STRIDE = (SIZE + 1) / 2 % 2 ? (SIZE + 1) / 2 * 2 : (SIZE + 1) / 2 * 2 + 2;
    static constexpr int STEP = SIZE % 2 ? 1 : 2;

    __align__(16) double rows[COUNT * SIZE][STRIDE];

    // Calls `visit` with each run of STEP elements, its offset in memory, its row and its column.
    template <class Visit> void each_run(i64 blocks, Visit visit) {
        const int count = min(blocks, (i64)COUNT) * SIZE * SIZE;
        #pragma unroll
        for (int start = 0; start < COUNT * SIZE * SIZE; start += 32 * STEP) {
            const int i = start + threadIdx.x % 32 * STEP;
            if (i < count) visit(&rows[i / SIZE][i % SIZE], i, i / SIZE % SIZE, i % SIZE);
        }
    }

    // Of this lane's matrix, one bit for each row.
    static u32 votes(bool vote) {
        return __ballot_sync(WARP, vote) >> (threadIdx.x % 32 / LANES * LANES) & WARP >> (32 - LANES);
    }

    auto square() { return rows + threadIdx.x % 32 / LANES * SIZE; }

    void fetch(const double* matrices, i64 count) {
        each_run(count, [&](double* to, int offset, int, int) { copy_async<STEP>(to, matrices + offset); });
    }

    // Writes out the matrices that are `wanted`, by their place in the warp.
    template <class Wanted> void store(double* matrices, i64 count, Wanted wanted) {
        __syncwarp();
        each_run(count, [&](double* from, int offset, int, int) {
            if (!wanted(offset / (SIZE * SIZE))) return;
            if constexpr (STEP == 2) *(double2*)(matrices + offset) = *(double2*)from;
            else matrices[offset] = *from;
        });
        __syncwarp();
    }

    // Factors the first `used` rows in place, and makes the others those of the identity. This lane's row has
    // the given `diagonal` entry, and its element of `right` becomes that of L⁻¹ right. Returns its squared pivot.
    double factor(int used, double diagonal, double least_pivot, double& right) {
        const int i = threadIdx.x % LANES;
        const auto square = this->square();
        // The row stays in registers, and each entry is published once it is final.
        double row[SIZE], pivot = diagonal, own_pivot = 1;
        #pragma unroll
        for (int j = 0; j < SIZE; ++j) row[j] = i < used && j < i ? square[i][j] : 0;
        #pragma unroll
        for (int j = 0; j < SIZE; ++j) {
            if (i == j) own_pivot = pivot = pivot > least_pivot * fabs(diagonal) ? pivot : NOT_A_NUMBER;
            const double inverse = rsqrt(__shfl_sync(WARP, pivot, j, LANES));
            #pragma unroll
            for (int k = 0; k < j; ++k) row[j] -= row[k] * square[j][k];
            row[j] = i < j ? 0 : (i == j ? pivot : row[j]) * inverse;
            if (i < SIZE) square[i][j] = row[j];
            pivot -= row[j] * row[j];
            const double known = __shfl_sync(WARP, right, j, LANES) * inverse;
            if (i >= j) right = i == j ? known : right - row[j] * known;
            __syncwarp();
        }
        return own_pivot;
    }
};

// One matrix for a whole block of threads, with a thread for each row. It is held as Lᵀ, so that adjacent
// threads read adjacent entries: in shared memory if there is room, and else where the factor is to go.
struct Transposed {
    double* upper;
    i64 stride, size;

    double& operator()(i64 i, i64 j) const { return upper[j * stride + i]; }

    // Calls `visit` with each row and column, with adjacent threads along a row.
    template <class Visit> void each(Visit visit) const {
        for (i64 i = threadIdx.x / 32; i < size; i += blockDim.x / 32)
            #pragma unroll 2
            for (i64 j = threadIdx.x % 32; j < size; j += 32) visit(i, j);
    }

    // Factors the first `used` rows, and takes any `right` along as one more. Returns the pivot that failed, or 0.
    int factor(int used, double least_pivot, double* right) const {
        int failed = 0;
        for (int j = 0; j < used; ++j) {
            const double* own = upper + j;
            const double diagonal = (*this)(j, j);
            const auto entry = [&](int i) -> double& { return i < used ? (*this)(i, j) : right[j]; };
            const int end = used + (right != nullptr);
            __syncthreads();
            for (int i = j + threadIdx.x; i < end; i += blockDim.x) {
                const double* row = i < used ? upper + i : right;
                const i64 step = i < used ? stride : 1;
                double sum = 0;
                #pragma unroll 4
                for (int k = 0; k < j; ++k) sum += row[k * step] * own[k * stride];
                entry(i) -= sum;
            }
            __syncthreads();
            const double pivot = (*this)(j, j) > least_pivot * fabs(diagonal) ? (*this)(j, j) : NOT_A_NUMBER;
            if (isnan(pivot) && !failed) failed = j + 1;
            const double inverse = rsqrt(pivot);
            __syncthreads();
            for (int i = j + threadIdx.x; i < end; i += blockDim.x) entry(i) *= inverse;
        }
        __syncthreads();
        return failed;
    }

    // This thread's share of the log determinant.
    double logs() const {
        double sum = 0;
        for (i64 i = threadIdx.x; i < size; i += blockDim.x) sum += 2 * log((*this)(i, i));
        return sum;
    }

    void store(double* factor) const {
        __syncthreads();
        each([&](i64 i, i64 j) {
            if (j > i) {
                if (factor != upper) factor[i * size + j] = 0;
                return;
            }
            const double entry = (*this)(i, j);
            if (factor == upper) (*this)(i, j) = 0;
            factor[i * size + j] = entry;
        });
        __syncthreads();
    }
};
