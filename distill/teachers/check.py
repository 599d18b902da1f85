"""Checks a teacher against the answers that its spec recorded from the source model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distill.backends.ops import Floats
from distill.errors import TrainingFailed
from distill.gp.prior import Prior

# An error must also be under this share of the function's own spread. A wide prior, as for a trend,
# would otherwise let any kernel pass.
_MOST_OF_THE_SPREAD = 1e-3
# One measurement of the rounding error is multiplied by this, to cover its other values.
_HEADROOM = 100


@dataclass(frozen=True)
class Check:
    """The source model's own mean and latent variance at the points `x`."""

    x: Floats
    mean: Floats
    variance: Floats
    tolerance: float

    def scale(self, prior: Prior) -> Floats:
        """Return what `tolerance` is relative to: the prior variance, or its median if larger."""
        variance = prior.variances(self.x)
        return np.asarray(np.maximum(variance, np.median(variance)))

    def require(
        self,
        prior: Prior,
        moments: tuple[Floats, Floats],
        spread: float,
        rounded: Callable[[], tuple[Floats, Floats]],
    ) -> None:
        """Raise unless a teacher with these `moments` at `x` is the source model.

        Args:
            spread: the variance of the teacher's mean over its own rows.
            rounded: gives its moments with other rounding errors. It is called only if needed.
        """
        own = np.maximum(self.variance, max(spread, float(np.median(self.variance))))
        share = max(self.tolerance, _MOST_OF_THE_SPREAD)
        cases = (
            ("mean", self.mean, 0.5, 8 * np.spacing(abs(self.mean))),
            ("variance", self.variance, 1.0, 0.0),
        )
        for i, (name, theirs, power, last_digits) in enumerate(cases):
            ours = moments[i]
            error = np.abs(ours - theirs) - last_digits
            allowed, closer = self.tolerance * self.scale(prior) ** power, share * own**power
            if (error > closer).any():
                closer = closer + _HEADROOM * np.abs(rounded()[i] - ours).max()
            if not ((excess := error - np.minimum(allowed, closer)) <= 0).all():
                worst = int(np.argmax(excess))
                raise TrainingFailed(
                    f"the spec does not reproduce its own check: at check.x[{worst}] it gives a "
                    f"{name} of {ours[worst]:.10g}, but the source model gave "
                    f"{theirs[worst]:.10g}. It does not describe that model: compare the kernel's "
                    "formula, the scaling and the noise",
                    code="check_failed",
                )
