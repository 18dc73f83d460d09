"""The engine, and the programs that it prepares."""

from __future__ import annotations

import asyncio
import functools
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from . import _cuda, _native, errors
from ._answer import Answer
from ._data import Lender, Path
from ._options import listed, request
from .graphs import Graph, Resident, is_on_cuda, on_host
from .shown import Trace

GpuMode: TypeAlias = Literal["auto", "required", "off"]
T = TypeVar("T")


class Engine:
    """CPU threads and, once they are needed, some GPUs, with the kernels that those have loaded.

    The settings are the command line's. With `trace=True` it keeps a timeline of all that it does. `graphs` has the
    text of any graphs that others call.
    """

    def __init__(
        self,
        gpu: GpuMode | None = None,
        *,
        devices: Sequence[int] | None = None,
        shares: Sequence[float] | None = None,
        memory_limit: str | int | None = None,
        precision: Literal["double", "mixed"] | None = None,
        threads: int | None = None,
        cache: Path | None = None,
        trace: bool = False,
        graphs: Sequence[str] = (),
    ) -> None:
        settings = {name: value for name, value in locals().items() if name != "self"}
        self._session = _native.Session(request(settings))
        self._is_traced = trace
        if gpu != "off":
            _cuda.load_nvrtc()

    def prepare(
        self, graph: Graph, inputs: Mapping[str, object], *, runs: int = 1, keep: str | Sequence[str] = ()
    ) -> Program:
        """Plans and compiles a graph for the shapes of these inputs, on the device that suits so many `runs`.

        The outputs that it is to `keep` stay on that device, as Residents. A GPU's tensor that is given under an
        output's name receives that output.
        """
        return Program(self, graph, inputs, runs, listed(keep))

    def run(self, graph: Graph, inputs: Mapping[str, object], *, keep: str | Sequence[str] = ()) -> Outputs:
        """Prepares a graph and runs it once."""
        program = self.prepare(graph, inputs, keep=keep)
        return program._run({}, Lender(), is_only=True)

    def trace(self) -> Trace:
        """All that it has done so far."""
        if not self._is_traced:
            raise errors.InputError("this engine keeps no timeline: make one with `Engine(trace=True)`")
        return Trace(_native.Trace(self._session, Lender()))

    def _ask(
        self,
        verb: str,
        options: Mapping[str, object],
        models: Sequence[_native.Model] = (),
        lender: Lender | None = None,
    ) -> Answer:
        lender = lender or Lender()
        return Answer(self._session.ask(verb, request({"path": lender.path, **options}), list(models), lender))


@functools.cache
def _shared(gpu: GpuMode | None) -> Engine:
    return Engine(gpu)


def _chosen(engine: Engine | None, gpu: GpuMode | None = None) -> Engine:
    """Calls that name no engine share one for each mode, so that only the first starts a GPU."""
    if engine and gpu:
        raise errors.OptionError("pass `engine` or `gpu`, and not both")
    return engine or _shared(gpu)


class Outputs(dict[str, Any]):
    """A graph's outputs by name. `report` says what ran, where, and why."""

    report: dict[str, Any]


class Program:
    """A graph that is ready to run, from `Engine.prepare`. Several runs may be in flight at once."""

    def __init__(self, engine: Engine, graph: Graph, inputs: Mapping[str, object], runs: int, keep: list[str]) -> None:
        self._dtypes, self._keep = graph.inputs, keep
        self._residents: dict[str, Resident] = {}
        given = self._given(inputs)
        self._first = dict(self._residents)
        self._native = _native.Program(engine._session, graph._native, given, keep, runs, Lender())

    def _given(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for name, value in inputs.items():
            if not isinstance(value, Resident) and is_on_cuda(value):
                last = self._residents.get(name)
                value = last if last and last._tensor is value else Resident(value)
            if isinstance(value, Resident):
                self._residents[name] = value
                given[name] = value._as(self._dtypes.get(name) == "design", name not in self._dtypes)
            else:
                given[name] = on_host(name, value, self._dtypes.get(name))
        return given

    def _changed(self, changes: Mapping[str, object]) -> dict[str, Any]:
        # The first tensors are given again, since their streams may have written them since.
        tensors = {name: own for name, own in self._first.items() if own._tensor is not None}
        return self._given({**tensors, **changes})

    def _run(self, given: dict[str, Any], lender: Lender, is_only: bool = False) -> Outputs:
        values, report = self._native.run(given, self._keep, is_only, lender)
        outputs = Outputs({name: Resident(own) if name in self._keep else own for name, own in values.items()})
        outputs.report = json.loads(report)
        capped = outputs.report.get("capped", {})
        errors._warn(
            {"concern": "not_converged", "message": f"the loop `{name}` stopped at its cap"} for name in capped
        )
        return outputs

    def run(self, /, **changes: object) -> Outputs:
        """Runs it, with these in place of the inputs of the same names."""
        return self._run(self._changed(changes), Lender())

    async def run_async(self, /, **changes: object) -> Outputs:
        """The same, under `await`. Cancelling the task stops the run."""
        return await _in_thread(functools.partial(self._run, self._changed(changes)))

    @property
    def plan(self) -> str:
        """Where and in what order each node runs."""
        return self._native.plan()


async def _in_thread(work: Callable[[Lender], T]) -> T:
    is_cancelled = threading.Event()

    def tick(_done: int, _total: int) -> None:
        if is_cancelled.is_set():
            raise asyncio.CancelledError

    try:
        return await asyncio.to_thread(work, Lender(tick=tick))
    finally:
        is_cancelled.set()
