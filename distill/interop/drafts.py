"""Specs under construction: their kernel trees, and the scalings that a model puts around them."""

from typing import Any, TypeAlias

import numpy as np

from distill.backends.ops import Floats

# A spec, or a node of one, whose numbers may still be NumPy's.
Draft: TypeAlias = dict[str, Any]
# Only a draft has these keys: the positions of the `log` inputs, and whether its output is one.
LOG_INPUTS, LOG_OUTPUT = "log_inputs", "log_output"
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


def plus(a: Draft, b: Draft) -> Draft:
    return _joined("sum", a, b)


def times(a: Draft, b: Draft) -> Draft:
    for factor, other in ((a, b), (b, a)):
        if factor["type"] == "constant":
            return other | {"variance": factor["variance"] * other.get("variance", 1.0)}
    return _joined("product", a, b)


def _joined(kind: str, a: Draft, b: Draft) -> Draft:
    """One flat node: a long sum, nested two terms at a time, would count against the depth."""

    def terms(node: Draft) -> list[Draft]:
        return node["kernels"] if node["type"] == kind and node.get("variance", 1) == 1 else [node]

    return {"type": kind, "kernels": [*terms(a), *terms(b)]}


def leaves(kernel: Draft) -> list[Draft]:
    """The nodes of a kernel tree that are neither sums nor products."""
    if "kernels" not in kernel:
        return [kernel]
    return [leaf for child in kernel["kernels"] for leaf in leaves(child)]


def categorical_columns(draft: Draft) -> set[int]:
    kernels = (leaf for leaf in leaves(draft["kernel"]) if leaf["type"] == "categorical")
    return {i for kernel in kernels for i in kernel["dims"]}


def points_of(draft: Draft) -> Floats:
    """The training inputs, or the inducing points."""
    return np.asarray(draft.get("inducing", draft)["x"])


def with_points(draft: Draft, x: Floats) -> Draft:
    if "inducing" in draft:
        return draft | {"inducing": draft["inducing"] | {"x": x}}
    return draft | {"x": x}


def noise_fields(noise: Floats, fitted: float) -> Draft:
    """The rows' noise variances, as one number if all are the same, and the part that is fitted."""
    fields: Draft = {"noise_variance": np.asarray(noise[0]) if (noise == noise[0]).all() else noise}
    return fields | {"fitted_noise_variance": min(fitted, noise.min())} if fitted > 0 else fields


def behind_input_scaling(draft: Draft, shift: Floats, scale: Floats) -> Draft:
    """`draft` is a GP of `(x - shift) / scale`; this is the same GP as a function of `x`."""
    scaling = _composed(draft.get("input_scaling"), shift, scale)
    x = points_of(draft) * scale + shift
    # Undoing the scaling can round a 0 to -1e-16, and a column of amounts must not turn negative.
    x[np.abs(x) <= _ROUNDING * np.abs(shift)] = 0.0
    return with_points(draft, x) | {"input_scaling": scaling}


def behind_output_scaling(draft: Draft, shift: float, scale: float) -> Draft:
    """`draft` describes `(y - shift) / scale`; this describes `y`."""
    draft = draft | {"output_scaling": _composed(draft.get("output_scaling"), shift, scale)}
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
    mean, covariance = inducing["mean"] * scale + shift, inducing["covariance"] * scale**2
    return draft | {"inducing": inducing | {"mean": mean, "covariance": covariance}}


def _composed(inner: Draft | None, shift: Any, scale: Any) -> Draft:
    if inner is None:
        return {"shift": shift, "scale": scale}
    return {"shift": inner["shift"] * scale + shift, "scale": inner["scale"] * scale}
