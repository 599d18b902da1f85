import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.tables import parse_points, read_table, spec_in
from distill.tables.encoding import to_utf8
from distill.tables.to_points import ModelSchema
from tests.distill.tables.samples import CSV, FRAME, assert_is_the_sample, parse, refusal

WESTERN = [
    "T (°C)",
    "d (µm)",
    "A [m²]",
    "Ø",
    "€",
    "a±b",
    "é",
    "Größe",
    "Å",
    "½",
    "año",
    "BMI",
    "MZ",
]
OTHER = ["ΔT", "温度", "масса", "λ₁", "√x", "№", "CO₂", "→", "długość"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def table(names, rows=3):
    lines = [",".join([f"{row}.5"] * len(names)) for row in range(rows)]
    return "\r\n".join([",".join(names), *lines, ""])


def names_in(dataset):
    return [*dataset.input_names, *dataset.output_names]


def headers(words):
    return st.lists(st.sampled_from(words), min_size=2, max_size=4, unique=True)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.tuples(headers(WESTERN), st.just("cp1252"))
    | st.tuples(headers(WESTERN + OTHER), st.sampled_from(UNICODE)),
    st.sampled_from([3, 300]),
)
def test_unicode_and_western_names_are_read_unasked(written, rows):
    names, encoding = written
    assert names_in(parse(table(names, rows).encode(encoding))) == names


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_below_the_first_rows(encoding):
    content = "m,y\n" + "steel,1.5\n" * 40_000 + "béton,2.5\n"
    assert parse(content.encode(encoding)).inputs.items[0].levels == ("béton", "steel")


SCRIPTS = {
    "cp1251": ["температура,давление", "x1,x2,выход", "ширина,висота,вага"],
    "cp1253": ["θερμοκρασία,πίεση", "μήκος,πλάτος,ύψος"],
    "cp1255": ["טמפרטורה,לחץ", "משקל,גיל,מחיר"],
    "cp1256": ["الحرارة,الضغط", "زمان,فشار,دما"],
    "cp874": ["อุณหภูมิ,ความดัน", "ราคา,อายุ,จำนวน"],
    "cp932": ["試験の温度,最大のたわみ", "温度,圧力,収率", "サンプル,荷重,ひずみ"],
    "gbk": ["温度,压力,产率", "时间,y", "转速(rpm),扭矩(Nm)"],
    "cp949": ["온도,압력,수율", "시험 시간,인장 강도"],
    "big5": ["溫度,壓力,產率", "樣品長度,試驗時間,抗拉強度"],
}


@pytest.mark.parametrize("encoding", SCRIPTS)
def test_another_script_needs_its_encoding_and_is_never_misread_in_silence(encoding):
    for header in SCRIPTS[encoding]:
        names = header.split(",")
        content = table(names).encode(encoding)
        try:
            message = " ".join(parse(content).warnings)
        except InvalidInput as error:
            message = str(error)
        assert "`encoding`" in message
        assert names_in(parse(content, encoding=encoding)) == names


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])))
def test_utf8_is_never_taken_for_anything_else(text):
    content = f"a{text}\n".encode()
    assert to_utf8(content, None) == (content, ())


def test_western_rows_added_to_a_file_with_a_mark():
    content = "m,y\nsteel,1.5\n".encode("utf-8-sig") + "béton,2.5\n".encode("cp1252")
    assert parse(content).inputs.items[0] == Input(name="m", levels=("béton", "steel"))


@pytest.mark.parametrize("filler", [b"\x1a", bytes(300)])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_filler_after_the_last_line(encoding, filler):
    assert names_in(parse(table(["é", "y"]).encode(encoding) + filler)) == ["é", "y"]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", ["długość", "siła"]),
        ("Windows-1251", ["вес", "ток"]),
        ("big5", ["溫", "y"]),
    ],
)
def test_another_code_page_is_named_as_the_warning_says(tmp_path, encoding, names):
    path = tmp_path / "data.csv"
    path.write_bytes(table(names).encode(encoding))
    (warning,) = read_table(path).warnings
    assert "read as Windows-1252" in warning and "`encoding`" in warning
    dataset = read_table(path, encoding=encoding)
    assert (names_in(dataset), dataset.warnings) == (names, ())
    trained = ModelSchema(Inputs((Input(name=names[0]),)))
    points = parse_points(path.read_bytes(), "", trained, encoding=encoding)
    assert points.x.ravel().tolist() == [0.5, 1.5, 2.5]


def test_a_spec_takes_an_encoding_too():
    spec = {"kernel": {"type": "rbf"}, "input_names": ["масса"]}
    content = json.dumps(spec, ensure_ascii=False).encode("cp1251")
    assert spec_in(content, "gp.json", encoding="cp1251") == spec
    western = spec | {"input_names": ["Länge", "T (°C)"]}
    assert spec_in(json.dumps(western, ensure_ascii=False).encode("cp1252"), "gp.json") == western


@pytest.mark.parametrize(("saved", "named"), [("utf-8-sig", "utf8"), ("cp1252", "latin-1")])
def test_a_named_encoding_leaves_no_mark_and_no_warning(saved, named):
    assert_is_the_sample(parse(CSV.encode(saved), encoding=named))


@pytest.mark.parametrize("name", ["cp12511", "", "hex", "rot13", "punycode", "undefined", "\0", 5])
def test_what_is_no_text_encoding_is_refused(name):
    assert f"encoding: {name!r} is not a known text encoding" in refusal(CSV, encoding=name)


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (CSV.encode("cp1252"), "utf-8", "is not text in utf-8 (byte 5: invalid continuation byte)"),
        (table(["tloušťka", "y"]).encode("cp1250"), None, "is not text in UTF-8, UTF-16 or"),
        (CSV.encode("utf-16-le"), "cp1252", "line 1 has a zero byte"),
        (random.Random(0).randbytes(1000).replace(b"\0", b""), None, "is not text"),
    ],
    ids=range(4),
)
def test_bytes_that_do_not_decode_are_refused_with_the_option(content, encoding, cause):
    message = refusal(content, encoding=encoding)
    assert cause in message and "`encoding`" in message


def test_only_text_has_an_encoding():
    assert "encoding: only a text file" in refusal(FRAME.to_parquet(), encoding="cp1251")
