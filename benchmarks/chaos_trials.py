"""The callers of `benchmarks.chaos` that share campaigns, and the audit of their trials."""

import random
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import distill
from distill.client import Trial

CALLERS = 3
FAULTS = (
    "Trials lost",
    "Trials opened twice",
    "Trial ids given twice",
    "Points given to two open trials",
    "Trials closed twice",
    "Trial results lost",
    "Trial results doubled",
)
_TRIALS_PER_CAMPAIGN = 90  # This is enough for a re-distillation to happen among the trials.
_PAUSE_SECONDS = 1.0
_FATES = ("observe", "observe", "observe without a key", "fail", "abandon", "leave open")


class Campaigns:
    """Several callers open trials of one model at once, and close them in every way.

    `call` repeats a request at any replica until one answers.
    """

    def __init__(self, call: Callable[..., Any], model: distill.Model, prefix: str) -> None:
        self._call, self._model, self._prefix = call, model, prefix
        self._lock = threading.Lock()
        self._opened: dict[str, list[Trial]] = {}
        self._closed: defaultdict[str, set[int]] = defaultdict(set)
        self._rows: defaultdict[str, list[tuple[Any, float | None]]] = defaultdict(list)
        self._faults: Counter[str] = Counter()

    def keep_running_trials(self, stopping: threading.Event) -> None:
        while not stopping.wait(random.uniform(0, _PAUSE_SECONDS)):
            name = self._current_name()
            for trial in self._open(name, random.randint(1, 3), uuid.uuid4().hex):
                self._close(name, trial, random.choice(_FATES))

    def audit(self, client: distill.Client) -> dict[str, int]:
        """Count the differences between what the callers were told and what the service holds."""
        counts = self._faults.copy()
        for name, opened in self._opened.items():
            counts["Trial ids given twice"] += len(opened) - len({trial.id for trial in opened})
            expected = {(t.id, t.x["x0"]) for t in opened if t.id not in self._closed[name]}
            held = {(trial.id, trial.x["x0"]) for trial in client.trials(name)}
            counts["Trials lost"] += len(expected - held)
            counts["Trials opened twice"] += len(held - expected)
            rows = client.rows(name)
            pairs = zip(rows["x"][1:], rows["y"][1:], strict=True)  # Row 0 is the spec's own.
            stored, sent = Counter((x, y) for (x,), (y,) in pairs), Counter(self._rows[name])
            counts["Trial results lost"] += (sent - stored).total()
            counts["Trial results doubled"] += (stored - sent).total()
        return {
            "Trials opened": sum(map(len, self._opened.values())),
            "Trials closed": sum(map(len, self._closed.values())),
            **{fault: counts[fault] for fault in FAULTS},
        }

    def _current_name(self) -> str:
        with self._lock:
            for name, opened in self._opened.items():
                if len(opened) < _TRIALS_PER_CAMPAIGN:
                    return name
            name = f"{self._prefix}-campaign-{len(self._opened)}"
            self._call(lambda client: client.upload(self._model, name))
            self._call(lambda client: client.set_goal(name, maximize="y0"))
            self._opened[name] = []
            return name

    def _open(self, name: str, count: int, key: str) -> list[Trial]:
        trials: list[Trial] = self._call(
            lambda client: client.new_trials(name, count=count, idempotency_key=key)
        )
        points = [trial.x["x0"] for trial in self._call(lambda client: client.trials(name))]
        with self._lock:
            self._opened[name] += trials
            self._faults["Points given to two open trials"] += len(points) - len(set(points))
        return trials

    def _close(self, name: str, trial: Trial, fate: str) -> None:
        if fate == "leave open":
            return
        y = None if fate == "fail" else random.gauss(0, 1)
        key = uuid.uuid4().hex

        def close(client: distill.Client) -> None:
            if fate == "abandon":
                client.abandon(name, trial)
            else:
                # Without a key of its own, each attempt is a new request to the service.
                own_key = None if fate == "observe without a key" else key
                client.observe(name, y=y, failed=y is None, trials=trial, idempotency_key=own_key)

        # An attempt whose answer was lost may have closed the trial already.
        repeat = {"abandon": "unknown_trial", "observe without a key": "trial_closed"}.get(fate)
        self._is_accepted(close, repeat)
        again = self._is_accepted(
            lambda client: client.observe(name, y=9.0, trials=trial),
            "trial_abandoned" if fate == "abandon" else "trial_closed",
        )
        with self._lock:
            self._closed[name].add(trial.id)
            self._faults["Trials closed twice"] += again
            if fate != "abandon":
                self._rows[name].append((trial.x["x0"], y))

    def _is_accepted(self, request: Callable[[distill.Client], Any], refusal: str | None) -> bool:
        """Return whether `request` succeeded. Any error but `refusal` ends the benchmark."""
        try:
            self._call(request)
        except distill.DistillError as error:
            if error.code != refusal:
                raise
            return False
        return True
