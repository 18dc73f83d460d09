// A row of the likelihood that is compiled in, whose own text is likelihood.cuh. likelihood/terms.rs gives the reasons.
#pragma once
#include "functions.cuh"

constexpr int PAIRS = PREDICTORS * (PREDICTORS + 1) / 2;

namespace likelihood {
// The twins of the structs in likelihood/mod.rs.
struct Row {
    double y[DATA_COLUMNS], prior, eta[PREDICTORS], parameters[PARAMETERS ? PARAMETERS : 1];
};

struct Derivatives {
    double deviance, score[PREDICTORS], observed[PAIRS], expected[PAIRS], slope[PAIRS * PREDICTORS];
};

struct ParameterDerivatives {
    double deviance, curvature, score[PREDICTORS], observed[PAIRS];
};

#include "likelihood.cuh"
} // namespace likelihood

enum Weighting : i64 { OBSERVED, FISHER, START };

constexpr double MIN_WEIGHT = 1e-10;

// The derivatives, with a floor on any weight that can vanish.
inline likelihood::Derivatives floored_derivatives(const likelihood::Row& row) {
    likelihood::Derivatives at = likelihood::derivatives(row);
    if constexpr (FLOORED) {
        const double least = row.prior > 1 ? MIN_WEIGHT / row.prior : MIN_WEIGHT;
        const auto vanishes = [&](double weight) { return fabs(weight) < 2 * least; };
        if (!(vanishes(at.observed[0]) || vanishes(at.expected[0]))) return at;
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

// The rest is for one predictor, one column of data and at most one parameter.
struct Terms {
    double deviance, score, weight;
};

struct Observation {
    double y, prior, offset, shape;

    likelihood::Row row(double eta) const { return {{y}, prior, {eta}, {shape}}; }

    // A prior weight of zero drops the row, whatever its y. A negative one makes the deviance NaN, so that
    // `check_response` looks at the rows.
    Terms terms(Weighting weighting, double product) const {
        if (prior == 0) return {};
        const double eta = product + offset;
        double at = eta;
        if (weighting == START) likelihood::start(row(eta), &at);
        const likelihood::Derivatives found = floored_derivatives(row(at));
        const double weight = weighting == OBSERVED ? found.observed[0] : found.expected[0];
        return {prior < 0 ? NOT_A_NUMBER : prior * found.deviance,
                prior * (found.score[0] + (weighting == START ? weight * (at - eta) : 0)), prior * weight};
    }

    // The derivative of the observed weight.
    double slope(double product) const {
        return prior == 0 ? 0 : prior * floored_derivatives(row(product + offset)).slope[0];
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
