inline double log_ratio(double y, double mu, double theta, double gap) {
    return gap > -0.5 ? log1p(gap) : log((y + theta) / (mu + theta));
}

inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], eta = row.eta[0], theta = row.parameters[0], mu = exp(eta);
    const double share = mu / (mu + theta), rest = theta / (mu + theta), gap = (y - mu) / (mu + theta);
    const double poisson = y == 0 ? 0 : y * (log(y) - eta), observed = (y + theta) * share * rest;
    return {2 * (poisson - (y + theta) * log_ratio(y, mu, theta, gap)), theta * gap, observed, theta * share,
            observed * (rest - share)};
}

inline void start(const Row& row, double* eta) { eta[0] = log(row.y[0] + 0.1 / fmax(row.prior, 1.0)); }

inline double mean(const double* eta) { return exp(eta[0]); }

inline double2 variance(double mu, const double* parameters) {
    return {mu + mu * mu / parameters[0], 1 + 2 * mu / parameters[0]};
}

inline ParameterDerivatives parameter_derivatives(const Row& row) {
    const double y = row.y[0], theta = row.parameters[0], mu = exp(row.eta[0] > 300 ? 300 : row.eta[0]);
    const double gap = (y - mu) / (mu + theta), expected = theta * mu / (mu + theta);
    const double slope = 2 * theta * (gap - log_ratio(y, mu, theta, gap));
    return {slope, slope - 2 * (theta * gap) * (theta * gap) / (y + theta), expected * gap,
            expected * (y * (mu - theta) + 2 * mu * theta) / ((mu + theta) * (mu + theta))};
}
