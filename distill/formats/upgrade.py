"""Converts what earlier releases stored to the current format, before it is validated.

No other module knows of earlier versions. A GP spec needs no conversion, since each version has
only added optional fields. The service's database has migrations of its own.
"""

from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.data.inputs import Input, Inputs
from distill.data.stored import Arrays, prefixed
from distill.domain.bounds import range_of, with_margin
from distill.errors import BadFile
from distill.pipeline.output_group import FitRecord
from distill.pipeline.row_index import match_rows
from distill.report.fidelity import Fidelity
from distill.report.figures import break_even

_SAME_BOUND = 1e-9  # A bound within this share of the width of the default margin is that margin.


def upgrade_model(version: int, manifest: Any, arrays: Arrays) -> tuple[Any, Arrays]:
    """Return the manifest and the arrays of a model file of this `version`, as today's."""
    try:
        if version < 2:
            arrays = _from_version_1(manifest, arrays)
        if version < 3:
            arrays = _from_version_2(manifest, arrays)
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        raise BadFile(f"the model file is not valid: it is not of version {version}") from None
    return manifest, arrays


def upgrade_observations(arrays: Arrays) -> Arrays:
    """Add what earlier observations lack: version 1 their numbers, and both some flags."""
    own = arrays.under("observed")
    k = len(own.take("x", None, None))
    defaults = {name: np.zeros(k) for name in ("surprising", "far", "starts", "failed")}
    defaults["numbers"] = np.full(k, np.nan)
    lacking = {name: values for name, values in defaults.items() if name not in own}
    return arrays.updated(prefixed("observed", lacking))


def _from_version_1(manifest: dict[str, Any], arrays: Arrays) -> Arrays:
    """Give the rows ids, and fill in the fields that version 2 added."""
    inputs = _inputs(manifest)
    table, ids = match_rows([_rows(manifest, arrays, inputs, i) for i in _groups(manifest)])
    manifest["ledger"] = {"table": table, "fitted": manifest["distilled"]}
    manifest["options"]["auto_refit"] = False
    report = Fidelity.parse(manifest["fidelity"], "manifest.fidelity")
    latencies = report.student_latency_us, report.teacher_latency_us
    manifest["fidelity"]["break_even"] = break_even(*latencies, report.seconds)
    for output in manifest["outputs"]:
        output["fitted_noise"] = None  # Version 2 wrote this too, for a model from version 1.
    lists = {f"of/{i}": own.astype(np.float64) for i, own in enumerate(ids)}
    lists |= {"forgotten": np.empty(0), "explained": np.empty(0)}
    return arrays.updated(prefixed("ledger", lists))


def _from_version_2(manifest: dict[str, Any], arrays: Arrays) -> Arrays:
    """Give each output group the state that version 2 kept in the report, and its likelihoods."""
    inputs = _inputs(manifest)
    rows = np.vstack([_rows(manifest, arrays, inputs, i) for i in _groups(manifest)])
    reports = Fidelity.parse(manifest["fidelity"], "manifest.fidelity").outputs
    for i, group in enumerate(manifest["outputs"]):
        own = reports if group.get("shared") else [reports[i]]
        arrays.require(group.pop("name") == own[0].name, "report")
        group["names"] = [report.name for report in own]
        noises = _noise_variances(group, arrays.under(i).under("teacher"), len(own))
        group["likelihoods"] = [
            {"type": "log_normal" if report.log else "gaussian", "noise_variance": noise}
            for report, noise in zip(own, noises, strict=True)
        ]
        group["fit"] = FitRecord.of(
            own[0].teacher,
            keeps_rows=group["teacher"] == "rows",
            chooses_logs=not (inputs.logs or any(report.log for report in reports)),
            refit_warnings=_unknown_noise(group, arrays.under(i).under("teacher")),
        )
        group["fitted_noise"] = group["fitted_noise"] or 0.0
        if group["teacher"] == "groups":  # It is an exact GP on averaged rows.
            group["teacher"] = "rows"
    if not manifest["options"].get("robust"):  # That was the default, so a refit takes today's.
        manifest["options"]["robust"] = "auto"
    # Suggestions could lie anywhere in the bounds, and a stored model keeps its answers.
    manifest["searches_margin"] = True
    ends = _unstated_ends(arrays.take("bounds", len(inputs), 2), inputs, rows)
    lists = prefixed("ledger", {"withheld": np.empty(0), "confirmed": np.empty(0)})
    return arrays.updated({"unstated_ends": ends, **lists})


def _inputs(manifest: dict[str, Any]) -> Inputs:
    return Inputs(tuple(Input.parse(item, "manifest.inputs") for item in manifest["inputs"]))


def _groups(manifest: dict[str, Any]) -> range:
    if not manifest["outputs"]:
        raise BadFile("the model file is not valid: it has no outputs")
    return range(len(manifest["outputs"]))


def _rows(manifest: dict[str, Any], arrays: Arrays, inputs: Inputs, group: int) -> Floats:
    """Return the transformed inputs of the user's rows that a group's teacher keeps."""
    if manifest["outputs"][group]["teacher"] != "rows":
        return np.empty((0, len(inputs)))
    return arrays.under(group).under("teacher").points("x", inputs, least=0)


def _noise_variances(group: dict[str, Any], teacher: Arrays, outputs: int) -> list[float]:
    if group.get("shared"):
        with np.errstate(over="ignore", invalid="ignore"):  # Validation refuses what is not finite.
            noises = group["noise_variance"] * teacher.take("scale", outputs) ** 2
        return list(noises.tolist())
    return [(group.get("comparison") or group)["noise_variance"]]


def _unknown_noise(group: dict[str, Any], teacher: Arrays) -> tuple[str, ...]:
    """Return the warning for a noise that may have been fitted, but must be treated as stated."""
    if group["fitted_noise"] is not None or group["teacher"] != "rows":
        return ()
    if not group["noise_variance"] or len(np.unique(teacher.take("noise", None))) > 1:
        return ()
    return (
        f"refit kept the noise variance of {float(group['noise_variance']):.3g}, since this model "
        "is from a release that did not record whether it was stated or fitted; to have it "
        "fitted, train anew",
    )


def _unstated_ends(bounds: Floats, inputs: Inputs, rows: Floats) -> Floats:
    """Take each bound that lies exactly the default margin beyond the rows for an unstated one."""
    if not len(rows):
        return np.full(bounds.shape, np.nan)
    with np.errstate(all="ignore"):
        reach = range_of(inputs.untransform(rows))
        default = with_margin(reach.T, inputs).T
        is_default = np.abs(bounds - default) <= _SAME_BOUND * np.ptp(
            default, axis=1, keepdims=True
        )
    return np.where(is_default & (bounds != reach), reach, np.nan)
