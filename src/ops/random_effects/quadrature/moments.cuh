// The twin of moments.rs.
#pragma once
#include "prelude.cuh"

struct Moments {
    int effects, rank;

    int monomials() const { return effects * (1 + effects); }
    int width() const { return 2 + monomials() + rank; }
    int size() const { return monomials() * width(); }
    int mean(int monomial) const { return monomial * width(); }
    int with(int monomial, int other) const { return mean(monomial) + 1 + other; }
    int with_trace(int monomial) const { return with(monomial, monomials()); }
    int with_stand_in(int monomial, int stand_in) const { return with_trace(monomial) + 1 + stand_in; }
};
