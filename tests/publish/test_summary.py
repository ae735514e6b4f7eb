"""`tfmatrix report`, on one real report and some made up to go with it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

FORMAT_1 = Path(__file__).parents[1] / "data/format-1/report.json"
HOSTILE = "<script>document.title='run'</script> | [x](y) `z` {{ 7 * 7 }} \x1b[31m\x00\ud800 & more"
DIGEST = "sha256:" + "d" * 64


def result(cell, status, gpu=None, driver=None, **more):
    outcome, detail = ("failed", HOSTILE) if status == "failed" else ("passed", "fine")
    return {
        "id": cell,
        "image": f"ghcr.io/team/tf:{cell}",
        "image_id": "sha256:1",
        "status": status,
        "device_name": gpu,
        "compute_capability": gpu and "7.5",
        "cudnn_loaded": "9.3.0",
        "checks": [{"name": "convolution", "outcome": outcome, "detail": detail}],
        "measured": {"driver": driver},
        "date": "2026-01-02T00:00:00Z",
        **more,
    }


@pytest.fixture
def reported(cli, tmp_path):
    a, b, c = (f"tf2.18.1-py{python}-cuda12.5-cudnn9.3" for python in ("3.10", "3.11", "3.12"))
    skipped = {"id": "tf2.15.1-py3.12-cuda12.2-cudnn8.9", "reasons": [{"code": "x", "message": "It has no wheel."}]}
    reports = {
        "cpu": [result(cell, "preflight-passed", digest=DIGEST) for cell in (a, b, c)],
        "t4": [
            result(a, "gpu-validated", "Tesla T4", "550.1", image_id="sha256:other", digest=DIGEST, published=True),
            result(b, "gpu-validated", "Tesla T4", "535.1"),
            result(c, "gpu-validated", "Tesla T4", "550.1", image_id="sha256:older", date="2026-01-01T00:00:00Z"),
        ],
        "a100": [result(b, "failed", "NVIDIA A100", "550.1")],
    }
    for name, cells in reports.items():
        (tmp_path / "results" / name).mkdir(parents=True)
        report = json.dumps({"schema": 1, "cells": cells, "skipped": [skipped]})
        (tmp_path / "results" / name / "report.json").write_text(report, encoding="utf-8-sig")
    return lambda *more: cli("report", "results", *more)


def test_markdown_merges_the_reports_and_reaches_the_job_summary(reported, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    assert reported().exit_code == 1
    text = (tmp_path / "summary").read_text()
    assert text == (tmp_path / "build/report.md").read_text()
    rows = {
        row.split("-")[1]: row.split(" | ") for row in text.partition("###")[0].splitlines() if row.startswith("| tf")
    }
    assert {python: row[1].strip("*")[2:] for python, row in rows.items()} == {
        "py3.10": "GPU validated",
        "py3.11": "Failed",
        "py3.12": "Preflight only",  # the GPU saw an older image
    }
    assert not any(active in text for active in ("<script", "[x]", "`z`", "\x1b"))


def test_junit_counts_what_it_lists(reported, tmp_path):
    reported()
    suites = ElementTree.parse(tmp_path / "build/report.xml").getroot()
    assert len(suites) == 7
    for suite in suites:
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            assert int(suite.get(attribute)) == len(list(suite.iter(tag)))
    assert [failure.get("message")[:8] for failure in suites.iter("failure")] == ["<script>"]


def test_a_stored_report_of_format_1_opens_whole(cli):
    result = cli("report", "--json", str(FORMAT_1))
    assert result.exit_code == 0
    assert json.loads(result.stdout)["cells"] == json.loads(FORMAT_1.read_text())["cells"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        ('{"schema": 2}', "upgrade tfmatrix"),
        (json.dumps({"schema": 1, "cells": [result("a", "gpu-validated")]}), "cells/0/"),
    ],
)
def test_a_bad_report_is_refused(cli, tmp_path, content, cause):
    (tmp_path / "r.json").write_text(content)
    done = cli("report", "r.json")
    assert done.exit_code == 2
    assert cause in done.stderr


@pytest.fixture
def page(reported, program, tmp_path):
    reported(str(FORMAT_1))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "google-chrome"))
        page = browser.new_page(viewport={"width": 360, "height": 700})
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.goto((tmp_path / "build/report.html").as_uri())
        yield page
        assert events == [(tmp_path / "build/report.html").as_uri()]


def test_the_page_in_a_browser_on_a_phone_by_keyboard(page):
    cells = page.locator("#grid a:visible")
    total = cells.count()
    assert page.title() == "tfmatrix report"
    expect(page.get_by_text("<script>document.title='run'</script>")).to_be_visible()
    assert len({text.strip() for text in cells.all_inner_texts()}) == 4  # words tell the statuses apart

    page.keyboard.press("Tab")  # the table of GPUs, which can be scrolled
    page.keyboard.press("Tab")
    page.keyboard.type("Tesla")
    expect(cells).to_have_count(2)
    page.keyboard.press("Tab")
    page.keyboard.type("550")
    expect(cells).to_have_count(1)  # the other ran on that GPU, and on that driver, but not on both at once
    while not page.evaluate("document.activeElement.matches('#grid a')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"docker pull ghcr.io/team/tf@{DIGEST}")).to_be_visible()
    assert page.evaluate("document.activeElement.tagName") == "SUMMARY"

    page.get_by_role("button", name="Clear").press("Enter")
    expect(cells).to_have_count(total)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Status").select_option("skipped")
    expect(page.get_by_text("It has no wheel.")).to_be_visible()
    expect(cells).to_have_count(1)
