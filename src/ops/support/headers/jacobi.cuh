// The eigenvalues and eigenvectors of a small symmetric matrix, by a whole block.
#pragma once
#include "prelude.cuh"

// Jacobi's method, in rounds of rotations that share no index. It leaves the eigenvalues on the diagonal of `matrix`,
// in no order, and the eigenvectors in the columns of `vectors`. `turns` is scratch for `size` + 1 doubles.
inline void diagonalise(double* matrix, double* vectors, double* turns, int size) {
    constexpr int MAX_SWEEPS = 30;
    // As in a round-robin tournament, the last index stays and the others circle. With an odd size that one is a bye.
    const int pairs = (size + 1) / 2, last = 2 * pairs - 1;
    for (int i = threadIdx.x; i < size * size; i += blockDim.x) vectors[i] = i % (size + 1) == 0;
    __syncthreads();
    for (int round = 0, quiet = 0, count = 0; quiet < last && count < MAX_SWEEPS * last; ++count) {
        const auto one = [&](int pair) { return round + pair - (round + pair >= last ? last : 0); };
        const auto other = [&](int pair) { return pair ? round - pair + (round < pair ? last : 0) : last; };
        bool turned = false;
        for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
            const int i = one(pair), j = other(pair);
            double cosine = 1, sine = 0;
            if (j < size) {
                const double a = matrix[i * size + i], b = matrix[j * size + j], across = matrix[i * size + j];
                if (across * across > 0x1p-106 * fabs(a * b) && fabs(across) > 1e-150) {
                    const double gap = 0.5 * (b - a), side = gap + copysign(sqrt(gap * gap + across * across), gap);
                    const double unit = rsqrt(side * side + across * across);
                    cosine = fabs(side) * unit, sine = across * copysign(unit, side), turned = true;
                }
            }
            turns[2 * pair] = cosine, turns[2 * pair + 1] = sine;
        }
        quiet = __syncthreads_or(turned) ? 0 : quiet + 1;
        for (int item = threadIdx.x; quiet == 0 && item < (pairs + size) * pairs; item += blockDim.x) {
            const int down = item / pairs, across = item - down * pairs, left = one(across), right = other(across);
            // A row of a matrix, times this pair's rotation.
            const auto turn = [&](const double* row) {
                const double x = row[left], y = right < size ? row[right] : 0;
                const double cosine = turns[2 * across], sine = turns[2 * across + 1];
                return double2{cosine * x - sine * y, sine * x + cosine * y};
            };
            const auto put = [&](double* row, double x, double y) {
                row[left] = x;
                if (right < size) row[right] = y;
            };
            if (down >= pairs) {
                const double2 line = turn(vectors + (down - pairs) * size);
                put(vectors + (down - pairs) * size, line.x, line.y);
                continue;
            }
            const bool has_bottom = other(down) < size;
            const double2 top = turn(matrix + one(down) * size);
            const double2 bottom = has_bottom ? turn(matrix + other(down) * size) : double2{};
            const double cosine = turns[2 * down], sine = turns[2 * down + 1];
            const bool is_cleared = down == across && sine != 0;
            put(matrix + one(down) * size, cosine * top.x - sine * bottom.x,
                is_cleared ? 0 : cosine * top.y - sine * bottom.y);
            if (has_bottom)
                put(matrix + other(down) * size, is_cleared ? 0 : sine * top.x + cosine * bottom.x,
                    sine * top.y + cosine * bottom.y);
        }
        if (quiet == 0) __syncthreads();
        round = round + 1 == last ? 0 : round + 1;
    }
}
