"""The report's main paths in Firefox. Playwright cannot drive Debian's build, so these use Mozilla's Marionette."""

import shutil
import socket

import pytest

from tests.helpers.clinic_study import COSTLY_CATEGORIES
from tests.helpers.support import require_or_skip

pytestmark = pytest.mark.deployment

TIMEOUT_SECONDS = 60
ENTER_KEY = "\ue007"


class FirefoxPage:
    """A report that is open in the Marionette session `driver`."""

    def __init__(self, driver, results, fragment=""):
        self.driver = driver
        driver.navigate("about:blank")
        driver.navigate(f"file://{results.root}/report.html{fragment}")
        self.find("#map[data-drawn-at]")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def type_text(self, selector, text):
        self.find(selector).clear()
        self.find(selector).send_keys(text)

    def wait_for_text(self, selector, expected):
        from marionette_driver import Wait

        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        Wait(self.driver, timeout=TIMEOUT_SECONDS).until(
            lambda driver: expected in driver.execute_script(script, [selector]),
            message=f"{selector} does not contain {expected}",
        )

    def get_viewport_top(self, selector):
        return self.driver.execute_script("return arguments[0].getBoundingClientRect().top", [self.find(selector)])


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    from marionette_driver.marionette import Marionette

    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    require_or_skip(executable, "Firefox is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    workspace = tmp_path_factory.mktemp("firefox")
    options = {"headless": True, "workspace": str(workspace), "gecko_log": str(workspace / "gecko.log")}
    driver = Marionette(bin=executable, port=free_port, **options)
    driver.start_session()
    driver.timeout.implicit = TIMEOUT_SECONDS
    driver.set_window_rect(width=1280, height=800)
    yield driver
    driver.quit()
    driver.cleanup()


def test_search_selects_code_and_back_restores_position(firefox, compressed_clinic):
    page = FirefoxPage(firefox, compressed_clinic)
    page.type_text("#search", f"type 2 diabetes{ENTER_KEY}")
    page.wait_for_text("#selection h3", "250 Diabetes mellitus")
    page.find("#partners-0 + .more button").click()
    link = "#partners-0 li:last-child a"
    label = page.find(f"{link} b").text
    firefox.execute_script("arguments[0].scrollIntoView()", [page.find(link)])
    expected_top = page.get_viewport_top(link)
    page.find(link).click()
    page.wait_for_text("#selection h3", f"{label} ")

    firefox.go_back()
    page.wait_for_text("#selection h3", "250 Diabetes mellitus")
    assert page.find(f"{link} b").text == label
    assert page.get_viewport_top(link) == pytest.approx(expected_top, abs=2)


def test_tables_sort_and_filter(firefox, clinic):
    page = FirefoxPage(firefox, clinic, "#code=I50")
    page.wait_for_text("#selection h3", "428 Heart failure")
    page.find("#sort-pairs").click()
    page.wait_for_text("#pair-list tbody", "250 usually recorded first")
    page.find("#episodes th:nth-last-child(2) button").click()
    assert page.find("#episodes tbody b").text == max(COSTLY_CATEGORIES, key=COSTLY_CATEGORIES.get)
    page.type_text("#money .filter", "GERD")
    assert page.find("#episodes tbody b").text == "530"


def test_calculator_and_chart_work(firefox, wider_plan):
    page = FirefoxPage(firefox, wider_plan, "#target-2")
    page.type_text("#target-2 [name=contact]", "1000")
    page.type_text("#target-2 [name=members]", "50000")
    page.wait_for_text("#target-2 .outreach caption", "1,000 (2%) of 50,000")
    page.find("#target-3 > summary").click()
    page.find("#target-3-calibration > summary").click()
    firefox.execute_script("arguments[0].scrollIntoView()", [page.find("#target-3-calibration .chart")])
    assert page.find("#target-3-calibration .chart .trace").is_displayed()
