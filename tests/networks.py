"""Networks on sparse GPs that are far too small to serve alone, which no option asks for."""

from unittest.mock import patch

import distill


def small_network(source, *bounds, inducing=16, block=10, **options):
    """With so few inducing points, even a teacher of a few rows leaves the network work to do."""
    with patch("distill.students.candidates._SIZES", [(inducing, block, 32, 2)]):
        return distill.train(source, *bounds, features="neural", **{"effort": "fast"} | options)
