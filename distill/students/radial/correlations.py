"""Trains a radial network's correlations, which its mean and variance leave open."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.posterior.radial_network import (
    BANDS,
    CHANNELS,
    HEAD_WIDTH,
    LOADINGS_WIDTH,
    RANK,
    Correlations,
    RadialNetwork,
)
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.descent import Schedule, descend
from distill.students.distillation_data import DistillationData
from distill.students.oracle import TeacherOracle
from distill.students.radial.fkl import joint_kl, whiteners
from distill.students.radial.layers import Standardiser, as_layers, initial_matrices
from distill.students.targets import stopping_correlation_error

_WIDTH, _DEPTH = 96, 2  # A plain prediction never runs these layers, so they need not be small.
_GROUPS_IN_A_BATCH = 96  # A batch of this size takes about as long as the optimiser's own step.
_HEAD_SCALE = 0.1  # The head starts this small, so each band starts as one plain Matern kernel.
_SMOOTHEST = 2.5  # This is the largest `nu` that a Matern kernel has.
_STALLED = 0.93  # Training stops if the second half of its steps left this share of the error.


def untrained_correlations(oracle: TeacherOracle, e: int) -> Correlations:
    """Return correlations as rough as the teacher's, in bands that each reach a third as far."""
    closeness = np.exp(np.arange(BANDS))[:, None] * np.ones(e)
    return Correlations((), closeness, min(oracle.prior.kernel.smoothness, _SMOOTHEST))


def train_correlations(
    network: RadialNetwork, data: DistillationData, schedule: Schedule, run: Run
) -> RadialNetwork:
    """Return `network` with trained correlations. Its present ones are the start, if it has any."""
    xp, rng = TorchOps(run.device, torch.float32), run.rng("correlations")
    held_out, own = data.validation.groups, network.correlations
    d = held_out.x.shape[-1]
    evaluate = evaluator(network.inputs, d)
    standardised = Standardiser(evaluate(held_out.x.reshape(-1, d)), network.embedding.width)

    def read(x: Floats) -> tuple[Tensor, Tensor]:
        inputs = standardised(evaluate(x.reshape(-1, d))).reshape(*x.shape[:2], -1)
        return xp.constant(network.embedding(NUMPY, x)), xp.constant(inputs)

    def correlation(weights: list[Tensor], u: Tensor, inputs: Tensor) -> Tensor:
        trained = replace(own, layers=as_layers(weights[:-1]), closeness=weights[-1].exp())
        features = trained.features(xp, u, inputs)
        return trained.cross_correlation(xp, features, features)

    @cache
    def examples() -> tuple[Tensor, ...]:
        groups = data.training_set(warm=bool(own.layers)).groups
        return *read(groups.x), xp.constant(whiteners(groups.correlation))

    def loss(weights: list[Tensor]) -> Tensor:
        rows = torch.from_numpy(rng.integers(len(examples()[0]), size=_GROUPS_IN_A_BATCH))
        u, inputs, whitener = (column[rows.to(xp.device)] for column in examples())
        return joint_kl(correlation(weights, u, inputs), whitener)

    validation, errors = read(held_out.x), dict[int, float]()
    matrices = standardised.matrices(own.layers) if own.layers else _initial_weights(network, rng)
    best = [*matrices, np.log(own.closeness)]
    for step, weights in descend(best, loss, schedule, xp, run):
        error = held_out.error_of(xp.numpy(correlation(weights, *validation)))
        if error < min(errors.values(), default=math.inf):
            best = [xp.numpy(weight) for weight in weights]
        errors[step] = error
        run.report(step / schedule.steps)
        stalled = step and error > _STALLED * errors.get(step // 2, math.inf)
        if error <= stopping_correlation_error(run.options) or stalled:
            break
    trained = replace(own, layers=standardised.layers(best[:-1]), closeness=np.exp(best[-1]))
    return replace(network, correlations=trained)


def _initial_weights(network: RadialNetwork, rng: np.random.Generator) -> list[Floats]:
    widths = [len(network.layers[0].weight), *[_WIDTH] * _DEPTH, HEAD_WIDTH]
    matrices = initial_matrices(widths, rng)
    matrices[-1] *= _HEAD_SCALE
    matrices[-1][-1, RANK:LOADINGS_WIDTH:CHANNELS] = 1.0
    return matrices
