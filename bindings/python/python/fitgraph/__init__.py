"""Generalised additive and mixed models, on the CPU or an NVIDIA GPU.

`gam` fits one model, and `Design` keeps covariates on the device for many. `Engine` runs graphs from a loop of your
own. The estimators for scikit-learn are in `fitgraph.sklearn`.
"""

from .engine import Engine, Outputs, Program
from .errors import (
    ConvergenceWarning,
    ExtrapolationWarning,
    FileError,
    FitgraphError,
    FitgraphWarning,
    ForkError,
    FormulaError,
    GpuError,
    GraphError,
    InputError,
    NumericalError,
    OptionError,
)
from .fitting import Design, fit_matrices, fit_traits, gam
from .graphs import Graph, Resident
from .models import Model, load
from .results import Fit
from .shown import Check, Figure, Summary, Trace

__all__ = [
    "Check",
    "ConvergenceWarning",
    "Design",
    "Engine",
    "ExtrapolationWarning",
    "Figure",
    "FileError",
    "Fit",
    "FitgraphError",
    "FitgraphWarning",
    "ForkError",
    "FormulaError",
    "GpuError",
    "Graph",
    "GraphError",
    "InputError",
    "Model",
    "NumericalError",
    "OptionError",
    "Outputs",
    "Program",
    "Resident",
    "Summary",
    "Trace",
    "fit_matrices",
    "fit_traits",
    "gam",
    "load",
]
