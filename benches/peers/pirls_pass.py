"""Time one logistic PIRLS pass in PyTorch, in float64 on resident data, for benches/pass.rs.

Usage: python3 pirls_pass.py ROWSxCOLUMNS...
Prints a JSON list: for each shape, the median milliseconds of the faster of two forms.
"""

import json
import sys
from collections.abc import Callable
from functools import partial

import torch
from timing import median_ms, replayed

Gram = Callable[[torch.Tensor], torch.Tensor]


def whole(z: torch.Tensor) -> torch.Tensor:
    return z.T @ z


def split(z: torch.Tensor) -> torch.Tensor:
    """cuBLAS is often faster on a batch of shorter matrices than on one tall one."""
    blocks = z.view(250, -1, z.shape[1])
    return (blocks.mT @ blocks).sum(0)


def one_pass(x: torch.Tensor, y: torch.Tensor, beta: torch.Tensor, gram: Gram) -> tuple[torch.Tensor, ...]:
    eta = x @ beta
    mu = torch.sigmoid(eta)
    deviance = 2 * (torch.nn.functional.softplus(eta) - y * eta).sum()
    return deviance, x.T @ (y - mu), gram(x * (mu * (1 - mu)).sqrt()[:, None])


def best_ms(n: int, p: int) -> float:
    x = torch.randn(n, p, dtype=torch.float64, device="cuda")
    beta = torch.randn(p, dtype=torch.float64, device="cuda") / p**0.5
    y = torch.bernoulli(torch.sigmoid(x @ beta))
    torch.cuda.synchronize()
    return min(median_ms(replayed(partial(one_pass, x, y, beta, gram))) for gram in (whole, split))


if __name__ == "__main__":
    print(json.dumps([best_ms(*map(int, shape.split("x"))) for shape in sys.argv[1:]]))
