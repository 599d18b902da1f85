"""Lets CasADi take values and first derivatives from the native runtime.

A callback gives the values `v` and the Jacobian `J` at a point, and that point `x0` itself. CasADi
is told that none of them varies. So `v + J (x - x0)` has the right value and first derivatives at
every `x`, and no second ones, which makes a solver's Hessian that of Gauss-Newton.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import casadi
import numpy as np

from distill.backends.graph import Compiled
from distill.backends.ops import Floats

# CasADi does not keep a callback alive. Each stays here for as long as its function is in use.
_in_use: list[tuple[Any, "_Linearisation"]] = []


class _Latest(NamedTuple):
    """A solver asks for values and derivatives in separate calls, at the same arguments."""

    parameters: Floats
    run: Compiled
    x: Floats
    results: list[Floats]


class _Linearisation(casadi.Callback):
    """From `x`, d x N, and the parameters to `x` again, the q x N values and their Jacobian."""

    def __init__(
        self, given: Callable[[Floats], Compiled], x: Any, parameters: Any, values: int
    ) -> None:
        super().__init__()
        (d, n), self._given = x.shape, given
        self._inputs = [x.sparsity(), parameters.sparsity()]
        self._outputs = [
            casadi.Sparsity.dense(*one) for one in ((d, n), (values, n), (d, values * n))
        ]
        self._latest: _Latest | None = None
        self.construct("linearisation", {"is_diff_in": [True, False]})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, i: int) -> Any:
        return self._inputs[i]

    def get_sparsity_out(self, i: int) -> Any:
        return self._outputs[i]

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: Sequence[Any], results: Sequence[Any]) -> int:
        # CasADi passes None for an argument of zeros, and for a result that it does not need.
        x, parameters = (
            np.zeros(shape.nnz()) if buffer is None else np.frombuffer(buffer)
            for buffer, shape in zip(arguments, self._inputs, strict=True)
        )
        latest = self._latest
        if latest is None or not np.array_equal(parameters, latest.parameters):
            parameters = parameters.copy()
            latest = _Latest(parameters, self._given(parameters), x[:0], [])
        if not np.array_equal(x, latest.x):
            x = x.copy()
            answers = latest.run(x.reshape(self._inputs[0].shape[::-1]))
            latest = latest._replace(x=x, results=[x, *answers])
        self._latest = latest
        for buffer, result in zip(results, latest.results, strict=True):
            if buffer is not None:
                np.frombuffer(buffer)[:] = result.ravel()
        return 0

    def has_jac_sparsity(self, output: int, argument: int) -> bool:
        return True

    def get_jac_sparsity(self, output: int, argument: int, symmetric: bool) -> Any:
        return casadi.Sparsity(self._outputs[output].nnz(), self._inputs[argument].nnz())

    def has_forward(self, directions: int) -> bool:
        return True

    def has_reverse(self, directions: int) -> bool:
        return True

    def get_forward(self, directions: int, name: str, *names_and_options: Any) -> Any:
        return self._zeros(directions, self._inputs, self._outputs, name, *names_and_options)

    def get_reverse(self, directions: int, name: str, *names_and_options: Any) -> Any:
        return self._zeros(directions, self._outputs, self._inputs, name, *names_and_options)

    def _zeros(
        self, directions: int, seeds: list[Any], results: list[Any], name: str, *others: Any
    ) -> Any:
        """Return a derivative that reads none of its arguments, and whose results are all 0."""
        shapes = [one.shape for one in (*self._inputs, *self._outputs)]
        shapes += [(one.size1(), one.size2() * directions) for one in seeds]
        unread = [casadi.MX.sym("unread", casadi.Sparsity(*shape)) for shape in shapes]
        zeros = [casadi.MX(one.size1(), one.size2() * directions) for one in results]
        return casadi.Function(name, unread, zeros, *others)


def linearised(given: Callable[[Floats], Compiled], x: Any, parameters: Any, values: int) -> Any:
    """Return the q `values` at each column of `x`, as q x N expressions of first order.

    `given(parameters)(points)` gives the N x q values and their N x q x d gradients.
    """
    callback, n = _Linearisation(given, x, parameters, values), x.size2()
    at, result, gradients = callback(x, parameters)
    steps = (x - at)[:, np.arange(n).repeat(values).tolist()]
    result += casadi.reshape(casadi.sum1(gradients * steps), values, n)
    options: dict[str, Any] = {"never_inline": True, "is_diff_in": [True, False]}
    function = casadi.Function("linearised", [x, parameters], [result], options)
    _in_use[:] = [pair for pair in _in_use if pair[0].alive()]
    _in_use.append((casadi.WeakRef(function), callback))
    return function(x, parameters)
