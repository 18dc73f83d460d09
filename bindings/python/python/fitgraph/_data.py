"""Lends a table's columns to the engine, which asks only for those that it needs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from .errors import InputError, OptionError


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | ArrowStream | Path
Index: TypeAlias = "pd.Index[Any]"
Labels: TypeAlias = tuple[list[str], NDArray[np.int32], bool]

# Beyond this, two whole numbers may be one float.
EXACT = 2**53


class Lender:
    """A table, or the path of one, with any further columns. `tick` hears of progress, and cancels by raising."""

    def __init__(self, data: Data | None = None, tick: Callable[[int, int], object] = lambda *_: None) -> None:
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        self.index: Index | None = None
        self.tick = tick
        self._rows: int | None = None
        self._columns: list[tuple[str, Callable[[], Any]]] = []
        if data is not None and self.path is None:
            self._take(data)

    def _take(self, data: object) -> None:
        if isinstance(data, pd.DataFrame):
            frame = data.copy(deep=False)
            self._align("the table", frame.index, len(frame))
            self._add_each([str(name) for name in frame.columns], lambda j: frame.iloc[:, j])
        elif isinstance(data, Mapping):
            for name, values in data.items():
                self._align(str(name), values.index if isinstance(values, pd.Series) else None, self._rows)
            columns = list(data.values())
            self._add_each([str(name) for name in data], columns.__getitem__)
            if self._rows is None:
                self._rows = next((len(values) for values in columns if hasattr(values, "__len__")), None)
        elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
            table = pa.table(data)
            self._align("the table", None, table.num_rows)
            self._add_each(table.column_names, lambda j: _with_order(table.column(j), table.field(j)))
        else:
            kinds = "a pandas, polars or Arrow table, a dict of arrays, or a path"
            raise OptionError(f"the data must be {kinds}, and not {type(data).__name__}")

    def _add_each(self, names: list[str], column: Callable[[int], Any]) -> None:
        taken = set(names)
        kept = [own for own in self._columns if own[0] not in taken]
        self._columns = kept + [(name, lambda j=j: column(j)) for j, name in enumerate(names)]  # type: ignore[misc]
        self.added, self._named = names, dict(self._columns)
        self._counts = Counter(name for name, _ in self._columns)

    def _align(self, name: str, index: Index | None, rows: int | None) -> None:
        if index is not None and self.index is not None and not index.equals(self.index):
            raise InputError(f"{name} has another index than the rest of the data: reindex it, or pass an array")
        self.index = index if self.index is None else self.index
        self._rows = rows if self._rows is None else self._rows

    def beside(self, more: Data | None, tick: Callable[[int, int], object] = lambda *_: None) -> Lender:
        """A copy with more columns of the same rows, which replace any of the same names."""
        other = Lender(tick=tick)
        other.__dict__.update(self.__dict__, tick=tick)
        if more is not None:
            other._take(more)
        return other

    def headings(self) -> list[str]:
        return [name for name, _ in self._columns]

    def columns(self) -> dict[str, Any]:
        return {name: column() for name, column in self._columns}

    def rows(self) -> int:
        return self._rows or 0

    def column(self, name: str) -> NDArray[np.float64] | Labels:
        if self._counts[name] > 1:
            raise InputError(f"`{name}` names two columns: rename one")
        values = self._named[name]()
        dtype = getattr(values, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind == "f" and values.ndim == 1 and not np.ma.isMaskedArray(values):
            return np.asarray(values, np.float64)
        if isinstance(dtype, pd.CategoricalDtype):
            # Arrow has no text for some categories, such as the intervals of pandas.cut.
            return (
                [as_text(level) for level in dtype.categories],
                np.asarray(pd.Categorical(values).codes, np.int32),
                True,
            )
        try:
            return _converted(values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"`{name}` is not one column of numbers, labels or dates: {error}") from None


def as_text(value: object) -> str:
    """A level or a code, as the engine spells it."""
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _with_order(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    # The order of a polars Categorical is lexical, whatever its dictionary's.
    is_lexical = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or {})
    plain = pa.dictionary(pa.int32(), pa.large_string())
    return column.cast(plain).cast(pa.large_string()) if is_lexical else column


def _converted(values: pa.Array | pa.ChunkedArray) -> NDArray[np.float64] | Labels:
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        return _labels(values, True)
    if types.is_boolean(kind):
        return ["FALSE", "TRUE"], _codes(values), True
    if types.is_duration(kind):
        return np.asarray(values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"))
    is_long = types.is_integer(kind) and any(abs(end.as_py() or 0) >= EXACT for end in pc.min_max(values).values())
    if not is_long and any(
        test(kind) for test in [types.is_integer, types.is_floating, types.is_decimal, types.is_null]
    ):
        return np.asarray(pc.cast(values, pa.float64()).to_numpy(zero_copy_only=False))
    # Dates go as ISO text, which the engine counts in days, as it does a file's.
    return _labels(pc.dictionary_encode(values.cast(pa.large_string())), False)


def _labels(values: pa.Array | pa.ChunkedArray, is_factor: bool) -> Labels:
    whole = values.unify_dictionaries().combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if whole.dictionary.null_count:
        return _labels(pc.dictionary_encode(whole.dictionary_decode()), is_factor)
    return whole.dictionary.cast(pa.large_string()).to_pylist(), _codes(whole.indices), is_factor


def _codes(values: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
    return np.asarray(pc.cast(values, pa.int32()).fill_null(-1).to_numpy(zero_copy_only=False))
