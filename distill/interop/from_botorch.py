"""A trained BoTorch model as a GP spec."""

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
from distill.interop.check import checked_specs, pointing_on
from distill.interop.drafts import (
    LOG_INPUTS,
    LOG_OUTPUT,
    Draft,
    behind_input_scaling,
    behind_output_scaling,
    categorical_columns,
    points_of,
    with_points,
)
from distill.interop.gpytorch_copy import exact_settings, float64_copy
from distill.interop.gpytorch_kernels import CORRELATED
from distill.interop.gpytorch_models import drafts_of, nuggets
from distill.interop.source import Source, recognise, unsupported
from distill.interop.torch_inputs import training_inputs
from distill.posterior.units import as_gaussian

_FLOAT32 = np.finfo(np.float32)
_LISTS = (ModelListGPyTorchModel, ModelList)
_MODELS = (*_LISTS, ApproximateGPyTorchModel, BatchedMultiOutputGPyTorchModel, GPyTorchModel)
_ONLY_AFFINE = (
    "a spec can express only Log10 and then affine scaling (Normalize, InputStandardize, "
    "AffineInputTransform)"
)
_ONLY_STANDARDIZE = "a spec can express only Log and then Standardize"


@pointing_on()
def from_botorch(model: Any) -> dict[str, Any] | list[dict[str, Any]]:
    """The spec of a BoTorch GP, or a list with one for each output.

    The spec is in the units of `model.posterior`, and takes its bounds from a `Normalize` that was
    given some. Raises `UnsupportedModel` unless it reproduces that posterior. The model inside an
    Ax `Client` is in Ax's internal units: use `from_ax` for that.
    """
    with exact_settings():
        return checked_specs(read_botorch(model))


def read_botorch(model: Any) -> list[Source]:
    """The GPs in `model`, under `exact_settings`."""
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
    drafts = _with_outliers_noise(gp) if robust else drafts_of(gp, likelihood)
    for step in reversed(steps):
        behind = _behind_log if isinstance(step, Log10) else _behind
        drafts = [behind(draft, step) for draft in drafts]
    if original is not None:  # Undoing the scaling rounds, and codes of categories must not.
        drafts = [with_points(draft, original) for draft in drafts]
    if hasattr(gp, "train_inputs") and "inducing" in drafts[0]:
        drafts = [_bounded_by(draft, training_inputs(model)) for draft in drafts]
    for step in reversed(_outcome_steps(getattr(model, "outcome_transform", None))):
        if LOG_OUTPUT in drafts[0]:
            raise unsupported(step, f"comes before a Log, and {_ONLY_STANDARDIZE}")
        if isinstance(step, Log):
            drafts = [_exponential(draft) for draft in drafts]
        else:
            shifts, scales = step.means.ravel().tolist(), step.stdvs.ravel().tolist()
            drafts = list(map(behind_output_scaling, drafts, shifts, scales))
    logs = np.array([LOG_OUTPUT in draft for draft in drafts])

    def moments(points: Floats) -> tuple[Floats, Floats]:
        posterior = model.posterior(torch.from_numpy(points))
        mean, variance = as_gaussian(posterior.mean.numpy(), posterior.variance.numpy(), logs)
        return mean, variance - nuggets(drafts)

    return [Source([_with_stated_bounds(draft) for draft in drafts], moments)]


def _with_outliers_noise(model: Any) -> list[Draft]:
    """Relevance pursuit gives the rows that it doubts more noise. A new row gets none of that."""
    (x,), usual = model.train_inputs, model.likelihood.noise_covar.base_noise.noise.mean().item()
    prior = model.forward(x)
    noise = model.likelihood(prior, x).variance - prior.variance
    plain = float64_copy(model)
    plain.likelihood = FixedNoiseGaussianLikelihood(noise).double()
    plain.likelihood.noise = noise  # Its constructor raises a small one.
    return [draft | {"prediction_noise_variance": usual} for draft in drafts_of(plain, None)]


def _bounded_by(draft: Draft, x: Floats | None) -> Draft:
    """Fill the unknown bounds with the range of `x`, which a variational GP's spec does not hold.

    Its inducing points are only some of the rows, and training may have moved them anywhere.
    """
    if x is None:
        return draft
    box = draft.get("bounds", np.nan)
    return draft | {"bounds": np.where(np.isnan(box), np.column_stack([x.min(0), x.max(0)]), box)}


def _exponential(draft: Draft) -> Draft:
    return draft | {LOG_OUTPUT: True} | ({"y": np.exp(draft["y"])} if "y" in draft else {})


def _original_inputs(model: Any) -> Floats | None:
    """The training inputs as the user gave them, if `model` has kept them up to date.

    `model` is then conditioned on their float64 transform, not on one of lower precision.
    """
    original = model._original_train_inputs
    if original is None or getattr(model, "train_inputs", None) is None:
        return None
    held, transformed = model.train_inputs[0], model.transform_inputs(original.cpu().double())
    slack = 16 * torch.finfo(torch.float32).eps
    if transformed.shape != held.shape or not held.allclose(transformed, slack, slack):
        return None
    model.set_train_data(transformed, strict=False)
    return np.asarray(original.detach().cpu().double().reshape(-1, *held.shape[-2:])[0])


def _input_steps(transform: Any) -> list[Any]:
    """The input transforms that a posterior applies, in order."""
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


def _behind(draft: Draft, step: AffineInputTransform) -> Draft:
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
    return behind_input_scaling(draft, shift, scale) | {"bounds": box}


def _behind_log(draft: Draft, step: Log10) -> Draft:
    d, before = points_of(draft).shape[1], draft.get(LOG_INPUTS, [])
    columns = np.arange(d)[step.indices.numpy()].tolist()
    if step.reverse or set(columns) & set(before):
        raise unsupported(step, f"is reversed or repeated, and {_ONLY_AFFINE}")
    box, scale = np.array(draft.get("bounds", np.full((d, 2), np.nan))), np.ones(d)
    box[columns], scale[columns] = 10 ** box[columns], math.log(10)
    draft = behind_input_scaling(draft, np.zeros(d), scale)
    x = points_of(draft).copy()
    x[:, columns] = np.exp(x[:, columns])
    return with_points(draft, x) | {"bounds": box, LOG_INPUTS: sorted(before + columns)}


def _with_stated_bounds(draft: Draft) -> Draft:
    """`draft` with its d x 2 `bounds`, which are NaN where unknown, as a spec states them."""
    coded, logs = categorical_columns(draft), draft.get(LOG_INPUTS, ())
    pairs = [
        None if i in coded or np.isnan(pair).any() else (_rounded if i in logs else _tidy)(pair)
        for i, pair in enumerate(draft.get("bounds", ()))
    ]
    rest = {name: value for name, value in draft.items() if name != "bounds"}
    return rest | {"bounds": pairs} if any(pairs) else rest


def _rounded(pair: Floats) -> list[float]:
    """A power of 10 has lost the last digits of the bounds that were typed."""
    return [float(f"{end:.12g}") for end in pair]


def _tidy(pair: Floats) -> list[float]:
    """`Normalize` keeps `low` and `high - low`, whose sum can round to just inside `high`."""
    size = float(np.abs(pair).max()) or 1.0
    short = [round(float(end), 11 - math.floor(math.log10(size))) for end in pair]
    ends = np.where(np.abs(pair - short) <= 4 * math.ulp(size), short, pair)
    kept = np.array([pair[0], pair[1] - pair[0]])
    if size < float(_FLOAT32.max) / 2 and (kept == kept.astype(np.float32)).all():
        # The user's 0.1 was rounded to float32 on its way here. Their 0.5 or 300 was not.
        rounded = [not float(end * 1024).is_integer() for end in pair]
        ends = ends + np.multiply(rounded, [-2, 2]) * float(_FLOAT32.eps) * size
    return list(ends)


def _outcome_steps(transform: Any) -> list[Any]:
    if transform is None:
        return []
    known = (ChainedOutcomeTransform, Standardize, Log)
    behaviour = ("untransform_posterior", "_get_per_input_means_stdvs")
    if recognise(transform, known, behaviour, _ONLY_STANDARDIZE) is not ChainedOutcomeTransform:
        return [transform]
    return [step for part in transform.values() for step in _outcome_steps(part)]
