"""A distilled model, and the two ways to get one: `train` and `load`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from distill.analysis.sampling import sample
from distill.backends.ops import Floats
from distill.data.levels import Levels
from distill.errors import DistillWarning, missing_extra, printable
from distill.exports.casadi_function import casadi_function, parameters_of
from distill.exports.exporters import export
from distill.exports.fmu.binaries import Binaries
from distill.exports.source import ExportSource
from distill.formats import files, model_file
from distill.formats.files import FilePath
from distill.formats.soundness import load_checked
from distill.optimize.best import best_rows
from distill.optimize.problem import AcquisitionName, Goal, Problem, SuggestArguments
from distill.optimize.suggestion import Suggestion
from distill.options import OptionArguments, Options
from distill.pipeline import observing, training
from distill.pipeline.listing import list_rows
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import ReadingArguments, results_from
from distill.pipeline.revision import is_refit_due, revise
from distill.pipeline.state import ModelState
from distill.pipeline.task import prepare
from distill.prediction import Prediction
from distill.predictor import OutOfDomain, Predictor
from distill.report.fidelity import Fidelity
from distill.report.summary import model_html, model_text
from distill.run import Progress
from distill.runtime.graphs import GraphName, Precision

if TYPE_CHECKING:
    from distill.interop.botorch_model import BoTorchModel


class Model:
    """A student for each output, with its teacher and its fidelity report. It never changes.

    Get one from `distill.train`, `distill.load` or `Client.download`.
    """

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self._predictor = Predictor(state)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._state.distillation.domain.inputs.names

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._state.distillation.output_names

    @property
    def bounds(self) -> Floats:
        """Each input's lowest and highest value, d x 2. A categorical input has its indices."""
        return self._state.distillation.domain.bounds.copy()

    @property
    def fidelity(self) -> Fidelity:
        """The report from the last distillation, which does not cover later observations."""
        return self._state.distillation.fidelity

    @property
    def observations_since_fit(self) -> int:
        """The number of observations since the last distillation."""
        return self._state.pending_count

    @property
    def stale(self) -> bool:
        """Whether enough has been observed that it is time to `redistill`."""
        return self._state.is_stale

    @property
    def refit_due(self) -> bool:
        """Whether the rows have grown or surprised it enough for `redistill(refit=True)`."""
        return is_refit_due(self._state.distillation, self._state.observations)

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
        input_covariance: Any = None,
    ) -> Prediction:
        """Return the mean and the noise-free variance at `x`.

        Args:
            x: an array of `... x N x d`, a data frame, or mappings from the inputs' names.
            variance: if false, only the mean is computed, which costs less.
            gradient: whether to give the derivatives of both by `x` too.
            covariance: whether to give the joint covariance of the N points too.
            precision: that of a network's layers. Finite differences need "float64".
            out_of_domain: "error" refuses points outside the bounds or the input constraints.
            threads: the most threads for a large call. The default is `OMP_NUM_THREADS`, or else
                every core that the process may use.
            input_covariance: d x d or N x d x d. Each point is then the mean of a Gaussian input,
                and the answer holds the moments over that input.
        """
        if input_covariance is None:
            return self._predictor.predict(
                x, False, variance, gradient, covariance, precision, out_of_domain, threads
            )
        from distill.analysis.uncertain_inputs import predict_over_inputs  # It imports SciPy.

        return predict_over_inputs(
            self._state,
            x,
            input_covariance,
            variance=variance,
            gradient=gradient,
            covariance=covariance,
            precision=precision,
            out_of_domain=out_of_domain,
            threads=threads,
        )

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
        """Predict as `predict` does, at points in which each level is given as its index."""
        return self._predictor.predict(
            x, True, variance, gradient, covariance, precision, out_of_domain, threads
        )

    def sample(self, x: Any, *, count: int = 1, seed: int = 0, paired: bool = False) -> Floats:
        """Draw functions from the posterior, and return their values at `x`: `... x count x N x p`.

        Draw i is one function, fixed by this model, `seed` and i, wherever it is evaluated. With
        `paired`, draw i is evaluated at point i alone, and the answer is N x p.
        """
        return sample(self._state, x, count=count, seed=seed, paired=paired)

    def sensitivity(
        self, *, distributions: Mapping[str, Any] | None = None, seed: int = 0
    ) -> dict[str, Floats]:
        """Return the Sobol indices `first` and `total`, p x d, and their 95% intervals.

        The intervals, `first_interval` and `total_interval`, are p x d x 2. Each input is uniform
        in its bounds, unless `distributions` maps it to a frozen `scipy.stats` distribution.
        """
        from distill.analysis.sensitivity import sensitivity  # It imports SciPy.

        return sensitivity(self._state, distributions=distributions, seed=seed)

    def suggest(
        self,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        target: Mapping[str, float] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
        count: int = 1,
        pending: Any = None,
        fixed: Mapping[str, Any] | None = None,
        candidates: Any = None,
        acquisition: AcquisitionName = "ei",
        seed: int = 0,
    ) -> Suggestion:
        """Return the `count` points to measure next. See docs/loop.md.

        Args:
            minimize, maximize: outputs, by name. With several, the search is for their Pareto
                front.
            target: `{output: value}` to aim at. With the acquisition "variance", the search is for
                all the places where the output crosses that value.
            constraints: `{output: [low, high]}`, with None for an open end.
            pending: points that are being measured, as `predict` takes them.
            fixed: `{input: value}`, which every suggestion keeps.
            candidates: the only points to choose from.
            acquisition: "ei" is expected improvement, "mean" gives the best point as far as is
                known, and "variance" gives the most uncertain one.
        """
        fields = {name: value for name, value in locals().items() if name != "self"}
        from distill.optimize.suggest import suggest  # SciPy's optimisers are slow to import.

        return suggest(Problem.of(SuggestArguments.parse(fields, ""), self._state), self._state)

    def best(
        self,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        target: Mapping[str, float] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
    ) -> list[int]:
        """Return the id of the best measured row or, for several objectives, the front's ids."""
        fields = {name: value for name, value in locals().items() if name != "self"}
        return best_rows(Goal.parse(fields, ""), self._state)

    def observe(
        self,
        x: Any,
        y: Any = None,
        *,
        noise_variance: Any = None,
        noise_std: Any = None,
        failed: Any = None,
        repeats: Repeats = "skip",
        **reading: Unpack[ReadingArguments],
    ) -> Self:
        """Return this model conditioned on `y` (N values, or N x p) at `x`. Hyperparameters stay.

        Without `y`, `x` is a data frame or the path of a table, with the model's names for its
        columns. A noise may then name a column, and `reading` is as for `read_table`. Rows that
        repeat an earlier table or batch are skipped, unless `repeats` is "keep". A warning names
        each surprising row. `failed` is true for the runs that gave no result, which need no `y`.
        """
        model = self._state.distillation
        results = results_from(x, y, model, noise_variance, noise_std, reading, failed)
        _warn(results.warnings)
        state, new = observing.observe(
            self._state, results.x, results.y, results.noise_variance, repeats, results.failed
        )
        _warn(new.warnings(state))
        return self if state is self._state else type(self)(state)

    def rows(self) -> dict[str, list[Any]]:
        """Return the `id`, `x`, `y`, `noise_variance` and `failed` of each row that it keeps."""
        return list_rows(self._state.distillation, self._state.observations)

    def redistill(
        self,
        *,
        refit: bool | None = None,
        forget: Sequence[int] | None = None,
        confirm: Sequence[int] | None = None,
        bounds: Any = None,
        log: str | Sequence[str] | None = None,
        relations: bool | None = None,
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
            log: all the columns to model as logarithms from now on, or "auto" to let fits choose.
            relations: whether linear relations in the rows are constraints from now on.
            options: replace the last ones.
        """
        model, observations = self._state.distillation, self._state.observations
        revision = revise(
            model,
            observations,
            refit=refit,
            forget=forget,
            confirm=confirm,
            bounds=bounds,
            options=options,
            log=log,
            relations=relations,
        )
        result = Model(training.train_again(revision, observations, progress))
        _warn(result.fidelity.warnings)
        return result

    def describe(self) -> dict[str, Any]:
        """Return the inputs, outputs, bounds, options and fidelity report, as JSON."""
        return self._state.describe()

    def as_botorch(self, *, levels: Levels | None = None) -> "BoTorchModel":
        """Return this model as a `botorch.models.model.Model`."""
        try:
            from distill.interop.botorch_model import BoTorchModel
        except ModuleNotFoundError:
            raise missing_extra("as_botorch", "BoTorch") from None
        return BoTorchModel.of(ExportSource(self._state, levels))

    def as_casadi(
        self,
        *,
        levels: Levels | None = None,
        parametric: bool = False,
        native: bool = False,
        points: int = 1,
    ) -> Any:
        """Return this model as a `casadi.Function` from `x` (d) to `mean` and `variance` (p).

        Args:
            parametric: add a second argument, for the `parameters` of any later model.
            native: evaluate in the native runtime. That is much quicker, but has no second
                derivatives, and generates no code.
            points: the columns of `x` that one call takes, such as the steps of a horizon.
        """
        source = ExportSource(self._state, levels)
        return casadi_function(source, parametric=parametric, native=native, points=points)

    def parameters(self) -> Floats:
        """Return the vector that carries a window's observations into `as_casadi`'s function."""
        return parameters_of(self._state)

    def save(self, path: FilePath) -> None:
        """Write the model file, which `distill.load` opens."""
        files.write(path, self.to_bytes())

    def export(self, path: FilePath, format: str, **options: Any) -> None:
        """Write one self-contained file in any `format`, with the options of that format."""
        files.write(path, self._export(format, **options))

    def export_onnx(
        self,
        path: FilePath,
        graph: GraphName = "predict",
        *,
        precision: Precision = "float32",
        dtype: Precision = "float64",
        levels: Levels | None = None,
    ) -> None:
        """Write one self-contained ONNX file, observations included. See docs/onnx.md.

        Args:
            precision: that of a network's layers.
            dtype: the type of everything else, `x` included. A "float32" file is checked against
                the model, and refused if it is too coarse.
        """
        content = self._export("onnx", graph=graph, precision=precision, dtype=dtype, levels=levels)
        files.write(path, content)

    def to_onnx(
        self,
        *,
        graph: GraphName = "predict",
        precision: Precision = "float32",
        dtype: Precision = "float64",
        levels: Levels | None = None,
    ) -> bytes:
        """Return the content of the file that `export_onnx` writes."""
        return self._export("onnx", graph=graph, precision=precision, dtype=dtype, levels=levels)

    def export_c(
        self,
        path: FilePath,
        name: str = "model",
        *,
        precision: Precision = "float32",
        levels: Levels | None = None,
    ) -> None:
        """Write one C99 file, observations included, whose functions start with `name`."""
        files.write(path, self._export("c", name=name, precision=precision, levels=levels))

    def export_fmu(
        self,
        path: FilePath,
        name: str = "model",
        *,
        binaries: Binaries = "auto",
        precision: Precision = "float64",
        levels: Levels | None = None,
    ) -> None:
        """Write an FMI 2.0 unit for Model Exchange and Co-Simulation. See docs/fmu.md.

        Args:
            binaries: "all", "none" or one platform. "auto" is all if the extra `fmu` is installed.
        """
        options = {"name": name, "binaries": binaries, "precision": precision, "levels": levels}
        files.write(path, self._export("fmu", **options))

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""
        return model_file.dumps(self._state.distillation, self._state.observations)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Open the content of a model file. Nothing in it is ever run."""
        return cls(load_checked(data))

    def __repr__(self) -> str:
        return model_text(self.input_names, self.fidelity, self._state.verdict)

    def _repr_html_(self) -> str:
        return model_html(self.input_names, self.fidelity, self._state.verdict)

    def __reduce__(self) -> tuple[Any, ...]:
        # `multiprocessing` and `deepcopy` copy a model, but neither runtime can copy its graphs.
        return Model.from_bytes, (self.to_bytes(),)

    def _export(self, format: str, **options: Any) -> bytes:
        file = export(self._state, format, options, may_compile=True)
        _warn(file.warnings, stacklevel=4)
        return file.content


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
    model = Model(training.train(task, progress))
    _warn(model.fidelity.warnings)
    return model


def load(path: FilePath) -> Model:
    """Open a file from `Model.save` or the service. Nothing in it is ever run."""
    return Model.from_bytes(files.read_model_file(path))


def _warn(messages: Sequence[str], stacklevel: int = 3) -> None:
    """Issue each message as a warning, attributed to the user's line that made the call."""
    for message in messages:
        warnings.warn(printable(message), DistillWarning, stacklevel=stacklevel)
