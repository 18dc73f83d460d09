"""Time how long a fit of the simulated cohort takes to end after Ctrl-C.

Usage: python3 interrupt.py FITGRAPH [--rows N] [--gpu MODE]
It interrupts at eight moments of the fit, with and without --trace. Exits 1 if any takes over a second.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cohort
from process import run
from versus_mgcv import FORMULA

MOMENTS = 8


def delay(command: list[str], moment: float) -> float | None:
    """The seconds from the signal to the process's end, unless it finished its work first."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(moment)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        if process.wait() not in (0, -signal.SIGINT):
            sys.exit(f"the command failed with {process.returncode}")
        return time.perf_counter() - start if process.returncode else None


def longest(command: list[str], whole: float) -> float:
    delays = [delay(command, whole * i / (MOMENTS + 1)) for i in range(1, MOMENTS + 1)]
    if delays.count(None) > 2:
        sys.exit("the signal did not end the command")
    return max(own for own in delays if own is not None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--gpu", default="off")
    args = parser.parse_args()

    # A shell starts its background jobs with the signal ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/cohort.parquet"
        cohort.write(cohort.cohort(args.rows, seed=1), data)
        fit = [args.fitgraph, "fit", data, "--formula", FORMULA, "--family", "binomial", "--gpu", args.gpu]
        whole = min(run(*fit)[1] for _ in range(2))
        plain, traced = (longest(fit + more, whole) for more in ([], ["--trace", str(Path(folder, "fit.html"))]))
    print(f"A fit of {whole:.2f} s ends at most {plain:.2f} s after Ctrl-C, or {traced:.2f} s with --trace")
    sys.exit(max(plain, traced) > 1)


if __name__ == "__main__":
    main()
