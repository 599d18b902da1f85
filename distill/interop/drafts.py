"""Builds and transforms *drafts*, which are GP specs under construction.

A converter starts from the GP at the core of a model, and then applies the model's input and output
transforms to the draft, from the innermost outwards.
"""

from typing import Any, TypeAlias

import numpy as np

from distill.backends.ops import Floats

# A draft is a spec, or a node of its kernel tree, whose numbers may still be NumPy arrays.
Draft: TypeAlias = dict[str, Any]
# Only a draft has these two keys. The finished spec has `log` instead.
LOG_INPUTS = "log_inputs"  # It lists the positions of the inputs whose logarithm the GP models.
LOG_OUTPUT = "log_output"  # It is true if the GP models the logarithm of the output.
READ_LEVELS = ("categorical", "coregion")  # These kernels read categorical inputs.
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


def add_kernels(a: Draft, b: Draft) -> Draft:
    """Return the sum of two kernel trees."""
    return _combine("sum", a, b)


def multiply_kernels(a: Draft, b: Draft) -> Draft:
    """Return the product of two kernel trees. A constant factor becomes the other's variance."""
    for factor, other in ((a, b), (b, a)):
        if factor["type"] == "constant":
            return other | {"variance": factor["variance"] * other.get("variance", 1.0)}
    return _combine("product", a, b)


def _combine(kind: str, a: Draft, b: Draft) -> Draft:
    """Combine two kernels in one flat node, since nesting would count against the depth limit."""

    def terms(node: Draft) -> list[Draft]:
        return node["kernels"] if node["type"] == kind and node.get("variance", 1) == 1 else [node]

    return {"type": kind, "kernels": [*terms(a), *terms(b)]}


def leaves(kernel: Draft) -> list[Draft]:
    """Return the nodes of a kernel tree that are neither sums nor products."""
    if "kernels" not in kernel:
        return [kernel]
    return [leaf for child in kernel["kernels"] for leaf in leaves(child)]


def categorical_columns(draft: Draft) -> set[int]:
    """Return the positions of the inputs that a categorical kernel reads."""
    kernels = (leaf for leaf in leaves(draft["kernel"]) if leaf["type"] in READ_LEVELS)
    return {i for kernel in kernels for i in kernel["dims"]}


def points_of(draft: Draft) -> Floats:
    """Return the training inputs of an exact GP, or the inducing points of a variational one."""
    return np.asarray(draft.get("inducing", draft)["x"])


def with_points(draft: Draft, x: Floats) -> Draft:
    """Return `draft` with `x` in place of its training inputs or inducing points."""
    if "inducing" in draft:
        return draft | {"inducing": draft["inducing"] | {"x": x}}
    return draft | {"x": x}


def noise_fields(noise: Floats, fitted: float) -> Draft:
    """Return a spec's noise fields, from each row's variance and the part of it that was fitted.

    Variances that are all equal are written as one number.
    """
    fields: Draft = {"noise_variance": np.asarray(noise[0]) if (noise == noise[0]).all() else noise}
    if fitted > 0:
        fields["fitted_noise_variance"] = min(fitted, noise.min())
    return fields


def undo_input_scaling(draft: Draft, shift: Floats, scale: Floats) -> Draft:
    """Given a GP of `(x - shift) / scale`, return the same GP as a function of `x`."""
    scaling = _compose_scalings(draft.get("input_scaling"), shift, scale)
    x = points_of(draft) * scale + shift
    # Undoing the scaling can round a 0 to -1e-16, which would make a non-negative input negative.
    x[np.abs(x) <= _ROUNDING * np.abs(shift)] = 0.0
    return with_points(draft, x) | {"input_scaling": scaling}


def undo_output_scaling(draft: Draft, shift: float, scale: float) -> Draft:
    """Given a GP that models `(y - shift) / scale`, return the same GP as a model of `y`."""
    draft = draft | {"output_scaling": _compose_scalings(draft.get("output_scaling"), shift, scale)}
    for name in draft.keys() & {
        "noise_variance",
        "fitted_noise_variance",
        "prediction_noise_variance",
    }:
        draft[name] = draft[name] * scale**2
    if "y" in draft:
        return draft | {"y": draft["y"] * scale + shift}
    inducing = draft["inducing"]
    if inducing["whitened"]:
        return draft
    mean = inducing["mean"] * scale + shift
    covariance = inducing["covariance"] * scale**2
    return draft | {"inducing": inducing | {"mean": mean, "covariance": covariance}}


def _compose_scalings(inner: Draft | None, shift: Any, scale: Any) -> Draft:
    """Return the one scaling that equals `(value - shift) / scale` followed by `inner`."""
    if inner is None:
        return {"shift": shift, "scale": scale}
    return {"shift": inner["shift"] * scale + shift, "scale": inner["scale"] * scale}
