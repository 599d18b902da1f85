"""The report in plain words, as text and as a notebook's HTML."""

from xml.etree import ElementTree

import pytest

from distill.hosting import HostedModel
from distill.report.figures import Latency, break_even
from distill.report.verdict import Memory, judge
from tests.service import samples
from tests.service.page import awkward

GOOD_SCORE = {"r2": 0.95, "coverage": 0.95}


def report(*, ratio=None, score=GOOD_SCORE, student=(10, 100), **changes):
    """Of a close network with 50 features and a teacher of 1,000 rows, but for `changes`."""
    whole = awkward.hostile().fidelity
    output = whole.outputs[0]
    held_out = score and output.teacher.held_out.model_copy(update=GOOD_SCORE | score)
    teacher = output.teacher.model_copy(update={"rows": 1000, "size": 1000, "held_out": held_out})
    fields = {"features": "neural", "size": 50, "teacher": teacher}
    fields["std_ratio"] = output.std_ratio.model_copy(update=ratio)
    return whole.model_copy(
        update={
            "outputs": (output, output.model_copy(update=fields | {"name": "b"} | changes)),
            "student_latency_us": Latency(one_point=student[0], thousand_points=student[1]),
            "teacher_latency_us": Latency(one_point=40, thousand_points=3000),
            "speedup": 40 / student[0],
        }
    )


@pytest.mark.parametrize(
    ("changes", "trust", "words"),
    [
        ({}, "yes", "follows its teacher closely"),
        ({"score": None}, "caution", "was not checked"),
        ({"kl_domain": 0.02}, "caution", "Output 'b': the student only roughly follows"),
        ({"kl_data": 0.002, "target_met": False}, "caution", "missed your target"),
        ({"correlation_error": 0.3}, "caution", "correlations"),
        ({"score": {"r2": 0.1}}, "caution", "teacher itself is poor"),
        ({"score": {"coverage": 0.5}}, "caution", "teacher itself is overconfident"),
        # Both met a target of the user's own, however generous that was.
        ({"kl_data": 0.6}, "no", "does not follow"),
        ({"ratio": {"min": 0.69}}, "caution", "student is overconfident"),
        ({"ratio": {"min": 0.49}}, "no", "student is overconfident"),
        ({"slope_error": 0.4}, "caution", "gradient of its standard deviation is off by 40%"),
    ],
)
def test_the_worst_finding_decides_and_comes_first(changes, trust, words):
    verdict = judge(report(**changes))
    assert verdict.trust == trust and words in verdict.reasons[0]
    assert trust != "no" or "closely" not in str(verdict)


def test_whether_distilling_paid():
    assert judge(report(), Memory(student=10, teacher=2000)).payoff == (
        "Distilling paid: the student is 4.0 times faster for one point and "
        "30 times faster for 1,000, and 200 times smaller. "
        f"{report().break_even:,} single predictions repay its training."
    )
    assert judge(report(student=(38, 6000)), Memory(student=30, teacher=20)).payoff == (
        "Distilling did not pay: the student is about as fast for one point "
        "and 2.0 times slower for 1,000, and 1.5 times larger."
    )
    assert judge(report(kl_data=3)).payoff.startswith("Distilling did not pay")
    whole = HostedModel.of(samples.two_outputs()).verdict
    assert "compressed nothing" in whole.payoff
    assert whole.memory.teacher == 2 * 8 * (12 * 3 + 12 + 12 + 12 * 12)
    assert whole.memory.student == pytest.approx(whole.memory.teacher, rel=0.1)


def test_a_student_that_is_not_quicker_says_so_first():
    slow = report(student=(38, 6000))
    assert judge(slow).reasons[0].startswith("The student is not quicker than its teacher: a batch")
    assert str(slow).startswith("The student is not quicker")
    assert "not quicker" not in repr(report())


@pytest.mark.parametrize(("ours", "expected"), [(10.0, 100_000), (40.0, None), (50.0, None)])
def test_break_even_is_the_training_time_over_the_time_saved(ours, expected):
    student, teacher = (Latency(one_point=time, thousand_points=1) for time in (ours, 40.0))
    assert break_even(student, teacher, 3.0) == expected


def test_observations_are_not_vouched_for():
    assert judge(report(), observed=1).reasons[-1].startswith("1 observation was added since")
    x = samples.points(64)
    assert "distil it again" in repr(samples.two_outputs().observe(x, x[:, :2]))
    assert judge(report(), observed=64, stale=True).trust == "caution"


def test_text_stays_text_in_a_notebook():
    model = awkward.hostile()
    for shown in (model, model.fidelity):
        assert "You can trust" in repr(shown)
        tree = ElementTree.fromstring(shown._repr_html_().replace("<details open>", "<details>"))
        assert not {"script", "img", "b"} & {element.tag for element in tree.iter()}
        text = "".join(tree.itertext())
        assert "You can trust" in text and awkward.SCRIPT in text and awkward.OUTPUT in text


@pytest.mark.parametrize(("kl", "words"), [(3, "does not follow"), (0.02, "only roughly follows")])
def test_what_is_wrong_comes_before_speed(kl, words):
    first, second = judge(report(student=(38, 6000), kl_data=kl)).reasons
    assert words in first and "not quicker" in second
