// A row of the likelihood that is compiled in, whose own text is likelihood.cuh. likelihood/terms.rs gives the reasons.
#pragma once
#include "functions.cuh"

constexpr int PAIRS = PREDICTORS * (PREDICTORS + 1) / 2;
// An array cannot be empty.
constexpr int SOME_PARAMETERS = PARAMETERS ? PARAMETERS : 1,
              PARAMETER_PAIRS = SOME_PARAMETERS * (SOME_PARAMETERS + 1) / 2;

namespace likelihood {
// The twins of the structs in likelihood/rows.rs.
struct Row {
    double y[DATA_COLUMNS], prior, eta[PREDICTORS], parameters[SOME_PARAMETERS];
};

struct Derivatives {
    double deviance, score[PREDICTORS], observed[PAIRS], expected[PAIRS], slope[SUMS_SLOPES ? 1 : PAIRS * PREDICTORS];
};

struct ParameterDerivatives {
    double deviance[SOME_PARAMETERS], curvature[PARAMETER_PAIRS];
    double score[SOME_PARAMETERS * PREDICTORS], observed[SOME_PARAMETERS * PAIRS];
};

#include "likelihood.cuh"
} // namespace likelihood

enum Weighting : i64 { OBSERVED, FISHER, START };

constexpr double MIN_WEIGHT = 1e-10;

// The derivatives, with a floor on any weight that can vanish.
inline likelihood::Derivatives floored_derivatives(const likelihood::Row& row) {
    likelihood::Derivatives at = likelihood::derivatives(row);
    // Hardly any row is near the floor, and a pass may be waiting for this one.
    if (FLOORED && (fabs(at.observed[0]) < 2 * MIN_WEIGHT || fabs(at.expected[0]) < 2 * MIN_WEIGHT)) {
        const double least = row.prior > 1 ? MIN_WEIGHT / row.prior : MIN_WEIGHT;
        const auto vanishes = [&](double weight) { return fabs(weight) < 2 * least; };
        const double rate = 0.5 / MIN_WEIGHT * fmax(row.prior, 1.0);
        const auto bend = [&](double weight) { return vanishes(weight) ? fmax(weight * rate, 0.0) : 1; };
        const auto lifted = [&](double weight) {
            return vanishes(weight) ? least * (1 + bend(weight) * bend(weight)) : weight;
        };
        at.slope[0] *= bend(at.observed[0]);
        at.observed[0] = lifted(at.observed[0]);
        at.expected[0] = lifted(at.expected[0]);
    }
    return at;
}

// One parameter of one fit: from `shape`, or else the family's own.
inline double parameter(const double* shape, i64 fit, int which) {
    constexpr double FIXED[] = {FIXED_PARAMETERS};
    return PARAMETERS > 0 && shape ? shape[fit * PARAMETERS + which] : FIXED[which];
}

// Σ h ∂w/∂η for each predictor, given the lower triangle of h.
inline void sum_slopes(const likelihood::Row& row, const double* h, double* sums) {
#if SUMS_SLOPES
    likelihood::summed_slopes(row, h, sums);
#else
    const likelihood::Derivatives found = floored_derivatives(row);
    for (int c = 0; c < PREDICTORS; ++c) {
        sums[c] = 0;
        for (int a = 0, pair = 0; a < PREDICTORS; ++a)
            for (int b = 0; b <= a; ++b, ++pair)
                sums[c] += (a == b ? 1 : 2) * h[pair] * found.slope[pair * PREDICTORS + c];
    }
#endif
}

// The derivatives for a pass, with the weights that it wants in `observed`.
inline likelihood::Derivatives weighted_derivatives(likelihood::Row row, Weighting weighting) {
#if SCALAR
    const double eta = row.eta[0];
    double start = eta;
    if (weighting == START) likelihood::start(row, &start);
    row.eta[0] = start;
#endif
    likelihood::Derivatives found = floored_derivatives(row);
    for (int a = 0, pair = 0; a < PREDICTORS && weighting != OBSERVED; ++a)
        for (int b = 0; b <= a; ++b, ++pair)
            found.observed[pair] = SCALAR || weighting == FISHER ? found.expected[pair]
                                   : a == b                      ? fabs(found.expected[pair])
                                                                 : 0;
#if SCALAR
    if (weighting == START) found.score[0] += found.observed[0] * (start - eta);
#endif
    return found;
}

// The columns of one fit, of which each port has one or more.
struct Columns {
    const double *y, *weights, *shape;
    i64 n, fit = blockIdx.z;

    template <int WIDTH> void read(const double* port, i64 i, double (&values)[WIDTH]) const {
        for (int j = 0; j < WIDTH; ++j) values[j] = port ? port[(fit * WIDTH + j) * n + i] : 1;
    }

    // A prior weight of zero drops the row, whatever its values.
    template <int WIDTH> void write(double* port, i64 i, double prior, const double (&values)[WIDTH]) const {
        for (int j = 0; j < WIDTH && port; ++j) port[(fit * WIDTH + j) * n + i] = prior == 0 ? 0 : prior * values[j];
    }

    likelihood::Row row(const double* eta, i64 i) const {
        likelihood::Row row;
        read(y, i, row.y), read(eta, i, row.eta);
        row.prior = weights ? weights[fit * n + i] : 1;
        for (int j = 0; j < SOME_PARAMETERS; ++j) row.parameters[j] = parameter(shape, fit, j);
        return row;
    }
};

// A negative prior weight makes the deviance NaN, so that `check_response` looks at the rows.
inline double weighted_deviance(double prior, double deviance) {
    return prior == 0 ? 0 : prior < 0 ? NOT_A_NUMBER : prior * deviance;
}

// The rest is for one predictor, one column of data and at most one parameter.
struct Terms {
    double deviance, score, weight;
};

struct Observation {
    double y, prior, offset, shape;

    likelihood::Row row(double eta) const { return {{y}, prior, {eta}, {shape}}; }

    Terms terms(Weighting weighting, double product) const {
        if (prior == 0) return {};
        const likelihood::Derivatives found = weighted_derivatives(row(product + offset), weighting);
        return {weighted_deviance(prior, found.deviance), prior * found.score[0], prior * found.observed[0]};
    }

    // The derivative of the observed weight.
    double slope(double product) const {
        if (prior == 0) return 0;
        double h[PAIRS] = {1}, sums[PREDICTORS];
        sum_slopes(row(product + offset), h, sums);
        return prior * sums[0];
    }
};

#ifndef OFFSET_BY_FIT
#define OFFSET_BY_FIT 0
#endif

// The response of one fit. Rows past the end have no weight.
struct Response {
    const double *y, *weights, *shape, *offset;
    i64 n, offset_stride = OFFSET_BY_FIT * n, fit = blockIdx.z;

    Observation operator[](i64 row) const { return row < n ? at(row) : Observation{}; }

    Observation at(i64 row) const {
        return {(y + fit * n)[row], weights ? (weights + fit * n)[row] : 1,
                offset ? (offset + fit * offset_stride)[row] : 0, parameter(shape, fit, 0)};
    }
};
