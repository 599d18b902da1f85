"""A distilled model, and the two ways to get one: `train` and `load`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, get_args

import numpy as np

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads, threads_for
from distill.data import counts
from distill.data.levels import Levels, has_known_levels
from distill.data.marks import log_names
from distill.data.numbers import floats, require_finite
from distill.errors import BadFile, DistillWarning, InvalidInput, missing_extra, printable
from distill.exports.c_file import c_file
from distill.exports.casadi_function import casadi_function
from distill.exports.onnx_file import onnx_file
from distill.exports.subject import Subject
from distill.formats import files, model_file
from distill.formats.files import FilePath
from distill.formats.soundness import require_sound
from distill.optimize.goal import AcquisitionName, Goal, Wish
from distill.optimize.suggestion import Suggestion, named_points
from distill.options import OptionArguments, Options
from distill.pipeline import observing
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import listing
from distill.pipeline.memory import memory_to_redistill, memory_to_train, require_memory
from distill.pipeline.observations import Observations
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import (
    ReadingArguments,
    read_observations,
    read_results,
    require_no_table_keywords,
)
from distill.pipeline.revision import Revision, is_refit_due, revise
from distill.pipeline.task import (
    prepare,
)
from distill.posterior.base import Posterior
from distill.posterior.joint import covariances
from distill.prediction import Prediction
from distill.records import require_choice, require_whole
from distill.report.fidelity import Fidelity
from distill.report.html import card
from distill.report.text import tables
from distill.report.verdict import Verdict, judge
from distill.run import Progress
from distill.runtime.draws import Draws
from distill.runtime.graphs import GraphName, Precision
from distill.runtime.runner import Runtime
from distill.runtime.templates import Templates

if TYPE_CHECKING:
    from distill.interop.botorch_model import BoTorchModel

OutOfDomain = Literal["flag", "error"]

_PRECISIONS, _OUT_OF_DOMAIN = get_args(Precision), get_args(OutOfDomain)
_FLOAT64 = np.dtype(np.float64)


class Model:
    """A student for each output, with its teacher and its fidelity report. It never changes.

    Get one from `distill.train`, `distill.load` or `Client.download`.
    """

    def __init__(
        self,
        distillation: Distillation,
        observations: Observations,
        templates: Templates | None = None,
    ) -> None:
        if distillation.unscaled:  # Each observation then changes what graphs hold as constants.
            distillation, templates = distillation.scaled_to(observations), None
        self._distillation = distillation
        self._templates = templates or Templates(distillation.box, distillation.units)
        self._units, self._inputs = distillation.units, distillation.units.inputs
        self._has_logs = any(self._units.logs)
        self._width = len(self._inputs)
        self._all_numeric = self._inputs.take_numbers_as_they_are
        self._noise = np.array([distillation.noise_variances])
        self._observations = observations

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._distillation.output_names

    @property
    def bounds(self) -> Floats:
        """d x 2; for a categorical input, its first and last index."""
        return self._units.bounds.copy()

    @property
    def fidelity(self) -> Fidelity:
        """As measured at the last distillation, before any later observation."""
        return self._distillation.fidelity

    @property
    def observations_since_fit(self) -> int:
        return len(self._observations) - self._distillation.distilled

    @property
    def stale(self) -> bool:
        """Whether enough has been observed that it is time to `redistill`."""
        students = self._distillation.students
        return self.observations_since_fit >= min(student.stale_after for student in students)

    @property
    def refit_due(self) -> bool:
        """Whether the rows have grown or surprised it enough for `redistill(refit=True)`."""
        return is_refit_due(self._distillation, self._observations)

    def predict(
        self,
        x: Any,
        *,
        variance: bool = True,
        gradient: bool = False,
        covariance: bool = False,
        precision: Precision = "float32",
        out_of_domain: OutOfDomain = "flag",
        threads: int | None = None,
    ) -> Prediction:
        """The latent mean and variance at `x`: `... x N x d`, a data frame, or mappings by name.

        Args:
            variance: false gives the mean alone, at its own cost.
            gradient: also give their derivatives by `x`.
            covariance: also give the joint covariance of the N points.
            precision: of a network's layers. Finite differences need "float64".
            out_of_domain: "error" refuses points outside the bounds.
            threads: for large calls; by default `OMP_NUM_THREADS`, else every core allowed.
        """
        if not (self._all_numeric and type(x) is np.ndarray and x.dtype is _FLOAT64):
            self._require_answerable(x, gradient, covariance)
            x = self._inputs.encode(x)
        return self._predict(x, variance, gradient, covariance, precision, out_of_domain, threads)

    def predict_encoded(
        self,
        x: Any,
        *,
        variance: bool = True,
        gradient: bool = False,
        covariance: bool = False,
        precision: Precision = "float32",
        out_of_domain: OutOfDomain = "flag",
        threads: int | None = None,
    ) -> Prediction:
        """`predict` for points in which each level is given as its index."""
        self._require_answerable(x, gradient, covariance)
        x = self._inputs.shaped(floats(x, "x"), "x")
        if not has_known_levels(x.reshape(-1, self._width), self._inputs):
            counts = {item.name: len(item.levels) for item in self._inputs.items if item.levels}
            raise InvalidInput(
                f"x: a categorical input takes its level's index, from 0; the counts are {counts}",
                code="unknown_level",
            )
        return self._predict(x, variance, gradient, covariance, precision, out_of_domain, threads)

    def sample(self, x: Any, *, count: int = 1, seed: int = 0) -> Floats:
        """Draws of the latent function: `... x count x N x p`.

        Draw i is one function, fixed by this model, `seed` and i, wherever it is asked.
        """
        require_whole(count, "count", 1)
        require_whole(seed, "seed", 0)
        p = len(self.output_names)
        counts.require_drawable(counts.points_shape(x, self._width), p, int(count))
        x = self._inputs.encode(x)
        counts.require_drawable(x.shape[:-1], p, int(count))  # Some forms show no size until read.
        draws = self._draws.at(x.reshape(-1, self._width), int(count), int(seed))
        draws = self._units.values(draws) if self._has_logs else draws
        return draws if x.ndim == 2 else np.moveaxis(draws.reshape(count, *x.shape[:-1], p), 0, -3)

    def suggest(
        self,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
        count: int = 1,
        pending: Any = None,
        fixed: Mapping[str, Any] | None = None,
        candidates: Any = None,
        acquisition: AcquisitionName = "ei",
        seed: int = 0,
    ) -> Suggestion:
        """The `count` points to measure next. See docs/loop.md.

        Args:
            minimize, maximize: outputs, by name. Several make a search for their trade-offs.
            constraints: `{output: [low, high]}`, with None for an open end.
            pending: points that are being measured, as `predict` takes them.
            fixed: `{input: value}`, which every suggestion keeps.
            candidates: the only points to choose from.
            acquisition: "ei" seeks improvement, "mean" gives the best as far as is known, and
                "variance" learns the function.
        """
        fields = {name: value for name, value in locals().items() if name != "self"}
        wish = Wish.parse(fields, "")
        return self._suggest(Goal.of(wish, self._distillation, self._observations))

    def observe(
        self,
        x: Any,
        y: Any = None,
        *,
        noise_variance: Any = None,
        noise_std: Any = None,
        repeats: Repeats = "skip",
        **reading: Unpack[ReadingArguments],
    ) -> Self:
        """A model that has also seen `y` (N values, or N x p) at `x`. Hyperparameters stay.

        Without `y`, `x` is a data frame or the path of a table, with the model's names for its
        columns. A noise may then name a column, and `reading` is as for `read_table`. Rows that
        repeat an earlier table or batch are skipped, unless `repeats` is "keep". A warning names
        each surprising row.
        """
        if y is None:
            x, y, noise_variance, notes = read_results(
                x, self._distillation, noise_variance, noise_std, reading
            )
            _warn(notes)
        else:
            require_no_table_keywords(noise_std, reading)
        model, news = self._observe(x, y, noise_variance, repeats)
        _warn(news.warnings(model._ids_of(news), self._distillation))
        return model

    def rows(self) -> dict[str, list[Any]]:
        """The `id`, `x`, `y` and `noise_variance` of every row that it keeps, as JSON."""
        return listing(self._distillation, self._observations)

    def redistill(
        self,
        *,
        refit: bool | None = None,
        forget: Sequence[int] | None = None,
        confirm: Sequence[int] | None = None,
        bounds: Any = None,
        progress: Callable[[Progress], None] | None = None,
        **options: Unpack[OptionArguments],
    ) -> "Model":
        """Distil again, starting from this student, with every observation given to the teacher.

        Args:
            refit: also fit the teacher's hyperparameters again, but keep a stated noise. By
                default that happens only where `forget` or `confirm` calls for it.
            forget: the ids of `rows` to leave out from now on.
            confirm: the ids of surprising rows that are right.
            bounds: as for `train`. Those that are not stated stay.
            options: replace the last ones.
        """
        revision = self._revision(refit, forget, confirm, bounds, options)
        needed = memory_to_redistill(revision.model, self._observations, revision.options)
        require_memory(needed)
        from distill.pipeline.distil import distil_again

        require_memory(needed)  # Under a `ulimit`, what torch has reserved now counts too.
        distillation = distil_again(revision, self._observations, progress)
        _warn(distillation.fidelity.warnings)
        return Model(distillation, self._observations)

    def describe(self) -> dict[str, Any]:
        """Inputs, outputs, bounds and fidelity, as JSON."""
        return {
            **self._interface(),
            "observations_since_fit": self.observations_since_fit,
            "surprising": self._surprising,
            "options": self._distillation.options.model_dump(mode="json"),
            "fidelity": self.fidelity.model_dump(mode="json"),
        }

    def as_botorch(self, *, levels: Levels | None = None) -> "BoTorchModel":
        """This model as a `botorch.models.model.Model`, with a level as its index or value."""
        try:
            from distill.interop.botorch_model import BoTorchModel
        except ModuleNotFoundError:
            raise missing_extra("as_botorch", "BoTorch") from None
        return BoTorchModel(self._outputs, self._noise[0], self._units, self._subject(levels).codes)

    def as_casadi(self, *, levels: Levels | None = None) -> Any:
        """This model as a `casadi.Function` from `x` (d) to `mean` and `variance` (p)."""
        return casadi_function(self._subject(levels))

    def save(self, path: FilePath) -> None:
        files.write(path, self.to_bytes())

    def export_onnx(
        self,
        path: FilePath,
        graph: GraphName = "predict",
        *,
        precision: Precision = "float32",
        dtype: Precision = "float64",
        levels: Levels | None = None,
    ) -> None:
        """Write one self-contained ONNX file, observations included.

        Args:
            precision: of a network's layers.
            dtype: of all else, `x` included. In "float32" the file is measured, and may be refused.
        """
        file = onnx_file(self._subject(levels), graph, precision, dtype)
        _warn(file.warnings)
        files.write(path, file.content)

    def to_onnx(
        self,
        *,
        graph: GraphName = "predict",
        precision: Precision = "float32",
        dtype: Precision = "float64",
        levels: Levels | None = None,
    ) -> bytes:
        file = onnx_file(self._subject(levels), graph, precision, dtype)
        _warn(file.warnings)
        return file.content

    def export_c(
        self,
        path: FilePath,
        name: str = "model",
        *,
        precision: Precision = "float32",
        levels: Levels | None = None,
    ) -> None:
        """Write one C99 file, observations included, whose functions start with `name`."""
        files.write(path, c_file(self._subject(levels), name, precision).content)

    def to_bytes(self) -> bytes:
        """The model file."""
        return model_file.dumps(self._distillation, self._observations)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            distillation, observations = model_file.loads(data)
            require_sound(distillation)
            return cls._checked(distillation, observations)
        except OverflowError:  # Python's own floats raise this where NumPy's give infinity.
            raise BadFile("the model file is not valid: its numbers overflow") from None

    def __repr__(self) -> str:
        fidelity = self.fidelity
        return (
            f"Model(inputs={list(self.input_names)}, outputs={list(self.output_names)}, "
            f"features={fidelity.features!r}, size={fidelity.size}, "
            f"kl_data={fidelity.kl_data:.2g}, kl_domain={fidelity.kl_domain:.2g})\n"
            f"{verdict_on(self)}"
        )

    def _repr_html_(self) -> str:
        columns = [("inputs", self.input_names), ("outputs", self.output_names)]
        about = {"Model": [(label, ", ".join(names)) for label, names in columns]}
        return card(verdict_on(self), about | tables(self.fidelity), self.fidelity.warnings)

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither runtime's graphs can be copied, which `multiprocessing` and `deepcopy` need.
        return Model.from_bytes, (self.to_bytes(),)

    @classmethod
    def _checked(
        cls,
        distillation: Distillation,
        observations: Observations,
        templates: Templates | None = None,
    ) -> Self:
        inputs, pending = distillation.box.inputs, len(observations) - distillation.distilled
        units = distillation.units
        gaps = np.isnan(observations.y[~distillation.ledger.is_forgotten(observations)])
        if not (
            0 <= pending <= limits.PENDING_OBSERVATIONS
            and observations.x.shape[1] == len(inputs)
            and observations.y.shape[1] == len(distillation.output_names)
            and has_known_levels(observations.x, inputs)
            and not (observations.x[:, units.inputs.logs] <= 0).any()
            and not (observations.y[:, units.mask] <= 0).any()
            and not (gaps.any(axis=1) if distillation.shared else gaps.all(axis=1)).any()
        ):
            raise BadFile("the model file is not valid: its observations do not fit the rest")
        return cls(distillation, observations, templates)

    def _revision(
        self, refit: bool | None, forget: Any, confirm: Any, bounds: Any, options: Mapping[str, Any]
    ) -> Revision:
        changes = {"refit": refit, "forget": forget, "confirm": confirm, "bounds": bounds}
        return revise(self._distillation, self._observations, **changes, options=options)

    @limit_threads(1)
    def _observe(self, x: Any, y: Any, noise: Any, repeats: Repeats) -> tuple[Self, observing.News]:
        model, seen = self._distillation, self._observations
        sent = read_observations(model, x, y, noise)
        news = observing.screen(sent, model, seen, self._posteriors, repeats)
        if not len(news.rows):
            return self, news
        return type(self)(model, seen.followed_by(news.rows), self._templates), news

    @limit_threads(1)
    def _suggest(self, goal: Goal) -> Suggestion:
        from distill.optimize.suggest import suggest  # Late, since SciPy's optimisers are large.

        model, seen = self._distillation, self._observations
        x, feasibility = suggest(goal, model, seen, self._posteriors, self._templates)
        answer = self.predict_encoded(x)
        return Suggestion(named_points(self._inputs, x), answer.mean, answer.variance, feasibility)

    def _ids_of(self, news: observing.News) -> list[int]:
        """Return the ids of `news`, which are this model's last observations."""
        ids = self._distillation.ledger.of(self._observations)
        return list(ids[len(ids) - len(news.rows) :].tolist())

    @property
    def _surprising(self) -> list[int]:
        return list(self._distillation.ledger.surprising(self._observations).tolist())

    @cached_property
    def _posteriors(self) -> tuple[Posterior[Any], ...]:
        """Each student's."""
        return self._distillation.posteriors(self._observations)

    @cached_property
    def _outputs(self) -> tuple[Posterior[Any], ...]:
        return tuple(one for posterior in self._posteriors for one in posterior.each)

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._posteriors, self._distillation.box, self._templates)

    @cached_property
    def _draws(self) -> Draws:
        nodes = max(self._distillation.kernel_nodes)
        return Draws(self._posteriors, self._runtime, self._width, nodes)

    def _predict(
        self,
        x: Floats,
        variance: bool,
        gradient: bool,
        covariance: bool,
        precision: Precision,
        out_of_domain: OutOfDomain,
        threads: int | None,
    ) -> Prediction:
        # One point takes microseconds, so the common case passes few checks and no reshaping.
        if precision not in _PRECISIONS or out_of_domain not in _OUT_OF_DOMAIN:
            require_choice(precision, "precision", _PRECISIONS)
            require_choice(out_of_domain, "out_of_domain", _OUT_OF_DOMAIN)
        if threads is not None:
            require_whole(threads, "threads", 1)
        if covariance and not variance:
            raise InvalidInput("covariance: includes the variance, so `variance` cannot be false")
        points = x
        if x.ndim != 2 or x.shape[1] != self._width:
            x = self._inputs.shaped(x, "x")
            points = x.reshape(-1, self._width)
        if len(points) == 1:
            noise = self._noise.copy()
        else:
            shape, outputs = x.shape[:-1], self._noise.size
            counts.require_answerable(shape, self._width, outputs, gradient, covariance)
            noise = self._noise.repeat(len(points), 0)
        parts: list[Any] = self._runtime.run(
            points, bool(variance) or self._has_logs, bool(gradient), precision, threads
        )
        if self._has_logs:
            noise = self._units.noise(parts[0], parts[1], noise)
            parts = parts if variance else [parts[0], *parts[2:4]]
        if not variance:
            parts.insert(1, None)
        if out_of_domain == "error" and not parts[2].all():
            raise self._outside(points, int(np.argmin(parts[2])))
        parts.insert(2, noise)
        if x.ndim > 2:
            parts = [a if a is None else a.reshape(*x.shape[:-1], *a.shape[1:]) for a in parts]
        prediction = Prediction(*parts)
        if self._has_logs:
            prediction._logs = self._units.mask
        if covariance:
            moments = (part.reshape(noise.shape) for part in parts[:2])
            with threads_for(len(points)):
                prediction.covariance = covariances(self._outputs, self._units, x, *moments)
        return prediction

    def _require_answerable(self, x: Any, gradient: bool, covariance: bool) -> None:
        shape = counts.points_shape(x, self._width)
        counts.require_answerable(shape, self._width, self._noise.size, gradient, covariance)

    def _subject(self, levels: Levels | None) -> Subject:
        if levels is not None:
            require_choice(levels, "levels", get_args(Levels))
        observed = self._inputs.logged(self._observations.x)
        return Subject(self._distillation, self._posteriors, observed, self._interface(), levels)

    def _outside(self, points: Floats, row: int) -> InvalidInput:
        require_finite(points, "x")
        low, high = self.bounds.T
        i = int(
            np.argmax(self._distillation.box.offset(NUMPY, self._inputs.logged(points[row])) != 0)
        )
        return InvalidInput(
            f"x[{row}]: {self.input_names[i]} = {points[row, i]:.10g} is outside the bounds "
            f"[{low[i]:.10g}, {high[i]:.10g}], where fidelity was not measured",
            code="out_of_domain",
        )

    def _interface(self) -> dict[str, Any]:
        items = self._inputs.items
        return {
            "inputs": list(self.input_names),
            "outputs": list(self.output_names),
            "bounds": [
                None if item.levels else ends
                for item, ends in zip(items, self.bounds.tolist(), strict=True)
            ],
            "categories": {item.name: list(item.levels) for item in items if item.levels},
            "dates": [item.name for item in items if item.date],
            "log": list(log_names(self._inputs, self.output_names, self._units.logs)),
            "integer": [item.name for item in items if item.integer],
            "noise_variance": self._noise[0].tolist(),
        }


def train(
    source: Any,
    bounds: Any = None,
    *,
    progress: Callable[[Progress], None] | None = None,
    **options: Unpack[OptionArguments],
) -> Model:
    """Distil a `Dataset`, a GP spec (a dict, or a list with one for each output), or a posterior.

    Args:
        bounds: `{input name: (low, high)}` or a list in input order. The default is the spec's,
            else the data's range and 5% of it on each side.
        progress: called now and then with the `stage`, the `fraction` done and the latest `kl`.
        options: see docs/options.md.
    """
    task = prepare(source, bounds=bounds, options=Options.parse(options, "options"))
    needed = memory_to_train(task.source, task.options)
    require_memory(needed)
    from distill.pipeline.distil import distil

    require_memory(needed)  # Under a `ulimit`, what torch has reserved now counts too.
    distillation = distil(task, progress)
    none = Observations.none(len(task.box.inputs), len(distillation.output_names))
    _warn(distillation.fidelity.warnings)
    return Model(distillation, none)


def load(path: FilePath) -> Model:
    """Open a file from `Model.save` or the service. Nothing in it is ever run."""
    try:
        limits.require(Path(path).stat().st_size, limits.FILE_BYTES, "bytes in the model file")
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", code="file_error") from None
    return Model.from_bytes(data)


def verdict_on(model: Model) -> Verdict:
    memory, observed = model._distillation.memory, model.observations_since_fit
    return judge(
        model.fidelity, memory, observed=observed, stale=model.stale, surprising=model._surprising
    )


def _warn(messages: Sequence[str]) -> None:
    """At the line that called a public function."""
    for message in messages:
        warnings.warn(printable(message), DistillWarning, stacklevel=3)
