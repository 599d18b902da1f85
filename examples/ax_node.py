"""An Ax generation node whose model lives in a gp-distill service.

Start `gp-distill serve`, then run this. It needs the extra `ax`.
"""

from ax import Client, RangeParameterConfig
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy

import distill


class DistillNode(ExternalGenerationNode):
    """For range parameters, and one `metric` to minimise."""

    def __init__(self, service, model, metric):
        super().__init__(name="gp-distill")
        self.service, self.model, self.metric, self.told = service, model, metric, None

    def update_generator_state(self, experiment, data):
        if self.told is None:
            self.start(experiment.search_space.parameters)
        for row in data.df.query("metric_name == @self.metric").itertuples():
            if (key := (row.trial_index, row.arm_name)) not in self.told:
                point = experiment.arms_by_name[row.arm_name].parameters
                refit = self.service.observe(self.model, [point], [row.mean]).redistillation
                self.told.add(key)
                if refit:
                    refit.wait()

    def get_next_candidate(self, pending_parameters):
        asked = self.service.suggest(self.model, minimize=self.metric, pending=pending_parameters)
        return asked.x[0]

    def start(self, parameters):
        nothing = distill.Dataset(
            [],
            [],
            input_names=list(parameters),
            output_names=[self.metric],
            log=[name for name, p in parameters.items() if p.log_scale],
            integer=[name for name, p in parameters.items() if p.python_type is int],
        )
        bounds = {name: [p.lower, p.upper] for name, p in parameters.items()}
        self.service.distill(nothing, self.model, bounds=bounds).wait()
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
        ax.set_generation_strategy(
            GenerationStrategy(nodes=[DistillNode(service, "ax-example", "sag")])
        )
        for _ in range(7):
            for index, p in ax.get_next_trials(max_trials=2).items():
                sag = (p["width"] - 2.5) ** 2 + (p["ribs"] - 4) ** 2 / 5
                ax.complete_trial(index, raw_data={"sag": sag})
    print(f"best {ax.summarize()['sag'].min():.3f}")
