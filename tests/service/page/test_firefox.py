"""The page in the system's Firefox, which Playwright cannot drive."""

import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests.service.harness import PATIENCE, missing, new_name, until

pytestmark = pytest.mark.slow


@pytest.fixture
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (program and (driver := shutil.which("geckodriver"))):
        missing("Firefox or geckodriver", "apt-get install firefox-esr; conda-forge has the driver")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.implicitly_wait(PATIENCE)
        yield browser


def test_from_a_table_through_a_reload_to_a_suggestion_a_slip_and_back(firefox, service, tmp_path):
    def labelled(label):
        return firefox.find_element(By.CSS_SELECTOR, f"[aria-label='{label}']")

    def saying(text, tag="*"):
        return firefox.find_element(By.XPATH, f"//{tag}[text()[contains(., '{text}')]]")

    table = tmp_path / f"{(name := new_name())}.csv"
    rows = (f"{x},{np.cos(x) + 0.01 * np.sin(40 * x)}\n" for x in np.linspace(0, 5, 24))
    table.write_text("load,sag\n" + "".join(rows))
    firefox.get(service.url)
    labelled("A table or a GP spec, or a model file").send_keys(str(table))
    saying("24 rows")
    firefox.refresh()
    saying("24 rows")
    saying("Start distilling", "button").click()
    saying("You can trust")
    until(lambda: len(firefox.find_elements(By.TAG_NAME, "canvas")) == 3)

    labelled("Aim for sag").send_keys("Minimise")
    saying("Suggest", "button").click()
    labelled("Trial 1: sag").send_keys("-100", Keys.ENTER)
    saying("Use this model with care")
    assert service.client.rows(name)["x"][24][0] == pytest.approx(np.pi, abs=0.2)
    service.finished(service.client.jobs(name=name)[0].id)  # The surprise has started a refit.
    firefox.refresh()
    labelled("Forget row 24").click()
    saying("Forget it", "button").click()
    saying("You can trust")
    assert service.client.rows(name)["id"] == list(range(24))

    saying("Models", "a").click()
    saying("Start a campaign", "button").click()
    typed = {"Factor 1, Name": "heat", "heat, Lowest": "20", "heat, Highest": "90,5"}
    for label, text in (typed | {"Output 1, Name": "gloss", "gloss, Objective": "Max"}).items():
        labelled(label).send_keys(text)
    firefox.refresh()
    saying("Model name", "span").click()
    firefox.switch_to.active_element.send_keys(name := new_name(), Keys.ENTER)
    until(lambda: firefox.current_url.endswith(f"#/models/{name}"))
    assert service.client.model(name)["bounds"] == [[20, 90.5]]
    assert service.http.get(f"/models/{name}/goal").json()["maximize"] == ["gloss"]
