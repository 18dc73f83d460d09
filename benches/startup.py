"""Time the whole command on a GPU, from Parquet to the summary, beside a process that only creates a CUDA context.

Usage: python3 startup.py FITGRAPH [--rows N]
The first command has an empty cache. Each formula after it is new, and is then run again. Warm times are medians of 5.
Exits 1 if any misses its target.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run
from versus_mgcv import FORMULA

# The seconds beyond a bare context, with an empty cache and with a full one.
MOST_COLD, MOST_WARM = 2.0, 0.5
MOST_NEW_OVER_AGAIN = 1.2
PLANE, MOST_PLANE = "y ~ s(pc1, pc2, k=100)", 0.6
NEW_FORMULAS = [
    FORMULA.replace('bs="cr"', 'bs="tp"'),
    'y ~ centre + te(age, bmi, k=12) + s(prs, by=sex, k=20) + s(sbp, by=centre, bs="cr", k=10)',
    PLANE,
    "y ~ sex * age + I(bmi^2) + offset(0.1 * prs)",
    'y ~ s(age, bs="ps", k=25) + ti(sbp, pc3, k=6) + s(centre, bs="re")',
]
CONTEXT = """
import ctypes, time
start, context = time.perf_counter(), ctypes.c_void_p()
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
print(time.perf_counter() - start)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=500_000)
    args = parser.parse_args()
    # NVRTC would otherwise find its earlier work in the driver's cache.
    os.environ["CUDA_CACHE_DISABLE"] = "1"

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cohort.parquet")
        cohort.write(cohort.cohort(args.rows, seed=1), str(data))
        command = (args.fitgraph, "fit", data, "--family", "binomial", "--gpu", "required", "--cache", folder, "--json")

        def fit(formula: str) -> tuple[float, int]:
            """The seconds, and the sources compiled."""
            output, seconds = run(*command, "--formula", formula)
            return seconds, json.loads(output)["execution"]["compiles"]

        cold, sources = fit(FORMULA)
        turns = [(fit(FORMULA)[0], float(run(sys.executable, "-c", CONTEXT)[0])) for _ in range(5)]
        warm, context = map(statistics.median, zip(*turns, strict=True))
        print(f"A bare context: {context:.2f} s. The command: {cold:.2f} s with {sources} compiles, then {warm:.2f} s")
        missed = cold - context > MOST_COLD or warm - context > MOST_WARM

        print("| Formula | Compiles | New, s | Again, s | Ratio |\n|---|---|---|---|---|")
        for formula in NEW_FORMULAS:
            new, compiles = fit(formula)
            again = statistics.median(fit(formula)[0] for _ in range(5))
            print(f"| `{formula:.50}` | {compiles} | {new:.2f} | {again:.2f} | {new / again:.2f} |")
            missed |= compiles > 0 or new > MOST_NEW_OVER_AGAIN * again or (formula == PLANE and again > MOST_PLANE)
    sys.exit(missed)


if __name__ == "__main__":
    main()
