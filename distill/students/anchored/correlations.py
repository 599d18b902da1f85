"""Train a network's correlations, which its mean and variance leave open."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.posterior.anchored import (
    BANDS,
    CHANNELS,
    RANK,
    SHAPE_WIDTH,
    SPREAD_WIDTH,
    AnchoredNetwork,
    Correlations,
)
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.anchored.fkl import joint_kl, whiteners
from distill.students.anchored.layers import Standardiser, as_layers, first_matrices
from distill.students.course import Course
from distill.students.descent import Budget, descend
from distill.students.scorer import Scorer
from distill.students.targets import correlation_aim

_WIDTH, _DEPTH = 96, 2  # A prediction never runs these layers, so they need not be small.
_GROUPS_IN_A_BATCH = 96  # Their products then take about as long as the optimiser's own step.
_QUIET = 0.1  # Of the head's. It starts near one channel a band: plain Matern kernels.
_SMOOTHEST = 2.5  # The largest `nu` that a Matern kernel has.
_STALLED = 0.93  # Training stops if the second half of its steps left this share of the error.


def untrained_correlations(scorer: Scorer, e: int) -> Correlations:
    """As rough as the teacher. Each band reaches a third as far as the last."""
    closeness = np.exp(np.arange(BANDS))[:, None] * np.ones(e)
    return Correlations((), closeness, min(scorer.prior.kernel.smoothness, _SMOOTHEST))


def with_correlations(
    network: AnchoredNetwork, course: Course, budget: Budget, run: Run
) -> AnchoredNetwork:
    """Trained on from its own, if it has any."""
    xp, rng = TorchOps(run.device, torch.float32), run.rng("correlations")
    held_out, own = course.validation.groups, network.correlations
    d = held_out.x.shape[-1]
    evaluate = evaluator(network.inputs, d)
    standardised = Standardiser(evaluate(held_out.x.reshape(-1, d)), network.embedding.width)

    def read(x: Floats) -> tuple[Tensor, Tensor]:
        inputs = standardised(evaluate(x.reshape(-1, d))).reshape(*x.shape[:2], -1)
        return xp.constant(network.embedding(NUMPY, x)), xp.constant(inputs)

    def correlation(weights: list[Tensor], u: Tensor, inputs: Tensor) -> Tensor:
        trained = replace(own, layers=as_layers(weights[:-1]), closeness=weights[-1].exp())
        shape = trained.shape(xp, u, inputs)
        return trained.between(xp, shape, shape)

    @cache
    def examples() -> tuple[Tensor, ...]:
        groups = course.lessons(warm=bool(own.layers)).groups
        return *read(groups.x), xp.constant(whiteners(groups.correlation))

    def loss(weights: list[Tensor]) -> Tensor:
        rows = torch.from_numpy(rng.integers(len(examples()[0]), size=_GROUPS_IN_A_BATCH))
        u, inputs, whitener = (column[rows.to(xp.device)] for column in examples())
        return joint_kl(correlation(weights, u, inputs), whitener)

    validation, errors = read(held_out.x), dict[int, float]()
    matrices = standardised.matrices(own.layers) if own.layers else _first(network, rng)
    best = [*matrices, np.log(own.closeness)]
    for step, weights in descend(best, loss, budget, xp, run):
        error = held_out.error_of(xp.numpy(correlation(weights, *validation)))
        if error < min(errors.values(), default=math.inf):
            best = [xp.numpy(weight) for weight in weights]
        errors[step] = error
        run.report(step / budget.steps)
        stalled = step and error > _STALLED * errors.get(step // 2, math.inf)
        if error <= correlation_aim(run.options) or stalled:
            break
    trained = replace(own, layers=standardised.layers(best[:-1]), closeness=np.exp(best[-1]))
    return replace(network, correlations=trained)


def _first(network: AnchoredNetwork, rng: np.random.Generator) -> list[Floats]:
    widths = [len(network.layers[0].weight), *[_WIDTH] * _DEPTH, SHAPE_WIDTH]
    matrices = first_matrices(widths, rng)
    matrices[-1] *= _QUIET
    matrices[-1][-1, RANK:SPREAD_WIDTH:CHANNELS] = 1.0
    return matrices
