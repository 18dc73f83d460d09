// One row's deviance and its derivatives, for the FAMILY compiled in. row.rs gives the reasons.
#pragma once
#include "normal.cuh"

enum { GAUSSIAN, LOGIT, PROBIT, CLOGLOG, POISSON, GAMMA, GAMMA_INVERSE, NEGBIN, TWEEDIE };
enum Weights : i64 { OBSERVED, FISHER, START };

constexpr double LEAST_WEIGHT = 1e-10;

struct Row {
    double deviance, score, observed, fisher, slope;

    Row floored(double prior) const {
        const double least = prior > 1 ? LEAST_WEIGHT / prior : LEAST_WEIGHT;
        if (!(observed < 2 * least || fisher < 2 * least)) return *this;
        const double rate = 0.5 / LEAST_WEIGHT * fmax(prior, 1.0);
        const auto bend = [&](double weight) { return fmin(fmax(weight * rate, 0.0), 1.0); };
        const auto lifted = [&](double weight) {
            return weight < 2 * least ? least * (1 + bend(weight) * bend(weight)) : weight;
        };
        return {deviance, score, lifted(observed), lifted(fisher), slope * bend(observed)};
    }
};

// From a table they cost no instructions, and as literals two each.
__constant__ double ODD_INVERSES[] = {1,        1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,  1.0 / 11, 1.0 / 13, 1.0 / 15,
                                      1.0 / 17, 1.0 / 19, 1.0 / 21, 1.0 / 23, 1.0 / 25, 1.0 / 27, 1.0 / 29, 1.0 / 31};

// atanh(z) / z, for z² up to 1/9. Odd and even terms are summed apart, which halves the wait.
inline double atanh_ratio(double square) {
    double even = 0, odd = 0;
    #pragma unroll
    for (int term = 14; term >= 0; term -= 2) {
        even = even * (square * square) + ODD_INVERSES[term];
        odd = odd * (square * square) + ODD_INVERSES[term + 1];
    }
    return even + square * odd;
}

inline void log_probabilities(double eta, Jet& yes, Jet& no) {
    if constexpr (FAMILY == PROBIT) {
        yes = log_normal_cdf(eta);
        no = log_normal_cdf(-eta);
        no = {no.value, -no.first, no.second, -no.third};
    } else if constexpr (FAMILY == CLOGLOG) {
        const double t = exp(fabs(eta) > 700 ? copysign(700.0, eta) : eta), mu = -expm1(-t);
        const double first = t * exp(-t) / mu, second = first * (1 - t - first);
        yes = {log(mu), first, second, second * (1 - t - 2 * first) - first * t};
        no = {-t, -t, -t, -t};
    } else {
        // log(1 + small) is 2 atanh(z), whose series has no branches, and one division serves twice.
        const double small = exp(-fabs(eta)), inverse = 1 / ((1 + small) * (2 + small));
        const double likelier = (2 + small) * inverse, z = small * (1 + small) * inverse;
        const double log_sum = 2 * z * atanh_ratio(z * z);
        const double mu = eta > 0 ? likelier : small * likelier, rest = eta > 0 ? small * likelier : likelier;
        const double second = -mu * rest, third = mu * rest * (mu - rest);
        yes = {fmin(eta, 0.0) - log_sum, rest, second, third};
        no = {-fmax(eta, 0.0) - log_sum, -mu, second, third};
    }
}

inline Row row_at(double y, double prior, double shape, double eta) {
    if constexpr (FAMILY == GAUSSIAN) {
        return {(y - eta) * (y - eta), y - eta, 1, 1, 0};
    } else if constexpr (FAMILY == GAMMA) {
        const double z = log(y) - eta, score = expm1(z), ratio = exp(z);
        return {2 * (score - z), score, ratio, 1, -ratio};
    } else if constexpr (FAMILY == GAMMA_INVERSE) {
        const double excess = y * eta - 1, mu = 1 / eta;
        return {2 * (excess - log(y * eta)), -excess * mu, mu * mu, mu * mu, -2 * mu * mu * mu};
    } else if constexpr (FAMILY == NEGBIN) {
        const double mu = exp(eta), share = mu / (mu + shape), rest = shape / (mu + shape),
                     gap = (y - mu) / (mu + shape);
        const double log_ratio = gap > -0.5 ? log1p(gap) : log((y + shape) / (mu + shape));
        const double own = y == 0 ? 0 : y * (log(y) - eta), observed = (y + shape) * share * rest;
        return Row{2 * (own - (y + shape) * log_ratio), shape * gap, observed, shape * share, observed * (rest - share)}
            .floored(prior);
    } else if constexpr (FAMILY == TWEEDIE) {
        const double down = 1 - shape, up = 2 - shape, rising = exp(up * eta);
        const double falling = y == 0 ? 0 : y * exp(down * eta);
        const double log_y = log(y), z = eta - log_y;
        const double half = y == 0 ? rising / up : exp(up * log_y) * (expm1(up * z) / up - expm1(down * z) / down);
        return Row{2 * half, falling - rising, up * rising - down * falling, rising,
                   up * up * rising - down * down * falling}
            .floored(prior);
    } else if constexpr (FAMILY == POISSON) {
        const double mu = exp(eta), z = eta - log(y);
        return Row{2 * (y == 0 ? mu : y * (expm1(z) - z)), y - mu, mu, mu, mu}.floored(prior);
    } else {
        Jet yes, no;
        log_probabilities(eta, yes, no);
        const auto mix = [&](double of_yes, double of_no) { return y * of_yes + (1 - y) * of_no; };
        const double best = y == 0 || y == 1 ? 0 : mix(log(y), log1p(-y));
        const double deviance = 2 * (best - mix(yes.value, no.value)), fisher = -yes.first * no.first;
        return Row{deviance, mix(yes.first, no.first), -mix(yes.second, no.second), fisher, -mix(yes.third, no.third)}
            .floored(prior);
    }
}

inline double guess(double y, double prior) {
    const double share = (prior * y + 0.5) / (prior + 1);
    if constexpr (FAMILY == GAUSSIAN) return y;
    else if constexpr (FAMILY == GAMMA_INVERSE) return 1 / y;
    else if constexpr (FAMILY == TWEEDIE) return log(y == 0 ? 0.1 : y);
    else if constexpr (FAMILY == POISSON || FAMILY == NEGBIN) return log(y + 0.1 / fmax(prior, 1.0));
    else if constexpr (FAMILY == GAMMA) return log(y);
    else if constexpr (FAMILY == CLOGLOG) return log(-log1p(-share));
    else return log(share / (1 - share)) / (FAMILY == PROBIT ? 1.8 : 1);
}

inline double mean(double eta) {
    if constexpr (FAMILY == GAUSSIAN) return eta;
    else if constexpr (FAMILY == LOGIT) return 1 / (1 + exp(-eta));
    else if constexpr (FAMILY == PROBIT) return 0.5 * erfc(-eta * ROOT_HALF);
    else if constexpr (FAMILY == CLOGLOG) return -expm1(-exp(eta));
    else if constexpr (FAMILY == GAMMA_INVERSE) return 1 / eta;
    else return exp(eta);
}

struct Terms {
    double deviance, score, weight;
};

struct Observation {
    double y, prior, offset, shape;

    Row row(double eta) const { return row_at(y, prior, shape, eta); }

    // A prior weight of zero drops the row, whatever its y. A negative one makes the deviance NaN, so that
    // `check_response` looks at the rows.
    Terms terms(Weights weights, double product) const {
        if (prior == 0) return {};
        const double eta = product + offset, at = weights == START ? guess(y, prior) : eta;
        const Row row = this->row(at);
        const double weight = weights == OBSERVED ? row.observed : row.fisher;
        return {prior < 0 ? NOT_A_NUMBER : prior * row.deviance, prior * (row.score + weight * (at - eta)),
                prior * weight};
    }
};

// The response of one fit. Rows past the end have no weight.
struct Response {
    const double *y, *weights, *shape, *offset;
    i64 n, fit = blockIdx.z;

    Observation operator[](i64 row) const { return row < n ? at(row) : Observation{}; }

    Observation at(i64 row) const {
        return {(y + fit * n)[row], weights ? (weights + fit * n)[row] : 1, offset ? offset[row] : 0,
                FAMILY >= NEGBIN && shape ? shape[fit] : FIXED_SHAPE};
    }
};
