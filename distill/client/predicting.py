"""The client's methods for predictions and what is computed from many of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distill.analysis.input_covariance import covariance_in_order
from distill.backends.ops import Floats
from distill.client.answers import ServedPrediction, issue_warnings
from distill.client.connection import Connection
from distill.client.documents import distribution_document
from distill.data.frames import is_frame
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
        input_covariance: Any = None,
    ) -> ServedPrediction:
        """Predict with a served model. The keywords are those of `Model.predict`."""
        if is_frame(input_covariance):  # JSON would lose its labels.
            input_covariance = covariance_in_order(input_covariance, self._inputs(name, version))
        body = self._points_body(name, x, version) | {
            "input_covariance": input_covariance,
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
        arrays["_over_inputs"] = input_covariance is not None
        return ServedPrediction(**arrays, model=answer["model"], version=answer["version"])

    def sample(
        self,
        name: str,
        x: Any,
        *,
        count: int = 1,
        seed: int = 0,
        paired: bool = False,
        version: int | None = None,
    ) -> Floats:
        """Draw from a served model's latent function, as `Model.sample` does."""
        body = self._points_body(name, x, version) | {
            "count": count,
            "seed": seed,
            "paired": paired,
        }
        return np.array(self._http.call("POST", "/sample", body, retryable=True)["samples"])

    def sensitivity(
        self,
        name: str,
        *,
        distributions: Mapping[str, Any] | None = None,
        seed: int = 0,
        version: int | None = None,
    ) -> dict[str, Floats]:
        """Return a served model's Sobol indices, as `Model.sensitivity` does."""
        if isinstance(distributions, Mapping):
            distributions = {k: distribution_document(one, k) for k, one in distributions.items()}
        body = {"model": name, "version": version, "distributions": distributions, "seed": seed}
        answer = self._http.call("POST", "/sensitivity", body, retryable=True)
        issue_warnings(answer["warnings"])
        names = ("first", "total", "first_interval", "total_interval")
        return {key: np.array(answer[key]) for key in names}
