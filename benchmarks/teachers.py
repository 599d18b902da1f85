"""Fits the default teacher without a student, and scores its predictions."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

import distill
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.options import Options
from distill.pipeline import teaching
from distill.pipeline.task import prepare
from distill.pipeline.transforms import with_chosen_logs
from distill.run import Run


class Fitted:
    """The teacher that `distill.train` would fit, without a student, and its CPU `seconds`."""

    def __init__(self, x: Any, y: Floats, bounds: Any = None, **given: Any) -> None:
        marks = {name: given.pop(name) for name in ("log", "categories") if name in given}
        data, run = distill.Dataset(x, y, **marks), Run(Options.parse(given, "options"))
        task, start = prepare(data, bounds=bounds, options=run.options), time.process_time()
        with limit_threads(1):
            if not data.states_log:
                ends = task.origin.unstated_ends
                logs = with_chosen_logs(
                    teaching.table_of(data), task.domain, ends, task.likelihoods, run
                )
                task = replace(task, domain=logs[0], likelihoods=logs[1])
            taught = teaching.fit_teacher(task, data, range(1), run)
        self.seconds = time.process_time() - start
        self.report = taught.prepared.diagnostics[0].report
        self._inputs, self._teacher = task.domain.inputs, taught.prepared.teacher
        self._likelihoods = taught.likelihoods.with_noise([self._teacher.noise_variance])

    def predict(self, x: Any) -> distill.Prediction:
        z, likelihoods = self._inputs.transform(self._inputs.encode(x)), self._likelihoods
        mean, variance = (values[:, None] for values in self._teacher.moments(z))
        latent = [mean, variance, likelihoods.noise_at(NUMPY, z)]
        own_mean, own_variance = likelihoods.moments(NUMPY, mean, variance)
        noise, inside = likelihoods.added_variance(NUMPY, *latent), np.ones(len(z), bool)
        return distill.Prediction(
            own_mean, own_variance, noise, inside, _likelihoods=likelihoods, _latent=latent
        )


def rmse(answer: distill.Prediction, truth: Floats) -> float:
    return float(np.sqrt(np.mean((answer.mean[:, 0] - truth) ** 2)))


def covered(answer: distill.Prediction, y: Floats) -> Floats:
    """Return 1 for each measurement inside its 95% interval, and 0 for the others."""
    low, high = (answer.quantile(q, noisy=True)[:, 0] for q in (0.025, 0.975))
    return np.asarray((low <= y) & (y <= high), np.float64)
