"""Simulates the two files of docs/analysis.md: python3 benches/diagnoses.py FOLDER"""

import math
import random
import sys
from pathlib import Path

PEOPLE = 3000

# The log odds at 55, the effect of one standard deviation of the score, and that of obesity.
DISEASES = {
    "diabetes": (-2.4, 0.55, 1.0),
    "heart_attack": (-2.8, 0.3, 0.0),
    "stroke": (-3.0, 0.0, 0.0),
    "hypertension": (-1.1, 0.18, 0.5),
    "kidney_disease": (-2.9, 0.35, 0.0),
    "gout": (-3.0, 0.0, 0.5),
    "asthma": (-2.0, 0.0, 0.0),
    "migraine": (-2.0, 0.0, 0.0),
    "glaucoma": (-3.0, 0.0, 0.0),
    "psoriasis": (-3.1, 0.0, 0.0),
    "depression": (-1.8, 0.0, 0.0),
    "osteoporosis": (-2.7, 0.0, 0.0),
    "prostate_cancer": (-2.2, 0.0, 0.0),
    "addisons": (-6.5, 0.0, 0.0),
}


def logistic(x: float) -> float:
    return 1 / (1 + math.exp(-x))


def main(folder: Path) -> None:
    rng = random.Random(24)
    people, diagnoses = ["eid,sex,centre,age,bmi,prs"], [",".join(["eid", *DISEASES])]
    for eid in range(1001, 1001 + PEOPLE):
        is_male, centre = rng.random() < 0.47, rng.choice(["east", "north", "south", "west"])
        age, bmi = round(rng.uniform(40, 70), 1), round(math.exp(rng.gauss(3.29, 0.16)), 1)
        prs = round(rng.gauss(0.4, 1.3), 2)
        recorded = bmi if rng.random() > 0.01 else "NA"
        people.append(f"{eid},{'male' if is_male else 'female'},{centre},{age},{recorded},{prs}")
        row = [str(eid)]
        for name, (base, of_score, of_obesity) in DISEASES.items():
            eta = base + 0.04 * (age - 55) + of_score * (prs - 0.4) / 1.3 + 0.25 * is_male
            eta += of_obesity * (2.2 * logistic((bmi - 30) / 1.5) - 0.6)
            is_missing = name == "prostate_cancer" and not is_male
            row.append("NA" if is_missing else str(int(rng.random() < logistic(eta))))
        diagnoses.append(",".join(row))
    for name, lines in [("people", people), ("diagnoses", diagnoses)]:
        (folder / f"simulated-{name}.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
