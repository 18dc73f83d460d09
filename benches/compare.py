"""Rerun the comparisons of docs/performance.md, and list any that miss their targets.

Usage: python3 benches/compare.py cpu|gpu
Those on the CPU need R with mgcv, survival, lme4, data.table and jsonlite. Those on a GPU need PyTorch, JAX, CuPy,
SciPy and the Python package. Both need NumPy and PyArrow.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SUITES = {
    "cpu": [
        "versus_mgcv.py",
        "versus_gaulss.py",
        "versus_cox.py",
        "versus_lme4.py",
        "ratings.py lmer",
        "ratings.py memory",
        "pairs_coverage.py",
        "bases.py",
        "scaling.py",
        "interrupt.py",
        "rare_traits.py",
        "null_traits.py",
        "warp_coverage.py",
    ],
    "gpu": [
        "fit",
        "pass",
        "likelihoods",
        "batch",
        "traits.py",
        "residuals.py",
        "from_python.py",
        "cox_traits.py",
        "ratings.py gpu",
        "arrow",
        "cells",
        "ops",
        "engine",
        "scale",
        "startup.py",
        "placement.py",
        "interrupt.py --gpu required",
    ],
}


def passes(name: str) -> bool:
    first, *rest = name.split()
    script = [sys.executable, "-B", f"benches/{first}", "target/release/fitgraph", *rest]
    command = script if first.endswith(".py") else ["cargo", "bench", "--quiet", "--bench", first, *rest]
    print(f"\n## {name}\n", flush=True)
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    names = SUITES[parser.parse_args().suite]
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    missed = [name for name in names if not passes(name)]
    sys.exit(f"missed or failed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
