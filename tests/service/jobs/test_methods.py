"""The service serves a model of any method, and trains by none but the fKL."""

import pytest
from numpy.testing import assert_allclose

import distill
from tests.service import samples
from tests.service.harness import new_name, refused


@pytest.fixture(scope="module")
def comparison():
    options = {"method": "marginal_likelihood", "effort": "fast", "width": 4}
    return samples.quietly(distill.train, samples.TWO_OUTPUTS[0], samples.BOUNDS, **options)


def test_an_uploaded_comparison_is_served_with_its_own_noise(service, comparison):
    x = samples.points(5)
    served, local = service.client.predict(service.add(comparison), x), comparison.predict(x)
    for field in ("mean", "variance", "noise_variance"):
        assert_allclose(getattr(served, field), getattr(local, field))
    assert served.noise_variance[0, 0] != pytest.approx(samples.NOISE)


@pytest.mark.parametrize("asked", [True, False])
def test_distilling_it_again_gives_an_fkl_student(service, comparison, asked):
    name, x = service.add(comparison), samples.points(64)
    if asked:
        job = service.http.post(f"/models/{name}/redistill", json={}).json()["id"]
    else:
        job = service.client.observe(name, x, x[:, 0]).redistillation.id
    assert service.finished(job)["state"] == "succeeded"
    model = service.client.download(name)
    assert model.describe()["options"]["method"] == "fkl"
    assert model.fidelity.target_met


def test_no_route_takes_another_method(service, two_outputs):
    options = {"options": {"method": "last_layer"}}
    for path, body in {
        "/distill": {"name": new_name(), "gp": samples.ONE_POINT, **options},
        f"/models/{two_outputs}/redistill": options,
    }.items():
        response = service.http.post(path, json=body)
        refused(response, 422, "invalid_input", "options.method", "only 'fkl'", "upload")
