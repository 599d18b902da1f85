"""Train a network on the functional KL until it meets the target or its steps run out."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from distill.backends.threads import at_most_threads
from distill.backends.torch_ops import TorchOps
from distill.options import Effort
from distill.posterior.neural import NeuralPosterior
from distill.run import Run
from distill.students.neural.fkl import FunctionalKL
from distill.students.neural.start import weights_of, with_weights
from distill.students.targets import Groups, HeldOut, Targets

# Steps: while the preconditioner is estimated, and before the rate falls.
_WARM_UP, _FULL_RATE = 50, 200
_CHECK_EVERY = 50  # Steps, which take about ten times as long as a check.
_AVERAGED_STEPS = 40  # Fewer than lie between two checks, so that the average does not lag.
_PATIENCE = 1.5  # Times the steps that met the target, for the correlations to catch up.


@dataclass(frozen=True)
class Budget:
    steps: int
    points: int
    rate: float = 1e-2

    def rate_at(self, step: int) -> float:
        """It falls early, so that an easy teacher is matched long before the steps run out."""
        early = min(step / _WARM_UP, 1.0, (_FULL_RATE * max(self.steps / 4000, 1) / step) ** 0.7)
        return float(self.rate * early * (1 - (step - 1) / self.steps))

    def suited_to(self, precision: float) -> "Budget":
        """With smaller steps for a teacher whose std is this tiny a share of its mean's range."""
        return replace(self, rate=self.rate * float(np.clip(precision / 0.05, 0.03, 1)) ** 0.5)

    def out_of_reach(self, target: float, step: int, kl: float) -> bool:
        """Whether a KL that fell as fast as it ever does, as 1 / step^2, would end above target."""
        return step >= self.steps / 10 and kl * (step / self.steps) ** 2 > target

    def warm(self) -> "Budget":
        return Budget(self.steps // 4, self.points // 2, self.rate / 5)


BUDGETS: dict[Effort, Budget] = {
    "fast": Budget(1_000, 24_000),
    "balanced": Budget(4_000, 64_000),
    "thorough": Budget(16_000, 200_000),
}

Curve = tuple[tuple[int, float], ...]


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices are small: a second thread gains little, and costs tenfold on a busy machine."""
    with at_most_threads(1):
        yield


@one_thread()
def train_network(
    start: NeuralPosterior,
    targets: Targets,
    groups: Groups,
    validation: HeldOut,
    budget: Budget,
    replaced: Callable[[], bool],
    run: Run,
) -> tuple[NeuralPosterior, Curve]:
    """The best network seen, and its validation KL along the way.

    What is judged is a running average of the weights, which has less of the batches' noise.
    While the target is out of reach, `replaced` is asked whether another student has met it.
    """
    from pytorch_optimizer import SOAP  # Seconds to import, which a kernel student is spared.

    xp, rng = TorchOps(run.device, torch.float32), run.rng("batches")
    loss = FunctionalKL(start, targets, groups, xp)
    weights = [xp.constant(weight).clone().requires_grad_() for weight in weights_of(start)]
    average = [weight.detach().clone() for weight in weights]
    network = with_weights(start, weights)
    optimizer = SOAP(
        weights,
        betas=(0.95, 0.95),
        weight_decay=0,
        precondition_frequency=10,
        max_precondition_dim=300,
    )
    best = with_weights(start, [xp.numpy(weight) for weight in average])
    least, first_met, curve = math.inf, math.inf, []
    for step in range(1, budget.steps + 1):
        optimizer.param_groups[0]["lr"] = budget.rate_at(step)
        optimizer.zero_grad()
        torch.autograd.backward(loss(network, rng))
        if torch.nn.utils.clip_grad_norm_(weights, 10.0).isfinite():
            optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 1 / min(_AVERAGED_STEPS, 1 + step / 10))
        if step % _CHECK_EVERY and step < budget.steps and not run.out_of_time:
            continue
        candidate = with_weights(start, [xp.numpy(weight) for weight in average])
        kl, met, correlated = validation.judge(candidate, run.options)
        first_met = min(first_met, step) if met else first_met
        done = correlated or (met and step >= _PATIENCE * first_met)
        if np.isfinite(kl):
            curve.append((step, kl))
        if kl < least or done:
            best, least = candidate, kl
        run.report(step / budget.steps, kl)
        if done or run.out_of_time:
            break
        if budget.out_of_reach(run.options.target_kl, step, least) and replaced():
            break
    return best, tuple(curve)
