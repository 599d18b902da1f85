"""The client's methods that queue, follow and cancel jobs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from distill.client.answers import Job, cancel_job, issue_warnings, parse_job, read_job
from distill.client.connection import Connection
from distill.client.documents import (
    bounds_by_name,
    constraint_documents,
    dataset_document,
    form_values,
    is_array_like,
    plain_bounds,
)
from distill.client.transport import dumps, idempotency_header, route, without_none
from distill.data.dataset import Dataset
from distill.errors import InvalidInput
from distill.options import OptionArguments
from distill.teachers.any_posterior import AnyPosterior


class _TableArguments(OptionArguments, total=False):
    """The keywords of `Client.distill`: the training options, and those of `distill.read_table`."""

    inputs: str | Sequence[str]
    target: str | Sequence[str]
    ignore: str | Sequence[str]
    categorical: str | Sequence[str]
    include: str | Sequence[str]
    keep: str | Sequence[str]
    log: str | Sequence[str]
    integer: str | Sequence[str]
    binary: str | Sequence[str]
    noise_variance: str | Sequence[str]
    noise_std: str | Sequence[str]
    missing: Sequence[str | float]
    decimal: str
    sheet: str
    encoding: str
    skip_rows: int
    steps: Mapping[str, float]
    input_constraints: Sequence[Mapping[str, Any]]


_TABLE_KEYWORDS = _TableArguments.__optional_keys__ - OptionArguments.__optional_keys__


class Training(Connection):
    def distill(
        self,
        source: Any,
        name: str,
        *,
        bounds: Any = None,
        activate: bool = True,
        replace: bool = False,
        idempotency_key: str | None = None,
        **keywords: Unpack[_TableArguments],
    ) -> Job:
        """Queue a job that distils a `Dataset`, a GP spec, or the file of a table or a spec.

        `keywords` are the options of `distill.train` and, for a table, those of `read_table`. If
        the model `name` has observations, the request is refused unless `replace` is true, because
        the new version would not include them.
        """
        options = {key: value for key, value in keywords.items() if key not in _TABLE_KEYWORDS}
        table = {key: value for key, value in keywords.items() if key in _TABLE_KEYWORDS}
        headers = idempotency_header(idempotency_key)
        bounds = plain_bounds(bounds, source)
        settings = {"bounds": bounds, "options": options, "activate": activate, "replace": replace}
        if isinstance(source, str | os.PathLike):
            form = {key: _table_field(key, value) for key, value in without_none(table).items()}
            form |= {key: [dumps(value).decode()] for key, value in settings.items()}
            answer = self._http.send_file(
                "/distill", source, data={"name": name, **form}, headers=headers
            )
            return parse_job(self._http, answer)
        if table:
            raise InvalidInput(f"{', '.join(table)}: can be given only with the path of a table")
        if isinstance(source, AnyPosterior):
            raise InvalidInput(
                "a posterior runs only in this process, so the service cannot distil it; "
                "`train` it here, then `upload` the model"
            )
        document = (
            {"dataset": dataset_document(source)} if isinstance(source, Dataset) else {"gp": source}
        )
        body = {"name": name, **document, **settings}
        job = parse_job(self._http, self._http.call("POST", "/distill", body, headers=headers))
        if isinstance(source, Dataset):  # The service cannot know what `read_table` left out.
            issue_warnings([message for message in source.warnings if message not in job.warnings])
        return job

    def redistill(
        self,
        name: str,
        *,
        refit: bool | None = None,
        forget: Sequence[int] | None = None,
        confirm: Sequence[int] | None = None,
        bounds: Any = None,
        log: str | Sequence[str] | None = None,
        relations: bool | None = None,
        **options: Unpack[OptionArguments],
    ) -> Job:
        """Queue a job that distils the serving version again, as `Model.redistill` does."""
        if is_array_like(bounds):
            bounds = bounds_by_name(bounds, self._inputs(name, None))
        body: dict[str, Any] = {"refit": refit, "forget": forget, "confirm": confirm}
        body |= {"bounds": bounds, "options": options}
        if log is not None:  # A service of an earlier release would refuse even a null.
            body["log"] = [log] if isinstance(log, str) and log != "auto" else log
        if relations is not None:
            body["relations"] = relations
        path = route("models", name, "redistill")
        return parse_job(
            self._http, self._http.call("POST", path, body, headers=idempotency_header(None))
        )

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """Return a job, as soon as it has ended or `wait` seconds have passed."""
        return read_job(self._http, job_id, wait)

    def jobs(self, *, name: str | None = None, state: str | None = None) -> list[Job]:
        """List the jobs, newest first, optionally only those of one model or in one state."""
        found = self._http.pages("/jobs", "jobs", name=name, state=state)
        return [parse_job(self._http, job) for job in found]

    def cancel(self, job_id: str) -> Job:
        """Cancel a job, so that it publishes nothing."""
        return cancel_job(self._http, job_id)


def _table_field(keyword: str, value: Any) -> list[str]:
    """Return a keyword of `read_table` as a form's field. Two are sent as JSON text."""
    if keyword in ("steps", "input_constraints") and not isinstance(value, str):
        value = dumps(constraint_documents(value)).decode()
    return form_values(value)
