"""An Optuna sampler whose model lives in a gp-distill service.

Start `gp-distill serve`, then run this. It needs `pip install optuna`.
"""

import math

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

import distill


class DistillSampler(optuna.samplers.RandomSampler):
    """For one objective over the fixed `space`. Parameters outside it are drawn at random."""

    def __init__(self, client, name, space):
        super().__init__()
        self.client, self.name, self.space = client, name, space
        levels = {k: d.choices for k, d in space.items() if isinstance(d, CategoricalDistribution)}
        ranges = {k: d for k, d in space.items() if k not in levels}
        nothing = distill.Dataset(
            [],
            [],
            input_names=list(space),
            output_names=["value"],
            categories=levels,
            log=[k for k, d in ranges.items() if d.log],
            integer=[k for k, d in ranges.items() if isinstance(d, IntDistribution)],
        )
        client.distill(nothing, name, bounds={k: [d.low, d.high] for k, d in ranges.items()}).wait()

    def infer_relative_search_space(self, study, trial):
        return self.space

    def sample_relative(self, study, trial, search_space):
        unfinished = study.get_trials(states=[TrialState.RUNNING, TrialState.FAIL])
        pending = [self.point(t) for t in unfinished if t.params.keys() >= self.space.keys()]
        goal = {study.direction.name.lower(): "value"}
        return self.client.suggest(self.name, pending=pending, **goal).x[0]

    def after_trial(self, study, trial, state, values):
        if state == TrialState.COMPLETE:
            refit = self.client.observe(self.name, [self.point(trial)], values).redistillation
            if refit:
                refit.wait()

    def point(self, trial):
        return {name: trial.params[name] for name in self.space}


def objective(trial):
    rate = trial.suggest_float("rate", 1e-5, 0.1, log=True)
    layers = trial.suggest_int("layers", 1, 8)
    optimiser = trial.suggest_categorical("optimiser", ["sgd", "adam"])
    return (math.log10(rate) + 3) ** 2 + (layers - 5) ** 2 / 4 + (optimiser == "sgd")


if __name__ == "__main__":
    space = {
        "rate": FloatDistribution(1e-5, 0.1, log=True),
        "layers": IntDistribution(1, 8),
        "optimiser": CategoricalDistribution(["sgd", "adam"]),
    }
    with distill.Client() as client:
        study = optuna.create_study(sampler=DistillSampler(client, "optuna-example", space))
        study.optimize(objective, n_trials=22)
    print(f"best {study.best_value:.3f} at {study.best_params}")
