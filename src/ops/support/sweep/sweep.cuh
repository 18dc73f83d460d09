// A pass over a design that finds Xβ, calls a function on each row, and may sum Xᵀv. sweep.rs chooses its form.
//
//     sweep<SUMMED>(x, n, beta, sums, read, row_value)
//
// `row_value(i, read(i), x_i·β)` returns v_i. Both are also called for rows past the end, whose v_i must be zero. If
// SUMMED, `sums` receives this block's share of Xᵀv.
#pragma once

#ifdef SWEEP_PANEL
#include "panel_sweep.cuh"
#else
#include "fed_sweep.cuh"
#endif
