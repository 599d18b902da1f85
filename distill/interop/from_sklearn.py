"""Converts a fitted scikit-learn regressor to a GP spec, without importing torch."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

from distill.backends.ops import Floats
from distill.interop.check import checked_specs, suggest_from_posterior
from distill.interop.drafts import (
    Draft,
    noise_fields,
    points_of,
    undo_input_scaling,
    undo_output_scaling,
)
from distill.interop.sklearn_kernels import latent_kernel, white_variance
from distill.interop.sklearn_scalers import Affine, affine_map
from distill.interop.source import SourceModel, missing_data, recognise, unsupported


@suggest_from_posterior()
def from_sklearn(gpr: Any) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the spec of a fitted `GaussianProcessRegressor`, or a list with one for each output.

    The regressor may be inside a `Pipeline` of affine scalers, a `TransformedTargetRegressor`, a
    `MultiOutputRegressor` or a fitted search. `alpha` and any `WhiteKernel` become the noise
    variance. Raises `UnsupportedModel` unless the spec reproduces the model's own predictions.
    """
    source = _read(gpr)
    names = _feature_names(gpr)
    if names is None:
        return checked_specs([source])

    import pandas as pd

    drafts = [draft | {"input_names": names} for draft in source.drafts]
    return checked_specs(
        [SourceModel(drafts, lambda x: source.moments(pd.DataFrame(x, columns=names)))]
    )


def _read(estimator: Any) -> SourceModel:
    readers: dict[type, Callable[[Any], SourceModel]] = {
        GaussianProcessRegressor: _read_regressor,
        Pipeline: _read_pipeline,
        TransformedTargetRegressor: _read_transformed_target,
        MultiOutputRegressor: _read_multi_output,
    }
    if _is_search(estimator):
        return _read(_fitted_attribute(estimator, "best_estimator_"))
    reason = "from_sklearn reads a GaussianProcessRegressor, alone or behind affine scalers"
    return readers[recognise(estimator, readers, ("predict",), reason)](estimator)


def _read_regressor(gpr: GaussianProcessRegressor) -> SourceModel:
    d = np.shape(_fitted_attribute(gpr, "X_train_"))[-1]
    kernel = latent_kernel(gpr.kernel_, d)
    if kernel is None:
        raise unsupported(gpr.kernel_, "is only noise, so there is no function to distil")
    x = np.asarray(gpr.X_train_, dtype=np.float64)
    y = np.asarray(gpr.y_train_, dtype=np.float64).reshape(len(x), -1)
    free = white_variance(gpr.kernel_, x, free_only=True)
    # A spec's fitted noise is one number for all rows.
    fitted = free[0] if gpr.optimizer is not None and not np.ptp(free) else 0.0
    noise = noise_fields(white_variance(gpr.kernel_, x) + np.ravel(gpr.alpha), fitted)
    shifts = np.ravel(gpr._y_train_mean).astype(np.float64)
    scales = np.ravel(gpr._y_train_std).astype(np.float64)
    drafts = [{"kernel": kernel, **noise, "x": x, "y": column} for column in y.T]
    if gpr.normalize_y:
        drafts = list(map(undo_output_scaling, drafts, shifts, scales))
    latent = _latent_copy(gpr, x)

    def moments(points: Floats) -> tuple[Floats, Floats]:
        # `return_std` would clip a variance at 0, with a warning.
        mean, covariance = latent.predict(points, return_cov=True)
        n = len(points)
        return mean.reshape(n, -1), np.einsum("iip->ip", covariance.reshape(n, n, -1))

    return SourceModel(drafts, moments)


def _latent_copy(gpr: GaussianProcessRegressor, x: Floats) -> GaussianProcessRegressor:
    """Return a copy of `gpr` that predicts the latent function, in float64."""
    latent = copy.copy(gpr)
    # A `WhiteKernel` is 0 whenever it is given two arguments.
    latent.kernel_ = lambda a, b=None: gpr.kernel_(a, a if b is None else b)
    if np.asarray(gpr.X_train_).dtype != np.float64:
        solved = GaussianProcessRegressor(gpr.kernel_, alpha=gpr.alpha, optimizer=None)
        solved.fit(x, gpr.y_train_)
        latent.X_train_, latent.L_, latent.alpha_ = solved.X_train_, solved.L_, solved.alpha_
    return latent


def _read_pipeline(pipeline: Pipeline) -> SourceModel:
    *steps, last = (step for _, step in pipeline.steps)
    source = _read(last)
    steps = [step for step in steps if step is not None and step != "passthrough"]
    drafts = source.drafts
    for step in reversed(steps):
        affine = affine_map(step, points_of(drafts[0]).shape[1])
        drafts = [_undo_affine_input(draft, affine) for draft in drafts]

    def moments(points: Floats) -> tuple[Floats, Floats]:
        for step in steps:
            points = step.transform(points.copy())  # A scaler may work in place.
        return source.moments(points)

    return SourceModel(drafts, moments)


def _undo_affine_input(draft: Draft, affine: Affine) -> Draft:
    """Given a GP of the result of `affine`, return the same GP of the map's input."""

    def reindexed(node: Draft) -> Draft:
        if "kernels" in node:
            return node | {"kernels": [reindexed(child) for child in node["kernels"]]}
        return node | {"dims": affine.order[node["dims"]]} if "dims" in node else node

    positions = np.argsort(affine.order)
    draft = draft | {"kernel": reindexed(draft["kernel"]), "x": draft["x"][:, positions]}
    if scaling := draft.get("input_scaling"):
        draft["input_scaling"] = {name: values[positions] for name, values in scaling.items()}
    return undo_input_scaling(draft, affine.shift, affine.scale)


def _read_transformed_target(wrapper: TransformedTargetRegressor) -> SourceModel:
    source = _read(_fitted_attribute(wrapper, "regressor_"))
    # A ColumnTransformer has no inverse, so the outputs keep their order.
    affine = affine_map(wrapper.transformer_, len(source.drafts))
    drafts = list(map(undo_output_scaling, source.drafts, affine.shift, affine.scale))

    def moments(points: Floats) -> tuple[Floats, Floats]:
        mean, variance = source.moments(points)
        return np.asarray(wrapper.transformer_.inverse_transform(mean)), variance * affine.scale**2

    return SourceModel(drafts, moments)


def _read_multi_output(wrapper: MultiOutputRegressor) -> SourceModel:
    sources = [_read(estimator) for estimator in _fitted_attribute(wrapper, "estimators_")]

    def moments(points: Floats) -> tuple[Floats, Floats]:
        means, variances = zip(*(source.moments(points) for source in sources), strict=True)
        return np.hstack(means), np.hstack(variances)

    return SourceModel([draft for source in sources for draft in source.drafts], moments)


def _feature_names(estimator: Any) -> list[str] | None:
    """Return the column names that `estimator` was fitted on, or None.

    A "passthrough" step records none, so a pipeline's names are those of its first other step.
    """
    for inner in ("best_estimator_", "regressor_"):
        if hasattr(estimator, inner):
            return _feature_names(getattr(estimator, inner))
    if isinstance(estimator, Pipeline):
        steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        return _feature_names(next(steps, None))
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def _is_search(estimator: Any) -> bool:
    return any(cls.__name__ == "BaseSearchCV" for cls in type(estimator).__mro__)


def _fitted_attribute(estimator: Any, attribute: str) -> Any:
    if not hasattr(estimator, attribute):
        refit = ", with refit=True" if _is_search(estimator) else ""
        raise missing_data(estimator, f"call fit(x, y) first{refit}")
    return getattr(estimator, attribute)
