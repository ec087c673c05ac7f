"""A large study's report in Chromium: file size, render time and keystroke latency."""

import shutil
import statistics
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import CLI, Bench, run_command
from claims_spark.terminology.systems.registry import get_code_system

CODES = 20_000
TARGETS = 30
_PATIENTS = 40_000
_CODES_PER_TOPIC = 20
_TOPICS_PER_PATIENT = 3
_CLAIMS_PER_TOPIC = 12
_QUERIES = ("fracture of femur", "s72.0", "chf", "unspecified")
_SEARCH_FIELDS = ("#search", "#money .filter", "#clusters .filter", "#comorbidities input")

# Event Timing gives the time from a key press to the next paint, in steps of 8 ms, for any that take 16 ms or more.
_OBSERVE_KEY_LATENCY = """() => {
  window.keyTimes = [16];
  const isKeyEvent = (entry) => /^key|input/.test(entry.name);
  const recordDurations = (list) =>
    keyTimes.push(...list.getEntries().filter(isKeyEvent).map((entry) => entry.duration));
  new PerformanceObserver(recordDurations).observe({ type: "event", durationThreshold: 16 });
}"""


def _write_claims(file: Path, seed: int) -> list[str]:
    """Write two years of claims in which every code is reportable and has many comorbidities. Return the targets."""
    rng = np.random.default_rng(seed)
    described_codes = [code for code in get_code_system("icd10cm").descriptions if len(code) > 4]
    codes = np.sort(rng.choice(described_codes, CODES, replace=False))
    topics = rng.integers(CODES // _CODES_PER_TOPIC, size=(_PATIENTS, _TOPICS_PER_PATIENT))
    topic = np.repeat(topics.ravel(), _CLAIMS_PER_TOPIC)
    claims = pd.DataFrame(
        {
            "patient_id": np.repeat(np.arange(_PATIENTS), _TOPICS_PER_PATIENT * _CLAIMS_PER_TOPIC),
            "claim_id": np.arange(len(topic)),
            "date": (np.datetime64("2022-01-01") + rng.integers(730, size=len(topic))).astype(str),
            "dx": codes[topic * _CODES_PER_TOPIC + rng.integers(_CODES_PER_TOPIC, size=len(topic))],
            "paid": rng.integers(20, 900, len(topic)),
        }
    )
    claims.to_parquet(file)
    return list(claims.dx.str[:3].value_counts().index[:TARGETS])


def _build_large_report(bench: Bench) -> Path:
    claims = bench.directory / f"report-claims-{bench.seed}.parquet"
    targets_file = claims.with_suffix(".targets")
    if not targets_file.exists():
        targets_file.write_text(" ".join(_write_claims(claims, bench.seed)))
    source = {"path": str(claims), "patient": "patient_id", "date": "date", "diagnoses": "dx", "system": "icd10cm"}
    prediction = {
        "targets": [{"codes": code, "recurrent": True} for code in targets_file.read_text().split()],
        "forecast": {"index_date": "2022-12-31"},
        # The page depends on how many methods there are, and not on which, so these are the quickest six.
        "models": ["naive_bayes", "logistic", "xgboost", "charlson", "elixhauser", "prior_cost"],
        "xgboost": {"max_depth": 2, "eta": 0.5},
        "full_codes": False,
        "cross_validate": False,
        "bootstrap": 20,
    }
    source |= {"claim": "claim_id", "amount": "paid"}
    run_command(
        *CLI, "run", "-c", bench.write_config("report", source, prediction=prediction, engine="embedded"), stderr=None
    )
    return bench.directory / "report/report.html"


def run_report(bench: Bench) -> None:
    from playwright.sync_api import sync_playwright

    file = _build_large_report(bench)
    render_ms, slowest_key_ms = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        for _ in range(bench.repeats):
            page = browser.new_page(offline=True)
            page.goto(file.as_uri())
            render_ms.append(float(page.wait_for_selector("#map[data-drawn-at]").get_attribute("data-drawn-at") or 0))
            shape = f"{page.inner_text('[data-figure=codes]')} codes, {page.locator('.target').count()} targets"
            page.evaluate(_OBSERVE_KEY_LATENCY)
            for field, query in product(_SEARCH_FIELDS, _QUERIES):
                page.click(field, click_count=3)
                page.wait_for_timeout(500)
                page.keyboard.type(query, delay=150)
            page.wait_for_selector("#code-matches a")
            slowest_key_ms.append(page.evaluate("Math.max(...keyTimes)"))
            page.close()
    key_count = len(_SEARCH_FIELDS) * sum(map(len, _QUERIES))
    bench.print_row(
        f"report: {shape}",
        f"{file.stat().st_size / 1e6:.1f} MB",
        f"drawn in {statistics.median(render_ms) / 1000:.2f} s",
        f"the slowest of {key_count} keys is painted in {statistics.median(slowest_key_ms):.0f} ms",
    )
