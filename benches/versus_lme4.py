"""Time simulated Gaussian mixed models on the CPU beside lme4's lmer, after checking that they agree.

Usage: python3 versus_lme4.py FITGRAPH [--rows N] [--groups N]
Needs NumPy, PyArrow, and R with lme4, data.table and jsonlite. Both times include reading the CSV file.
fitgraph's is the whole process. lmer's leaves out starting R, and its check of the gradient. Exits 1 below the floor.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
from process import run

FLOOR = 10
FIXED = "y ~ time + age + sex"
MODELS = {
    "Intercepts": ('s(id, bs="re")', "(1 | id)"),
    "Intercepts and slopes": ('s(id, bs="re") + s(time, id, bs="re")', "(1 | id) + (0 + time | id)"),
}


def visits(rows: int, groups: int) -> pa.Table:
    """Each person has at least one visit, and the visits are in no order."""
    rng = np.random.default_rng(1)
    person = rng.permutation(np.r_[np.arange(groups), rng.integers(groups, size=rows - groups)])
    time, age, male = rng.uniform(0, 5, rows), rng.uniform(40, 70, groups)[person], rng.integers(2, size=groups)[person]
    intercept, slope = rng.normal(0, [[0.8], [0.2]], (2, groups))[:, person]
    y = 2 + (0.3 + slope) * time + 0.02 * age + 0.4 * male + intercept + rng.normal(size=rows)
    ids, sex = pa.array([f"p{i:06d}" for i in range(groups)]).take(person), pa.array(["female", "male"]).take(male)
    return pa.table({"id": ids, "y": y.round(4), "time": time.round(3), "age": age.round(1), "sex": sex})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--groups", type=int, default=100_000)
    args, ratios = parser.parse_args(), []

    with tempfile.TemporaryDirectory() as folder:
        data, our_eta, their_eta = (Path(folder, name) for name in ("visits.csv", "ours.csv", "theirs.csv"))
        cohort.write(visits(args.rows, args.groups), str(data))
        for name, (smooths, bars) in MODELS.items():
            fit = (args.fitgraph, "fit", data, "--formula", f"{FIXED} + {smooths}", "--gpu", "off")
            ours = json.loads(run(*fit, "--json", "--fitted", our_eta)[0])
            script = Path(__file__).with_name("lme4_fit.R")
            theirs = json.loads(run("Rscript", script, data, f"{FIXED} + {bars}", their_eta)[0])
            eta, se = np.loadtxt(our_eta, delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
            estimates, errors = np.array([(term["estimate"], term["se"]) for term in ours["parametric"].values()]).T
            gaps = {
                "REML": ours["reml"] - theirs["reml"],
                "variances": np.array([*ours["variances"].values(), ours["scale"]]) / theirs["variances"] - 1,
                "estimates": (estimates - theirs["estimates"]) / errors,
                "errors": errors / theirs["errors"] - 1,
                "fitted values": (eta - np.loadtxt(their_eta, skiprows=1)) / se,
            }
            print(f"{name} differ in", ", ".join(f"{key} by {np.abs(gap).max():.0e}" for key, gap in gaps.items()))
            if not all(np.abs(gap).max() < 1e-3 for gap in gaps.values()):
                sys.exit("the fits disagree")
            seconds = statistics.median(run(*fit)[1] for _ in range(5))
            ratios.append(theirs["seconds"] / seconds)
            print(f"lme4 {theirs['version']}: {theirs['seconds']:.1f} s; fitgraph: {seconds:.2f} s, {ratios[-1]:.1f}x")
    sys.exit(bool(min(ratios) < FLOOR))


if __name__ == "__main__":
    main()
