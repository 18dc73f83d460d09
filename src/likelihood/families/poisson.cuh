inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], mu = exp(row.eta[0]), log_ratio = row.eta[0] - log(y);
    return {2 * (y == 0 ? mu : y * (expm1(log_ratio) - log_ratio)), y - mu, mu, mu, mu};
}

inline void start(const Row& row, double* eta) { eta[0] = log(row.y[0] + 0.1 / fmax(row.prior, 1.0)); }

inline double mean(const double* eta) { return exp(eta[0]); }

inline double2 variance(double mu, const double*) { return {mu, 1}; }
