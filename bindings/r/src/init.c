// Registers the functions of rust/src/lib.rs. R's errors are raised here, where they jump over no Rust frame.

#include <R_ext/Rdynload.h>
#include <R_ext/Utils.h>
#include <Rinternals.h>
#include <stdint.h>

SEXP savvy_ask__ffi(SEXP settings, SEXP verb, SEXP request, SEXP models, SEXP lender);
SEXP savvy_functions__ffi(void);

// savvy sets the lowest bit of a failure, which is a message or else a jump of R's to be resumed.
static SEXP checked(SEXP result) {
    if (((uintptr_t)result & 1) == 0) return result;
    SEXP failure = (SEXP)((uintptr_t)result - 1);
    if (TYPEOF(failure) == CHARSXP) Rf_errorcall(R_NilValue, "%s", CHAR(failure));
    R_ContinueUnwind(failure);
}

static SEXP ask(SEXP settings, SEXP verb, SEXP request, SEXP models, SEXP lender) {
    return checked(savvy_ask__ffi(settings, verb, request, models, lender));
}

static SEXP functions(void) { return checked(savvy_functions__ffi()); }

static SEXP check_interrupt(void) {
    R_CheckUserInterrupt();
    return R_NilValue;
}

static const R_CallMethodDef CALLS[] = {
    {"ask", (DL_FUNC)&ask, 5},
    {"functions", (DL_FUNC)&functions, 0},
    {"check_interrupt", (DL_FUNC)&check_interrupt, 0},
    {NULL, NULL, 0},
};

void R_init_fitgraph(DllInfo* dll) {
    R_registerRoutines(dll, NULL, CALLS, NULL, NULL);
    R_useDynamicSymbols(dll, FALSE);
}
