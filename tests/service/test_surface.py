"""The service meets the library at one small surface."""

import ast
import subprocess
import sys

import pytest

import distill
from distill import errors, hosting, limits
from tests.service.harness import ROOT, environment

OFFERED = {
    "distill": {*distill.__all__, "errors", "limits"},
    "distill.errors": set(vars(errors)),
    "distill.limits": set(vars(limits)),
    "distill.hosting": set(hosting.__all__),
}


@pytest.fixture(scope="module")
def nodes():
    return [
        (f"{path.relative_to(ROOT)}:{getattr(node, 'lineno', 0)}", node)
        for path in (ROOT / "service").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
    ]


def taken(node):
    """The modules and names of the library that `node` imports, or reads from `distill`."""
    match node:
        case ast.Import(names):
            # A submodule is imported by its names, so that each can be checked.
            pairs = [(alias.name, None) for alias in names if alias.name != "distill"]
        case ast.ImportFrom(module, names):
            pairs = [(module, alias.name) for alias in names]
        case ast.Attribute(ast.Name("distill"), name):
            pairs = [("distill", name)]
        case _:
            pairs = []
    return [pair for pair in pairs if pair[0].partition(".")[0] == "distill"]


def test_the_service_takes_only_what_four_modules_offer(nodes):
    strays = [
        (place, module, name)
        for place, node in nodes
        for module, name in taken(node)
        if name not in OFFERED.get(module, ())
    ]
    assert strays == []


def test_hosting_offers_nothing_that_the_service_does_not_take(nodes):
    pairs = [pair for _, node in nodes for pair in taken(node)]
    assert {name for module, name in pairs if module == "distill.hosting"} == set(hosting.__all__)


def test_the_service_reads_no_private_attribute_of_a_model_or_of_any_other_object(nodes):
    def names_of(node):
        match node:
            case ast.Attribute(ast.Name("self" | "cls")) | ast.Attribute(ast.Name("os"), "_exit"):
                return []
            case ast.Attribute(_, name) | ast.Call(
                ast.Name("getattr"), [_, ast.Constant(name), *_]
            ):
                return [name]
        return []

    private = [
        (place, name)
        for place, node in nodes
        for name in names_of(node)
        if name.startswith("_") and not name.endswith("__") and name not in ("_asdict", "_replace")
    ]
    assert private == []


def test_the_surface_loads_nothing_that_only_some_processes_need():
    script = "import sys, distill.hosting; print(*{'httpx', 'pandas', 'torch'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"")
