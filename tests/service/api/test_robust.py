import json

import numpy as np

from tests.service.harness import new_name


def test_a_job_names_the_lines_of_an_uploads_outliers(service):
    x = np.linspace(0, 6, 60)
    y = np.sin(x) + 0.05 * np.random.default_rng(0).standard_normal(60)
    y[[10, 30]] += 4
    content = "load,sag\n0.5,\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True))
    form = {"name": new_name(), "options": json.dumps({"robust": True, "kernel": "rbf"})}
    accepted = service.http.post("/distill", files={"file": ("a.csv", content)}, data=form)
    job = service.finished(accepted.json()["id"])
    assert "output 'sag': left out as outlying: 2 rows (lines 13, 33)" in job["warnings"]
    found = service.client.model(job["name"])["fidelity"]["outputs"][0]["teacher"]["outliers"]
    assert found == {"count": 2, "unit": "line", "rows": [13, 33], "observations": []}
    mean = service.client.predict(job["name"], x[[10, 30]]).mean[:, 0]
    np.testing.assert_allclose(mean, np.sin(x[[10, 30]]), atol=0.06)
