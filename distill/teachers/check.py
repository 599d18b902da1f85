"""Hold a teacher to the answers that its spec recorded from the model that it came from."""

from dataclasses import dataclass

import numpy as np

from distill.backends.ops import Floats
from distill.errors import TrainingFailed
from distill.gp.prior import Prior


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

    def require(self, prior: Prior, mean: Floats, variance: Floats) -> None:
        """Fail unless a teacher with these moments at `x` is the source model."""
        scale = np.sqrt(self.scale(prior))
        rounding = 8 * np.finfo(float).eps * np.abs(self.mean)
        for name, ours, theirs, allowed in (
            ("mean", mean, self.mean, self.tolerance * scale + rounding),
            ("variance", variance, self.variance, self.tolerance * scale**2),
        ):
            excess = np.abs(ours - theirs) - allowed
            if not (excess <= 0).all():
                i = int(np.argmax(excess))
                raise TrainingFailed(
                    f"the spec does not reproduce its own check: at check.x[{i}] it gives a "
                    f"{name} of {ours[i]:.10g}, but the source model gave {theirs[i]:.10g}. It "
                    "does not describe that model: compare the kernel's formula, the scaling and "
                    "the noise",
                    code="check_failed",
                )
