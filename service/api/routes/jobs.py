"""The routes that list, follow and cancel jobs."""

import asyncio
import time
from typing import Annotated

from fastapi import Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from service.api import openapi
from service.api.context import Context
from service.api.routing import PAGE_ROWS, Limit, location, new_router
from service.api.schemas import JobAnswer, JobPage
from service.errors import NotFound
from service.jobs.submission import Name
from service.serving.registry import LEASE_SECONDS
from service.storage import blobs, jobs, workers
from service.storage.jobs import JobRow, JobState

router = new_router("jobs")

NO_WORKER = "no worker is running, so this job is waiting; start one with `gp-distill worker`"

_POLL_SECONDS = 0.1  # A waiting caller learns of its job's end at most this late.
# A job's success is reported only after every replica's lease on the old version has expired. The
# margin is there because the job's finishing time is set a little before it is committed.
_SETTLE_SECONDS = LEASE_SECONDS + 0.1
# A job that is queued while the service starts should not be told that there is no worker.
_WORKER_START_SECONDS = 10
_LONGEST_WAIT_SECONDS = 24 * 3600  # This is longer than any job's default timeout.


@router.get("/jobs")
async def list_jobs(
    request: Request,
    name: Name | None = None,
    state: JobState | None = None,
    limit: Limit = PAGE_ROWS,
    after: str | None = None,
) -> JobPage:
    """List jobs, newest first."""
    context = Context.of(request)
    found = await context.query(jobs.page, limit=limit + 1, after=after, name=name, state=state)
    listed = [await describe_job(context, job) for job in found[:limit]]
    return JobPage(jobs=listed, next=listed[-1].id if len(found) > limit else None)


@router.get("/jobs/{id}")
async def read_job(
    request: Request,
    id: str,
    wait: Annotated[
        float,
        Query(ge=0, le=_LONGEST_WAIT_SECONDS, description="Seconds to wait for the job's end."),
    ] = 0,
) -> JobAnswer:
    """Return one job, as soon as it has ended or `wait` seconds have passed."""
    context = Context.of(request)
    deadline = time.monotonic() + wait
    while (job := await context.query(jobs.find, id)).active:
        remaining = deadline - time.monotonic()
        if remaining <= 0 or context.closing or await request.is_disconnected():
            break
        await asyncio.sleep(min(remaining, _POLL_SECONDS))
    return await describe_job(context, job)


@router.get("/jobs/{id}/upload", response_class=Response, responses={200: openapi.FILE})
async def download_upload(request: Request, id: str) -> Response:
    """Download the file or the JSON that a job was given, for as long as the service keeps it."""
    context = Context.of(request)
    job = await context.query(jobs.find, id)
    if job.payload is None:
        raise NotFound(
            "job: it has no upload to download. An upload is deleted when its job ends, unless "
            "DISTILL_KEEP_UPLOADS_DAYS is set",
            code="no_upload",
        )
    # The length is sent, so that an upload which is deleted midway cannot pass for complete.
    size = await context.query(blobs.size, job.payload)
    return StreamingResponse(
        blobs.stream(context.catalog.database, job.payload),
        media_type=openapi.OCTETS,
        headers={"Content-Disposition": "attachment", "Content-Length": str(size)},
    )


@router.delete("/jobs/{id}")
async def cancel_job(request: Request, id: str) -> JobAnswer:
    """Cancel a job. It publishes nothing, and its training stops."""
    context = Context.of(request)
    return await describe_job(context, await run_in_threadpool(context.catalog.cancel, id))


async def describe_queued_job(request: Request, job: JobRow, response: Response) -> JobAnswer:
    """Return a newly queued job, and set the response's `Location` header to it."""
    response.headers["Location"] = location(request, f"/jobs/{job.id}")
    return await describe_job(Context.of(request), job)


async def describe_job(context: Context, job: JobRow) -> JobAnswer:
    """Return a job as callers see it, with a warning if no worker is running.

    For a job that has just succeeded, this first waits until every replica serves its version.
    """
    if job.state == "succeeded":
        await asyncio.sleep(_SETTLE_SECONDS - (job.seconds_since_finish or 0))
    answer = JobAnswer.model_validate(job)
    starting = context.settings.workers and time.time() - job.created_at < _WORKER_START_SECONDS
    if job.active and not starting and not await context.query(workers.count_alive):
        answer.warnings.append(NO_WORKER)
    return answer
