"""The result of training: everything in a model but its observations."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.marks import log_names
from distill.domain.bounds import range_of
from distill.domain.domain import Domain
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.outputs import Likelihoods
from distill.options import Options
from distill.pipeline.observations import Observations
from distill.pipeline.origin import Origin
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.row_index import Ids, RowIndex
from distill.report.fidelity import Fidelity
from distill.report.verdict import Memory
from distill.teachers.base import StoredTeacher
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT


@dataclass(frozen=True, eq=False)
class Distillation:
    """A domain and its output groups.

    Attributes:
        distilled: how many of the model's observations the students were trained on. The later
            ones are pending, and are taken in by conditioning.
        fidelity: the report. It is only shown, and no later step reads it.
    """

    domain: Domain
    groups: tuple[OutputGroup, ...]
    distilled: int
    options: Options
    fidelity: Fidelity
    row_index: RowIndex
    origin: Origin

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(name for group in self.groups for name in group.names)

    @cached_property
    def likelihoods(self) -> Likelihoods:
        return Likelihoods(one for group in self.groups for one in group.likelihoods)

    @cached_property
    def output_teachers(self) -> tuple[StoredTeacher, ...]:
        """The teacher of each output by itself."""
        return tuple(one for group in self.groups for one in group.teacher.outputs)

    @cached_property
    def keeps_rows(self) -> bool:
        return all(group.fit.keeps_rows for group in self.groups)

    @property
    def began_empty(self) -> bool:
        """Whether its first table had no result."""
        return self.row_index.first_table_size == len(self.origin.failed_ids)

    @cached_property
    def lacks_a_scale(self) -> bool:
        return any(group.has_no_scale for group in self.groups)

    @cached_property
    def fingerprint(self) -> float:
        """A whole number that tells these students from any others, also after saving."""
        checksum = hashlib.sha256(self.domain.bounds.tobytes())
        for group in self.groups:
            for _, array in sorted(group.student.to_stored().arrays.items()):
                checksum.update(np.ascontiguousarray(array, np.float64).data)
        return float(int.from_bytes(checksum.digest()[:6]))

    @property
    def kernel_nodes(self) -> list[int]:
        """The number of nodes in each group's kernel."""
        return [len(list(group.teacher.prior.kernel.walk())) for group in self.groups]

    @property
    def memory(self) -> Memory:
        teachers = sum(group.teacher.count_numbers(group.fit.size) for group in self.groups)
        students = sum(group.student.cost.numbers for group in self.groups)
        return Memory(student=8 * students, teacher=8 * teachers)

    def to_latent(self, observations: Observations) -> Observations:
        return observations.to_latent(self.domain, self.likelihoods)

    def lacks_a_logarithm(self, observations: Observations) -> NDArray[np.bool_]:
        """Mark the rows with a value of 0 or less in a column whose logarithm a fit chose."""
        logs = self.domain.inputs.logs, list(np.flatnonzero(self.likelihoods.log_flags))
        values = np.hstack([observations.x[:, logs[0]], observations.y[:, logs[1]]])
        return np.asarray((values <= 0).any(axis=1) & ~np.isnan(observations.y).all(axis=1))

    def kept(self, observations: Observations) -> Observations:
        """Drop the pending observations that have left the window, if the model has one."""
        size = self.options.window
        if size is None or len(observations) - self.distilled <= size:
            return observations
        numbered = replace(observations, numbers=observations.numbered().astype(np.float64))
        return numbered[np.r_[: self.distilled, len(observations) - size : len(observations)]]

    def rescale_priors(self, observations: Observations) -> Self:
        """Give each group that has no scale yet the level and spread of what has been observed."""
        latent = self.to_latent(self.row_index.in_use(observations))
        return replace(self, groups=tuple(group.rescale_prior(latent) for group in self.groups))

    def ids_without_results(self, observations: Observations) -> Ids:
        """Return the ids of the failed runs that measured nothing, and so never reach a teacher."""
        taught = np.concatenate([group.row_ids for group in self.groups])
        later = self.row_index.ids(observations)[observations.only_failed]
        return np.append(np.setdiff1d(self.origin.failed_ids, taught), later)

    def count_results(self, observations: Observations) -> int:
        """Count the first table's rows and these observations, less those that only failed."""
        rows = self.row_index.first_table_size + len(observations)
        return rows - len(self.ids_without_results(observations))

    def has_too_few_rows(self, observations: Observations) -> NDArray[np.bool_]:
        """Mark the outputs with default hyperparameters and, so far, too few rows to fit them."""
        pending = np.count_nonzero(~np.isnan(observations.y[self.distilled :]), axis=0)
        return np.array(
            [
                group.fit.fitted is False
                and (group.fit.rows or 0) + pending[j] < FEWEST_ROWS_TO_FIT
                for group in self.groups
                for j in group.columns
            ]
        )

    def search_bounds(self, observations: Observations) -> Floats:
        """Return where suggestions may lie, d x 2 in the user's units.

        A stated end of the bounds holds. An unstated one is drawn in to the outermost row, since
        nothing says that a setting beyond it can be run.
        """
        bounds, ends = self.domain.bounds, self.origin.unstated_ends
        if self.origin.searches_margin:
            return bounds
        ends = np.where(np.isnan(ends), bounds, ends)
        reach = range_of(np.vstack([ends.T, self.row_index.trusted(observations).x]))
        reach = reach.clip(bounds[:, :1], bounds[:, 1:])
        # With one end stated beyond all rows, their range leaves no room to search.
        reach = np.where(ends[:, :1] >= ends[:, 1:], bounds, reach)
        # A stated constraint may leave no room either.
        return bounds if self.domain.polytope(reach, rounded=True).is_empty else reach

    @property
    def binary_names(self) -> list[str]:
        """The names of the pass/fail outputs."""
        pairs = zip(self.output_names, self.likelihoods, strict=True)
        return [name for name, likelihood in pairs if isinstance(likelihood, Bernoulli)]

    def describe_columns(self) -> dict[str, Any]:
        """Describe the inputs and the outputs as JSON, for `describe` and for exported files."""
        inputs = self.domain.inputs
        bounds = zip(inputs.items, self.domain.bounds.tolist(), strict=True)
        return {
            "inputs": list(inputs.names),
            "outputs": list(self.output_names),
            "bounds": [None if item.levels else ends for item, ends in bounds],
            "categories": {item.name: list(item.levels) for item in inputs.items if item.levels},
            "dates": [item.name for item in inputs.items if item.date],
            "log": list(log_names(inputs, self.output_names, self.likelihoods.log_flags)),
            "integer": [item.name for item in inputs.items if item.integer],
            "steps": inputs.steps,
            "input_constraints": [one.model_dump() for one in self.domain.input_constraints],
            "binary": self.binary_names,
            "noise_variance": self.likelihoods.noise_variances.tolist(),
        }
