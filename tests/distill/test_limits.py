"""What is too large is refused before the work, and what a machine allows is respected."""

import subprocess
import sys
import tracemalloc
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import distill
from distill import machine
from distill.backends.single_precision import SingleProducts
from distill.data.counts import points_shape
from distill.data.inputs import Input, Inputs
from distill.options import Options
from distill.pipeline.memory import memory_to_train
from distill.teachers.spec import parse_spec
from tests.oracle import ONE_POINT

CPU = Options(device="cpu")


class Unread(Mapping):
    def __getitem__(self, *_):
        raise AssertionError("a point was read")

    __iter__ = __len__ = __getitem__


def spec_of(x):
    return ONE_POINT | {"x": x[:, None], "y": np.sin(x)}


def test_too_many_points_are_refused_unread(kernel):
    many = [Unread()] * 10**6
    for call, code in (
        (lambda: kernel.observe(many, many), "too_many_observations"),
        (lambda: kernel.observe([0, 0], many), "too_many_observations"),
        (lambda: kernel.predict(many, covariance=True), "too_large"),
        (lambda: kernel.predict([many] * 11), "too_large"),
        (lambda: kernel.predict({"x0": range(10**12), "x1": range(10**12)}), "too_large"),
        (lambda: kernel.predict_encoded(np.broadcast_to(0, (10**12, 2))), "too_large"),
        (lambda: kernel.sample(many, count=21), "too_large"),
    ):
        with pytest.raises(distill.DistillError) as refusal:
            call()
        assert refusal.value.code == code


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_the_count_is_what_reading_gives(names):
    inputs, x = Inputs(tuple(Input(name=name) for name in names)), np.ones((4, 5, len(names)))
    frame = pd.DataFrame(x[0], columns=list(names))
    records = frame.to_dict("records")
    arrays = [x, x.tolist(), list(x), torch.tensor(x), x[0, 0], [], np.array(records)]
    for given in (*arrays, frame, frame.iloc[0], frame.to_dict("list"), records[0], [records] * 2):
        assert points_shape(given, len(names)) == inputs.encode(given).shape[:-1]


def test_the_estimate_grows_as_the_measured_peak_does():
    spec = parse_spec(spec_of(np.linspace(0, 100, 3000)))
    tracemalloc.start()
    SingleProducts(spec.teachers[0].kernel_posterior.whitener)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    estimate = memory_to_train(spec, CPU) - memory_to_train(parse_spec(ONE_POINT), CPU)
    assert 0.85 * peak < estimate <= peak


def test_only_a_teacher_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 220 * 10**6)
    model, x = distill.train(spec_of(np.arange(20_000.0) % 10)), np.linspace(0, 9, 2000)
    for call in (
        lambda: distill.train(distill.Dataset(x, np.sin(x))),
        lambda: model.observe(x, np.sin(x)).redistill(),
    ):
        with pytest.raises(distill.DistillError, match=r"0\.23 GB .* 0\.22 GB") as refusal:
            call()
        assert refusal.value.code == "out_of_memory"
    assert memory_to_train(distill.Dataset(range(10_001), range(10_001)), CPU) < machine.memory()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_ulimit_refuses_a_large_spec_before_torch_is_imported():
    script = """
import resource, sys, distill, psutil
train, rows = distill.train, range(20_000)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
try:
    train({"kernel": {"type": "rbf"}, "noise_variance": 1, "x": list(rows), "y": list(rows)})
except distill.DistillError as refusal:
    print(refusal.code, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "out_of_memory False\n", done.stderr


@pytest.mark.parametrize(("own", "allowed"), [(2, 1), (1, 2)])
def test_training_keeps_to_the_allowed_threads_and_restores_the_users(monkeypatch, own, allowed):
    def counts():
        blas = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in blas)}

    monkeypatch.setattr(machine, "threads", lambda: allowed)
    seen, original = {}, torch.get_num_threads()
    torch.set_num_threads(own)
    try:
        with threadpool_limits(own):
            before = counts()
            distill.train(ONE_POINT, progress=lambda step: seen.setdefault(step.stage, counts()))
            assert (seen["measuring fidelity"], counts()) == ({1}, before)
    finally:
        torch.set_num_threads(original)


def test_long_names_and_levels_are_refused_but_open_in_a_stored_model():
    long, spec = "a" * 1001, ONE_POINT | {"kernel": {"type": "categorical"}, "x": [["a"]]}
    for change in ({"output_name": long}, {"x": [[long]]}, {"categories": {"x0": ["a", long]}}):
        with pytest.raises(distill.DistillError, match="1,001 is over the limit of 1,000"):
            distill.train(spec | change)
    model = distill.train(spec)
    old = model._state.distillation
    outputs = (old.fidelity.outputs[0].model_copy(update={"name": long}),)
    model._state.distillation = replace(
        old,
        groups=(replace(old.groups[0], names=(long,)),),
        domain=replace(old.domain, inputs=Inputs((Input(name="x0", levels=(long,)),))),
        fidelity=old.fidelity.model_copy(update={"outputs": outputs}),
    )
    opened = distill.Model.from_bytes(model.to_bytes()).redistill()
    assert opened.output_names == (long,)
    assert opened.predict([long]).mean.item() == pytest.approx(0.8)
