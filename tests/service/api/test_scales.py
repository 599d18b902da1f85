"""Logarithms, quantiles, missing outputs and posteriors' models, through the real server."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from tests.service import samples
from tests.service.harness import new_name, refused

RNG = np.random.default_rng(0)
RATE, LAYERS = 10 ** RNG.uniform(-5, -1, 70), RNG.integers(1, 6, 70)
LIFE = np.exp(LAYERS / 2 + np.sin(np.log10(RATE)) + 0.03 * RNG.standard_normal(70))
COST = np.where(LAYERS > 1, LAYERS + np.log10(RATE) + 0.03 * RNG.standard_normal(70), np.nan)
MARKS = {"log": ["rate", "life"], "integer": ["layers"]}
QUICK = {"effort": "fast", "kernel": "rbf"}


def test_a_dataset_and_its_file_give_the_model_that_python_does(service, tmp_path):
    data = distill.Dataset({"rate": RATE, "layers": LAYERS}, {"life": LIFE, "cost": COST}, **MARKS)
    rows = np.column_stack([RATE, LAYERS, LIFE, COST]).tolist()
    lines = ["rate,layers,life,cost", *(",".join(map(str, row)).replace("nan", "") for row in rows)]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    client, x, names = service.client, [[1e-3, 2], [0.05, 4]], [new_name(), new_name()]
    client.distill(data, names[0], **QUICK).wait()
    client.distill(tmp_path / "t.csv", names[1], target=["life", "cost"], **MARKS, **QUICK).wait()
    y = [[3.0, None], [None, 2.7]]
    expected = distill.train(data, **QUICK).observe(x, y).predict(x)
    for name in names:
        client.observe(name, x, y)
        assert client.model(name).items() >= MARKS.items()
        assert_allclose(client.predict(name, x).quantile(0.1), expected.quantile(0.1), rtol=1e-4)
    query = f"/predict?model={name}&x=1e-3,2&x=0.05,4&quantile=0.1&quantile=0.5"
    quantiles = service.http.get(query).json()["quantiles"]
    assert_allclose(quantiles, [expected.quantile(0.1), expected.quantile(0.5)], rtol=1e-4)
    refused(service.http.get(f"{query}&quantile=1"), 422, "invalid_input", "quantile")
    refused(service.http.get(f"{query}&x=0,1"), 422, "invalid_input", "above 0")


@pytest.mark.slow
def test_a_posteriors_model_is_served_and_observes_but_is_not_distilled_again(service):
    def posterior(x):
        return np.sin(x), np.exp(-((x - x.mT) ** 2))[:, None]

    source, name = distill.from_posterior(posterior, noise_variance=0.1), new_name()
    with pytest.raises(distill.DistillError, match="only in this process"):
        service.client.distill(source, name)
    service.client.upload(
        samples.quietly(distill.train, source, [0, 1], **samples.TINY_NETWORK), name
    )
    observed = service.client.observe(name, np.linspace(0, 1, 12), np.zeros(12))
    assert (observed.stale, observed.redistillation) == (True, None)
    with pytest.raises(distill.DistillError, match="does not keep its teacher"):
        service.client.redistill(name)
