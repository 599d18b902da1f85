"""An Ax generation node whose model lives in a gp-distill service.

Start `gp-distill serve`, then run this. It needs the extra `ax`.
"""

import math
from collections import Counter

import numpy as np
from ax import Client, RangeParameterConfig
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy

import distill


class DistillNode(ExternalGenerationNode):
    """Suggests range parameters, with their steps and constraints, for the objective `metric`.

    The model learns from completed and failed trials, and keeps each stated SEM as that row's
    noise. Only with `replace` may it take the name of a model that has other results.
    """

    def __init__(self, service, model, metric, replace=False):
        super().__init__("gp-distill")  # This argument's keyword differs between releases of Ax.
        self.service, self.model, self.metric, self.replace = service, model, metric, replace
        self.told = self.goal = self.space = None

    def update_generator_state(self, experiment, data):
        minimize = experiment.optimization_config.objective.minimize
        self.goal = {"minimize" if minimize else "maximize": self.metric}
        runs = {  # Each has its mean and SEM. A mean that is not finite is a failure.
            (index, arm.name): (math.nan, math.nan)
            for index, trial in experiment.trials.items()
            if trial.status.is_failed
            for arm in trial.arms
        }
        for row in data.df.itertuples():
            is_completed = experiment.trials[row.trial_index].status.is_completed
            if row.metric_name == self.metric and is_completed:
                runs[row.trial_index, row.arm_name] = row.mean, row.sem
        if self.told is None:
            self.start(experiment.search_space, [mean for mean, _ in runs.values()])
        for key in sorted(runs.keys() - self.told):
            point, (mean, sem) = experiment.arms_by_name[key[1]].parameters, runs[key]
            if math.isfinite(mean):
                noise = None if math.isnan(sem) else sem**2
                receipt = self.service.observe(self.model, [point], [mean], noise_variance=noise)
            else:
                receipt = self.service.observe(self.model, [point], failed=True)
            self.told.add(key)
            if receipt.redistillation:
                receipt.redistillation.wait()

    def get_next_candidate(self, pending_parameters):
        (x,) = self.service.suggest(self.model, pending=pending_parameters, **self.goal).x
        return {name: as_listed(p, x[name]) for name, p in self.space.parameters.items()}

    def start(self, space, values):
        """Train a model without rows. `values` are the results that it is about to be told."""
        self.space, parameters = space, space.parameters
        steps = {name: step for name, p in parameters.items() if (step := step_of(p))}
        nothing = distill.Dataset(
            [],
            [],
            input_names=list(parameters),
            output_names=[self.metric],
            log=[name for name, p in parameters.items() if name not in steps and p.log_scale],
            integer=[name for name, p in parameters.items() if p.python_type is int],
            steps=steps,
            input_constraints=[as_input_constraint(one) for one in space.parameter_constraints],
        )
        bounds = {name: ends_of(p) for name, p in parameters.items()}
        exists = any(model["name"] == self.model for model in self.service.models())
        served = self.service.rows(self.model)["y"] if exists else []
        # If Ax has all of that model's results, replacing it loses nothing.
        replace = self.replace or Counter(y for (y,) in served if y is not None) <= Counter(values)
        self.service.distill(nothing, self.model, bounds=bounds, replace=replace).wait()
        self.told = set()


def step_of(parameter):
    """Return the spacing of a range with a `step_size`, which Ax keeps as a list of values."""
    if not hasattr(parameter, "values"):
        return None
    is_numeric = parameter.python_type in (int, float)
    gaps = np.diff(sorted(parameter.values)) if is_numeric else []
    if not len(gaps) or not np.allclose(gaps, gaps[0], atol=0):
        raise ValueError(f"{parameter.name}: is a choice, but not of evenly spaced numbers")
    return float(f"{gaps.mean():.12g}")


def ends_of(parameter):
    if hasattr(parameter, "values"):
        return [min(parameter.values), max(parameter.values)]
    return [parameter.lower, parameter.upper]


def as_listed(parameter, value):
    """Return a value as Ax has it, which may be 0.30000000000000004 for 0.3."""
    return min(getattr(parameter, "values", [value]), key=lambda listed: abs(listed - value))


def as_input_constraint(constraint):
    is_equality = getattr(constraint, "is_equality", False)  # Ax 1.1 has only inequalities.
    low = constraint.bound if is_equality else None
    return {"sum": constraint.constraint_dict, "min": low, "max": constraint.bound}


if __name__ == "__main__":
    ax = Client()
    ax.configure_experiment(
        [
            RangeParameterConfig(name="width", parameter_type="float", bounds=(0, 4)),
            RangeParameterConfig(name="ribs", parameter_type="int", bounds=(1, 9)),
        ],
        parameter_constraints=["width + ribs <= 9"],
    )
    ax.configure_optimization(objective="-sag")
    with distill.Client() as service:
        # This experiment is not stored, so each run starts anew and replaces the last run's model.
        node = DistillNode(service, "ax-example", "sag", replace=True)
        ax.set_generation_strategy(GenerationStrategy(nodes=[node]))
        for _ in range(7):
            for index, p in ax.get_next_trials(max_trials=2).items():
                sag = (p["width"] - 2.5) ** 2 + (p["ribs"] - 4) ** 2 / 5
                ax.complete_trial(index, raw_data={"sag": sag})
    print(f"best {ax.summarize()['sag'].min():.3f}")
