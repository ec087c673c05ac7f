import shutil

import pytest

from claims_spark.report.sections import explorer
from tests.helpers.browser import LAPTOP
from tests.helpers.clinic_study import make_clinic_config
from tests.helpers.report_studies import WIDER_TARGETS, copy_output, make_hospital_config, make_plan_config
from tests.helpers.support import require_or_skip, run_cli, run_pipeline


@pytest.fixture(scope="session")
def plan_folder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plan")
    paths = ["--to", directory / "claims", "--members", directory / "members"]
    assert run_cli("synth", "--patients", 5000, "--codes", 80, "--seed", 3, *paths).code == 0
    return directory


@pytest.fixture(scope="session")
def plan(plan_folder):
    """The `Results` of three forecasts."""
    return run_pipeline(make_plan_config(plan_folder, plan_folder / "out"))


@pytest.fixture(scope="session")
def wider_plan(plan, plan_folder, tmp_path_factory):
    """The same output, run again with a fourth target."""
    config = make_plan_config(plan_folder, copy_output(plan, tmp_path_factory.mktemp("wider")))
    config["prediction"]["targets"] = WIDER_TARGETS
    return run_pipeline(config)


@pytest.fixture(scope="session")
def hospital(tmp_path_factory):
    return run_pipeline(make_hospital_config(tmp_path_factory.mktemp("hospital")))


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    return run_pipeline(make_clinic_config(tmp_path_factory.mktemp("clinic")))


@pytest.fixture(scope="session")
def compressed_clinic(clinic, tmp_path_factory):
    """The same report with gzipped data, as in a large study."""
    directory = tmp_path_factory.mktemp("compressed")
    copy_output(clinic, directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(explorer, "_MAX_UNCOMPRESSED_LENGTH", 0)
        return run_pipeline(make_clinic_config(directory), "report", "--force")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    require_or_skip(executable, "Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser):
    """A function that opens a report. Any error, dialog or network request fails the test."""
    errors, pages = [], []

    def open_page(results, device=LAPTOP, fragment=""):
        page = browser.new_page(offline=True, **device)
        pages.append(page)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
        page.goto(f"file://{results.root}/report.html{fragment}")
        page.wait_for_function("() => history.state && !document.querySelector('#map:not([data-drawn-at])')")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []
