"""A model's function draws, as the sample paths of BoTorch's pathwise Thompson sampling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from botorch.sampling.pathwise import SamplePath

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.domain.domain import Domain
from distill.likelihoods.outputs import Likelihoods
from distill.posterior.base import Posterior, RandomStream

# With this share of the bounds' width, central differences in float64 are good to six digits.
_STEP = 1e-6


class Paths(SamplePath):  # type: ignore[misc]
    """`sample_shape` functions, from `... x sample_shape x n x d` to `... x sample_shape x n`.

    With several outputs, those are one more batch dimension, the last. Torch's seed fixes them.
    """

    def __init__(
        self,
        posteriors: Sequence[Posterior[Any]],
        likelihoods: Likelihoods,
        domain: Domain,
        transform: Callable[[torch.Tensor], torch.Tensor],
        sample_shape: torch.Size,
    ) -> None:
        super().__init__()
        self._likelihoods, self._domain, self._transform = likelihoods, domain, transform
        self._shape = (*sample_shape, len(posteriors)) if len(posteriors) > 1 else (*sample_shape,)
        seed = int(torch.randint(2**62, ()))
        self._draws = [
            (one, one.draw(RandomStream(seed, i, (j,))))
            for i in range(torch.Size(sample_shape).numel())
            for j, one in enumerate(posteriors)
        ]

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """Do nothing, since the model is no ensemble."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        z = self._transform(x)
        z = z.expand(*torch.broadcast_shapes(z.shape[:-2], self._shape), *z.shape[-2:])
        xp, domain = TorchOps(x.device), self._domain
        points = xp.numpy(z)
        values = xp.constant(self._values(points))
        if z.requires_grad:  # Draws are NumPy functions, so autograd is handed their slopes.
            for i in domain.varying:
                step = _STEP * (domain.high - domain.low) * (np.arange(len(domain.inputs)) == i)
                slope = (self._values(points + step) - self._values(points - step)) / (2 * step[i])
                values = values + xp.constant(slope) * (z[..., i] - z[..., i].detach())
        # The outputs are the second-last axis here, and a likelihood expects them last.
        by_output = values.reshape(-1, len(self._likelihoods), z.shape[-2]).mT
        return self._likelihoods.inverse_link(xp, by_output).mT.reshape(z.shape[:-1]).to(x)  # type: ignore[no-any-return]

    def _values(self, z: Floats) -> Floats:
        which = np.arange(len(self._draws)).reshape(*self._shape, 1)
        which, values = np.broadcast_to(which, z.shape[:-1]), np.empty(z.shape[:-1])
        for k, (posterior, draw) in enumerate(self._draws):
            at = posterior.marginals(NUMPY, z[own := which == k])
            values[own] = at.mean[:, 0] + draw(posterior.draw_basis(NUMPY, at))
        return values
