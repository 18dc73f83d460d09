"""Graphs, and the arrays that they read."""

from __future__ import annotations

import json
from pathlib import Path as File
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._data import Path
from .errors import InputError

# DLPack's numbers for CUDA's own and managed memory, and for its legacy default stream.
ON_CUDA = (2, 13)
LEGACY_STREAM = 1

DTYPES = {"f64": np.float64, "design": np.float64, "i64": np.int64, "i32": np.int32, "u8": np.uint8}


class Graph:
    """A graph from the text of its TOML file."""

    def __init__(self, text: str | _native.Graph) -> None:
        self._native = _native.Graph(text) if isinstance(text, str) else text

    @classmethod
    def shipped(cls, name: str) -> Graph:
        """One of those that come with fitgraph, such as "pirls"."""
        return cls(_native.Graph.shipped(name))

    @classmethod
    def read(cls, path: Path) -> Graph:
        return cls(File(path).read_text(encoding="utf-8"))

    def set(self, **params: str | float) -> Graph:
        """A copy with other values for some of its parameters."""
        graph = self._native
        for name, value in params.items():
            graph = graph.set(name, json.dumps(np.asarray(value).item()))
        return Graph(graph)

    @property
    def inputs(self) -> dict[str, str | None]:
        """The type of each input's elements, by its name."""
        return dict(self._native.inputs())

    def __repr__(self) -> str:
        return f"<Graph {self._native.name()} of {', '.join(self.inputs)}>"


def is_on_cuda(value: object) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in ON_CUDA


def on_host(name: str, value: Any, dtype: str | None = None) -> NDArray[Any]:  # noqa: ANN401
    """An array of the type that a port takes, or else of the nearest that a buffer can hold."""
    is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    array = np.from_dlpack(value) if is_foreign else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"`{name}` must hold real numbers, and not {array.dtype}")
    nearest = {"b": np.uint8, "f": np.float64}.get(array.dtype.kind, np.int64)
    wanted = DTYPES.get(dtype or "", array.dtype if array.dtype in DTYPES.values() else nearest)
    with np.errstate(invalid="ignore"):
        cast = array.astype(wanted, copy=False)
    if cast is not array and cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise InputError(f"`{name}` has a value that {cast.dtype} cannot hold")
    return cast


class Resident:
    """Read-only data that moves to the first device to use it, and stays there.

    A tensor on a GPU is used where it lies, with no copy. Any Resident gives itself to other libraries by DLPack, as in
    `torch.from_dlpack(resident)`, and they must only read it.
    """

    def __init__(self, array: object) -> None:
        self._tensor: Any = array if not isinstance(array, _native.Resident) and is_on_cuda(array) else None
        self._forms: dict[tuple[bool, bool], _native.Resident] = {}
        if isinstance(array, _native.Resident):
            self._own = array
        elif self._tensor is None:
            self._own = _native.Resident(on_host("array", array))

    def _as(self, is_design: bool = False, is_written: bool = False) -> _native.Resident:
        """Also puts the next run after all the work that the tensor's current stream has been given."""
        if self._tensor is None:
            return self._own
        try:
            capsule = self._tensor.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0))
        except TypeError:
            capsule = self._tensor.__dlpack__(stream=LEGACY_STREAM)
        form = is_design, is_written
        self._forms[form] = _native.Resident.borrow(capsule, *form, self._forms.get(form))
        return self._forms[form]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._as().shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._as().__dlpack_device__()

    def __dlpack__(self, **request: object) -> object:
        return (self._own if self._tensor is None else self._tensor).__dlpack__(**request)

    def __repr__(self) -> str:
        return repr(self._as())
