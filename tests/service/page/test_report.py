"""A model's report: its axes, readouts, print, wording and choices."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import distill
from distill.hosting import HostedModel
from service.page.report import render
from tests.service import samples
from tests.service.harness import environment, refused
from tests.service.page import awkward
from tests.service.page.steps import PHONE, assert_drawn, assert_fits, button, region
from tests.service.samples import quietly

# This keeps, on each canvas, the texts that were last drawn on it.
RECORDING = """
const { clearRect, fillText } = CanvasRenderingContext2D.prototype;
Object.assign(CanvasRenderingContext2D.prototype, {
  clearRect(...all) { this.canvas.texts = []; clearRect.apply(this, all); },
  fillText(...all) { this.canvas.texts.push(String(all[0])); fillText.apply(this, all); },
});
"""
# This notes, while the page is laid out for printing, the width of a plot and of its place.
ON_PAPER = """matchMedia("print").addEventListener("change", ({ matches }) => {
  const canvas = document.querySelector("canvas");
  if (matches) window.onPaper = [canvas.width, canvas.closest("figure").clientWidth];
})"""
GRADES = [f"stainless steel from the northern works, grade {grade}" for grade in (304, 316, 321)]


@pytest.fixture
def show(page, tmp_path):
    page.add_init_script(RECORDING)

    def show(model):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        file.write_text(render(HostedModel.of(model), "report"), "utf-8")
        page.goto(file.as_uri())

    return show


@pytest.fixture
def run(page, service):
    """Evaluate an expression, in which `m` holds the exports of one of the page's modules."""
    page.goto(service.url)
    script = "async (given) => {{ const m = await import('/page/static/{}.js'); return {}; }}"
    return lambda module, code, given=None: page.evaluate(script.format(module, code), given)


def ticks(page):
    """The texts on the first plot's two axes. Each axis draws its label before its ticks."""
    plot = page.get_by_role("img", name="teacher and student")
    expect(plot.locator("canvas")).to_be_visible()
    output = plot.get_attribute("aria-label").split(" along ")[0]
    texts = plot.locator("canvas").evaluate("canvas => canvas.texts")
    return texts[1 : texts.index(output)], texts[texts.index(output) + 1 :]


def readout(page, *keys):
    for key in keys:
        page.get_by_role("img", name="teacher and student").press(key)
    return page.locator(".readout").first.inner_text()


def values(texts):
    return np.array([float(text.replace("\u202f", "")) for text in texts])


def test_every_axis_has_ticks_that_are_labelled_with_their_values(run):
    rng, cases = np.random.default_rng(0), []
    for _ in range(300):
        low, is_log = 10 ** rng.uniform(-150, 150), bool(rng.integers(2))
        high = low * (10 ** rng.uniform(0.1, 60) if is_log else 1 + 10 ** rng.uniform(-11, 2))
        cases.append([low, high, is_log, int(rng.integers(150, 1000)), bool(rng.integers(2))])
    cases += [[20, 5e4, True, 600, False], [-1e-18, 3e-18, False, 200, True]]
    code = """given.map(([low, high, isLog, ...room]) => {
        const axis = m.numberAxis("", [low, high], { isLog }), ticks = axis.ticks(...room);
        return [ticks.texts, ticks.values, ticks.values.map(axis.place)];
    })"""
    for case, (texts, exact, places) in zip(cases, run("axes", code, cases), strict=True):
        assert len(set(texts)) == len(texts) >= 2, case
        assert -1e-3 <= min(places) < max(places) <= 1.001, case
        np.testing.assert_allclose(values(texts), np.array(exact, float), rtol=1e-14)

    code = "given.map(([ends, kind]) => m.numberAxis('', ends, kind).ticks(900, false).texts)"
    dates = [[[19723, 19723 + days], {"isDate": True}] for days in (0.1, 3, 40, 400, 40_000)]
    whole, hours, *days = run("axes", code, [[[1, 3], {"isWhole": True}], *dates])
    assert whole == ["1", "2", "3"] and hours[1] == "2024-01-01T00:30"
    assert all(len(one) > 2 and all(len(text) == 10 for text in one) for one in days)


def test_numbers_have_no_commas_and_long_names_stay_apart(run):
    assert run("format", "[m.number(2125), m.span([1e3, 2.5e6])]") == [
        "2\u202f125",
        "1\u202f000 to 2\u202f500\u202f000",
    ]
    assert run("format", "m.number(9192631770.466, 17)") == "9.192631770466e9"
    pairs = [f"the works of {a} and their long grade {b}" for a in "AB" for b in "12"]
    for names in (GRADES, pairs, ["x" * 30, "x" * 31, "y"]):
        short = run("format", "m.shortened(given, 20)", names)
        assert len(set(short)) == len(names) and max(map(len, short)) <= 23


@pytest.mark.parametrize("power", [30, pytest.param(-30, marks=pytest.mark.slow)])
def test_a_log_output_of_any_size_is_drawn_and_read_out(page, show, power):
    x = np.geomspace(20, 2e5, 12)
    spec = {
        "kernel": {"type": "rbf", "lengthscale": 5.0, "variance": 100.0},
        "mean": {"type": "constant", "value": power * np.log(10)},
        "noise_variance": 1e-8,
        "x": x[:, None],
        "y": 10.0**power * x,
        "input_names": ["dose"],
        "output_name": "rate",
        "log": ["dose", "rate"],
    }
    show(quietly(distill.train, spec, bounds=[20, 2e5]))
    along, up = map(values, ticks(page))
    assert along.tolist() == [1e2, 1e3, 1e4, 1e5]
    np.testing.assert_allclose(up / 10.0**power, along)
    for key, dose in (("Home", 20), ("End", 2e5)):
        band = re.search(r"teacher (\S+) \((\S+) to (\S+)\)", readout(page, key))
        median, low, high = values(band.groups())
        assert low < median < high and median / 10.0**power == pytest.approx(dose, rel=1e-3)
    assert_drawn(page)


def test_levels_whole_numbers_and_bounds_on_a_phone_and_on_paper(page, show):
    parts = [{"type": "rbf", "dims": [0], "lengthscale": 2.0}, {"type": "categorical", "dims": [1]}]
    spec = {
        "kernel": {"type": "product", "kernels": parts},
        "noise_variance": 0.01,
        "x": [[1 + i, GRADES[i % 3]] for i in range(6)],
        "y": np.sin(np.arange(6)),
        "input_names": ["layers", "steel"],
        "categories": {"steel": GRADES},
        "integer": ["layers"],
    }
    show(quietly(distill.train, spec))
    page.get_by_role("combobox").select_option(label="layers")
    assert ticks(page)[0] == list("123456")
    assert readout(page, "Home", "ArrowRight").startswith("layers = 2:")
    expect(region(page, "Where the model holds")).to_contain_text("layers1 to 6, whole numbers")
    expect(region(page, "All figures")).to_contain_text(re.compile(r"layers = (about )?\d, steel"))
    expect(region(page, "What the teacher chose")).to_contain_text("This GP was given")
    expect(page.get_by_role("button")).to_have_count(0)

    page.evaluate(ON_PAPER)
    page.pdf(width="8in", height="11in")
    drawn, room = page.evaluate("onPaper")
    assert 600 < drawn == room < 8 * 96

    page.set_viewport_size(PHONE)
    page.get_by_role("combobox").select_option(label="steel")
    assert [text[-3:] for text in ticks(page)[0]] == ["304", "316", "321"]
    assert_drawn(page)


def test_a_campaign_is_reported_calmly_while_it_has_few_rows(page, show):
    data = distill.Dataset([], [], input_names=["heat", "time"], output_names=["gain"])
    model = quietly(distill.train, data, [[20, 80], [0, 5]], kernel="rbf")
    x = np.random.default_rng(0).uniform([20, 0], [80, 5], (8, 2))
    y = x[:, 0] / 20 + np.sin(x[:, 1] / 3)
    stages = {
        "Waiting for the first results": model,
        "has 3 results": quietly(model.observe, x[:3], y[:3]),
        "Variance explained": quietly(quietly(model.observe, x, y).redistill),
    }
    for plots, (words, stage) in zip((0, 1, 1), stages.items(), strict=True):
        show(stage)
        expect(page.get_by_text(words)).to_be_visible()
        assert_drawn(page, plots)
        above = page.locator(".verdict, .tiles, .notice").all_inner_texts()
        assert not re.search("faster|slower|as fast|Memory|no rows|without rows", " ".join(above))


@pytest.mark.slow
def test_an_observation_that_was_set_aside_is_named_by_its_id(page, show):
    x = np.linspace(0, 6, 20)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.03, 20)
    model = quietly(distill.train, distill.Dataset(x, y), kernel="rbf")
    show(quietly(quietly(model.observe, [3.1], [9.0]).redistill))
    expect(region(page, "Verdict")).to_contain_text("outlying: the row with the id 20. Forget")
    expect(page.get_by_text("Warnings")).to_be_hidden()


@pytest.mark.slow
def test_a_mixture_is_tried_and_plotted_on_its_simplex(page, service):
    page.goto(f"{service.url}/#/models/{service.add(samples.mixture())}")
    form, plots = region(page, "Try a point"), region(page, "Teacher and student")
    expect(plots).to_contain_text("change in proportion, to keep resin + filler + solvent = 100")
    shares = values(box.input_value() for box in form.get_by_role("textbox").all())
    assert shares.sum() == 100 and shares[0] % 2.5 == 0
    button(page, "Plot through this point").click()
    expect(plots).to_contain_text("passes through your point")
    expect(page.get_by_text("outside the bounds")).to_be_hidden()
    for text, error in (("", "^filler: needs a value"), ("1e200", r"^filler: [^[]*$")):
        form.get_by_role("textbox").nth(1).fill(text)
        button(page, "Predict").click()
        expect(form.get_by_role("alert")).to_contain_text(re.compile(error))
    assert_fits(page)


@pytest.mark.slow
def test_a_date_that_cannot_be_read_is_named(page, service):
    page.goto(f"{service.url}/#/models/{service.add(awkward.dated())}")
    form = region(page, "Try a point")
    form.get_by_role("textbox").fill("soon")
    button(page, "Predict").click()
    expect(form.get_by_role("alert")).to_contain_text(re.compile(r"^day: [^[]*$"))


@pytest.mark.slow
def test_each_choice_of_the_teacher_is_told_and_overruled(page, service, run):
    rng = np.random.default_rng(0)
    rate, share = 10 ** rng.uniform(-4, 0, 30), rng.uniform(0.1, 0.9, 30).round(2)
    life = rate * np.exp(share + rng.normal(0, 0.03, 30))
    life[7] *= 30
    data = distill.Dataset({"rate": rate, "a": share, "b": 1 - share}, {"life": life})
    name = service.add(quietly(distill.train, data, kernel="rbf"))
    card = region(page, "What the teacher chose")

    def draw():
        model = service.http.get(f"/page/models/{name}").json()
        code = "m.choicesCard(given, (body) => { window.sent = body; })"
        run("choices", f"document.body.replaceChildren({code})", model)

    def press(label, words):
        button(page, label).click()
        job = service.http.post(f"/models/{name}/redistill", json=page.evaluate("sent")).json()
        service.client.job(job["id"]).wait()
        draw()
        expect(card).to_contain_text(words)

    draw()
    for words in ("logarithm of rate, life", "row with the id 7", "a + b = 1", "one size"):
        expect(card).to_contain_text(words)
    quietly(press, "Drop this relation", "None is looked for")
    page.get_by_text("Choose them myself").click()
    card.get_by_label("a", exact=True).check()
    quietly(press, "Use these logarithms", "logarithm of rate, a, life. That was asked for")
    quietly(press, "Let the noise vary", "That was asked for.Use a constant noise")
    quietly(press, "It is right: count it", "None was set aside")
    quietly(press, "Count every row in full", "every row counts in full")
    assert not service.client.model(name)["likelihoods"][0]["degrees_of_freedom"]
    expect(card).to_contain_text(re.compile("logarithm of rate, a, life.*None is looked for"))

    command = [sys.executable, "-m", "service", "redistill", name, "--log", ""]
    subprocess.run(command, env=environment(url=service.url), check=True)
    assert service.client.model(name)["log"] == [] and len(service.client.rows(name)["id"]) == 30
    answer = service.http.post(f"/models/{name}/redistill", json={"log": ["rat"]})
    refused(answer, 422, "invalid_input", "did you mean 'rate'")


# The modules that write a report's warnings, a verdict's reasons, and the warnings of `observe`.
WARNING_SOURCES = [
    *(f"distill/data/{name}.py" for name in ("dates", "marks", "screening", "selection")),
    *(f"distill/data/{name}.py" for name in ("spellings", "spreads")),
    "distill/tables/*.py",
    *(f"distill/pipeline/{name}.py" for name in ("constraining", "distil", "drift", "observing")),
    "distill/pipeline/teacher_warnings.py",
    "distill/teachers/diagnostics.py",
    *(f"distill/report/{name}.py" for name in ("measure", "text", "verdict")),
    "distill/formats/upgrade.py",
    "service/api/routes/observe.py",
]
# These functions word only refusals, and the progress of a job.
NOT_WARNINGS = ("require_faithful", "likely_causes")


def sentences(node):
    """Yield the texts in code, with 7 for each value in them, but for errors and docstrings."""
    if isinstance(node, ast.Raise) or getattr(node, "name", None) in NOT_WARNINGS:
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "7" for part in node.values)
    elif isinstance(node, ast.Constant):
        yield str(node.value)
    elif not is_documentation(node):
        for child in ast.iter_child_nodes(node):
            yield from sentences(child)


def is_documentation(node):
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.keyword) and node.arg == "description")


def test_no_warning_names_a_keyword_or_a_card_that_is_not_there(run):
    root = Path(__file__).parents[3]
    files = [file for pattern in WARNING_SOURCES for file in root.glob(pattern)]
    texts = [text for file in files for text in sentences(ast.parse(file.read_text("utf-8")))]
    texts = [text for text in texts if text.count(" ") > 1 and "with its own `x`" not in text]
    code = "[given.map(m.inPageWords), given.map(m.inPlainWords)]"
    on_the_page, plain = run("wording", code, texts)
    keyword = r"`\w+`|\b[a-z_]+=\S|\b[a-z]+_[a-z]+\b|\b[xy]\[|POST |distil (it )?again"
    assert len([text for text in texts if re.search(keyword, text)]) > 30
    assert not [text for text in on_the_page + plain if re.search(keyword, text)]
    cards = ("What the teacher chose", "Rows", "Refit and bounds", "New results")
    assert set(re.findall(f"under ({'|'.join(cards)})", " ".join(on_the_page))) == set(cards)
    assert not re.search("under [A-Z]", " ".join(plain))
    left_out = "left out 'id', which counts the rows; list it in `keep` if it is an input"
    assert run("wording", "m.inPageWords(given)", left_out) == (
        "left out 'id', which counts the rows; "
        "if it is an input, say so as you distil the table anew"
    )
