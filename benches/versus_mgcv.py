"""Time the simulated cohort's model on the CPU beside mgcv's gam, after checking that they agree.

Usage: python3 versus_mgcv.py FITGRAPH [--rows N]
Needs NumPy, PyArrow, and R with mgcv, data.table and jsonlite. Both sides may use every core.
fitgraph's time is the whole process. mgcv's leaves out starting R. Exits 1 below the floor.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cohort
import numpy as np

FLOOR = 20
SMOOTHS = [f's({name}, bs="cr", k=20)' for name in ("age", "bmi", "sbp", "prs")]
SMOOTHS += [f's(pc{j}, bs="cr", k=10)' for j in range(1, 11)]
FORMULA = " + ".join(["y ~ sex + centre", *SMOOTHS])


def run(*command: str | Path) -> tuple[str, float]:
    """A command's output, and the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=50_000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        data, our_eta, their_eta = (Path(folder, name) for name in ("cohort.csv", "ours.csv", "theirs.csv"))
        cohort.write(cohort.cohort(args.rows, seed=1), str(data))
        fit = (args.fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--gpu", "off")
        ours = json.loads(run(*fit, "--json", "--fitted", our_eta)[0])
        theirs = json.loads(run("Rscript", Path(__file__).with_name("mgcv_fit.R"), data, FORMULA, their_eta)[0])
        eta, se = np.loadtxt(our_eta, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
        gap = np.max(np.abs(eta - np.loadtxt(their_eta, skiprows=1)) / se)
        print(f"REML {ours['reml']:.4f} and {theirs['reml']:.4f}; eta differs by up to {gap:.1g} standard errors")
        # mgcv runs with its default tolerances here, which stop it short of the optimum.
        if not (gap < 0.1 and -0.02 < ours["reml"] - theirs["reml"] < 1e-3):
            sys.exit("the fits disagree")
        seconds = statistics.median(run(*fit)[1] for _ in range(5))

    ratio = theirs["seconds"] / seconds
    print(f"mgcv {theirs['version']} with {theirs['blas']}: {theirs['seconds']:.1f} s")
    print(f"fitgraph on {ours['execution']['devices'][0]}: {seconds:.2f} s, {ratio:.1f} times as fast")
    sys.exit(bool(ratio < FLOOR))


if __name__ == "__main__":
    main()
