"""Look-ahead and Thompson sampling on `as_botorch()`, against the exact GP that it came from."""

import pytest
import torch
from botorch.acquisition import qKnowledgeGradient
from botorch.acquisition.active_learning import qNegIntegratedPosteriorVariance
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths, get_matheron_path_model
from torch.testing import assert_close

import distill

pytestmark = pytest.mark.filterwarnings("ignore")

CUBE = torch.tensor([[0.0, 0.0], [1.0, 1.0]]).double()
CLOSE = {"atol": 1e-5, "rtol": 1e-4}


def random(*shape, seed=0):
    return torch.rand(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def pair(outputs):
    x = random(12, 2, seed=1)
    gp = SingleTaskGP(x, torch.sin(5 * x[:, :outputs]) + x[:, 1:]).eval()
    gp.posterior(x)
    return gp, distill.train(distill.from_botorch(gp), [[0, 1], [0, 1]]).as_botorch()


@pytest.mark.parametrize("outputs", [1, 2])
def test_conditioning_twice_in_batches_equals_the_gps(outputs):
    answers = []
    for model in pair(outputs):
        model = model.condition_on_observations(random(3, 2, 2), random(4, 3, 2, outputs))
        model = model.condition_on_observations(random(4, 3, 1, 2), random(4, 3, 1, outputs))
        assert model.batch_shape == (4, 3)
        posterior = model.posterior(random(5, 2, seed=2), observation_noise=True)
        answers.append((posterior.mean, posterior.variance))
    assert_close(*answers, **CLOSE)


@pytest.mark.parametrize("kind", ["qKG", "qNIPV"])
def test_looking_ahead_gives_the_gps_values_and_has_their_gradients(kind):
    answers = []
    for model in pair(1):
        sampler = SobolQMCNormalSampler(torch.Size([8]), seed=0)
        if kind == "qKG":
            acquisition, x = qKnowledgeGradient(model, 8, sampler=sampler), random(3, 10, 2)
        else:
            acquisition, x = qNegIntegratedPosteriorVariance(model, random(30, 2)), random(3, 2, 2)
        answers.append(acquisition(x))
    assert_close(*answers, **CLOSE)
    assert torch.autograd.gradcheck(acquisition, x.requires_grad_(), fast_mode=True)
    assert optimize_acqf(acquisition, CUBE, 1, 2, 8, {"maxiter": 3})[0].shape == (1, 2)


@pytest.mark.parametrize("outputs", [1, 2])
def test_paths_have_the_gps_shapes_and_moments(outputs):
    torch.manual_seed(0)
    x, news = random(4, 2), (random(1, 2), random(1, outputs) + 1)
    gp, ours = (model.condition_on_observations(*news) for model in pair(outputs))
    draws = get_matheron_path_model(ours, torch.Size([500]))(x)
    assert draws.shape == (500, 4, outputs)
    exact = gp.posterior(x)
    assert ((draws.mean(0) - exact.mean) / exact.variance.sqrt()).abs().max() < 0.2
    assert_close(draws.var(0), exact.variance, rtol=0.3, atol=0)


def test_thompson_sampling_climbs_a_path():
    torch.manual_seed(0)
    ours = pair(1)[1]
    paths = draw_matheron_paths(ours, torch.Size([2]))
    assert torch.autograd.gradcheck(paths, random(3, 2).requires_grad_(), atol=1e-4)
    acquisition = PathwiseThompsonSampling(ours)
    value = optimize_acqf(acquisition, CUBE, q=2, num_restarts=4, raw_samples=64)[1]
    assert value >= acquisition(random(300, 2, 2)).max()
