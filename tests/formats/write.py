"""Write the fixtures of the formats as they are today: `python -m tests.formats.write FOLDER`.

A released format's folder is never written again. A new version of any format gets a new folder.
"""

import gzip
import io
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import distill
from distill.hosting import HostedModel
from service.jobs import submission, trials
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import jobs, versions
from service.storage.idempotency import Key
from tests.networks import small_network
from tests.service import samples

POINTS = [[0.3, "steel", 0.1], [1.7, "brass", 0.9], [9.0, "brass", -4.0]]

_TINY = {"inducing": 2, "block": 3, "width": 4, "depth": 1, "target_kl": 0.05}
_SHARED = {"input_names": ["load", "alloy", "phase"], "noise_variance": 0.05}
_ROWS = [[i / 3, ("steel", "brass")[i % 2], i * i % 7 / 7] for i in range(7)]
SPEC = [
    {
        **_SHARED,
        "spec_version": 2,
        "fitted_noise_variance": 0.03,
        "output_name": "sag",
        "kernel": {
            "type": "product",
            "kernels": [
                {"type": "matern", "nu": 2.5, "dims": [0], "lengthscale": 2.0},
                {"type": "categorical", "dims": [1]},
                {"type": "periodic", "dims": [2], "period": 1.0, "lengthscale": 2.0},
            ],
        },
        "mean": {"type": "constant", "value": 0.5},
        "x": _ROWS,
        "y": [0.1, 0.7, 0.3, 0.9, 0.4, 1.2, 0.8],
    },
    {
        **_SHARED,
        "spec_version": 1,
        "output_name": "wear",
        "kernel": {"type": "rbf", "dims": [0, 2]},
        "inducing": {
            "x": _ROWS[:2],
            "mean": [1.0, -0.5],
            "covariance": [[0.2, 0.1], [0.1, 0.3]],
            "whitened": True,
        },
    },
]


def answers(model):
    prediction = model.predict(POINTS, gradient=True, covariance=True, precision="float64")
    names = ("mean", "variance", "mean_gradient", "covariance")
    return {name: getattr(prediction, name).tolist() for name in (*names, "noise_variance")}


def write_database(folder, model):
    """Versions 1 and 2 of `model`, a trial, an ended job, and a queued one under the key "k"."""
    with closing(Catalog(Settings(data=folder, database=None))) as catalog:

        def submit(key):
            content = json.dumps({"name": "m", "gp": SPEC, "replace": True}).encode()
            accepted = submission.check(content, submission.Envelope())
            return catalog.submit(accepted, io.BytesIO(content), key)

        first = submit(None)
        with catalog.database.write() as connection:
            first = jobs.claim(connection, first.id, "a worker")
        catalog.publish(first, HostedModel.of(model))
        catalog.discard_uploads()
        with catalog.database.read() as connection:
            loaded = versions.load(
                connection, versions.page(connection, "m", after=None, limit=1)[0]
            )
        observed = catalog.observe(loaded, POINTS[0], [1, 2], None, None, None)
        trials.set_goal(catalog.database, "m", {"minimize": model.output_names[0]})
        with catalog.database.read() as connection:
            seen = trials.read_snapshot(connection, "m")
        point = dict(zip(model.input_names, POINTS[1], strict=True))
        trials.open_trials(catalog.database, seen, [point], [], began=0, key=None)
        submit(Key("distill", "k", "its hash"))
        return observed.loaded.model


def in_a_loop():
    """With a log and a whole input, gaps, a fit on folds, forgotten rows and a surprising one."""
    y = [[np.exp(row[0]), None if i == 2 else row[2]] for i, row in enumerate(_ROWS)]
    x = [[load + 0.1, alloy, round(5 * phase)] for load, alloy, phase in _ROWS]
    data = distill.Dataset(x, y, log=["x0", "y0"], integer=["x2"])
    model = samples.quietly(distill.train, data)
    model = samples.quietly(model.observe, POINTS[:2], [[1.2, 0], [5, None]])
    model = samples.quietly(model.redistill, forget=[1, 7], bounds={"x0": [0.1, 4]})
    return samples.quietly(model.observe, x[0], [1, 1e3])


def without_rows():
    names = {"input_names": _SHARED["input_names"], "output_names": ["sag"]}
    data = distill.Dataset([], [], categories={"alloy": ["brass", "steel"]}, **names)
    return samples.quietly(distill.train, data, [[0, 2], None, [0, 1]]).observe(
        POINTS[:2], [30, 50]
    )


def of_a_function():
    def posterior(x):
        return np.sin(x[..., :1]), np.exp(-((x[..., :1] - x[..., :1].mT) ** 2))[:, None]

    source = distill.from_posterior(posterior, [[0, "brass", 0], [1, "steel", 1]])
    return samples.quietly(small_network, source, [[0, 2], None, [0, 1]], **_TINY)


def of_real_rows():
    """With a noise that varies and a slip, an output with bounds, and one that passes or fails."""
    rng = np.random.default_rng(0)
    load, alloy, phase = rng.uniform(0, 2, 60), rng.choice(["steel", "brass"], 60), rng.random(60)
    x = [[*row] for row in zip(load.tolist(), alloy.tolist(), phase.tolist(), strict=True)]
    uneven = np.sin(2 * load) + 0.01 * np.exp(1.5 * load) * rng.standard_normal(60)
    uneven[load.argmin()] += 5
    share = (80 * load - 30 + 3 * rng.standard_normal(60)).clip(0, 100)

    def fitted(y, binary=(), **given):
        data = distill.Dataset(x, y, binary=binary, log=[])
        model = samples.quietly(distill.train, data, kernel="rbf", effort="fast", **given)
        return samples.quietly(model.observe, POINTS[1], y[load.argmax()])

    return {
        "varying": fitted(uneven, noise="varying"),
        "bounded": fitted(share, bounds={"y0": [0, 100]}),
        "binary": fitted(1.0 * (load + 0.5 * rng.standard_normal(60) > 1), binary=["y0"]),
    }


def of_a_campaign():
    """With a constraint, a step, and failed runs in the first table and after it."""
    y, failed = (
        [None if i == 3 else np.sin(row[0]) for i, row in enumerate(_ROWS)],
        np.arange(7) == 3,
    )
    limits = {"steps": {"x0": 1 / 3}, "input_constraints": [{"sum": ["x0", "x2"], "max": 2.8}]}
    model = samples.quietly(distill.train, distill.Dataset(_ROWS, y, failed=failed, **limits))
    return model.observe([POINTS[1]], failed=[True])


def with_a_window():
    """With a discrepancy, and with rows that have left the window."""
    model = distill.train(SPEC[0], window=5)
    return samples.quietly(model.observe, _ROWS, np.add(SPEC[0]["y"], 2))


def overruled():
    """With a logarithm that the user chose later, and with a found relation that they dropped."""
    x = np.random.default_rng(0).uniform(0.1, 0.9, 12)
    rows = [[load, ("steel", "brass")[i % 2], 1 - load] for i, load in enumerate(x.tolist())]
    model = samples.quietly(distill.train, distill.Dataset(rows, np.exp(3 * x)), effort="fast")
    assert model.describe()["input_constraints"]
    return samples.quietly(model.redistill, log=["y0"], relations=False)


def main(folder):
    folder.mkdir(exist_ok=True)
    kernel = samples.quietly(distill.train, SPEC)
    models = {"kernel": kernel}
    terms = [SPEC[0]["kernel"], {"type": "rbf", "dims": [0], "lengthscale": 0.2, "variance": 0.3}]
    of_a_sum = SPEC[0] | {"kernel": {"type": "sum", "kernels": terms}}
    network = samples.quietly(small_network, [of_a_sum, SPEC[1]], **_TINY)
    models["network"] = network.observe(POINTS[1], [1, 0], noise_variance=0.1)
    models["lean"] = samples.quietly(small_network, SPEC[0], **_TINY | {"block": 0})
    models["comparison"] = samples.quietly(distill.train, SPEC[0], method="felbo_gp", width=4)
    curves = distill.Dataset(_ROWS, np.sin(np.arange(14)).reshape(7, 2))
    shared = samples.quietly(distill.train, curves, shared_kernel=True, effort="fast")
    models["shared"] = shared.observe(POINTS[1], [1, 0])
    models |= {"loop": in_a_loop(), "prior": without_rows()}
    models |= {"campaign": of_a_campaign(), "window": with_a_window(), "overruled": overruled()}
    models |= {"posterior": of_a_function(), **of_real_rows()}
    for name, model in models.items():
        (folder / f"{name}.distill.gz").write_bytes(gzip.compress(model.to_bytes(), mtime=0))
    with tempfile.TemporaryDirectory() as data:
        models["database"] = write_database(Path(data), kernel)
        content = Path(data, "gp-distill.sqlite").read_bytes()
    (folder / "database.sqlite.gz").write_bytes(gzip.compress(content, mtime=0))
    (folder / "spec.json").write_text(json.dumps(SPEC) + "\n")
    expected = {name: answers(model) for name, model in models.items()}
    assert np.isfinite(expected["network"]["mean"]).all()
    (folder / "answers.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
