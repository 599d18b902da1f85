"""A model's function draws, as the sample paths of BoTorch's pathwise Thompson sampling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from botorch.sampling.pathwise import SamplePath

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.posterior.base import Posterior, Stream
from distill.posterior.units import Units

_STEP = 1e-6  # Of the bounds' width: central differences in float64 are then good to six digits.


class Paths(SamplePath):  # type: ignore[misc]
    """`sample_shape` functions, from `... x sample_shape x n x d` to `... x sample_shape x n`.

    With several outputs, those are one more batch dimension, the last. Torch's seed fixes them.
    """

    def __init__(
        self,
        posteriors: Sequence[Posterior[Any]],
        units: Units,
        seen: Callable[[torch.Tensor], torch.Tensor],
        sample_shape: torch.Size,
    ) -> None:
        super().__init__()
        self._posteriors, self._units, self._seen = posteriors, units, seen
        self._shape = (*sample_shape, *[len(posteriors)] * (len(posteriors) > 1))
        seed = int(torch.randint(2**62, ()))
        self._draws = [
            (one, one.draw(Stream(seed, i, (j,))))
            for i in range(torch.Size(sample_shape).numel())
            for j, one in enumerate(posteriors)
        ]

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """There is no ensemble."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        z = self._seen(x)
        z = z.expand(*torch.broadcast_shapes(z.shape[:-2], self._shape), *z.shape[-2:])
        xp, box = TorchOps(x.device), self._units.box
        points = xp.numpy(z)
        values = xp.constant(self._values(points))
        if z.requires_grad:  # Draws are NumPy functions, so autograd is handed their slopes.
            for i in box.varying:
                step = _STEP * (box.high - box.low) * (np.arange(len(box.inputs)) == i)
                slope = (self._values(points + step) - self._values(points - step)) / (2 * step[i])
                values = values + xp.constant(slope) * (z[..., i] - z[..., i].detach())
        logs = xp.constant(self._units.mask[:, None])
        return torch.where(logs > 0, torch.exp(values * logs), values).reshape(z.shape[:-1]).to(x)

    def _values(self, z: Floats) -> Floats:
        which = np.arange(len(self._draws)).reshape(*self._shape, 1)
        which, values = np.broadcast_to(which, z.shape[:-1]), np.empty(z.shape[:-1])
        for k, (posterior, draw) in enumerate(self._draws):
            at = posterior.at(NUMPY, z[own := which == k])
            values[own] = at.mean[:, 0] + draw(posterior.basis(NUMPY, at))
        return values
