"""Time crossed random effects on simulated ratings, whose users and items are as skewed as real ones.

Usage: python3 ratings.py FITGRAPH lmer|memory|gpu [--shape ROWS USERS ITEMS]
Needs NumPy and PyArrow, and `lmer` needs R with lme4, data.table and jsonlite. Exits 1 if it misses its target.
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
from process import metered, run

FORMULA = "rating ~ x + (1 | user) + (1 | item)"
SPREADS = {"user": 0.4, "item": 0.5}
TIMES_LMER = 6
SECONDS_ON_GPU = {(10_000_000, 70_000, 10_000): 10, (25_000_000, 162_000, 59_000): 120}


def write(path: Path, rows: int, users: int, items: int) -> Path:
    rng = np.random.default_rng(1)
    columns = {"x": rng.normal(size=rows).round(3)}
    rating = 3.5 + 0.2 * columns["x"] + rng.normal(0, 0.85, rows)
    for (name, spread), count, skew in zip(SPREADS.items(), (users, items), (1.0, 1.4), strict=True):
        shares = rng.lognormal(0, skew, count)
        level = rng.permutation(np.repeat(np.arange(count), rng.multinomial(rows, shares / shares.sum())))
        columns[name] = level
        rating += rng.normal(0, spread, count)[level]
    cohort.write(pa.table(columns | {"rating": rating.round(2)}), str(path))
    return path


def fit(fitgraph: str, data: Path, mode: str) -> tuple[str | Path, ...]:
    return fitgraph, "fit", data, "--formula", FORMULA, "--gpu", mode


def beside_lmer(fitgraph: str, folder: Path) -> bool:
    data = write(folder / "ratings.csv", 100_000, 3000, 1200)
    script = Path(__file__).with_name("lme4_fit.R")
    runs = [json.loads(run("Rscript", script, data, FORMULA, folder / "eta.csv")[0]) for _ in range(3)]
    gap = json.loads(run(*fit(fitgraph, data, "off"), "--json")[0])["reml"] - runs[0]["reml"]
    ours = statistics.median(run(*fit(fitgraph, data, "off"))[1] for _ in range(5))
    theirs: float = statistics.median(each["seconds"] for each in runs)
    print(f"lme4 {runs[0]['version']}: {theirs:.2f} s; fitgraph: {ours:.2f} s, {theirs / ours:.1f}x; REML by {gap:.0e}")
    return abs(gap) < 1e-3 and theirs / ours >= TIMES_LMER


def memory(fitgraph: str, folder: Path) -> bool:
    """The larger case has ten times the rows, the users, and the square of the items."""
    peaks = []
    for shape in (300_000, 9000, 1200), (3_000_000, 90_000, 3795):
        cost = metered(*fit(fitgraph, write(folder / "ratings.parquet", *shape), "off"))[1]
        peaks.append(cost.peak)
        print(shape, cost)
    print(f"{peaks[1] / peaks[0]:.1f} times the memory")
    return peaks[1] <= 11 * peaks[0]


def on_gpu(fitgraph: str, folder: Path, shape: tuple[int, int, int]) -> bool:
    run(*fit(fitgraph, write(folder / "small.parquet", 100_000, 3000, 1200), "required"))
    summary, seconds = run(*fit(fitgraph, write(folder / "ratings.parquet", *shape), "required"))
    print(summary, shape, f"{seconds:.1f} s")
    return seconds <= SECONDS_ON_GPU.get(shape, np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("part", choices=["lmer", "memory", "gpu"])
    parser.add_argument("--shape", type=int, nargs=3, default=next(iter(SECONDS_ON_GPU)))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.part == "gpu":
            is_met = on_gpu(args.fitgraph, Path(folder), tuple(args.shape))
        else:
            is_met = (beside_lmer if args.part == "lmer" else memory)(args.fitgraph, Path(folder))
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
