inline Derivatives derivatives(const Row& row) {
    const double y = row.y[0], eta = row.eta[0], down = 1 - row.parameters[0], up = 2 - row.parameters[0];
    const double rising = exp(up * eta), falling = y == 0 ? 0 : y * exp(down * eta);
    const double log_y = log(y), z = eta - log_y;
    const double half = y == 0 ? rising / up : exp(up * log_y) * (expm1(up * z) / up - expm1(down * z) / down);
    return {2 * half, falling - rising, up * rising - down * falling, rising, up * up * rising - down * down * falling};
}

inline void start(const Row& row, double* eta) { eta[0] = log(row.y[0] == 0 ? 0.1 : row.y[0]); }

inline double mean(const double* eta) { return exp(eta[0]); }

inline double2 variance(double mu, const double* parameters) {
    return {pow(mu, parameters[0]), parameters[0] * pow(mu, parameters[0] - 1)};
}
