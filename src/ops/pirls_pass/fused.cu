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
template <bool DIAGONAL>
void sum_block(const double* x, i64 n, int team, int top, int left, double* gram, double* score) {
    const int lane = threadIdx.x % 32;
    Block<> block;
    double scores[4] = {};
    pipeline<1>(x, n, [&](int step, const double* tile) {
        #pragma unroll 2
        for (int first = team * (ROWS / TEAMS); first < (team + 1) * (ROWS / TEAMS); first += 8) {
            const auto entry = [&](int column, int k) { return tile[(first + k) * Rows::STRIDE + column]; };
            block.add<DIAGONAL>([&](int i, int k) { return row_weights[step % 2][first + k] * entry(top + i, k); },
                                [&](int j, int k) { return entry(left + j, k); });
            #pragma unroll
            for (int i = 0; i < (DIAGONAL ? 4 : 0); ++i)
                #pragma unroll
                for (int h = 0; h < 2; ++h) {
                    const int k = 4 * h + lane % 4;
                    scores[i] += row_scores[step % 2][first + k] * entry(left + 8 * i + lane / 4, k);
                }
        }
    });

    // The teams take turns to add their sums in the slots, now free, and the last writes them out.
    for (int turn = 0; turn < team; ++turn) await_copies<0>();
    const auto put = [&](double* out, int index, double* kept, double sum) {
        (team == TEAMS - 1 ? out : kept)[index] = team ? kept[index] + sum : sum;
    };
    block.each([&](int i, int j, double sum) {
        const int row = top + i, column = left + j;
        if (column <= row && row < Q) put(gram, row * (row + 1) / 2 + column, slots, sum);
    });
    #pragma unroll
    for (int i = 0; i < (DIAGONAL ? 4 : 0); ++i) {
        const int column = left + 8 * i + lane / 4;
        const double sum = lane_sum<4>(scores[i]);
        if (lane % 4 == 0 && column < Q) put(score, column, slots + TRIANGLE, sum);
    }
    for (int turn = team; turn < TEAMS; ++turn) await_copies<0>();
}

KERNEL __launch_bounds__(ALL, TOGETHER)
    fused_pass(const double* x, const double* y, const double* weights, const double* shape, const double* offset,
               const double* beta, const u8* active, double* grams, double* vectors, i64 n, Weights weighting) {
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
    if (pair >= PAIRS) link_rows(x, {y, weights, shape, offset, n}, own_beta, weighting, vector + Q);
    else if (pair >= BELOW) sum_block<true>(x, n, team, 32 * (pair - BELOW), 32 * (pair - BELOW), gram, vector);
    else sum_block<false>(x, n, team, 32 * down, 32 * (pair - down * (down - 1) / 2), gram, vector);
}
