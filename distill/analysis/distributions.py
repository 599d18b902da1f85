"""Checks the distributions that a user gives a model's inputs, and maps Sobol' points to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distill.analysis.uncertain_inputs import MOST_OUTSIDE
from distill.backends.ops import Floats
from distill.data.inputs import Input, Inputs
from distill.data.levels import indices_of
from distill.data.numbers import LARGEST
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.records import brief
from distill.report.sobol import uniform_in_bounds


def distributed(
    unit: Floats, distributions: Mapping[str, Any] | None, domain: Domain
) -> tuple[Floats, list[str]]:
    """Map `... x d` points of the unit cube to encoded points. Return any warnings too."""
    if not isinstance(distributions, Mapping | None):
        raise InvalidInput(
            f"distributions: expected {{input name: distribution}}, got {brief(distributions)}"
        )
    x, warnings = uniform_in_bounds(domain, unit), []
    for name, distribution in (distributions or {}).items():
        i, field = domain.inputs.position(name, "distributions"), f"distributions[{brief(name)}]"
        x[..., i] = values = _encoded(
            _quantiles(distribution, unit[..., i], field), domain.inputs.items[i], field
        )
        low, high = domain.low[i], domain.high[i]
        outside = np.mean(np.abs(values - values.clip(low, high)) > domain.tolerance[i])
        if outside > MOST_OUTSIDE:
            warnings.append(
                f"{field}: {outside:.0%} of it lies outside the bounds [{low:.10g}, {high:.10g}], "
                "where the model extrapolates"
            )
    return x, warnings


def _quantiles(distribution: Any, probabilities: Floats, field: str) -> Floats:
    # SciPy's newer distributions, such as `stats.Normal`, call the quantile function `icdf`.
    function: Any = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    try:
        with np.errstate(all="ignore"):
            np.asarray(function(0.5)).item()  # This fails for arrays of parameters.
            values = np.asarray(function(probabilities), np.float64)
    except (TypeError, ValueError):
        raise InvalidInput(
            f"{field}: expected a frozen scipy.stats distribution of one number, such as "
            f"norm(0, 1), got {brief(distribution)}"
        ) from None
    if not (np.abs(values) <= LARGEST).all():
        raise InvalidInput(f"{field}: its quantiles are not finite; check its parameters")
    return values


def _encoded(values: Floats, item: Input, field: str) -> Floats:
    if item.levels:
        return indices_of(values[..., None], Inputs((item,)), None, field)[..., 0]
    if item.log and not item.chose_log and (values <= 0).any():
        raise InvalidInput(
            f"{field}: the input is listed in `log`, so it must be above 0, but this distribution "
            f"reaches {values.min():.3g}; use one such as lognorm or truncnorm"
        )
    return values
