"""Gradient descent on a network's weights, with early stopping and pruning."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import torch

from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.options import Effort
from distill.run import Run
from distill.students.targets import ValidationResult

Curve: TypeAlias = tuple[tuple[int, float], ...]

_STEPS: dict[Effort, int] = {"fast": 1_000, "balanced": 4_000, "thorough": 16_000}
_RATE = 1e-2  # This is about the largest learning rate at which SOAP is steady on every teacher.
# A warm start has little left to learn, so it takes these shares of the steps and of the rate.
WARM_STEPS, _WARM_RATE = 1 / 4, 1 / 5
# The rate rises over the first of these step counts, while the preconditioner is estimated, and
# falls from the second on.
_WARM_UP, _FULL_RATE = 50, 200
_DECAY = 0.7  # The rate then falls as this power of the step.
_CHECK_EVERY = 50  # This many steps take about ten times as long as a validation check.
# Weights are averaged over fewer steps than lie between two checks, so the average does not lag.
_AVERAGED_STEPS = 40
# Gradients are clipped far above their usual norm, so only a rare huge error is cut.
_LONGEST_GRADIENT = 10.0
# SOAP averages over 20 steps, updates its eigenbasis every 10, and preconditions layers up to a
# width of 300.
_SOAP = {"betas": (0.95, 0.95), "precondition_frequency": 10, "max_precondition_dim": 300}
# The KL falls as a power of the step. That power seldom stays above the first number, and the
# decaying rate adds up to the second to it.
_STEEPEST, _LATE_GAIN = 1.5, 0.3
# In this first share of the steps, the KL may rest on a plateau and then still fall steeply.
_PLATEAUS = 1 / 4


class Schedule(NamedTuple):
    """The number of steps, and the peak learning rate."""

    steps: int
    rate: float

    @classmethod
    def of(cls, effort: Effort, *, warm: bool) -> Self:
        steps = _STEPS[effort]
        return cls(int(WARM_STEPS * steps), _WARM_RATE * _RATE) if warm else cls(steps, _RATE)

    def rate_at(self, step: int) -> float:
        """Return the learning rate. It decays early, so an easy teacher is matched in few steps."""
        full = _FULL_RATE * max(self.steps / _STEPS["balanced"], 1)
        early = min(step / _WARM_UP, 1.0, (full / step) ** _DECAY)
        return float(self.rate * early * (1 - (step - 1) / self.steps))


class EarlyStopping:
    """Tracks the validation KL during training, and keeps the best weights.

    Attributes:
        best: the validation result of `weights`.
        first_met: the first step at which the stopping criteria were met.
    """

    def __init__(self, schedule: Schedule, xp: TorchOps, run: Run) -> None:
        self._schedule, self._xp, self._run = schedule, xp, run
        self._kls: dict[int, float] = {}
        self.best = ValidationResult(kl=math.inf, met=False, passes=False)
        self.weights: list[Floats] = []
        self.first_met = math.inf

    def record(
        self, step: int, weights: list[Tensor], result: ValidationResult, *, keep: bool = False
    ) -> None:
        """Record a check. With `keep`, these weights are kept even if earlier ones were better."""
        self._kls[step] = result.kl
        is_better = (not result.met, result.kl) < (not self.best.met, self.best.kl)
        if keep or is_better or not self.weights:
            self.best = result
            self.weights = [self._xp.numpy(weight) for weight in weights]
        if result.met:
            self.first_met = min(self.first_met, step)
        self._run.report(step / self._schedule.steps, result.kl)

    @property
    def curve(self) -> Curve:
        return tuple((step, kl) for step, kl in self._kls.items() if math.isfinite(kl))

    def should_prune(self, step: int) -> bool:
        """Return whether the KL, extrapolated from the latest steps, will miss the target."""
        if step < _FULL_RATE or step // 2 not in self._kls:
            return False
        now, before = (
            min(kl for at, kl in self._kls.items() if at <= end) for end in (step, step // 2)
        )
        gain = _STEEPEST if step < _PLATEAUS * self._schedule.steps else _LATE_GAIN
        power = min(math.log2(before / now) + gain, _STEEPEST) if 0 < now < math.inf else 0.0
        predicted: float = now * (step / self._schedule.steps) ** power
        return predicted > self._run.options.target_kl


def robust_loss(kl: torch.Tensor) -> torch.Tensor:
    """Return the mean of `2 (sqrt(1 + kl) - 1)`.

    This equals the KL where that is small, and limits the gradient of the large errors at the
    start.
    """
    return 2 * ((1 + kl.clamp(min=-0.5)).sqrt().mean() - 1)


def descend(
    start: Sequence[Floats],
    loss: Callable[[list[torch.Tensor]], torch.Tensor],
    schedule: Schedule,
    xp: TorchOps,
    run: Run,
) -> Iterator[tuple[int, list[torch.Tensor]]]:
    """Minimise `loss`, and yield the step and the weights at the start and at every check.

    The weights are a running average, which has less of the batches' noise.
    """
    weights = [xp.constant(matrix).clone().requires_grad_() for matrix in start]
    average = [weight.detach().clone() for weight in weights]
    yield 0, average
    from pytorch_optimizer import SOAP  # It takes seconds to import, and only networks need it.

    optimizer = SOAP(weights, weight_decay=0, **_SOAP)
    for step in range(1, schedule.steps + 1):
        optimizer.param_groups[0]["lr"] = schedule.rate_at(step)
        optimizer.zero_grad()
        torch.autograd.backward(loss(weights))
        if torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT).isfinite():
            optimizer.step()
        with torch.no_grad():
            for mean, weight in zip(average, weights, strict=True):
                mean.lerp_(weight, 1 / min(_AVERAGED_STEPS, 1 + step / 10))
        if step % _CHECK_EVERY == 0 or step == schedule.steps or run.out_of_time:
            yield step, average
            if run.out_of_time:
                return
