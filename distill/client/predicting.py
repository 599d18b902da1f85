"""The client's methods for predictions and what is computed from many of them."""

from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.client.answers import (
    ServedPrediction,
)
from distill.client.connection import Connection
from distill.likelihoods.outputs import Likelihoods
from distill.predictor import OutOfDomain
from distill.runtime.graphs import Precision


class Predicting(Connection):
    def predict(
        self,
        name: str,
        x: Any,
        *,
        version: int | None = None,
        variance: bool = True,
        gradient: bool = False,
        covariance: bool = False,
        precision: Precision = "float32",
        out_of_domain: OutOfDomain = "flag",
    ) -> ServedPrediction:
        """Predict with a served model. The keywords are those of `Model.predict`."""
        body = self._points_body(name, x, version) | {
            "variance": variance,
            "gradient": gradient,
            "covariance": covariance,
            "precision": precision,
            "out_of_domain": out_of_domain,
        }
        answer = self._http.call("POST", "/predict", body, retryable=True)
        names = ["mean", "variance", "noise_variance", "in_domain"]
        if gradient:
            names += ["mean_gradient", "variance_gradient"]
        if covariance:
            names.append("covariance")
        arrays: dict[str, Any] = {
            key: None if answer[key] is None else np.array(answer[key]) for key in names
        }
        if "likelihoods" in answer:
            arrays["_likelihoods"] = Likelihoods.parse(answer["likelihoods"])
        if "latent" in answer:
            arrays["_latent"] = list(np.array(answer["latent"]))
        return ServedPrediction(**arrays, model=answer["model"], version=answer["version"])

    def sample(
        self, name: str, x: Any, *, count: int = 1, seed: int = 0, version: int | None = None
    ) -> Floats:
        """Draw from a served model's latent function, count x N x p, as `Model.sample` does."""
        body = self._points_body(name, x, version) | {"count": count, "seed": seed}
        return np.array(self._http.call("POST", "/sample", body, retryable=True)["samples"])
