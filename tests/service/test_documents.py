"""Callers' JSON, against Python's own parser."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.documents import parse_json
from service.errors import Malformed

ENCODINGS = ["utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be"))]
TEXTS = st.lists(st.sampled_from(["NaN", "-Infinity", "1e999", '"', "\\", ":", " ", "é", "😀"]))
DOCUMENTS = st.recursive(
    st.none()
    | st.floats()
    | st.sampled_from([float("nan"), float("inf"), -float("inf"), 1e300])
    | st.integers(-(2**63), 2**63)
    | TEXTS.map("".join),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS.map("".join), inner),
)


@given(DOCUMENTS, st.sampled_from(ENCODINGS), st.sampled_from([None, 1]), st.booleans())
def test_what_python_writes_is_read_back_in_any_encoding(document, encoding, indent, escaped):
    content = json.dumps(document, indent=indent, ensure_ascii=escaped).encode(encoding)
    assert repr(parse_json(content)) == repr(document)


@given(st.lists(st.sampled_from([*'[]{},:"\\-+.0 e', "NaN", "Infinity", "1e999", "1"]), max_size=7))
def test_what_python_refuses_is_malformed(tokens):
    content = "".join(tokens).encode()
    try:
        expected = json.loads(content)
    except ValueError:
        with pytest.raises(Malformed):
            parse_json(content)
    else:
        assert repr(parse_json(content)) == repr(expected)


@pytest.mark.parametrize(
    "content", [b"{NaN : 1}", b"[NaN, ]", b"[-NaN]", b"[01e999]", b'[NaN, "\\ud800"]', b"\xff\xfe{"]
)
def test_other_departures_from_json_are_refused(content):
    with pytest.raises(Malformed, match=r"^options: expected JSON") as refusal:
        parse_json(content, "options")
    assert refusal.value.code == "malformed_json"


def test_a_number_too_large_for_a_float_is_infinite():
    assert parse_json(b"[-1.5e999]") == [-float("inf")]


def test_a_code_page_is_refused_with_the_place_and_the_remedy():
    with pytest.raises(
        Malformed, match="byte 2 is not valid UTF-8; change its encoding"
    ) as refusal:
        parse_json('["é"]'.encode("cp1252"))
    assert refusal.value.code == "malformed_json"
