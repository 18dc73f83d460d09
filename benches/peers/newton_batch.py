"""Time one Newton step of many logistic fits in PyTorch, in float64 on resident data, for benches/batch.rs.

Usage: python3 newton_batch.py ROWS COLUMNS FITS
Prints a JSON list of the median milliseconds. All the Hessians are one GEMM of the weights with the products of
the columns, which are made beforehand and are not timed.
"""

import json
import sys

import torch
from timing import median_ms


def step_ms(n: int, p: int, fits: int) -> float:
    x = torch.randn(n, p, dtype=torch.float64, device="cuda")
    y = torch.bernoulli(torch.full((n, fits), 0.1, dtype=torch.float64, device="cuda"))
    beta = torch.randn(p, fits, dtype=torch.float64, device="cuda") / p
    rows, columns = torch.tril_indices(p, p, device="cuda")
    products = x[:, rows] * x[:, columns]

    def step() -> tuple[torch.Tensor, torch.Tensor]:
        eta = x @ beta
        mu = torch.sigmoid(eta)
        deviance = 2 * (torch.nn.functional.softplus(eta) - y * eta).sum(0)
        hessians = torch.zeros(fits, p, p, dtype=torch.float64, device="cuda")
        hessians[:, rows, columns] = (mu * (1 - mu)).T @ products
        factor, _ = torch.linalg.cholesky_ex(hessians)
        return deviance, torch.cholesky_solve(((y - mu).T @ x)[..., None], factor)

    return median_ms(step)


if __name__ == "__main__":
    print(json.dumps([step_ms(*map(int, sys.argv[1:]))]))
