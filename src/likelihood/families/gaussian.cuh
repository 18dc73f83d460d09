// gaussian.rs puts LOG before this text, to say which the link is.
inline double mean(const double* eta) { return LOG ? exp(eta[0]) : eta[0]; }

inline Derivatives derivatives(const Row& row) {
    const double mu = mean(row.eta), residual = row.y[0] - mu;
    if constexpr (LOG)
        return {residual * residual, mu * residual, mu * (mu - residual), mu * mu, mu * (3 * mu - residual)};
    return {residual * residual, residual, 1, 1, 0};
}

inline void start(const Row& row, double* eta) { eta[0] = LOG ? log(fmax(row.y[0], 1e-100)) : row.y[0]; }

inline double2 variance(double, const double*) { return {1, 0}; }
