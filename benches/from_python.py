"""Time a second fit on a resident design from Python, beside the library's own clock for the same fit.

Usage: python3 benches/from_python.py [BINARY] [--gpu required|off] [--rows N]
It needs the Python package. It exits 1 if Python takes over 1.2 times as long.
"""

import argparse
import statistics
import sys
import time

import fitgraph
from cohort import cohort

TARGET = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", help="unused")
    parser.add_argument("--gpu", choices=["required", "off"], default="required")
    parser.add_argument("--rows", type=int, default=500_000)
    args = parser.parse_args()
    wide = [f"s({name}, bs='cr', k=20)" for name in ["age", "bmi", "sbp", "prs"]]
    narrow = [f"s(pc{j}, bs='cr', k=10)" for j in range(1, 11)]
    table = cohort(args.rows, seed=1)
    design = fitgraph.Design("~ " + " + ".join(["sex", "centre", *wide, *narrow]), table, "binomial", gpu=args.gpu)
    y = table["y"].to_numpy().astype(float)
    design.fit(y, fitted=False)
    outside, inside = [], []
    for _ in range(9):
        started = time.perf_counter()
        fit = design.fit(y, fitted=False)
        outside.append(time.perf_counter() - started)
        inside.append(fit.info["seconds"])
    python, rust = statistics.median(outside), statistics.median(inside)
    uploaded = fit.info["execution"]["bytes_to_device"] / 1e6
    print(
        f"Python {1e3 * python:.1f} ms, Rust {1e3 * rust:.1f} ms: {python / rust:.2f}x, with {uploaded:.1f} MB uploaded"
    )
    sys.exit(python > TARGET * rust)


if __name__ == "__main__":
    main()
