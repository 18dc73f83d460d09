"""Simulate models that are hard to fit, and compare the REML scores that fitgraph and mgcv reach.

Usage: python3 hard_models.py FITGRAPH [--models N] [--seed N] [--large] [--folder DIR]
The models have 18 to 3,000 rows, or with --large 10,000 to 20,000.
Needs NumPy, PyArrow, and R with mgcv and jsonlite. With --folder, the data and mgcv's scores are kept for the next run.
Where weights vanish, each program's score rests on its own least weight. So a fit that ends above mgcv's score is also
compared with fitgraph's score at mgcv's smoothing parameters. Exits 1 unless 99% converge within 0.01 of either.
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

COMMON = ("rare cases", "near-separation", "concurvity", "heavy tails", "lambda to infinity", "lambda to 0")
KINDS = (*COMMON, "skewed covariates", "tiny n")
LARGE_KINDS = (*COMMON, "skewed covariates", "rare cases")
Model = dict[str, str]
Column = NDArray[np.float64]
FAMILIES = ("gaussian", "binomial", "binomial", "poisson", "gamma", "negbin", "tweedie")
POWER = 1.5


def response(rng: np.random.Generator, kind: str, family: str, link: str, eta: Column) -> Column:
    n, noise = len(eta), 1e-4 if kind == "lambda to 0" else 0.5
    events = int(np.exp(rng.uniform(np.log(5), np.log(max(25, n / 50)))))
    level = {"rare cases": np.log(events / np.exp(eta).sum()), "lambda to 0": 8}.get(kind, rng.uniform(-2, 3))
    mean = np.exp(eta + level)
    if family == "gaussian":
        y = eta + noise * (rng.standard_t(1.5, n) if kind == "heavy tails" else rng.normal(size=n))
    elif family == "binomial":
        latent = {"logit": rng.logistic(size=n), "probit": rng.normal(size=n), "cloglog": rng.gumbel(size=n)}[link]
        cases = events if kind == "rare cases" else int(n * rng.uniform(0.1, 0.5))
        y = eta + latent >= np.sort(eta + latent)[-cases]
    elif family == "gamma":
        shape = 0.3 if kind == "heavy tails" else noise**-2
        y = (mean if link == "log" else 1 / (1 + eta - eta.min())) * rng.gamma(shape, 1 / shape, n)
    elif family == "tweedie":  # a Poisson number of exponential claims, which is a power of 1.5
        rate = np.sqrt(mean) * (events / np.sqrt(mean).sum() if kind == "rare cases" else rng.uniform(0.2, 2))
        y = rng.gamma(rng.poisson(rate), mean / rate)
    else:
        shape = 0.3 if kind == "heavy tails" else 3
        y = rng.poisson(mean * (rng.gamma(shape, 1 / shape, n) if family == "negbin" or kind == "heavy tails" else 1))
    return np.asarray(y, float)


def covariate(rng: np.random.Generator, n: int, is_skewed: bool) -> tuple[Column, Column]:
    """Its values, and a bounded function of them on which the truth is smooth."""
    shape = rng.choice(["lognormal", "t", "exponential", "counts"] if is_skewed else ["uniform", "normal"])
    draws = {
        "uniform": rng.uniform(-1, 1, n),
        "normal": rng.normal(size=n),
        "lognormal": rng.lognormal(0, 1.2, n),
        "t": rng.standard_t(3, n),
        "exponential": rng.exponential(size=n),
        "counts": rng.poisson(20, n).astype(float),
    }
    x = draws[str(shape)].round(3)
    return x, x if shape == "uniform" else np.tanh((x - np.median(x)) / (2 * x.std()))


def terms(rng: np.random.Generator, kind: str) -> list[str]:
    k, basis = 5 if kind == "tiny n" else int(rng.choice([6, 10, 12])), rng.choice(["tp", "cr", "cr", "ps"])
    a, b, c = (f's({name}, bs="{basis}", k={k})' for name in "abc")
    if kind == "tiny n":
        return [a, b]
    by = f's(a, by=f, bs="{basis}", k=5)'
    choices = [[a, b], [a, b], [a, b, c], ["te(a, b, k=4)"], [a, "te(b, c, k=4)"], ["f", by], ["f", a, b]]
    return choices[rng.integers(len(choices))] + ['s(g, bs="re")'] * (rng.random() < 0.3)


def simulate(seed: int, number: int, is_large: bool, folder: Path) -> Model:
    rng, kinds = np.random.default_rng([seed, number, is_large]), LARGE_KINDS if is_large else KINDS
    kind = kinds[number % len(kinds)]
    families = {
        "rare cases": ("binomial", "binomial", "poisson", "negbin", "tweedie"),
        "near-separation": ("binomial",),
        "heavy tails": ("gaussian", "gamma", "poisson", "negbin", "tweedie"),
        "lambda to 0": ("gaussian", "gamma", "poisson"),
    }.get(kind, FAMILIES)
    family = str(rng.choice(families))
    links = {"gaussian": ["identity"], "binomial": ["logit", "logit", "probit", "cloglog"], "gamma": ["log", "inverse"]}
    link = str(rng.choice(links.get(family, ["log"])))
    rows = (10_000, 20_001) if is_large else {"tiny n": (18, 40), "rare cases": (500, 3000)}.get(kind, (150, 600))
    n = int(rng.integers(*rows))

    skewed = {"skewed covariates": 1.0, "tiny n": 0.0}.get(kind, 0.4)
    (a, u), (b, v), (c, _) = (covariate(rng, n, rng.random() < skewed) for _ in range(3))
    if kind == "concurvity":
        b = (a if rng.random() < 0.5 else np.sin(rng.uniform(1, 3) * u)) + 10 ** rng.uniform(-3, -1) * rng.normal(
            size=n
        )
        v = np.tanh(b)
    group = rng.integers(6, size=n)
    level = rng.choice(3, n, p=[0.8, 0.19, 0.01] if is_large else [0.5, 0.3, 0.2])
    if kind == "lambda to infinity":
        eta = rng.choice([0, 1]) * u + rng.choice([0, 0.5]) * v
    else:
        eta = np.sin(rng.uniform(2, 6) * u) + rng.uniform(0, 1) * v**2 + rng.normal(0, 0.3, 6)[group]
    # Weak curves are the ones that a search is apt to flatten.
    eta *= rng.uniform(5, 15) if kind == "near-separation" else rng.choice([0.1, 0.3, 1, 2] if is_large else [1])

    columns = {"y": response(rng, kind, family, link, eta), "a": a, "b": b, "c": c}
    labels = {"g": [f"g{own}" for own in group], "f": [f"f{own}" for own in level]}
    cohort.write(pa.table(columns | labels), str(folder / f"{number}.csv"))
    formula = "y ~ " + " + ".join(terms(rng, kind))
    return {"file": f"{number}.csv", "kind": kind, "family": family, "link": link, "formula": formula}


def fit(fitgraph: str, folder: Path, model: Model, *more: str) -> tuple[bool, float, str]:
    """Whether it converged, its score and its warnings."""
    options = [f"--{name}={model[name]}" for name in ("formula", "family", "link")]
    options += [f"--power={POWER}"] * (model["family"] == "tweedie")
    command = [fitgraph, "fit", str(folder / model["file"]), *options, *more, "--gpu=off", "--threads=1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    summary = json.loads(done.stdout or '{"converged": false, "reml": Infinity}')
    return summary["converged"], summary["reml"], done.stderr.strip().replace("\n", "; ")


def judge(
    fitgraph: str, folder: Path, model: Model, score: float | None, sp: dict[str, float], separated: bool
) -> list[str]:
    """What is true of one fit. It prints any that falls short."""
    converged, ours, warnings = fit(fitgraph, folder, model)
    gap = like_gap = 0 if score is None else ours - score
    if gap > 0.01:
        held, at_their_sp, _ = fit(fitgraph, folder, model, *(f"--sp={label}={value}" for label, value in sp.items()))
        like_gap = ours - at_their_sp if held else gap
    facts = {
        "models": True,
        "converged": converged,
        "as good": converged and gap <= 0.01,
        "as good as its sp": converged and like_gap <= 0.01,
        "better": converged and gap < -0.01,
        "mgcv failed": score is None or separated,
    }
    if not facts["as good as its sp"]:
        print(*model.values(), f"{gap:+.3f}", f"{like_gap:+.3f}", warnings, sep=" | ")
    return [name for name, holds in facts.items() if holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitgraph")
    parser.add_argument("--models", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--large", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)) / f"{args.models}-{args.seed}-{args.large}"
        folder.mkdir(parents=True, exist_ok=True)
        kept = folder / "mgcv.json"
        models = [simulate(args.seed, number, args.large, folder) for number in range(args.models)]
        (folder / "models.json").write_text(json.dumps(models))
        if not kept.exists():
            kept.write_text(run("Rscript", Path(__file__).with_name("hard_fits.R"), folder)[0])
        counts: dict[str, Counter[str]] = {kind: Counter() for kind in (*(LARGE_KINDS if args.large else KINDS), "all")}
        for model, theirs in zip(models, json.loads(kept.read_text()), strict=True):
            facts = judge(args.fitgraph, folder, model, **theirs)
            counts[model["kind"]].update(facts)
            counts["all"].update(facts)

    names = ("models", "converged", "as good", "as good as its sp", "better", "mgcv failed")
    print("| Kind |", " | ".join(names), "|")
    for kind, own in counts.items():
        print(f"| {kind} |", " | ".join(str(own[name]) for name in names), "|")
    sys.exit(counts["all"]["as good as its sp"] < 0.99 * args.models)


if __name__ == "__main__":
    main()
