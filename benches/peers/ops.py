"""Time the op library's peers in PyTorch and CuPy, in float64 on resident data, for benches/ops.rs.

Usage: python3 ops.py "NAME SIZE..."...
Prints a JSON list: for each case, the median milliseconds of the fastest of its forms.
"""

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial

import cupy as cp
import cupyx.scipy.linalg
import cupyx.scipy.sparse
import torch
from timing import Work, median_ms
from torch import Tensor

Forms = list[Work]


def random(*shape: int) -> Tensor:
    return 2 * torch.rand(shape, dtype=torch.float64, device="cuda") - 1


def both(work: Callable[..., object], *tensors: Tensor) -> Forms:
    """Run an expression that means the same in each library."""
    return [partial(work, *tensors), partial(work, *map(cp.from_dlpack, tensors))]


def product(a: Tensor, b: Tensor) -> Forms:
    return both(lambda a, b: a @ b, a, b)


def crosses(groups: list[tuple[Tensor, Tensor, list[Tensor]]]) -> Forms:
    """Weigh each matrix once, and multiply it with its partners: whole, or as a batch of shorter matrices."""

    def split(a: Tensor, b: Tensor) -> Tensor:
        return (a.view(250, -1, a.shape[1]).mT @ b.view(250, -1, b.shape[1])).sum(0)

    def run(multiply: Callable[[Tensor, Tensor], Tensor]) -> object:
        weighted = [(x * weights[:, None], partners) for x, weights, partners in groups]
        return [multiply(x, other) for x, partners in weighted for other in partners]

    shared = [(cp.from_dlpack(x), cp.from_dlpack(w), list(map(cp.from_dlpack, others))) for x, w, others in groups]

    def in_cupy() -> object:
        return [[z.T @ other for other in others] for x, w, others in shared for z in [x * w[:, None]]]

    return [partial(run, lambda a, b: a.T @ b), partial(run, split), in_cupy]


def weighted(name: str, n: int, q: int, m: int = 0) -> Forms:
    x, y, w = random(n, q), random(n, m), random(n)
    if name == "joint-hessian":
        return crosses([(x, w, [x]), (y, random(n), [x]), (y, random(n), [y])])
    if name == "xtwx-xtwy":
        return crosses([(x, w, [x, y])]) + crosses([(x, w, [x]), (y, w, [x])])
    return crosses([(x if name == "xtwx" else y, w, [x])])


def factorisation(name: str, fits: int, p: int, m: int = 0) -> Forms:
    lower = (random(fits, p, p).tril(-1) / p**0.5 + torch.diag_embed(4 + random(fits, p))).squeeze(0)
    matrix, right = lower + lower.tril(-1).mT, random(fits, p, m).squeeze(0)
    cp_lower, cp_matrix, cp_right = map(cp.from_dlpack, (lower, matrix, right))
    triangular = partial(cupyx.scipy.linalg.solve_triangular, cp_lower, lower=True)
    forms: dict[str, Forms] = {
        "cholesky": [
            lambda: torch.linalg.cholesky_ex(matrix)[0].diagonal(0, -2, -1).log().sum(-1),
            lambda: cp.log(cp.linalg.cholesky(cp_matrix).diagonal(0, -2, -1)).sum(-1),
        ],
        "cholesky-solve": [
            lambda: torch.cholesky_solve(right, lower),
            lambda: triangular(triangular(cp_right), trans="T"),
        ],
        "cholesky-inverse": [lambda: torch.cholesky_inverse(lower)],
        "triangular-solve": [
            lambda: torch.linalg.solve_triangular(lower, right, upper=False),
            lambda: triangular(cp_right),
        ],
        "eigen": [lambda: torch.linalg.eigh(matrix), lambda: cp.linalg.eigh(cp_matrix)],
    }
    return forms[name]


def sparse(name: str, n: int, p: int, each: int) -> Forms:
    columns = torch.randint(p // each, (n, each), device="cuda") + p // each * torch.arange(each, device="cuda")
    parts = random(n * each), columns.flatten().int(), each * torch.arange(n + 1, device="cuda").int()
    x, vector = torch.sparse_csr_tensor(*parts[::-1], size=(n, p)), random(p if name == "csr" else n)
    cp_x, cp_vector = cupyx.scipy.sparse.csr_matrix(tuple(map(cp.from_dlpack, parts)), (n, p)), cp.from_dlpack(vector)
    if name == "csr-gram":
        dense = x.to_dense()
        return [
            lambda: (cp_x.T @ cp_x.multiply(cp_vector[:, None])).toarray(),
            lambda: dense.T @ (dense * vector[:, None]),
        ]
    turned = cp_x.T
    return [lambda: x @ vector, lambda: cp_x @ cp_vector] if name == "csr" else [lambda: turned @ cp_vector]


def spatial(name: str, n: int, m: int, d: int) -> Forms:
    points, centres, vector = random(n, d), random(m, d), random(m)

    def run() -> Tensor:
        r = torch.cdist(points, centres)
        if name == "matern":
            return (1 + r.mul_(3**0.5)).mul_(r.neg_().exp_()) @ vector
        return torch.xlogy(r * r, r) @ vector

    return [run]


def screen(name: str, n: int, q: int, c: int) -> Forms:
    x, y, penalty, lengths = random(n, q), (random(n) > 0).double(), random(q, q), random(c, 1)
    given, beta, step = random(c, q), random(q), random(q)

    def run() -> Tensor:
        betas = beta + lengths * step if name == "screen-steps" else given
        eta = betas @ x.T
        return 2 * (torch.nn.functional.softplus(eta).sum(1) - eta @ y) + ((betas @ penalty) * betas).sum(1)

    return [run]


def best_atoms(n: int, q: int, m: int, keep: int) -> Forms:
    x, atoms = random(n, q), random(m, q)
    return [lambda: (x @ atoms.T).topk(keep)]


def axpy(n: int) -> Forms:
    a, b = random(n), random(n)
    return [lambda: torch.add(a, b, alpha=0.5)]


def row_max(i: int, j: int) -> Forms:
    a = random(i, j)
    return [partial(a.amax, 1), partial(cp.from_dlpack(a).max, 1)]


CASES: dict[str, Callable[..., Forms]] = {
    "gemm": lambda i, k, j: product(random(i, j), random(j, k)),
    "gemm-tn": lambda i, k, j: product(random(j, i).T, random(j, k)),
    "gemm-nt": lambda i, k, j: product(random(i, j), random(k, j).T),
    "gemm-tt": lambda i, k, j: product(random(j, i).T, random(k, j).T),
    "gemv": lambda i, j: product(random(i, j), random(j)),
    "gemv-t": lambda i, j: product(random(i, j).T, random(i)),
    "batched-abt": lambda f, i, k, j: product(random(f, i, j), random(f, k, j).mT),
    "shared-b": lambda f, i, k, j: product(random(f, i, j), random(j, k)),
    "best-atoms": best_atoms,
    "axpy": axpy,
    "sum": lambda n: both(lambda a: a.sum(), random(n)),
    "row-max": row_max,
    "column-sums": lambda i, j: both(lambda a: a.sum(0), random(i, j)),
}
FAMILIES: dict[Callable[..., Forms], list[str]] = {
    weighted: ["xtwx", "xtwy", "xtwx-xtwy", "joint-hessian"],
    factorisation: ["cholesky", "cholesky-solve", "cholesky-inverse", "triangular-solve", "eigen"],
    sparse: ["csr", "csr-t", "csr-gram"],
    spatial: ["matern", "thin-plate"],
    screen: ["screen-candidates", "screen-steps"],
}
CASES |= {name: partial(family, name) for family, names in FAMILIES.items() for name in names}


def best_ms(name: str, *sizes: str) -> float:
    return min(map(median_ms, CASES[name](*map(int, sizes))))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps([best_ms(*case.split()) for case in sys.argv[1:]]))
