"""Time one Arrow-Schur solve in PyTorch and in JAX, in float64 on resident data, for benches/arrow.rs.

Usage: python3 arrow_schur.py NxDxK...
Prints a JSON list: for each shape, the median milliseconds of the faster.
"""

import json
import os
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch
from jax import Array
from timing import median_ms
from torch import Tensor

jax.config.update("jax_enable_x64", True)


def in_torch(blocks: Tensor, cross: Tensor, g_t: Tensor, border: Tensor, g_beta: Tensor) -> tuple[Tensor, Tensor]:
    solve = torch.linalg.solve_triangular
    factor, _ = torch.linalg.cholesky_ex(blocks)
    y = solve(factor, cross, upper=False).reshape(-1, cross.shape[2])
    u = solve(factor, g_t, upper=False).reshape(-1, 1)
    schur, _ = torch.linalg.cholesky_ex(border - y.T @ y)
    d_beta = torch.cholesky_solve(y.T @ u - g_beta, schur)
    return -solve(factor.mT, (u + y @ d_beta).view_as(g_t), upper=True), d_beta


def in_jax(blocks: Array, cross: Array, g_t: Array, border: Array, g_beta: Array) -> tuple[Array, Array]:
    linalg = jax.scipy.linalg
    factor = jax.numpy.linalg.cholesky(blocks)
    y = linalg.solve_triangular(factor, cross, lower=True).reshape(-1, cross.shape[2])
    u = linalg.solve_triangular(factor, g_t, lower=True).reshape(-1, 1)
    d_beta = linalg.cho_solve(linalg.cho_factor(border - y.T @ y), y.T @ u - g_beta)
    return -linalg.solve_triangular(factor, (u + y @ d_beta).reshape(g_t.shape), lower=True, trans=1), d_beta


def best_ms(n: int, d: int, k: int) -> float:
    torch.cuda.empty_cache()
    on_gpu = {"dtype": torch.float64, "device": "cuda"}
    root, cross, g_t, g_beta = (torch.randn(*shape, **on_gpu) for shape in ((n, d, d), (n, d, k), (n, d, 1), (k, 1)))
    blocks, border = root @ root.mT + d * torch.eye(d, **on_gpu), 2.0 * n * max(k, 4) * torch.eye(k, **on_gpu)
    system = blocks, cross, g_t, border, g_beta
    shared, compiled = [jax.numpy.from_dlpack(part) for part in system], jax.jit(in_jax)
    return min(median_ms(lambda: in_torch(*system)), median_ms(lambda: jax.block_until_ready(compiled(*shared))))


if __name__ == "__main__":
    print(json.dumps([best_ms(*map(int, shape.split("x"))) for shape in sys.argv[1:]]))
