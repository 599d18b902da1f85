"""Describes a model's inputs, and encodes a user's points as an array."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data import frames
from distill.data.dates import as_date, days
from distill.data.headings import match_all
from distill.data.numbers import cells, floats, is_missing, is_number, require_positive
from distill.data.spellings import level_meant
from distill.errors import InvalidInput, prefix_errors
from distill.records import Positive, Record, brief, counted, unknown

Level: TypeAlias = str | int | float


NEARLY_ZERO = 1e-37  # This stands for a `log` input that is not positive. Float32 still holds it.


class Input(Record):
    """One input. With `levels` it is categorical; a `date` counts days since 1970-01-01 UTC.

    The GP sees the logarithm of one that is `log`. A `serial` date was trained from a
    spreadsheet's day numbers, and so takes those too. If the fit itself `chose_log`, the user never
    promised positive values, so another value is not refused, but lies far outside the bounds.
    The settings that can be run are a `step` apart in the user's units, from the lower bound on.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    date: bool = False
    log: bool = False
    integer: bool = False
    serial: bool = False
    chose_log: bool = False
    step: Positive | None = None

    def encode(self, column: NDArray[Any], field: str) -> Floats:
        """Encode a column of values as numbers. A level becomes its index."""
        field = f"{field}[{self.name!r}]"
        if self.levels is not None:
            return self._indices(self.levels, column, field)
        values = days(column, field, serial=self.serial) if self.date else floats(column, field)
        if self.log and not self.chose_log:
            require_positive(values, field)
        return values

    def spell(self, value: float, digits: int = 10) -> str:
        """Write a value of a numeric input for a message. Users know a date only as a date."""
        return as_date(value, "seconds") if self.date else f"{value:.{digits}g}"

    @staticmethod
    def _indices(levels: tuple[Level, ...], column: NDArray[Any], field: str) -> Floats:
        # Text such as a query string spells the level 2 as "2" or "2.0", and JSON spells "2" as 2.
        index: dict[Any, int] = {str(level): i for i, level in enumerate(levels)}
        index |= {level: i for i, level in enumerate(levels)}

        def find(row: int, value: Any) -> int:
            if is_missing(value):
                raise InvalidInput(f"{field}[{row}]: expected a level, got NaN or a missing value")
            if isinstance(value, Level):
                for spelling in (value, str(value), float(value) if is_number(value) else value):
                    if spelling in index:
                        return index[spelling]
            if isinstance(value, str) and (meant := level_meant(value, levels)) is not None:
                return index.setdefault(value, meant)
            raise InvalidInput(f"{field}: {unknown('level', value, levels)}", code="unknown_level")

        values = column.tolist()
        try:
            return np.array([index[value] for value in values], dtype=np.float64)
        except (KeyError, TypeError):
            return np.array(
                [find(*cell) for cell in enumerate(map(_plain, values))], dtype=np.float64
            )


@dataclass(frozen=True)
class Inputs:
    """The d inputs of a model, in order."""

    items: tuple[Input, ...]

    def __post_init__(self) -> None:
        if not self.items:
            raise InvalidInput("x: needs at least one input")
        limits.require(len(self.items), limits.INPUTS, "inputs")
        require_names(self.names, "input_names")
        for item in self.items:
            if item.levels is not None:
                field = f"levels of {item.name!r}"
                if not item.levels:
                    raise InvalidInput(f"{field}: needs at least one")
                limits.require(len(item.levels), limits.LEVELS, field)
                require_distinct(item.levels, field)
                # A query string could not tell the level 1 from the level "1".
                _require_writable([str(level) for level in item.levels], field)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(item.name for item in self.items)

    @cached_property
    def level_counts(self) -> tuple[int, ...]:
        """Each input's number of levels, which is 0 for a numeric input."""
        return tuple(len(item.levels or ()) for item in self.items)

    @cached_property
    def numeric(self) -> tuple[int, ...]:
        return tuple(i for i, count in enumerate(self.level_counts) if not count)

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(i for i, count in enumerate(self.level_counts) if count)

    @cached_property
    def is_plain_numeric(self) -> bool:
        """Whether an array of numbers needs no encoding."""
        return not any(item.levels or item.serial for item in self.items)

    @cached_property
    def logs(self) -> list[int]:
        """The positions of the inputs whose logarithm the GP sees."""
        return [i for i, item in enumerate(self.items) if item.log]

    @property
    def steps(self) -> dict[str, float]:
        return {item.name: item.step for item in self.items if item.step}

    def without_logs(self) -> "Inputs":
        """Return these inputs as they are after `transform`, with none marked `log`."""
        return Inputs(
            tuple(item.model_copy(update={"log": False, "chose_log": False}) for item in self.items)
        )

    def transform(self, x: Floats) -> Floats:
        """Take the logarithm of each `log` input in encoded points."""
        return self._apply_to_logs(x, lambda v: np.log(np.where(v <= 0, NEARLY_ZERO, v)))

    def untransform(self, z: Floats) -> Floats:
        """Undo `transform`."""
        return self._apply_to_logs(z, np.exp)

    def require_positive(self, x: Floats, field: str) -> Floats:
        for i in self.logs:
            if not self.items[i].chose_log:
                require_positive(x[..., i], f"{field}[{self.names[i]!r}]")
        return x

    def position(self, name: object, field: str) -> int:
        if name not in self.names:
            raise InvalidInput(f"{field}: {unknown('input', name, self.names)}")
        return self.names.index(name)

    def encode(self, x: Any, field: str = "x") -> Floats:
        """Return a user's points as finite numbers, `... x N x d`.

        `x` is an array or nested lists, a data frame, or `{name: value}` mappings. A flat `x` is
        one point, or N points when d is 1.
        """
        if frames.is_frame(x):
            return self._from_columns(self._frame_columns(x, field), field)
        if hasattr(x, "to_dict") and not set(self.names).isdisjoint(frames.row_labels(x) or ()):
            # This is one row of a data frame, so its labels are the columns' names.
            x = {name: x[name] for name in self.names if name in x}
        if isinstance(x, Mapping):
            columns = [np.atleast_1d(cells(value, field)) for value in self._ordered(x, field)]
            if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
                raise InvalidInput(f"{field}: every input needs the same number of values")
            return self._from_columns(columns, field)
        array = cells(x, field)
        if array.dtype.kind == "O" and array.size and isinstance(array.flat[0], Mapping):
            rows = [self._ordered(row, f"{field}[{i}]") for i, row in enumerate(array.flat)]
            table = cells(rows, field)
            if table.ndim != 2:
                raise InvalidInput(f"{field}: in a list of points, each input takes one value")
            return self._from_columns(list(table.T), field).reshape(*array.shape, -1)
        array = self.shaped(array, field)
        if self.is_plain_numeric and array.dtype.kind in "biuf":
            return self.require_positive(floats(array, field), field)
        if self.is_plain_numeric and array.dtype.kind == "O":
            # Text that spells numbers is converted in one call. If that fails, the slower path
            # below reads dates and names the cell at fault.
            with contextlib.suppress(InvalidInput):
                return self.require_positive(floats(array, field), field)
        columns = list(array.reshape(-1, len(self)).T)
        return self._from_columns(columns, field).reshape(array.shape)

    def shaped(self, array: NDArray[Any], field: str) -> NDArray[Any]:
        """Reshape `array` to `... x N x d`, or raise an error that names the inputs."""
        d = len(self.items)
        if array.ndim < 2:
            array = array.reshape(-1, d) if d == 1 or not array.size else array.reshape(1, -1)
        if array.shape[-1] != d:
            raise InvalidInput(
                f"{field}: expected {counted(d, 'input')} a point ({', '.join(self.names)}), "
                f"got {array.shape[-1]}"
            )
        return array

    def decode(self, x: Floats) -> list[list[Level]]:
        """Turn encoded rows into JSON rows, which `encode` reads back."""
        return [
            [
                value if item.levels is None else item.levels[int(value)]
                for item, value in zip(self.items, row, strict=True)
            ]
            for row in x.tolist()
        ]

    def _apply_to_logs(self, x: Floats, function: Callable[[Floats], Floats]) -> Floats:
        if self.logs:
            x = x.copy()
            x[..., self.logs] = function(x[..., self.logs])
        return x

    def _from_columns(self, columns: Sequence[NDArray[Any]], field: str) -> Floats:
        pairs = zip(self.items, columns, strict=True)
        return np.stack([item.encode(column, field) for item, column in pairs], axis=-1)

    def _ordered(self, point: Any, field: str) -> list[Any]:
        if not isinstance(point, Mapping):
            raise InvalidInput(f"{field}: expected {{input name: value}}, got {brief(point)}")
        for name in point:
            self.position(name, field)
        if missing := [name for name in self.names if name not in point]:
            raise InvalidInput(f"{field}: lacks the inputs {missing}")
        return [point[name] for name in self.names]

    def _frame_columns(self, frame: Any, field: str) -> list[NDArray[Any]]:
        labels = frames.labels(frame)
        names = [str(label) for label in labels]
        require_distinct(names, f"{field}: columns")
        with prefix_errors(field):
            found = match_all(self.names, names)
        if missing := [name for name in self.names if name not in found]:
            unnamed = labels == list(range(len(labels))) or self.names == default_names(len(self))
            if not unnamed or len(labels) != len(self) or found:
                raise InvalidInput(f"{field}: lacks the columns {missing}; it has {brief(names)}")
            return [frames.column(frame, label) for label in labels]
        return [frames.column(frame, labels[found[name]]) for name in self.names]


def default_names(count: int, prefix: str = "x") -> tuple[str, ...]:
    return tuple(f"{prefix}{i}" for i in range(count))


def require_distinct(values: Sequence[Level], field: str) -> None:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise InvalidInput(f"{field}: {brief(repeated[0])} appears more than once")


def require_names(names: Sequence[str], field: str) -> None:
    if "" in names:
        raise InvalidInput(f"{field}: column {names.index('')} has an empty name")
    limits.require(max(map(len, names)), limits.NAME_CHARACTERS, f"{field}: characters in a name")
    _require_writable(names, field)


def _require_writable(texts: Sequence[str], field: str) -> None:
    require_distinct(texts, field)
    for text in texts:
        # JSON can spell half of a surrogate pair, but no answer or file could then hold it.
        if text.encode(errors="replace").decode() != text:
            raise InvalidInput(f"{field}: {brief(text)} is not valid Unicode")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
