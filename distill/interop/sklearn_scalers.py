"""Reads scikit-learn's fitted transformers as affine maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from distill.backends.ops import Floats
from distill.data.numbers import is_missing
from distill.interop.source import missing_data, recognise, unsupported

_KNOWN = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    preprocessing.FunctionTransformer,
    SimpleImputer,
    ColumnTransformer,
    Pipeline,
)
_ONLY_AFFINE = (
    "a spec can express only affine scaling (StandardScaler, MinMaxScaler, MaxAbsScaler, "
    "RobustScaler). Convert the regressor alone, and apply this step yourself"
)


@dataclass(frozen=True)
class Affine:
    """The map from `x` to `((x - shift) / scale)[:, order]`."""

    shift: Floats
    scale: Floats
    order: NDArray[np.intp]

    def then(self, after: "Affine") -> "Affine":
        """Return the map that applies this one and then `after`."""
        positions = np.argsort(self.order)
        shift = self.shift + after.shift[positions] * self.scale
        return Affine(
            shift=shift, scale=self.scale * after.scale[positions], order=self.order[after.order]
        )


def affine_map(step: Any, width: int) -> Affine:
    """Return what the fitted `step` does to its `width` columns, or raise if it is not affine."""

    def scaling(shift: Any, scale: Any) -> Affine:
        shifts, scales = (np.full(width, value, dtype=np.float64) for value in (shift, scale))
        return Affine(shifts, scales, np.arange(width))

    if step is None or step == "passthrough":
        return scaling(0, 1)
    base = recognise(step, _KNOWN, ("transform", "inverse_transform"), _ONLY_AFFINE)
    needs_fitting = base not in (Pipeline, preprocessing.FunctionTransformer)
    if needs_fitting and not hasattr(step, "n_features_in_"):
        raise missing_data(step, "fit the whole pipeline")
    if getattr(step, "clip", False):
        raise unsupported(step, f"clip=True is not affine, and {_ONLY_AFFINE}")
    match base:
        case preprocessing.StandardScaler:
            return scaling(step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1)
        case preprocessing.RobustScaler:
            shift = step.center_ if step.with_centering else 0
            return scaling(shift, step.scale_ if step.with_scaling else 1)
        case preprocessing.MinMaxScaler:
            factor = step.scale_.astype(np.float64)
            return scaling(-step.min_ / factor, 1 / factor)
        case preprocessing.MaxAbsScaler:
            return scaling(0, step.scale_)
        case preprocessing.FunctionTransformer:
            if step.func is not None:
                name = getattr(step.func, "__name__", "a function")
                raise unsupported(step, f"applies {name}, but {_ONLY_AFFINE}")
            return scaling(0, 1)
    # A distilled model refuses NaN inputs, so an imputer never has anything to fill in.
    if base is SimpleImputer:
        changes_columns = step.add_indicator or np.isnan(step.statistics_.astype(float)).any()
        if changes_columns or not is_missing(step.missing_values):
            raise unsupported(step, f"changes numbers or columns, but {_ONLY_AFFINE}")
        return scaling(0, 1)
    if base is ColumnTransformer:
        return _column_transformer_map(step)
    chain = scaling(0, 1)
    for _, inner in step.steps:
        chain = chain.then(affine_map(inner, width))
    return chain


def _column_transformer_map(step: ColumnTransformer) -> Affine:
    shift, scale = np.zeros(step.n_features_in_), np.ones(step.n_features_in_)
    order: list[int] = []
    for name, inner, _ in step.transformers_:
        columns = np.array(step._transformer_to_input_indices[name], dtype=np.intp)
        if inner == "drop" or not columns.size:
            continue
        part = affine_map(inner, len(columns))
        weight = (step.transformer_weights or {}).get(name, 1)
        shift[columns], scale[columns] = part.shift, part.scale / weight
        order.extend(columns[part.order])
    if sorted(order) != list(range(step.n_features_in_)):
        raise unsupported(
            step,
            "drops or repeats a column, so the training inputs cannot be recovered. Fit the "
            "pipeline on just the columns that it uses, each once",
        )
    return Affine(shift, scale, np.array(order))
