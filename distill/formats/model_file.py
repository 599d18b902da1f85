"""The model file. It holds numbers and JSON only; graphs are rebuilt from them on every load.

Each teacher and student says how it is stored. This module only knows which kinds there are.
"""

from typing import Any

import numpy as np
from pydantic import Field, field_validator

from distill import limits
from distill.baselines.student import BaselineRecord, BaselineStudent
from distill.data import container
from distill.data.inputs import Input, Inputs, require_distinct
from distill.data.reading import TableReading
from distill.data.stored import Arrays, prefixed
from distill.errors import BadFile, InvalidInput
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.ledger import Ledger, LedgerRecord
from distill.pipeline.observations import Observations
from distill.pipeline.origin import Origin
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.records import Record, unknown
from distill.report.fidelity import Fidelity
from distill.students.anchored.student import AnchoredRecord, AnchoredStudent
from distill.students.base import Student
from distill.students.compact.student import CompactRecord, CompactStudent
from distill.students.kernel import KernelStudent
from distill.students.shared import SharedRecord, SharedStudent
from distill.students.warped.student import WarpedRecord, WarpedStudent
from distill.teachers.base import Teacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.function import AbsentTeacher
from distill.teachers.groups import GroupedTeacher
from distill.teachers.inducing import InducingTeacher
from distill.teachers.process import ProcessRecord
from distill.teachers.shared import SharedTeacher

FORMAT, VERSION = "gp-distill model", 3

_TEACHERS: dict[str, Any] = {
    kind.stored_as: kind for kind in (ExactTeacher, GroupedTeacher, InducingTeacher, AbsentTeacher)
}
# By the field of `_Output` that holds its record. A kernel student has none.
_STUDENTS: dict[str, type[Student[Any]]] = {
    "anchored": AnchoredStudent,
    "network": CompactStudent,
    "warped": WarpedStudent,
    "comparison": BaselineStudent,
}


class _Output(ProcessRecord):
    name: str
    anchored: AnchoredRecord | None = None
    network: CompactRecord | None = None
    warped: WarpedRecord | None = None
    comparison: BaselineRecord | None = None
    shared: SharedRecord | None = None  # Then it is the only one, and stands for all.

    @field_validator("teacher")
    @classmethod
    def _known(cls, kind: str) -> str:
        if kind not in _TEACHERS:
            raise ValueError(unknown("teacher", kind, list(_TEACHERS)))
        return kind


class _Manifest(Record):
    inputs: tuple[Input, ...]
    outputs: tuple[_Output, ...] = Field(min_length=1, max_length=limits.SEPARATE_OUTPUTS)
    distilled: int = Field(ge=0)
    options: Options
    fidelity: Fidelity
    ledger: LedgerRecord | None = None  # Version 1 has none.
    reading: TableReading = TableReading()
    doubts: tuple[str, ...] = ()


def dumps(model: Distillation, observations: Observations) -> bytes:
    """Write the model file, in which nothing is left of the values of forgotten observations."""
    bounds, origin = model.units.bounds, model.origin
    observations = observations.erased(model.ledger.is_forgotten(observations), bounds[:, 0])
    arrays, outputs = {"bounds": bounds, **observations.arrays()}, []
    if origin.unstated_ends is not None:
        arrays["unstated_ends"] = origin.unstated_ends
    for i, name in enumerate(model.output_names[: len(model.students)]):
        teacher, student = (model.shared or model.teachers[i]).stored(), model.students[i].stored()
        arrays |= prefixed(i, prefixed("teacher", teacher.arrays) | student.arrays)
        outputs.append(_Output(name=name, **teacher.fields, **student.fields))
    ledger = model.ledger.stored()
    arrays |= prefixed("ledger", ledger.arrays)
    manifest = _Manifest(
        ledger=LedgerRecord(**ledger.fields),
        inputs=model.units.inputs.items,
        outputs=tuple(outputs),
        distilled=model.distilled,
        options=model.options,
        fidelity=model.fidelity,
        reading=origin.reading,
        doubts=origin.doubts,
    )
    return container.pack(FORMAT, VERSION, manifest.model_dump(mode="json"), arrays)


def loads(data: bytes) -> tuple[Distillation, Observations]:
    content, arrays = container.unpack(data, FORMAT, VERSION)
    try:
        return _read(_Manifest.parse(content, "manifest"), arrays), Observations.from_arrays(arrays)
    except BadFile:
        raise
    except InvalidInput as error:
        raise BadFile(f"the model file is not valid: {error}") from None


def _read(manifest: _Manifest, arrays: Arrays) -> Distillation:
    inputs = Inputs(manifest.inputs)
    logs = tuple(output.log for output in manifest.fidelity.outputs)
    units = Units(inputs, arrays.take("bounds", len(inputs), 2), logs)
    numeric = set(inputs.logs) <= set(inputs.numeric)
    arrays.require(numeric and bool((units.bounds[inputs.logs] > 0).all()), "bounds")
    box = units.box
    levels = all(list(box.bounds[i]) == [0, inputs.level_counts[i] - 1] for i in inputs.categorical)
    arrays.require(levels and bool((box.low <= box.high).all()), "bounds")
    names = tuple(output.name for output in manifest.fidelity.outputs)
    require_distinct(names, "outputs")
    stated = tuple(output.name for output in manifest.outputs)
    teachers, students, shared = list[Teacher](), [], None
    for i, output in enumerate(manifest.outputs):
        prior, own = output.prior.resolve(inputs, f"outputs[{i}].prior"), arrays.under(i)
        output, kept = output.model_copy(update={"prior": prior}), own.under("teacher")
        students.append(_read_student(output, box, own))
        if record := output.shared:
            arrays.require(len(stated) == 1, "shared")
            shared = SharedTeacher.restored(output, inputs, kept, record.outputs)
            students = [
                SharedStudent.restored((record, students[0], shared.scales), prior, box, own)
            ]
        teachers += (
            shared.outputs if shared else [_TEACHERS[output.teacher].restored(output, inputs, kept)]
        )
    arrays.require(stated == names[: len(stated)] and len(teachers) == len(names), "report")
    if manifest.ledger:
        ledger = Ledger.restored(manifest.ledger, teachers[: len(students)], arrays.under("ledger"))
    else:
        ledger = Ledger.matching(teachers[: len(students)], manifest.distilled)
    arrays.require(ledger.fitted <= manifest.distilled, "ledger")
    ends = None
    if "unstated_ends" in arrays:
        ends = arrays.take("unstated_ends", len(inputs), 2, nan=True)
        arrays.require(bool(np.isnan(ends[list(inputs.categorical)]).all()), "unstated_ends")
    return Distillation(
        units,
        names,
        tuple(teachers),
        tuple(students),
        manifest.distilled,
        manifest.options.settled(False),
        manifest.fidelity,
        ledger,
        Origin(manifest.reading, manifest.doubts, ends),
        shared,
    )


def _read_student(output: _Output, box: Box, arrays: Arrays) -> Student[Any]:
    stated = [
        (kind, record) for name, kind in _STUDENTS.items() if (record := getattr(output, name))
    ]
    arrays.require(len(stated) <= 1, "network")
    kind, record = stated[0] if stated else (KernelStudent, None)
    return kind.restored(record, output.prior, box, arrays)
