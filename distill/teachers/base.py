"""What every teacher offers. All of it is for one output, latent, and in the user's units."""

from abc import ABC, abstractmethod

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.data.stored import Stored
from distill.errors import UnsupportedModel
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.teachers.review import Review, TeacherReport


class Teacher(ABC):
    """A Gaussian over functions, for a student to follow.

    It must give its moments, the covariance within groups of points, and its support. A kernel,
    rows to refit and a stored form are optional, and what needs one that it lacks is refused.

    Attributes:
        noise_variance: what a new measurement adds to the variance.
        prior: its kernel and mean, if it has any. Students then take their scales from it.
        stand_in: without one, a rough prior that was measured in its place.
    """

    noise_variance: float
    prior: Prior | None = None
    stand_in: Prior | None = None

    @property
    @abstractmethod
    def support(self) -> Floats:
        """The distinct inputs that it is conditioned on, m x d."""

    @abstractmethod
    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """The mean and the variance at N x d points, each N. `xp` is there to compute with."""

    @abstractmethod
    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """For G groups of g points, G x g x d: the means, G x g, and covariances, G x g x g."""

    @abstractmethod
    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        """`before` is its report from before it saw the observations."""

    @property
    def size(self) -> int:
        return len(self.support)

    @property
    def anchors(self) -> Floats:
        """The inputs of its data, around which it is most likely to be asked."""
        return self.support

    @property
    def units(self) -> KernelPosterior | None:
        """Itself as a last layer on kernel units, if it is one."""
        return None

    @property
    def rows(self) -> Rows | None:
        """Its training rows, if it keeps them."""
        return None

    @property
    def widening(self) -> float:
        """The factor by which its variances were raised, to cover the errors on held-out rows."""
        return 1.0

    def means(self, x: Floats, xp: Ops = NUMPY) -> Floats:
        """The first of `moments`, which may cost much less."""
        return self.moments(x, xp)[0]

    def at_support(self) -> tuple[Floats, Floats]:
        """The variance at each point of `support`; and without that point's row, if it is known."""
        variance = self.moments(self.support)[1]
        return variance, variance

    def observing(self, rows: Rows) -> "Teacher":
        """A new teacher that has seen these rows too, with its hyperparameters unchanged."""
        raise UnsupportedModel("this model's teacher cannot take in observations")

    def refitted(self, observed: Rows, box: Box, run: Run, *, afresh: bool = False) -> "Teacher":
        """With its hyperparameters fitted again, to `rows` and to these, which it does not keep.

        `observed.noise` is NaN where it is the teacher's own. `afresh` also tries other kernels.
        """
        raise UnsupportedModel("refit: this model's teacher does not keep its training rows")

    def placed(self, box: Box, run: Run) -> "Teacher":
        """Ready to be asked in and around these bounds."""
        return self.lean()  # So that its factor is freed before the next output's is made.

    def kept(self) -> "Teacher":
        """What a model keeps of it."""
        return self.lean()

    def require_present(self) -> None:
        """Refuse to distil again if that is too little."""
        return

    def lean(self) -> "Teacher":
        """Without the large arrays that it has computed, and can compute again."""
        return self

    def numbers(self, size: int) -> int:
        """How many it reads for a prediction, once its support has grown to `size`."""
        return size * len(self.support.T)

    def least_memory(self, copied: bool) -> int:
        """The bytes that it needs to answer. `copied` counts a float32 copy of a large factor."""
        return 0

    def stored(self) -> Stored:
        raise UnsupportedModel("this model's teacher has no stored form")
