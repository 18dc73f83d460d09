// A batch of strided matrix products. Each c is in C order.
#include "mma.cuh"
#include "staging.cuh"

// Loads tile[i][k], with adjacent threads along whichever index is adjacent in memory.
inline void load(double (&tile)[32][33], const double* corner, i64 count, i64 terms, i64 by_index, i64 by_term) {
    #pragma unroll
    for (int slow = threadIdx.x / 32; slow < 32; slow += THREADS / 32) {
        const int fast = threadIdx.x % 32, i = by_term == 1 ? slow : fast, k = by_term == 1 ? fast : slow;
        tile[i][k] = i < count && k < terms ? corner[i * by_index + k * by_term] : 0;
    }
}

// A thread for each element.
KERNEL tiny_products(const double* a, const double* b, double* c, i64 batches, i64 rows, i64 columns, i64 terms,
                     i64 a_batch, i64 a_row, i64 a_term, i64 b_batch, i64 b_column, i64 b_term) {
    const i64 own = thread_in_grid(), batch = own / (rows * columns);
    if (batch >= batches) return;
    const u32 element = own - batch * rows * columns;
    a += batch * a_batch + element / (u32)columns * a_row;
    b += batch * b_batch + element % (u32)columns * b_column;
    double sum = 0;
    #pragma unroll 4
    for (int k = 0; k < terms; ++k) sum += a[k * a_term] * b[k * b_term];
    c[own] = sum;
}

// For products too few to fill the GPU, where the wait for memory is all. A block makes a 16 × 16 tile, and its warps
// share out the terms, so that nearly all of the loads are in flight at once.
KERNEL __launch_bounds__(THREADS)
    short_product(const double* a, const double* b, double* c, i64, i64 rows, i64 columns, i64 terms, i64 a_batch,
                  i64 a_row, i64 a_term, i64 b_batch, i64 b_column, i64 b_term) {
    constexpr int WARPS = THREADS / 32;
    __shared__ double by_warp[WARPS][16 * 16];
    const int top = 16 * blockIdx.x, left = 16 * blockIdx.y, warp = threadIdx.x / 32;
    const auto operand = [&](const double* matrix, int first, int count, int by_index, int by_term, int start) {
        return [=](int i, int k) {
            return first + i < count && start + k < terms ? matrix[(first + i) * by_index + (start + k) * by_term] : 0;
        };
    };
    Block<16, 16> block;
    for (int start = 8 * warp; start < terms; start += 4 * 8 * WARPS)
        #pragma unroll
        for (int i = 0; i < 4; ++i)
            block.add(operand(a + blockIdx.z * a_batch, top, rows, a_row, a_term, start + i * 8 * WARPS),
                      operand(b + blockIdx.z * b_batch, left, columns, b_column, b_term, start + i * 8 * WARPS));
    block.each([&](int i, int j, double sum) { by_warp[warp][16 * i + j] = sum; });
    __syncthreads();
    double sum = 0;
    #pragma unroll
    for (int other = 0; other < WARPS; ++other) sum += by_warp[other][threadIdx.x];
    const int row = top + threadIdx.x / 16, column = left + threadIdx.x % 16;
    if (row < rows && column < columns) c[(blockIdx.z * rows + row) * columns + column] = sum;
}

// For a batch of matrices of up to a few hundred columns. A block makes a 64 × 64 tile, and a warp a quarter of it.
KERNEL __launch_bounds__(128)
    medium_product(const double* a, const double* b, double* c, i64, i64 rows, i64 columns, i64 terms, i64 a_batch,
                   i64 a_row, i64 a_term, i64 b_batch, i64 b_column, i64 b_term) {
    constexpr int SIDE = 64, TERMS = 16, PITCH = TERMS + 4;
    __shared__ double tiles[2][2][SIDE * PITCH];
    const int top = SIDE * blockIdx.x, left = SIDE * blockIdx.y, down = threadIdx.x / 64 * 32,
              across = threadIdx.x & 32;
    const auto copy = [&](double* tile, const double* matrix, int first, int count, int by_index, int by_term,
                          int start) {
        #pragma unroll
        for (int e = threadIdx.x; e < SIDE * TERMS; e += 128) {
            // A sector of memory is four elements, along whichever index is adjacent there.
            const int i = by_term == 1 ? e / TERMS : e / 16 % 16 * 4 + e % 4;
            const int k = by_term == 1 ? e % TERMS : e / 256 * 4 + e / 4 % 4;
            if (first + i < count && start + k < terms)
                copy_async<1>(tile + i * PITCH + k, matrix + (first + i) * by_index + (start + k) * by_term);
            else tile[i * PITCH + k] = 0;
        }
    };
    Block<32, 32> block;
    for (int start = -TERMS, slot = 0; start < terms; start += TERMS, slot = 1 - slot) {
        await_copies<0>();
        if (start + TERMS < terms) {
            copy(tiles[1 - slot][0], a + blockIdx.z * a_batch, top, rows, a_row, a_term, start + TERMS);
            copy(tiles[1 - slot][1], b + blockIdx.z * b_batch, left, columns, b_column, b_term, start + TERMS);
        }
        commit_copies();
        #pragma unroll
        for (int k = 0; k < TERMS && start >= 0; k += 8)
            block.add(strided<PITCH, 1>(tiles[slot][0] + down * PITCH + k),
                      strided<PITCH, 1>(tiles[slot][1] + across * PITCH + k));
    }
    block.each([&](int i, int j, double sum) {
        if (top + down + i < rows && left + across + j < columns)
            c[(blockIdx.z * rows + top + down + i) * columns + left + across + j] = sum;
    });
}

// A block makes a 32 × 32 tile, and a thread four of its elements.
KERNEL product(const double* a, const double* b, double* c, i64, i64 rows, i64 columns, i64 terms, i64 a_batch,
               i64 a_row, i64 a_term, i64 b_batch, i64 b_column, i64 b_term) {
    __shared__ double left[32][33], right[32][33];
    const i64 across = (columns + 31) / 32, down = (rows + 31) / 32, batch = blockIdx.x / across / down;
    const i64 top = blockIdx.x / across % down * 32, first = blockIdx.x % across * 32;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    a += batch * a_batch + top * a_row;
    b += batch * b_batch + first * b_column;
    double sums[4] = {};
    for (i64 start = 0; start < terms; start += 32) {
        load(left, a + start * a_term, rows - top, terms - start, a_row, a_term);
        load(right, b + start * b_term, columns - first, terms - start, b_column, b_term);
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < 32; ++k)
            #pragma unroll
            for (int i = 0; i < 4; ++i) sums[i] += left[warp + 8 * i][k] * right[lane][k];
        __syncthreads();
    }
    #pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 row = top + warp + 8 * i, column = first + lane;
        if (row < rows && column < columns) c[(batch * rows + row) * columns + column] = sums[i];
    }
}
