"""Simulate cohorts whose score has a warped effect, and count how often the intervals of the risk cover it.

Usage: python3 warp_coverage.py FITGRAPH [--cohorts N] [--rows N]
Needs NumPy. Exits 1 if the 95% intervals of the warped model cover under 90% of the time, on average over the scores.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from process import run

GRID = np.linspace(-2.5, 2.5, 21)
MODELS = {"no warp": (), "warp": ("--warp",)}


def risk(z: NDArray[np.float64]) -> NDArray[np.float64]:
    """The score's effect stalls in the middle of its range."""
    probit = -0.5 + 0.7 * (z - 0.8 * np.sin(1.5 * z) * np.exp(-0.15 * z**2))
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in probit])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--cohorts", type=int, default=40)
    parser.add_argument("--rows", type=int, default=3000)
    args = parser.parse_args()
    found: dict[str, list[NDArray[np.float64]]] = {name: [] for name in MODELS}
    with tempfile.TemporaryDirectory() as folder:
        data, grid, model, out = (Path(folder, name) for name in ("data.csv", "grid.csv", "model.json", "out.csv"))
        np.savetxt(grid, GRID, header="z", comments="")
        for seed in range(args.cohorts):
            rng = np.random.default_rng(seed)
            z = rng.normal(size=args.rows)
            np.savetxt(data, np.c_[rng.random(args.rows) < risk(z), z], delimiter=",", header="y,z", comments="")
            for name, options in MODELS.items():
                family = ("--family", "marginal-slope", "--score", "z", *options)
                run(args.fitgraph, "fit", data, "--formula", "y ~ 1", *family, "--save", model)
                run(args.fitgraph, "predict", model, grid, "--out", out)
                predicted = np.genfromtxt(out, delimiter=",", names=True)
                found[name].append(np.stack([predicted["mu"] - risk(GRID), predicted["mu_se"]]))

    print("| Model | Root mean squared error of the risk | Coverage |\n|---|---|---|")
    for name, runs in found.items():
        errors, spreads = np.stack(runs, axis=1)
        coverage = np.mean(np.abs(errors) < 1.96 * spreads)
        print(f"| {name} | {np.sqrt(np.mean(errors**2)):.4f} | {coverage:.1%} |")
    sys.exit(bool(coverage < 0.9))


if __name__ == "__main__":
    main()
