"""A model as the service holds it: stored in parts, sized before it answers, and shown on a page.

Users need none of this, so it is not on `Model`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.threads import limit_threads
from distill.data import counts
from distill.data.inputs import Inputs
from distill.data.levels import Levels
from distill.errors import BadFile, InvalidInput
from distill.exports.c_file import c_file
from distill.exports.onnx_file import onnx_file
from distill.exports.subject import File
from distill.formats import model_file
from distill.hosting.costs import Costs
from distill.hosting.sources import ResultChoices
from distill.model import Model, verdict_on
from distill.optimize.goal import Goal, Wish
from distill.optimize.suggestion import Suggestion
from distill.pipeline.observations import LARGEST_NUMBER, Observations
from distill.pipeline.observing import News
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import Results, parse_results, read_points
from distill.report.fidelity import Fidelity
from distill.report.text import tables
from distill.report.verdict import Trust, Verdict, judge
from distill.runtime.graphs import GraphName, Precision
from distill.runtime.runner import Runtime
from distill.teachers.review import TeacherReport

if TYPE_CHECKING:
    from distill.tables import Points

# Each pending row has its own jitter and so fails by itself. Trying few keeps a fast feed cheap.
_TRIED_TOGETHER = 64


class HostedModel(Model):
    """The service stores a student once, and the observations of each version apart from it."""

    @classmethod
    def of(cls, model: Model) -> Self:
        if isinstance(model, cls):
            return model
        return cls._checked(model._distillation, model._observations)

    @classmethod
    def from_upload(cls, data: bytes) -> Self:
        """The model in a file, as it will come back from storage, once it has given an answer."""
        model = cls.from_bytes(cls.from_bytes(data).to_bytes())
        if model.next_id > LARGEST_NUMBER // 2:  # Later versions of its name count on from there.
            raise BadFile("the model file is not valid: its ids leave no room for further rows")
        # The answers are tried in the GP's units, since a log output may overflow honestly.
        box = model._distillation.box
        if not np.isfinite(Runtime(model._posteriors, box).run(box.bounds.T)[:2]).all():
            raise BadFile(
                "the model file is not valid: its answers at its own bounds are not finite"
            )
        return model

    @classmethod
    def from_student_file(cls, data: bytes, observations: Observations | None) -> Self:
        distillation, none = model_file.loads(data)
        return cls._checked(distillation, none if observations is None else observations)

    def student_file(self) -> bytes:
        """The model file without its observations."""
        return model_file.dumps(self._distillation, self._observations[:0])

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def log_outputs(self) -> tuple[bool, ...] | None:
        """None if there is none."""
        return self._units.logs if self._has_logs else None

    @property
    def observations(self) -> Observations:
        """All since the original data, whether or not they have been distilled in."""
        return self._observations

    def with_observations(self, observations: Observations) -> Self:
        """The same student, with these in place of its own, and sharing its graphs."""
        return self._checked(self._distillation, observations, self._templates)

    def without_graphs(self) -> Self:
        return type(self)(self._distillation, self._observations)

    @limit_threads(1)
    def tried(self, new: int = limits.PENDING_OBSERVATIONS) -> Self:
        """This model, once it has answered at its bounds and at its `new` last observations.

        Observing is lazy, so without this an observation that cannot be taken in would fail every
        later prediction instead of its own call. Some earlier ones that are pending take part too.
        """
        distilled, seen = self._distillation.distilled, self._observations
        pending = seen[distilled:][-max(new, _TRIED_TOGETHER) :]
        trial = self
        if len(pending) < self.observations_since_fit:
            trial = self.with_observations(Observations.concatenate([seen[:distilled], pending]))
        extremes = [pending.x.argmin(axis=0), pending.x.argmax(axis=0)] if len(pending) else []
        x = np.concatenate([self.bounds.T, *(pending.x[rows] for rows in extremes)])
        with np.errstate(all="ignore"):
            answers = (
                posterior.at(NUMPY, self._inputs.logged(x)) for posterior in trial._posteriors
            )
            if not all(np.isfinite([at.mean, at.variance]).all() for at in answers):
                raise InvalidInput(
                    "x, y: with these observations the model's answers overflow; check their units",
                    code="overflow",
                )
        return self

    def observed(self, x: Any, y: Any, noise: Any, repeats: Repeats = "skip") -> tuple[Self, News]:
        """Observe, and return what was added in place of warning about it."""
        return self._observe(x, y, noise, repeats)

    @property
    def next_id(self) -> int:
        """The id that the next observation would get. It is above that of every row."""
        return self._distillation.ledger.table + self._observations.next_number

    def numbered_from(self, news: News, least_id: int) -> Self:
        """Give `news`, which are this model's last observations, ids from `least_id` on."""
        earlier = self._observations[: len(self._observations) - len(news.rows)]
        least = least_id - self._distillation.ledger.table
        if earlier.next_number >= least or not len(news.rows):
            return self
        return self.with_observations(earlier.followed_by(news.rows, least))

    def accounts_for(self, other: "HostedModel") -> bool:
        """Say whether this model has, or has forgotten, each observation that `other` keeps."""
        own = self._observed_values()
        return all(
            values is None or (row_id in own and own[row_id] in (None, values))
            for row_id, values in other._observed_values().items()
        )

    def _observed_values(self) -> dict[int, bytes | None]:
        """Map each observation's id to its inputs and outputs, or to None if it is forgotten."""
        ledger, seen = self._distillation.ledger, self._observations
        values = np.nan_to_num(np.hstack([seen.x, seen.y]), nan=np.inf)  # NaNs vary in their bits.
        rows = zip(ledger.of(seen).tolist(), values, ledger.is_forgotten(seen), strict=True)
        return {row_id: None if gone else row.tobytes() for row_id, row, gone in rows}

    def receipt(self, news: News) -> dict[str, Any]:
        """Describe `news`, which are this model's last observations, as JSON."""
        ids = self._ids_of(news)
        surprise = [[None if math.isnan(z) else z for z in row] for row in news.surprise.tolist()]
        warnings = news.warnings(ids, self._distillation)
        return {"ids": ids, "surprise": surprise, "skipped": news.skipped, "warnings": warnings}

    @property
    def surprising(self) -> list[int]:
        return self._surprising

    @property
    def refits_itself(self) -> bool:
        """Whether the service is to fit its hyperparameters again now."""
        return bool(self._distillation.options.auto_refit) and self.refit_due

    def require_redistillable(
        self,
        refit: bool | None,
        forget: Any,
        bounds: Any,
        options: Mapping[str, Any],
        confirm: Any = None,
    ) -> None:
        """Raise what `redistill` would refuse, without importing torch."""
        self._revision(refit, forget, confirm, bounds, options)

    def goal(self, wish: Wish) -> Goal:
        """Raises what `suggest` would refuse."""
        return Goal.of(wish, self._distillation, self._observations)

    def suggested(self, goal: Goal) -> Suggestion:
        return self._suggest(goal)

    def parse_results(self, content: bytes, filename: str, form: ResultChoices) -> Results:
        noises = (form.noise_variance or None, form.noise_std or None)
        return parse_results(content, filename, self._distillation, *noises, form.reading)

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self._distillation, self._observations)

    def seconds_to_predict(
        self, shape: tuple[int, ...], *, gradient: bool, covariance: bool
    ) -> float:
        """For `... x N` points. Refuses a call that `predict` would for its size."""
        costs = self.costs
        counts.require_answerable(shape, len(self._inputs), costs.outputs, gradient, covariance)
        return costs.predicting(shape, gradient=gradient, covariance=covariance)

    def seconds_to_sample(self, shape: tuple[int, ...], count: int) -> float:
        """For `... x N` points. Refuses a call that `sample` would for its size."""
        counts.require_drawable(shape, self.costs.outputs, count)
        return self.costs.drawing(shape, count)

    def read_points(self, path: str, **reading: Any) -> "Points":
        """The rows of a table file, with its columns matched to the inputs by name."""
        return read_points(path, self._distillation, reading)

    def onnx_file(
        self, graph: GraphName, precision: Precision, dtype: Precision, levels: Levels | None
    ) -> File:
        """With its warnings beside it, since those of `warnings` belong to no one caller."""
        return onnx_file(self._subject(levels), graph, precision, dtype)

    def c_file(self, name: str, precision: Precision, levels: Levels | None) -> File:
        return c_file(self._subject(levels), name, precision)

    @property
    def verdict(self) -> Verdict:
        return verdict_on(self)

    def summary(self) -> dict[str, Any]:
        """`describe`, with the verdict and the report's tables."""
        figures = list(tables(self.fidelity, limits.OUTPUTS).items())
        return {**self.describe(), "verdict": asdict(self.verdict), "tables": figures}


def first_observation_id(file: bytes) -> int:
    """Return the id at which a model file's observations begin, after its first table's rows."""
    return model_file.loads(file)[0].ledger.table


def trust_in(described: Mapping[str, Any]) -> Trust:
    """The verdict in one word, from a stored description, so that no model need be loaded."""
    return judge(
        Fidelity.parse(described["fidelity"], "fidelity"),
        observed=described["observations_since_fit"],
        stale=described["stale"],
        surprising=described["surprising"],
    ).trust


def keeps_its_teacher(fidelity: Mapping[str, Any]) -> bool:
    """Whether a model with this stored report can be distilled again."""
    return not TeacherReport.parse(fidelity["outputs"][0]["teacher"], "teacher").is_function


def plots_of(
    file: bytes,
    output: int,
    *,
    through: Sequence[float] | None = None,
    most_rows: int = limits.SPEC_ROWS,
) -> bytes:
    """The JSON of one output's teacher and student side by side, for the model in `file`."""
    from distill.hosting.plots import plots  # Late, since few processes need what it imports.

    return plots(file, output, through=through, most_rows=most_rows)
