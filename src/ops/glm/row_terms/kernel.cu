#include "family.cuh"

KERNEL row_terms(const double* y, const double* y2, const double* y3, const double* y4, const double* weights,
                 const double* shape, const double* eta, const u8* active, double* deviance, double* score,
                 double* weight, double* slope, i64 n, Weighting weighting) {
    constexpr int K = PREDICTORS;
    const i64 fit = blockIdx.z, i = thread_in_grid();
    if (masked(active, fit) || i >= n) return;
    const double* data[] = {y, y2, y3, y4};
    likelihood::Row row;
    row.prior = weights ? weights[fit * n + i] : 1;
    for (int j = 0; j < DATA_COLUMNS; ++j) row.y[j] = data[j][fit * n + i];
    for (int j = 0; j < PARAMETERS; ++j) row.parameters[j] = parameter(shape, fit, j);
    for (int a = 0; a < K; ++a) row.eta[a] = eta[(fit * K + a) * n + i];
    const auto write = [&](double* out, int width, int column, double value) {
        if (out) out[(fit * width + column) * n + i] = row.prior == 0 ? 0 : row.prior * value;
    };

    likelihood::Row at = row;
    if (weighting == START) likelihood::start(row, at.eta);
    likelihood::Derivatives found = floored_derivatives(at);
    write(deviance, 1, 0, found.deviance);
    if (weighting != OBSERVED)
        for (int pair = 0; pair < PAIRS; ++pair) found.observed[pair] = found.expected[pair];
    for (int pair = 0; pair < PAIRS; ++pair) write(weight, PAIRS, pair, found.observed[pair]);
    for (int a = 0; a < K; ++a) {
        double sum = found.score[a];
        for (int b = 0; b < K && weighting == START; ++b)
            sum += found.observed[max(a, b) * (max(a, b) + 1) / 2 + min(a, b)] * (at.eta[b] - row.eta[b]);
        write(score, K, a, sum);
    }
    if (slope && weighting == START) found = floored_derivatives(row);
    for (int j = 0; j < PAIRS * K; ++j) write(slope, PAIRS * K, j, found.slope[j]);
}
