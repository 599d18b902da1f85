import datetime

import pytest

from tests.distill.tables.samples import assert_warns, column, parse, refusal


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "12"], [1234.5, 12]),
        (["1 234,5", "1\N{NARROW NO-BREAK SPACE}000"], [1234.5, 1000]),
        (["1'234.5", "12"], [1234.5, 12]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1.234.567", "1.000"], [1234567, 1000]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,5E-3", "2"], [0.0015, 2]),
        (["1.5D+02", "+.5", "3."], [150, 0.5, 3]),
        (["\N{MINUS SIGN}1.5", "(2.5)", "3.5-"], [-1.5, -2.5, -3.5]),
        (["\uff11\uff12\uff0e\uff15", "\uff0d\uff13"], [12.5, -3]),  # Full-width characters.
        (["'1.5", "2"], [1.5, 2]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    dataset = parse(column(*cells))
    assert dataset.x.ravel().tolist() == numbers
    assert_warns(dataset)


@pytest.mark.parametrize(
    ("cells", "numbers", "unit"),
    [
        (["12%", "7.5%"], [12, 7.5], "%"),
        (["$1,200.50", "-$3"], [1200.5, -3], "$"),
        (["5 kg", "6 kg"], [5, 6], "kg"),
    ],
)
def test_one_unit_is_taken_off_with_a_warning(cells, numbers, unit):
    dataset = parse(column(*cells))
    assert dataset.x.ravel().tolist() == numbers
    assert_warns(dataset, f"without their {unit!r}")


def test_a_mark_that_could_be_either_is_refused_until_it_is_stated():
    content = column("1,234", "2,500")
    assert "line 2, column 'x': '1,234' could be 1.234 or 1234; set `decimal`" in refusal(content)
    assert parse(content, decimal=".").x.ravel().tolist() == [1234, 2500]
    assert parse(content, decimal=",").x.ravel().tolist() == [1.234, 2.5]
    assert "decimal: expected '.' or ','" in refusal(content, decimal=";")


@pytest.mark.parametrize(
    ("content", "first", "warnings"),
    [
        ('x,y\n"1,234",2.5\n"3,456",4\n', 1234, []),
        ("x;y\n1,234;2,5\n3,456;4\n", 1.234, []),
        ("x;y\n1.234;2,5\n987;4\n", 1234, ["could be 1.234 or 1234, and was read as 1234"]),
        ("x;y\n1,234;2\n3,456;4\n", 1.234, ["could be 1.234 or 1234, and was read as 1.234"]),
    ],
)
def test_the_rest_of_the_file_settles_the_decimal_mark(content, first, warnings):
    dataset = parse(content)
    assert dataset.x[0, 0] == first
    assert_warns(dataset, *warnings)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "2", "<0.5"], "line 4, column 'x': '<0.5' is not a number"),
        (["1", "2", "3 kg"], "line 4, column 'x': '3 kg' is not a number"),
        (["1.5", "2.5", "3,5"], "line 4, column 'x': '3,5' has another decimal mark"),
        (["5 kg", "300 g"], "different units, ['g', 'kg']"),
        (["1", "inf"], "line 3, column 'x': expected a finite number"),
        (["1", "1e300"], "line 3, column 'x': expected a finite number"),
        (["01/02/2024", "03/04/2024"], "could be 01 February 2024 or 02 January 2024"),
        (["2024-02-03", "2024-02-30"], "line 3, column 'x': '2024-02-30' cannot be read as a date"),
        (["2024-02-03", "2024-02-04", "today"], "'today' cannot be read as a date"),
        (["13/01/2024", "01/14/2024"], "cannot be read as a date"),
        (["12:30", "13:30"], "'12:30' cannot be read as a date"),
        (["2024-Q1", "2024-Q2"], "'2024-Q1' cannot be read as a date"),
    ],
)
def test_a_doubtful_cell_is_refused_by_name(cells, cause):
    assert cause in refusal(column(*cells))


@pytest.mark.parametrize("odd", ["1,5", "oops", "1.5.2"])
def test_an_odd_cell_far_below_the_first_rows_is_found(odd):
    assert f"line 3002, column 'x': '{odd}'" in refusal(column(*["0.25"] * 3000, odd, "0.5"))


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates_count_days_since_1970(layout):
    times = [datetime.datetime(2024, 2, 1, 18), datetime.datetime(1969, 12, 31, 18)]
    dataset = parse(column(*(time.strftime(layout) for time in times)))
    evening = 0.75 if "%M" in layout else 0
    assert dataset.x.ravel().tolist() == [19754 + evening, -1 + evening]
    assert dataset.inputs.items[0].date
    assert_warns(dataset)


def test_time_zones_are_converted_to_utc():
    dataset = parse(column("1970-01-02T06:00+06:00", "1970-01-02T06:00Z"))
    assert dataset.x.ravel().tolist() == [1, 1.25]


@pytest.mark.parametrize(
    ("cells", "warning"),
    [(["31/01/24", "01/02/24"], "read as 31 January 2024"), (["20240131", "20240201"], "as dates")],
)
def test_terse_dates_are_read_with_a_warning(cells, warning):
    dataset = parse(column(*cells, name="date"))
    assert dataset.x.ravel().tolist() == [19753, 19754]
    assert_warns(dataset, warning)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "?", "-", "None", "#DIV/0!", "null"])
def test_rows_with_missing_values_are_dropped_and_counted(gap):
    dataset = parse(f"x,y\n1.5,1\n{gap},2\n3.5,{gap}\n4.5,4\n")
    assert (dataset.x.ravel().tolist(), dataset.y.ravel().tolist()) == ([1.5, 4.5], [1, 4])
    assert_warns(
        dataset, "dropped 2 of 4 rows with missing values (1 in 'y', 1 in 'x'): lines 3, 4"
    )


@pytest.mark.parametrize(
    "levels",
    [("K", "Na"), ("None", "salt"), ("+", "-"), ("1a", "1b"), ("L1", "L2"), ("1", "a", "b")],
)
def test_levels_that_resemble_gaps_or_numbers_stay_levels(levels):
    dataset = parse(column(*levels, *levels))
    assert (dataset.inputs.items[0].levels, len(dataset)) == (levels, 2 * len(levels))
    assert_warns(dataset)


def test_na_among_codes_of_two_letters_is_a_level_until_it_is_called_missing():
    content = column("EU", "NA", "SA", "EU", "EU")
    assert_warns(parse(content), "'NA' was taken as a level")
    assert_warns(parse(content, missing=["NA"]), "dropped 1 of 5 rows")


@pytest.mark.parametrize(
    ("clock", "hours"),
    [("6:00 pm", 18), ("18:00:00", 18), ("00:00:04.5", 4.5 / 3600), ("20:00 +02:00", 18)],
)
def test_each_date_may_have_its_own_kind_of_clock(clock, hours):
    dataset = parse(column("02.01.1970", f"13.01.1970 {clock}"))
    assert dataset.x.ravel().tolist() == pytest.approx([1, 12 + hours / 24], rel=1e-12)


@pytest.mark.parametrize("clock", ["25:00", "12:61", "noon"])
def test_an_impossible_clock_is_refused(clock):
    assert "line 3, column 'x'" in refusal(
        column("13.01.1970", f"14.01.1970 {clock}", "15.01.1970")
    )
