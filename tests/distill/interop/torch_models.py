"""GPyTorch models as users write them."""

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal


class Exact(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel=None, mean=None, likelihood=None):
        super().__init__(x, y, likelihood or gpytorch.likelihoods.GaussianLikelihood())
        self.unused = gpytorch.kernels.CosineKernel()
        self.trend = mean or gpytorch.means.ConstantMean()
        self.similarity = kernel or gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x):
        return MultivariateNormal(self.trend(x), self.similarity(x))


def shaken(module):
    """`module` with parameters that all differ, as training would leave them."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            change = torch.rand(parameter.shape, generator=generator, dtype=parameter.dtype)
            if "natural_mat" in name:  # It must stay negative definite.
                parameter -= change @ change.mT
            elif "inducing_points" not in name:
                parameter += 0.6 * change - (0.0 if "raw_noise" in name else 0.2)
    return module


def snapshot(model):
    """Everything that converting `model` could disturb."""
    settings = [
        (name, vars(setting).get("_state"), getattr(setting, "_global_value", None))
        for name, setting in vars(gpytorch.settings).items()
        if isinstance(setting, type)
    ]
    return (
        [{name: id(value) for name, value in vars(part).items()} for part in model.modules()],
        {name: (value.dtype, value.tolist()) for name, value in model.state_dict().items()},
        settings,
        gpytorch.settings.min_variance.value(torch.float64),
        torch.get_rng_state().tolist(),
    )
