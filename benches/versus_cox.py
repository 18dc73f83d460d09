"""Time Cox models of the simulated cohort on the CPU beside mgcv's gam and survival's coxph, if they agree.

Usage: python3 versus_cox.py FITGRAPH
Needs what versus_mgcv.py does. fitgraph's time is the whole command's, and R's is that of reading and fitting.
Any positive column serves as a time. Exits 1 below a target.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import cohort
from process import run

SMOOTHS = " + ".join(["~ sex", *(f's({name}, bs="cr")' for name in ("age", "bmi", "prs", "pc1"))])
LINES = "~ sex + centre + bmi + prs + pc1 + pc2 + pc3 + pc4"
# The peer, the rows, the model, the figure that both must give, and the target.
CASES = [
    ("mgcv", 50_000, "Surv(sbp, y)", SMOOTHS, "breslow", "reml", 30),
    ("survival", 500_000, "Surv(age, age + sbp / 10, y)", LINES, "efron", "loglik", 10),
]


def main() -> None:
    is_slow = False
    for peer, rows, left, terms, ties, key, target in CASES:
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "cohort.csv")
            cohort.write(cohort.cohort(rows, seed=1), str(data))
            model = ("--family", "cox", "--ties", ties, "--formula", f"{left} {terms}")
            runs = [run(sys.argv[1], "fit", data, *model, "--gpu", "off", "--json") for _ in range(5)]
            fit, script = json.loads(runs[0][0]), Path(__file__).with_name("cox_fit.R")
            theirs = json.loads(run("Rscript", script, data, peer, terms, *map(str, fit["sp"].values()))[0])
        ours = fit[key]
        if not (abs(ours - theirs["at_given"]) < 0.01 and ours < theirs["criterion"] + 0.01):
            sys.exit(f"the fits disagree: {ours} against {theirs}")
        seconds = statistics.median(seconds for _, seconds in runs)
        ratio = theirs["seconds"] / seconds
        print(f"{peer} {theirs['version']}: {theirs['seconds']:.1f} s; fitgraph: {seconds:.3f} s, {ratio:.0f}x as fast")
        is_slow |= ratio < target
    sys.exit(is_slow)


if __name__ == "__main__":
    main()
