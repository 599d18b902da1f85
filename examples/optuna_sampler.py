"""An Optuna sampler whose model lives in a gp-distill service.

Start `gp-distill serve`, then run this. It needs `pip install optuna`.
"""

import math
import threading
from collections import Counter

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

import distill

MOST_PENDING = 1_024  # The service's limit.
ENDED = (TrialState.COMPLETE, TrialState.FAIL)


class DistillSampler(optuna.samplers.RandomSampler):
    """Samples the fixed `space` for one objective. Parameters outside it are drawn at random.

    The model starts from the study's trials, so a study can be resumed. Processes that share a
    study each need their own `name`. Only with `replace` may it take the name of a model that has
    other results than the study's. Every trial that it suggests meets the `input_constraints`,
    which are given as for a `Dataset`.
    """

    def __init__(self, client, name, space, replace=False, input_constraints=()):
        super().__init__()
        self.client, self.name, self.space, self.replace = client, name, space, replace
        self.input_constraints = list(input_constraints)
        self.told, self.lock = None, threading.Lock()

    def infer_relative_search_space(self, study, trial):
        return self.space

    def sample_relative(self, study, trial, search_space):
        trials = self.update(study)
        # A pruned trial is pending for good, so that it is not suggested again.
        points = [self.point(t) for t in trials if t.number not in self.told]
        pending = [point for point in points if point][-MOST_PENDING:]
        goal = {study.direction.name.lower(): "value"}
        (x,) = self.client.suggest(self.name, pending=pending, **goal).x
        return {name: from_input(d, x[name]) for name, d in self.space.items()}

    def after_trial(self, study, trial, state, values):
        if state in ENDED:
            self.update(study, {trial.number: values[0] if values else None})

    def update(self, study, finishing=None):
        """Tell the model each result and failure that it lacks, and return the study's trials."""
        with self.lock:
            trials = study.get_trials(deepcopy=False)
            values = {t.number: t.value for t in trials if t.state in ENDED} | (finishing or {})
            results = {
                t.number: (point, finite(values[t.number]))
                for t in trials
                if t.number in values and (point := self.point(t))
            }
            if self.told is None:
                self.start(list(results.values()), values.values())
                self.told = set(results)
            for number in sorted(results.keys() - self.told):
                point, value = results[number]
                receipt = self.client.observe(self.name, [point], [value], failed=value is None)
                self.told.add(number)
                if receipt.redistillation:
                    receipt.redistillation.wait()
            return trials

    def start(self, results, values):
        """Train the model on `results`. `values` are those of all trials that have ended."""
        levels = {k: labels(d) for k, d in self.space.items() if is_choice(d)}
        ranges = {k: d for k, d in self.space.items() if k not in levels}
        data = distill.Dataset(
            [point for point, _ in results],
            [value for _, value in results],
            input_names=list(self.space),
            output_names=["value"],
            categories=levels,
            log=[k for k, d in ranges.items() if d.log],
            integer=[k for k, d in ranges.items() if isinstance(d, IntDistribution)],
            steps={k: d.step for k, d in ranges.items() if d.step and not d.log},
            input_constraints=self.input_constraints,
            failed=[value is None for _, value in results],
        )
        bounds = {k: [d.low, d.high] for k, d in ranges.items()}
        exists = any(model["name"] == self.name for model in self.client.models())
        served = self.client.rows(self.name)["y"] if exists else []
        # If the study has all of that model's results, replacing it loses nothing.
        replace = self.replace or Counter(y for (y,) in served if y is not None) <= Counter(values)
        self.client.distill(data, self.name, bounds=bounds, replace=replace).wait()

    def point(self, trial):
        """Return the model's inputs for a trial, or None if the trial is not in the space."""
        if not trial.params.keys() >= self.space.keys():
            return None
        point = [to_input(d, trial.params[name]) for name, d in self.space.items()]
        return None if None in point else point


def is_choice(distribution):
    return isinstance(distribution, CategoricalDistribution)


def finite(value):
    """Return a trial's value, or None if it has failed or has no finite one."""
    return value if value is not None and math.isfinite(value) else None


def labels(distribution):
    """Return the choices as levels. Choices such as None, True or 16 are given a text."""
    choices = enumerate(distribution.choices)
    return [c if isinstance(c, str) and c[:1].isalpha() else f"#{i}: {c}" for i, c in choices]


def to_input(distribution, value):
    """Return the model's input for a value, or None if the distribution does not have it."""
    if is_choice(distribution):
        choices = distribution.choices
        return labels(distribution)[choices.index(value)] if value in choices else None
    is_inside = not isinstance(value, str | None) and distribution.low <= value <= distribution.high
    return value if is_inside else None


def from_input(distribution, x):
    if is_choice(distribution):
        return distribution.choices[labels(distribution).index(x)]
    return x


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
        # This study is not stored, so each run starts anew and replaces the last run's model.
        sampler = DistillSampler(client, "optuna-example", space, replace=True)
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, n_trials=22)
    print(f"best {study.best_value:.3f} at {study.best_params}")
