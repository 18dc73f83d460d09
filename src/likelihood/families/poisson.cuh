// poisson.rs defines LINK as one of these. Each but the first is the power of η that gives the mean.
enum { Log, Identity, Sqrt };

inline double mean(const double* eta) {
    return LINK == Log ? exp(eta[0]) : LINK == Identity ? eta[0] : eta[0] * eta[0];
}

inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], eta = row.eta[0], mu = mean(row.eta), power = LINK;
    const double log_ratio = (LINK == Log ? eta : power * log(eta)) - log(y);
    const double deviance = 2 * (y == 0 ? mu : y * (expm1(log_ratio) - log_ratio));
    if constexpr (LINK == Log) return {deviance, y - mu, mu, mu, mu};
    const double inverse = power / eta;
    return {eta > 0 ? deviance : NOT_A_NUMBER, (y - mu) * inverse, y * inverse / eta + power * (power - 1),
            mu * inverse * inverse, -2 * y * inverse / (eta * eta)};
}

inline void start(const Row& row, double* eta) {
    const double mu = row.y[0] + 0.1 / fmax(row.prior, 1.0);
    eta[0] = LINK == Log ? log(mu) : LINK == Identity ? mu : sqrt(mu);
}

inline double2 variance(double mu, const double*) { return {mu, 1}; }
