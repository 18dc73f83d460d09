"""Simulate a binary response at two visits of each person, and count how often the 95% intervals cover the truth.

Usage: python3 pairs_coverage.py FITGRAPH [--cohorts N] [--people N]
Needs NumPy. Exits 1 if a coverage under quadrature is more than three of its standard errors from 95%.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from process import run

TRUTH = {"(Intercept)": -3.0, "within": 0.5, "between": 0.5, "sd": 2.5}


def intervals(output: str) -> NDArray[np.float64]:
    """Each estimate, with its low and high ends."""
    fit = json.loads(output)
    rows = [term["estimate"] + 1.96 * term["se"] * np.array([0, -1, 1]) for term in fit["parametric"].values()]
    group = fit["random"]["id"]
    return np.array([*rows, [group["sd"]["(Intercept)"], *group["sd_interval"]["(Intercept)"]]], dtype=float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--people", type=int, default=2000)
    args = parser.parse_args()
    truth, person = np.array(list(TRUTH.values())), np.arange(args.people).repeat(2)
    found: dict[str, list[NDArray[np.float64]]] = {"laplace": [], "quadrature": []}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "visits.csv")
        for seed in range(args.cohorts):
            rng = np.random.default_rng(seed)
            between, effect = rng.normal(size=(2, args.people))[:, person]
            x = np.c_[np.ones(len(person)), rng.normal(size=len(person)), between, effect]
            y = rng.logistic(size=len(person)) < x @ truth
            np.savetxt(data, np.c_[y, x[:, 1:3], person], "%g", ",", header="y,within,between,id", comments="")
            model = ("--family", "binomial", "--formula", "y ~ within + between + (1 | id)", "--json", "--gpu", "off")
            for method, runs in found.items():
                runs.append(intervals(run(args.fitgraph, "fit", data, *model, "--integrate", method)[0]))

    print("| Mean and coverage |", " | ".join(f"{name} = {value}" for name, value in TRUTH.items()), "|")
    for method, runs in found.items():
        estimates, low, high = np.transpose(runs, (2, 0, 1))
        coverage = np.mean((low < truth) & (truth < high), axis=0)
        cells = (f"{mean:.2f}, {part:.1%}" for mean, part in zip(estimates.mean(axis=0), coverage, strict=True))
        print(f"| {method} |", " | ".join(cells), "|")
    sys.exit(bool(np.abs(coverage - 0.95).max() > 3 * np.sqrt(0.95 * 0.05 / args.cohorts)))


if __name__ == "__main__":
    main()
