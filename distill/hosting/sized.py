"""A model that can say what a call will cost, and refuse one that is too large, beforehand."""

from functools import cached_property

from distill.analysis import uncertain_inputs
from distill.analysis.cubature import node_count
from distill.analysis.sampling import require_drawable
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.data.input_constraints import InputConstraint
from distill.data.inputs import Inputs
from distill.hosting.costs import Costs
from distill.model import Model


class SizedModel(Model):
    @property
    def inputs(self) -> Inputs:
        return self._state.distillation.domain.inputs

    @property
    def input_constraints(self) -> tuple[InputConstraint, ...]:
        return self._state.distillation.domain.input_constraints

    def meets_constraints(self, x: Floats) -> bool:
        """Return whether all these encoded points do. Others may need a graph of their own."""
        linear = self._state.distillation.domain.linear
        if not len(linear):
            return True
        values, (low, high) = linear.values(NUMPY, x.reshape(-1, x.shape[-1])), linear.limits
        return bool(((low <= values) & (values <= high)).all())

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self._state)

    def seconds_to_predict(
        self, shape: tuple[int, ...], *, gradient: bool, covariance: bool
    ) -> float:
        """Estimate the time for `... x N` points. Raise if `predict` would refuse so many."""
        costs = self.costs
        counts.require_answerable(shape, len(self.inputs), costs.outputs, gradient, covariance)
        return costs.seconds_to_predict(shape, gradient=gradient, covariance=covariance)

    def seconds_over_inputs(self, shape: tuple[int, ...], *, gradient: bool) -> float:
        """Do the same for Gaussian inputs, as if every numeric input were uncertain."""
        uncertain_inputs.require_answerable(shape, len(self.inputs), self.costs.outputs, gradient)
        nodes = node_count(len(self.inputs.numeric))
        return self.costs.seconds_over_inputs(shape, nodes, len(self.inputs), gradient=gradient)

    def seconds_to_sample(self, shape: tuple[int, ...], count: int, *, paired: bool) -> float:
        """Estimate the time for `... x N` points. Raise if `sample` would refuse so many."""
        require_drawable(shape, self.costs.outputs, count, paired)
        return self.costs.seconds_to_sample(shape, count, paired=paired)
