"""Count the small p-values of simulated rare traits that have no signal.

Usage: python3 null_traits.py FITGRAPH [--traits K] [--rows N] [--seed N] [--family NAME] [--gpu MODE]
Each trait has 10 to 100 events. Its terms are a carrier status of 0.5%, a skewed covariate, and a smooth of another.
Exits 1 if any term has more p-values below a level than chance would give one time in a thousand.
"""

import argparse
import csv
import math
import sys
import tempfile
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
from process import run

TERMS = ("carrier", "dose", "s(crp)")
LEVELS = (1e-3, 1e-4)


def simulate(traits: int, rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    columns = {
        "carrier": pa.array((rng.random(rows) < 0.005).astype(np.int8)),
        "dose": pa.array(rng.lognormal(0, 1, rows).round(2)),
        "crp": pa.array(rng.lognormal(0.3, 1.1, rows).round(2)),
    }
    for number in range(traits):
        risk = np.exp(rng.uniform(np.log(10), np.log(100))) / rows
        columns[f"t{number}"] = pa.array((rng.random(rows) < risk).astype(np.int8))
    return pa.table(columns)


def most_by_chance(mean: float) -> int:
    """The 99.9th percentile of a Poisson count."""
    count, total = -1, 0.0
    while total < 0.999:
        count += 1
        total += math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--traits", type=int, default=20_000)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--family", default="binomial")
    parser.add_argument("--gpu", default="off")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        data, results = Path(folder, "null.parquet"), Path(folder, "results.csv")
        cohort.write(simulate(args.traits, args.rows, args.seed), str(data))
        model = ["--formula", '~ carrier + dose + s(crp, bs="cr")', "--family", args.family, "--gpu", args.gpu]
        _, seconds = run(args.fitgraph, "fit", data, *model, "--traits", "t*", "--results", results, codes=(0, 4))
        rows = [row for row in csv.DictReader(results.open()) if row["status"] == "converged"]

    print(f"{len(rows)} of {args.traits} traits converged, in {seconds:.0f} s")
    print("| Term | Below 0.01 |", " | ".join(f"Below {level:g}" for level in LEVELS), "| Least |")
    print("| Expected |", " | ".join(f"{level * len(rows):.0f}" for level in (0.01, *LEVELS)), "| |")
    is_calibrated = len(rows) >= 0.99 * args.traits
    for term in TERMS:
        p = np.array([float(row[f"{term}_p"].replace("NA", "nan")) for row in rows])
        counts = [int((p < level).sum()) for level in (0.01, *LEVELS)]
        print(f"| `{term}` |", " | ".join(map(str, counts)), f"| {p.min():.1e} |")
        is_calibrated &= not np.isnan(p).any()
        is_calibrated &= all((p < level).sum() <= most_by_chance(level * len(rows)) for level in LEVELS)
    sys.exit(not is_calibrated)


if __name__ == "__main__":
    main()
