"""A GP prior in the user's units: a kernel, a mean, and the scaling in which they are stated."""

from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.gp.kernels import Kernel
from distill.records import Numbers, Positive, Record


class ConstantMean(Record):
    """The mean function `value`."""

    type: Literal["constant"] = "constant"
    value: float = 0.0


class LinearMean(Record):
    """The mean function `weights . x + bias`."""

    type: Literal["linear"] = "linear"
    weights: Numbers
    bias: float = 0.0


Mean: TypeAlias = Annotated[ConstantMean | LinearMean, Field(discriminator="type")]


class InputScaling(Record):
    """The kernel and the mean see `(x - shift) / scale`. Categorical inputs are left alone."""

    shift: Numbers = (0.0,)
    scale: Numbers = (1.0,)


class OutputScaling(Record):
    """The kernel and the mean describe `(y - shift) / scale`."""

    shift: float = 0.0
    scale: Positive = 1.0

    @classmethod
    def of(cls, y: Floats) -> Self:
        """Return the scaling that standardises `y`. A constant is scaled by its own size."""
        if not y.size:
            return cls()
        if not np.ptp(y):
            return cls(shift=float(y.flat[0]), scale=abs(float(y.flat[0])) or 1.0)
        return cls(shift=float(y.mean()), scale=float(y.std()))


class Prior(Record):
    """A GP prior. Methods that take `xp` expect points from `scale_inputs`.

    Every method answers in the units of y, with `output_scaling` undone.
    """

    kernel: Kernel
    mean: Mean = ConstantMean()
    input_scaling: InputScaling = InputScaling()
    output_scaling: OutputScaling = OutputScaling()

    def scale_inputs(self, xp: Ops, x: Tensor) -> Tensor:
        scaling = self.input_scaling
        return (x - xp.constant(scaling.shift)) / xp.constant(scaling.scale)

    def mean_at(self, xp: Ops, z: Tensor) -> Tensor:
        """Return the prior mean at scaled points, N x 1."""
        shift, scale = self.output_scaling.shift, self.output_scaling.scale
        if isinstance(self.mean, ConstantMean):
            return xp.fill(z, shift + scale * self.mean.value)
        weights = scale * np.array(self.mean.weights)[:, None]
        return z @ xp.constant(weights) + (shift + scale * self.mean.bias)

    def variance_at(self, xp: Ops, z: Tensor) -> Tensor:
        """Return the prior variance at scaled points, N x 1."""
        return self._scaled_kernel().diagonal(xp, z)

    def means(self, x: Floats) -> Floats:
        """Return the prior mean at unscaled points, as a flat array."""
        return np.asarray(self.mean_at(NUMPY, self.scale_inputs(NUMPY, x))[..., 0])

    def variances(self, x: Floats) -> Floats:
        """Return the prior variance at unscaled points, as a flat array."""
        return np.asarray(self.variance_at(NUMPY, self.scale_inputs(NUMPY, x))[..., 0])

    def covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        """Return the prior covariance between two sets of scaled points, N x M."""
        kernel = self._scaled_kernel()
        if not isinstance(b, np.ndarray) or b.ndim > 2:
            return kernel.cross_covariance(xp, a, b)
        return xp.by_rows(lambda rows: kernel.cross_covariance(xp, rows, b), a, len(b))

    def in_users_units(self) -> Self:
        """Return the same prior with its scales folded into the kernel and the mean."""
        scale, output = np.array(self.input_scaling.scale), self.output_scaling
        kernel = self.kernel.rescale_inputs(1 / np.abs(scale)).scale(output.scale**2)
        mean: ConstantMean | LinearMean
        if isinstance(self.mean, ConstantMean):
            mean = ConstantMean(value=output.shift + output.scale * self.mean.value)
        else:
            weights = output.scale * np.array(self.mean.weights) / np.abs(scale)
            bias = output.shift + output.scale * self.mean.bias
            mean = LinearMean(weights=tuple(weights.tolist()), bias=bias)
        signs = InputScaling(shift=self.input_scaling.shift, scale=tuple(np.sign(scale).tolist()))
        return type(self)(kernel=kernel, mean=mean, input_scaling=signs)

    def centred(self) -> Self:
        """Return this prior with a mean of 0."""
        scaling = OutputScaling(scale=self.output_scaling.scale)
        return self.model_copy(update={"mean": ConstantMean(), "output_scaling": scaling})

    def resolve(self, inputs: Inputs, field: str) -> Self:
        """Check this prior against `inputs`, and spell out every default."""

        def per_input(values: tuple[float, ...], name: str) -> list[float]:
            if len(values) not in (1, len(inputs)):
                raise InvalidInput(
                    f"{field}.{name}: expected one number, or one for each of the {len(inputs)} "
                    f"inputs, got {len(values)}"
                )
            return list(values * len(inputs) if len(values) == 1 else values)

        shift = per_input(self.input_scaling.shift, "input_scaling.shift")
        scale = per_input(self.input_scaling.scale, "input_scaling.scale")
        for position in inputs.categorical:
            shift[position], scale[position] = 0.0, 1.0
        if 0 in scale:
            raise InvalidInput(f"{field}.input_scaling.scale: cannot be 0")
        mean = self.mean
        if isinstance(mean, LinearMean):
            weights = per_input(mean.weights, "mean.weights")
            if any(weights[position] for position in inputs.categorical):
                raise InvalidInput(f"{field}.mean.weights: must be 0 for a categorical input")
            mean = LinearMean(weights=tuple(weights), bias=mean.bias)
        update = {
            "kernel": self.kernel.resolve(inputs, f"{field}.kernel"),
            "mean": mean,
            "input_scaling": InputScaling(shift=tuple(shift), scale=tuple(scale)),
        }
        return self.model_copy(update=update)

    def _scaled_kernel(self) -> Kernel:
        variance = self.kernel.variance * self.output_scaling.scale**2
        return self.kernel.model_copy(update={"variance": variance})
