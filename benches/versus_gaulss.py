"""Time a location-scale model of 50,000 simulated rows on the CPU beside mgcv's gam, after checking that they agree.

Usage: python3 versus_gaulss.py FITGRAPH
Needs what versus_mgcv.py does. fitgraph's time is the whole command's, and mgcv's is that of reading and fitting.
Exits 1 below the target.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run

TARGET = 100
TERMS = " + ".join(["~ sex", *(f's({name}, bs="cr")' for name in ("age", "bmi", "prs", "pc1"))])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "cohort.csv")
        cohort.write(cohort.cohort(50_000, seed=1), str(data))
        model = ("--family", "gaulss", "--formula", f"sbp {TERMS}", "--formula", TERMS)
        runs = [run(sys.argv[1], "fit", data, *model, "--gpu", "off", "--json") for _ in range(5)]
        ours = json.loads(runs[0][0])
        script = Path(__file__).with_name("gaulss_fit.R")
        theirs = json.loads(run("Rscript", script, data, f"sbp {TERMS}", TERMS, *map(str, ours["sp"].values()))[0])
    if not (abs(ours["reml"] - theirs["reml_at_given"]) < 1e-3 and ours["reml"] < theirs["reml"] + 1e-3):
        sys.exit(f"the fits disagree: {ours['reml']} against {theirs}")
    seconds = statistics.median(seconds for _, seconds in runs)
    ratio = theirs["seconds"] / seconds
    print(f"mgcv {theirs['version']}: {theirs['seconds']:.1f} s; fitgraph: {seconds:.3f} s, {ratio:.0f}x as fast")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
