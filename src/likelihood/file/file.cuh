// mod.rs defines the STATEMENTS that find the RESULTS. The compiler drops those that a kernel does not use.
inline Derivatives derivatives(const Row& row) {
    STATEMENTS
    return {RESULTS};
}

inline void start(const Row&, double* eta) {
    for (int a = 0; a < PREDICTORS; ++a) eta[a] = 0;
}
