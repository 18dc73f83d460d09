"""Time a run of simulated traits with and without their residuals.

Usage: python3 benches/residuals.py BINARY [--gpu required|off] [--rows N] [--traits K]
Each time is the run's `seconds.fit`, which leaves out any wait for the disk. It exits 1 if residuals add over 30%.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cohort

TARGET = 1.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--gpu", choices=["required", "off"], default="required")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--traits", type=int, default=1000)
    args = parser.parse_args()
    wide = [f"s({name}, bs='cr', k=20)" for name in ["age", "bmi", "sbp", "prs"]]
    narrow = [f"s(pc{j}, bs='cr', k=10)" for j in range(1, 11)]
    formula = "~ " + " + ".join(["sex", "centre", *wide, *narrow])
    with tempfile.TemporaryDirectory() as folder:
        table = cohort.with_traits(cohort.cohort(args.rows, seed=1), args.traits, seed=1)
        cohort.write(table.append_column("eid", [list(range(args.rows))]), f"{folder}/cohort.parquet")
        command = [
            args.binary.resolve(),
            "fit",
            "cohort.parquet",
            "--formula",
            formula,
            "--family=binomial",
            "--id=eid",
        ]

        def seconds(*more: str) -> float:
            Path(folder, "results.csv").unlink(missing_ok=True)
            line = [*command, "--traits=t*", "--results=results.csv", "--json", f"--gpu={args.gpu}", *more]
            return float(json.loads(subprocess.run(line, cwd=folder, capture_output=True).stdout)["seconds"]["fit"])

        plain, more = min(seconds(), seconds()), seconds("--residuals=residuals.parquet")
    print(
        f"{args.traits} traits of {args.rows} rows: {plain:.2f} s, and {more:.2f} s with residuals: {more / plain:.2f}x"
    )
    sys.exit(more > TARGET * plain)


if __name__ == "__main__":
    main()
