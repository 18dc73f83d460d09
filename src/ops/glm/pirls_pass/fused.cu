// The whole pass, reading X once: a sweep that adds each tile to the score and, on the tensor cores, to XᵀWX.
//
// The link and the products take turns. They share the float64 pipe, so side by side each step of the link would wait
// for a whole product.
#include "family.cuh"
#include "fed_sweep.cuh"
#include "patches.cuh"
#include "rules.cuh"
#include "triangle.cuh"

using triangle::SHARES;

class Sums {
    // A share also has the score of every SHARES'th eight columns. The last shares have fewest patches, so they go
    // first.
    static constexpr int SCORES = (triangle::ACROSS + SHARES - 1) / SHARES;
    static constexpr int scored(int share, int i) { return 8 * (SHARES * (i + 1) - 1 - share); }

    double patches[triangle::MOST][2][2] = {}, scores[SCORES] = {};

  public:
    __forceinline__ void add(const double* tile, const double* row_weights, const double* row_scores) {
        const int major = threadIdx.x % 32 / 4, minor = threadIdx.x % 4;
        // The two warps of a tensor core would keep in step, and so wait for their operands at the same times. Only
        // with the short tiles of several parts does it pay to hold one back.
        if (PARTS > 1 && threadIdx.x >= THREADS / 2)
            for (const u32 start = clock(); (u32)clock() - start < 200;) {
            }
        triangle::each_eight_slots([&](auto share, int slot) {
            using Share = decltype(share);
            const double* lines = tile + minor * tile::BY_SLOT + major + slot / 4 * tile::BY_LINE;
            const auto entry = [&](int column, int h, bool is_weighted) {
                const double plain = lines[h * tile::BY_LINE + column];
                return is_weighted ? row_weights[slot + minor + 4 * h] * plain : plain;
            };
            // The weights go to the side that has fewer columns.
            constexpr bool TOPS = 2 * Share::distinct(&Patch::top) <= Share::distinct(&Patch::left);
            #pragma unroll
            for (int i = 0; i < Share::COUNT; ++i) {
                const int top = Share::patch(i).top, left = Share::patch(i).left;
                add_16x8(patches[i][0], patches[i][1], {entry(top, 0, TOPS), entry(top, 1, TOPS)},
                         {entry(top + 8, 0, TOPS), entry(top + 8, 1, TOPS)},
                         {entry(left, 0, !TOPS), entry(left, 1, !TOPS)});
            }
            #pragma unroll
            for (int h = 0; h < 2; ++h)
                #pragma unroll
                for (int i = 0; i < SCORES; ++i)
                    if (scored(Share::INDEX, i) < Q)
                        scores[i] += row_scores[slot + minor + 4 * h] * entry(scored(Share::INDEX, i), h, false);
        });
    }

    // The teams take turns to add their sums in the feed's memory, and the last writes them out.
    __forceinline__ void write(double* gram, double* score) {
        #pragma unroll 1
        for (int team = 0; team < TEAMS; ++team) {
            if (team > 0) __syncthreads();
            if (team != triangle::own_team()) continue;
            const bool is_last = team == TEAMS - 1;
            move_patches(
                patches, [](int i) { return triangle::own_patch(i); }, is_last ? gram : room + Q,
                team ? room + Q : nullptr);
            #pragma unroll
            for (int i = 0; i < SCORES; ++i) {
                const int column = scored(triangle::own_share(), i) + threadIdx.x % 32 / 4;
                const double sum = lane_sum<4>(scores[i]);
                if (threadIdx.x % 4 == 0 && column < Q)
                    (is_last ? score : room)[column] = team ? room[column] + sum : sum;
            }
        }
    }
};

KERNEL __launch_bounds__(THREADS, TOGETHER)
    fused_pass(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const u8* active, double* grams, double* vectors, i64 n, Weighting weighting,
               RULES) {
    __shared__ double row_weights[ROWS];
    const i64 fit = blockIdx.z, part = fit * gridDim.x + blockIdx.x;
    if (masked(active, fit)) return;
    const Response response{y, weights, shape, offset, n};
    const Feed feed(x, n);
    double deviance = 0;
    Sums sums;
    each_tile(
        feed, beta + fit * Q, [&](i64 row) { return response[row]; },
        [&](i64, Observation observation, double product) {
            const Terms terms = observation.terms(weighting, product);
            row_weights[own_slot()] = terms.weight;
            deviance += terms.deviance;
            return terms.score;
        },
        [&](int step, const double* tile, const double* row_scores) {
            sums.add(tile, row_weights, row_scores);
            feed.release(step);
        });
    deviance = block_sum(deviance);
    if (threadIdx.x == 0 && blockIdx.y == 0) vectors[part * (Q + 1) + Q] = deviance;
    sums.write(grams + part * TRIANGLE, vectors + part * (Q + 1));
    if (blockIdx.y == 0) check_tiles(THE_RULES, y, weights, n, ROWS, deviance);
}
