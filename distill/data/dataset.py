"""Training data for which a teacher is still to be fitted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.data import frames
from distill.data.columns import infer_inputs, labels_of, named, without_rows
from distill.data.identifiers import has_identifier_levels, is_identifier_name, lookalikes
from distill.data.inputs import Level, default_names, require_names
from distill.data.marks import fractions_in, log_names, marked, require_positive_outputs
from distill.data.numbers import floats, noise_like, targets
from distill.data.outputs import in_output_order
from distill.data.reading import TableReading
from distill.errors import InvalidInput
from distill.records import brief


class Dataset:
    """Rows of inputs `x` (n x d) and outputs `y` (n, or n x p), as arrays or data frames.

    Both may also be `{name: values}`, and `x` a list of `{name: value}`. Text and pandas
    categoricals are categorical; `categories` gives their levels an order, or marks numeric codes
    as categorical. Dates and their ISO 8601 text count days since 1970-01-01 UTC.
    `noise_variance` is one number, one for each output, or shaped like `y`; else it is fitted.
    Of several outputs, a row may lack some: None or NaN in `y`. The GP sees the logarithms of the
    inputs and outputs that `log` names. `integer` names inputs that are whole numbers.
    `x` and `y` may be empty, given `input_names` and `output_names`.

    Attributes:
        x: n x d, a level as its index.
        y: n x p.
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
    ) -> None:
        labels = labels_of(y)
        if isinstance(y, Mapping) and y:
            labels = tuple(map(str, y))
            y = in_output_order(y, labels, "y")
        values = floats(y, "y", gaps=True)
        rows = len(values) if values.ndim else 1
        named_outputs = labels if output_names is None else output_names
        if (
            not rows
            and named_outputs is not None
            and (empty := without_rows(x, input_names, categories))
        ):
            self.inputs, self.x = empty, np.empty((0, len(empty)))
            values = np.empty((0, len(np.atleast_1d(np.array(named_outputs, object)))))
        else:
            self.inputs, self.x = infer_inputs(
                x, "x", names=input_names, categories=categories, rows=rows
            )
        self.y = targets(values, len(self.x), "y")
        outputs = self.y.shape[1]
        limits.require(outputs, limits.OUTPUTS, "outputs")
        given = named(output_names, labels, outputs, "output_names")
        self.output_names = given or default_names(outputs, "y")
        require_names(self.output_names, "output_names")
        self.inputs, self.log_outputs = marked(self.inputs, self.output_names, log, integer)
        self.inputs.require_positive(self.x, "x")
        require_positive_outputs(self.y, self.output_names, self.log_outputs, "y")
        for name in np.array(self.output_names, object)[np.isnan(self.y).all(axis=0) & bool(rows)]:
            raise InvalidInput(f"y[{name!r}]: is missing in every row; leave that output out")
        self.noise_variance = None
        if noise_variance is not None:
            noise = in_output_order(noise_variance, labels or self.output_names, "noise_variance")
            self.noise_variance = noise_like(
                noise, self.y if rows else np.ones((1, outputs)), "noise_variance"
            )
        self.row_numbers: NDArray[np.int64] = np.arange(len(self.x))
        self.row_unit = "index"
        self.reading = TableReading()
        self.doubts: tuple[str, ...] = ()
        self.warnings = (
            *self._check_identifiers(categories or {}),
            *self._check_leaks(),
            *_check_alignment(x, y),
            *fractions_in(self.inputs, self.x),
        )

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs.names

    @property
    def log(self) -> tuple[str, ...]:
        return log_names(self.inputs, self.output_names, self.log_outputs)

    @property
    def integer(self) -> tuple[str, ...]:
        return tuple(item.name for item in self.inputs.items if item.integer)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        inputs, outputs = list(self.input_names), list(self.output_names)
        return f"Dataset({len(self)} rows, inputs={inputs}, outputs={outputs})"

    def _check_identifiers(self, stated: Mapping[str, Any]) -> list[str]:
        """Refuse text that identifies the rows. Numbers that seem to may be a real input."""
        warnings = []
        for item, column in zip(self.inputs.items, self.x.T, strict=True):
            if item.name in stated:
                continue
            where = f"x[{brief(item.name)}]"
            if item.levels and has_identifier_levels(levels := len(np.unique(column)), len(self)):
                raise InvalidInput(
                    f"{where}: has {levels} different values in {len(self)} rows, like an "
                    "identifier or free text; leave it out, or list its levels in `categories`"
                )
            warnings += lookalikes(item.levels or (), where)
            if len(column) and is_identifier_name(item.name) and (column % 1 == 0).all():
                warnings.append(f"{where} is an input, but is named like an identifier")
        return warnings

    def _check_leaks(self) -> list[str]:
        """`Dataset(frame, frame["y"])` would give a model that only repeats one of its inputs."""
        inputs = dict(zip(self.input_names, self.x.T, strict=True))
        return [
            f"{brief(name)} is both an input and an output; leave it out of x"
            for name, column in zip(self.output_names, self.y.T, strict=True)
            if name in inputs and len(column) and np.array_equal(inputs[name], column)
        ]


def _check_alignment(x: Any, y: Any) -> list[str]:
    if not (hasattr(x, "loc") and hasattr(y, "loc")) or x.index.equals(y.index):
        return []
    if set(frames.row_labels(x) or ()) != set(frames.row_labels(y) or ()):
        return []
    return ["x and y have the same index in different orders; their rows were paired by position"]
