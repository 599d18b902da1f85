"""Reads `scipy.stats` distributions from JSON. Names come from a list, so nothing is evaluated."""

from typing import Any

from pydantic import StrictFloat, TypeAdapter, ValidationError

from distill.errors import InvalidInput
from distill.records import brief, explain, unknown

# Each distribution has these shape parameters, besides `loc` and `scale`. All have quantile
# functions in closed form or from special functions, so none needs a numerical search.
_SHAPES = {
    "beta": ("a", "b"),
    "expon": (),
    "gamma": ("a",),
    "genextreme": ("c",),
    "gumbel_l": (),
    "gumbel_r": (),
    "halfnorm": (),
    "laplace": (),
    "logistic": (),
    "lognorm": ("s",),
    "loguniform": ("a", "b"),
    "norm": (),
    "randint": ("low", "high"),
    "rayleigh": (),
    "t": ("df",),
    "trapezoid": ("c", "d"),
    "triang": ("c",),
    "truncnorm": ("a", "b"),
    "uniform": (),
    "weibull_min": ("c",),
}
_PARAMETERS = TypeAdapter(dict[str, StrictFloat])


def parse_distributions(given: Any) -> dict[str, Any] | None:
    """Turn `{input: {"type": name, parameter: number}}` into frozen distributions."""
    if given is None:
        return None
    if not isinstance(given, dict):
        raise InvalidInput(f"distributions: expected {{input: distribution}}, got {brief(given)}")
    return {name: _frozen(one, f"distributions[{brief(name)}]") for name, one in given.items()}


def _frozen(given: Any, field: str) -> Any:
    if not isinstance(given, dict) or not isinstance(name := given.get("type"), str):
        example = '{"type": "norm", "loc": 2, "scale": 0.5}'
        raise InvalidInput(f"{field}: expected an object such as {example}, got {brief(given)}")
    if name not in _SHAPES:
        raise InvalidInput(f"{field}: {unknown('type', name, list(_SHAPES))}")
    try:
        parameters = _PARAMETERS.validate_python({k: v for k, v in given.items() if k != "type"})
    except ValidationError as error:
        raise InvalidInput(explain(error.errors(), field)) from None
    known = (*_SHAPES[name], "loc") if name == "randint" else (*_SHAPES[name], "loc", "scale")
    if strange := [key for key in parameters if key not in known]:
        raise InvalidInput(f"{field}: {unknown('parameter', strange[0], known)}")
    if absent := [key for key in _SHAPES[name] if key not in parameters]:
        raise InvalidInput(f"{field}.{absent[0]}: is required for the type {name!r}")
    from scipy import stats  # It is slow to import.

    return getattr(stats, name)(**parameters)
