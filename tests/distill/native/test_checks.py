"""The core trusts no size or offset. Under the sanitizers, what it lets through must be safe."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings

from distill.backends.fusion import FusingTracer
from distill.backends.native import _core
from distill.backends.native.lowering import Program
from distill.runtime.graphs import Interface, trace
from tests.random_models import BOX, models, points

X = points(np.random.default_rng(0), 5)
OPERATIONS = _core.OPERATIONS.split()


def adding(**changes):
    """The program of `x + [1, 2]`, with some of its arguments changed."""
    arguments = {
        "values": [[0, 0, 0, 1, 2], [1, 0, 0, 1, 2], [0, 32, 0, 1, 2]],
        "instructions": [[OPERATIONS.index("ADD"), 3, 1, 2, 0, 0, 0, 1]],
        "outputs": [[3, 1, 2]],
        "arrays": (np.array([[1.0, 2.0, 0.0, 0.0]]),),
        "scratch": 64,
    } | changes
    *tables, arrays, scratch = arguments.values()
    return _core.Runnable(*map(np.array, tables), arrays, scratch, False)


def test_a_program_written_by_hand_runs_on_any_layout_of_points():
    x = np.arange(8.0).reshape(2, 4)
    for given_x in (x[:, ::2], x[:, :2].astype(">f8"), x[:0, :2], x[:, :2].astype(int)):
        assert np.array_equal(adding().run(given_x)[0], given_x + np.array([1, 2]))
    with pytest.raises(ValueError, match="expected N x 2 points"):
        adding().run(x)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scratch": 32}, "output is not a row"),
        ({"scratch": -1}, "scratch memory is out of range"),
        ({"arrays": ()}, "no such array"),
        ({"arrays": (np.ones((1, 2)),)}, "wrong type or shape"),
        ({"arrays": (np.ones((1, 4), np.float32),)}, "wrong type or shape"),
        ({"arrays": (np.ones((1, 8))[:, ::2],)}, "wrong type or shape"),
        ({"arrays": ("text",)}, "wrong type or shape"),
        ({"outputs": [[4, 1, 2]]}, "no such value"),
        ({"outputs": [[3, 1, 3]]}, "does not fit its value"),
        ({"outputs": [[3, 1, -2]]}, "out of range"),
        ({"outputs": [[3.0, 1, 2]]}, "table has the wrong type"),
        ({"instructions": [[99, 3, 1, 2, 0, 0, 0, 1]]}, "no such operation"),
        ({"instructions": [[OPERATIONS.index("ADD"), 2, 1, 2, 0, 0, 0, 1]]}, "result is not"),
        ({"instructions": [[OPERATIONS.index("ADD"), 3, 1, 0, 0, 0, 0, 1]]}, "do not fit"),
        ({"instructions": [[OPERATIONS.index("ADD"), 3, 1, 2, 0, 0, 0, 0]]}, "go together"),
        *(
            ({"instructions": [[OPERATIONS.index(name), 3, 1, 2, 0, 0, 0, 1]]}, "do not fit")
            for name in ("COPY", "GATHER", "PRODUCT", "TRIANGULAR", "GAUSSIAN", "MATERN")
        ),
    ],
)
def test_a_faulty_program_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        adding(**changes)


@settings(max_examples=12)
@given(models())
def test_a_program_with_any_entry_changed_is_refused_or_stays_in_its_memory(portable, model):
    graph = trace(FusingTracer(4, np.float32), [model.observing(2)], Interface(BOX), "gradient")
    *tables, arrays, scratch, _ = Program(graph).arguments()
    rng, refused = np.random.default_rng(model.seed), 0
    for _ in range(300):
        changed = [table.copy() for table in tables]
        table = changed[rng.choice(3, p=[0.45, 0.5, 0.05])]
        row, column = rng.integers(table.shape)
        near = table[row, column] + rng.choice([-32, -8, -1, 1, 8, 32])
        table[row, column] = rng.choice([near, rng.choice(table[:, column]), 0, scratch, 2**31 - 1])
        refused += 1
        with suppress(ValueError):
            _core.Runnable(*changed, arrays, scratch, portable).run(X)
            refused -= 1
    assert 50 < refused < 280
