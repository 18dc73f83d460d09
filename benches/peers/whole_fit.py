"""Write the simulated cohort and its model matrices to a folder, and time PyTorch's REML fit of them.

Usage: python3 whole_fit.py FOLDER ROWS
Prints JSON: the median milliseconds of five warm, resident fits, then their passes, deviance and edf.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import reml
import torch

sys.path.append(str(Path(__file__).parents[1]))

import cohort
from traits import FACTORS, SMOOTHS


def main() -> None:
    folder, table = Path(sys.argv[1]), cohort.cohort(int(sys.argv[2]), seed=1)
    cohort.write(table, str(folder / "cohort.parquet"))
    x, penalties, ranks = reml.design(table, FACTORS, SMOOTHS, "cuda")
    y = torch.tensor(table["y"].to_numpy().astype(float), device="cuda")
    for name, array in {"X": x, "y": y, **{f"S{j}": own for j, own in enumerate(penalties)}}.items():
        np.save(folder / name, array.cpu().numpy())
    times = []
    for _ in range(6):
        start = time.perf_counter()
        fit = reml.fit(y, x, penalties, ranks)
        times.append((time.perf_counter() - start) * 1e3)
    if not fit.converged:
        sys.exit("PyTorch's fit did not converge")
    print(json.dumps([statistics.median(times[1:]), fit.passes, fit.deviance, fit.edf_total]))


if __name__ == "__main__":
    main()
