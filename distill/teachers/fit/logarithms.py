"""Chooses the columns that span decades, and whose logarithm the GP fits far better."""

from collections.abc import Sequence

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.run import Run
from distill.teachers.fit.screening import fit_rows, loss_with_outliers, rough_model
from distill.teachers.fit.search import rough_fit
from distill.teachers.measurements import Measurements
from distill.teachers.propagation import Search

_FEWEST_ROWS = 10
# Columns are tried on the first number of rows, and those that win again on the second. Among
# denser rows the noise decides, and it need not grow with the value as the function's errors do.
_ROWS = (128, 384)
# At most this many columns are tried, the widest first, since each takes a small fit of each of
# at most the second number of outputs.
_MOST_TRIED, _MOST_OUTPUTS = 8, 4
# A column spans decades if its largest value is the first of these times its least, and its outer
# deciles differ by the second factor. Evenly spread values have 9 there.
_DECADES, _BULK = 100.0, 20.0
_LEAST_VALUE = 1e-30  # A smaller value is too near to what stands for 0.
# A logarithm must gain this many nats for each row, and this many in all.
_FAR_BETTER, _CLEARLY = 0.25, 8.0


def spans_decades(column: Floats) -> float:
    """Return the ratio of the outer deciles if the column spans decades, and otherwise 0."""
    if len(column) < _FEWEST_ROWS:
        return 0.0
    least, low, high, most = np.quantile(column, [0, 0.1, 0.9, 1])
    is_wide = least > _LEAST_VALUE and most >= _DECADES * least and high >= _BULK * low
    return float(high / low) if is_wide else 0.0


def choose_logarithms(
    outputs: Sequence[Measurements],
    input_spans: dict[int, float],
    output_spans: dict[int, float],
    domain: Domain,
    mode: Search,
    run: Run,
) -> tuple[list[int], list[int]]:
    """Return those of the inputs and of the outputs with a span that are better as logarithms.

    Each is judged by a rough fit, with the earlier logarithms taken. An output's is compared in the
    user's units, through its Jacobian.
    """
    for rows in _ROWS:
        samples = [_sample(data, rows, run) for data in outputs]
        inputs, logged = _choose(samples, input_spans, output_spans, domain, mode, run)
        mode = "off"  # The second round can only veto, so a slip can no longer cause a logarithm.
        if not (inputs or logged) or max(map(len, samples)) < rows:
            break
        input_spans = {i: input_spans[i] for i in inputs}
        output_spans = {j: output_spans[j] for j in logged}
    return inputs, logged


def _choose(
    samples: Sequence[Measurements],
    input_spans: dict[int, float],
    output_spans: dict[int, float],
    domain: Domain,
    mode: Search,
    run: Run,
) -> tuple[list[int], list[int]]:
    judges = [
        j
        for j, data in enumerate(samples)
        if len(data) >= _FEWEST_ROWS and np.ptp(data.y + data.side)
    ]
    known: dict[tuple[int, bool, tuple[int, ...]], float] = {}

    def loss(j: int, is_log: bool, inputs: list[int]) -> float:
        if (key := (j, is_log, tuple(inputs))) not in known:
            known[key] = _loss(samples[j], is_log, inputs, domain, mode, run)
        return known[key]

    def margin(j: int) -> float:
        return max(_FAR_BETTER * len(samples[j]), _CLEARLY)

    def log_outputs(inputs: list[int], among: Sequence[int]) -> list[int]:
        tried = (j for j in among if j in output_spans)
        return [j for j in tried if loss(j, False, inputs) - loss(j, True, inputs) > margin(j)]

    inputs, few = list[int](), judges[:_MOST_OUTPUTS]
    for i in sorted(input_spans, key=input_spans.__getitem__, reverse=True)[:_MOST_TRIED]:
        before, after = (
            [loss(j, j in log_outputs(own, [j]), own) for j in few]
            for own in (inputs, [*inputs, i])
        )
        if few and sum(before) - sum(after) > max(map(margin, few)):
            inputs = [*inputs, i]
    return inputs, log_outputs(inputs, judges)


def _sample(data: Measurements, rows: int, run: Run) -> Measurements:
    """Return a few distinct rows, whatever order they came in."""
    first = np.unique(np.column_stack([data.x, data.y, data.side]), axis=0, return_index=True)[1]
    return data[first[run.rng("logarithms").permutation(len(first))[:rows]]]


def _loss(
    data: Measurements, is_log: bool, inputs: list[int], domain: Domain, mode: Search, run: Run
) -> float:
    """Return minus the log evidence, in the user's units, with these logarithms taken."""
    x = data.x.copy()
    x[:, inputs] = np.log(x[:, inputs])
    y, noise = data.y, data.noise
    if is_log:
        y, noise = np.log(y), np.log1p(noise / y / y)
    data = Measurements(x, y, data.side, noise, data.trusted)
    fit, sites = rough_model(data, domain, mode, run)
    # A Matern kernel undersells a very smooth function, and so would favour a rougher logarithm.
    if len(data) <= _ROWS[0]:
        smooth = rough_fit(fit_rows(data, sites), domain, run, "rbf")
        fit = min(fit, smooth, key=lambda one: one.loss)
    return loss_with_outliers(fit, data, sites) + float(y.sum() if is_log else 0.0)
