"""The rules for columns must give a file and a data frame the same dataset."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from distill import Dataset
from distill.errors import InvalidInput
from distill.hosting import DatasetDocument, TableChoices, preview
from tests.distill.tables.samples import parse, refusal

ROWS = 12
_random = np.random.default_rng(0)
A, B, C = _random.uniform(0.5, 3, (3, ROWS)).round(2)
Y = (6 + A * B).round(2)
S = _random.uniform(0.1, 0.4, ROWS).round(2)
N = np.array([3, 4, 5] * 4)
COUNT = np.arange(ROWS)
TIMES = pd.date_range("2025-03-01 10:00", periods=ROWS, freq="7min")


def as_csv(frame, target, **options):
    return parse(frame.to_csv(index=False), target=target, **options)


def as_parquet(frame, target, **options):
    return parse(frame.to_parquet(), target=target, **options)


def as_json(frame, target, **options):
    return parse(frame.to_json(orient="records", date_format="iso"), target=target, **options)


def as_frame(frame, target, **options):
    return Dataset(frame, frame[target], **options)


@pytest.fixture(params=[as_csv, as_parquet, as_json, as_frame])
def read(request):
    return lambda columns, target, **options: request.param(
        pd.DataFrame(columns), target, **options
    )


def by_default(columns):
    return as_csv(pd.DataFrame(columns), None)


@pytest.mark.parametrize(
    ("result", "spreads", "variance"),
    [
        ("mean", {"sem": S}, S**2),
        ("response", {"SD": S}, S**2),
        ("sag", {"sag_std": S}, S**2),
        ("sag (mm)", {"Std. Error (mm)": S}, S**2),
        ("sag", {"noise_std": S}, S**2),
        ("sag", {"noise_variance": S}, S),
        ("y", {"yerr": S}, S**2),
        ("yield", {"err": S}, S**2),
        ("sag_mean", {"sd(sag)": S}, S**2),
        ("sag", {"sag_var": S}, S),
        ("mean", {"sd": S, "n": N}, S**2 / N),
        ("mean", {"sd": 2 * S, "n": N, "sem": S}, S**2),
    ],
)
def test_a_spread_is_the_noise_of_its_result(read, result, spreads, variance):
    columns = {"dose": A, result: Y, **spreads}
    for dataset in (read(columns, result), by_default(columns)):
        assert (dataset.input_names, dataset.output_names) == (("dose",), (result,))
        assert_allclose(dataset.noise_variance[:, 0], variance)
        assert dataset.reading.noise[result].column in spreads
        assert not dataset.doubts


def test_each_result_takes_its_own_spread(read):
    columns = {"a": A, "mass": C, "sag": Y, "sag_sem": S, "mass_sem": 2 * S}
    assert_allclose(read(columns, ["mass", "sag"]).noise_variance, np.c_[4 * S**2, S**2])


@pytest.mark.parametrize("other", ["a_err", "sag_cv", "sag_sd (%)"])
def test_a_spread_that_is_not_the_noise_is_no_input_either(read, other):
    dataset = read({"a": A, "sag": Y, other: S}, "sag")
    assert (dataset.input_names, dataset.noise_variance) == (("a",), None)


def test_a_gap_in_a_spread_that_was_found_costs_no_row(read):
    dataset = read({"a": A, "mean": Y, "sem": [np.nan, *S[1:]]}, "mean")
    assert_allclose(dataset.noise_variance[:, 0], np.r_[S[1:].max(), S[1:]] ** 2)


def test_a_spread_can_be_ignored_kept_or_modelled():
    frame = pd.DataFrame({"a": A, "sag": Y, "sem": S})
    assert as_csv(frame, None, ignore="sem").noise_variance is None
    assert as_csv(frame, "sag", keep="sem").input_names == ("a", "sem")
    assert as_csv(frame, "sem", inputs="a").output_names == ("sem",)
    assert "`noise_std`" in as_csv(frame, None, noise_variance="sem").doubts[0]


@pytest.mark.parametrize(
    "names",
    [
        ("rate", "depth", "error"),
        ("Fe", "Se", "hardness"),
        ("strain", "sigma", "life"),
        ("x", "y", "sigma_x"),
        ("x1", "x2", "x3"),
        ("temperature", "duration", "yield"),
        ("size", "threads", "runtime"),
        ("heat loss", "response time", "cost"),
        ("param_a", "temperature", "value"),
    ],
)
def test_ordinary_names_raise_no_alarm(read, names):
    columns = dict(zip(names, (A, B, Y), strict=True))
    for dataset in (read(columns, names[-1]), by_default(columns)):
        assert (dataset.input_names, dataset.warnings) == (names[:-1], ())


OPTUNA = {
    "number": COUNT,
    "value": Y,
    "datetime_start": TIMES,
    "datetime_complete": TIMES + pd.Timedelta("1min"),
    "duration": pd.to_timedelta(S, unit="min"),
    "params_rate": A,
    "params_init_std": B,
    "user_attrs_epochs": N,
    "state": "COMPLETE",
}
DAKOTA = {"%eval_id": COUNT + 1, "interface": "NO_ID", "x1": A, "x2": B}
SUGGESTED = {"a": A, "sag": Y, "sag_mean": C, "sag_variance": S, "feasibility": 1.0}


@pytest.mark.parametrize(
    ("columns", "target", "inputs"),
    [
        (OPTUNA, "value", ("params_rate", "params_init_std")),
        (DAKOTA | {"response_fn_1": C, "response_fn_2": Y}, "response_fn_2", ("x1", "x2")),
        ({"StdOrder": COUNT[::-1], "RunOrder": COUNT, "a": A, "y": Y}, "y", ("a",)),
        ({"run_id": COUNT, "a": A, "replicate": N, "y": Y, "status": "done"}, "y", ("a",)),
        (SUGGESTED, "sag", ("a",)),
    ],
)
def test_records_of_the_runs_are_left_out(read, columns, target, inputs):
    for dataset in (read(columns, target), by_default(columns)):
        assert (dataset.input_names, dataset.output_names) == (inputs, (target,))
        assert (dataset.noise_variance, dataset.doubts) == (None, ())


AX = {"arm_name": [f"{i}_0" for i in COUNT], "trial_status": "COMPLETED"}


@pytest.mark.parametrize(
    "unclear",
    [
        {"elapsed": C},
        {"Wall time (s)": C},
        {"timestamp": TIMES},
        {"val_loss": C},
        {"seed": N},
        AX | {"generation_node": ["Sobol", "MBM"] * 6},
    ],
)
def test_what_may_be_a_record_is_refused_until_the_inputs_are_named(read, unclear):
    columns = {"a": A, **unclear, "sag": Y}
    with pytest.raises(InvalidInput, match="`inputs`") as caught:
        read(columns, "sag")
    assert all(repr(name) in str(caught.value) for name in unclear)
    settled = read(columns, "sag", inputs=["a"])
    assert (settled.input_names, settled.warnings) == (("a",), ())
    assert read(columns, "sag", keep=list(unclear)).input_names == ("a", *unclear)


@pytest.mark.parametrize(
    "columns",
    [{"y": Y, "x1": A, "x2": B}, {"h": A, "order": B, "err": S}, {"loss": Y, "a": A, "b": B}],
)
def test_a_last_column_that_is_hardly_the_result_is_refused(columns):
    assert "`target`" in refusal(pd.DataFrame(columns).to_csv(index=False))


@pytest.mark.parametrize("order", [("sem", "mean", "dose"), ("mean", "sem", "dose")])
def test_a_result_that_stands_before_the_only_input_is_in_doubt(order):
    frame = pd.DataFrame({"dose": A, "mean": Y, "sem": S})[list(order)]
    (doubt,) = as_csv(frame, None).doubts
    assert "'mean' is named like a result" in doubt and "`target`" in doubt
    assert not as_csv(frame, "mean").doubts


def test_a_pruned_run_is_no_result():
    frame = pd.DataFrame(OPTUNA | {"state": ["PRUNED", *["COMPLETE"] * (ROWS - 1)]})
    assert as_csv(frame, None).y.ravel().tolist() == Y[1:].tolist()
    with pytest.raises(InvalidInput, match="marks 1 run as failed or stopped early"):
        as_frame(frame, "value")


def test_a_doubt_lasts_until_it_is_settled(read):
    columns = {"a": A, "batch_id": N, "y": Y}
    doubted = read(columns, "y")
    assert doubted.doubts == doubted.warnings
    assert "'batch_id' is an input, but" in doubted.doubts[0]
    assert not read(columns, "y", keep=["batch_id"]).doubts


def with_levels(*levels):
    return {"a": A, "m": [*levels, *[levels[0]] * (ROWS - len(levels))], "y": Y}


@pytest.mark.parametrize(
    ("usual", "twin"),
    [
        *(("brass", twin) for twin in ("BRASS", "Brass", "brass.", "brass,", "'brass'")),
        *(("cast iron", twin) for twin in ("cast-iron", "Cast_Iron", "castiron")),
        ("THF", "thf"),
        ("no", "No"),
        ("café", "Cafe\N{COMBINING ACUTE ACCENT}"),
    ],
)
def test_spellings_of_one_level_are_merged(read, usual, twin):
    dataset = read(with_levels(usual, twin, "steel", "steel"), "y")
    assert dataset.inputs.items[1].levels == tuple(sorted([usual, "steel"]))
    assert dataset.inputs.decode(dataset.x)[1][1] == usual
    assert dataset.inputs.encode([1, twin])[0, 1] == dataset.x[0, 1]


@pytest.mark.parametrize(
    "pair",
    [
        *(("CO", "Co"), ("a", "A"), ("CoCl2", "COCl2"), ("TiN", "Tin"), ("c1ccccc1", "C1CCCCC1")),
        *(("brass", "bras"), ("steel", "stele"), ("copper", "coppper")),
    ],
)
def test_spellings_that_may_be_two_levels_are_refused_until_they_are_kept(read, pair):
    with pytest.raises(InvalidInput, match="`keep`") as caught:
        read(with_levels(*pair), "y")
    assert all(repr(level) in str(caught.value) for level in pair)
    assert set(read(with_levels(*pair), "y", keep=["m"]).inputs.items[1].levels) == set(pair)


@pytest.mark.parametrize(
    "pair",
    [("methanol", "ethanol"), ("hexane", "hexene"), ("A", "A'"), ("p1-12", "p11-2"), ("L1", "L11")],
)
def test_similar_levels_stay_apart(read, pair):
    dataset = read(with_levels(*pair), "y")
    assert (set(dataset.inputs.items[1].levels), dataset.warnings) == (set(pair), ())


@pytest.mark.parametrize(("levels", "rows"), [(6, 10), (9, 10), (24, 30), (60, 96)])
def test_many_levels_on_few_rows_are_an_input(read, levels, rows):
    a = np.linspace(0.5, 2, rows)
    dataset = read({"solvent": [f"S{i % levels}" for i in range(rows)], "a": a, "y": a**2}, "y")
    assert (dataset.inputs.level_counts, dataset.warnings) == ((levels, 0), ())


def test_levels_that_never_repeat_are_in_doubt_unless_they_are_named_as_labels(read):
    labels = [f"S{i}" for i in COUNT]
    assert "left out column 'solvent'" in read({"solvent": labels, "a": A, "y": Y}, "y").doubts[0]
    assert not read({"specimen": labels, "a": A, "y": Y}, "y").doubts
    kept = read({"solvent": labels, "a": A, "y": Y}, "y", keep=["solvent"])
    assert kept.inputs.level_counts == (ROWS, 0)


def test_rows_without_a_result_declare_their_levels():
    dataset = parse("ligand,a,y\nL1,1.5,3\nL2,2.5,4\nL1,3.5,6\nL3,1.5,\nL2,3.5,\n")
    assert (dataset.inputs.items[0].levels, len(dataset)) == (("L1", "L2", "L3"), 3)


@pytest.mark.parametrize("name", ["a", "y"])
@pytest.mark.parametrize("codes", [[-0.99] * 2, [999] * 2, [9999], [99.9] * 2, [-32768]])
def test_what_may_be_a_code_is_refused_until_it_is_settled(read, name, codes):
    columns = {"a": A, "y": B} | {name: [*codes, *C[len(codes) :]]}
    with pytest.raises(InvalidInput, match=rf"'{name}'.* {codes[0]}, .*missing.*`keep`"):
        read(columns, "y")
    assert len(read(columns, "y", keep=[name])) == ROWS
    dropped = as_csv(pd.DataFrame(columns), "y", missing=codes[:1])
    assert (len(dropped), dropped.doubts) == (ROWS - len(codes), ())


@pytest.mark.parametrize(
    "values",
    [
        [-0.99, -0.99, -0.4, *A[3:]],
        [-0.99, *A[1:]],
        [99, *A[1:]],
        [-1, 0, 1] * 4,
        [999, *300 * A[1:]],
    ],
)
def test_nines_that_are_measurements_raise_no_alarm(read, values):
    dataset = read({"a": values, "y": Y}, "y")
    assert (len(dataset), dataset.warnings) == (ROWS, ())


def test_a_frame_with_a_sure_code_is_refused_since_it_loses_no_rows():
    with pytest.raises(InvalidInput, match=r"x\['a'\]: -999, in 1 row"):
        Dataset({"a": [-999, *A[1:]]}, Y)


def test_a_spreadsheets_day_numbers_are_dates(read):
    columns = {"date": 45294 + 11 * COUNT, "a": A, "y": Y}
    dataset, first = read(columns, "y"), np.datetime64("2024-01-03").astype(int)
    assert dataset.x[:, 0].tolist() == (first + 11 * COUNT).tolist()
    for day in (45294, first, "2024-01-03"):
        assert dataset.inputs.encode([[day, 1.0]])[0, 0] == first
    assert not read(columns, "y", keep=["date"]).inputs.items[0].date


@pytest.mark.parametrize("pair", [("1.1", "1.10"), ("07", "7")])
def test_two_texts_for_one_number_are_two_levels_or_refused(read, pair):
    frame = pd.DataFrame({"version": pair * 6, "y": Y})
    with pytest.raises(InvalidInput, match="spell one number"):
        read(frame, "y")
    assert as_csv(frame, "y", categorical="version").inputs.items[0].levels == pair
    assert as_frame(frame, "y", categories={"version": None}).inputs.items[0].levels == pair


def test_a_point_in_a_file_of_semicolons_is_refused_if_it_could_group_thousands():
    assert "could be 1.234 or 1234" in refusal("a;y\n1.234;2\n987;4\n")


def test_reading_and_doubts_survive_the_json_of_a_dataset():
    text = "date,load,batch_id,y\n45294,5 kN,1,2.5\n45300,6 kN,1,3.5\n45320,8 kN,2,3\n"
    read = parse(text, missing=["n.m."])
    document = {
        "x": read.x.tolist(),
        "y": read.y.tolist(),
        "input_names": list(read.input_names),
        "dates": ["date"],
        "reading": read.reading.model_dump(mode="json"),
        "doubts": read.doubts,
    }
    sent = DatasetDocument.parse(document, "dataset").dataset()
    assert (sent.reading, sent.doubts, sent.inputs) == (read.reading, read.doubts, read.inputs)
    assert (read.reading.units, len(read.doubts)) == ({"load": "kN"}, 1)


def test_a_preview_shows_the_noise_that_was_found_and_takes_a_dataset_without_rows():
    pd.DataFrame({"a": A, "mean": Y, "sem": S}).to_csv(file := io.BytesIO(), index=False)
    shown = preview(file.getvalue(), "t.csv", TableChoices())
    assert [column["role"] for column in shown["columns"]] == ["input", "target", "noise_std"]
    empty = b'{"x": [], "y": [], "input_names": ["a"], "output_names": ["y"]}'
    shown = preview(empty, "t.json", TableChoices())
    assert (shown["rows"], [column["range"] for column in shown["columns"]]) == (0, [None, None])
