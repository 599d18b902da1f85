import pytest
import torch

from distill.backends.torch_ops import TorchOps
from distill.options import Options
from distill.run import Run
from distill.students.descent import EarlyStopping, Schedule
from distill.students.targets import ValidationResult

CURVES = {
    "it rests early and then falls": (lambda step: 0.2 * min(1, (400 / step) ** 1.5), None),
    "it stalls above the target": (lambda step: 0.05, 1000),
    "it is far too high": (lambda step: 10.0, 200),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_descent_is_given_up_only_once_it_cannot_reach_the_target(name):
    (kl, expected), schedule = CURVES[name], Schedule.of("balanced", warm=False)
    stopping = EarlyStopping(schedule, TorchOps(torch.device("cpu")), Run(Options(target_kl=0.01)))
    given_up = None
    for step in range(50, schedule.steps + 1, 50):
        stopping.record(step, [], ValidationResult(kl(step), False, False))
        if stopping.should_prune(step):
            given_up = step
            break
    assert given_up == expected
