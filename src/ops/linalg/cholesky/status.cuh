// What the factorisations share.
#pragma once
#include "prelude.cuh"

// What a ridge and the test of a pivot are relative to.
inline double unit_of(double diagonal) { return diagonal == 0 ? 1 : fabs(diagonal); }

// `pivot` is the first that failed, counted from 1, or else 0.
inline Status verdict(i64 fit, bool stray, int pivot) {
    return stray   ? Status{Status::NOT_FINITE, 0, fit, 0}
           : pivot ? Status{Status::NOT_POSITIVE_DEFINITE, (u32)pivot, fit, 1}
                   : Status{};
}
