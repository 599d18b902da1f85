"""The moments of a model's outputs over Gaussian inputs."""

from typing import Any

from distill.pipeline.state import ModelState
from distill.prediction import Prediction
from distill.predictor import OutOfDomain
from distill.runtime.graphs import Precision


def predict_over_inputs(
    state: ModelState,
    x: Any,
    input_covariance: Any,
    *,
    variance: bool,
    gradient: bool,
    covariance: bool,
    precision: Precision,
    out_of_domain: OutOfDomain,
    threads: int | None,
) -> Prediction:
    raise NotImplementedError
