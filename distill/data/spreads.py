"""Recognises columns of standard errors and deviations, and whose noise each of them is."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.data.bookkeeping import is_result_name
from distill.data.headings import phrase, same_unit, split_unit, tokens, words
from distill.data.reading import NoiseColumn
from distill.data.sheet import Finding, Sheet
from distill.records import brief

Kind = Literal["error", "deviation", "variance", "relative"]

# In the order of preference, where a result has several.
_KINDS: dict[Kind, set[str]] = {
    "error": {"sem", "se", "stderr", "uncertainty", "unc", "err", "error"},
    "deviation": {"sd", "std", "stdev", "stddev", "sigma"},
    "variance": {"var", "variance"},
    "relative": {"cv", "rsd", "ci"},
}
# These also name ordinary quantities: a test error, a stress, a variable.
_AMBIGUOUS = {"err", "error", "sigma", "var", "variance", "cv", "ci"}
_RESPELLINGS = (
    (r"\b(standard|std) err(or)?\b|\bs e( m)?\b", "sem"),
    (r"\b(standard|std|st) dev(iation)?\b|\bs d\b", "sd"),
    (r"\b([xyz])(err|std|var)\b", r"\1 \2"),
    (r"\bci \d\d\b|\b\d\d ci\b", "ci"),
)
_FILLERS = {"mean", "avg", "average", "of", "the", "noise", "measurement", "measured", "meas"}
_MEASUREMENTS = re.compile(r"y|value|yield|signal|estimate|(.* )?(mean|avg|average)( .*)?")
_COUNTS = re.compile(r"n|count|((n|num|number of) )?(reps|replicates|repeats)|n (obs|runs)")
_LIKE_A_SPREAD = (
    "is named like a standard error or deviation, which belongs in `noise_std` or, squared, in "
    "`noise_variance`"
)


class SpreadName(NamedTuple):
    """What a heading such as "sag_sd" says. `stem` names the quantity, and may be empty."""

    kind: Kind
    stem: str
    word: str
    sure: bool


class Noise(NamedTuple):
    """The positions of an output's noise column, and of any that counts its replicates."""

    column: int
    is_variance: bool = False
    replicates: int | None = None

    def named(self, sheet: Sheet) -> NoiseColumn:
        count = None if self.replicates is None else sheet.names[self.replicates]
        fields = {"column": sheet.names[self.column], "is_variance": self.is_variance}
        return NoiseColumn.parse(fields | {"replicates": count}, "noise")

    def variances(self, sheet: Sheet) -> Floats:
        """The noise variance of each row: s² / n, for the mean of n replicates of deviation s."""
        spread = sheet.read(self.column).values
        variance = spread if self.is_variance else spread**2
        if self.replicates is None:
            return variance
        return variance / np.fmax(sheet.read(self.replicates).values, 1)


def spread_name(heading: str) -> SpreadName | None:
    bare = re.sub(r"±|\+/-", " uncertainty ", split_unit(heading)[0])
    text = " ".join(tokens(re.sub(r"\bSe\b", "selenium", bare)))
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    said = [token for token in text.split() if token not in _FILLERS]
    for at in (-1, 0) if said and not heading.startswith("params_") else ():
        for kind, spellings in _KINDS.items():
            if (word := said[at]) in spellings:
                stem = "".join(said[:-1] if at else said[1:])
                is_noise = "noise" in text.split() and not stem
                sure = is_noise or word not in _AMBIGUOUS or (word == "err" and bool(stem))
                return SpreadName(kind, stem, "noise" if is_noise else word, sure)
    return None


def stem_of(heading: str) -> str:
    """The quantity that a heading names, in the form of `SpreadName.stem`."""
    return "".join(token for token in tokens(split_unit(heading)[0]) if token not in _FILLERS)


def training_variances(sheet: Sheet, noise: Noise, warnings: list[str]) -> Floats:
    """The variances from a column that nobody named, and so one whose gaps must cost no rows."""
    variances = noise.variances(sheet)
    if (gaps := np.isnan(variances)).any():
        label = f"column {brief(sheet.names[noise.column])}"
        warnings.append(f"{label}: a result without a value there takes the column's largest noise")
    return np.where(gaps, np.nanmax(variances), variances)


@dataclass
class Spreads:
    """The spread columns among the `free` ones of a sheet, beside the `results` that are known."""

    sheet: Sheet
    free: Sequence[int]
    results: Collection[int]
    inputs: Collection[int] = ()

    def __post_init__(self) -> None:
        names = ((i, spread_name(self.sheet.heading(i))) for i in self.free)
        self._named = {i: name for i, name in names if name and self._can_be_spread(i)}
        counts = [i for i in self.free if self._named and self._is_count(i)]
        others = {*self.free, *self.results, *self.inputs} - {*self._named, *counts}
        self._others = sorted(others)
        self._stems = {stem_of(self.sheet.heading(i)): i for i in self._others if self._named}
        self.findings: dict[int, Finding] = {}
        self.measured: dict[int, int | None] = {}  # For each spread column, the column it is of.
        # With only one other column, a table has no result but the spread itself.
        for i, name in self._named.items() if len(others) + len(counts) > 1 else ():
            self._pair(i, name)
        self._replicates = self._count_column(counts) if self.measured else None

    @property
    def columns(self) -> set[int]:
        """The spread columns and the count of replicates, none of which is an input or a result."""
        return {*self.measured, *([] if self._replicates is None else [self._replicates])}

    def noise_of(self, target: int, *, only_target: bool) -> Noise | None:
        """The column that gives the noise of `target`, if one does."""
        own = [i for i, measured in self.measured.items() if measured == target]
        if not own and only_target:
            own = [i for i in self.measured if self._serves_any_result(i, target)]
        self.measured |= dict.fromkeys(own, target)
        usable = [i for i in own if self._is_usable(i, target)]
        if not usable:
            return None
        best = min(usable, key=lambda i: list(_KINDS).index(self._named[i].kind))
        name = self._named[best]
        per_replicate = name.kind != "error" and name.word != "noise"
        return Noise(best, name.kind == "variance", self._replicates if per_replicate else None)

    def unexplained(self, targets: Collection[int]) -> dict[int, Finding]:
        """The columns that could be a spread or an input, once `noise_of` has seen each target."""
        explained = any(measured in targets for measured in self.measured.values())
        bare = (i for i, of in self.measured.items() if of not in targets and not explained)
        unpaired = {i: Finding(_LIKE_A_SPREAD, "refuse") for i in bare if not self._named[i].stem}
        return self.findings | unpaired

    def _pair(self, i: int, name: SpreadName) -> None:
        before = max((j for j in self._others if j < i), default=None)
        heading = "" if before is None else self.sheet.heading(before)
        is_last = before in self.results or (not self.results and i > self._others[-1])
        if name.stem:
            abbreviated = name.sure and stem_of(heading).startswith(name.stem)
            of = self._stems.get(name.stem, before if abbreviated else None)
            beside = of in self.results or of == before
            if of is not None and (name.sure or (beside and self._is_small(i, of))):
                self.measured[i] = of
            elif name.sure:
                self.findings[i] = Finding(_LIKE_A_SPREAD, "refuse" if is_last else "doubt")
        elif not (is_last or words(self.sheet.heading(i))):
            return  # A bare "±" belongs to the column before it, which here is no result.
        elif name.sure:
            self.measured[i] = before
        else:
            self._pair_ambiguous(i, name, before)

    def _pair_ambiguous(self, i: int, name: SpreadName, before: int | None) -> None:
        """A bare "error" or "sigma" is a spread only beside a column that is plainly measured."""
        # A data frame's result comes apart from its other columns, and so never stands before.
        of = min(self.results) if name.word == "err" and len(self.results) == 1 else before
        if of is not None and self._is_measurement(of, i) and self._is_small(i, of):
            self.measured[i] = of
        elif name.word == "err" or (name.word == "error" and before in self.results):
            self.findings[i] = Finding(_LIKE_A_SPREAD, "refuse")

    def _count_column(self, counts: list[int]) -> int | None:
        """The count of replicates. An "n" that varies and stands among the inputs may be one."""
        for i in counts if len(self._others) > 1 else ():
            plain = phrase(self.sheet.heading(i)) in ("n", "count") and np.ptp(self._numbers(i))
            if not plain or i > min(*self.measured, self._others[-1]):
                return i
            if i > self._others[-2]:  # It stands between the inputs and the result.
                self.findings[i] = Finding("may count the replicates", "refuse")
        return None

    def _serves_any_result(self, i: int, target: int) -> bool:
        name = self._named[i]
        plain = name.word in ("sem", "se", "stderr", "noise") or self._is_measurement(target, i)
        return not name.stem and plain

    def _is_usable(self, i: int, target: int) -> bool:
        """Whether the spread is in the target's own unit, unlike a relative one or an interval."""
        own, wanted = (split_unit(self.sheet.heading(j))[1] for j in (i, target))
        kind = self._named[i].kind
        in_percent = "%" in self.sheet.heading(i) and "%" not in self.sheet.heading(target)
        differs = kind != "variance" and own and wanted and not same_unit(own, wanted)
        return kind != "relative" and not (in_percent or differs) and bool(len(self._numbers(i)))

    def _is_measurement(self, measured: int, spread: int) -> bool:
        heading = self.sheet.heading(measured)
        own, unit = split_unit(self.sheet.heading(spread))[1], split_unit(heading)[1]
        named = is_result_name(heading) or _MEASUREMENTS.fullmatch(phrase(heading))
        return bool(named or (own and own == unit))

    def _is_small(self, spread: int, measured: int) -> bool:
        """Whether the spread is below the size of the values, as a measurement's error is."""
        errors, values = self._numbers(spread), self._numbers(measured)
        if (
            not len(errors)
            or not len(values)
            or self._named[spread].kind in ("relative", "variance")
        ):
            return True
        return bool(np.median(errors) < np.abs(values).max() / 2)

    def _can_be_spread(self, i: int) -> bool:
        column = self.sheet.column(i)
        if column is None or not column.is_numeric:
            return False
        known = column.known
        numbers_runs = len(known) > 2 and np.array_equal(np.sort(known), np.arange(len(known)) + 1)
        return bool((known >= 0).all()) and not numbers_runs

    def _is_count(self, i: int) -> bool:
        heading = self.sheet.heading(i)
        if not _COUNTS.fullmatch(phrase(heading)) or heading != split_unit(heading)[0]:
            return False
        values = self._numbers(i)
        return bool(len(values) and (values % 1 == 0).all() and values.min() >= 0)

    def _numbers(self, i: int) -> Floats:
        column = self.sheet.column(i)
        return column.known if column and column.is_numeric else np.empty(0)
