from pathlib import Path

import pytest

from dash_ray.report import report
from tests.reporting.samples import CLASSES

IN_EVERY_REPORT = {
    "Training loss",
    "Validation accuracy, %",
    "Reliability before calibration",
    "Reliability after calibration",
    "Accuracy against members",
    "Accuracy against compute",
    "Diversity against member accuracy",
    "Confusion matrix",
    "The most uncertain images",
}


@pytest.mark.parametrize(
    ("kind", "headline", "more"),
    [
        ("run", "accurate on the test set", set()),
        ("search", "wins", {"Search history", "Parameter importance"}),
        ("comparison", "No clear difference", {"Paired differences", "Search history"}),
    ],
)
def test_a_report_shows_offline_and_keeps_markup_as_text(browser, request, kind, headline, more):
    address = Path(report(request.getfixturevalue(kind))).as_uri()
    page = browser.new_context(offline=True).new_page()
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)

    assert [url for url in asked if not url.startswith("data:")] == [address]
    assert not complaints
    assert headline in page.locator("h1").inner_text()
    assert IN_EVERY_REPORT | more <= set(page.locator("h3").all_inner_texts())
    assert page.locator(".cards img").count() == 16
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    assert set(page.locator(".matrix tbody th").all_text_contents()) == set(CLASSES)
    assert page.locator(".cards small").first.inner_text().startswith("<i>&")
    assert page.locator("script, i, [onerror], header b, .warning b").count() == 0
    assert page.title().lower().startswith(kind)

    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
