"""Bayesian optimisation in BoTorch, with a student in its teacher's place.

Needs the `botorch` extra.
"""

import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.test_functions import Hartmann
from botorch.utils.sampling import draw_sobol_samples
from gpytorch.mlls import ExactMarginalLogLikelihood

import distill

FIRST_POINTS, STEPS, BATCH = 20, 5, 2

torch.manual_seed(0)
experiment = Hartmann(dim=3, negate=True)  # Its maximum is 3.863.
bounds = experiment.bounds
x = draw_sobol_samples(bounds, n=FIRST_POINTS, q=1, seed=0).squeeze(1)
y = experiment(x).unsqueeze(-1)
gp = SingleTaskGP(x, y, input_transform=Normalize(3, bounds=bounds))
fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))

model = distill.train(distill.from_botorch(gp))
best = y.max().item()
print(f"distilled {FIRST_POINTS} points: best {best:.3f}")
for step in range(1, STEPS + 1):
    acquisition = qLogExpectedImprovement(model.as_botorch(), best_f=best)
    points, _ = optimize_acqf(acquisition, bounds, q=BATCH, num_restarts=4, raw_samples=256)
    values = experiment(points)
    model = model.observe(points, values)
    if model.stale:
        model = model.redistill(refit=True)
    best = max(best, values.max().item())
    print(f"step {step}: best {best:.3f}")
