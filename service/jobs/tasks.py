"""The training process. It is the only process of the service that imports torch."""

from dataclasses import asdict
from typing import Any

import distill
from distill.hosting import HostedModel
from service.jobs import submission
from service.processes import children
from service.processes.children import Facts, Frame, OnProgress


def distil(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Train a model on the upload `content`, and return its file."""
    accepted = submission.Accepted.parse(request, "request")
    submitted = submission.read(content, accepted.envelope)
    model = distill.train(
        submitted.source,
        bounds=submitted.fields.bounds,
        progress=lambda step: report(asdict(step)),
        **submitted.options.model_dump(exclude_unset=True),
    )
    return {}, model.to_bytes()


def redistil(request: Facts, content: bytes, report: OnProgress) -> Frame:
    """Distil the model file `content` again with its observations, and return the new file."""
    asked = submission.Redistillation.parse(request, "request")
    # The service trains only by the fKL, though an uploaded model may have had another method.
    options: dict[str, Any] = asked.options | {"method": "fkl"}
    model = HostedModel.from_bytes(content)
    refit = asked.refit
    if asked.automatic:
        # This is decided only now, since rows may have come while the job waited. None leaves
        # the choice to the library.
        refit = True if model.refits_itself else None
    revised = model.redistill(
        refit=refit,
        forget=asked.forget,
        confirm=asked.confirm,
        bounds=asked.bounds,
        log=asked.log,
        relations=asked.relations,
        progress=lambda step: report(asdict(step)),
        **options,
    )
    return {}, revised.to_bytes()


if __name__ == "__main__":
    children.serve({"distill": distil, "redistill": redistil})
