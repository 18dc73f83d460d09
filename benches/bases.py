"""Time the default thin plate beside the cubic regression spline, on the simulated cohort and the CPU.

Usage: python3 bases.py FITGRAPH [--rows N]
Times are medians of 5, and leave out reading the file. Exits 1 if thin plates take over twice as long.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run
from versus_mgcv import FORMULA

MAX_RATIO = 2
MODELS = {
    "One smooth, Gaussian": ('sbp ~ s(prs, bs="cr")', "gaussian"),
    "One smooth, binomial": ('y ~ s(prs, bs="cr")', "binomial"),
    "14 smooths, binomial": (FORMULA, "binomial"),
}


def seconds(fitgraph: str, data: Path, formula: str, family: str) -> float:
    fit = json.loads(run(fitgraph, "fit", data, "--formula", formula, "--family", family, "--gpu", "off", "--json")[0])
    return float(sum(fit["seconds"].values()) - fit["seconds"]["read"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=500_000)
    args, ratios = parser.parse_args(), []

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cohort.csv")
        cohort.write(cohort.cohort(args.rows, seed=1), str(data))
        for name, (formula, family) in MODELS.items():
            formulas = formula, formula.replace(', bs="cr"', "")
            turns = [[seconds(args.fitgraph, data, text, family) for text in formulas] for _ in range(5)]
            cubic, plate = map(statistics.median, zip(*turns, strict=True))
            ratios.append(plate / cubic)
            print(f"| {name} | {cubic:.2f} | {plate:.2f} | {plate / cubic:.2f} |")
    sys.exit(bool(max(ratios) > MAX_RATIO))


if __name__ == "__main__":
    main()
