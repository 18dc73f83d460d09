"""Simulate models that are hard to fit, and compare the REML scores that fitgraph and mgcv reach.

Usage: python3 hard_models.py FITGRAPH [--models N] [--seed N] [--folder DIR]
Needs NumPy, PyArrow, and R with mgcv and jsonlite. With --folder, the data and mgcv's scores are kept for the next run.
A draw that mgcv finds to be wholly separated has no score to reach. It is counted apart, and another is drawn.
Exits 1 unless 99% converge, 99% come within 0.01 of mgcv's score or below it, and each separated fit warns of that.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cohort
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from process import run

KINDS = ("rare cases", "near-separation", "concurvity", "heavy tails", "tiny n", "lambda to infinity", "lambda to 0")
Model = dict[str, str]
Column = NDArray[np.float64]


def response(rng: np.random.Generator, kind: str, family: str, link: str, eta: Column) -> Column:
    n, noise = len(eta), 1e-4 if kind == "lambda to 0" else 0.5
    if family == "gaussian":
        y = eta + noise * (rng.standard_t(1.5, n) if kind == "heavy tails" else rng.normal(size=n))
    elif family == "binomial":
        latent = {"logit": rng.logistic(size=n), "probit": rng.normal(size=n), "cloglog": rng.gumbel(size=n)}[link]
        cases = rng.integers(5, 25) if kind == "rare cases" else int(n * rng.uniform(0.25, 0.5))
        y = eta + latent >= np.sort(eta + latent)[-cases]
    elif family == "gamma":
        shape = 0.3 if kind == "heavy tails" else noise**-2
        y = np.exp(eta) * rng.gamma(shape, 1 / shape, n)
    else:
        mean = np.exp(eta + {"rare cases": np.log(20 / n), "lambda to 0": 8}.get(kind, 1))
        shape = 0.3 if kind == "heavy tails" else 3
        y = rng.poisson(mean * (rng.gamma(shape, 1 / shape, n) if family == "negbin" or kind == "heavy tails" else 1))
    return np.asarray(y, float)


def simulate(seed: int, number: int, folder: Path) -> Model:
    rng, kind = np.random.default_rng([seed, number]), KINDS[number % len(KINDS)]
    families = {
        "rare cases": ["binomial", "binomial", "poisson", "negbin"],
        "near-separation": ["binomial"],
        "heavy tails": ["gaussian", "gamma", "poisson", "negbin"],
        "lambda to 0": ["gaussian", "gamma", "poisson"],
    }.get(kind, ["gaussian", "binomial", "poisson", "gamma", "negbin"])
    family = str(rng.choice(families))
    usual = "identity" if family == "gaussian" else "log"
    link = str(rng.choice(["logit", "logit", "probit", "cloglog"])) if family == "binomial" else usual
    n = int(rng.integers(*{"tiny n": (18, 40), "rare cases": (500, 3000)}.get(kind, (150, 600))))

    a, b, c = rng.uniform(-1, 1, (3, n))
    if kind == "concurvity":
        b = np.sin(rng.uniform(1, 3) * a) + 10 ** rng.uniform(-3, -1) * rng.normal(size=n)
    group = rng.integers(6, size=n)
    if kind == "lambda to infinity":
        eta = rng.choice([0, 1]) * a + rng.choice([0, 0.5]) * b
    else:
        eta = np.sin(rng.uniform(2, 6) * a) + rng.uniform(0, 1) * b**2 + rng.normal(0, 0.3, 6)[group]
    eta *= rng.uniform(5, 15) if kind == "near-separation" else 1
    if kind == "heavy tails" and rng.random() < 0.5:
        c = rng.standard_t(3, n)

    k, basis = 5 if kind == "tiny n" else int(rng.choice([6, 10, 15])), rng.choice(["tp", "cr", "ps"])
    terms = [f's({name}, bs="{basis}", k={k})' for name in "abc"]
    if kind == "tiny n":
        terms.pop()
    elif rng.random() < 0.2:
        terms[1:] = ["te(b, c, k=4)"]
    if kind != "tiny n" and rng.random() < 0.6:
        terms.append('s(g, bs="re")')
    columns = {"y": response(rng, kind, family, link, eta), "a": a, "b": b, "c": c, "g": [f"g{own}" for own in group]}
    cohort.write(pa.table(columns), str(folder / f"{number}.csv"))
    return {
        "file": f"{number}.csv",
        "kind": kind,
        "family": family,
        "link": link,
        "formula": "y ~ " + " + ".join(terms),
    }


def judge(fitgraph: str, folder: Path, model: Model, score: float | None, separated: bool) -> list[str]:
    """What is true of one fit. It prints any that falls short."""
    options = [f"--{name}={model[name]}" for name in ("formula", "family", "link")]
    command = [fitgraph, "fit", str(folder / model["file"]), *options, "--gpu=off", "--threads=1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    ours = json.loads(done.stdout or '{"converged": false, "reml": Infinity}')
    gap = 0 if score is None else ours["reml"] - score
    if not ours["converged"] or gap > 0.01:
        print(*model.values(), f"{gap:+.3f}", done.stderr.strip().replace("\n", "; "), sep=" | ")
    if separated:
        return ["separated", "warned"] if "separat" in done.stderr else ["separated"]
    facts = {"models": True, "converged": ours["converged"], "as good": gap <= 0.01, "better": gap < -0.01}
    return [name for name, holds in (facts | {"mgcv failed": score is None}).items() if holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--models", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)) / f"{args.models}-{args.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        draws, kept = args.models + args.models // 20 + 5, folder / "mgcv.json"
        models = [simulate(args.seed, number, folder) for number in range(draws)]
        (folder / "models.json").write_text(json.dumps(models))
        if not kept.exists():
            kept.write_text(run("Rscript", Path(__file__).with_name("hard_fits.R"), folder)[0])
        counts: dict[str, Counter[str]] = {kind: Counter() for kind in (*KINDS, "all")}
        for model, theirs in zip(models, json.loads(kept.read_text()), strict=True):
            if counts["all"]["models"] == args.models:
                break
            facts = judge(args.fitgraph, folder, model, **theirs)
            counts[model["kind"]].update(facts)
            counts["all"].update(facts)

    names = ("models", "converged", "as good", "better", "mgcv failed", "separated", "warned")
    print("| Kind |", " | ".join(names), "|")
    for kind, own in counts.items():
        print(f"| {kind} |", " | ".join(str(own[name]) for name in names), "|")
    total = counts["all"]
    sys.exit(min(total["converged"], total["as good"]) < 0.99 * args.models or total["warned"] < total["separated"])


if __name__ == "__main__":
    main()
