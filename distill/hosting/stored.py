"""Reads a few facts from a version's stored parts, without making a model of them."""

from collections.abc import Mapping
from typing import Any

from distill.formats import model_file
from distill.report.fidelity import Fidelity
from distill.report.verdict import Trust, judge
from distill.teachers.diagnostics import TeacherReport


def first_observation_id(file: bytes) -> int:
    """Return the id at which a model file's observations begin, after its first table's rows."""
    return model_file.loads(file)[0].row_index.first_table_size


def trust_in(described: Mapping[str, Any]) -> Trust:
    """Return the verdict in one word from a stored description, so no model need be loaded."""
    return judge(
        Fidelity.parse(described["fidelity"], "fidelity"),
        observed=described["observations_since_fit"],
        stale=described["stale"],
        surprising=described["surprising"],
    ).trust


def keeps_its_teacher(fidelity: Mapping[str, Any]) -> bool:
    """Return whether a model with this stored report can be distilled again."""
    return not TeacherReport.parse(fidelity["outputs"][0]["teacher"], "teacher").is_black_box
