"""Time the simulated cohort's model on the CPU beside mgcv, after checking that they agree.

Usage: python3 versus_mgcv.py FITGRAPH [gam] [bam] [--rows N]
Needs NumPy, PyArrow, and R with mgcv, data.table and jsonlite. Both sides may use every core, and bam is timed both
with its own threads and with its BLAS's. fitgraph's time is the whole command's, and mgcv's is that of reading and
fitting, without starting R.
Exits 1 below a target, or if fitgraph takes more memory.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
import numpy as np
from process import metered, run

# The rows, the target, and how many standard errors eta may differ by in the median and in the worst row.
# gam's default tolerances stop it short of the optimum. bam rounds the covariates, and minimises another criterion.
METHODS = {"gam": (50_000, 20, 0.01, 0.1), "bam": (500_000, 7, 0.2, 3.0)}
SMOOTHS = [f's({name}, bs="cr", k=20)' for name in ("age", "bmi", "sbp", "prs")]
SMOOTHS += [f's(pc{j}, bs="cr", k=10)' for j in range(1, 11)]
FORMULA = " + ".join(["y ~ sex + centre", *SMOOTHS])


def compare(fitgraph: str, method: str, rows: int | None, folder: str) -> bool:
    usual, target, *allowed = METHODS[method]
    data, our_eta, their_eta = (Path(folder, name) for name in ("cohort.csv", "ours.csv", "theirs.csv"))
    cohort.write(cohort.cohort(rows or usual, seed=1), str(data))
    fit = (fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--gpu", "off", "--json")
    mgcv = ("Rscript", Path(__file__).with_name("mgcv_fit.R"), data, FORMULA, their_eta, method)

    cores, attempts = len(os.sched_getaffinity(0)), []
    for threads, blas in [(1, cores)] if method == "gam" else [(1, cores), (cores, 1)] * 2:
        text, cost = metered("env", f"OPENBLAS_NUM_THREADS={blas}", *mgcv, str(threads))
        attempts.append((json.loads(text), cost))
    theirs, their_cost = min(attempts, key=lambda attempt: attempt[0]["fit"])

    ours = json.loads(run(*fit, "--fitted", our_eta)[0])
    eta, se = np.loadtxt(our_eta, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    gaps = np.quantile(np.abs(eta - np.loadtxt(their_eta, skiprows=1)) / se, [0.5, 1])
    print(f"Eta differs by {gaps[0]:.1g} standard errors in the median row, and by up to {gaps[1]:.1g}")
    if not (all(gaps < allowed) and (method == "bam" or -0.02 < ours["reml"] - theirs["reml"] < 1e-3)):
        sys.exit("the fits disagree")

    runs = [metered(*fit) for _ in range(5)]
    seconds = statistics.median(cost.wall for _, cost in runs)
    their_seconds = theirs["read"] + theirs["fit"]
    ratio, peak = their_seconds / seconds, max(cost.peak for _, cost in runs)
    peer = f"mgcv {theirs['version']}'s {method} with {theirs['blas']}"
    print(f"{peer}: {their_seconds:.2f} s, {their_cost.peak / 1e6:.0f} MB")
    print(f"fitgraph on {ours['execution']['devices'][0]}: {seconds:.2f} s, {peak / 1e6:.0f} MB, {ratio:.1f}x as fast")
    return bool(ratio >= target and peak < their_cost.peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    if unknown := set(args.methods) - set(METHODS):
        parser.error(f"mgcv has no method {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(args.fitgraph, method, args.rows, folder) for method in args.methods]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
