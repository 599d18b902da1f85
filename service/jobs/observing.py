"""Adds observations to the serving version, and closes their trials in the same transaction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import sqlalchemy as sa

from distill import limits
from distill.errors import DistillError, InvalidInput, TooLarge
from distill.hosting import HostedModel, NewObservations, Repeats, brief, counted, machine
from service.errors import Conflict
from service.jobs import publishing, redistilling
from service.jobs.queue import Queue
from service.jobs.trials import not_open
from service.storage import campaigns, idempotency, models, versions
from service.storage.database import Database
from service.storage.idempotency import Key
from service.storage.jobs import JobRow
from service.storage.models import Head
from service.storage.versions import Loaded, Version

Conditioned: TypeAlias = tuple[HostedModel, NewObservations]


@dataclass(frozen=True)
class ObservedVersion:
    """The outcome of observing.

    Attributes:
        head: the model's row.
        row: the version that holds the observations.
        loaded: that version in memory, or None if this request did not make it.
        redistillation: the job that is to distil the version again, if it needs one.
        receipt: the `ids`, `surprise` and `warnings` of the new rows, and the number `skipped` as
            repeats.
    """

    head: Head
    row: Version
    loaded: Loaded | None
    redistillation: JobRow | None
    receipt: dict[str, Any]


@dataclass(frozen=True)
class Results:
    """The rows to observe.

    Attributes:
        trials: each row's trial, or nothing.
        skipped_trials: the trials whose rows were taken out, because they had been observed.
    """

    x: Any
    y: Any
    noise: Any
    failed: Any
    repeats: Repeats
    trials: tuple[int, ...]
    skipped_trials: tuple[int, ...] = ()

    def of_open_trials(self, connection: sa.Connection, name: str, skip_observed: bool) -> Self:
        """Require that the trials are open, and take `x` from them if it was left out."""
        if not self.trials:
            return self
        found = campaigns.find_trials(connection, name, self.trials)
        accepted = ("open", "observed") if skip_observed else ("open",)
        for trial_id in self.trials:
            if (trial := found.get(trial_id)) is None or trial.state not in accepted:
                raise not_open(name, trial_id, trial)
        x = [found[trial_id].x for trial_id in self.trials] if self.x is None else self.x
        # A trial is a new run, however like an earlier one its row is.
        results = replace(self, x=x, repeats="keep")
        observed = tuple(i for i in self.trials if found[i].state == "observed")
        return results.without(observed) if observed else results

    def without(self, trials: tuple[int, ...]) -> Self:
        skipped = set(trials)
        kept = [row for row, trial_id in enumerate(self.trials) if trial_id not in skipped]
        columns = {name: getattr(self, name) for name in ("x", "y", "noise", "failed", "trials")}
        rows: dict[str, Any] = {
            name: column and tuple(column[row] for row in kept) for name, column in columns.items()
        }
        return replace(self, **rows, skipped_trials=trials)


class Observer:
    def __init__(self, database: Database, queue: Queue) -> None:
        self._database = database
        self._queue = queue
        self._memory = machine.memory()

    def observe(
        self,
        near: Loaded,
        x: Any,
        y: Any,
        noise: Any,
        base_version: int | None,
        key: Key | None,
        *,
        failed: Any = None,
        repeats: Repeats = "skip",
        trials: Sequence[int] = (),
        skip_observed_trials: bool = False,
    ) -> ObservedVersion:
        """Add observations to whichever version is serving now, and serve the result.

        Args:
            near: a loaded version that was serving a moment ago, and usually still is.
            trials: the trial that each row closes. `x` may then be None, for the trials' points.
            skip_observed_trials: whether to leave out the row of a trial that has been observed,
                and not refuse the request. Each column must then be a list of rows, or None.
        """
        sent = Results(x, y, noise, failed=failed, repeats=repeats, trials=tuple(trials))
        try:
            return self._observe(near, sent, skip_observed_trials, base_version, key)
        except TooLarge as refusal:
            if refusal.code == "too_many_observations":
                self._redistill_full_model(near.row.model)
            raise

    def rehearse(
        self, base: Loaded, sent: Results, skip_observed_trials: bool
    ) -> tuple[Results, Conditioned | None]:
        """Condition `base` as `observe` would, and store nothing.

        Return the rows without those of observed trials and, if any is left, their outcome.
        """
        if sent.trials:
            with self._database.read() as connection:
                sent = sent.of_open_trials(connection, base.row.model, skip_observed_trials)
        is_empty = bool(sent.skipped_trials) and not sent.trials
        return sent, None if is_empty else self._condition(base, sent)

    def _observe(
        self,
        near: Loaded,
        sent: Results,
        skip_observed: bool,
        base_version: int | None,
        key: Key | None,
    ) -> ObservedVersion:
        # Conditioning is slow, so it is tried before the transaction. If it fails, it is repeated
        # inside and raises there, unless the request turns out to be a repeat of an earlier one.
        name = near.row.model
        tried, conditioned = sent, None
        with suppress(DistillError):
            tried, conditioned = self.rehearse(near, sent, skip_observed)
        with self._database.write() as connection:
            earlier = idempotency.find_answer(connection, key)
            models.lock(connection, name)
            head = models.find(connection, name)
            if earlier:
                receipt = earlier.pop("receipt")
                row = Version(**earlier)
                job = redistilling.latest(connection, name) if redistilling.is_due(row) else None
                return ObservedVersion(head, row, loaded=None, redistillation=job, receipt=receipt)
            row = versions.find(connection, head)
            if base_version not in (None, row.version):
                raise Conflict(
                    f"base_version: {base_version} is not serving; {row.version} is",
                    code="version_conflict",
                )
            results = sent.of_open_trials(connection, name, skip_observed)
            loaded, receipt = None, {"ids": [], "surprise": [], "skipped": 0, "warnings": []}
            if results.trials or not sent.trials:
                if conditioned is None or near.row != row or tried.trials != results.trials:
                    base = versions.load(connection, row, near=near)
                    conditioned = self._condition(base, results)
                model, new = conditioned
                model = model.numbered_from(new, head.next_id)
                receipt = model.receipt(new)
                if receipt["ids"]:  # If every row was a repeat, the serving version stays.
                    head, row = publishing.add_observed(connection, row, model, receipt["ids"][0])
                loaded = Loaded(row, model)
            if results.trials:
                campaigns.close_trials(connection, name, results.trials, row.version)
            if results.skipped_trials:
                receipt["skipped"] = len(results.skipped_trials)
                receipt["warnings"].append(_skipped_warning(results.skipped_trials))
            idempotency.store_answer(connection, key, vars(row) | {"receipt": receipt})
            job = redistilling.queue_if_due(connection, self._queue, row)
        return ObservedVersion(head, row, loaded=loaded, redistillation=job, receipt=receipt)

    def _condition(self, base: Loaded, results: Results) -> Conditioned:
        model, new = base.model.observed(
            results.x, results.y, results.noise, results.repeats, results.failed
        )
        if results.trials and len(new.rows) != len(results.trials):
            raise InvalidInput(
                f"trials: expected an id for each row, got {counted(len(results.trials), 'id')} "
                f"for {counted(len(new.rows), 'row')}"
            )
        costs = model.costs
        advice = "Distil it again, and observe less in between."
        needed = costs.model_bytes + costs.graph_bytes
        limits.require(needed, self._memory, "bytes of memory for this model", advice)
        return model.tried(), new

    def _redistill_full_model(self, name: str) -> None:
        """Queue a re-distillation of a model that has refused an observation for being full.

        Only an accepted observation starts one otherwise, so the model would stay full for ever.
        """
        with self._database.write() as connection:
            models.lock(connection, name)
            row = versions.find_serving(connection, name)
            redistilling.queue_if_due(connection, self._queue, row, full=True)


def _skipped_warning(trials: tuple[int, ...]) -> str:
    return (
        f"skipped the rows of the trials {brief(list(trials))}, which have been observed. To add "
        "to a trial's result or correct it, observe its row without the trial's id"
    )
