import math

import numpy as np
import pytest
import torch

from distill.backends.torch_ops import TorchOps
from distill.options import Options
from distill.run import Run
from distill.students.criteria import Errors
from distill.students.descent import Schedule, descend

SCHEDULE = Schedule.of("balanced", warm=False, pruned_from=400)
CURVES = {
    "it falls steadily": (lambda step: 30 / math.sqrt(step + 1), None),
    "it stalls above the target": (lambda step: 1.3, 800),
    "it is far too high": (lambda step: 10.0, 400),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_descent_is_given_up_only_once_it_cannot_reach_the_target(name):
    (shortfall, expected), shortfalls, given_up = CURVES[name], {}, None
    for step in range(0, SCHEDULE.steps + 1, 200):
        shortfalls[step] = shortfall(step)
        if SCHEDULE.should_prune(shortfalls):
            given_up = step
            break
    assert given_up == expected


def test_good_averages_do_not_end_training_while_a_search_finds_overconfidence():
    found = iter([0.9, 0.5, 0.9, 0.8])  # A quick search, and then a thorough one, at two checks.
    descent = descend(
        [np.ones((2, 2))],
        lambda weights: weights[0].square().sum(),
        lambda _: Errors(kl=1e-4),
        lambda _: Errors(kl=1e-4, least_ratio=next(found)),
        SCHEDULE,
        TorchOps(torch.device("cpu")),
        Run(Options()),
    )
    assert (descent.curve[-1][0], descent.errors.least_ratio) == (200, 0.8)


@pytest.mark.parametrize(
    "errors", [{"kl": 0.006}, {"slope": 0.31}, {"least_ratio": 0.69}, {"kl": math.nan}]
)
def test_each_criterion_alone_fails_a_student(errors):
    assert (
        Errors(**errors).shortfall(Options()) > 1 > Errors(0.004, 0.25, 0.75).shortfall(Options())
    )
