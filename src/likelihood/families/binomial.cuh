// binomial.rs defines LINK as one of these.
enum { Logit, Probit, Cloglog, Log };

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
    if constexpr (LINK == Probit) {
        yes = log_normal_cdf(eta);
        no = log_normal_cdf(-eta);
        no = {no.value, -no.first, no.second, -no.third};
    } else if constexpr (LINK == Log) {
        const double odds = 1 / expm1(-eta), second = -odds * (1 + odds);
        yes = {eta, 1, 0, 0};
        no = {log(-expm1(eta)), -odds, second, second * (1 + 2 * odds)};
    } else if constexpr (LINK == Cloglog) {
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

inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0];
    Jet yes, no;
    log_probabilities(row.eta[0], yes, no);
    const auto mix = [&](double of_yes, double of_no) { return y * of_yes + (1 - y) * of_no; };
    const double best = y == 0 || y == 1 ? 0 : mix(log(y), log1p(-y));
    return {2 * (best - mix(yes.value, no.value)), mix(yes.first, no.first), -mix(yes.second, no.second),
            -yes.first * no.first, -mix(yes.third, no.third)};
}

inline void start(const Row& row, double* eta) {
    const double share = (row.prior * row.y[0] + 0.5) / (row.prior + 1);
    eta[0] = LINK == Log       ? log(share)
             : LINK == Cloglog ? log(-log1p(-share))
                               : log(share / (1 - share)) / (LINK == Probit ? 1.8 : 1);
}

inline double mean(const double* eta) {
    if constexpr (LINK == Logit) return 1 / (1 + exp(-eta[0]));
    else if constexpr (LINK == Probit) return 0.5 * erfc(-eta[0] * ROOT_HALF);
    else if constexpr (LINK == Log) return exp(eta[0]);
    else return -expm1(-exp(eta[0]));
}

inline double2 variance(double mu, const double*) { return {mu * (1 - mu), 1 - 2 * mu}; }
