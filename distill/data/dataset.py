"""Training data for which a teacher is still to be fitted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data.alignment import aligned, aligned_flags
from distill.data.columns import infer_inputs, labels_of, named, named_columns, without_rows
from distill.data.failed_runs import read_results, with_failures
from distill.data.input_constraints import names_in, parse_constraints, with_steps
from distill.data.inputs import Inputs, Level, default_names, require_names
from distill.data.marks import (
    binary_names,
    boolean_columns,
    fractions_in,
    listed_names,
    log_names,
    marked,
    require_positive_outputs,
)
from distill.data.numbers import cells, noise_like
from distill.data.outputs import in_output_order
from distill.data.reading import TableReading
from distill.data.screening import Screening
from distill.errors import InvalidInput


class Dataset:
    """Rows of inputs `x` (n x d) and outputs `y` (n, or n x p), as arrays or data frames.

    Both may also be `{name: values}`, and `x` a list of `{name: value}`. Text and pandas
    categoricals are categorical; `categories` gives their levels an order, or marks numeric codes
    as categorical. Dates and their ISO 8601 text count days since 1970-01-01 UTC.
    `noise_variance` is one number, one for each output, or shaped like `y`; else it is fitted.
    Of several outputs, a row may lack some: None or NaN in `y`. The GP sees the logarithms of the
    inputs and outputs that `log` names; by default the fit chooses them, and `[]` takes none.
    `integer` names inputs that are whole numbers. `binary` names pass/fail outputs, which by
    default are the columns of booleans.
    `steps` gives the spacing of an input's settings, from its lower bound. Each of the
    `input_constraints` is `{"sum": names or {name: weight}, "min": low, "max": high}`. Exact
    linear relations in the rows are added to them, unless they are `[]`.
    `failed` marks the runs that gave no result, as does the word "failed" in `y`.
    `x` and `y` may be empty, given `input_names` and `output_names`.

    The rows of pandas objects are paired by their index. Named columns of `x` follow the rules of
    docs/data-files.md, as a file's do: y itself and identifiers are left out, and a standard error
    becomes the noise. `inputs` states which of them are the inputs. `keep` names columns to take
    as they are, though they look like an identifier or hold a value such as -999.

    Attributes:
        x: n x d, a level as its index.
        y: n x p, with NaN for what was not measured.
        failed: n booleans.
        states_log: whether `log` was given, so that the fit may not choose logarithms.
        noise_variance: n x p, or None; without rows, 1 x p.
        row_numbers: where each row came from: its index, or its place in a file, from 1.
        row_unit: what those count: "index", or a file's own, such as "line".
        warnings: what was dropped or assumed, and what looks like a mistake.
        doubts: the warnings that leave the data in doubt, and so keep the verdict from green.
        reading: how the table was read; a model reads later tables in the same way.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        noise_variance: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        categories: Mapping[str, Sequence[Level]] | None = None,
        log: Sequence[str] | None = None,
        integer: Sequence[str] | None = None,
        binary: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        keep: Sequence[str] | None = None,
        steps: Mapping[str, float] | None = None,
        input_constraints: Sequence[Mapping[str, Any]] | None = None,
        failed: Any = None,
    ) -> None:
        labels = tuple(map(str, y)) if isinstance(y, Mapping) and y else labels_of(y)
        known = [*(labels or ()), *_texts(output_names)]
        x, y, noise_variance = aligned(x, y, noise_variance, names=known)
        booleans = boolean_columns(y)
        failed = aligned_flags(failed, x, y, names=known)
        values, said = read_results(y, labels if isinstance(y, Mapping) else None)
        rows = len(values) if values.ndim else 1
        named_outputs = labels if output_names is None else output_names
        if not rows and named_outputs is not None:
            values = np.empty((0, len(np.atleast_1d(np.array(named_outputs, object)))))
        self.y, self.failed = with_failures(values, said, failed, rows)
        limits.require(self.y.shape[1], limits.OUTPUTS, "outputs")
        given = named(output_names, labels, self.y.shape[1], "output_names")
        self.output_names = given or default_names(self.y.shape[1], "y")
        require_names(self.output_names, "output_names")
        outputs = dict(zip(self.output_names, self.y.T, strict=True))

        screening = Screening(kept=_texts(keep))
        columns = named_columns(x) if input_names is None else None
        if inputs is not None and columns is None:
            raise InvalidInput("inputs: chooses among named columns of x, without `input_names`")
        stated = listed_names(inputs, list(columns or ()), "inputs", "column")
        if columns and _have_rows(columns, rows):
            marks = [*_texts(categories), *_texts(log), *_texts(integer), *_texts(steps)]
            marks += names_in(input_constraints)
            as_given = dict(zip(outputs, values.reshape(self.y.shape).T, strict=True))
            x = screening.chosen_columns(
                columns, as_given, inputs=stated, marked=marks, has_noise=noise_variance is not None
            )
        elif columns and stated:
            x = {name: columns[name] for name in stated}
        if not rows and given and (empty := without_rows(x, input_names, categories)):
            self.inputs, self.x = empty, np.empty((0, len(empty)))
        else:
            self.inputs, self.x = infer_inputs(
                x, "x", names=input_names, categories=categories, rows=rows
            )
        if rows != len(self.x):
            raise InvalidInput(f"y: has {rows} rows, but x has {len(self.x)}")
        listed_names(keep, [*(columns or self.input_names), *outputs], "keep", "column")
        self.inputs = screening.merged(self.inputs, self.x, categories or ())
        self._check_values(screening, outputs)
        screening.check_copies(self.inputs, self.x, outputs, stated)

        self.inputs, self.log_outputs = marked(self.inputs, self.output_names, log, integer)
        self.inputs = with_steps(self.inputs, steps)
        self.input_constraints = parse_constraints(input_constraints, self.inputs)
        self.inputs.require_positive(self.x, "x")
        require_positive_outputs(self.y, self.output_names, self.log_outputs, "y")
        self.states_log = log is not None
        self.binary = binary_names(binary, booleans, outputs, self.log)
        self.noise_variance = screening.noise_variance
        if noise_variance is not None:
            noise = in_output_order(noise_variance, labels or self.output_names, "noise_variance")
            self.noise_variance = self._stated_noise(noise)
        self.row_numbers: NDArray[np.int64] = np.arange(rows)
        self.row_unit = "index"
        self.reading = TableReading(
            noise=screening.noise_columns,
            kept=tuple(name for name in (*self.input_names, *outputs) if name in screening.kept),
            serial_dates=tuple(screening.serial_dates),
        )
        remember(self, self.reading)
        self.doubts = tuple(screening.doubts)
        self.warnings = (*screening.warnings, *self.doubts, *fractions_in(self.inputs, self.x))

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def log(self) -> tuple[str, ...]:
        return log_names(self.inputs, self.output_names, self.log_outputs)

    @property
    def integer(self) -> tuple[str, ...]:
        return tuple(item.name for item in self.inputs.items if item.integer)

    @property
    def steps(self) -> dict[str, float]:
        return self.inputs.steps

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        inputs, outputs = list(self.input_names), list(self.output_names)
        return f"Dataset({len(self)} rows, inputs={inputs}, outputs={outputs})"

    def _stated_noise(self, noise: Any) -> Floats | None:
        """Broadcast the noise. An output without results keeps its own for the first to come."""
        if not len(self):
            return noise_like(noise, np.ones((1, self.y.shape[1])), "noise_variance")
        stated = noise_like(noise, self.y, "noise_variance")
        if (unmeasured := np.isnan(self.y).all(axis=0)).any():
            given = noise_like(noise, np.ones(self.y.shape), "noise_variance", gaps=True)
            stated[:, unmeasured] = np.fmax.reduce(given[:, unmeasured])
        return None if np.isnan(stated).all() else stated

    def _check_values(self, screening: Screening, outputs: Mapping[str, Floats]) -> None:
        for name, column in outputs.items():
            if np.isnan(column).all() and not self.failed.all():
                raise InvalidInput(f"y[{name!r}]: is missing in every row; leave that output out")
            screening.check_codes(name, column, "y")
        for i in self.inputs.numeric:
            screening.check_codes(self.input_names[i], self.x[:, i], "x")


def remember(dataset: Dataset, reading: TableReading) -> None:
    """Give `dataset` the record of how it was read, and mark its dates that came as day numbers."""
    dataset.reading = reading
    dataset.inputs = Inputs(
        tuple(
            item.model_copy(update={"serial": item.date and item.name in reading.serial_dates})
            for item in dataset.inputs.items
        )
    )


def _texts(given: Any) -> list[str]:
    """Return the names in an argument that has not been validated yet."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [name for name in (given if several else [given]) if isinstance(name, str)]


def _have_rows(columns: Mapping[str, Any], rows: int) -> bool:
    """Return whether `rows` is above 0, and each column has that many values."""
    limits.require(rows, limits.ROWS, "rows in y")
    limits.require(rows * len(columns), limits.CELLS, "values in x")
    shapes = (cells(column, f"x[{name!r}]").shape for name, column in columns.items())
    return rows > 0 and all(shape == (rows,) for shape in shapes)
