// The whole pass for up to 128 columns, reading X once.
//
// Tiles of ROWS rows stream through STAGES slots of shared memory. Four warps find the link for one
// tile while the others, on the tensor cores, add the tile before it to XᵀWX. Each of those keeps
// one 32 × 32 block of a triangle SIDE blocks wide, and TEAMS of them split a tile's rows.
#include "design.cuh"
#include "family.cuh"
#include "mma.cuh"

constexpr int PAIRS = SIDE * (SIDE + 1) / 2, LINKERS = 128, ALL = LINKERS + 32 * PAIRS * TEAMS;
constexpr int TRIANGLE = Q * (Q + 1) / 2;
using Rows = Tile<ROWS, 32 * SIDE>;

extern __shared__ __align__(16) double slots[];
__shared__ double row_weights[2][ROWS], row_scores[2][ROWS];

inline i64 first_row(int step) { return (blockIdx.x + step * (i64)gridDim.x) * ROWS; }

// Calls `work` on each of this block's tiles, LAG steps after it lands. Both roles run this same
// loop, but apart, so that the link's registers and the sums' are never needed at once.
template <int LAG, class Work> void pipeline(const double* x, i64 n, Work work) {
    const auto fetch = [&](int step) {
        if (first_row(step) < n) Rows::load<ALL>(slots + step % STAGES * Rows::SIZE, x, n, first_row(step), 0);
        commit_copies();
    };
    #pragma unroll 1
    for (int step = 0; step < STAGES - 2; ++step) fetch(step);
    for (int step = 0; first_row(step - 1) < n; ++step) {
        await_copies<STAGES - 3>();
        fetch(step + STAGES - 2);
        const int own = step - LAG;
        if (own >= 0 && first_row(own) < n) work(own, slots + own % STAGES * Rows::SIZE);
    }
    await_copies<0>();
}

inline void link_rows(const double* x, Response response, const double* beta, Weights weighting, double* deviance) {
    constexpr int LANES = LINKERS / ROWS;
    __shared__ double by_warp[LINKERS / 32];
    const int thread = threadIdx.x - (ALL - LINKERS), row = thread / LANES;
    double sum = 0;
    Observation next = response[first_row(0) + row];
    pipeline<0>(x, response.n, [&](int step, const double* tile) {
        const Observation observation = next;
        next = response[first_row(step + 1) + row];
        const double product = Rows::dot<LANES, (Q + 3) / 4 * 4>(tile, thread, [&](int j) { return beta[j]; });
        const Terms terms = observation.terms(weighting, product);
        if (thread % LANES == 0) {
            row_weights[step % 2][row] = terms.weight;
            row_scores[step % 2][row] = terms.score;
            sum += terms.deviance;
        }
    });
    sum = lane_sum(sum);
    if (thread % 32 == 0) by_warp[thread / 32] = sum;
    for (int team = 0; team < TEAMS; ++team) await_copies<0>();
    if (thread == 0) *deviance = (by_warp[0] + by_warp[1]) + (by_warp[2] + by_warp[3]);
}

// Blocks on the DIAGONAL skip their top right quarter, and sum the score with the time saved.
template <bool DIAGONAL> void sum_block(const double* x, i64 n, int team, int down, int across, double* gram, double* score) {
    const int lane = threadIdx.x % 32;
    Block block;
    double scores[4] = {};
    pipeline<1>(x, n, [&](int step, const double* tile) {
        UNROLL for (int k = 0; k < ROWS / TEAMS; k += 8) {
            const int first = team * (ROWS / TEAMS) + k;
            const auto entry = [&](int block, int column, int row) { return tile[(first + row) * Rows::STRIDE + 32 * block + column]; };
            const Fragment right([&](int column, int row) { return entry(across, column, row); });
            const Fragment left([&](int column, int row) { return row_weights[step % 2][first + row] * entry(DIAGONAL ? across : down, column, row); });
            block.add<DIAGONAL>(left, right);
            if constexpr (DIAGONAL)
                UNROLL for (int i = 0; i < 4; ++i)
                    UNROLL for (int h = 0; h < 2; ++h) scores[i] += row_scores[step % 2][first + 4 * h + lane % 4] * right.at[i][h];
        }
    });

    // The teams take turns to add their sums in the slots, now free, and the last writes them out.
    for (int turn = 0; turn < TEAMS; ++turn) {
        const auto put = [&](double* out, double* kept, double sum) { *(turn == TEAMS - 1 ? out : kept) = turn ? *kept + sum : sum; };
        if (turn == team) {
            block.each([&](int i, int j, double sum) {
                const int row = 32 * down + i, column = 32 * across + j, packed = row * (row + 1) / 2 + column;
                if (column <= row && row < Q) put(gram + packed, slots + packed, sum);
            });
            UNROLL for (int i = 0; i < (DIAGONAL ? 4 : 0); ++i) {
                const int column = 32 * across + 8 * i + lane / 4;
                const double sum = lane_sum<4>(scores[i]);
                if (lane % 4 == 0 && column < Q) put(score + column, slots + TRIANGLE + column, sum);
            }
        }
        await_copies<0>();
    }
}

KERNEL __launch_bounds__(ALL, TOGETHER)
fused_pass(const double* x, const double* y, const double* weights, const double* offset, const double* beta,
           const u8* active, double* grams, double* vectors, i64 n, Weights weighting) {
    static_assert(TEAMS == 1 || TRIANGLE + Q <= STAGES * Rows::SIZE);
    __shared__ double own_beta[32 * SIDE];
    const i64 fit = blockIdx.z, part = fit * gridDim.x + blockIdx.x;
    if (masked(active, fit)) return;
    if (threadIdx.x < 32 * SIDE) own_beta[threadIdx.x] = threadIdx.x < Q ? beta[fit * Q + threadIdx.x] : 0;
    clear(slots, STAGES * Rows::SIZE);

    double *gram = grams + part * TRIANGLE, *vector = vectors + part * (Q + 1);
    const int warp = threadIdx.x / 32, team = warp % TEAMS, pair = warp / TEAMS;
    // The blocks below the diagonal come first, which spreads the work evenly over the tensor cores.
    constexpr int BELOW = PAIRS - SIDE;
    const int down = pair < 1 ? 1 : pair < 3 ? 2 : 3;
    if (pair >= PAIRS) link_rows(x, {y, weights, offset, n}, own_beta, weighting, vector + Q);
    else if (pair >= BELOW) sum_block<true>(x, n, team, pair - BELOW, pair - BELOW, gram, vector);
    else sum_block<false>(x, n, team, down, pair - down * (down - 1) / 2, gram, vector);
}
