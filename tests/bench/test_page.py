"""The HTML page, in a headless browser that can resolve no host."""

import json
import os
import shutil

import pytest

from helpers import AWKWARD, needs, simulated
from kshotbench.bench.report.api import Leaderboard

webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = needs("chromium", "chromedriver")
QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*QUIET.split(), "disable-component-update", "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    found = [r for at, name in enumerate(AWKWARD) for r in simulated(name, 60 + 4 * at)]
    found += [*simulated(AWKWARD[0], 100, (5, 5)), *simulated(AWKWARD[1], 9, (5, 5))]
    path = tmp_path_factory.mktemp("page") / "leaderboard.html"
    path.write_text(Leaderboard.of(found).render("html"), "utf-8")
    return path


@pytest.fixture(params=[1280, 375])
def page(request, browser, file):
    screen = {"width": request.param, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get_log("performance")
    browser.get("about:blank")
    browser.get(file.as_uri())
    yield browser
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {file.as_uri()}
    assert browser.get_log("browser") == []


def shown(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
    return page.execute_script(script + ".map(e => e.textContent)", selector)


def methods(page):
    return shown(page, "section:first-of-type td:first-child")


def click(page, path):
    element = page.find_element("xpath", path)
    page.execute_script("arguments[0].scrollIntoView({block: 'center', inline: 'end'})", element)
    element.click()


def test_it_fits_and_names_stay_text(page):
    assert sorted(methods(page)) == sorted(AWKWARD)
    assert page.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert page.execute_script(
        "return document.images.length > 3 && [...document.images].every(i => i.naturalWidth)"
    )


def test_it_sorts_by_number_with_dashes_last(page):
    click(page, "//th/button[.='5w1s']")
    assert methods(page) == AWKWARD[::-1]
    click(page, "//th/button[.='5w1s']")
    assert methods(page) == AWKWARD
    for first in (AWKWARD[:2], AWKWARD[1::-1]):
        click(page, "//th/button[.='5w5s']")
        assert methods(page)[:2] == first


def test_it_filters_by_task_and_by_method(page):
    click(page, "//option[.='5w5s']")
    assert "5w1s" not in shown(page, "th") + shown(page, "td") and "5w5s" in shown(page, "th")
    assert not any("5w1s" in caption for caption in shown(page, "figcaption"))
    click(page, "//option[.='all']")
    page.find_element("id", "method").send_keys("SCRIPT")
    assert methods(page) == [name for name in AWKWARD if "script" in name]


def test_a_cell_shows_its_seeds_settings_and_command(page):
    click(page, "//td[.='<script>']/..//button")
    assert [line[:6] for line in shown(page, "#seeds li")] == ["seed 0", "seed 1", "seed 2"]
    assert "filters = 4" in shown(page, "#settings li")
    assert (
        "--method '<script>' --task 5w1s --seed 0 --seed 1 --seed 2" in shown(page, "#command")[0]
    )
