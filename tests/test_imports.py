"""Imports point one way: down the tables of docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"service": "The service", "distill": "The library"}


def imports_in(node):
    """Those inside functions too, but not those that only a type checker sees."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child)


@pytest.fixture(scope="module")
def imports():
    """For each module, the project's modules and the other packages that it imports."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
    }

    def module_of(name):
        return name if name in paths or "." not in name else module_of(name.rpartition(".")[0])

    return {
        name: set(map(module_of, imports_in(ast.parse(path.read_text("utf-8"))))) - {name}
        for name, path in paths.items()
    }


def part_of(module):
    return ".".join(module.split(".")[:2])


def test_each_part_imports_only_from_its_own_row_and_those_below(imports):
    text, rows = (ROOT / "docs/architecture.md").read_text("utf-8"), {}
    for package, heading in PACKAGES.items():
        table = re.search(rf"## {heading}\n.*?\n(\|.*?)\n\n", text, re.DOTALL)[1]
        for line in table.splitlines():
            names = re.findall(r"`(\w+)", line.split("|")[1])
            rows |= dict.fromkeys((f"{package}.{name}" for name in names), len(rows))
    assert set(rows) == set(map(part_of, imports)) - {*PACKAGES, "service.__main__"}
    upward = [
        (module, target)
        for module, targets in imports.items()
        for target in targets
        if rows.get(part_of(target), len(rows)) < rows.get(part_of(module), 0)
    ]
    assert upward == []


def test_no_modules_import_each_other(imports):
    TopologicalSorter(imports).prepare()  # Raises with the modules of a cycle.


@pytest.mark.parametrize(
    ("libraries", "homes"),
    [
        ("torch gpytorch botorch pytorch_optimizer", ("distill.training", "distill.interop")),
        ("sklearn", ("distill.interop",)),
        ("onnx onnxruntime", ("distill.graph",)),
        ("dbos", ("service.jobs.queue",)),
        ("fastapi starlette uvicorn", ("service.api", "service.server", "service.page")),
        ("sqlalchemy alembic", ("service",)),
    ],
)
def test_each_heavy_library_has_its_place(imports, libraries, homes):
    users = [module for module, targets in imports.items() if targets & set(libraries.split())]
    assert users
    assert [module for module in users if not module.startswith(homes)] == []
