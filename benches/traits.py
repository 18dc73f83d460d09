"""Time many traits of the simulated cohort beside PyTorch fitting them one by one, and check that they agree.

Usage: python3 traits.py FITGRAPH [--rows N] [--traits K] [--sample S] [--data FILE.parquet] [--device cuda|cpu]
Needs NumPy, PyArrow, SciPy and PyTorch. fitgraph's time is the whole process, from Parquet to the table of results,
with its kernels in the cache. PyTorch's is that of the first S traits, warm and resident, scaled to K. It leaves out
reading, building the design, and the tests of the smooths. Exits 1 if it misses a target, or if ten times the traits
take over 11 times the time or memory.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cohort

FLOOR = 36
# On an H100, for 1,000 traits of 500,000 rows.
MOST_SECONDS, MOST_WITH_THIN_PLATES, MOST_GIGABYTES = 3.0, 7.0, 4.0
SMOOTHS = dict.fromkeys(("age", "bmi", "sbp", "prs"), 20) | {f"pc{j}": 10 for j in range(1, 11)}
FACTORS = ["sex", "centre"]
FORMULA = "~ " + " + ".join([*FACTORS, *(f's({name}, bs="cr", k={k})' for name, k in SMOOTHS.items())])

Row = dict[str, str]
Fit = dict[str, float]


def ours(command: list[str], names: list[str]) -> tuple[list[Row], float, float]:
    """The results, the seconds, and the most gigabytes that the host held."""
    with tempfile.TemporaryDirectory() as folder:
        results, start = Path(folder, "results.csv"), time.perf_counter()
        process = subprocess.Popen([*command, "--traits", ",".join(names), "--results", results])
        # The peak that wait4 gives would include this process's own, from before the fork.
        status, peak = Path(f"/proc/{process.pid}/status"), 0
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = next((int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line), peak)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        if process.wait():
            sys.exit("not every trait converged")
        return list(csv.DictReader(results.read_text().splitlines())), seconds, peak * 1024 / 1e9


def theirs(data: str, names: list[str], device: str) -> tuple[list[Fit], float]:
    """The fits, and the mean seconds for one."""
    command = [sys.executable, str(Path(__file__).parent / "peers/reml.py"), data, device]
    fits, seconds = json.loads(subprocess.check_output([*command, json.dumps([FACTORS, SMOOTHS, names])]))
    return fits, seconds


def check(rows: list[Row], fits: list[Fit]) -> None:
    """REML can have several minima, so a few traits may end in different ones. Even they must agree on sex."""
    pairs = list(zip(rows, fits, strict=True))
    constant = statistics.median(float(row["reml"]) - fit["reml"] for row, fit in pairs)
    same, worst = 0, 0.0
    for row, fit in pairs:
        gap, edf = float(row["reml"]) - fit["reml"] - constant, float(row["edf_total"]) - fit["edf_total"]
        if abs(gap) < 0.01 and abs(edf) < 0.05 and abs(float(row["deviance"]) - fit["deviance"]) < 0.1:
            same += 1
        else:
            print(f"{row['trait']}: fitgraph's REML is {gap:+.3f} from PyTorch's, and its edf {edf:+.2f}")
        errors = [abs(float(row[f"sexmale_{part}"]) - fit[part]) / fit["se"] for part in ("estimate", "se")]
        if not all(error < 0.05 for error in errors):
            sys.exit(f"the fits of {row['trait']} disagree")
        worst = max(worst, *errors)
    print(f"{same} of {len(fits)} traits end at the same minimum; sex differs by up to {worst:.1g} standard errors")
    if same < 0.7 * len(fits):
        sys.exit("the fits disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--traits", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=20)
    parser.add_argument("--data", help="a Parquet file from cohort.py --traits, in place of a new one")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    args = parser.parse_args()

    names = [cohort.trait_name(number) for number in range(1, args.traits + 1)]
    tenth, gpu = names[: (args.traits + 9) // 10], "required" if args.device == "cuda" else "off"
    with tempfile.TemporaryDirectory() as folder:
        data = args.data or str(Path(folder, "cohort.parquet"))
        if not args.data:
            cohort.write(cohort.with_traits(cohort.cohort(args.rows, seed=1), args.traits, seed=1), data)
        command = [args.fitgraph, "fit", data, "--family", "binomial", "--gpu", gpu, "--formula", FORMULA]
        ours(command, tenth)
        _, few_seconds, few_bytes = ours(command, tenth)
        rows, seconds, gigabytes = ours(command, names)
        _, plate_seconds, plate_bytes = ours([*command[:-1], FORMULA.replace('"cr"', '"tp"')], names)
        fits, each = theirs(data, names[: args.sample], args.device)

    check(rows[: args.sample], fits)
    passes, converged = statistics.mean(fit["passes"] for fit in fits), sum(fit["converged"] for fit in fits)
    print(f"PyTorch, first {len(fits)} traits: {each * 1e3:.0f} ms and {passes:.0f} passes each, {converged} converged")
    ratio, growth = each * len(names) / seconds, max(seconds / few_seconds, gigabytes / few_bytes)
    print(f"fitgraph, {len(tenth)} traits: {few_seconds:.2f} s, {few_bytes:.2f} GB")
    print(f"fitgraph, {len(names)} traits: {seconds:.2f} s, {gigabytes:.2f} GB, {ratio:.1f} times as fast")
    print(f"With thin plates: {plate_seconds:.2f} s, {plate_bytes:.2f} GB")
    is_slow = ratio < FLOOR or seconds > MOST_SECONDS or plate_seconds > MOST_WITH_THIN_PLATES
    sys.exit(bool(is_slow or max(gigabytes, plate_bytes) > MOST_GIGABYTES or growth > 11))


if __name__ == "__main__":
    main()
