"""Small sparse GPs on blocks of neighbouring rows, which resolve the variance's dips at them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats, Ops, Tensor

MOST_BLOCKS, MOST_IN_A_BLOCK = 64, 224  # Each block adds three steps to a graph.
SUMS = 4
# These weights turn the logarithms of the sums into that of a smooth minimum of the variances.
SMOOTH_MINIMUM = np.array([[0], [0], [1], [-1]]) / 4
# A ratio of variances is kept between these, so that its eighth power fits in float32.
_LEAST_RATIO, _MOST_RATIO = 1e-3, 1e4


class LocalGPs(NamedTuple):
    """The teacher, projected onto each of some blocks of centres `Z_b` as `project` does:

        v_b(x) = k(x, x) - |k(x, Z_b) factor_b|^2

    Each is the teacher's variance at its own centres, and errs on the high side elsewhere.

    Attributes:
        members: T x n, positions among the centres. `np.array_split` divides each row into blocks.
            There is a row for each kernel term, since each has its own idea of a neighbour.
        factors: T x B x s x s, upper triangular. A block of under s centres uses a leading part.
    """

    members: NDArray[np.intp]
    factors: Floats

    def __call__(self, xp: Ops, kernel: Tensor, prior: Tensor, variance: Tensor) -> Tensor:
        """Compare them with another `variance`, by the ratios `w_b = variance / v_b`.

        Return the logarithms of 1 plus each of four sums: of the precisions that the blocks add to
        the prior's, and of `w^2`, `w^4` and `w^8`.
        """
        t, b, s, _ = self.factors.shape
        blocks = (own.tolist() for row in self.members for own in np.array_split(row, b))
        whitened = (
            xp.times_upper(xp.columns(kernel, own), xp.constant(factor[: len(own), : len(own)]))
            for own, factor in zip(blocks, self.factors.reshape(t * b, s, s), strict=True)
        )
        left = xp.maximum(prior - xp.concat([xp.sum_squares(one) for one in whitened]), 0.0)
        least = variance / _MOST_RATIO
        ratios = variance / (xp.from_network(left) + least)
        gains = xp.to_network(ratios - variance / (xp.from_network(prior) + least))
        w = xp.to_network(ratios) + _LEAST_RATIO
        added, squares = gains @ xp.constant(np.ones((t * b, 1))), w * w
        powers = map(xp.sum_squares, (w, squares, squares * squares))
        return xp.log(1.0 + xp.concat([added, *powers]))
