"""What a student must meet. One number, the shortfall, says how far it is from all of it."""

import math
from typing import NamedTuple

from distill.options import Options

# The gate refuses a student whose std is anywhere found to be under this share of the teacher's.
LEAST_RATIO = 0.7
# A student's std is raised if a search finds it under this share, since another may find less.
SAFE_RATIO = 0.75
# It is raised again if a fresh search then finds less than this share.
SETTLED_RATIO = 0.73
# This is the largest median relative error of the std's gradient that counts as close.
MOST_SLOPE_ERROR = 0.3

# A student passes with a shortfall of 1. Training goes on to the first of these, since real rows
# are harder than sampled points. If no student passes, the second is still better than no student.
AIM, TOLERATED = 0.7, 1.1

# These are the errors that each make a shortfall of 1. The first is a share of the target KL.
_KL, _SLOPE, _RATIO, _CORRELATION = 0.45, 0.29, 0.74, 0.04
_USUAL_TARGET: float = Options.model_fields["target_kl"].default


class Errors(NamedTuple):
    """A student's errors at points that it was not trained on. Those not measured count as none.

    Attributes:
        kl: the larger of the mean KLs near the data and across the bounds.
        slope: the usual relative error of the std's gradient, near the data.
        least_ratio: the least std over the teacher's.
        correlation: the mean absolute error of the correlations within groups of nearby points.
    """

    kl: float = 0.0
    slope: float = 0.0
    least_ratio: float = 1.0
    correlation: float = 0.0

    def shortfall(self, options: Options) -> float:
        """Return the largest of the errors, each over what is allowed.

        The KL enters by its root, which like the others is proportional to an error. A generous
        target loosens the other criteria too, but for the ratio that the gate will ask for.
        """
        if not (all(map(math.isfinite, self)) and self.least_ratio > 0):
            return math.inf
        slack = max(options.target_kl / _USUAL_TARGET, 1.0)
        ratio = math.log(self.least_ratio) / math.log(_RATIO)
        return max(
            math.sqrt(self.kl / allowed_kl(options)),
            self.slope / (_SLOPE * math.sqrt(slack)),
            ratio if options.max_kl else ratio / math.sqrt(slack),
            self.correlation / (_CORRELATION * slack),
        )


def allowed_kl(options: Options) -> float:
    """Return the KL with which a student passes. It is never 0, so that errors can be compared."""
    return max(_KL * min(options.target_kl, options.max_kl or math.inf), 1e-100)
