"""Time Cox models of many simulated traits, by the cohort model's terms, as one command on a GPU.

Usage: python3 cox_traits.py FITGRAPH [--traits K] [--rows N]
Needs NumPy and PyArrow. Each trait has its own days of follow-up, over ten years. Its kernels are in the cache.
"""

import argparse
import tempfile
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
from traits import FORMULA, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--traits", type=int, default=1000)
    args = parser.parse_args()

    names = [cohort.trait_name(number) for number in range(1, args.traits + 1)]
    table, rng = cohort.with_traits(cohort.cohort(args.rows, seed=1), args.traits, seed=1), np.random.default_rng(1)
    days = [pa.array(rng.integers(1, 3653, args.rows, dtype=np.int16)) for _ in names]
    table = pa.table([*table.columns, *days], names=[*table.column_names, *(f"days_{name}" for name in names)])
    with tempfile.TemporaryDirectory() as folder:
        data = str(Path(folder, "cohort.parquet"))
        cohort.write(table, data)
        model = ["--family", "cox", "--formula", f"Surv(`days_*`, trait) {FORMULA}"]
        command = [args.fitgraph, "fit", data, "--gpu", "required", *model]
        ours(command, names[:2])
        _, seconds, gigabytes = ours(command, names)
    print(f"{len(names)} traits: {seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
