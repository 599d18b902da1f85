"""All that users may depend on. `python -m tests.public` writes it to `public.txt`.

A line that changes or goes breaks a program, unless a call only gained optional keywords. Such a
change needs its upgrade step in CHANGELOG.md.
"""

import ast
import dataclasses
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

import distill
from distill.client import Job, Observed, ServedPrediction, ServedSuggestion, Trial
from distill.options import Options
from distill.report.fidelity import Fidelity
from distill.run import Progress
from service import cli
from service.api import routes
from service.settings import Settings

RECORD = Path(__file__).with_name("public.txt")

# Users are handed these, but need not name them.
RESULTS = (Job, Observed, ServedPrediction, ServedSuggestion, Trial, Progress)
# What the library's own parts hand one another on a dataset. The manual leaves it out.
INTERNAL = {"Dataset": {"inputs", "log_outputs", "row_numbers", "row_unit", "states_log"}}


def members(kind):
    """Methods, properties, fields, and what `__init__` sets."""
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
    else:
        nodes = ast.walk(ast.parse(inspect.getsource(kind)))
        fields = [n.attr for n in nodes if type(n) is ast.Attribute and type(n.ctx) is ast.Store]
    own = [name for base in kind.__mro__ if base.__module__ != "builtins" for name in vars(base)]
    public = {name for name in [*fields, *own] if not name.startswith("_")}
    return public - INTERNAL.get(kind.__name__, set())


def parameters(function):
    if not callable(function):
        return ""
    signature = inspect.signature(function)
    kept = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(kept))


def python():
    for name in distill.__all__:
        called = name in ("Client", "Dataset") or name.islower()
        yield name + (parameters(getattr(distill, name)) if called else "")
    named = [getattr(distill, name) for name in distill.__all__]
    for kind in [*filter(inspect.isclass, named), *RESULTS]:
        for name in members(kind):
            yield f"{kind.__name__}.{name}{parameters(getattr(kind, name, None))}"


def report(record=Fidelity, path="fidelity"):
    for name, field in record.model_fields.items():
        yield f"{path}.{name}"
        for kind in (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield from report(kind, f"{path}.{name}")


def commands():
    for name, parser in cli.parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions[1:]:  # After --help.
            yield from (f"{name} {flag}" for flag in action.option_strings or [action.metavar])


def http():
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}."):
        for route in import_module(module.name).router.routes:
            if route.include_in_schema:
                yield from (f"{method} {route.path}" for method in route.methods)


def surface():
    return {
        "python": list(python()),
        "report": list(report()),
        "option": list(Options.model_fields),
        "command": list(commands()),
        "route": list(http()),
        "setting": [f"DISTILL_{name.upper()}" for name in [*Settings.model_fields, "url"]],
    }


def lines():
    return {f"{kind} {item}" for kind, items in surface().items() for item in items}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    kinds = list(surface())
    ordered = sorted(lines(), key=lambda line: (kinds.index(line.split()[0]), line))
    RECORD.write_text("\n".join(ordered) + "\n")
