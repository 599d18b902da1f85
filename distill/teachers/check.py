"""Hold a teacher to the answers that its spec recorded from the model that it came from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distill.backends.ops import Floats
from distill.errors import TrainingFailed
from distill.gp.prior import Prior

# Of the function's own spread. A wide prior, as for a trend, would otherwise let any kernel pass.
_MOST_OF_THE_SPREAD = 1e-3
_HEADROOM = 100  # Over one sample of the rounding error.


@dataclass(frozen=True)
class Check:
    """The source model's own mean and latent variance at the points `x`."""

    x: Floats
    mean: Floats
    variance: Floats
    tolerance: float

    def scale(self, prior: Prior) -> Floats:
        """What the tolerance is a share of: the prior's variance, or its median if larger."""
        variance = prior.variances(self.x)
        return np.asarray(np.maximum(variance, np.median(variance)))

    def require(
        self,
        prior: Prior,
        moments: tuple[Floats, Floats],
        spread: float,
        rounded: Callable[[], tuple[Floats, Floats]],
    ) -> None:
        """Fail unless a teacher with these `moments` at `x` is the source model.

        Args:
            spread: the variance of its mean over its own rows.
            rounded: its moments with other rounding errors, which are only asked if needed.
        """
        own = np.maximum(self.variance, max(spread, float(np.median(self.variance))))
        share, last_digits = (
            max(self.tolerance, _MOST_OF_THE_SPREAD),
            8 * np.spacing(abs(self.mean)),
        )
        for i, (name, theirs) in enumerate((("mean", self.mean), ("variance", self.variance))):
            power, ours = (i + 1) / 2, moments[i]
            error = np.abs(ours - theirs) - last_digits * (not i)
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
