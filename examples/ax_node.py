"""An Ax generation node whose model lives in a gp-distill service.

Start `gp-distill serve`, then run this. It needs the extra `ax`.
"""

import math
from collections import Counter

from ax import Client, RangeParameterConfig
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy

import distill


class DistillNode(ExternalGenerationNode):
    """Suggests range parameters for an experiment whose one objective is `metric`.

    The model learns from completed trials, and keeps each stated SEM as that row's noise. Only with
    `replace` may it take the name of a model that has other observations than the experiment's.
    """

    def __init__(self, service, model, metric, replace=False):
        super().__init__("gp-distill")  # This argument's keyword differs between releases of Ax.
        self.service, self.model, self.metric, self.replace = service, model, metric, replace
        self.told = self.goal = None

    def update_generator_state(self, experiment, data):
        minimize = experiment.optimization_config.objective.minimize
        self.goal = {"minimize" if minimize else "maximize": self.metric}
        rows = [
            row
            for row in data.df.itertuples()
            if row.metric_name == self.metric
            and experiment.trials[row.trial_index].status.is_completed
            and math.isfinite(row.mean)
        ]
        if self.told is None:
            self.start(experiment.search_space.parameters, [row.mean for row in rows])
        for row in rows:
            if (key := (row.trial_index, row.arm_name)) not in self.told:
                point = experiment.arms_by_name[row.arm_name].parameters
                noise = None if math.isnan(row.sem) else row.sem**2
                receipt = self.service.observe(
                    self.model, [point], [row.mean], noise_variance=noise
                )
                self.told.add(key)
                if receipt.redistillation:
                    receipt.redistillation.wait()

    def get_next_candidate(self, pending_parameters):
        return self.service.suggest(self.model, pending=pending_parameters, **self.goal).x[0]

    def start(self, parameters, values):
        """Train a model without rows. `values` are the results that it is about to be told."""
        nothing = distill.Dataset(
            [],
            [],
            input_names=list(parameters),
            output_names=[self.metric],
            log=[name for name, p in parameters.items() if p.log_scale],
            integer=[name for name, p in parameters.items() if p.python_type is int],
        )
        bounds = {name: [p.lower, p.upper] for name, p in parameters.items()}
        exists = any(model["name"] == self.model for model in self.service.models())
        served = Counter(y[0] for y in self.service.rows(self.model)["y"]) if exists else Counter()
        replace = self.replace or served <= Counter(values)  # Then Ax has all its rows.
        self.service.distill(nothing, self.model, bounds=bounds, replace=replace).wait()
        self.told = set()


if __name__ == "__main__":
    ax = Client()
    ax.configure_experiment(
        [
            RangeParameterConfig(name="width", parameter_type="float", bounds=(0, 4)),
            RangeParameterConfig(name="ribs", parameter_type="int", bounds=(1, 9)),
        ]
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
