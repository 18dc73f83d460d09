// Adds partial sums, 32 elements to a block.
#include "prelude.cuh"

// First the packed triangle, and then the vector, whose last element is the `scalar` if there is one.
KERNEL finish_gram(const double* grams, const double* vectors, const u8* active, double* scalar, double* vector,
                   double* gram, i64 q, i64 gram_parts, i64 vector_parts) {
    const i64 fit = blockIdx.z, triangle = q * (q + 1) / 2, gram_blocks = (triangle + 31) / 32;
    if (masked(active, fit)) return;
    const bool of_gram = blockIdx.x < gram_blocks;
    const i64 i = 32 * (blockIdx.x - (of_gram ? 0 : gram_blocks)) + threadIdx.x % 32;
    const i64 size = of_gram ? triangle : q + (scalar != nullptr), parts = of_gram ? gram_parts : vector_parts;
    const double sum = sum_parts((of_gram ? grams : vectors) + fit * parts * size + i, i < size ? parts : 0, size);
    if (threadIdx.x >= 32 || i >= size) return;
    if (of_gram) {
        const i64 row = (sqrt(8.0 * i + 1) - 1) / 2, column = i - row * (row + 1) / 2;
        gram[(fit * q + row) * q + column] = gram[(fit * q + column) * q + row] = sum;
    } else {
        (i < q ? vector[fit * q + i] : scalar[fit]) = sum;
    }
}

KERNEL finish_vector(const double* vectors, const u8* active, double* vector, i64 parts, i64 size) {
    add_vectors(vectors, active, vector, parts, size);
}
