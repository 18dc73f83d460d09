// A block for each coefficient, of which a smooth's first does all its work. `linalg/components.rs` is its twin.
#include "jacobi.cuh"

// Whether a smooth starts at this column, or else whether one that starts earlier has it. Each thread finds the same.
inline int width_at(const i64* widths, i64 column, i64 p, bool& is_taken) {
    i64 taken = 0;
    const auto width = [&](i64 j) {
        return j >= taken && widths[j] > 0 && widths[j] <= min((i64)MAX_WIDTH, p - j) ? widths[j] : 0;
    };
    for (i64 j = 0; j < column; j += max(taken - j, 1ll)) taken = max(taken, j + width(j));
    is_taken = column < taken;
    return width(column);
}

// Writes an R with RRᵀ = gram, by Cholesky's method with pivots. `left` is scratch for `size` doubles.
inline void pivoted_root(const double* gram, double* root, double* left, int size) {
    const int own = threadIdx.x;
    for (int i = own; i < size * size; i += THREADS) root[i] = 0;
    const double whole = own < size ? gram[own * size + own] : 0;
    double rest = whole;
    for (int step = 0; step < size; ++step) {
        if (own < size) left[own] = whole > 0 ? rest / whole : 0;
        __syncthreads();
        int pivot = 0;
        for (int j = 1; j < size; ++j) pivot = left[j] > left[pivot] ? j : pivot;
        const double share = left[pivot];
        __syncthreads();
        if (share <= size * 0x1p-52) break;
        if (own >= size) continue;
        double entry = gram[own * size + pivot];
        for (int k = 0; k < step; ++k) entry -= root[own * size + k] * root[pivot * size + k];
        root[own * size + step] = entry *= rsqrt(share * gram[pivot * size + pivot]);
        rest = own == pivot ? 0 : rest - entry * entry;
    }
    __syncthreads();
}

KERNEL components(const i64* widths, const double* gram, const double* covariance, const double* beta, const u8* active,
                  double* variances, double* lengths, i64 p) {
    __shared__ double square[MAX_WIDTH * MAX_WIDTH], root[MAX_WIDTH * MAX_WIDTH], vectors[MAX_WIDTH * MAX_WIDTH];
    __shared__ double scratch[MAX_WIDTH + 1];
    const i64 fit = blockIdx.z, first = fit * p + blockIdx.x, corner = first * p + blockIdx.x;
    if (masked(active, fit)) return;
    bool is_taken;
    const int size = width_at(widths, blockIdx.x, p, is_taken), own = threadIdx.x;
    if (is_taken) return;
    if (own < max(size, 1)) variances[first + own] = lengths[first + own] = NOT_A_NUMBER;
    if (size == 0) return;

    // Sets each element of a matrix, and says whether all are finite.
    const auto fill = [&](double* matrix, auto element) {
        bool is_finite = true;
        for (int i = own; i < size * size; i += THREADS) is_finite &= isfinite(matrix[i] = element(i / size, i % size));
        return __syncthreads_and(is_finite);
    };
    const auto dot = [&](const double* a, int a_stride, const double* b, int b_stride) {
        double sum = 0;
        for (int k = 0; k < size; ++k) sum += a[k * a_stride] * b[k * b_stride];
        return sum;
    };
    if (!fill(square, [&](int i, int j) { return gram[corner + i * p + j]; })) return;
    pivoted_root(square, root, scratch, size);
    fill(square, [&](int i, int j) { return covariance[corner + i * p + j]; });
    fill(vectors, [&](int i, int j) { return dot(square + i * size, 1, root + j, size); });
    if (!fill(square, [&](int i, int j) { return dot(root + max(i, j), size, vectors + min(i, j), size); })) return;
    diagonalise(square, vectors, scratch, size);

    __syncthreads();
    if (own < size) scratch[own] = dot(root + own, size, beta + first, 1);
    __syncthreads();
    if (own >= size) return;
    const double variance = square[own * size + own];
    int place = 0;
    for (int j = 0; j < size; ++j)
        place += square[j * size + j] > variance || (square[j * size + j] == variance && j < own);
    variances[first + place] = variance;
    lengths[first + place] = fabs(dot(vectors + own, size, scratch, 1));
}
