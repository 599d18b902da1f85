"""A model reads later tables as it read the one that it was trained on."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from distill.tables import ModelSchema, parse_measurements
from tests.distill.tables.samples import parse

pytestmark = pytest.mark.filterwarnings("ignore::distill.DistillWarning")

HEADER = "date,load,sag,mass (kg),s1,s2\n"
DAY = np.datetime64("2024-02-01").astype(int)


@pytest.fixture(scope="module")
def model():
    """Return a model that was saved and loaded, since its file must record how it was read."""
    rows = [f"{45294 + 9 * i},{1 + i * 7 % 5} kN,{2 + i / 4},{9 - i / 2},0.1,0.2" for i in range(8)]
    text = HEADER + "\n".join([*rows, "45300,2 kN,-999,7,0.1,0.2"])
    data = parse(text, target=["sag", "mass"], noise_std=["s1", "s2"], missing=["n.m.", 777])
    with warnings.catch_warnings(action="ignore"):
        trained = distill.train(data, effort="fast", features="kernel")
    return distill.Model.from_bytes(trained.to_bytes())


@pytest.fixture(params=["file", "frame"])
def observe(request, model, tmp_path):
    """Return a function that observes the table `text`, and gives the model's last row."""

    def observe(text, **options):
        (path := tmp_path / "results.csv").write_text(text)
        table = path if request.param == "file" else pd.read_csv(path)
        rows = model.observe(table, **options).rows()
        assert len(rows["id"]) == 10
        return {name: values[-1] for name, values in rows.items()}

    return observe


def test_units_codes_dates_and_noise_are_read_as_in_training(observe):
    row = observe(
        HEADER + "45323,3 kN,2.7,-999,0.3,0.4\n45323,777 kN,3,7,1,1\n45323,2 kN,n.m.,,,\n"
    )
    assert (row["x"], row["y"]) == ([DAY, 3], [2.7, None])
    assert row["noise_variance"] == [pytest.approx(0.09), None]


def test_columns_are_found_in_any_order_and_case(observe):
    row = observe("MASS (KG),who,Load (kN),Sag,Date\n7.5,ab,3,2.7,2024-02-01\n")
    assert (row["x"], row["y"]) == ([DAY, 3], [2.7, 7.5])


def test_a_spread_is_found_and_a_gap_in_it_takes_the_models_noise(observe):
    row = observe("date,load,sag,sag_sem,mass (kg)\n45323,3,2.7,0.3,7.5\n")
    usual = observe(HEADER + "45323,3,2.7,7.5,0.3,\n")
    assert_allclose(row["noise_variance"], usual["noise_variance"])
    assert row["noise_variance"][0] == pytest.approx(0.09)


def test_the_predictions_in_a_file_of_suggestions_are_neither_results_nor_noise(observe):
    row = observe("id,date,load,sag_mean,sag_variance,feasibility,sag\n1,45323,3,2.5,9,1,2.7\n")
    assert row["y"] == [2.7, None]
    assert row["noise_variance"][0] < 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date,load,sag\n45323,5000 N,2.7", "'load' is in 'N', but the model was trained in 'kN'"),
        ("date,load (N),sag\n45323,5000,2.7", r"'load \(N\)' is in 'N'"),
        ("date,load,mass (g)\n45323,3,7500", r"'mass \(g\)' is in 'g'.* 'kg'"),
        ("date,load,sag\n45323,3,2.7%", "'sag' is in '%', but the model was trained on plain"),
        ("date,load,sag (predicted),measured\n45323,3,2.5,2.7", r"lacks the outputs .*predicted"),
        ("date,load,sag,mas\n45323,3,2.7,7.5", r"outputs \['mass \(kg\)'\].* columns \['mas'\]"),
        ("date,load,sag\n45323,3,9999", "'sag', 9999, .*`missing`.*`keep`"),
        ("date,load,sag\n45323,-9999,2.7", "'load', -9999, "),
        (HEADER + "45323,3,2.7,7.5,-0.3,0.1", "'s1': a noise cannot be negative"),
    ],
)
def test_anything_else_is_refused_by_name(observe, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        observe(text)


def test_a_new_code_is_settled_by_missing_or_keep(observe):
    text = "date,load,sag,mass (kg)\n45323,3,9999,7.5\n"
    assert observe(text, missing=[9999])["y"] == [None, 7.5]
    assert observe(text, keep="sag")["y"] == [9999, 7.5]


@pytest.mark.parametrize("word", ["fail", "No", "FALSE"])
def test_a_word_for_a_fail_is_no_measurement_of_0(observe, word):
    with pytest.raises(
        InvalidInput, match=r"'sag': .* no pass/fail output.* write the word failed"
    ):
        observe(f"date,load,sag\n45323,3,{word}\n")


def outcomes(**known):
    trained = ModelSchema(Inputs((Input(name="t"),)), ["ok"], **known)
    return parse_measurements(b"t,ok\n1,Pass\n2,fail\n", "t", trained, noise_columns=None).y


@pytest.mark.parametrize("known", [{"values": {"ok": np.array([0.0, 1.0])}}, {"binary": ["ok"]}])
def test_passes_and_fails_are_read_for_an_output_that_has_such(known):
    assert outcomes(**known).tolist() == [[1], [0]]


@pytest.mark.parametrize("values", [{}, {"ok": np.zeros(2)}])
def test_a_fail_is_no_measurement_among_a_campaigns_first_results_either(values):
    with pytest.raises(InvalidInput, match="no pass/fail output"):
        outcomes(values=values)


def test_a_row_of_units_is_remembered_and_checked():
    data = parse("load,sag\nkN,mm\n1.5,2\n2.5,3.5\n")
    trained = ModelSchema(data.inputs, data.output_names, data.reading)
    with pytest.raises(InvalidInput, match="'sag' is in 'm', but the model was trained in 'mm'"):
        parse_measurements(b"load,sag\n[kN],[m]\n2,0.003\n", "t", trained, noise_columns=None)


def test_two_frames_are_paired_by_index_and_by_name(model):
    x = pd.DataFrame({"Load": [3, 4], "date": [45323, 45324]}, index=[7, 5])
    y = pd.DataFrame({"Mass (kg)": [7.4, 7.5], "Sag": [2.8, 2.7]}, index=[5, 7])
    rows = model.observe(x, y).rows()
    assert rows["x"][-2:] == [[DAY, 3], [DAY + 1, 4]]
    assert rows["y"][-2:] == [[2.7, 7.5], [2.8, 7.4]]
    with pytest.raises(InvalidInput, match=r"y\['sag'\]: 9999, in 2 rows"):
        model.observe(x, y.assign(Sag=9999))


@pytest.mark.parametrize("code", [-999, 777])
def test_arrays_may_not_hold_the_training_tables_codes(model, code):
    with pytest.raises(InvalidInput, match=rf"y\['sag'\]: {code} meant a missing value"):
        model.observe([[DAY, 3]], [[code, 7.5]])


def test_points_are_read_as_results_are(model, tmp_path):
    (path := tmp_path / "points.csv").write_text("load,date\n3 kN,45323\n-999 kN,45323\n")
    points = HostedModel.of(model).read_points(str(path))
    assert (points.x.tolist(), points.complete.tolist()) == ([[DAY, 3]], [True, False])
    assert_allclose(model.predict(np.array([[45323.0, 3]])).mean, model.predict(points.x).mean)


def test_a_spreadsheets_day_number_is_recognised_for_any_date_input():
    trained = ModelSchema(
        Inputs((Input(name="d", date=True),)), ["y"], values={"d": DAY + np.arange(9)}
    )
    text = f"d,y\n45323,1\n{DAY},2\n".encode()
    assert parse_measurements(text, "t", trained, noise_columns=None).x.tolist() == [[DAY], [DAY]]


LEVELS = ("-20C", "+Pd", "=x", "@home", "4C", "-", "room temp", "1.10", "1.1", "true", "a\tb")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(range(len(LEVELS))), min_size=1, max_size=6),
    st.booleans(),
    st.sampled_from(",;"),
)
def test_levels_come_back_with_or_without_the_guard_against_formulas(rows, guarded, separator):
    def cell(text):
        return "'" + text if guarded and text[0] in "=+-@14t" else text.replace("\t", "\\t")

    writer = csv.writer(file := io.StringIO(), delimiter=separator)
    writer.writerow([cell("+additive"), "t", cell("-y")])
    writer.writerows([cell(LEVELS[level]), 20.5 + i, i * i + 0.5] for i, level in enumerate(rows))
    trained = ModelSchema(Inputs((Input(name="+additive", levels=LEVELS), Input(name="t"))), ["-y"])
    found = parse_measurements(file.getvalue().encode(), "t", trained, noise_columns=None)
    assert found.x[:, 0].tolist() == rows


def test_guarded_levels_and_names_train_without_their_guard():
    data = parse("'+additive,t,y\n'+Pd,1.5,2\n'-Pd,2.5,3\nnone,3.5,5\n+Pd,1.5,4\n")
    assert data.inputs.items[0] == Input(name="+additive", levels=("+Pd", "-Pd", "none"))
