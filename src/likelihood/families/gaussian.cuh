inline Derivatives derivatives(const Row& row) {
    const double score = row.y[0] - row.eta[0];
    return {score * score, score, 1, 1, 0};
}

inline void start(const Row& row, double* eta) { eta[0] = row.y[0]; }

inline double mean(const double* eta) { return eta[0]; }

inline double2 variance(double, const double*) { return {1, 0}; }
