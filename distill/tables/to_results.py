"""From a table file to the measurements that a model observes, read as its training table was."""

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
from distill.data.sheet import Column, Sheet
from distill.data.spreads import Noise, Spreads
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief, counted
from distill.tables.to_points import LaterTable, Trained
from distill.tables.totals import ends_in_total
from distill.tables.typed import TypedTable, unfinished_runs


class Measurements(NamedTuple):
    """The N rows of a table that have every input and some result."""

    x: Floats  # N x d, encoded
    y: Floats  # N x p, with NaN for what was not measured
    noise_variance: Floats | None  # N x p, with NaN for the model's own noise
    warnings: tuple[str, ...]


def parse_measurements(
    content: bytes,
    filename: str,
    trained: Trained,
    *,
    noise_columns: Sequence[str] | None,
    is_variance: bool = False,
    **options: Any,
) -> Measurements:
    """The model's inputs and outputs are found by name.

    Args:
        noise_columns: one for all outputs, or one for each. With an empty list the table gives no
            noise, and with None its columns are found as in training.
        is_variance: whether the `noise_columns` hold variances, and not standard deviations.
    """
    with prefix_errors(filename):
        reader = _ResultTable(content, trained, options)
        table, x, y = reader.table, reader.points(reader.inputs), reader.results()
        noises = reader.found_noises() if noise_columns is None else {}
        if noise_columns:
            columns = [table.find(name, "noise") for name in noise_columns]
            every = columns * len(trained.outputs) if len(columns) == 1 else columns
            noises = {n: Noise(i, is_variance) for n, i in zip(trained.outputs, every, strict=True)}
        reader.require_every_output_explained(noises)
        noise = reader.variances(noises, y)
        complete = np.asarray(~np.isnan(x).any(axis=1) & ~np.isnan(y).all(axis=1))
        wanted = complete & ~reader.unfinished()
        numeric = [*x.T[list(trained.inputs.numeric)], *y.T[~np.isnan(y).all(axis=0)]]
        if not reader.keeps_a_result and ends_in_total(table, numeric):
            wanted[-1] = False
        reader.require_rows(x, wanted)
    if not complete.all():
        count = f"{(~complete).sum():,} of {counted(len(table), 'row')} with missing values"
        table.warn(f"left out {count}: {table.places(~complete)}")
    noise = None if noise is None else noise[wanted]
    return Measurements(x[wanted], y[wanted], noise, tuple(dict.fromkeys(table.warnings)))


class _ResultTable(LaterTable):
    """Finds the outputs and their noise among the columns that are not inputs."""

    def __init__(self, content: bytes, trained: Trained, options: dict[str, Any]) -> None:
        super().__init__(content, trained, options)
        table, self.inputs = self.table, self.input_columns()
        self._sheet = TypedTable(table, self.choices, []).sheet
        # A model's own output may be called "mean", so only its exact name outranks a prediction.
        ours = [
            i for i in bookkeeping.predictions(table.names) if table.names[i] not in trained.outputs
        ]
        free = [i for i in range(len(table.names)) if i not in {*self.inputs, *ours}]
        found = match_all(trained.outputs, [table.names[i] for i in free])
        if not found:
            raise InvalidInput(
                f"lacks the outputs {brief(trained.outputs)}; it has {brief(table.names)}"
            )
        self._outputs = {name: free[i] for name, i in found.items()}
        ignored, taken = set(trained.reading.ignored), set(self._outputs.values())
        self._spare = [i for i in free if i not in taken and table.names[i] not in ignored]

    @property
    def keeps_a_result(self) -> bool:
        kept = self._trained.reading.kept
        return any(name in kept or i in self.kept for name, i in self._outputs.items())

    def results(self) -> Floats:
        y = np.full((len(self.table), len(self._trained.outputs)), np.nan)
        for j, name in enumerate(self._trained.outputs):
            if name in self._outputs:
                y[:, j] = self.encoded(self._outputs[name], Input(name=name))
        return y

    def found_noises(self) -> dict[str, Noise]:
        """Each output's noise column: the one that training had, or else one named like it."""
        noises = {name: one for name in self._outputs if (one := self._remembered_noise(name))}
        if len(noises) == len(self._outputs):
            return noises
        spreads = Spreads(self._sheet, self._spare, list(self._outputs.values()), self.inputs)
        for name, column in self._outputs.items():
            found = spreads.noise_of(column, only_target=len(self._outputs) == 1)
            if name not in noises and found:
                noises[name] = found
                self.table.warn(noise_warning(self._sheet, column, found))
            elif name not in noises and (usual := self._trained.reading.noise.get(name)):
                lacks = f"the file has no column {brief(usual.column)}"
                self.table.warn(f"{lacks}, so {brief(name)} takes the model's own noise")
        for i, (reason, action) in spreads.unexplained(self._outputs.values()).items():
            if action == "refuse" and len(noises) < len(self._outputs):
                raise InvalidInput(f"{self.table.label(i)} {reason}; name it there, or remove it")
        self._spare = [i for i in self._spare if i not in spreads.columns]
        return noises

    def variances(self, noises: dict[str, Noise], y: Floats) -> Floats | None:
        if not noises:
            return None
        sheet, variances = replace(self._sheet, read=self._noise_column), np.full(y.shape, np.nan)
        for j, name in enumerate(self._trained.outputs):
            if noise := noises.get(name):
                variances[:, j] = noise.variances(sheet)
                if not noise.is_variance:
                    unit = self._trained.reading.units.get(name) or split_unit(name)[1]
                    own = split_unit(self.table.names[noise.column])[1]
                    require_unit(self.table.label(noise.column), own, unit)
        return variances

    def require_every_output_explained(self, noises: dict[str, Noise]) -> None:
        """Refuse a table that lacks an output while it has numbers that could be that output."""
        absent = [name for name in self._trained.outputs if name not in self._outputs]
        if not absent:
            return
        known = {i for noise in noises.values() for i in (noise.column, noise.replicates)}
        known |= bookkeeping.records_by_name(self._sheet).keys()
        if others := [
            i for i in self._spare if i not in known and _could_be_result(self._sheet, i)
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
        states = ((i, bookkeeping.unfinished_rows(self._sheet, i)) for i in self._spare)
        marked = {i: rows for i, rows in states if rows is not None and i not in self.kept}
        return unfinished_runs(self.table, marked)

    def _remembered_noise(self, output: str) -> Noise | None:
        if (usual := self._trained.reading.noise.get(output)) is None:
            return None
        wanted = [name for name in (usual.column, usual.replicates) if name is not None]
        found = match_all(wanted, [self.table.names[i] for i in self._spare])
        if usual.column not in found:
            return None
        if len(found) < len(wanted):
            raise InvalidInput(
                f"lacks the column {brief(usual.replicates)}, which counts the replicates"
            )
        count = None if usual.replicates is None else self._spare[found[usual.replicates]]
        return Noise(self._spare[found[usual.column]], usual.is_variance, count)

    def _noise_column(self, column: int) -> Column:
        values = self.encoded(column, Input(name=self.table.names[column]))
        if (negative := values < 0).any():
            place = f"{self.table.places(negative)}, {self.table.label(column)}"
            raise InvalidInput(f"{place}: a noise cannot be negative, got {values[negative][0]:g}")
        return Column(values)


def _could_be_result(sheet: Sheet, position: int) -> bool:
    if (column := sheet.column(position)) is None:
        return True
    found = column.is_numeric and identifier_finding(sheet.heading(position), column)
    is_empty = not len(column.known)
    return (
        column.is_numeric
        and not is_empty
        and not (found and found.action in ("leave out", "doubt"))
    )
