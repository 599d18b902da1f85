import numpy as np
import pytest

from tests.distill.tables.samples import CSV, FRAME, assert_warns, parse, refusal

ROWS = 12
LOAD = np.linspace(0.5, 3.25, ROWS)


def beside_a_load(name, cells):
    rows = (f"{cell},{load},{load**2}" for cell, load in zip(cells, LOAD, strict=True))
    return "\n".join([f"{name},load,y", *rows])


@pytest.mark.parametrize(
    "name", ["Max Load (kN)", " max  load (KN) ", "max_load", "MaxLoad", 1, -2]
)
def test_a_column_is_found_whatever_its_case_spacing_or_unit(name):
    assert parse("a, Max Load (kN) ,b\n1,2,3\n4,5,7\n", target=name).y.ravel().tolist() == [2, 5]


def test_an_exact_name_wins_and_a_doubtful_one_is_refused():
    content = "t,T,Load (N),Load (kN)\n1,2,3,4\n5,6,7,9\n"
    assert parse(content, target="T").y.ravel().tolist() == [2, 6]
    assert "could be any of ['Load (N)', 'Load (kN)']" in refusal(content, target="load")
    assert "unknown column 'Load (lb)'" in refusal(content, target="Load (lb)")


@pytest.mark.parametrize("name", ["x0", "X0", "0", 0])
def test_without_a_header_columns_go_by_position(name):
    assert parse("1.5 2\n2.5 4\n", target=name).y.ravel().tolist() == [1.5, 2.5]


def test_several_targets_come_in_the_order_asked():
    dataset = parse(CSV, target=["sag", "LOAD"], ignore="alloy")
    assert (dataset.input_names, dataset.output_names) == (("température",), ("sag", "load"))
    np.testing.assert_array_equal(dataset.y, FRAME[["sag", "load"]])


def test_the_default_target_is_the_last_column_that_has_no_other_role():
    assert parse(CSV, ignore="sag").output_names == ("load",)
    dataset = parse("x,y,Remarks\n1.5,2,checked\n2.5,3,\n3.5,5,checked\n")
    assert (dataset.output_names, len(dataset)) == (("y",), 3)
    assert_warns(dataset, "left out column 'Remarks'")


def test_ignored_columns_cost_no_rows_and_are_never_judged():
    dataset = parse("a,junk,y\n1.5,,2\n2.5,<3,3\n3.5,4,5\n4.5,5,6\n", ignore="junk")
    assert len(dataset) == 4
    assert_warns(dataset)


def test_noise_is_one_column_or_one_for_each_target():
    content = "x,u,v,su,sv\n1.5,2,3,0.1,0.2\n2.5,3,5,,0.4\n3.5,4,9,0.5,0.6\n"
    each = parse(content, target=["u", "v"], noise_variance=["su", "sv"])
    assert (each.input_names, each.noise_variance.tolist()) == (("x",), [[0.1, 0.2], [0.5, 0.6]])
    shared = parse(content, target=["u", "v"], noise_variance="sv", ignore="su")
    assert shared.noise_variance.tolist() == [[0.2, 0.2], [0.4, 0.4], [0.6, 0.6]]
    assert parse(content, noise_variance="sv", ignore="su").output_names == ("v",)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["10", "2", "2.0"], (2, 10)),
        (["007", "7", "7"], ("007", "7")),
        (["1", "b", "2"], ("1", "2", "b")),
    ],
)
def test_codes_can_be_categorical(cells, levels):
    dataset = parse(beside_a_load("m", cells * 4), categorical="M")
    assert dataset.inputs.items[0].levels == levels


@pytest.mark.parametrize(
    ("content", "choices", "cause"),
    [
        (CSV, {"target": "sagg"}, "target: unknown column 'sagg' (did you mean 'sag'?)"),
        (CSV, {"ignore": [9]}, "ignore: unknown column 9"),
        (CSV, {"target": "alloy"}, "column 'alloy' holds text, such as 'steel' in line 2"),
        (CSV, {"target": "sag", "ignore": "SAG"}, "is in both `target` and `ignore`"),
        (CSV, {"ignore": [0, 1, 2]}, "has no input besides the target"),
        (CSV, {"noise_variance": 0}, "line 3, column 'température': a variance cannot be negative"),
        (CSV, {"sheet": "Data"}, "only a workbook has sheets"),
        ("1 2\n3 4\n", {"target": "y"}, "the file has no header"),
        ("x,y\n1,2024-01-01\n2,2024-01-02\n", {}, "holds dates"),
        ("x,x,y\n1,2,3\n4,5,6\n", {}, "'x' appears more than once"),
        ("a,b,y\n1,,3\n,5,6\n", {}, "every row has a missing value"),
    ],
)
def test_impossible_choices_are_refused(content, choices, cause):
    assert cause in refusal(content, **choices)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", range(1, ROWS + 1)),
        ("SampleID", [7 * i**2 + 1000 for i in range(ROWS)]),
        ("Run no.", range(ROWS, 0, -1)),
        ("Unnamed: 0", range(ROWS)),
        ("#", range(ROWS)),
        ("specimen", [f"S-{i}" for i in range(ROWS)]),
        ("notes", ["fine", "ran twice"] * 6),
        ("operator", ["ab"] + [""] * 11),
        ("spare", [""] * ROWS),
    ],
)
def test_identifiers_and_free_text_are_left_out_with_a_warning(name, cells):
    dataset = parse(beside_a_load(name, cells))
    assert (dataset.input_names, len(dataset)) == (("load",), ROWS)
    assert_warns(dataset, f"left out column {name!r}")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("blades", range(1, ROWS + 1)),
        ("patient", [480213 + 7919 * i for i in range(ROWS)]),
        ("batch_id", [1, 2, 3] * 4),
        ("outcome", ["it broke at the weld", "it bent but did hold"] * 6),
    ],
)
def test_what_may_be_an_identifier_is_kept_with_a_warning(name, cells):
    content = beside_a_load(name, cells)
    assert parse(content).input_names == (name, "load")
    assert_warns(parse(content), f"column {name!r} is an input, but")
    assert_warns(parse(content, keep=name))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Year", range(2001, 2001 + ROWS)),
        ("time step", range(ROWS)),
        ("rpm", range(100, 1300, 100)),
        ("refractive index", LOAD + 1),
        ("acid", [1, 2, 3] * 4),
    ],
)
def test_real_inputs_that_count_upwards_are_kept_quietly(name, cells):
    dataset = parse(beside_a_load(name, cells))
    assert dataset.input_names == (name, "load")
    assert_warns(dataset)


def test_keep_makes_an_identifier_an_input():
    assert parse(beside_a_load("id", range(ROWS)), keep="id").input_names == ("id", "load")


@pytest.mark.parametrize("code", [-9.99, -99.99, -999, -9999])
def test_nines_that_stand_apart_are_missing_unless_the_column_is_kept(code):
    content = beside_a_load("spread", [code, code, *LOAD[2:]])
    assert len(parse(content)) == ROWS - 2
    assert_warns(parse(content), f"{code:g}, in 2 rows, was taken as missing", "dropped 2 of 12")
    assert parse(content, keep="spread").x[0, 0] == code


def test_nines_among_their_like_are_numbers():
    assert_warns(parse(beside_a_load("angle", [-99, *np.linspace(-90.5, 90, ROWS - 1)])))


TRIPLES = [(1 + i / 4, i * i % 5, 3 + i) for i in range(8)]


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_a_total_without_a_label_is_left_out_unless_the_target_is_kept():
    text = "a,b,y\n" + lines([*TRIPLES, map(sum, zip(*TRIPLES, strict=True))])
    dataset = parse(text)
    assert dataset.y.ravel().tolist() == [row[-1] for row in TRIPLES]
    assert "line 10, which is the total" in dataset.warnings[0]
    assert len(parse(text, keep="y")) == 9


@pytest.mark.parametrize("x", [(1, 2, 3), (-3, -2, -1, 1, 2, 3, 0)])
def test_a_row_that_is_a_sum_by_chance_is_data(x):
    assert len(parse("a,y\n" + lines((value / 2, value) for value in x))) == len(x)


@pytest.mark.parametrize("target", [None, "y"])
def test_a_short_table_beside_the_data_is_left_out(target):
    rows = [(*TRIPLES[0], "", "g", 9.81), *((*row, "", "", "") for row in TRIPLES[1:])]
    dataset = parse("a,b,y,,constant,value\n" + lines(rows), target=target)
    assert (dataset.input_names, dataset.output_names, len(dataset)) == (("a", "b"), ("y",), 8)
    assert "beside the data, from column 'constant'" in dataset.warnings[0]


def test_a_target_set_apart_by_an_empty_column_is_still_the_target():
    assert parse("a,b,,y\n" + lines((a, b, "", y) for a, b, y in TRIPLES)).output_names == ("y",)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_that_a_spreadsheet_quoted_whole(end):
    text = '"""a, cold"",b,y"' + end + "".join(f'"{line}"{end}' for line in lines(TRIPLES).split())
    dataset = parse(text)
    assert dataset.input_names == ("a, cold", "b")
    assert dataset.x.tolist() == [list(row[:2]) for row in TRIPLES]


def test_a_misspelt_option_is_not_swallowed():
    with pytest.raises(TypeError, match="targets"):
        parse(CSV, targets="sag")
