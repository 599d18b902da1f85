"""A model as the service holds it: stored in parts, sized before it answers, and shown on a page.

Users need none of this, so it is not on `Model`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from distill import limits
from distill.analysis.sensitivity import Indices, sobol_indices
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.errors import BadFile, InvalidInput
from distill.exports.exporters import export
from distill.exports.source import ExportedFile
from distill.formats import model_file
from distill.formats.soundness import require_matching
from distill.hosting.campaign import CampaignModel
from distill.hosting.distributions import parse_distributions
from distill.hosting.sources import ResultChoices
from distill.hosting.summary import summary
from distill.model import Model
from distill.pipeline.observations import LARGEST_NUMBER, Observations
from distill.pipeline.observing import NewObservations, observe
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import Results, parse_results, read_points
from distill.pipeline.revision import revise
from distill.pipeline.state import ModelState
from distill.prediction import Prediction
from distill.report.verdict import Verdict

if TYPE_CHECKING:
    from distill.tables import Points


class HostedModel(CampaignModel):
    """The service stores a student once, and the observations of each version apart from it."""

    @classmethod
    def of(cls, model: Model) -> Self:
        return model if isinstance(model, cls) else cls(model._state)

    @classmethod
    def from_upload(cls, data: bytes) -> Self:
        """Open an uploaded file as it will come back from storage, and check that it answers."""
        model = cls.from_bytes(cls.from_bytes(data).to_bytes())
        if model.next_id > LARGEST_NUMBER // 2:  # Later versions of its name count on from there.
            raise BadFile("the model file is not valid: its ids leave no room for further rows")
        # The latent answers are checked, since a log output may rightly overflow.
        corners = model._state.distillation.domain.transformed.bounds.T
        if not np.isfinite(model._state.latent_runtime().run(corners)[:2]).all():
            raise BadFile(
                "the model file is not valid: its answers at its own bounds are not finite"
            )
        return model

    @classmethod
    def from_student_file(cls, data: bytes, observations: Observations | None) -> Self:
        """Join the result of `student_file` with a version's observations."""
        distillation, empty = model_file.loads(data)
        observations = empty if observations is None else distillation.kept(observations)
        require_matching(distillation, observations)
        return cls(ModelState(distillation, observations))

    def student_file(self) -> bytes:
        """Return the model file without its observations."""
        return model_file.dumps(self._state.distillation, self.observations[:0])

    def distribution_of(self, prediction: Prediction) -> dict[str, Any]:
        """Return what a client needs besides the moments, to give quantiles and densities."""
        fields: dict[str, Any] = {}
        if likelihoods := prediction._likelihoods:
            fields["likelihoods"] = likelihoods.summaries
            if any(likelihoods.log_flags):
                fields["log"] = likelihoods.log_flags
        if prediction._latent and prediction.variance is not None:
            fields["latent"] = np.array(prediction._latent)
        return fields

    @property
    def observations(self) -> Observations:
        """The observations since the first table, but for those that have left a window."""
        return self._state.observations

    @property
    def window(self) -> int | None:
        return self._state.distillation.options.window

    def with_observations(self, observations: Observations) -> Self:
        """Return the same student with these observations instead, sharing its graphs."""
        model = self._state.distillation
        require_matching(model, observations := model.kept(observations))
        return type(self)(self._state.with_observations(observations))

    def without_graphs(self) -> Self:
        return type(self)(ModelState(self._state.distillation, self.observations))

    @limit_threads(1)
    def tried(self) -> Self:
        """Return this model, once it has answered at its bounds and its outermost observations.

        Observing is lazy, so without this an observation that cannot be taken in would fail every
        later prediction instead of its own call.
        """
        pending = self.observations[self._state.distillation.distilled :]
        extremes = [pending.x.argmin(axis=0), pending.x.argmax(axis=0)] if len(pending) else []
        x = np.concatenate([self.bounds.T, *(pending.x[rows] for rows in extremes)])
        with np.errstate(all="ignore"):
            if not np.isfinite(self._state.latent_moments(self.inputs.transform(x))).all():
                raise InvalidInput(
                    "x, y: with these observations the model's answers overflow; check their units",
                    code="overflow",
                )
        return self

    def observed(
        self, x: Any, y: Any, noise: Any, repeats: Repeats = "skip", failed: Any = None
    ) -> tuple[Self, NewObservations]:
        """Observe, and return what was added in place of warning about it."""
        state, new = observe(self._state, x, y, noise, repeats, failed)
        return self if state is self._state else type(self)(state), new

    @property
    def next_id(self) -> int:
        """The id that the next observation would get. It is above that of every row."""
        return self._state.distillation.row_index.first_table_size + self.observations.next_number

    def numbered_from(self, new: NewObservations, least_id: int) -> Self:
        """Give `new`, which are this model's last observations, ids from `least_id` on."""
        shift = least_id - (self.next_id - len(new.rows))
        if shift <= 0 or not len(new.rows):
            return self
        numbers = self.observations.numbered().astype(np.float64)
        numbers[-min(len(new.rows), self.observations_since_fit) :] += shift
        return self.with_observations(replace(self.observations, numbers=numbers))

    def observations_from(self, least_id: int) -> Observations:
        """Select the observations whose ids are `least_id` or more."""
        return self.observations[
            self._state.distillation.row_index.ids(self.observations) >= least_id
        ]

    def accounts_for(self, other: "HostedModel") -> bool:
        """Return whether this model has, or has forgotten, each observation that `other` keeps."""
        own = self._observed_values()
        if self.window and self.observations_since_fit == self.window:  # Older rows have left it.
            oldest = list(own)[-self.window]
            own = dict.fromkeys(i for i in other._observed_values() if i < oldest) | own
        return all(
            values is None or (row_id in own and own[row_id] in (None, values))
            for row_id, values in other._observed_values().items()
        )

    def _observed_values(self) -> dict[int, bytes | None]:
        """Map each observation's id to its inputs and outputs, or to None if it is forgotten."""
        index, seen = self._state.distillation.row_index, self.observations
        values = np.nan_to_num(np.hstack([seen.x, seen.y]), nan=np.inf)  # NaNs vary in their bits.
        rows = zip(index.ids(seen).tolist(), values, index.is_forgotten(seen), strict=True)
        return {row_id: None if gone else row.tobytes() for row_id, row, gone in rows}

    def receipt(self, new: NewObservations) -> dict[str, Any]:
        """Describe `new`, which are this model's last observations, as JSON."""
        return {
            "ids": self._state.last_ids(len(new.rows)),
            "surprise": [
                [None if math.isnan(z) else z for z in row] for row in new.surprise.tolist()
            ],
            "skipped": new.skipped,
            "warnings": new.warnings(self._state),
        }

    @property
    def surprising(self) -> list[int]:
        return self._state.surprising_ids

    @property
    def refits_itself(self) -> bool:
        """Whether the service is to fit its hyperparameters again now."""
        return bool(self._state.distillation.options.auto_refit) and self.refit_due

    def require_redistillable(self, **arguments: Any) -> None:
        """Raise what `redistill` would refuse, without importing torch. `options` is a mapping."""
        revise(self._state.distillation, self.observations, **arguments)

    def parse_results(self, content: bytes, filename: str, form: ResultChoices) -> Results:
        noises = (form.noise_variance or None, form.noise_std or None)
        return parse_results(content, filename, self._state.distillation, *noises, form.reading)

    def predict_at(self, x: Floats, input_covariance: Any = None, **options: Any) -> Prediction:
        """Predict at encoded points, or over Gaussian inputs that have them for means."""
        if input_covariance is None:
            return self.predict_encoded(x, **options)
        rows = self.inputs.decode(x.reshape(-1, x.shape[-1]))
        points = np.array(rows, object).reshape(x.shape)
        return self.predict(points, input_covariance=input_covariance, **options)

    def sobol_indices(self, distributions: Any, seed: int) -> Indices:
        """Do what `sensitivity` does for distributions as JSON, and return its warnings too."""
        return sobol_indices(self._state, parse_distributions(distributions), seed)

    def read_points(self, path: str, **reading: Any) -> "Points":
        """Read the rows of a table file, with its columns matched to the inputs by name."""
        return read_points(path, self._state.distillation, reading)

    def exported(
        self, format: str, options: Mapping[str, Any], *, may_compile: bool = False
    ) -> ExportedFile:
        """Export a file, and return its warnings too, since Python's belong to no one caller."""
        return export(self._state, format, options, may_compile=may_compile)

    @property
    def verdict(self) -> Verdict:
        return self._state.verdict

    def summary(self) -> dict[str, Any]:
        """Return `describe`, with the verdict and all else that the page shows of a model."""
        return summary(self._state)


def plots_of(
    file: bytes,
    output: int,
    *,
    through: Sequence[float] | None = None,
    most_rows: int = limits.SPEC_ROWS,
) -> bytes:
    """Return the JSON of one output's teacher and student side by side, for a model file."""
    from distill.hosting.plots import plots  # Few processes need what it imports.

    return plots(file, output, through=through, most_rows=most_rows)
