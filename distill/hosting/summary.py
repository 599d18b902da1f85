"""What the page shows of a model besides its description."""

from dataclasses import asdict
from typing import Any

import numpy as np

from distill import limits
from distill.exports.exporters import EXPORTERS
from distill.hosting.lines import central_setting
from distill.pipeline.discounting import outlier_ids
from distill.pipeline.listing import all_rows
from distill.pipeline.overruling import may_take_logs
from distill.pipeline.state import ModelState
from distill.report.text import tables
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.exact import ExactTeacher


def summary(state: ModelState) -> dict[str, Any]:
    model = state.distillation
    inputs = model.domain.inputs
    rows = all_rows(model, state.observations)[1]
    return {
        **state.describe(),
        "verdict": asdict(state.verdict),
        "tables": list(tables(model.fidelity, limits.OUTPUTS, inputs).items()),
        "exports": [
            {"label": label, "format": exporter.format, "options": options}
            for exporter in EXPORTERS.values()
            for label, options in exporter.downloads.items()
        ],
        "middle": inputs.decode(central_setting(model.domain)[None])[0],
        "results": int((~np.isnan(rows.y)).any(axis=1).sum()) if model.keeps_rows else None,
        "fewest_to_fit": FEWEST_ROWS_TO_FIT,
        "began_empty": model.keeps_rows and model.began_empty,
        "outlier_names": [
            (str(group.fit.outliers), outlier_ids(model, group, state.observations).tolist())
            for group in model.groups
        ],
        "keeps_teacher": not model.fidelity.outputs[0].teacher.is_black_box,
        "choices": _choices(state) | {"may_take_logs": may_take_logs(model, rows)},
    }


def _choices(state: ModelState) -> dict[str, Any]:
    """Describe what a fit may choose. `adjustable` says whether a refit can choose otherwise."""
    model = state.distillation
    names, groups = model.domain.inputs.names, model.groups
    teachers = [group.teacher for group in groups]
    profiles = [likelihood.noise_profile for likelihood in model.likelihoods]
    return {
        "adjustable": all(group.fits_likelihood for group in groups),
        "chooses_logs": all(group.fit.chooses_logs for group in groups),
        "fits_noise": all(isinstance(one, ExactTeacher) and one.fitted_noise for one in teachers),
        "noise_inputs": [one and [names[i] for i in one.envelope.positions] for one in profiles],
        "set_aside": np.unique(np.concatenate(state.outlier_ids)).tolist(),
        "finds_relations": model.origin.finds_relations,
    }
