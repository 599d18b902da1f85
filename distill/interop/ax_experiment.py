"""Reads the completed trials of an Ax `Client`, and gets Ax's GP of them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ax.adapter.registry import Generators, MBM_X_trans_base, Y_trans
from ax.adapter.transforms.winsorize import Winsorize
from ax.analysis.analysis import Analysis
from ax.core.data import Data
from ax.utils.common.random import with_rng_seed

from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.errors import InvalidInput
from distill.interop.source import missing_data

_MIN_TRIALS = 2  # Ax standardises each metric by its sample variance.
# Ax's `Client` fits with these settings. Without them, Ax cannot read a relative outcome
# constraint.
_RAW_STATUS_QUO = {
    "Derelativize": {"use_raw_status_quo": True},
    "BilogY": {"derelativize_with_raw_status_quo": True},
}


class _ExperimentReader(Analysis):  # type: ignore[misc]
    """Captures a client's experiment. A custom analysis is Ax's only public way to get at it."""

    def compute(
        self, experiment: Any = None, generation_strategy: Any = None, adapter: Any = None
    ) -> None:
        self.experiment, self.strategy = experiment, generation_strategy


@dataclass(frozen=True)
class AxExperiment:
    """An Ax experiment, with the results of its completed trials.

    Attributes:
        results: Ax's data frame, with each completed trial's last value of each metric.
        adapter: the BoTorch-based model that Ax last fitted, if there is one.
    """

    experiment: Any
    results: Any
    adapter: Any

    @classmethod
    def of(cls, client: Any) -> Self:
        """Read `client`, and raise if it has too few completed trials or an infinite result."""
        reader = _ExperimentReader()
        try:
            client.compute_analyses([reader], display=False)
        except AssertionError:  # Ax raises this if it has no experiment or no strategy yet.
            advice = "complete more trials, and call get_next_trials once more"
            raise missing_data(client, advice) from None
        experiment, adapter = reader.experiment, reader.strategy.adapter
        completed = [index for index, one in experiment.trials.items() if one.status.is_completed]
        results = experiment.lookup_data().df.drop(columns="step", errors="ignore")
        results = results[results["trial_index"].isin(completed) & results["mean"].notna()]
        if results["trial_index"].nunique() < _MIN_TRIALS:
            raise missing_data(client, "complete more trials")
        if len(infinite := results[np.isinf(results["mean"])]):
            trial, metric = infinite.iloc[0][["trial_index", "metric_name"]]
            raise InvalidInput(
                f"Client: the metric {metric!r} is infinite in the completed trial {trial}, and a "
                "GP cannot fit that; give it a finite value with attach_data"
            )
        has_gp = hasattr(getattr(adapter, "generator", None), "surrogate")
        return cls(
            experiment=experiment,
            results=results.sort_values("trial_index"),
            adapter=adapter if has_gp else None,
        )

    @property
    def search_space(self) -> Any:
        return self.experiment.search_space

    def measurements(self, metric: str) -> tuple[list[dict[str, Any]], Floats]:
        """Return the parameters and the value of each completed trial that measured `metric`."""
        rows = self.results[self.results["metric_name"] == metric]
        arms = self.experiment.arms_by_name
        return [arms[name].parameters for name in rows["arm_name"]], rows["mean"].to_numpy(float)

    def refit(self) -> Any:
        """Fit a new adapter to `results` without winsorising, with the last one's kind of GP."""
        kept = {"surrogate_spec": self.adapter.generator.surrogate_spec} if self.adapter else {}
        # The seed matters when a fit fails, since Ax then tries again from random values.
        with with_rng_seed(0), threads_for(len(self.experiment.trials)):
            return Generators.BOTORCH_MODULAR(
                experiment=self.experiment,
                data=Data(df=self.results),
                transforms=[one for one in MBM_X_trans_base + Y_trans if one is not Winsorize],
                transform_configs=_RAW_STATUS_QUO,
                **kept,
            )
