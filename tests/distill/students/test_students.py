import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.backends.single_precision import SingleProducts
from distill.options import Options
from distill.pipeline.task import prepare
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.students.projection import project
from distill.students.training import Trainer
from tests import oracle
from tests.networks import small_network

UNTRAINED = {"inducing": 2, "block": 2, "max_seconds": 0.001}


def scorer_of(spec):
    task = prepare(spec, options=Options())
    teacher = task.source.teachers[0]
    return TeacherOracle.of(teacher, teacher.support, task.domain.transformed, Run(task.options))


def test_auto_picks_a_network_that_meets_its_target_and_the_report_is_true(
    rough_spec, rough, points_in
):
    fidelity, x = rough.fidelity, points_in(rough, 1000)
    assert (fidelity.features, fidelity.target_met, fidelity.warnings) == ("neural", True, ())
    assert fidelity.outputs[0].curve[-1][0] > 0
    measured = oracle.kl(rough.predict(x), *oracle.moments(rough_spec, x)).mean()
    assert measured < 0.005
    assert fidelity.kl_domain == pytest.approx(measured, rel=0.3)


def test_a_small_teacher_is_kept_whole(kernel):
    fidelity = kernel.fidelity
    assert (fidelity.features, fidelity.size) == ("kernel", 120)
    assert max(fidelity.kl_data, fidelity.kl_domain) < 1e-12


def test_a_teacher_of_low_rank_gets_few_kernel_features(points_in):
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 2.0}, rows=1000, inputs=2)
    model = distill.train(spec)
    assert model.fidelity.features == "kernel"
    assert model.fidelity.size <= 64
    assert "in effect a sparse GP" in str(model.fidelity)
    x = points_in(model, 300)
    assert oracle.kl(model.predict(x), *oracle.moments(spec, x)).mean() < 0.01


@given(oracle.kernel_trees, st.integers(1, 12), st.sampled_from([1.5, 3, 100]))
def test_a_projection_is_never_much_more_confident_than_its_teacher(kernel, size, reach):
    spec = oracle.spec_for(kernel, rows=40)
    student = project(scorer_of(spec), spec["x"][:size])
    x = np.random.default_rng(size).uniform(-2 * reach, 2 * reach, (50, 3))
    assert (student.moments(x)[1] > 0.499 * oracle.moments(spec, x)[1]).all()


def test_the_gate_refuses_an_unfaithful_student(spec):
    with pytest.raises(distill.DistillError, match=r"not faithful enough.*max_kl = 0.5") as error:
        small_network(spec, **UNTRAINED)
    assert error.value.code == "fidelity_gate"


@pytest.fixture
def overconfident(monkeypatch):
    """Options with which a network keeps first weights that give it 0.6 of the right std."""
    start = Trainer.start

    def lowered(trainer, widths):
        weights = start(trainer, widths)
        weights[-1][-1, 0] = 2 * np.log(0.6)
        return weights

    monkeypatch.setattr(Trainer, "start", lowered)
    return {"features": "neural", "max_seconds": 0.001}


def test_a_student_that_is_overconfident_is_made_cautious(spec, overconfident, points_in):
    with pytest.warns(distill.DistillWarning, match="above target_kl"):
        model = distill.train(spec, **overconfident)
    x = points_in(model, 500)
    ratio = model.predict(x).std[:, 0] / oracle.std_of(spec)(x)
    assert 0.7 < model.fidelity.outputs[0].std_ratio.min <= ratio.min() < 0.85


def test_the_gate_refuses_one_that_stays_overconfident_whatever_its_kl(
    spec, overconfident, monkeypatch
):
    monkeypatch.setattr("distill.students.caution.SAFE_RATIO", 0.1)
    with pytest.raises(
        distill.DistillError, match=r"std falls to 0\.[56]\d of the teacher's"
    ) as error:
        distill.train(spec, **overconfident, max_kl=1e9)
    assert error.value.code == "fidelity_gate"


def test_without_the_gate_a_miss_is_published_with_a_warning(spec):
    with pytest.warns(distill.DistillWarning, match="above target_kl = 0.01"):
        model = small_network(spec, **UNTRAINED, max_kl=None)
    assert not model.fidelity.target_met
    assert model.fidelity.outputs[0].curve[-1][0] == 0
    assert "MISSED" in str(model.fidelity)


def test_the_seed_fixes_the_model_and_torch_is_left_as_it_was(spec):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    files = []
    for seed, mode in ((1, torch.enable_grad), (1, torch.inference_mode), (2, torch.no_grad)):
        with mode():
            model = small_network(spec, target_kl=0.1, seed=seed)
        assert model.fidelity.target_met
        files.append(model.to_onnx())
    assert files[0] == files[1] != files[2]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"efort": "fast"}, "unknown field 'efort' .did you mean 'effort'"),
        ({"effort": "max"}, "options.effort: unknown value 'max'"),
        ({"kernel": "rbff"}, "options.kernel: unknown kernel 'rbff'"),
        ({"kernel": "rbf"}, "a GP spec has its own kernel"),
        ({"features": "kernel", "width": 8}, "options.width: describes a network"),
        ({"bounds": [[1, 0]]}, r"low \(1\) is above high \(0\)"),
        ({"target_kl": float("nan")}, "options.target_kl"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(distill.DistillError, match=message):
        distill.train(oracle.ONE_POINT, **options)


def test_cuda_is_refused_where_there_is_none(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(distill.DistillError, match="no CUDA device"):
        distill.train(oracle.ONE_POINT, device="cuda")


def test_bounds_that_hold_no_row_are_pointed_out():
    with pytest.warns(distill.DistillWarning, match="no training row lies inside the bounds"):
        distill.train(oracle.ONE_POINT, [[1, 2]], seed=np.int64(1))


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("noise", [0.05, 1e-9])
def test_training_targets_are_right_in_whatever_precision_is_chosen(scale, noise, monkeypatch):
    monkeypatch.setattr("distill.students.oracle._FEWEST_FOR_FLOAT32", 10)
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 1.0}, rows=200, noise=noise)
    scaled = {"kernel": spec["kernel"] | {"variance": scale**2}, "y": scale * spec["y"]}
    run = Run(Options())
    teacher = scorer_of(spec | scaled | {"noise_variance": noise * scale**2})
    x = teacher.sampler.like_data(200, np.random.default_rng(0))
    mean, variance = oracle.moments(spec, x)
    scored = teacher.targets(x, run, training=True)
    assert scored.kl(scale * mean, scale**2 * variance).max() < 1e-4
    assert isinstance(teacher._quickest, SingleProducts) == (noise == 0.05)
