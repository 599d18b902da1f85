"""A scan of a call's body agrees with parsing all of it, or else gives no result."""

import json
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distill.data.inputs import Input, Inputs
from service.serving import kinds
from service.serving.scanning import scan_body

LAYOUTS = {
    "rows": lambda rows, names: rows,
    "batches": lambda rows, names: [rows, rows],
    "mappings": lambda rows, names: [dict(zip(names, row, strict=True)) for row in rows],
    "columns": lambda rows, names: dict(zip(names, zip(*rows, strict=True), strict=True)),
}


def stub_model(names):
    """Return a stub of a model with these inputs, which is enough to read points for."""
    return SimpleNamespace(inputs=Inputs(tuple(Input(name=name) for name in names)))


def in_chunks(content, size):
    return [content[start : start + size] for start in range(0, len(content), size)]


@given(
    names=st.lists(st.sampled_from(["a", "x", "model", "b, c", "[d]"]), min_size=1, unique=True),
    count=st.integers(2, 1500),
    layout=st.sampled_from(list(LAYOUTS)),
    order=st.permutations(["model", "x", "gradient", "version"]),
    indent=st.sampled_from([None, 1]),
    size=st.sampled_from([100, 5000, 10**6]),
)
def test_json(names, count, layout, order, indent, size):
    model = stub_model(names)
    x = LAYOUTS[layout]([[0.25] * len(names)] * count, names)
    fields = {"model": "m", "x": x, "gradient": True, "version": 3}
    content = json.dumps({key: fields[key] for key in order}, indent=indent).encode()
    scanned = scan_body("json", in_chunks(content, size), {})
    shape = scanned and scanned.shape(model)
    if shape is None:
        assert {"b, c", "[d]"} & set(names)
    else:
        x = kinds.read("json", content, {}).points(model)
        assert shape == x.reshape(-1, len(names)).shape
        assert (scanned.call.model, scanned.call.version, scanned.call.graph.gradient) == (
            "m",
            3,
            True,
        )


@given(
    count=st.integers(1, 3000),
    form=st.sampled_from(["flat", "nested", "binary"]),
    order=st.permutations(range(4)),
)
def test_tensors(count, form, order):
    x, model = np.full((count, 2), 0.25), stub_model("ab")
    data = ("data", (x.ravel() if form == "flat" else x).tolist())
    if form == "binary":
        data = ("parameters", {"binary_data_size": x.nbytes})
    fields = [("name", "x"), ("datatype", "FP64"), ("shape", x.shape), data]
    tensor = dict(fields[i] for i in order)
    header = json.dumps({"inputs": [tensor], "outputs": [{"name": "covariance"}]}).encode()
    content = header + x.tobytes() * (form == "binary")
    details = {"name": "m", "version": None, "header_length": str(len(header))}
    scanned = scan_body("infer", in_chunks(content, 4000), details)
    assert (scanned.shape(model), scanned.call.joint) == (x.shape, True)
