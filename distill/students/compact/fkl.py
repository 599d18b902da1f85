"""The training loss: the functional KL alone. Labels reach a student only forward its teacher."""

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.torch_ops import TorchOps
from distill.posterior.compact_network import CompactNetwork
from distill.students.descent import robust_loss
from distill.students.sampler import GROUP_SIZE
from distill.students.targets import Groups, Targets, gaussian_kl

# A batch of this many points and groups takes about as long as the optimiser's own step.
BATCH, GROUPS_IN_A_BATCH = 512, 24

# The joint KL counts for less than the marginal one, since users rely on the marginals most.
_JOINT_WEIGHT = 0.6
# This share of each variance is added on both sides, since nearby points make a group almost
# singular.
_NUGGET = 0.01
# A float32 mean errs by about the root of this share of the output's variance.
_FLOAT32_FLOOR = 1e-11


class FunctionalKL:
    """The marginal KLs at single points plus the joint KLs within groups, all standardised."""

    def __init__(
        self, network: CompactNetwork, targets: Targets, groups: Groups, xp: TorchOps
    ) -> None:
        self._xp = xp
        shift, scale = network.output.shift, network.output.scale
        variance, covariance = targets.variance / scale**2, groups.covariance / scale**2
        floor = targets.trainable_floor / scale**2 + _FLOAT32_FLOOR
        self._points = xp.constant(network.embedding(NUMPY, targets.x))
        self._mean = xp.constant((targets.mean[:, None] - shift) / scale)
        self._variance = xp.constant(variance[:, None] + floor)

        identity = np.eye(GROUP_SIZE)
        diagonal = (
            np.abs(covariance * identity) + (floor + groups.floor / scale**2)[..., None] * identity
        )
        nugget = _NUGGET * diagonal
        values, vectors = np.linalg.eigh(covariance * (1 - identity) + diagonal + nugget)
        values = np.maximum(values, _NUGGET * floor)
        self._group_points = xp.constant(network.embedding(NUMPY, groups.x))
        self._group_mean = xp.constant((groups.mean[..., None] - shift) / scale)
        self._whitener = xp.constant(vectors.mT / np.sqrt(values)[..., None])
        self._nugget = xp.constant(nugget)

    def __call__(self, network: CompactNetwork, rng: np.random.Generator) -> torch.Tensor:
        xp = self._xp
        rows, groups = (
            torch.from_numpy(rng.integers(len(among), size=count)).to(xp.device)
            for among, count in ((self._points, BATCH), (self._group_points, GROUPS_IN_A_BATCH))
        )
        points = torch.cat([self._points[rows], self._group_points[groups].flatten(0, 1)])
        at = network.standardised(xp, points)
        error, variance = at.mean[:BATCH] - self._mean[rows], at.variance[:BATCH]
        # Where only the teacher's mean was computed, the student's variance stands in for its own.
        target = torch.where(self._variance[rows].isnan(), variance.detach(), self._variance[rows])
        marginal = gaussian_kl(xp, error, variance, target)

        shape = (GROUPS_IN_A_BATCH, GROUP_SIZE, -1)
        state = type(at.state)(*(part[BATCH:].reshape(shape) for part in at.state))
        covariance = network.standardised_covariance(xp, state, state) + self._nugget[groups]
        error = at.mean[BATCH:].reshape(shape) - self._group_mean[groups]
        whitener = self._whitener[groups]
        joint = _whitened_kl(whitener @ error, whitener @ covariance @ whitener.mT) / GROUP_SIZE
        return robust_loss(marginal) + _JOINT_WEIGHT * robust_loss(joint)


def _whitened_kl(mean: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """Return KL(N(mean, covariance) || N(0, I)) for each of a batch."""
    trace = covariance.diagonal(dim1=-2, dim2=-1).sum(-1)
    # A student that is still far too wide loses its small eigenvalues to float32's rounding.
    identity = torch.eye(GROUP_SIZE, dtype=trace.dtype, device=trace.device)
    jitter = 1e-6 * trace.detach()[:, None, None] * identity
    log_determinant = torch.linalg.slogdet(covariance + jitter).logabsdet
    kl: torch.Tensor = (trace + mean.square().sum((-2, -1)) - GROUP_SIZE - log_determinant) / 2
    return kl
