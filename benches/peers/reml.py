"""Whole REML fits of a penalised logistic model in PyTorch, resident in float64, one response after another.

Usage: python3 reml.py DATA.parquet DEVICE MODEL, where MODEL is JSON: [factors, {smooth: k}, traits].
Prints the fits as JSON, with the mean seconds that one took once warm.
"""

import json
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.linalg import null_space
from torch import Tensor

Matrix = NDArray[np.float64]


@dataclass
class Fit:
    converged: bool
    passes: int
    # Up to a constant, which is the same for every response.
    reml: float
    deviance: float
    edf_total: float
    # Of the coefficient after the intercept.
    estimate: float
    se: float


def cubic(x: Matrix, k: int) -> tuple[Matrix, Matrix]:
    """A natural cubic spline that sums to zero, with knots as for bs="cr", and its integrated squared curvature."""
    knots = np.quantile(np.unique(x), np.linspace(0, 1, k))
    # In units of the mean gap, the penalty is near that of second differences.
    unit = np.ptp(knots) / (k - 1)
    spline, gaps = CubicSpline(knots / unit, np.eye(k), bc_type="natural"), np.diff(knots / unit)
    overlaps = np.diag(np.r_[gaps, 0] + np.r_[0, gaps]) / 3 + (np.diag(gaps, 1) + np.diag(gaps, -1)) / 6
    basis = spline(x / unit)
    centred = null_space(basis.sum(0)[None])
    bends = spline(knots / unit, 2) @ centred
    return basis @ centred, bends.T @ overlaps @ bends


def design(table: pa.Table, factors: list[str], smooths: Mapping[str, int], device: str) -> list[Tensor]:
    """The model matrix, the penalties and their ranks."""
    blocks, penalties = [np.ones((table.num_rows, 1))], []
    for name in factors:
        levels, codes = np.unique(table[name].to_numpy().astype(str), return_inverse=True)
        blocks.append(np.eye(len(levels))[codes, 1:])
    for name, k in smooths.items():
        basis, penalty = cubic(table[name].to_numpy(), k)
        penalties.append((sum(block.shape[1] for block in blocks), penalty))
        blocks.append(basis)
    x = torch.hstack([torch.tensor(block, device=device) for block in blocks])
    padded = np.stack([np.pad(own, (start, x.shape[1] - start - len(own))) for start, own in penalties])
    return [x, x.new_tensor(padded), x.new_tensor([k - 2 for k in smooths.values()])]


def fit(y: Tensor, x: Tensor, penalties: Tensor, ranks: Tensor) -> Fit:
    """Newton's method in log lambda, with an exact gradient and the Hessian at fixed weights. NaN in y is missing."""
    present, passes = ~y.isnan(), 0
    if not present.all():
        x, y = x[present], y[present]

    def pirls(rho: Tensor, beta: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        nonlocal passes
        s = torch.einsum("m,mij->ij", rho.exp(), penalties)
        for _ in range(50):
            passes += 1
            eta = x @ beta
            mu = torch.sigmoid(eta)
            scaled = x * (mu * (1 - mu)).sqrt()[:, None]
            factor = torch.linalg.cholesky_ex(scaled.T @ scaled + s)[0]
            gradient = x.T @ (y - mu) - s @ beta
            step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
            if step @ gradient < 1e-10:
                break
            beta = beta + step
        loss = (torch.nn.functional.softplus(eta) - y * eta).sum() + beta @ s @ beta / 2
        return loss + factor.diagonal().log().sum() - ranks @ rho / 2, beta, mu, factor

    rho, beta = torch.full_like(ranks, 4.0), torch.zeros_like(x[0])
    beta[0] = torch.logit(y.mean())
    score, beta, mu, factor = pirls(rho, beta)
    for _ in range(100):
        passes += 1
        inverse = torch.cholesky_inverse(factor)
        scaled = rho.exp()[:, None, None] * penalties
        pull, shares = scaled @ beta, inverse @ scaled
        beta_slope = -pull @ inverse
        leverage = ((x @ inverse) * x).sum(1)
        own = (pull @ beta + shares.diagonal(dim1=1, dim2=2).sum(1)) / 2
        gradient = own - ranks / 2 + beta_slope @ (x.T @ (leverage * mu * (1 - mu) * (1 - 2 * mu))) / 2
        if gradient.abs().max() < 1e-4:
            break
        hessian = own.diag() + beta_slope @ pull.T - torch.einsum("aij,bji->ab", shares, shares) / 2
        values, vectors = torch.linalg.eigh(hessian)
        step = (-vectors @ (vectors.T @ gradient / values.abs().clamp(min=1e-7))).clamp(-3, 3)
        for _ in range(10):
            trial = pirls(rho + step, beta + step @ beta_slope)
            if trial[0] < score + 1e-6:
                break
            step = step / 2
        rho, (score, beta, mu, factor) = rho + step, trial
    return Fit(
        converged=bool(gradient.abs().max() < 1e-4),
        passes=passes,
        reml=float(score),
        deviance=float(-2 * (y * mu.log() + (1 - y) * (-mu).log1p()).sum()),
        edf_total=float(len(beta) - shares.diagonal(dim1=1, dim2=2).sum()),
        estimate=float(beta[1]),
        se=float(inverse[1, 1].sqrt()),
    )


def main() -> None:
    data, device, model = sys.argv[1:]
    factors, smooths, names = json.loads(model)
    table = pyarrow.parquet.read_table(data, columns=[*factors, *smooths, *names])
    resident = design(table, factors, smooths, device)
    responses = [torch.tensor(table[name].to_numpy().astype(float), device=device) for name in names]
    fit(responses[0], *resident)
    start = time.perf_counter()
    fits = [asdict(fit(y, *resident)) for y in responses]
    print(json.dumps([fits, (time.perf_counter() - start) / len(names)]))


if __name__ == "__main__":
    main()
