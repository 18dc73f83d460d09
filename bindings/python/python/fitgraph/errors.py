"""What can go wrong, and what a user should know."""

import inspect
import warnings
from collections.abc import Iterable, Mapping


class FitgraphError(Exception):
    """The base of them all."""


class InputError(FitgraphError, ValueError):
    """The data, or an option's value, cannot be used."""


class FormulaError(InputError):
    """A formula cannot be read."""


class GraphError(InputError):
    """A graph is not valid."""


class OptionError(FitgraphError, TypeError):
    """An option is unknown, or an argument is of the wrong type."""


class FileError(FitgraphError, OSError):
    """A file cannot be read or written."""


class GpuError(FitgraphError, RuntimeError):
    """The GPU was required, and could not be used."""


class NumericalError(FitgraphError, ArithmeticError):
    """A computation broke down, and no ridge could mend it."""


class ForkError(FitgraphError, RuntimeError):
    """This process is a fork of one that had used fitgraph."""


class FitgraphWarning(UserWarning):
    """Something to know before trusting a result. `concern` is its kind, such as "separation"."""

    concern = ""


class ConvergenceWarning(FitgraphWarning):
    """A fit did not converge."""


class ExtrapolationWarning(FitgraphWarning):
    """Some new rows are beyond what was fitted."""


def _of_kind(kind: str, message: str) -> Exception:
    classes: dict[str, type[Exception]] = {
        "input": InputError,
        "formula": FormulaError,
        "graph": GraphError,
        "option": OptionError,
        "file": FileError,
        "gpu": GpuError,
        "numerical": NumericalError,
        "memory": MemoryError,
    }
    if kind == "fork":
        return ForkError(f'{message}: use threads, or multiprocessing.get_context("spawn")')
    return classes.get(kind, FitgraphError)(message)


def _warn(each: Iterable[Mapping[str, str]]) -> None:
    # The warning is put on the first line that is outside this package.
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    classes = {"not_converged": ConvergenceWarning, "extrapolation": ExtrapolationWarning}
    for own in each:
        warning = classes.get(own["concern"], FitgraphWarning)(own["message"])
        warning.concern = own["concern"]
        warnings.warn(warning, stacklevel=level)
