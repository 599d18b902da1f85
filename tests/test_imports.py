"""Imports point one way: down the tables of docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {"service": "The service", "distill": "The library"}
TRAINING = tuple(
    f"distill.{name}"
    for name in (
        "backends.torch_ops",
        "backends.torch_settings",
        "run",
        "teachers.fit",
        "students.descent",
        "students.fkl",
        "students.learned_kernel",
        "students.slopes",
        "students.training",
        "students.worst_case",
        "baselines",
        "pipeline.distil",
        "pipeline.cpu_fallback",
        "interop",
    )
)


def imports_in(node):
    """Those inside functions too, and those that only a type checker sees."""
    for child in ast.walk(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            yield from (f"{child.module}.{alias.name}" for alias in child.names)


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


@pytest.mark.parametrize("unit", [str, part_of])
def test_no_modules_and_no_parts_import_each_other(imports, unit):
    graph = {}
    for module, targets in imports.items():
        graph.setdefault(unit(module), set()).update(set(map(unit, targets)) - {unit(module)})
    TopologicalSorter(graph).prepare()  # Raises with the members of a circle.


@pytest.mark.parametrize(
    ("libraries", "homes"),
    [
        ("torch pytorch_optimizer", TRAINING),
        ("gpytorch botorch", ("distill.interop",)),
        ("sklearn ax smt", ("distill.interop",)),
        ("onnx onnxruntime", ("distill.backends.onnx_",)),
        ("casadi", ("distill.backends.casadi_",)),
        ("dbos", ("service.jobs.queue",)),
        ("fastapi starlette uvicorn", ("service.api", "service.server", "service.page")),
        ("sqlalchemy alembic", ("service",)),
    ],
)
def test_each_heavy_library_has_its_place(imports, libraries, homes):
    users = [module for module, targets in imports.items() if targets & set(libraries.split())]
    assert users
    assert [module for module in users if not module.startswith(homes)] == []
