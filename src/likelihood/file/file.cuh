// density.rs defines the STATEMENTS that find the RESULTS. The compiler drops those that a kernel does not use.
inline Derivatives derivatives(const Row& row) {
    STATEMENTS
    return {RESULTS};
}

inline void summed_slopes(const Row& row, const double* h, double* sums) {
    SLOPE_STATEMENTS
    const double found[] = {SLOPE_RESULTS};
    for (int c = 0; c < PREDICTORS; ++c) sums[c] = found[c];
}

inline ParameterDerivatives parameter_derivatives(const Row& row) {
    PARAMETER_STATEMENTS
    return {PARAMETER_RESULTS};
}
