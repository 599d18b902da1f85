"""Recognises spread columns, and finds the result whose observation noise each of them gives.

A spread is a standard error, a standard deviation, a variance, or a relative measure such as a
coefficient of variation.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.data.bookkeeping import is_result_name
from distill.data.headings import phrase, same_unit, split_unit, tokens, words
from distill.data.reading import NoiseColumn
from distill.data.table_view import Finding, TableView
from distill.records import brief

Kind = Literal["error", "deviation", "variance", "relative"]

# These are the words for each kind of spread. If a result has several kinds, the first is used.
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
# These words are ignored when a spread's name is compared with a result's.
_FILLERS = {"mean", "avg", "average", "of", "the", "noise", "measurement", "measured", "meas"}
_MEASUREMENTS = re.compile(r"y|value|yield|signal|estimate|(.* )?(mean|avg|average)( .*)?")
_COUNTS = re.compile(r"n|count|((n|num|number of) )?(reps|replicates|repeats)|n (obs|runs)")
LIKE_A_SPREAD = (
    "is named like a standard error or deviation, which belongs in `noise_std` or, squared, in "
    "`noise_variance`"
)


class SpreadName(NamedTuple):
    """The parts of a heading such as "sag_sd".

    Attributes:
        kind: the kind of spread.
        stem: the quantity whose spread it is, here "sag". It is empty for a bare "sd".
        word: the word that names the spread, here "sd".
        sure: whether the heading can mean nothing else. "sigma", for one, may be a stress.
    """

    kind: Kind
    stem: str
    word: str
    sure: bool


class Noise(NamedTuple):
    """The positions of an output's noise column, and of any column that counts its replicates."""

    column: int
    is_variance: bool = False
    replicates: int | None = None

    def named(self, view: TableView) -> NoiseColumn:
        """Return these columns by their names, which is how a model remembers them."""
        count = None if self.replicates is None else view.names[self.replicates]
        fields = {"column": view.names[self.column], "is_variance": self.is_variance}
        return NoiseColumn.parse(fields | {"replicates": count}, "noise")

    def variances(self, view: TableView) -> Floats:
        """Return each row's noise variance: s² / n for a mean of n replicates with deviation s."""
        spread = view.read(self.column).values
        variance = spread if self.is_variance else spread**2
        if self.replicates is None:
            return variance
        return variance / np.fmax(view.read(self.replicates).values, 1)


def parse_spread_name(heading: str) -> SpreadName | None:
    """Parse a heading as the name of a spread, or return None if it is not one."""
    bare = re.sub(r"±|\+/-", " uncertainty ", split_unit(heading)[0])
    # "Se" is the element, whereas "se" and "SE" are standard errors.
    text = " ".join(tokens(re.sub(r"\bSe\b", "selenium", bare)))
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    name_words = [token for token in text.split() if token not in _FILLERS]
    if not name_words or heading.startswith("params_"):  # Optuna's parameters are always inputs.
        return None
    for at in (-1, 0):  # The word for the spread is the last or the first.
        for kind, spellings in _KINDS.items():
            if (word := name_words[at]) in spellings:
                stem = "".join(name_words[:-1] if at else name_words[1:])
                is_noise = "noise" in text.split() and not stem
                sure = is_noise or word not in _AMBIGUOUS or (word == "err" and bool(stem))
                return SpreadName(
                    kind=kind, stem=stem, word="noise" if is_noise else word, sure=sure
                )
    return None


def stem_of(heading: str) -> str:
    """Return the quantity that a heading names, in the form of `SpreadName.stem`."""
    return "".join(token for token in tokens(split_unit(heading)[0]) if token not in _FILLERS)


def training_variances(view: TableView, noise: Noise, warnings: list[str]) -> Floats:
    """Return the noise variances from a column that was found, and not named by the user.

    The user did not ask for this column, so a gap in it must not cost a row. Such a row takes the
    column's largest variance, and a warning is added to `warnings`.
    """
    variances = noise.variances(view)
    if (gaps := np.isnan(variances)).any():
        label = f"column {brief(view.names[noise.column])}"
        warnings.append(f"{label}: a result without a value there takes the column's largest noise")
    return np.where(gaps, np.nanmax(variances), variances)


@dataclass
class Spreads:
    """Finds the spread columns of a table, and pairs each with the column that it describes.

    Attributes:
        free: the positions of the columns that have no role yet, among which spreads are sought.
        results: the positions of the columns that are known to be results.
        inputs: the positions of the columns that are known to be inputs.
        measured: for each spread column, the position of the column that it describes.
        findings: the columns that are named like a spread or a count, but could not be paired.
    """

    view: TableView
    free: Sequence[int]
    results: Collection[int]
    inputs: Collection[int] = ()

    def __post_init__(self) -> None:
        names = ((i, parse_spread_name(self.view.heading(i))) for i in self.free)
        self._names = {i: name for i, name in names if name and self._can_be_spread(i)}
        counts = [i for i in self.free if self._names and self._is_count(i)]
        others = {*self.free, *self.results, *self.inputs} - {*self._names, *counts}
        self._others = sorted(others)
        self._stems = {stem_of(self.view.heading(i)): i for i in self._others if self._names}
        self.findings: dict[int, Finding] = {}
        self.measured: dict[int, int | None] = {}
        # If there is only one other column, that is the input, and the spread itself is the result.
        if len(others) + len(counts) > 1:
            for i, name in self._names.items():
                self._pair(i, name)
        self._replicates = self._count_column(counts) if self.measured else None

    @property
    def columns(self) -> set[int]:
        """The spread columns and the count of replicates, none of which is an input or a result."""
        columns = set(self.measured)
        if self._replicates is not None:
            columns.add(self._replicates)
        return columns

    def noise_of(self, target: int, *, only_target: bool) -> Noise | None:
        """Return the column that gives the noise of `target`, if there is one.

        The `only_target` of a table may also take a bare spread, such as "sem", from anywhere.
        """
        own = [i for i, measured in self.measured.items() if measured == target]
        if not own and only_target:
            own = [i for i in self.measured if self._serves_any_result(i, target)]
        self.measured |= dict.fromkeys(own, target)
        usable = [i for i in own if self._is_usable(i, target)]
        if not usable:
            return None
        best = min(usable, key=lambda i: list(_KINDS).index(self._names[i].kind))
        name = self._names[best]
        per_replicate = name.kind != "error" and name.word != "noise"
        replicates = self._replicates if per_replicate else None
        return Noise(best, is_variance=name.kind == "variance", replicates=replicates)

    def unexplained(self, targets: Collection[int]) -> dict[int, Finding]:
        """Return the columns that could be either a spread or an input.

        Call this after `noise_of` has been called for each target.
        """
        explained = any(measured in targets for measured in self.measured.values())
        bare = (
            i
            for i, described in self.measured.items()
            if described not in targets and not explained
        )
        unpaired = {i: Finding(LIKE_A_SPREAD, "refuse") for i in bare if not self._names[i].stem}
        return self.findings | unpaired

    def _pair(self, i: int, name: SpreadName) -> None:
        """Pair the spread at position `i` with the column that it names, or that it follows."""
        before = max((j for j in self._others if j < i), default=None)
        heading = "" if before is None else self.view.heading(before)
        is_last = before in self.results or (not self.results and i > self._others[-1])
        if name.stem:
            abbreviated = name.sure and stem_of(heading).startswith(name.stem)
            described = self._stems.get(name.stem, before if abbreviated else None)
            beside = described in self.results or described == before
            if described is not None and (name.sure or (beside and self._is_small(i, described))):
                self.measured[i] = described
            elif name.sure:
                self.findings[i] = Finding(LIKE_A_SPREAD, "refuse" if is_last else "doubt")
        elif not (is_last or words(self.view.heading(i))):
            return  # A bare "±" belongs to the column before it, which here is no result.
        elif name.sure:
            self.measured[i] = before
        else:
            self._pair_ambiguous(i, name, before)

    def _pair_ambiguous(self, i: int, name: SpreadName, before: int | None) -> None:
        """Pair a bare "error" or "sigma", but only with a column that is plainly a measurement."""
        # A data frame's y is given apart from x, so it is never the column before its "err".
        described = min(self.results) if name.word == "err" and len(self.results) == 1 else before
        if (
            described is not None
            and self._is_measurement(described, i)
            and self._is_small(i, described)
        ):
            self.measured[i] = described
        elif name.word == "err" or (name.word == "error" and before in self.results):
            self.findings[i] = Finding(LIKE_A_SPREAD, "refuse")

    def _count_column(self, counts: list[int]) -> int | None:
        """Return the column that counts the replicates, if there is one.

        A plain "n" that varies and stands among the inputs is more likely an input itself.
        """
        if len(self._others) < 2:
            return None
        for i in counts:
            plain = phrase(self.view.heading(i)) in ("n", "count") and np.ptp(self._numbers(i))
            if not plain or i > min(*self.measured, self._others[-1]):
                return i
            if i > self._others[-2]:  # It stands between the inputs and the result.
                self.findings[i] = Finding("may count the replicates", "refuse")
        return None

    def _serves_any_result(self, i: int, target: int) -> bool:
        """Return whether a bare spread is plainly the noise of `target`, wherever it stands."""
        name = self._names[i]
        plain = name.word in ("sem", "se", "stderr", "noise") or self._is_measurement(target, i)
        return not name.stem and plain

    def _is_usable(self, i: int, target: int) -> bool:
        """Return whether a spread has values in the target's own unit, and is not relative."""
        own, wanted = (split_unit(self.view.heading(j))[1] for j in (i, target))
        kind = self._names[i].kind
        in_percent = "%" in self.view.heading(i) and "%" not in self.view.heading(target)
        differs = kind != "variance" and own and wanted and not same_unit(own, wanted)
        return kind != "relative" and not (in_percent or differs) and bool(len(self._numbers(i)))

    def _is_measurement(self, measured: int, spread: int) -> bool:
        """Return whether `measured` is named like a result, or has the same unit as `spread`."""
        heading = self.view.heading(measured)
        own = split_unit(self.view.heading(spread))[1]
        unit = split_unit(heading)[1]
        named = is_result_name(heading) or _MEASUREMENTS.fullmatch(phrase(heading))
        return bool(named or (own and own == unit))

    def _is_small(self, spread: int, measured: int) -> bool:
        """Return whether the spread is small beside the values, as a measurement's error is."""
        errors, values = self._numbers(spread), self._numbers(measured)
        in_other_unit = self._names[spread].kind in ("relative", "variance")
        if in_other_unit or not len(errors) or not len(values):
            return True
        return bool(np.median(errors) < np.abs(values).max() / 2)

    def _can_be_spread(self, i: int) -> bool:
        """Return whether a column holds numbers from 0 up that are not just 1, 2, ..., n.

        The second condition is for design software, which calls the standard order of runs "Std".
        """
        column = self.view.column(i)
        if column is None or not column.is_numeric:
            return False
        known = column.known
        numbers_runs = len(known) > 2 and np.array_equal(np.sort(known), np.arange(len(known)) + 1)
        return bool((known >= 0).all()) and not numbers_runs

    def _is_count(self, i: int) -> bool:
        """Return whether a column is named like a count of replicates, and holds counts."""
        heading = self.view.heading(i)
        if not _COUNTS.fullmatch(phrase(heading)) or heading != split_unit(heading)[0]:
            return False
        values = self._numbers(i)
        return bool(len(values) and (values % 1 == 0).all() and values.min() >= 0)

    def _numbers(self, i: int) -> Floats:
        column = self.view.column(i)
        return column.known if column and column.is_numeric else np.empty(0)
