import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.errors import InvalidInput
from distill.tables import spec_in
from tests.distill.tables.samples import CSV, FRAME, assert_is_the_sample, parse, refusal

SPEC = {"kernel": {"type": "rbf"}, "noise_variance": 0.25, "x": [[0.0]], "y": [1.0]}
DATASET = {
    "x": [[1.0, "steel"], [2.5, "brass"]],
    "y": [0.3, 0.7],
    "noise_variance": [0.1, 0.2],
    "input_names": ["load", "alloy"],
    "output_names": ["sag"],
    "categories": {"alloy": ["steel", "brass"]},
}
SHAPES = {
    **{shape: FRAME.to_json(orient=shape) for shape in ("records", "columns", "index", "split")},
    "table": FRAME.to_json(orient="table", index=False),
    "lines": FRAME.to_json(orient="records", lines=True),
    "lists": json.dumps(FRAME.to_dict("list"), indent=2),
    "rows": json.dumps([list(FRAME.columns), *FRAME.to_numpy().tolist()]),
    "wrapped": json.dumps({"count": 6, "results": FRAME.to_dict("records")}),
    "numbers as text": FRAME.astype(str).to_json(orient="records"),
    "utf-16": FRAME.to_json(orient="records").encode("utf-16"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_usual_shape_gives_the_sample(shape):
    assert_is_the_sample(parse(SHAPES[shape]))


def test_records_are_matched_by_name_and_gaps_are_counted():
    dataset = parse('[{"a": {"b": 1.5}, "y": 2}, {"y": 4, "a": {"b": 3}}, {"y": 5}, {"y": NaN}]')
    assert (dataset.input_names, dataset.x.tolist()) == (("a.b",), [[1.5], [3]])
    assert "dropped 2 of 4 rows" in dataset.warnings[0]


def test_a_field_that_the_first_record_lacks_does_not_become_the_target():
    records = [{"a": 1.5, "y": 2}, {"a": 2.5, "b": 0.5, "y": 3}, {"a": 4.5, "b": 0.25, "y": 7}]
    dataset = parse(json.dumps(records))
    assert (dataset.input_names, dataset.output_names) == (("a", "b"), ("y",))


@pytest.mark.parametrize("document", [DATASET, {"dataset": DATASET}])
def test_the_dataset_object_of_the_api(document):
    dataset = parse(json.dumps(document), target=["sag"])
    assert (dataset.x.tolist(), dataset.noise_variance.tolist()) == (
        [[1, 0], [2.5, 1]],
        [[0.1], [0.2]],
    )
    assert "leave `ignore` out" in refusal(json.dumps(document), ignore="load")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 1, "y": 2},\n]', "line 1, character 18: is not valid JSON: trailing"),
        ('// exported\n[{"a": 1, "y": 2}]', "is not valid JSON: it starts with a comment"),
        ('{"a": [1, 2], "y": [3]}', "'y' has 1 values, but 'a' has 2"),
        ("[[1, 2], [3], [4, 5]]", "row 2 has 1 value"),
        ('{"columns": ["a", "y"], "data": [[1, 2], [3]]}', "row 2 has 1 values for 2 columns"),
        ('[{"a": 1, "y": 2}, 3]', "row 2: 3 is not shaped like row 1"),
        ('[{"a": 1, "a": 2, "y": 2}]', "'a' appears twice"),
        ('[{"a": [1, 2], "y": 2}]', "column 'a' holds lists"),
        ('{"x": [[1], [2]], "y": [1, 2], "noise": 1}', "unknown field 'noise'"),
        (json.dumps({"name": "m", "dataset": DATASET}), "is a whole request"),
        (json.dumps(SPEC), "is a GP spec"),
        ("[" * 5000, "depth limit exceeded"),
        ("[" * 500 + "]" * 500, "nested too deeply"),
        ("[]", "has no rows"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spec", [SPEC, [SPEC, SPEC], {"kernel": {"type": "rbf"}}])
def test_a_spec_is_found_even_if_it_is_incomplete(spec, encoding):
    assert spec_in(json.dumps(spec).encode(encoding), "gp.json") == spec


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        json.dumps(DATASET),
        '[{"kernel": "rbf", "x": 1, "y": 2}]',
        '{"kernel": ["rbf"], "x": [1], "y": [2]}',
        '{"kernel": {"0": "rbf"}, "y": {"0": 2}}',
    ],
)
def test_a_table_is_no_spec_even_with_a_column_named_kernel(content):
    assert spec_in(content.encode(), "data.json") is None


def test_a_broken_spec_is_refused_as_json():
    with pytest.raises(InvalidInput, match=r"gp\.json: line 1, character \d+: is not valid JSON"):
        spec_in(json.dumps(SPEC)[:-1].encode(), "gp.json")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([1.234, -2.5, 7, math.nan]), max_size=5),
    st.sampled_from(["NaN cut", 'a": "b', "Infinity \\", "} {", "é:"]),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_what_python_writes_is_read_back(numbers, level, indent, as_lines):
    records = [{"m": level, "x": x, "y": 0.5} for x in [3.5, *numbers]]
    parts = records if as_lines else [records]
    dataset = parse("\n".join(json.dumps(part, indent=indent) for part in parts), keep=["m", "x"])
    assert dataset.inputs.decode(dataset.x) == [[level, x] for x in [3.5, *numbers] if x == x]


def test_an_error_in_json_lines_has_its_own_line():
    assert "line 3, character 7" in refusal('{"a": 1}\n{"a": 2}\n{"a": }\n{"a": 4}')
