"""Recovers the training inputs of a BoTorch or GPyTorch model, before its input transform."""

import contextlib
from inspect import getattr_static
from typing import Any

import numpy as np
import torch
from gpytorch.models import ApproximateGP

from distill.backends.ops import Floats
from distill.interop.gpytorch_copy import float64_copy

_ROUNDING = 1e-4  # The inputs may have been transformed in float32.


def training_inputs(model: Any) -> Floats | None:
    """Return the n x d training inputs of a `float64_copy`, or None if they cannot be recovered.

    A variational GP that does not keep them gives its inducing points. BoTorch keeps either one
    after its input transform, so the result is checked by transforming it again.
    """
    if parts := getattr(model, "models", None):
        found = [x for part in parts if (x := training_inputs(part)) is not None]
        return np.vstack(found) if len(found) == len(parts) else None
    stored = _stored_inputs(model)
    transform = getattr(model, "input_transform", None)
    if stored is None or transform is None or not transform.transform_on_eval:
        return _rows(stored)
    # In train mode, an exact GP goes back to the inputs that it was given.
    given = _stored_inputs(float64_copy(model).train()) if hasattr(model, "train_inputs") else None
    candidates = [given]
    with torch.no_grad():
        with contextlib.suppress(NotImplementedError):
            candidates.append(transform.untransform(stored))
        candidates.append(
            stored
        )  # Rounding has no inverse, but leaves its own results as they are.
        for candidate in candidates:
            if candidate is not None and _transforms_to(transform, candidate, stored):
                return _rows(candidate)
    return _rows(given)


def _stored_inputs(model: Any) -> torch.Tensor | None:
    """Return the training inputs or else the inducing points, as the GP inside `model` has them."""
    for gp in (model, getattr(model, "model", None)):
        if inputs := getattr(gp, "train_inputs", None):
            return inputs[0].detach().cpu().double() if len(inputs) == 1 else None
    gp = getattr(model, "model", model) if hasattr(model, "posterior") else model
    # Any other model may map its inputs to features first, and its inducing points are then those.
    if getattr_static(gp, "__call__") is not ApproximateGP.__call__:
        return None
    points = (part.inducing_points for part in gp.modules() if hasattr(part, "inducing_points"))
    return next((x.detach() for x in points), None)


def _transforms_to(transform: Any, x: torch.Tensor, stored: torch.Tensor) -> bool:
    try:
        return bool(transform(x).allclose(stored, _ROUNDING, _ROUNDING))
    # The transform takes other columns than `x` has.
    except (RuntimeError, IndexError, ValueError):
        return False


def _rows(x: torch.Tensor | None) -> Floats | None:
    """Return the rows of `x`. Those of a batch of GPs are pooled, and each is given once."""
    if x is None:
        return None
    rows = x.reshape(-1, x.shape[-1]).numpy()
    return rows if x.ndim == 2 else np.unique(rows, axis=0)
