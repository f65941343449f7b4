import os
import shutil

import numpy as np
import pytest
from report.report_files import read_csv
from report.synthetic_jobs import UNSAFE_TEXT

playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def page(browser, report, tmp_path):
    """A copy of the page without the other files. It must make no request and raise no error."""
    page_url = (tmp_path / "report.html").as_uri()
    shutil.copy(report / "report.html", tmp_path)
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(page_url)
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [page_url]
    assert errors == []


def test_page_shows_all_items_with_escaped_names(page, report):
    files = {path.stem for pattern in ("tables/*.csv", "figures/*.png") for path in report.glob(pattern)}
    assert set(page.locator("figure").evaluate_all("all => all.map(figure => figure.id)")) == files
    assert page.locator("img").evaluate_all("all => all.every(image => image.naturalWidth > 0)")
    assert page.locator("#p1_summary tbody td:first-child").last.inner_text() == UNSAFE_TEXT
    assert page.locator("#p1_oscr .legend button").last.inner_text() == UNSAFE_TEXT
    assert page.locator("#p2_validation_evm tr.chosen").count() == 1


def test_heading_click_sorts_numerically_in_both_directions(page):
    def read_numbers(column):
        cells = page.locator(f"#p2_test_published tbody td:nth-child({column})").all_inner_texts()
        return [float(text) if text[0].isdigit() else None for text in cells]

    before = read_numbers(3)
    present = sorted(number for number in before if number is not None)
    dashes = [None] * before.count(None)
    assert dashes
    heading = page.locator("#p2_test_published").get_by_role("button", name="thesis").first
    heading.click()
    assert read_numbers(3) == present[::-1] + dashes
    heading.click()
    assert read_numbers(3) == present + dashes


def test_tooltip_threshold_reproduces_its_rates(page, report, study):
    page.locator("#p1_oscr .panels svg").first.hover()
    row = page.locator("#p1_oscr .tooltip tr", has_text="Softmax")
    _, fpr, ccr, threshold = row.locator("td").all_inner_texts()
    assert threshold.endswith(" (log-odds)")

    scores = np.load(study / read_csv(report / "tables" / "p1_choices.csv")[0]["Jobs"] / "scores.npz")
    accepted, target = scores["test_score"] >= float(threshold.split()[0]) - 1e-5, scores["test_target"]
    assert 0 < float(fpr) < 1
    assert accepted[target == -2].mean() == pytest.approx(float(fpr), abs=1 / 150)
    assert (accepted & (scores["test_label"] == target))[target >= 0].mean() == pytest.approx(float(ccr))

    page.mouse.move(0, 0)
    assert page.locator("#p1_oscr .tooltip").is_hidden()


def test_summary_with_several_seeds_is_not_clipped(page):
    assert "±" in page.locator("#p2_summary tbody").inner_text()
    for width in (1300, 400):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("dispatchEvent(new Event('resize'))")  # The browser's own event is asynchronous.
        for selector in ("#p2_summary .scroll", "html"):
            assert page.locator(selector).evaluate("box => box.scrollWidth <= box.clientWidth"), width


def test_legend_click_hides_curves(page):
    curves = page.locator("#p2_oscr polyline")
    assert curves.count() == 10
    page.locator("#p2_oscr").get_by_role("button", name="EVM").click()
    assert curves.count() == 8
