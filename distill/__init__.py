"""Distil a Gaussian process into a neural linear model.

The names in `__all__` are the public interface; the modules behind them may change.
"""

import os
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from distill.errors import DistillError, DistillWarning, missing_extra

# ONNX Runtime reports to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from distill.client import Client
    from distill.data.dataset import Dataset
    from distill.interop.from_ax import from_ax
    from distill.interop.from_botorch import from_botorch
    from distill.interop.from_gpytorch import from_gpytorch
    from distill.interop.from_posterior import from_posterior
    from distill.interop.from_sklearn import from_sklearn
    from distill.interop.from_smt import from_smt
    from distill.model import Model, load, train
    from distill.optimize.suggestion import Suggestion
    from distill.prediction import Prediction
    from distill.tables import read_table

__all__ = [
    "Client",
    "Dataset",
    "DistillError",
    "DistillWarning",
    "Model",
    "Prediction",
    "Suggestion",
    "from_ax",
    "from_botorch",
    "from_gpytorch",
    "from_posterior",
    "from_sklearn",
    "from_smt",
    "load",
    "read_table",
    "train",
]

# Each name is imported on first use, so that nobody waits for torch or pandas without needing them.
_MODULES = {
    "Client": "client",
    "Dataset": "data.dataset",
    "Model": "model",
    "Prediction": "prediction",
    "Suggestion": "optimize.suggestion",
    "from_ax": "interop.from_ax",
    "from_botorch": "interop.from_botorch",
    "from_gpytorch": "interop.from_gpytorch",
    "from_posterior": "interop.from_posterior",
    "from_sklearn": "interop.from_sklearn",
    "from_smt": "interop.from_smt",
    "load": "model",
    "read_table": "tables",
    "train": "model",
}
_EXTRAS = {"from_ax": "Ax", "from_botorch": "BoTorch", "from_smt": "SMT"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'distill' has no attribute {name!r}")
        try:
            return getattr(import_module(f"distill.{_MODULES[name]}"), name)
        except ModuleNotFoundError as error:
            if name not in _EXTRAS or (error.name or "").partition(".")[0] != _EXTRAS[name].lower():
                raise
            return partial(_without_its_extra, name)


def _without_its_extra(name: str, *arguments: Any, **keywords: Any) -> NoReturn:
    """Raise in place of a converter whose extra is missing, so that `import *` still works."""
    raise missing_extra(name, _EXTRAS[name])


def __dir__() -> list[str]:
    return __all__
