"""What a user does on the page, and sees."""

import json

from playwright.sync_api import expect

from tests.service.harness import new_name

PHONE = {"width": 360, "height": 700}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def drop(page, name, text):
    transfer = page.evaluate_handle(
        "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name));"
        " return t; }",
        [name, text],
    )
    page.get_by_text("Drop a table").dispatch_event("drop", {"dataTransfer": transfer})


def start(page, **settings):
    """Start the job of the file that was dropped, and give its model's name."""
    page.get_by_label("Model name").fill(name := new_name())
    if settings and not page.get_by_label("Options").is_visible():
        page.get_by_text("More settings", exact=True).click()
    for label, value in settings.items():
        page.get_by_label(label).fill(json.dumps(value))
    button(page, "Start distilling").click()
    return name


def column(page, name):
    """Its row among the file's columns. The list of models may mention the name too."""
    return page.get_by_role("row").filter(has=page.get_by_label(f"Role of {name}"))


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {target}")


def assert_drawn(page, count=3):
    """That many plots show the student's orange, and the page is no wider than its window."""
    expect(page.locator("canvas")).to_have_count(count)
    orange = page.locator("canvas").evaluate_all(
        """all => all.map(canvas => {
            const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.some((red, i) => i % 4 === 0 && red > 200 && data[i + 2] < 50);
        })"""
    )
    assert all(orange)
    assert_fits(page)


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def downloaded(page, label):
    with page.expect_download() as download:
        button(page, label).click()
    return download.value


def record(page, card, values=None):
    """Type each of the `values` under its label, and record the results of that card."""
    for label, value in (values or {}).items():
        page.get_by_label(label, exact=True).fill(value)
    button(region(page, card), "Record the results").click()


def cells(place, heading):
    return place.locator(f"td[data-label='{heading}']")
