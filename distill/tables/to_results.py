"""Reads the results to observe from a table file, as the model's training table was read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data import bookkeeping
from distill.data.headings import match_all, require_unit, split_unit
from distill.data.identifiers import identifier_finding
from distill.data.inputs import Input
from distill.data.selection import noise_warning
from distill.data.spreads import Noise, Spreads
from distill.data.table_view import Column, TableView
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief, counted
from distill.tables.column_parser import ColumnParser
from distill.tables.failed_cells import FailedCells, note_failed_runs
from distill.tables.roles import Choices
from distill.tables.to_points import ModelSchema, ModelTableReader
from distill.tables.totals import ends_in_total
from distill.tables.typed import TypedTable, unfinished_runs


class Measurements(NamedTuple):
    """The N rows of a table that have every input, and some result or a failure."""

    x: Floats  # N x d, encoded
    y: Floats  # N x p, with NaN for what was not measured
    noise_variance: Floats | None  # N x p, with NaN for the model's own noise
    warnings: tuple[str, ...]
    failed: NDArray[np.bool_]
    trials: Floats | None  # N ids from the column of trials, with NaN for an empty cell


def parse_measurements(
    content: bytes,
    filename: str,
    trained: ModelSchema,
    *,
    noise_columns: Sequence[str] | None,
    is_variance: bool = False,
    **options: Any,
) -> Measurements:
    """Return the results in a file. The model's inputs and outputs are found by name.

    Args:
        noise_columns: the names of the noise columns, one for all outputs or one for each. With an
            empty list the table gives no noise, and with None its columns are found as in training.
        is_variance: whether the `noise_columns` hold variances, and not standard deviations.
    """
    with prefix_errors(filename):
        reader = _ResultReader(content, trained, options)
        table = reader.table
        x = reader.points(reader.inputs)
        y, trials = reader.results(), reader.trials()
        noises = reader.find_noises() if noise_columns is None else {}
        if noise_columns:
            columns = [table.find(name, "noise") for name in noise_columns]
            every = columns * len(trained.outputs) if len(columns) == 1 else columns
            noises = {n: Noise(i, is_variance) for n, i in zip(trained.outputs, every, strict=True)}
        reader.require_every_output_explained(noises)
        noise = reader.variances(noises, y)
        complete = np.asarray(~np.isnan(x).any(axis=1) & (~np.isnan(y).all(axis=1) | reader.failed))
        wanted = complete & ~reader.unfinished()
        numeric = [*x.T[list(trained.inputs.numeric)], *y.T[~np.isnan(y).all(axis=0)]]
        if not reader.keeps_a_result and ends_in_total(table, numeric):
            wanted[-1] = False
        reader.require_rows(x, wanted)
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')} with missing values"
        table.warn(f"left out {count}: {table.places(~complete)}")
    noise = None if noise is None else noise[wanted]
    note_failed_runs(table, reader.failed & wanted)
    return Measurements(
        x=x[wanted],
        y=y[wanted],
        noise_variance=noise,
        warnings=tuple(dict.fromkeys(table.warnings)),
        failed=reader.failed[wanted],
        trials=None if trials is None else trials[wanted],
    )


class _ResultReader(ModelTableReader):
    """Finds the outputs and their noise among the columns that are not inputs."""

    def __init__(self, content: bytes, trained: ModelSchema, options: dict[str, Any]) -> None:
        super().__init__(content, trained, options)
        table = self.table
        self.inputs = self.input_columns()
        self._view = TypedTable(table, self.choices, []).view
        # Columns that `predict` or `suggest` wrote are not results, unless an output has exactly
        # such a name, as one called "mean" has.
        predictions = [
            i for i in bookkeeping.predictions(table.names) if table.names[i] not in trained.outputs
        ]
        name = bookkeeping.TRIAL_COLUMN
        has_trials = name in table.names and name not in (*trained.inputs.names, *trained.outputs)
        self._trials = table.names.index(name) if has_trials else None
        others = {*self.inputs, *predictions, self._trials}
        free = [i for i in range(len(table.names)) if i not in others]
        found = match_all(trained.outputs, [table.names[i] for i in free])
        if not found:
            raise InvalidInput(
                f"lacks the outputs {brief(trained.outputs)}; it has {brief(table.names)}"
            )
        self._outputs = {name: free[i] for name, i in found.items()}
        ignored = set(trained.reading.ignored)
        taken = set(self._outputs.values())
        self._unused = [i for i in free if i not in taken and table.names[i] not in ignored]
        cells = FailedCells(table)
        for column in taken:
            cells.take(column)
        self.failed = cells.rows(list(taken))
        for column in self._unused if self.failed.any() else ():  # A noise may say so too.
            cells.take_if_numeric(column)

    @property
    def keeps_a_result(self) -> bool:
        """Whether some output is listed in `keep`, which says that a last row is no total."""
        kept = self._trained.reading.kept
        return any(name in kept or i in self.kept for name, i in self._outputs.items())

    def results(self) -> Floats:
        """Return the outputs of every row, n x p, with NaN for what was not measured."""
        y = np.full((len(self.table), len(self._trained.outputs)), np.nan)
        for j, name in enumerate(self._trained.outputs):
            if name in self._outputs:
                y[:, j] = self.encoded(self._outputs[name], Input(name=name))
        return y

    def trials(self) -> Floats | None:
        """Return each row's id in the column of trials, in which 999 is no missing-value code."""
        if self._trials is None:
            return None
        choices = Choices(decimal=self.choices.decimal)
        ids = ColumnParser(self.table, self._trials, choices, role_is_fixed=True).read(quiet=True)
        if not ids.count():
            return np.full(len(ids), np.nan)
        if ids.dtype != np.float64:
            raise InvalidInput(f"{self.table.label(self._trials)}: expected the ids of trials")
        return np.asarray(ids, np.float64)

    def find_noises(self) -> dict[str, Noise]:
        """Find each output's noise column: the one from training, or one named like a spread."""
        noises = {name: one for name in self._outputs if (one := self._remembered_noise(name))}
        if len(noises) == len(self._outputs):
            return noises
        spreads = Spreads(self._view, self._unused, list(self._outputs.values()), self.inputs)
        for name, column in self._outputs.items():
            found = spreads.noise_of(column, only_target=len(self._outputs) == 1)
            if name not in noises and found:
                noises[name] = found
                self.table.warn(noise_warning(self._view, column, found))
            elif name not in noises and (trained_noise := self._trained.reading.noise.get(name)):
                lacks = f"the file has no column {brief(trained_noise.column)}"
                self.table.warn(f"{lacks}, so {brief(name)} takes the model's own noise")
        for i, (reason, action) in spreads.unexplained(self._outputs.values()).items():
            if action == "refuse" and len(noises) < len(self._outputs):
                raise InvalidInput(f"{self.table.label(i)} {reason}; name it there, or remove it")
        self._unused = [i for i in self._unused if i not in spreads.columns]
        return noises

    def variances(self, noises: dict[str, Noise], y: Floats) -> Floats | None:
        """Return the noise variances, shaped like `y`, with NaN where the table gives none."""
        if not noises:
            return None
        view = replace(self._view, read=self._noise_column)
        variances = np.full(y.shape, np.nan)
        for j, name in enumerate(self._trained.outputs):
            if noise := noises.get(name):
                variances[:, j] = noise.variances(view)
                if not noise.is_variance:
                    unit = self._trained.reading.units.get(name) or split_unit(name)[1]
                    own = split_unit(self.table.names[noise.column])[1]
                    require_unit(self.table.label(noise.column), own, unit)
        return variances

    def require_every_output_explained(self, noises: dict[str, Noise]) -> None:
        """Raise if an output is absent while an unknown numeric column could be it, misspelt."""
        absent = [name for name in self._trained.outputs if name not in self._outputs]
        if not absent:
            return
        known = {i for noise in noises.values() for i in (noise.column, noise.replicates)}
        known |= bookkeeping.records_by_name(self._view).keys()
        if others := [
            i for i in self._unused if i not in known and _could_be_result(self._view, i)
        ]:
            raise InvalidInput(
                f"lacks the outputs {brief(absent)}, but has the unknown columns "
                f"{brief([self.table.names[i] for i in others])}; correct the names, or add an "
                "empty column for each output that was not measured"
            )
        self.table.warn(
            f"the file has no column {', '.join(map(brief, absent))}, so that was not measured"
        )

    def unfinished(self) -> NDArray[np.bool_]:
        """Mark the rows whose run failed or stopped early, according to a column of states."""
        states = ((i, bookkeeping.unfinished_rows(self._view, i)) for i in self._unused)
        marked = {
            i: rows & ~self.failed for i, rows in states if rows is not None and i not in self.kept
        }
        return unfinished_runs(self.table, marked)

    def _remembered_noise(self, output: str) -> Noise | None:
        """Find the noise column that `output` had in training, if this table has it too."""
        if (trained_noise := self._trained.reading.noise.get(output)) is None:
            return None
        wanted = [
            name for name in (trained_noise.column, trained_noise.replicates) if name is not None
        ]
        found = match_all(wanted, [self.table.names[i] for i in self._unused])
        if trained_noise.column not in found:
            return None
        if len(found) < len(wanted):
            raise InvalidInput(
                f"lacks the column {brief(trained_noise.replicates)}, which counts the replicates"
            )
        count = (
            None
            if trained_noise.replicates is None
            else self._unused[found[trained_noise.replicates]]
        )
        return Noise(self._unused[found[trained_noise.column]], trained_noise.is_variance, count)

    def _noise_column(self, column: int) -> Column:
        values = self.encoded(column, Input(name=self.table.names[column]))
        if (negative := values < 0).any():
            place = f"{self.table.places(negative)}, {self.table.label(column)}"
            raise InvalidInput(f"{place}: a noise cannot be negative, got {values[negative][0]:g}")
        return Column(values)


def _could_be_result(view: TableView, position: int) -> bool:
    """Return whether a column holds numbers that are no identifiers, or cannot be parsed."""
    if (column := view.column(position)) is None:
        return True
    if not column.is_numeric or not len(column.known):
        return False
    finding = identifier_finding(view.heading(position), column)
    return not (finding and finding.action in ("leave out", "doubt"))
