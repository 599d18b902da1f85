"""A kernel tree as GPyTorch modules whose parameters are logarithms, and back again."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from gpytorch import kernels as g
from gpytorch.constraints import Positive

from distill.gp import kernels as k
from distill.teachers.fit import radial


@dataclass(frozen=True)
class Parameter:
    """A logarithm with a weak Gaussian prior and hard limits, for standardised data.

    `unit` is the size of a change that matters, which puts all on one scale for the optimiser.
    """

    tensor: torch.Tensor
    centre: float
    spread: float
    limits: tuple[float, float]
    unit: float = 1.0


# A fit only asks for the Gram matrix of its rows, so these four ignore `x2`.
class _RBF(g.RBFKernel):  # type: ignore[misc]
    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **_: Any) -> torch.Tensor:
        return radial.gram(x1 / (math.sqrt(2) * self.lengthscale), radial.gaussian)


class _Matern(g.MaternKernel):  # type: ignore[misc]
    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **_: Any) -> torch.Tensor:
        z = x1 * (math.sqrt(2 * self.nu) / self.lengthscale)
        return radial.gram(z, partial(radial.matern, nu=self.nu))


class _RationalQuadratic(g.RQKernel):  # type: ignore[misc]
    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **_: Any) -> torch.Tensor:
        z = x1 / ((2 * self.alpha).sqrt() * self.lengthscale)
        return torch.mul(radial.gram(z, radial.logarithm), -self.alpha).exp_()


class _Periodic(g.PeriodicKernel):  # type: ignore[misc]
    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **_: Any) -> torch.Tensor:
        angle, radius = x1 * (2 * math.pi / self.period_length), (2 * self.lengthscale).rsqrt()
        circles = torch.cat([radius * angle.sin(), radius * angle.cos()], dim=1)
        return radial.gram(circles, radial.gaussian)


class _Categorical(g.Kernel):  # type: ignore[misc]
    has_lengthscale = True

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **_: Any) -> torch.Tensor:
        scales = self.lengthscale[0]
        distances = [(x1[:, i, None] != x2[:, i]) / scales[i] for i in range(len(scales))]
        return torch.exp(-torch.stack(distances).sum(0))


def _log() -> Any:
    return Positive(transform=torch.exp, inv_transform=torch.log)


class Fittable:
    """One node of a resolved tree. Of a product's factors, only the first has a free variance."""

    def __init__(self, node: k.Kernel, device: torch.device, *, free: bool = True) -> None:
        self._node, self._device = node, device
        self._values: dict[str, tuple[torch.Tensor, float]] = {}
        self._children: list[Fittable] = []
        self.parameters: list[Parameter] = []
        inner = self._combination(node, free) if isinstance(node, k.Sum | k.Product) else None
        self.module = g.ScaleKernel(inner or self._leaf(node), outputscale_constraint=_log())
        self._set(self.module, "outputscale", max(node.variance, 1e-300))
        if free and inner is None:
            self._fit("variance", self.module.raw_outputscale, 0.0, 3.0, (1e-6, 1e5))
        else:
            self.module.raw_outputscale.requires_grad_(False)

    def fitted(self) -> k.Kernel:
        update: dict[str, Any] = {}
        for name, (raw, power) in self._values.items():
            values = (raw.detach() / power).exp().flatten().tolist()
            update[name] = tuple(values) if name in ("lengthscale", "period") else values[0]
        if self._children:
            update["kernels"] = tuple(child.fitted() for child in self._children)
        return self._node.model_copy(update=update)

    def _combination(self, node: k.Sum | k.Product, free: bool) -> Any:
        is_sum = isinstance(node, k.Sum)
        self._children = [
            Fittable(child, self._device, free=is_sum or (free and i == 0))
            for i, child in enumerate(node.kernels)
        ]
        self.parameters += [p for child in self._children for p in child.parameters]
        modules = [child.module for child in self._children]
        return g.AdditiveKernel(*modules) if is_sum else g.ProductKernel(*modules)

    def _leaf(self, node: Any) -> Any:
        d = len(node.positions)
        if isinstance(node, k.Constant):
            return self._set(g.ConstantKernel(constant_constraint=_log()), "constant", 1.0)
        ard = {"ard_num_dims": d, "active_dims": node.positions, "lengthscale_constraint": _log()}
        # The usual distance between standardised points grows as the root of d.
        centre, power = 0.5 + math.log(d) / 2, 1.0
        match node:
            case k.RBF():
                module = _RBF(**ard)
            case k.Matern():
                module = _Matern(nu=node.nu, **ard)
            case k.Categorical():
                module = _Categorical(**ard)
            case k.RationalQuadratic():
                module = _RationalQuadratic(alpha_constraint=_log(), **ard)
                self._set(module, "alpha", node.alpha)
                self._fit("alpha", module.raw_alpha, 0.0, 2.0, (0.02, 1e3))
            case k.Periodic():
                module = _Periodic(period_length_constraint=_log(), **ard)
                self._set(module, "period_length", node.period)
                unit = min(*node.period, 1.0) / 4  # Errors in a period add up over its cycles.
                self._fit("period", module.raw_period_length, 0.0, 10.0, (1e-7, 1e3), unit=unit)
                power = 2.0  # GPyTorch does not square this kernel's lengthscale.
            case _:
                module = _ArdPolynomial(node.power, offset_constraint=_log(), **ard)
                self._set(module, "offset", max(node.offset, 1e-6))
                self._fit("offset", module.raw_offset, 0.0, 3.0, (1e-6, 1e4))
        self._set(module, "lengthscale", [value**power for value in node.lengthscale])
        limits = (1e-5**power, 1e4**power)
        raw = module.raw_lengthscale
        self._fit("lengthscale", raw, power * centre, power * 2.0, limits, power=power)
        return module

    def _set(self, module: Any, name: str, value: Any) -> Any:
        module.to(self._device, torch.float64)
        raw = getattr(module, f"raw_{name}")
        raw.data = torch.tensor(value, dtype=raw.dtype, device=raw.device).log().reshape(raw.shape)
        return module

    def _fit(
        self,
        name: str,
        raw: torch.Tensor,
        centre: float,
        spread: float,
        limits: tuple[float, float],
        *,
        unit: float = 1.0,
        power: float = 1.0,
    ) -> None:
        self._values[name] = (raw, power)
        low, high = map(math.log, limits)
        self.parameters.append(Parameter(raw, centre, spread, (low, high), unit))


class _ArdPolynomial(g.PolynomialKernel):  # type: ignore[misc]
    has_lengthscale = True

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, **options: Any) -> Any:
        return super().forward(x1 / self.lengthscale, x2 / self.lengthscale, **options)
