"""The client's methods for an optimisation: suggestions, the goal, trials and observations."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from distill.client.answers import (
    Observed,
    ServedSuggestion,
    Trial,
    issue_warnings,
    parse_observed,
    parse_trials,
)
from distill.client.connection import Connection
from distill.client.documents import form_values, goal_document, unlabelled_results
from distill.client.transport import idempotency_header, route, without_none
from distill.data.frames import is_frame
from distill.errors import InvalidInput
from distill.optimize.problem import AcquisitionName
from distill.pipeline.repeats import Repeats
from distill.pipeline.results import ReadingArguments, as_file, require_no_table_keywords


class Loop(Connection):
    def suggest(
        self,
        name: str,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        target: Mapping[str, float] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
        count: int = 1,
        pending: Any = None,
        fixed: Mapping[str, Any] | None = None,
        candidates: Any = None,
        acquisition: AcquisitionName = "ei",
        seed: int = 0,
        version: int | None = None,
    ) -> ServedSuggestion:
        """Suggest where to measure next. The keywords are those of `Model.suggest`."""
        body = {
            "model": name,
            "version": version,
            **goal_document(minimize, maximize, target, constraints),
            "count": count,
            "pending": self._plain_points(name, pending, version),
            "fixed": fixed,
            "candidates": self._plain_points(name, candidates, version),
            "acquisition": acquisition,
            "seed": seed,
        }
        answer = self._http.call("POST", "/suggest", body, retryable=True)
        return ServedSuggestion(
            x=answer["x"],
            mean=np.array(answer["mean"]),
            variance=np.array(answer["variance"]),
            feasibility=np.array(answer["feasibility"]),
            warnings=tuple(answer["warnings"]),
            model=name,
            version=answer["version"],
        )

    def best(
        self,
        name: str,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        target: Mapping[str, float] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
        version: int | None = None,
    ) -> list[int]:
        """Return the ids of the best rows, as `Model.best` does; by default for the stored goal."""
        body = goal_document(minimize, maximize, target, constraints)
        body |= {"model": name, "version": version}
        return list(self._http.call("POST", "/best", body, retryable=True)["ids"])

    def set_goal(
        self,
        name: str,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        target: Mapping[str, float] | None = None,
        constraints: Mapping[str, Sequence[float | None]] | None = None,
    ) -> None:
        """Store what the model's trials are to optimise, in the keywords of `Model.suggest`."""
        body = goal_document(minimize, maximize, target, constraints)
        self._http.call("PUT", route("models", name, "goal"), body, retryable=True)

    def goal(self, name: str) -> dict[str, Any]:
        """Return the stored goal, as the keywords that `set_goal` was given."""
        return dict(self._http.call("GET", route("models", name, "goal")))

    def new_trials(
        self,
        name: str,
        *,
        count: int = 1,
        fixed: Mapping[str, Any] | None = None,
        candidates: Any = None,
        acquisition: AcquisitionName = "ei",
        seed: int = 0,
        idempotency_key: str | None = None,
    ) -> list[Trial]:
        """Open trials at points that are suggested for the stored goal and that no one else has."""
        body = {"count": count, "fixed": fixed, "acquisition": acquisition, "seed": seed}
        body["candidates"] = self._plain_points(name, candidates, None)
        headers = idempotency_header(idempotency_key)
        answer = self._http.call("POST", route("models", name, "trials"), body, headers=headers)
        issue_warnings(answer.get("warnings", []))
        return parse_trials(answer)

    def trials(self, name: str) -> list[Trial]:
        """List the open trials, oldest first."""
        return parse_trials(self._http.call("GET", route("models", name, "trials")))

    def abandon(self, name: str, trial: int | Trial) -> None:
        """Close a trial that will not be run. Its point may be suggested again."""
        self._http.call("DELETE", route("models", name, "trials", _id_of(trial)))

    def observe(
        self,
        name: str,
        x: Any = None,
        y: Any = None,
        *,
        trials: Iterable[int | Trial] | int | Trial | None = None,
        noise_variance: Any = None,
        noise_std: Any = None,
        failed: Any = None,
        repeats: Repeats = "skip",
        base_version: int | None = None,
        idempotency_key: str | None = None,
        **reading: Unpack[ReadingArguments],
    ) -> Observed:
        """Condition the serving version on new measurements, and serve the result as a new version.

        The arguments are those of `Model.observe`. Each row closes one of the open `trials`, whose
        points stand for `x` if that is left out. With `base_version`, the request is refused unless
        that version is the serving one.
        """
        headers = idempotency_header(idempotency_key)
        settings: dict[str, Any] = {"repeats": repeats, "base_version": base_version}
        if trials is not None:
            several = trials if isinstance(trials, Iterable) else [trials]
            settings["trials"] = [_id_of(trial) for trial in several] or None
        is_path = isinstance(x, str | os.PathLike)
        if y is None and failed is not None and is_path:
            raise InvalidInput("failed: in a table, write the word `failed` in the result's cell")
        if y is None and failed is None and (is_path or is_frame(x)):
            noises = {"noise_variance": noise_variance, "noise_std": noise_std}
            form = without_none({"model": name, **settings, **noises, **reading})
            data = {key: form_values(value) for key, value in form.items()}
            if is_frame(x):
                files = {"file": ("x", as_file(x))}
                answer = self._http.call(
                    "POST", "/observe", files=files, data=data, headers=headers
                )
            else:
                answer = self._http.send_file("/observe", x, data=data, headers=headers)
        else:
            require_no_table_keywords(noise_std, reading)
            values = {"x": x, "y": y, "noise_variance": noise_variance, "failed": failed}
            if any(hasattr(value, "to_dict") for value in values.values()):
                described = self._http.call("GET", route("models", name))
                values = unlabelled_results(described["inputs"], described["outputs"], **values)
            body = values | self._points_body(name, values["x"]) | settings
            answer = self._http.call("POST", "/observe", body, headers=headers)
        issue_warnings(answer["warnings"])
        return parse_observed(self._http, answer)

    def rows(self, name: str, *, version: int | None = None) -> dict[str, list[Any]]:
        """Return a served model's rows with their ids, as `Model.rows` does."""
        answer = self._http.call("GET", route("models", name, "rows"), params={"version": version})
        return {key: answer[key] for key in ("id", "x", "y", "noise_variance", "failed")}


def _id_of(trial: int | Trial) -> int:
    return trial.id if isinstance(trial, Trial) else trial
