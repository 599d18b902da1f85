"""The one training loop, and its stopping rule."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch

from distill.backends.ops import Floats, Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import TorchOps
from distill.options import Effort
from distill.run import Run
from distill.students.criteria import AIM, TOLERATED, Errors

Curve: TypeAlias = tuple[tuple[int, float], ...]

_STEPS: dict[Effort, int] = {"fast": 800, "balanced": 2_400, "thorough": 9_600}
_RATE = 1e-2  # This is about the largest learning rate at which SOAP is steady on every teacher.
_WARM_STEPS, _WARM_RATE = 1 / 3, 1 / 3  # A warm start takes these shares of the steps and the rate.
# The rate rises over the first of these step counts, while the preconditioner is estimated, and
# falls from the second on.
_WARM_UP, _FULL_RATE = 30, 200
_DECAY = 0.5  # The rate then falls as this power of the step.
_CHECK_EVERY = 200  # This many steps take about as long as a check with its search.
_REPORT_EVERY = 50
# With a larger shortfall than this, errors are everywhere, and a search would be wasted.
_WORTH_A_SEARCH = 2.5
# In the second half of its steps, training gives up if three searches in a row find this shortfall.
_HOPELESS = 1.4
_AVERAGED_STEPS = 40  # The weights that are checked and kept are an average over this many steps.
# Gradients are clipped far above their usual norm, so only a rare huge error is cut.
_LONGEST_GRADIENT = 10.0
# SOAP averages over 20 steps, updates its eigenbasis every 10, and preconditions layers up to a
# width of 300.
_SOAP = {"betas": (0.95, 0.95), "precondition_frequency": 10, "max_precondition_dim": 300}
# The shortfall falls as a power of the step. That power seldom stays above the first number, and
# the decaying rate adds up to the second to it.
_STEEPEST, _LATE_GAIN = 0.75, 0.2


class Schedule(NamedTuple):
    """The most steps, the peak learning rate, and the first step at which training may give up."""

    steps: int
    rate: float
    pruned_from: float

    @classmethod
    def of(
        cls, effort: Effort, *, share: float = 1, warm: bool, pruned_from: float = math.inf
    ) -> Self:
        steps = math.ceil(_STEPS[effort] * share * (_WARM_STEPS if warm else 1))
        return cls(steps, _RATE * (_WARM_RATE if warm else 1), pruned_from)

    def rate_at(self, step: int) -> float:
        """Return the learning rate. It decays early, so an easy teacher is matched in few steps."""
        full = _FULL_RATE * max(self.steps / _STEPS["balanced"], 1)
        early = min(step / _WARM_UP, 1.0, (full / step) ** _DECAY)
        return float(self.rate * early * (1 - (step - 1) / self.steps))

    def has_converged(self, shortfalls: dict[int, float]) -> bool:
        """Return whether the aim is reached, or the student passes and did so at half the steps."""
        step, before, now = _trend(shortfalls)
        return now <= AIM or (step > 0 and max(before, now) <= 1)

    def should_prune(self, shortfalls: dict[int, float]) -> bool:
        """Return whether the shortfall, extrapolated to the last step, will not pass."""
        step, before, now = _trend(shortfalls)
        observed = math.log2(before / now) if 0 < now < before < math.inf else 0.0
        power = min(observed + _LATE_GAIN, _STEEPEST)
        return step >= self.pruned_from and bool(now * (step / self.steps) ** power > 1)


def _trend(shortfalls: dict[int, float]) -> tuple[int, float, float]:
    """Return the latest step, the shortfall at half that step, and the latest shortfall."""
    step = max(shortfalls)
    return step, shortfalls[max(at for at in shortfalls if at <= step / 2)], shortfalls[step]


class Descent(NamedTuple):
    weights: list[Floats]
    errors: Errors
    curve: Curve


@limit_threads(1)  # A network's matrices are too small to share out.
def descend(
    start: Sequence[Floats],
    loss: Callable[[list[Tensor]], Tensor],
    check: Callable[[list[Floats]], Errors],
    search: Callable[[bool], Errors] | None,
    schedule: Schedule,
    xp: TorchOps,
    run: Run,
) -> Descent:
    """Minimise `loss` by SOAP, until a running average of the weights is good enough or hopeless.

    Args:
        check: measures the average errors, whose trend decides when to stop.
        search: seeks the worst points of the weights just checked, thoroughly if its argument is
            true, and gives the errors that follow. Training does not stop while those fall short.
    """
    weights = [xp.constant(matrix).clone().requires_grad_() for matrix in start]
    average = [weight.detach().clone() for weight in weights]
    optimizer, shortfalls, searched, curve, kl = None, {}, [], [], None
    for step in range(schedule.steps + 1):
        if step:
            optimizer = optimizer or _soap(weights)
            optimizer.param_groups[0]["lr"] = schedule.rate_at(step)
            optimizer.zero_grad()
            torch.autograd.backward(loss(weights))
            if torch.nn.utils.clip_grad_norm_(weights, _LONGEST_GRADIENT).isfinite():
                optimizer.step()
            with torch.no_grad():
                for mean, weight in zip(average, weights, strict=True):
                    mean.lerp_(weight, 1 / min(_AVERAGED_STEPS, 1 + step / 10))
        is_last = step == schedule.steps or run.out_of_time
        if is_last or step % _CHECK_EVERY == 0:
            latest = [np.array(xp.numpy(weight)) for weight in average]
            errors = check(latest)
            shortfalls[step] = errors.shortfall(run.options)
            if 0 < errors.kl < math.inf:
                curve.append((step, kl := errors.kl))
            converged = schedule.has_converged(shortfalls)
            is_last = is_last or schedule.should_prune(shortfalls)
            if search and shortfalls[step] <= _WORTH_A_SEARCH:
                errors = search(False)
                if (converged or is_last) and errors.shortfall(run.options) <= TOLERATED:
                    errors = search(True)
                searched.append(errors.shortfall(run.options))
                is_late = step >= max(schedule.steps / 2, schedule.pruned_from)
                is_last = is_last or (is_late and min(searched[-3:]) > _HOPELESS)
            is_last = is_last or (converged and errors.shortfall(run.options) <= 1)
        if step % _REPORT_EVERY == 0:
            run.report(step / schedule.steps, kl)
        if is_last:
            break
    return Descent(latest, errors, tuple(curve))


def batch_of(
    columns: Sequence[Tensor], count: int, rng: np.random.Generator, odds: Floats | None = None
) -> list[Tensor]:
    """Draw `count` of the examples whose values are the rows of `columns`."""
    rows = torch.from_numpy(rng.choice(len(columns[0]), count, p=odds)).to(columns[0].device)
    return [column[rows] for column in columns]


def _soap(weights: list[Tensor]) -> Any:
    from pytorch_optimizer import SOAP  # It takes seconds to import, and only networks need it.

    return SOAP(weights, weight_decay=0, **_SOAP)
