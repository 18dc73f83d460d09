// The whole pass with XᵀWX in single precision. Each tile is rounded as it is added to the score, and the tensor cores
// work from that copy while the next tile arrives.
#include "family.cuh"
#include "fed_sweep.cuh"
#include "patches.cuh"
#include "rules.cuh"
#include "triangle.cuh"

constexpr int PADDED = 16 * triangle::DOWN;

KERNEL __launch_bounds__(THREADS, TOGETHER)
    fused_pass(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const u8* active, double* grams, double* vectors, i64 n, Weighting weighting,
               RULES) {
    static_assert(TEAMS == 1);
    __shared__ float4 roots[tile::LINES];
    const i64 fit = blockIdx.z, part = fit * gridDim.x + blockIdx.x;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, offset, n};
    const Feed feed(x, n);
    uint4* lines = (uint4*)(room + Feed::END);
    double deviance = 0, *gram = grams + part * TRIANGLE, *vector = vectors + part * (Q + 1);
    ColumnSums score;
    float patches[triangle::MOST][2][2] = {};
    const auto move_out = [&](bool is_first) {
        move_patches(patches, [](int i) { return triangle::own_patch(i); }, gram, is_first ? nullptr : gram);
    };
    each_tile(
        feed, beta + fit * Q, [&](i64 row) { return response[row]; },
        [&](i64, Observation observation, double product) {
            const Terms terms = observation.terms(weighting, product);
            ((float*)roots)[own_slot()] = sqrtf(terms.weight);
            deviance += terms.deviance;
            return terms.score;
        },
        [&](int step, const double* tile, const double* row_scores) {
            score.add(tile, row_scores, [&](int line, int column, const double (&entries)[4]) {
                lines[line * PADDED + column] = rounded(entries, roots[line]);
            });
            feed.release(step);
            triangle::each_eight_slots([&](auto share, int slot) {
                const u32* words = (const u32*)lines + slot * PADDED + threadIdx.x % 32;
                #pragma unroll
                for (int i = 0; i < share.COUNT; ++i)
                    add_rounded<PADDED>(patches[i], words + 4 * share.patch(i).top, words + 4 * share.patch(i).left);
            });
            constexpr int STEPS = MAX_SINGLE_ROWS / ROWS;
            if ((step + 1) % STEPS == 0 || !feed.has(step + 1)) move_out(step < STEPS);
        });
    deviance = block_sum(deviance);
    if (blockIdx.y > 0) return;
    if (threadIdx.x == 0) vector[Q] = deviance;
    score.write(vector);
    check_tiles(THE_RULES, y, weights, n, ROWS, deviance);
}
