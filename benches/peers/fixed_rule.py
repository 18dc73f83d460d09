"""Time cubic-cell moments by a fixed 384-node rule in CuPy, on resident cells, for benches/cells.rs.

Usage: python3 fixed_rule.py CELLS.npy DEGREE...
Prints a JSON list of median milliseconds, and writes the first 10,000 cells' moments beside the cells.
"""

import json
import sys
from pathlib import Path

import cupy as cp
import numpy as np
from timing import median_ms


def time_ms(path: Path, degree: int) -> float:
    module = cp.RawModule(code=Path(__file__).with_suffix(".cu").read_text(), options=(f"-DDEGREE={degree}",))
    for name, values in zip(("node", "weight"), np.polynomial.legendre.leggauss(384), strict=True):
        cp.ndarray(384, cp.float64, module.get_global(name)).set(values)
    cells, kernel = cp.load(path), module.get_function("moments")
    moments = cp.empty((len(cells), degree + 1))
    took = median_ms(lambda: kernel(((len(cells) + 127) // 128,), (128,), (cells, np.int32(len(cells)), moments)))
    cp.save(path.with_name(f"{degree}.npy"), moments[:10_000])
    return took


if __name__ == "__main__":
    print(json.dumps([time_ms(Path(sys.argv[1]), int(degree)) for degree in sys.argv[2:]]))
