"""Checks a user's points, and turns a model's graphs into predictions."""

import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from distill.backends.graph import Compiled
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.data import counts
from distill.data.levels import has_known_levels
from distill.data.numbers import floats, require_finite
from distill.errors import InvalidInput
from distill.pipeline.state import ModelState
from distill.posterior.joint import joint_covariance
from distill.prediction import Prediction
from distill.records import require_choice, require_whole
from distill.runtime.graphs import Precision

OutOfDomain: TypeAlias = Literal["flag", "error"]

_PRECISIONS, _OUT_OF_DOMAIN = get_args(Precision), get_args(OutOfDomain)
_FLOAT64 = np.dtype(np.float64)


class Predictor:
    """The work behind `Model.predict`.

    One point takes microseconds, so the usual call goes straight to its compiled graph. That is one
    point in a float64 array, with options that an earlier call has checked.
    """

    def __init__(self, state: ModelState) -> None:
        model = state.distillation
        self._state = state
        self._inputs = model.domain.inputs
        self._width = len(self._inputs)
        self._is_plain_numeric = self._inputs.is_plain_numeric
        self._links = state.graphs.interface.links
        self._likelihoods = None if model.likelihoods.is_gaussian else model.likelihoods
        self._noise_varies = model.likelihoods.noise_varies
        self._noise = model.likelihoods.noise_variances[None]
        self._one_point = (1, self._width) if self._is_plain_numeric else None
        self._compiled: dict[tuple[Any, ...], Compiled] = {}

    def predict(
        self,
        x: Any,
        is_encoded: bool,
        variance: bool,
        gradient: bool,
        covariance: bool,
        precision: Precision,
        out_of_domain: OutOfDomain,
        threads: int | None,
    ) -> Prediction:
        """Answer as `Model.predict` does. If `is_encoded`, each level in `x` is its index."""
        options = (variance, gradient, covariance, precision, out_of_domain, threads)
        if type(x) is np.ndarray and x.shape == self._one_point and x.dtype is _FLOAT64:
            try:
                outputs = self._compiled[options](x)
            except (KeyError, TypeError):  # The options are new, or are not even hashable.
                pass
            else:
                prediction = self._prediction(outputs, variance, gradient)
                if prediction.in_domain[0]:
                    return prediction

        if not (self._is_plain_numeric and type(x) is np.ndarray and x.dtype is _FLOAT64):
            self._require_answerable(counts.points_shape(x, self._width), gradient, covariance)
            x = self._checked_indices(x) if is_encoded else self._inputs.encode(x)
        if precision not in _PRECISIONS or out_of_domain not in _OUT_OF_DOMAIN:
            require_choice(precision, "precision", _PRECISIONS)
            require_choice(out_of_domain, "out_of_domain", _OUT_OF_DOMAIN)
        if threads is not None:
            require_whole(threads, "threads", 1)
        if covariance and not variance:
            raise InvalidInput("covariance: includes the variance, so `variance` cannot be false")
        points = x
        if x.ndim != 2 or x.shape[1] != self._width:
            x = self._inputs.shaped(x, "x")
            points = x.reshape(-1, self._width)
        if len(points) != 1:
            self._require_answerable(x.shape[:-1], gradient, covariance)

        # Under a link, the mean and the noise both depend on the variance.
        asked = bool(variance) or self._links is not None, bool(gradient), precision
        runtime = self._state.runtime
        prediction = self._prediction(runtime.run(points, *asked, threads), variance, gradient)
        if len(points) == 1 and not covariance and threads is None:
            self._compiled[bool(variance), bool(gradient), False, *options[3:]] = runtime.few(
                *asked
            )
        if out_of_domain == "error" and not prediction.in_domain.all():
            raise self._outside(points, int(np.argmin(prediction.in_domain)))
        if covariance:
            with threads_for(len(points)):
                prediction.covariance = self._covariances(x, prediction)
        if x.ndim > 2:
            _restore_batches(prediction, x.shape[:-1])
        return prediction

    def _prediction(self, outputs: list[Any], variance: bool, gradient: bool) -> Prediction:
        """Name the outputs of a graph, which `outputs_of` lists."""
        mean, flags = outputs[0], 2 if variance or self._links else 1
        if self._links:
            noise = outputs[-4]
        elif self._noise_varies:
            noise = outputs[-1]
        else:
            noise = self._noise.copy() if len(mean) == 1 else self._noise.repeat(len(mean), 0)
        prediction = Prediction(mean, outputs[1] if variance else None, noise, outputs[flags])
        if self._likelihoods:
            prediction._likelihoods = self._likelihoods
            prediction._latent = outputs[-3:] if self._links else None
        if gradient:
            prediction.mean_gradient = outputs[flags + 1]
            prediction.variance_gradient = outputs[4] if variance else None
        return prediction

    def _require_answerable(self, shape: tuple[int, ...], gradient: bool, covariance: bool) -> None:
        counts.require_answerable(shape, self._width, self._noise.size, gradient, covariance)

    def _checked_indices(self, x: Any) -> Floats:
        points = self._inputs.shaped(floats(x, "x"), "x")
        if not has_known_levels(points.reshape(-1, self._width), self._inputs):
            sizes = {item.name: len(item.levels) for item in self._inputs.items if item.levels}
            raise InvalidInput(
                f"x: a categorical input takes its level's index, from 0; the counts are {sizes}",
                code="unknown_level",
            )
        return points

    def _covariances(self, x: Floats, flat: Prediction) -> Floats:
        """Return `... x p x N x N` for the points `... x N x d`, whose `flat` moments are given."""
        *batch, n, d = x.shape
        likelihoods = self._state.distillation.likelihoods
        result = np.empty((math.prod(batch), len(likelihoods), n, n))
        z = self._inputs.transform(x).reshape(len(result), n, d)
        latent = flat._latent or (flat.mean, flat.variance)
        for j, posterior in enumerate(self._state.output_posteriors if z.size else ()):
            mean, variance, own = (one[:, j].reshape(-1, n) for one in (*latent[:2], flat.variance))
            with np.errstate(all="ignore"):  # A log output's moments may rightly overflow.
                correlation = joint_covariance(posterior, z, np.ones(variance.shape))
                correlation = likelihoods[j].correlation(mean, variance, correlation)
                result[:, j] = correlation * (np.sqrt(own)[:, :, None] * np.sqrt(own)[:, None, :])
            result[:, j, range(n), range(n)] = own
        return result.reshape(*batch, len(likelihoods), n, n)

    def _outside(self, points: Floats, row: int) -> InvalidInput:
        require_finite(points, "x")
        why = self._state.distillation.domain.why_outside(points[row]) or "is on the domain's edge"
        message = f"x[{row}]: {why}, where fidelity was not measured"
        return InvalidInput(message, code="out_of_domain")


def _restore_batches(prediction: Prediction, shape: tuple[int, ...]) -> None:
    """Give each array with a row for every point the `shape` that the points came in."""
    names = (
        "mean",
        "variance",
        "noise_variance",
        "in_domain",
        "mean_gradient",
        "variance_gradient",
    )
    for name in names:
        if (flat := getattr(prediction, name)) is not None:
            setattr(prediction, name, flat.reshape(*shape, *flat.shape[1:]))
    if prediction._latent:
        prediction._latent = [flat.reshape(prediction.mean.shape) for flat in prediction._latent]
