"""Time simulated traits with very few cases against ordinary ones, by the cohort model on the CPU.

Usage: python3 rare_traits.py FITGRAPH [--rows N] [--traits K] [--seed N]
Each line is a run of K traits with no signal, on one thread. Exits 1 if 3 cases take over three times as long.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
from process import run
from versus_mgcv import FORMULA

CASES = (3, 10, 30, 100, 300)
TARGET = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=42_000)
    parser.add_argument("--traits", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    table = cohort.cohort(args.rows, args.seed)
    kinds = {"ordinary": args.rows // 12} | {f"rare{cases}": cases for cases in CASES}
    for kind, cases in kinds.items():
        for number in range(args.traits):
            y = (rng.permutation(args.rows) < cases).astype(np.int8)
            table = table.append_column(f"{kind}_{number}", pa.array(y))

    seconds: dict[str, float] = {}
    print("| Cases | Converged | Seconds for each | Ratio |")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cohort.parquet")
        cohort.write(table, str(data))
        model = ["--formula", FORMULA[FORMULA.index("~") :], "--family", "binomial", "--gpu=off", "--threads=1"]
        for kind, cases in kinds.items():
            traits = ["--traits", f"{kind}_*", "--results", str(Path(folder, f"{kind}.csv")), "--json"]
            output, seconds[kind] = run(args.fitgraph, "fit", data, *model, *traits, codes=(0, 4))
            each, ratio = seconds[kind] / args.traits, seconds[kind] / seconds["ordinary"]
            print(f"| {cases} | {json.loads(output)['converged']} of {args.traits} | {each:.2f} | {ratio:.1f} |")
    sys.exit(seconds["rare3"] > TARGET * seconds["ordinary"])


if __name__ == "__main__":
    main()
