"""Gradient descent on a network's weights, and telling when it is not worth going on."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import torch

from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.options import Effort
from distill.run import Run
from distill.students.targets import Standing

Curve: TypeAlias = tuple[tuple[int, float], ...]

_STEPS: dict[Effort, int] = {"fast": 1_000, "balanced": 4_000, "thorough": 16_000}
_RATE = 1e-2  # About the largest at which SOAP is steady on every teacher.
WARM_STEPS, _WARM_RATE = 1 / 4, 1 / 5  # Their shares, for a network that has little left to learn.
_WARM_UP, _FULL_RATE = 50, 200  # Steps: to estimate the preconditioner, and before the rate falls.
_DECAY = 0.7  # The power of the step by which the rate then falls.
_CHECK_EVERY = 50  # Steps, which take about ten times as long as a check.
_AVERAGED_STEPS = 40  # Fewer than lie between two checks, so that the average does not lag.
_LONGEST_GRADIENT = 10.0  # Far over the usual, so that only a rare point's huge error is cut.
# SOAP's memory of 20 steps, how often it turns its basis, and the widest layer that it turns.
_SOAP = {"betas": (0.95, 0.95), "precondition_frequency": 10, "max_precondition_dim": 300}
# A KL falls as a power of the step: by at most this one for long, and by so much more in the end
# than so far, as the rate falls too.
_STEEPEST, _HOPE = 1.5, 0.3
_PLATEAUS = 1 / 4  # The share of the steps in which it may rest, and then fall steeply after all.


class Budget(NamedTuple):
    steps: int
    rate: float

    @classmethod
    def of(cls, effort: Effort, *, warm: bool) -> Self:
        steps = _STEPS[effort]
        return cls(int(WARM_STEPS * steps), _WARM_RATE * _RATE) if warm else cls(steps, _RATE)

    def rate_at(self, step: int) -> float:
        """It falls early, so that an easy teacher is matched long before the steps run out."""
        full = _FULL_RATE * max(self.steps / _STEPS["balanced"], 1)
        early = min(step / _WARM_UP, 1.0, (full / step) ** _DECAY)
        return float(self.rate * early * (1 - (step - 1) / self.steps))


class Watch:
    """The validation KL along a descent, and the best weights so far."""

    def __init__(self, budget: Budget, xp: TorchOps, run: Run) -> None:
        self._budget, self._xp, self._run = budget, xp, run
        self._kls: dict[int, float] = {}
        self.standing, self.weights = Standing(math.inf, False, False), list[Floats]()
        self.first_met = math.inf

    def note(
        self, step: int, weights: list[Tensor], standing: Standing, *, keep: bool = False
    ) -> None:
        self._kls[step], best = standing.kl, self.standing
        if keep or not self.weights or (not standing.met, standing.kl) < (not best.met, best.kl):
            self.standing, self.weights = standing, [self._xp.numpy(weight) for weight in weights]
        self.first_met = min(self.first_met, step) if standing.met else self.first_met
        self._run.report(step / self._budget.steps, standing.kl)

    @property
    def curve(self) -> Curve:
        return tuple((step, kl) for step, kl in self._kls.items() if math.isfinite(kl))

    def hopeless(self, step: int) -> bool:
        """Whether the KL, falling as it has since half these steps, would end above the target."""
        if step < _FULL_RATE or step // 2 not in self._kls:
            return False
        now, before = (
            min(kl for at, kl in self._kls.items() if at <= end) for end in (step, step // 2)
        )
        hope = _STEEPEST if step < _PLATEAUS * self._budget.steps else _HOPE
        power = min(math.log2(before / now) + hope, _STEEPEST) if 0 < now < math.inf else 0.0
        foreseen: float = now * (step / self._budget.steps) ** power
        return foreseen > self._run.options.target_kl


def tamed(kl: torch.Tensor) -> torch.Tensor:
    """The mean of `2 (sqrt(1 + kl) - 1)`: the KL where it is small, and gentler at first."""
    return 2 * ((1 + kl.clamp(min=-0.5)).sqrt().mean() - 1)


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
