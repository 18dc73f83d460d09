"""Time the simulated cohort's model under --gpu auto, off and required, from 1,000 to 5,000,000 rows.

Usage: python3 placement.py FITGRAPH [ROWS...]
Each time is the whole command's, with the devices measured and the kernels cached: the median of three,
or one run if that takes over 5 seconds. Exits 1 if auto takes over 1.25 times the better of the others.
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run
from versus_mgcv import FORMULA

MODES = ("off", "required", "auto")
ROWS = (1_000, 10_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 5_000_000)


def compare(fitgraph: str, data: Path, rows: int) -> float:
    """Print one line of the table, and return auto's ratio."""
    times: dict[str, list[float]] = {mode: [] for mode in MODES}
    results = {}
    while len(times["auto"]) < 3 and max(times["off"], default=0) < 5:
        for mode in MODES:
            text, seconds = run(
                fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--json", "--gpu", mode
            )
            times[mode].append(seconds)
            results[mode] = json.loads(text)
    if not all(abs(result["reml"] - results["off"]["reml"]) < 1e-3 for result in results.values()):
        sys.exit(f"the fits of {rows} rows disagree")
    off, required, auto = (statistics.median(times[mode]) for mode in MODES)
    ratio, chosen = auto / min(off, required), results["auto"]["execution"]
    print(
        f"| {rows:,} | {off:.2f} | {required:.2f} | {auto:.2f} | {chosen['path']} | {ratio:.2f} | {chosen['reason']} |"
    )
    return ratio


def main() -> None:
    fitgraph, ratios = sys.argv[1], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FITGRAPH_CACHE"], data = folder, Path(folder, "cohort.csv")
        cohort.write(cohort.cohort(5000, seed=1), str(data))
        run(fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--gpu", "required")
        print(run(fitgraph, "devices")[0])
        print("| Rows | off, s | required, s | auto, s | auto ran on | Ratio | Reason |\n|---|---|---|---|---|---|---|")
        for rows in map(int, sys.argv[2:] or ROWS):
            cohort.write(cohort.cohort(rows, seed=1), str(data))
            ratios.append(compare(fitgraph, data, rows))
    sys.exit(max(ratios) > 1.25)


if __name__ == "__main__":
    main()
