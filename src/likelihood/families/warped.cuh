
// warped.rs puts the cells and its constants before this text.

// A spline on even knots, whose spans are made as they are read, since each row may have its own coefficients.
struct EvenTable {
    const double* coefficients;
    int count;

    Span operator[](int s) const {
        const double first = count ? -REACH : FAR, spacing = 2 * REACH / (count + 3);
        const Cubic pieces[] = {
            {1.0 / 6, -0.5, 0.5, -1.0 / 6}, {2.0 / 3, 0, -1, 0.5}, {1.0 / 6, 0.5, 0.5, -0.5}, {0, 0, 0, 1.0 / 6}};
        Span span = {s > 0 ? fma(s - 1.0, spacing, first) : -INFINITE,
                     s < count + 4 ? fma((double)s, spacing, first) : INFINITE, fma(max(s, 1) - 1.0, spacing, first)};
        #pragma unroll
        for (int i = 0; i < 4; ++i) {
            span.basis[i] = pieces[i].in_units(1 / spacing);
            if (0 <= s - 4 + i && s - 4 + i < count)
                span.curve = span.curve.plus(coefficients[s - 4 + i], span.basis[i]);
        }
        return span;
    }
};

inline Model<EvenTable> model_of(const Row& row) {
    return {row.eta[0], row.eta[1], {row.eta + 2, WARPS}, {row.eta + 2 + WARPS, LINKS}, WARPS, LINKS};
}

// NaN if there is none.
inline double intercept_of(const Row& row) {
    double heights[2] = {}, total = row.eta[1] * row.eta[1];
    for (int j = 0; j < WARPS + LINKS; ++j)
        heights[j >= WARPS] = fmax(heights[j >= WARPS], fabs(row.eta[2 + j])), total += row.eta[2 + j];
    const bool sound = fabs(row.eta[0]) <= MAX_Q && isfinite(total);
    return sound ? find_intercept(model_of(row), fabs(row.eta[1]) * heights[0] + heights[1]) : NOT_A_NUMBER;
}

inline Derivatives derivatives(const Row& row) {
    Derivatives found = {NOT_A_NUMBER};
    const double a = intercept_of(row);
    if (isnan(a)) return found;
    double scratch[VECTORS * PREDICTORS + PAIRS];
    const Expansion<double*> at(model_of(row), a, row.y[1], scratch);
    const Jet loss = probit_loss(at.eta, row.y[0]);
    found.deviance = 2 * loss.value + RIDGE * (row.eta[0] * row.eta[0] + row.eta[1] * row.eta[1]);
    #pragma unroll 1
    for (int x = 0, pair = 0; x < PREDICTORS; ++x) {
        const double ridge = x < 2 ? RIDGE : 0;
        found.score[x] = -loss.first * at.e_x[x] - ridge * row.eta[x];
        for (int y = 0; y <= x; ++y, ++pair)
            found.observed[pair] = found.expected[pair] = at.hessian(loss, x, y) + (x == y ? ridge : 0);
    }
    return found;
}

inline void summed_slopes(const Row& row, const double* h, double* sums) {
    const double a = intercept_of(row);
    for (int c = 0; c < PREDICTORS; ++c) sums[c] = NOT_A_NUMBER;
    if (isnan(a)) return;
    double scratch[VECTORS * PREDICTORS + PAIRS];
    const Expansion<double*> at(model_of(row), a, row.y[1], scratch);
    contract<PREDICTORS>(model_of(row), a, row.y[1], at, probit_loss(at.eta, row.y[0]), h, sums);
}
