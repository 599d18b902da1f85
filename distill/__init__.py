"""Distil a Gaussian process into a neural linear model.

The names in `__all__` are the public interface; the modules behind them may change.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from distill.errors import DistillError, DistillWarning, missing_extra

# ONNX Runtime reports to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from distill.client import Client
    from distill.data.dataset import Dataset
    from distill.interop.from_botorch import from_botorch
    from distill.interop.from_gpytorch import from_gpytorch
    from distill.interop.from_sklearn import from_sklearn
    from distill.model import Model, load, train
    from distill.prediction import Prediction
    from distill.tables import read_table

__all__ = [
    "Client",
    "Dataset",
    "DistillError",
    "DistillWarning",
    "Model",
    "Prediction",
    "from_botorch",
    "from_gpytorch",
    "from_sklearn",
    "load",
    "read_table",
    "train",
]

# Imported on first use, so that nobody waits for torch or pandas without needing them.
_MODULES = {
    "Client": "client",
    "Dataset": "data.dataset",
    "Model": "model",
    "Prediction": "prediction",
    "from_botorch": "interop.from_botorch",
    "from_gpytorch": "interop.from_gpytorch",
    "from_sklearn": "interop.from_sklearn",
    "load": "model",
    "read_table": "tables",
    "train": "model",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'distill' has no attribute {name!r}")
        try:
            return getattr(import_module(f"distill.{_MODULES[name]}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "botorch":
                raise
            return _without_botorch


def _without_botorch(model: Any) -> NoReturn:
    """Stands for `from_botorch`, so that `help(distill)` and `import *` work without the extra."""
    raise missing_extra("from_botorch", "BoTorch")


def __dir__() -> list[str]:
    return __all__
