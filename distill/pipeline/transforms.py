"""Chooses which inputs and outputs of a dataset the GP sees as their logarithms."""

from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.log_normal import LogNormal
from distill.likelihoods.outputs import Likelihoods
from distill.options import Options
from distill.pipeline.edits import with_log_inputs
from distill.pipeline.observations import Observations
from distill.run import Run
from distill.teachers.fit.logarithms import choose_logarithms, spans_decades
from distill.teachers.fit.output import search_mode
from distill.teachers.measurements import Measurements

# These kernels say what the function is like in the user's own units, so no logarithm is taken.
_LITERAL_KERNELS = ("periodic", "seasonal", "linear", "polynomial")


def may_choose_logs(options: Options) -> bool:
    is_family = isinstance(options.kernel, str) and options.kernel not in _LITERAL_KERNELS
    return is_family and options.method == "fkl" and not options.shared_kernel


def with_chosen_logs(
    rows: Observations, domain: Domain, unstated_ends: Floats, likelihoods: Likelihoods, run: Run
) -> tuple[Domain, Likelihoods]:
    """Choose the logarithms afresh for these `rows`, which are in the user's units.

    What does not change is returned as it was. An unstated bound follows its input's new scale.
    """
    plain = replace(domain, inputs=domain.inputs.without_logs())
    is_free = [not one.is_censored for one in likelihoods]
    x = rows.x[~np.isnan(rows.y).all(axis=1)]
    input_spans = {
        i: span
        for i in plain.inputs.numeric
        if (plain.low[i] > 0 or unstated_ends[i, 0] > 0) and not plain.inputs.items[i].date
        if (span := spans_decades(x[:, i]))
    }
    columns = (y[~np.isnan(y)] for y in rows.y.T)
    output_spans = {j: s for j, y in enumerate(columns) if is_free[j] and (s := spans_decades(y))}
    inputs, outputs = list[int](), list[int]()
    if (input_spans or output_spans) and may_choose_logs(run.options):
        data = [
            Measurements.of(rows.rows(range(j, j + 1)), Gaussian() if is_free[j] else likelihood)
            for j, likelihood in enumerate(likelihoods)
        ]
        mode = search_mode(run.options)
        inputs, outputs = choose_logarithms(data, input_spans, output_spans, plain, mode, run)
    chosen = Likelihoods(
        one if (j in outputs) == is_log else Gaussian() if is_log else LogNormal(chosen=True)
        for j, (one, is_log) in enumerate(zip(likelihoods, likelihoods.log_flags, strict=True))
    )
    return with_log_inputs(domain, sorted(inputs), unstated_ends, chosen=True), chosen
