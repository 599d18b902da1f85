"""Finds the rows that were forgotten, so that they can be observed again.

A version has lost the values of the rows that it forgot. The version before it still has them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.storage import jobs, versions
from service.storage.versions import Version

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


def was_observed_again(row: Mapping[str, Any], later: Mapping[int, Any], least_id: int) -> bool:
    """Return whether `later` has the values of `row` under an id of `least_id` or more."""
    return any(
        row_id >= least_id and all(other[key] == row[key] for key in ("x", "y"))
        for row_id, other in later.items()
    )
