"""What runs in a child process: the only place in the service where torch is imported."""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeAlias

import distill
from distill.errors import DistillWarning
from distill.job import Progress
from distill.model import Model
from service import logs, processes
from service.errors import as_refusal
from service.jobs import submission
from service.jobs.child import read_frame, write_frame

Report: TypeAlias = Callable[[Progress], None]


def check(request: dict[str, Any], content: bytes, report: Report) -> bytes:
    envelope = submission.Envelope.parse(request, "")
    return submission.check(content, envelope).model_dump_json().encode()


def distil(request: dict[str, Any], content: bytes, report: Report) -> bytes:
    given = submission.read(content, submission.Accepted.parse(request, "request").envelope)
    options = given.options.model_dump(exclude_unset=True)
    return distill.train(
        given.source, bounds=given.order.bounds, progress=report, **options
    ).to_bytes()


def redistil(request: dict[str, Any], content: bytes, report: Report) -> bytes:
    order = submission.Redistillation.parse(request, "request")
    model = Model.from_bytes(content)
    return model.redistill(refit=order.refit, progress=report, **order.options).to_bytes()


_TASKS = {"check": check, "distill": distil, "redistill": redistil}


def main(niceness: int) -> None:
    os.nice(niceness)
    logs.configure("warning")
    warnings.simplefilter("ignore", DistillWarning)  # They travel inside the model.
    # Whatever a library prints goes to the log, and not between the frames.
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    pieces = []
    while (frame := read_frame(sys.stdin.buffer)) and "task" not in frame[0]:
        pieces.append(frame[1])
    if frame is None:
        return
    processes.when_let_go(lambda: os._exit(1))
    header, content = frame[0], b"".join(pieces)
    pieces.clear()

    try:
        task = _TASKS[header["task"]]
        result = task(header["request"], content, lambda step: write_frame(parent, asdict(step)))
    except Exception as error:
        refusal = as_refusal(error)
        message = str(refusal).encode(errors="replace")
        write_frame(parent, {"kind": type(refusal).__name__, "code": refusal.code}, message)
    else:
        write_frame(parent, {}, result)


if __name__ == "__main__":
    main(int(sys.argv[1]))
