"""Gradient descent on a few layers, whose inputs never change and so are computed only once."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.posterior.layers import Layer
from distill.run import Run

_WARM_UP, _FULL_RATE = 50, 200  # Steps: to estimate the preconditioner, and before the rate falls.
_DECAY = 0.5  # The power of the step by which the rate then falls, as the batches' noise does.
_CHECK_EVERY = 50  # Steps, which take about ten times as long as a check.
_AVERAGED_STEPS = 40  # Fewer than lie between two checks, so that the average does not lag.
_LONGEST_GRADIENT = 10.0  # Far over the usual, so that only a rare point's huge error is cut.
_LEAST_SPREAD = 1e-2  # Of an input. One that varies less is mostly rounding, and is not blown up.
# SOAP's memory of 20 steps, how often it turns its basis, and the widest layer that it turns.
_SOAP = {"betas": (0.95, 0.95), "precondition_frequency": 10, "max_precondition_dim": 300}


class Budget(NamedTuple):
    steps: int
    rate: float

    def rate_at(self, step: int) -> float:
        """It falls early, so that an easy teacher is matched long before the steps run out."""
        early = min(step / _WARM_UP, 1.0, (_FULL_RATE / step) ** _DECAY)
        return float(self.rate * early * (1 - (step - 1) / self.steps))


class Standardiser:
    """Layers learn best from standardised inputs. Their first can then take that over."""

    def __init__(self, inputs: NDArray[Any], kept: int) -> None:
        """The first `kept` inputs have the scale that they should have."""
        self._shift = inputs.mean(axis=0, dtype=np.float64)
        self._scale = np.maximum(inputs.std(axis=0, dtype=np.float64), _LEAST_SPREAD)
        self._scale[:kept] = 1.0

    def __call__(self, inputs: NDArray[Any]) -> Floats:
        return np.asarray((inputs - self._shift) / self._scale)

    def matrices(self, layers: Sequence[Layer]) -> list[Floats]:
        """For standardised inputs. A bias is its layer's last row, to be preconditioned with it."""
        weight, bias = layers[0]
        first = Layer(weight * self._scale[:, None], bias + self._shift @ weight)
        return [np.vstack(layer) for layer in (first, *layers[1:])]

    def layers(self, matrices: Sequence[Floats]) -> tuple[Layer, ...]:
        """The reverse, rounded as they are stored."""
        first, *others = as_layers(matrices)
        weight = first.weight / self._scale[:, None]
        layers = (Layer(weight, first.bias - self._shift @ weight), *others)
        return tuple(Layer(*(a.astype(np.float32).astype(float) for a in one)) for one in layers)


def as_layers(matrices: Sequence[Tensor]) -> tuple[Layer, ...]:
    return tuple(Layer(matrix[:-1], matrix[-1]) for matrix in matrices)


def first_matrices(widths: Sequence[int], gain: float, rng: np.random.Generator) -> list[Floats]:
    """At `gain` times torch's default starting values."""
    return [gain * rng.uniform(-1, 1, (a + 1, b)) / math.sqrt(a) for a, b in pairwise(widths)]


def descend(
    start: Sequence[Floats],
    loss: Callable[[list[torch.Tensor]], torch.Tensor],
    budget: Budget,
    xp: TorchOps,
    run: Run,
) -> Iterator[tuple[int, list[torch.Tensor]]]:
    """Pauses before the first step, after every few and after the last, to show the weights.

    Those are a running average, which has less of the batches' noise.
    """
    weights = [xp.constant(matrix).clone().requires_grad_() for matrix in start]
    average = [weight.detach().clone() for weight in weights]
    yield 0, average
    from pytorch_optimizer import SOAP  # Seconds to import, which a kernel student is spared.

    optimizer = SOAP(weights, weight_decay=0, **_SOAP)
    for step in range(1, budget.steps + 1):
        optimizer.param_groups[0]["lr"] = budget.rate_at(step)
        optimizer.zero_grad()
        torch.autograd.backward(loss(weights))
        if torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT).isfinite():
            optimizer.step()
        with torch.no_grad():
            for mean, weight in zip(average, weights, strict=True):
                mean.lerp_(weight, 1 / min(_AVERAGED_STEPS, 1 + step / 10))
        if step % _CHECK_EVERY == 0 or step == budget.steps or run.out_of_time:
            yield step, average
            if run.out_of_time:
                return
