"""The defaults of BoTorch, Ax and Optuna, behind the one interface that the loop drives."""

import logging
from abc import ABC, abstractmethod
from typing import Any

import ax
import numpy as np
import optuna
import torch
from ax.utils.common.logger import set_ax_logger_levels
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.fit import fit_gpytorch_mll
from botorch.models import MixedSingleTaskGP, MultiTaskGP, SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed
from botorch.utils.multi_objective.hypervolume import infer_reference_point
from botorch.utils.multi_objective.pareto import is_non_dominated
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.loop_problems import Loop
from distill.backends.ops import Floats

_SEARCH = {"q": 1, "num_restarts": 10, "raw_samples": 512}


class Optimizer(ABC):
    """It starts from the rows `x` and `y`. Then `prepare`, `ask` and `tell` are called in turn."""

    def __init__(self, loop: Loop, x: Floats, y: Floats, seed: int) -> None:
        self.loop, self.x, self.y = loop, x, y
        self.inputs = [f"x{i}" for i in range(loop.inputs)]
        self.outputs = [f"y{j}" for j in range(y.shape[1])]
        self.numeric = self.inputs[: loop.inputs - bool(loop.levels)]
        self.start(seed)

    @staticmethod
    def can_state(loop: Loop) -> bool:
        return True

    @abstractmethod
    def start(self, seed: int) -> None: ...

    def prepare(self) -> None:  # noqa: B027
        """Fit the model, if the library does that apart from `ask`."""

    @abstractmethod
    def ask(self) -> Floats: ...

    def tell(self, x: Floats, y: Floats) -> None:
        self.x, self.y = np.vstack([self.x, x]), np.vstack([self.y, y])


class BoTorch(Optimizer):
    """It refits at every step. Failed runs stay pending, and a mixture's recipes are listed."""

    def start(self, seed: int) -> None:
        self.acquisition: Any = None

    def prepare(self) -> None:
        loop, failed = self.loop, np.isnan(self.y[:, 0])
        x, y = torch.tensor(self.x[~failed]), torch.tensor(-self.y[~failed])
        if loop.earlier:
            model = MultiTaskGP(x, y, task_feature=-1, output_tasks=[1])
            x = x[loop.earlier :, :-1]
        else:
            model = MixedSingleTaskGP(x, y, [-1]) if loop.levels else SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if loop.reference:
            reference = -torch.tensor(loop.reference)
            if not loop.states_reference:
                reference = infer_reference_point(y[is_non_dominated(y)])
            self.acquisition = qLogNoisyExpectedHypervolumeImprovement(
                model, reference, x, prune_baseline=True
            )
            return
        more: dict[str, Any] = {"X_pending": torch.tensor(self.x[failed]) if failed.any() else None}
        if (target := loop.target) is not None:
            more["objective"] = GenericMCObjective(lambda y, X=None: -(y[..., 0] + target).abs())
        elif y.shape[1] > 1:
            more["objective"] = GenericMCObjective(lambda y, X=None: y[..., 0])
            more["constraints"] = [lambda y, i=i: -y[..., i] for i in range(1, y.shape[1])]
        self.acquisition = qLogNoisyExpectedImprovement(model, x, **more)

    def ask(self) -> Floats:
        loop, acquisition = self.loop, self.acquisition
        bounds = torch.tensor([[0.0], [1.0]]).double().repeat(1, loop.inputs)
        if loop.earlier:
            return np.append(optimize_acqf(acquisition, bounds[:, :-1], **_SEARCH)[0].numpy(), 1.0)
        if loop.pool is not None:
            point = optimize_acqf_discrete(acquisition, 1, torch.tensor(loop.left(self.x)))[0]
        elif loop.levels:
            bounds[1, -1] = loop.levels - 1
            each = [{loop.inputs - 1: float(level)} for level in range(loop.levels)]
            point = optimize_acqf_mixed(acquisition, bounds, fixed_features_list=each, **_SEARCH)[0]
        else:
            point = optimize_acqf(acquisition, bounds, **_SEARCH)[0]
        return np.asarray(point[0].numpy())


class Ax(Optimizer):
    """Failed trials are abandoned, so that they are not suggested again.

    A mixture is stated in whole parts of all its shares but the last, which takes the rest.
    """

    @staticmethod
    def can_state(loop: Loop) -> bool:
        return loop.pool is None or bool(loop.parts)

    def start(self, seed: int) -> None:
        set_ax_logger_levels(logging.ERROR)
        loop, self.client = self.loop, ax.Client(random_seed=seed)
        if loop.parts:
            free = self.inputs[:-1]
            shares = [ax.RangeParameterConfig(name, (0, loop.parts), "int") for name in free]
            self.client.configure_experiment(shares, [f"{' + '.join(free)} <= {loop.parts}"])
        else:
            space = [ax.RangeParameterConfig(name, (0.0, 1.0), "float") for name in self.numeric]
            if loop.levels:
                levels = [str(level) for level in range(loop.levels)]
                space.append(ax.ChoiceParameterConfig(self.inputs[-1], levels, "str", False))
            self.client.configure_experiment(space)
        limits = [f"{name} <= 0" for name in self.outputs[loop.objectives :]]
        if loop.states_reference:
            limits = [f"y{j} <= {end}" for j, end in enumerate(loop.reference)]
        goal = ", ".join(f"-{name}" for name in self.outputs[: loop.objectives])
        self.client.configure_optimization(goal, limits)
        for x, y in zip(self.x, self.y, strict=True):
            self.trial = self.client.attach_trial(self._parameters(x))
            self.tell(x, y)

    def ask(self) -> Floats:
        fixed = {self.inputs[-1]: "1"} if self.loop.earlier else None
        ((self.trial, point),) = self.client.get_next_trials(1, fixed).items()
        x = np.array([float(point[name]) for name in self.inputs if name in point])
        parts = self.loop.parts
        return np.append(x, parts - x.sum()) / parts if parts else x

    def tell(self, x: Floats, y: Floats) -> None:
        if np.isnan(y).any():
            self.client.mark_trial_abandoned(self.trial)
        else:
            values = dict(zip(self.outputs, self.loop.losses(y).tolist(), strict=True))
            self.client.complete_trial(self.trial, values)

    def _parameters(self, x: Floats) -> dict[str, Any]:
        point: dict[str, Any] = dict(zip(self.inputs, x.tolist(), strict=True))
        if self.loop.parts:
            return {name: round(point[name] * self.loop.parts) for name in self.inputs[:-1]}
        return point | ({self.inputs[-1]: str(int(x[-1]))} if self.loop.levels else {})


class Optuna(Optimizer):
    """Its `GPSampler`, which has no constraints on inputs, no pools and no reference point."""

    @staticmethod
    def can_state(loop: Loop) -> bool:
        return loop.pool is None

    def start(self, seed: int) -> None:
        optuna.logging.set_verbosity(logging.ERROR)
        loop, kinds = self.loop, optuna.distributions
        self.space: dict[str, Any] = {name: kinds.FloatDistribution(0, 1) for name in self.numeric}
        if loop.levels:
            self.space[self.inputs[-1]] = kinds.CategoricalDistribution(range(loop.levels))
        sampler = optuna.samplers.GPSampler(seed=seed)
        self.study = optuna.create_study(directions=["minimize"] * loop.objectives, sampler=sampler)
        for x, y in zip(self.x, self.y, strict=True):
            self.study.enqueue_trial(dict(zip(self.inputs, x.tolist(), strict=True)))
            self.tell(self.ask(), y)
        if loop.earlier:
            self.study.sampler = optuna.samplers.PartialFixedSampler({self.inputs[-1]: 1}, sampler)

    def ask(self) -> Floats:
        self.trial = self.study.ask(self.space)
        return np.array([self.trial.params[name] for name in self.inputs], float)

    def tell(self, x: Floats, y: Floats) -> None:
        if np.isnan(y).any():
            self.study.tell(self.trial, state=optuna.trial.TrialState.FAIL)
            return
        for j in range(self.loop.objectives, len(y)):
            self.trial.set_constraint(self.outputs[j], float(y[j]))
        self.study.tell(self.trial, self.loop.losses(y)[: self.loop.objectives].tolist())
