"""Numbers mean the same in a form, in a file, and after a spreadsheet has saved that file."""

import itertools
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from distill.tables.numerals import normalize_notation, parse_numbers
from tests.service import samples
from tests.service.harness import PATIENCE, missing

PIECES = [
    "",
    "1",
    "0",
    "12",
    "125",
    "000",
    ".",
    ",",
    " ",
    "'",
    "-",
    "\u2212",
    "e",
    "\uff12",
    "\uff0c",
]
CSV = "csv:Text - txt - csv (StarCalc):44,34,76"
GERMAN = """<?xml version="1.0" encoding="UTF-8"?>
<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale" oor:op="fuse"><value>de-DE</value></prop></item>
</oor:items>
"""


def in_a_file(text, mark):
    bare, units = normalize_notation(pa.chunked_array([[text.strip()]]))
    found = parse_numbers(bare, [mark]).get(mark) if units <= {""} else None
    return found[0].as_py() if found and np.isfinite(found[0].as_py()) else None


def test_a_form_reads_numbers_as_a_file_does(page, service):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(PIECES, size)) for size in random.integers(1, 6, 400)]
    texts += [
        "2,125",
        "51,5",
        "1.234,5",
        "12,34,567.5",
        "(2.5)",
        "2,5-",
        "1.5D3",
        '="7"',
        "1 000,5",
    ]
    cases = [list(case) for case in itertools.product(".,", texts)]
    page.goto(service.url)
    typed = page.evaluate(
        """async cases => {
            const {readWith} = await import("./page/static/numerals.js");
            return cases.map(one => readWith(...one)).map(v => Number.isFinite(v) ? v : null);
        }""",
        cases,
    )
    assert sum(value is not None for value in typed) > 100
    assert typed == [in_a_file(text, mark) for mark, text in cases]


@pytest.fixture(scope="module")
def german_calc(tmp_path_factory):
    """Return a function that opens a CSV file in LibreOffice in de-DE, and saves it again."""
    if not shutil.which("soffice"):
        missing("LibreOffice", "apt-get install libreoffice-calc-nogui")
    profile = tmp_path_factory.mktemp("profile")
    (profile / "user").mkdir()
    (profile / "user/registrymodifications.xcu").write_text(GERMAN)

    def save_again(path, kind):
        # As in its dialog, it splits at commas, semicolons and tabs. 76 is UTF-8.
        command = ["soffice", f"-env:UserInstallation={profile.as_uri()}", "--headless"]
        command += ["--infilter=CSV:44/59/9,34,76", "--convert-to", kind]
        command += ["--outdir", path.parent / "saved", path]
        subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE)
        return path.parent / "saved" / f"{path.stem}.{kind.partition(':')[0]}"

    return save_again


@pytest.mark.slow
def test_libreoffice_in_german_takes_a_point_for_thousands(german_calc, tmp_path):
    """This shows that the next test's spreadsheet really has the trap."""
    (tmp_path / "plain.csv").write_text("dose\n2.125\n")
    assert german_calc(tmp_path / "plain.csv", "csv").read_text().split() == ["dose", "2125"]


@pytest.mark.slow
@pytest.mark.parametrize(("mark", "kind"), [(".", CSV), (",", CSV), (",", "xlsx")])
def test_the_sheet_of_trials_survives_libreoffice_in_german(
    service, german_calc, tmp_path, mark, kind
):
    name = service.add(samples.coating())
    service.client.set_goal(name, maximize="gloss")
    points = [[2.125, 40], [0.125, 25], [1.5, 50], [3, 55], [1.125e-5, 20], [1.234e-17, 80]]
    trials = samples.quietly(service.client.new_trials, name, count=6, candidates=points)
    sheet = service.http.get(f"/page/models/{name}/trials.csv", params={"decimal": mark})
    separator = ";" if mark == "," else ","
    # The user types the results as German has them, and the rest of each line stays as it came.
    first, *lines = sheet.content.decode().splitlines()
    typed = [f'{line.rsplit(separator, 2)[0]}{separator}"51,5"{separator}"2,25"' for line in lines]
    (tmp_path / "trials.csv").write_text("\n".join([first, *typed]))

    samples.quietly(service.client.observe, name, german_calc(tmp_path / "trials.csv", kind))
    stored = service.client.rows(name)
    assert stored["x"][7:] == [list(trial.x.values()) for trial in trials]
    assert stored["y"][7:] == [[51.5, 2.25]] * len(points)
    assert service.client.trials(name) == []
