"""POST /distill: validate all that can be checked without training, then queue a job."""

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from service.api import bodies, openapi
from service.api.bodies import Upload
from service.api.cancellation import cancel_if_abandoned
from service.api.context import Context
from service.api.routes.jobs import describe_queued_job
from service.api.routing import new_router
from service.api.schemas import JobAnswer
from service.documents import parse_json
from service.jobs import submission
from service.jobs.submission import Accepted, DistillBody, Envelope, UploadForm
from service.serving.limiters import SUBMISSION_BYTES
from service.storage import blobs

router = new_router("jobs")

_JSON_TEXT = ("bounds", "options")


def _openapi_extra() -> dict[str, Any]:
    examples = {"dataset": openapi.DATASET_EXAMPLE, "gp": openapi.SPEC_EXAMPLE}
    extra = openapi.json_body(DistillBody, idempotent=True, **examples)
    return openapi.or_form(extra, UploadForm, _JSON_TEXT + UploadForm.JSON_TEXT)


@router.post("/distill", status_code=202, openapi_extra=_openapi_extra())
async def distill(request: Request, response: Response) -> JobAnswer:
    """Queue a job that distils a dataset, a table or a GP spec into a new version of `name`."""
    context = Context.of(request)
    async with bodies.upload(request) as upload:
        envelope = _envelope(upload)
        key = await run_in_threadpool(bodies.idempotency_key, request, "distill", upload)
        job = await run_in_threadpool(context.catalog.repeated, key)
        if job is None:
            checked = await _check(request, upload, envelope)
            job = await run_in_threadpool(context.catalog.submit, checked, upload.file, key)
    return await describe_queued_job(request, job, response)


def _envelope(upload: Upload) -> Envelope:
    """Validate the form's fields and return them with the file's name. A JSON body has neither."""
    if upload.form is None:
        return Envelope()
    fields = bodies.given_fields(upload.form, UploadForm.REPEATABLE)
    for name in fields.keys() & _JSON_TEXT:
        fields[name] = parse_json(fields[name].encode(), name)
    # A mistake in the fields is reported before a large file is parsed.
    UploadForm.parse(fields, "")
    return Envelope(filename=upload.filename, form=fields)


async def _check(request: Request, upload: Upload, envelope: Envelope) -> Accepted:
    """Validate a submission: a small JSON body in a thread, and anything else in a helper."""
    context = Context.of(request)
    has_own_workers = context.settings.workers > 0
    if upload.form is None and upload.size <= SUBMISSION_BYTES:
        return await context.limiters.in_thread(
            lambda: submission.check(upload.read(), envelope, trained_here=has_own_workers)
        )
    arguments = {"envelope": envelope.model_dump(), "trained_here": has_own_workers}
    content = blobs.pieces(upload.file)
    async with cancel_if_abandoned(request):
        found, _ = await context.helpers.ask_any(
            "check", arguments, content, context.limiters.large_uploads
        )
    return Accepted.parse(found, "")
