"""The training process: the only one in the service that imports torch."""

from dataclasses import asdict
from typing import Any

import distill
from distill.hosting import HostedModel
from service.jobs import submission
from service.processes import children
from service.processes.children import Facts, Frame, OnProgress


def distil(request: Facts, content: bytes, report: OnProgress) -> Frame:
    given = submission.read(content, submission.Accepted.parse(request, "request").envelope)
    model = distill.train(
        given.source,
        bounds=given.order.bounds,
        progress=lambda step: report(asdict(step)),
        **given.options.model_dump(exclude_unset=True),
    )
    return {}, model.to_bytes()


def redistil(request: Facts, content: bytes, report: OnProgress) -> Frame:
    order = submission.Redistillation.parse(request, "request")
    # An uploaded model may have had another method.
    options: dict[str, Any] = order.options | {"method": "fkl"}
    model = HostedModel.from_bytes(content)
    revised = model.redistill(
        # As it is now, since rows may have come while the job waited.
        refit=(model.refits_itself or None) if order.automatic else order.refit,
        forget=order.forget,
        confirm=order.confirm,
        bounds=order.bounds,
        progress=lambda step: report(asdict(step)),
        **options,
    )
    return {}, revised.to_bytes()


if __name__ == "__main__":
    children.serve({"distill": distil, "redistill": redistil})
