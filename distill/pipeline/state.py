"""A distillation with its observations, and the posteriors and graphs that follow from them."""

from functools import cached_property
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.likelihoods.base import Likelihood
from distill.pipeline.discounting import discounted_ids, pending_sites
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.row_index import Ids
from distill.posterior.base import Posterior
from distill.report.verdict import Verdict, judge
from distill.runtime.draws import Draws
from distill.runtime.graph_cache import GraphCache
from distill.runtime.graphs import Interface
from distill.runtime.runner import Runtime
from distill.teachers.base import StoredTeacher
from distill.teachers.gp import GPTeacher


class ModelState:
    """Everything behind one `Model`. It never changes, and computes each part when first needed.

    Attributes:
        observations: all since the first table, whether or not they have been distilled in.
        graphs: the compiled graphs, which are shared with the states that `observe` leads to.
    """

    def __init__(
        self,
        distillation: Distillation,
        observations: Observations,
        graphs: GraphCache | None = None,
    ) -> None:
        if distillation.lacks_a_scale:
            # Each observation then changes the prior, which graphs hold as constants.
            distillation, graphs = distillation.rescale_priors(observations), None
        self.distillation = distillation
        self.observations = observations
        self.graphs = graphs or GraphCache(Interface(distillation.domain, distillation.likelihoods))

    def with_observations(self, observations: Observations) -> "ModelState":
        """Return the same students with these observations instead, sharing the graphs."""
        return ModelState(self.distillation, observations, self.graphs)

    @property
    def pending_count(self) -> int:
        return len(self.observations) - self.distillation.distilled

    @cached_property
    def outlier_ids(self) -> list[Ids]:
        """For each output group, the ids of the rows that count for nothing in it."""
        model = self.distillation
        return [discounted_ids(model, group, self.observations) for group in model.groups]

    @cached_property
    def pending(self) -> Observations:
        """The observations that have not been distilled in, as Gaussian sites."""
        return pending_sites(self.distillation, self.observations, self.outlier_ids)

    @cached_property
    def posteriors(self) -> tuple[Posterior[Any], ...]:
        """Each output group's latent posterior."""
        return self.distillation.posteriors(self.pending)

    @cached_property
    def output_posteriors(self) -> tuple[Posterior[Any], ...]:
        """Each output's latent posterior."""
        return tuple(one for posterior in self.posteriors for one in posterior.outputs)

    @cached_property
    def runtime(self) -> Runtime:
        """The runtime that takes and answers in the user's units."""
        return Runtime(self.posteriors, self.graphs)

    def latent_runtime(self) -> Runtime:
        """Return a new runtime that takes transformed points, and gives the latent moments."""
        return Runtime.latent(self.posteriors, self.distillation.domain.transformed)

    @cached_property
    def draws(self) -> Draws:
        model = self.distillation
        return Draws(
            self.posteriors, self.runtime, len(model.domain.inputs), max(model.kernel_nodes)
        )

    @property
    def is_stale(self) -> bool:
        groups = self.distillation.groups
        return self.pending_count >= min(group.student.stale_after for group in groups)

    @property
    def surprising_ids(self) -> list[int]:
        return list(self.distillation.row_index.surprising(self.observations).tolist())

    @property
    def failed_points(self) -> Floats:
        """The encoded inputs of the runs that gave no result, k x d in the user's units."""
        model, seen = self.distillation, self.observations
        later = seen.x[(seen.failed > 0) & ~model.row_index.is_forgotten(seen)]
        return np.vstack([model.origin.failed_x.reshape(-1, later.shape[1]), later])

    def last_ids(self, count: int) -> list[int]:
        """Return the ids of the last `count` observations."""
        ids = self.distillation.row_index.ids(self.observations)
        return list(ids[len(ids) - count :].tolist())

    @property
    def verdict(self) -> Verdict:
        return judge(
            self.distillation.fidelity,
            self.distillation.memory,
            observed=self.pending_count,
            stale=self.is_stale,
            surprising=self.surprising_ids,
        )

    def describe(self) -> dict[str, Any]:
        model = self.distillation
        return {
            **model.describe_columns(),
            "likelihoods": [_described(likelihood) for likelihood in model.likelihoods],
            "hyperparameters": list(map(_hyperparameters, model.output_teachers)),
            "observations_since_fit": self.pending_count,
            "surprising": self.surprising_ids,
            "options": model.options.model_dump(mode="json"),
            "fidelity": model.fidelity.model_dump(mode="json"),
        }


def _described(likelihood: Likelihood) -> dict[str, Any]:
    return likelihood.summary() | {"noise": "varying" if likelihood.noise_profile else "constant"}


def _hyperparameters(teacher: StoredTeacher) -> dict[str, Any] | None:
    """Return the fields of a GP spec that hold the prior and the noise, if there is a kernel."""
    if not isinstance(teacher, GPTeacher):
        return None
    prior = teacher.prior.in_users_units().model_dump(mode="json", exclude={"output_scaling"})
    return prior | {"noise_variance": teacher.noise_variance}
