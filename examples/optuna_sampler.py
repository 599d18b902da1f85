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


class DistillSampler(optuna.samplers.RandomSampler):
    """Samples the fixed `space` for one objective. Parameters outside it are drawn at random.

    The model starts from the study's trials, so a study can be resumed. Processes that share a
    study each need their own `name`. Only with `replace` may it take the name of a model that has
    other observations than the study's.
    """

    def __init__(self, client, name, space, replace=False):
        super().__init__()
        self.client, self.name, self.space, self.replace = client, name, space, replace
        self.told, self.lock = None, threading.Lock()

    def infer_relative_search_space(self, study, trial):
        return self.space

    def sample_relative(self, study, trial, search_space):
        trials = self.update(study)
        # A trial without a finite value is pending for good, so that it is not suggested again.
        points = [self.point(t) for t in trials if t.number not in self.told]
        pending = [point for point in points if point][-MOST_PENDING:]
        goal = {study.direction.name.lower(): "value"}
        (x,) = self.client.suggest(self.name, pending=pending, **goal).x
        return {name: from_input(d, x[name]) for name, d in self.space.items()}

    def after_trial(self, study, trial, state, values):
        if state == TrialState.COMPLETE:
            self.update(study, {trial.number: values[0]})

    def update(self, study, finishing=None):
        """Tell the model each finite result that it lacks, and return the study's trials."""
        with self.lock:
            trials = study.get_trials(deepcopy=False)
            values = {t.number: t.value for t in trials if t.state == TrialState.COMPLETE}
            values |= finishing or {}
            results = {
                t.number: (point, values[t.number])
                for t in trials
                if math.isfinite(values.get(t.number, math.nan)) and (point := self.point(t))
            }
            if self.told is None:
                self.start(list(results.values()), values.values())
                self.told = set(results)
            for number in sorted(results.keys() - self.told):
                point, value = results[number]
                refit = self.client.observe(self.name, [point], [value]).redistillation
                self.told.add(number)
                if refit:
                    refit.wait()
            return trials

    def start(self, results, values):
        """Train the model on `results`. `values` are those of all completed trials."""
        levels = {k: labels(d) for k, d in self.space.items() if is_choice(d)}
        ranges = {k: d for k, d in self.space.items() if k not in levels}
        data = distill.Dataset(
            [point for point, _ in results],
            [value for _, value in results],
            input_names=list(self.space),
            output_names=["value"],
            categories=levels,
            log=[k for k, d in ranges.items() if d.log],
            integer=[k for k, d in ranges.items() if d.step],
        )
        bounds = {k: [to_input(d, d.low), to_input(d, d.high)] for k, d in ranges.items()}
        exists = any(model["name"] == self.name for model in self.client.models())
        served = Counter(y[0] for y in self.client.rows(self.name)["y"]) if exists else Counter()
        replace = self.replace or served <= Counter(values)  # Then the study has all its rows.
        self.client.distill(data, self.name, bounds=bounds, replace=replace).wait()

    def point(self, trial):
        """Return the model's inputs for a trial, or None if the trial is not in the space."""
        if not trial.params.keys() >= self.space.keys():
            return None
        point = [to_input(d, trial.params[name]) for name, d in self.space.items()]
        return None if None in point else point


def is_choice(distribution):
    return isinstance(distribution, CategoricalDistribution)


def counts_steps(distribution):
    """Return whether the model's input is the number of steps from `low`, not the value."""
    whole = isinstance(distribution, IntDistribution) and distribution.step == 1
    return distribution.step is not None and not whole


def labels(distribution):
    """Return the choices as levels. Choices such as None, True or 16 are given a text."""
    choices = enumerate(distribution.choices)
    return [c if isinstance(c, str) and c[:1].isalpha() else f"#{i}: {c}" for i, c in choices]


def to_input(distribution, value):
    """Return the model's input for a value, or None if the distribution does not have it."""
    if is_choice(distribution):
        choices = distribution.choices
        return labels(distribution)[choices.index(value)] if value in choices else None
    if isinstance(value, str | None) or not distribution.low <= value <= distribution.high:
        return None
    if not counts_steps(distribution):
        return value
    steps = (value - distribution.low) / distribution.step
    return round(steps) if math.isclose(steps, round(steps), abs_tol=1e-8) else None


def from_input(distribution, x):
    if is_choice(distribution):
        return distribution.choices[labels(distribution).index(x)]
    if counts_steps(distribution):
        return min(distribution.low + x * distribution.step, distribution.high)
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
