"""The model file. It holds numbers and JSON only, and graphs are rebuilt from them on every load.

Each teacher and student says how it is stored. This module only knows which kinds there are.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from distill import limits
from distill.baselines.student import BaselineRecord, BaselineStudent
from distill.data import container
from distill.data.input_constraints import InputConstraint, parse_constraints, with_steps
from distill.data.inputs import Input, Inputs, require_distinct
from distill.data.reading import TableReading
from distill.data.stored import Arrays, prefixed
from distill.domain.domain import Domain
from distill.errors import BadFile, InvalidInput
from distill.formats.observations_file import observation_arrays, read_observation_arrays
from distill.formats.old_networks.compact import CompactRecord, CompactStudent
from distill.formats.old_networks.deep_kernel import DeepKernelRecord, DeepKernelStudent
from distill.formats.old_networks.radial_student import RadialRecord, RadialStudent
from distill.formats.upgrade import upgrade_model
from distill.likelihoods.outputs import AnyLikelihood, Likelihoods
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import LARGEST_NUMBER, Observations
from distill.pipeline.origin import Origin
from distill.pipeline.output_group import FitRecord, OutputGroup
from distill.pipeline.row_index import Ids, RowIndex
from distill.records import Record, unknown
from distill.report.fidelity import Fidelity
from distill.students.base import Student
from distill.students.corrected import CorrectedRecord, CorrectedStudent
from distill.students.kernel import KernelStudent
from distill.students.shared import SharedRecord, SharedStudent
from distill.teachers.base import StoredTeacher
from distill.teachers.black_box import BlackBoxSummary
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import TeacherRecord
from distill.teachers.inducing import InducingTeacher
from distill.teachers.shared import SharedTeacher

FORMAT, VERSION = "gp-distill model", 3

_TEACHERS: dict[str, Any] = {
    kind.stored_as: kind for kind in (ExactTeacher, InducingTeacher, BlackBoxSummary)
}
# Each key is the field of `_GroupRecord` that holds the student's record. A kernel student has
# none.
_STUDENTS: dict[str, type[Student[Any]]] = {
    "corrected": CorrectedStudent,
    "anchored": RadialStudent,
    "network": CompactStudent,
    "warped": DeepKernelStudent,
    "comparison": BaselineStudent,
}
_ID_LISTS = ("forgotten", "explained", "confirmed", "withheld")


class _GroupRecord(TeacherRecord):
    """An output group: its teacher's fields, its outputs, and the record of its student."""

    names: tuple[str, ...] = Field(min_length=1, max_length=limits.OUTPUTS)
    likelihoods: tuple[AnyLikelihood, ...] = Field(max_length=limits.OUTPUTS)
    fit: FitRecord
    corrected: CorrectedRecord | None = None
    anchored: RadialRecord | None = None
    network: CompactRecord | None = None
    warped: DeepKernelRecord | None = None
    comparison: BaselineRecord | None = None
    shared: SharedRecord | None = None

    @field_validator("teacher")
    @classmethod
    def _require_known(cls, kind: str) -> str:
        if kind not in _TEACHERS:
            raise ValueError(unknown("teacher", kind, list(_TEACHERS)))
        return kind


class _RowIndexRecord(Record):
    table: int = Field(ge=0, le=LARGEST_NUMBER)
    fitted: int = Field(ge=0, le=LARGEST_NUMBER)
    fit_saw_forgotten: bool = False


class _Manifest(Record):
    """The file's JSON. `outputs` lists the output groups, and `ledger` is the row index."""

    inputs: tuple[Input, ...]
    outputs: tuple[_GroupRecord, ...] = Field(min_length=1, max_length=limits.SEPARATE_OUTPUTS)
    distilled: int = Field(ge=0)
    options: Options
    fidelity: Fidelity
    ledger: _RowIndexRecord
    reading: TableReading = TableReading()
    doubts: tuple[str, ...] = ()
    searches_margin: bool = False
    input_constraints: tuple[InputConstraint, ...] = ()
    finds_relations: bool = True


def dumps(model: Distillation, observations: Observations) -> bytes:
    """Write the model file, in which nothing is left of the values of forgotten observations."""
    index, origin = model.row_index, model.origin
    observations = observations.erased(index.is_forgotten(observations), model.domain.low)
    arrays = {"bounds": model.domain.bounds, "unstated_ends": origin.unstated_ends}
    arrays |= observation_arrays(observations)
    ids = {name: getattr(index, name) for name in _ID_LISTS}
    if len(origin.failed_ids):
        ids["failed"], arrays["failed_x"] = origin.failed_ids, origin.failed_x
    records = []
    for i, group in enumerate(model.groups):
        teacher, student = group.teacher.to_stored(), group.student.to_stored()
        arrays |= prefixed(i, prefixed("teacher", teacher.arrays) | student.arrays)
        ids[f"of/{i}"] = group.row_ids
        own = {"names": group.names, "likelihoods": tuple(group.likelihoods), "fit": group.fit}
        records.append(_GroupRecord(**own, **teacher.fields, **student.fields))
    arrays |= prefixed("ledger", {name: values.astype(np.float64) for name, values in ids.items()})
    manifest = _Manifest(
        inputs=model.domain.inputs.items,
        outputs=tuple(records),
        distilled=model.distilled,
        options=model.options,
        fidelity=model.fidelity,
        ledger=_RowIndexRecord(
            table=index.first_table_size,
            fitted=index.observations_at_fit,
            fit_saw_forgotten=index.fit_saw_forgotten,
        ),
        reading=origin.reading,
        doubts=origin.doubts,
        searches_margin=origin.searches_margin,
        input_constraints=model.domain.input_constraints,
        finds_relations=origin.finds_relations,
    )
    return container.pack(FORMAT, VERSION, manifest.model_dump(mode="json"), arrays)


def loads(data: bytes) -> tuple[Distillation, Observations]:
    """Read a model file of any released version, and check each of its parts."""
    unpacked = container.unpack(data, FORMAT, VERSION)
    try:
        content, arrays = upgrade_model(unpacked.version, unpacked.manifest, unpacked.arrays)
        return _read(_Manifest.parse(content, "manifest"), arrays), read_observation_arrays(arrays)
    except BadFile:
        raise
    except InvalidInput as error:
        raise BadFile(f"the model file is not valid: {error}") from None


def _read(manifest: _Manifest, arrays: Arrays) -> Distillation:
    domain = _read_domain(manifest, arrays)
    groups: list[OutputGroup] = []
    for i in range(len(manifest.outputs)):
        start = groups[-1].columns.stop if groups else 0
        groups.append(_read_group(manifest, i, start, domain.transformed, arrays))
    names = tuple(name for group in groups for name in group.names)
    require_distinct(names, "outputs")
    arrays.require(names == tuple(output.name for output in manifest.fidelity.outputs), "report")

    ledger = arrays.under("ledger")
    lists: dict[str, Any] = {
        name: _read_ids(ledger, name, None, 2 * LARGEST_NUMBER) for name in _ID_LISTS
    }
    arrays.require(manifest.ledger.fitted <= manifest.distilled, "ledger")
    return Distillation(
        domain=domain,
        groups=tuple(groups),
        distilled=manifest.distilled,
        options=manifest.options,
        fidelity=manifest.fidelity,
        row_index=RowIndex(
            first_table_size=manifest.ledger.table,
            observations_at_fit=manifest.ledger.fitted,
            fit_saw_forgotten=manifest.ledger.fit_saw_forgotten,
            **lists,
        ),
        origin=_read_origin(manifest, domain.inputs, arrays),
    )


def _read_origin(manifest: _Manifest, inputs: Inputs, arrays: Arrays) -> Origin:
    ends = arrays.take("unstated_ends", len(inputs), 2, nan=True)
    arrays.require(bool(np.isnan(ends[list(inputs.categorical)]).all()), "unstated_ends")
    origin = Origin(
        ends, manifest.reading, manifest.doubts, manifest.searches_margin, manifest.finds_relations
    )
    if "failed_x" not in arrays:
        return origin
    x = arrays.points("failed_x", inputs)
    ids = _read_ids(arrays.under("ledger"), "failed", len(x), manifest.ledger.table)
    return replace(origin, failed_ids=ids, failed_x=x)


def _read_domain(manifest: _Manifest, arrays: Arrays) -> Domain:
    inputs = Inputs(manifest.inputs)
    inputs = with_steps(inputs, inputs.steps)  # This refuses a step that training would have.
    bounds = arrays.take("bounds", len(inputs), 2)
    logs_are_numeric = set(inputs.logs) <= set(inputs.numeric)
    arrays.require(logs_are_numeric and bool((bounds[inputs.logs] > 0).all()), "bounds")
    span_levels = all(
        list(bounds[i]) == [0, inputs.level_counts[i] - 1] for i in inputs.categorical
    )
    arrays.require(span_levels and bool((bounds[:, 0] <= bounds[:, 1]).all()), "bounds")
    return Domain(inputs, bounds, parse_constraints(manifest.input_constraints, inputs) or ())


def _read_group(
    manifest: _Manifest, i: int, start: int, domain: Domain, arrays: Arrays
) -> OutputGroup:
    """Read the group at position `i`, whose first output is the model's column `start`."""
    record, own = manifest.outputs[i], arrays.under(i)
    prior = record.prior.resolve(domain.inputs, f"outputs[{i}].prior")
    record = record.model_copy(update={"prior": prior})
    p = record.shared.outputs if record.shared else 1
    arrays.require(len(record.names) == len(record.likelihoods) == p, "outputs")
    student = _read_student(record, domain, own)
    teacher: StoredTeacher
    if record.shared:
        arrays.require(len(manifest.outputs) == 1, "shared")
        teacher = shared = SharedTeacher.from_stored(record, domain.inputs, own.under("teacher"), p)
        parts = record.shared, student, shared.scales
        student = SharedStudent.from_stored(parts, prior, domain, own)
    else:
        teacher = _TEACHERS[record.teacher].from_stored(record, domain.inputs, own.under("teacher"))
    arrays.require(teacher.rows is not None or not record.fit.keeps_rows, "fit")
    count = len(teacher.rows.y) if teacher.rows and record.fit.keeps_rows else 0
    group = OutputGroup(
        columns=range(start, start + p),
        names=record.names,
        likelihoods=Likelihoods(record.likelihoods),
        teacher=teacher,
        student=student,
        fit=record.fit,
        row_ids=_read_ids(arrays.under("ledger"), f"of/{i}", count, manifest.ledger.table),
    )
    _require_sound_noise(group, domain.inputs, arrays)
    if found := record.fit.outliers:
        lists = (found.ids, manifest.ledger.table), (found.observations, manifest.distilled)
        arrays.require(all(0 <= i < end for ids, end in lists for i in ids), "outliers")
    return group


def _require_sound_noise(group: OutputGroup, inputs: Inputs, arrays: Arrays) -> None:
    """Refuse a noise profile that is for other inputs, and measurements that are impossible."""
    for profile in filter(None, (one.noise_profile for one in group.likelihoods)):
        shift, scale = profile.input_scaling.shift, profile.input_scaling.scale
        is_scaling = {len(shift), len(scale)} <= {1, len(inputs)} and all(scale)
        is_resolved = profile.envelope.resolve(inputs, "noise_profile") == profile.envelope
        arrays.require(is_scaling and is_resolved, "noise_profile")
    if isinstance(group.teacher, ExactTeacher) and group.teacher.measured is not None:
        group.likelihoods.require_possible(group.teacher.measured[:, :1], group.names, "measured")


def _read_student(record: _GroupRecord, domain: Domain, arrays: Arrays) -> Student[Any]:
    stated = [(kind, own) for name, kind in _STUDENTS.items() if (own := getattr(record, name))]
    arrays.require(len(stated) <= 1, "network")
    kind, own = stated[0] if stated else (KernelStudent, None)
    return kind.from_stored(own, record.prior, domain, arrays)


def _read_ids(arrays: Arrays, name: str, count: int | None, end: int) -> Ids:
    """Read distinct whole numbers below `end`."""
    ids = arrays.take(name, count)
    in_range = ((ids % 1 == 0) & (ids >= 0) & (ids < end)).all()
    arrays.require(bool(in_range) and len(np.unique(ids)) == len(ids), name)
    return ids.astype(np.int64)
