// gamma.rs puts INVERSE before this text, to say which the link is.
inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], eta = row.eta[0];
    if constexpr (INVERSE) {
        const double excess = y * eta - 1, mu = 1 / eta;
        return {2 * (excess - log(y * eta)), -excess * mu, mu * mu, mu * mu, -2 * mu * mu * mu};
    } else {
        const double log_ratio = log(y) - eta, score = expm1(log_ratio), ratio = exp(log_ratio);
        return {2 * (score - log_ratio), score, ratio, 1, -ratio};
    }
}

inline void start(const Row& row, double* eta) { eta[0] = INVERSE ? 1 / row.y[0] : log(row.y[0]); }

inline double mean(const double* eta) { return INVERSE ? 1 / eta[0] : exp(eta[0]); }

inline double2 variance(double mu, const double*) { return {mu * mu, 2 * mu}; }
