"""Time the whole command on a GPU, from Parquet to the summary, beside a process that only creates a CUDA context.

Usage: python3 startup.py FITGRAPH [--rows N]
Times are medians of 5. Exits 1 if, with its kernels cached, the command takes over 0.5 s more than the context.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run
from versus_mgcv import FORMULA

MOST_EXTRA = 0.5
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

    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cohort.parquet")
        cohort.write(cohort.cohort(args.rows, seed=1), str(data))
        fit = (args.fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--gpu", "required")
        _, cold = run(*fit, "--cache", folder)
        turns = [(run(*fit, "--cache", folder)[1], float(run(sys.executable, "-c", CONTEXT)[0])) for _ in range(5)]
        parts = json.loads(run(*fit, "--cache", folder, "--json")[0])["seconds"]

    warm, context = map(statistics.median, zip(*turns, strict=True))
    print(f"A bare context: {context:.2f} s. The command: {cold:.2f} s with an empty cache, and then {warm:.2f} s")
    print(", ".join(f"{name} {seconds:.3f}" for name, seconds in parts.items()))
    sys.exit(bool(warm - context > MOST_EXTRA))


if __name__ == "__main__":
    main()
