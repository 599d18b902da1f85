"""Wraps any model or function that gives a mean and a covariance as a source for `train`."""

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
    """Return a source for `distill.train` whose teacher is `posterior`.

    It works only in this process, and the resulting model cannot be distilled again.

    Args:
        posterior: a BoTorch or GPyTorch model, or a function from a NumPy array of points, `B x g x
            d`, to the latent mean, `B x g x p`, and covariance, `B x p x g x g`. That is B groups
            of g points, with d inputs and p outputs.
        x: the training inputs, near which the student is trained most densely. The default is the
            model's own.
        noise_variance: the noise variance of a new measurement, or one for each output. The default
            is the model's own, or 0 for a function.
    """
    modules = {kind.__module__.partition(".")[0] for kind in type(posterior).__mro__}
    if modules & {"botorch", "gpytorch"}:
        # This is imported here, since a plain function needs no torch.
        from distill.interop.torch_posteriors import source_of

        source = source_of(posterior, x, noise_variance, input_names, output_names)
    elif callable(posterior):
        source = AnyPosterior(posterior, "posterior", x, noise_variance, input_names, output_names)
    else:
        raise InvalidInput(
            "posterior: expected a BoTorch or GPyTorch model, or a function of points, got a "
            f"{type(posterior).__name__}"
        )
    return source
