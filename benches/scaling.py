"""Measure how a fit's time and peak memory grow with ten times the rows, the groups or the traits, and with cores.

Usage: python3 scaling.py FITGRAPH [rows] [groups] [traits] [peak] [cores] [--gpu MODE] [--threads N]
                           [--repeats N] [--size N]
Needs Linux, NumPy and PyArrow. Each figure is of the whole process, and the least of its repeats.
Exits 1 if a ratio is above 11, or if the cohort model at 2,000,000 rows peaks at 1.5 GB or more on the CPU.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from process import Cost, metered
from versus_lme4 import FIXED, MODELS, visits
from versus_mgcv import FORMULA

MOST_RATIO = 11
PEAK_ROWS, MOST_BYTES = 2_000_000, 1.5e9
SIZES = {"rows": 200_000, "groups": 50_000, "traits": 8}
VISITS = 10
TRAIT_ROWS = 50_000


def with_traits(table: pa.Table, count: int) -> pa.Table:
    """Each is y with a fifth of its rows shuffled and a tenth missing, so that all take about as long to fit."""
    rng, y = np.random.default_rng(2), table["y"].to_numpy()
    for number in range(count):
        values = np.where(rng.random(len(y)) < 0.2, rng.permutation(y), y)
        table = table.append_column(f"t{number}", pa.array(values, mask=rng.random(len(y)) < 0.1))
    return table


def problem(kind: str, size: int, results: Path) -> tuple[pa.Table, list[str]]:
    """The data, and the options that fit it."""
    if kind == "groups":
        return visits(VISITS * size, size), ["--formula", f"{FIXED} + {MODELS['Intercepts and slopes'][0]}"]
    options = ["--family", "binomial", "--formula", FORMULA]
    if kind == "traits":
        table = with_traits(cohort.cohort(TRAIT_ROWS, seed=1), size)
        return table, [*options, "--traits", "t*", "--results", str(results)]
    return cohort.cohort(size, seed=1), options


def measure(fit: list[str], kind: str, size: int, repeats: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        data, results, costs = Path(folder, "data.parquet"), Path(folder, "results.csv"), []
        table, options = problem(kind, size, results)
        pyarrow.parquet.write_table(table, data)
        for _ in range(repeats):
            # A run would resume from the results of the one before.
            for path in set(Path(folder).iterdir()) - {data}:
                path.unlink()
            costs.append(metered(*fit, data, *options)[1])
    cost = Cost(*np.min(costs, axis=0))
    print(f"{size:9,} {kind:7}{cost}", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fitgraph")
    parser.add_argument("kinds", nargs="*", default=[*SIZES, "peak", "cores"])
    parser.add_argument("--gpu", default="off")
    parser.add_argument("--threads")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=int, help="the smaller number of rows, groups or traits")
    args, missed = parser.parse_args(), []
    if unknown := set(args.kinds) - {*SIZES, "peak", "cores"}:
        parser.error(f"cannot measure {', '.join(unknown)}")

    fit = [args.fitgraph, "fit", *(["--threads", args.threads] if args.threads else [])]
    for kind in args.kinds:
        if kind == "peak":
            met = measure([*fit, "--gpu", "off"], "rows", PEAK_ROWS, 1).peak < MOST_BYTES
        elif kind == "cores":
            cores, met = len(os.sched_getaffinity(0)), True
            for threads in sorted({1, min(2, cores), cores}):
                print(f"{threads:3} threads:", end="")
                measure(
                    [args.fitgraph, "fit", "--gpu", "off", "--threads", str(threads)], "rows", 500_000, args.repeats
                )
        else:
            size = args.size or SIZES[kind]
            one, ten = (measure([*fit, "--gpu", args.gpu], kind, n * size, args.repeats) for n in (1, 10))
            wall, cpu, peak = np.divide(ten, one)
            print(f"Ten times the {kind}: {wall:.1f} times the time, {cpu:.1f} the CPU time, {peak:.1f} the memory")
            met = max(wall, peak) <= MOST_RATIO
        if not met:
            missed.append(kind)
    sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
