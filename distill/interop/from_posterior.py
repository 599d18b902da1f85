"""Anything that gives a mean and a covariance, as a source for `train`."""

from collections.abc import Sequence
from typing import Any

from distill.errors import InvalidInput
from distill.teachers.any_posterior import AnyPosterior


def from_posterior(
    posterior: Any,
    x: Any = None,
    noise_variance: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> AnyPosterior:
    """A source for `distill.train`, in this process only. Its model cannot be distilled again.

    Args:
        posterior: a BoTorch or GPyTorch model, or a function from a NumPy array of points,
            `B x g x d`, to the latent mean, `B x g x p`, and covariance, `B x p x g x g`.
        x: the training inputs, around which the student looks hardest. By default a model's own.
        noise_variance: of a new measurement, or one for each output. By default a model's, else 0.
    """
    modules = {kind.__module__.partition(".")[0] for kind in type(posterior).__mro__}
    if modules & {"botorch", "gpytorch"}:
        from distill.interop.torch_posteriors import source_of  # Late: a function needs no torch.

        source = source_of(posterior, x, noise_variance, input_names, output_names)
    elif callable(posterior):
        source = AnyPosterior(posterior, "posterior", x, noise_variance, input_names, output_names)
    else:
        raise InvalidInput(
            "posterior: expected a BoTorch or GPyTorch model, or a function of points, got a "
            f"{type(posterior).__name__}"
        )
    return source
