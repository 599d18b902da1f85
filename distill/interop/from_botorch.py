"""Converts a trained BoTorch model to a GP spec."""

import math
from typing import Any

import numpy as np
import torch
from botorch.models.approximate_gp import ApproximateGPyTorchModel
from botorch.models.gpytorch import (
    BatchedMultiOutputGPyTorchModel,
    GPyTorchModel,
    ModelListGPyTorchModel,
    MultiTaskGPyTorchModel,
)
from botorch.models.likelihoods.sparse_outlier_noise import SparseOutlierGaussianLikelihood
from botorch.models.model import ModelList
from botorch.models.transforms.input import (
    AffineInputTransform,
    ChainedInputTransform,
    Log10,
    Normalize,
)
from botorch.models.transforms.outcome import ChainedOutcomeTransform, Log, Standardize
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood

from distill.backends.ops import Floats
from distill.interop.check import checked_specs, suggest_from_posterior
from distill.interop.drafts import (
    LOG_INPUTS,
    LOG_OUTPUT,
    Draft,
    categorical_columns,
    points_of,
    undo_input_scaling,
    undo_output_scaling,
    with_points,
)
from distill.interop.gpytorch_copy import exact_settings, float64_copy
from distill.interop.gpytorch_kernels import CORRELATED
from distill.interop.gpytorch_models import drafts_of, variational_jitter
from distill.interop.source import SourceModel, recognise, unsupported
from distill.interop.torch_inputs import training_inputs

_FLOAT32 = np.finfo(np.float32)
_LISTS = (ModelListGPyTorchModel, ModelList)
_MODELS = (*_LISTS, ApproximateGPyTorchModel, BatchedMultiOutputGPyTorchModel, GPyTorchModel)
_ONLY_AFFINE = (
    "a spec can express only Log10 and then affine scaling (Normalize, InputStandardize, "
    "AffineInputTransform)"
)
_ONLY_STANDARDIZE = "a spec can express only Log and then Standardize"


@suggest_from_posterior()
def from_botorch(model: Any) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the spec of a BoTorch GP, or a list with one for each output.

    The spec is in the units of `model.posterior`, and takes its bounds from a `Normalize` that was
    given some. Raises `UnsupportedModel` unless it reproduces that posterior. The model inside an
    Ax `Client` is in Ax's internal units: use `from_ax` for that.
    """
    with exact_settings():
        return checked_specs(read_botorch(model))


def read_botorch(model: Any) -> list[SourceModel]:
    """Read each GP in `model`. Call this under `exact_settings`."""
    if isinstance(model, MultiTaskGPyTorchModel):
        raise unsupported(model, CORRELATED)
    reason = (
        "from_botorch reads GPs with independent outputs, such as SingleTaskGP, MixedSingleTaskGP, "
        "SingleTaskVariationalGP and ModelListGP; a plain GPyTorch model goes to from_gpytorch"
    )
    base = recognise(model, _MODELS, ("posterior", "transform_inputs"), reason)
    if base in _LISTS:
        return [source for part in model.models for source in read_botorch(part)]
    if batch := tuple(getattr(model, "_input_batch_shape", ())):
        raise unsupported(model, f"is a batch of GPs, of shape {batch}; convert them one by one")
    model = float64_copy(model)
    steps = _input_steps(getattr(model, "input_transform", None))
    original = _original_inputs(model)
    gp = model.model if base is ApproximateGPyTorchModel else model
    likelihood = getattr(model, "likelihood", None)
    robust = isinstance(likelihood, SparseOutlierGaussianLikelihood)
    drafts = _relevance_pursuit_drafts(gp) if robust else drafts_of(gp, likelihood)
    for step in reversed(steps):
        undo = _undo_log_input if isinstance(step, Log10) else _undo_affine_input
        drafts = [undo(draft, step) for draft in drafts]
    # Undoing the scaling rounds the inputs, and the codes of categories must stay exact.
    if original is not None:
        drafts = [with_points(draft, original) for draft in drafts]
    if hasattr(gp, "train_inputs") and "inducing" in drafts[0]:
        drafts = [_fill_bounds(draft, training_inputs(model)) for draft in drafts]
    for step in reversed(_outcome_steps(getattr(model, "outcome_transform", None))):
        if LOG_OUTPUT in drafts[0]:
            raise unsupported(step, f"comes before a Log, and {_ONLY_STANDARDIZE}")
        if isinstance(step, Log):
            drafts = [_undo_log_outcome(draft) for draft in drafts]
        else:
            shifts, scales = step.means.ravel().tolist(), step.stdvs.ravel().tolist()
            drafts = list(map(undo_output_scaling, drafts, shifts, scales))
    logs = [j for j, draft in enumerate(drafts) if LOG_OUTPUT in draft]

    def moments(points: Floats) -> tuple[Floats, Floats]:
        posterior = model.posterior(torch.from_numpy(points))
        mean, variance = posterior.mean.numpy().copy(), posterior.variance.numpy().copy()
        with np.errstate(all="ignore"):  # The log-normal's moments may have overflowed.
            variance[:, logs] = np.log1p(variance[:, logs] / mean[:, logs] / mean[:, logs])
            mean[:, logs] = np.log(mean[:, logs]) - variance[:, logs] / 2
        return mean, variance - variational_jitter(drafts)

    return [SourceModel([_with_spec_bounds(draft) for draft in drafts], moments)]


def _relevance_pursuit_drafts(model: Any) -> list[Draft]:
    """Read a relevance pursuit GP as one with a fixed noise for each row.

    That model gives its outliers extra noise. A new measurement has only the base noise.
    """
    (x,) = model.train_inputs
    base_noise = model.likelihood.noise_covar.base_noise.noise.mean().item()
    prior = model.forward(x)
    noise = model.likelihood(prior, x).variance - prior.variance
    plain = float64_copy(model)
    plain.likelihood = FixedNoiseGaussianLikelihood(noise).double()
    # The noise is set again, since the constructor rounds a small one up.
    plain.likelihood.noise = noise
    return [draft | {"prediction_noise_variance": base_noise} for draft in drafts_of(plain, None)]


def _fill_bounds(draft: Draft, x: Floats | None) -> Draft:
    """Fill the unknown bounds with the range of `x`, which a variational GP's spec does not hold.

    Its inducing points are only some of the rows, and training may have moved them anywhere.
    """
    if x is None:
        return draft
    box = draft.get("bounds", np.nan)
    return draft | {"bounds": np.where(np.isnan(box), np.column_stack([x.min(0), x.max(0)]), box)}


def _undo_log_outcome(draft: Draft) -> Draft:
    """Given a GP that models `log(y)`, return the same GP as a model of `y`."""
    return draft | {LOG_OUTPUT: True} | ({"y": np.exp(draft["y"])} if "y" in draft else {})


def _original_inputs(model: Any) -> Floats | None:
    """Return the training inputs as the user gave them, or None if `model`'s copy is out of date.

    If they are returned, `model` is also conditioned on their transform in float64, in place of one
    that may have been computed in lower precision.
    """
    original = model._original_train_inputs
    if original is None or getattr(model, "train_inputs", None) is None:
        return None
    held = model.train_inputs[0]
    transformed = model.transform_inputs(original.cpu().double())
    slack = 16 * torch.finfo(torch.float32).eps
    if transformed.shape != held.shape or not held.allclose(transformed, slack, slack):
        return None
    model.set_train_data(transformed, strict=False)
    return np.asarray(original.detach().cpu().double().reshape(-1, *held.shape[-2:])[0])


def _input_steps(transform: Any) -> list[Any]:
    """Return the input transforms that `posterior` applies, in order."""
    if transform is None or not transform.transform_on_eval:
        return []
    known = (ChainedInputTransform, AffineInputTransform, Log10)
    behaviour = ("forward", "transform", "_transform", "_untransform")
    if recognise(transform, known, behaviour, _ONLY_AFFINE) is ChainedInputTransform:
        return [step for part in transform.values() for step in _input_steps(part)]
    if isinstance(transform, Log10):
        return [transform]
    if transform.coefficient.shape[:-1].numel() > 1 or transform.offset.shape[:-1].numel() > 1:
        raise unsupported(transform, "scales each GP of a batch differently")
    return [transform]


def _undo_affine_input(draft: Draft, step: AffineInputTransform) -> Draft:
    """Given a GP of the result of an affine transform, return the same GP of its input."""
    d = points_of(draft).shape[1]
    columns = step.indices.numpy() if hasattr(step, "indices") else slice(None)
    shift, scale = np.zeros(d), np.ones(d)
    shift[columns], scale[columns] = step.offset.ravel().numpy(), step.coefficient.ravel().numpy()
    if set(np.arange(d)[columns]) & set(draft.get(LOG_INPUTS, ())):
        raise unsupported(step, f"comes before a Log10, and {_ONLY_AFFINE}")
    box = np.array(draft.get("bounds", np.full((d, 2), np.nan)))
    if step.reverse:
        shift, scale = -shift / scale, 1 / scale
    elif isinstance(step, Normalize) and not step.learn_bounds:
        box[columns] = step.center - 0.5, step.center + 0.5
    box = np.sort(box * scale[:, None] + shift[:, None], axis=1)
    return undo_input_scaling(draft, shift, scale) | {"bounds": box}


def _undo_log_input(draft: Draft, step: Log10) -> Draft:
    """Given a GP of the result of `Log10`, return the same GP of the transform's input."""
    d = points_of(draft).shape[1]
    before = draft.get(LOG_INPUTS, [])
    columns = np.arange(d)[step.indices.numpy()].tolist()
    if step.reverse or set(columns) & set(before):
        raise unsupported(step, f"is reversed or repeated, and {_ONLY_AFFINE}")
    box = np.array(draft.get("bounds", np.full((d, 2), np.nan)))
    box[columns] = 10 ** box[columns]
    scale = np.ones(d)
    scale[columns] = math.log(10)  # A spec takes natural logarithms.
    draft = undo_input_scaling(draft, np.zeros(d), scale)
    x = points_of(draft).copy()
    x[:, columns] = np.exp(x[:, columns])
    return with_points(draft, x) | {"bounds": box, LOG_INPUTS: sorted(before + columns)}


def _with_spec_bounds(draft: Draft) -> Draft:
    """Convert the draft's d x 2 `bounds`, which are NaN where unknown, to a spec's list."""
    categorical = categorical_columns(draft)
    pairs: list[list[float] | None] = []
    for i, pair in enumerate(draft.get("bounds", ())):
        if i in categorical or np.isnan(pair).any():
            pairs.append(None)
        elif i in draft.get(LOG_INPUTS, ()):
            pairs.append(_recover_log_bounds(pair))
        else:
            pairs.append(_recover_bounds(pair))
    rest = {name: value for name, value in draft.items() if name != "bounds"}
    return rest | {"bounds": pairs} if any(pairs) else rest


def _recover_log_bounds(pair: Floats) -> list[float]:
    """Round a log input's bounds to 12 digits, to undo the error of taking 10 to their power."""
    return [float(f"{end:.12g}") for end in pair]


def _recover_bounds(pair: Floats) -> list[float]:
    """Recover the bounds that the user gave to `Normalize`, so that both lie inside the result.

    `Normalize` keeps `low` and `high - low`, whose sum can round to just under `high`.
    """
    size = float(np.abs(pair).max()) or 1.0
    short = [round(float(end), 11 - math.floor(math.log10(size))) for end in pair]
    ends = np.where(np.abs(pair - short) <= 4 * math.ulp(size), short, pair)
    kept = np.array([pair[0], pair[1] - pair[0]])
    if size < float(_FLOAT32.max) / 2 and (kept == kept.astype(np.float32)).all():
        # The bounds were held in float32, which rounds a value such as 0.1 but not 0.5 or 300.
        # Those that it may have rounded are widened.
        rounded = [not float(end * 1024).is_integer() for end in pair]
        ends = ends + np.multiply(rounded, [-2, 2]) * float(_FLOAT32.eps) * size
    return list(ends)


def _outcome_steps(transform: Any) -> list[Any]:
    """Return the outcome transforms, in the order in which they are applied to the targets."""
    if transform is None:
        return []
    known = (ChainedOutcomeTransform, Standardize, Log)
    behaviour = ("untransform_posterior", "_get_per_input_means_stdvs")
    if recognise(transform, known, behaviour, _ONLY_STANDARDIZE) is not ChainedOutcomeTransform:
        return [transform]
    return [step for part in transform.values() for step in _outcome_steps(part)]
