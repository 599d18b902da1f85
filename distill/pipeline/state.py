"""A distillation with its observations, and the posteriors and graphs that follow from them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.likelihoods.base import Likelihood
from distill.online.growing import Growing
from distill.online.sliding import Sliding
from distill.pipeline.discounting import discounted_ids, pending_sites
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.row_index import Ids
from distill.pipeline.streams import Stream, advance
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
        observations: all since the first table, whether or not they have been distilled in, but
            for those that have left the model's window.
        graphs: the compiled graphs, which are shared with the states that `observe` leads to.
    """

    def __init__(
        self,
        distillation: Distillation,
        observations: Observations,
        graphs: GraphCache | None = None,
        earlier: Sequence[Stream] | None = None,
    ) -> None:
        observations = distillation.kept(observations)
        if distillation.lacks_a_scale:
            # Each observation then changes the prior, which graphs hold as constants.
            distillation, graphs, earlier = distillation.rescale_priors(observations), None, None
        self.distillation = distillation
        self.observations = observations
        self.graphs = graphs or GraphCache(Interface(distillation.domain, distillation.likelihoods))
        self._latest_streams = earlier

    def with_observations(self, observations: Observations) -> "ModelState":
        """Return the same students with these observations instead, sharing the graphs."""
        return ModelState(self.distillation, observations, self.graphs, self._latest_streams)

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
    def _streams(self) -> tuple[Stream, ...]:
        streams = advance(self.distillation, self.pending, self.graphs, self._latest_streams)
        self._latest_streams = streams  # This lets the earlier model's arrays go.
        return streams

    @cached_property
    def posteriors(self) -> tuple[Posterior[Any], ...]:
        """Each output group's latent posterior."""
        return tuple(
            _posterior(group, stream)
            if stream and stream.table.count
            else group.posterior(self.pending)
            for group, stream in zip(self.distillation.groups, self._streams, strict=True)
        )

    @property
    def tracking_posteriors(self) -> tuple[Posterior[Any], ...]:
        """The posteriors of a model with a window, which have parameters even while it is empty."""
        groups = zip(self.distillation.groups, self._streams, self.posteriors, strict=True)
        return tuple(
            _posterior(group, stream) if stream and not stream.table.count else posterior
            for group, stream, posterior in groups
        )

    def fantasized(self, position: int, sites: Observations) -> Posterior[Any]:
        """Return one group's posterior given these sites too, which push none out of a window."""
        group, stream = self.distillation.groups[position], self._streams[position]
        if not isinstance(stream, Sliding):
            return group.posterior(Observations.concatenate([self.pending, sites]))
        tracking = stream.posterior(group.student.standardised)
        return group.student.unstandardise(tracking.with_present_rows(group.sites(sites)))

    def latent_moments(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the latent means and variances at a few transformed points, in float64."""
        means, variances = zip(*(one.values(z) for one in self.posteriors), strict=True)
        return np.hstack(means), np.hstack(variances)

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
        if self.distillation.options.window:
            return False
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
        """Return the ids of the last `count` observations, which came in one call."""
        end = self.distillation.row_index.first_table_size + self.observations.next_number
        return list(range(end - count, end))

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


def _posterior(group: OutputGroup, stream: Growing | Sliding) -> Posterior[Any]:
    return group.student.unstandardise(stream.posterior(group.student.standardised))


def _described(likelihood: Likelihood) -> dict[str, Any]:
    return likelihood.summary() | {"noise": "varying" if likelihood.noise_profile else "constant"}


def _hyperparameters(teacher: StoredTeacher) -> dict[str, Any] | None:
    """Return the fields of a GP spec that hold the prior and the noise, if there is a kernel."""
    if not isinstance(teacher, GPTeacher):
        return None
    prior = teacher.prior.in_users_units().model_dump(mode="json", exclude={"output_scaling"})
    return prior | {"noise_variance": teacher.noise_variance}
