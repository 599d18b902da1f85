"""Decides how each output group takes in its pending observations, from one model to the next."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from distill.backends.threads import threads_for
from distill.gp.rows import Rows
from distill.online.growing import Growing
from distill.online.sliding import Sliding, Window
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.runtime.graph_cache import GraphCache

# None stands for conditioning afresh.
Stream: TypeAlias = Growing | Sliding | None

# Up to this many distinct rows, conditioning afresh takes milliseconds and compiles nothing. It
# also gives the same digits however the rows came, so a small loop's suggestions are repeatable.
_FEW_ROWS = 32


def advance(
    model: Distillation,
    pending: Observations,
    graphs: GraphCache,
    earlier: Sequence[Stream] | None,
) -> tuple[Stream, ...]:
    """Return each group's stream at these Gaussian sites, taking over what `earlier` ones know."""
    size, nothing = model.options.window, (None,) * len(model.groups)
    if size is None and len(pending) <= _FEW_ROWS:
        return nothing
    streams: list[Stream] = []
    with threads_for(len(pending)), np.errstate(over="ignore", invalid="ignore"):
        for i, (group, before) in enumerate(zip(model.groups, earlier or nothing, strict=True)):
            rows = group.sites(pending)
            if size is None and _is_better_merged(rows):
                streams.append(None)
                continue
            student = group.student.standardised
            if size is None:
                assert not isinstance(before, Sliding)
                streams.append(Growing.of(rows, graphs.tabulator(student), before))
                continue
            assert not isinstance(before, Growing)
            own = pending.positions(group.columns)
            window = Window(
                rows=rows,
                times=pending.numbered()[own].astype(np.float64),
                surprising=pending.surprising[own] > 0,
                now=float(pending.next_number),
                size=size,
                phase=i,
            )
            priors = group.discrepancy_priors
            streams.append(Sliding.of(window, priors, graphs.tabulator(student, *priors), before))
    return tuple(streams)


def _is_better_merged(rows: Rows) -> bool:
    """Return whether few rows are distinct, or exact ones repeat and so make a singular matrix."""
    if len(np.unique(rows.x[:, 0])) == len(rows.y):
        return len(rows.y) <= _FEW_ROWS
    exact = rows.x[rows.noise == 0]
    return len(np.unique(rows.x, axis=0)) <= _FEW_ROWS or len(np.unique(exact, axis=0)) < len(exact)
