"""Finds the rows that were forgotten, so that they can be observed again.

A version has lost the values of the rows that it forgot. The version before it still has them.
"""

from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from service.storage import jobs, versions
from service.storage.versions import Version

Rows: TypeAlias = dict[int, dict[str, Any]]

_JOBS_SEARCHED = 1_000
_MOST_LISTED = 5  # Each forgetting that is listed costs the loading of a version.


class Forgetting(NamedTuple):
    """The `ids` of rows that the version `before` was the last to have."""

    ids: list[int]
    before: int


def latest(connection: sa.Connection, serving: Version) -> list[Forgetting]:
    """List the latest forgettings among the ancestors of `serving`, newest first."""
    name = serving.model
    done = jobs.page(
        connection, name=name, kind="redistill", state="succeeded", limit=_JOBS_SEARCHED
    )
    forgotten = {job.version: ids for job in done if (ids := job.request.get("forget"))}
    parents = versions.parents(connection, name) if forgotten else {}
    found, version = list[Forgetting](), serving.version
    while (parent := parents.get(version)) in parents and parent and len(found) < _MOST_LISTED:
        if version in forgotten:
            found.append(Forgetting(forgotten[version], parent))
        version = parent
    return found


def still_missing(gone: Rows, later: Rows, least_id: int) -> Rows:
    """Return the rows of `gone` that have not been observed again, and update `later`.

    A row is back if `later` has its values under an id of `least_id` or more. That row is taken out
    of `later`, so that it stands for only one of several equal ones. The rows of `gone` are put in,
    since each may be an earlier forgotten row that had been brought back.
    """
    missing = {}
    for row_id, row in gone.items():
        values = row["x"], row["y"]
        copies = (i for i, one in later.items() if i >= least_id and (one["x"], one["y"]) == values)
        if (copy := next(copies, None)) is None:
            missing[row_id] = row
        else:
            del later[copy]
    later.update(gone)
    return missing
