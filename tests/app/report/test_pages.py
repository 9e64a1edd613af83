"""Every page in a real browser, on a phone and on a desk. Screenshots go to the folder that PAGE_SHOTS names."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lifelong_dask
from tests.helpers import panel

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore::lifelong_dask.DataWarning")]

NAMES = [
    "東京",
    "Köln Nord",
    *(f"Supermarket of the Northern District, branch {n}, open all night" for n in (1, 2)),
    "</script><img src=x onerror=alert(1)>",
    "The Very Long Name of a Branch " * 3,
    "W" * 70,
]
FAULTS = """() => {
  const faults = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  for (const box of document.querySelectorAll(".scroll"))
    if (box.scrollWidth > box.clientWidth + 1) faults.push("a table is cut off: " + box.innerText.slice(0, 40));
  for (const canvas of document.querySelectorAll(".chart:not([hidden]) canvas")) {
    const chart = Chart.getChart(canvas), name = canvas.getAttribute("aria-label");
    if (canvas.getBoundingClientRect().right > innerWidth) faults.push("cut off: " + name);
    if (canvas.closest("details")) continue;
    const labels = chart.scales.y.ticks.map((tick) => String(tick.label));
    if (new Set(labels).size < labels.length) faults.push("two ticks are alike: " + name);
    if (chart.chartArea.width < 130) faults.push("squeezed: " + name);
    for (const axis of [chart.scales.x, chart.scales.y]) {
      const lines = axis.options.title.text, room = axis.isHorizontal() ? chart.width : chart.height;
      if (axis.ticks.some((tick) => String(tick.label).length > 40)) faults.push("a tick is cut off: " + name);
      if (!lines.join("")) faults.push("no label: " + name);
      if (lines.some((line) => chart.ctx.measureText(line).width > room)) faults.push("label cut off: " + name);
    }
  }
  return faults;
}"""


def sales(tasks, months=30):
    rng = np.random.default_rng(0)
    names = [*NAMES, *(f"city {number}" for number in range(tasks - len(NAMES)))]
    frame = pd.DataFrame(
        {"city": np.repeat(names, months), "month": np.tile(pd.date_range("2022", periods=months, freq="MS"), tasks)}
    )
    eta = np.repeat(rng.normal(5, 1, tasks), months) + 0.2 * np.sin(frame["month"].dt.month / 2)
    return frame.assign(sales=np.exp(eta + rng.normal(0, 0.1, len(frame))).round())


def write_pages(name, frame, cut, ruin=1, **roles):
    past, later = frame[~cut], frame[cut]
    lifelong_dask.fit(past, "prior.json", keep_tasks=True, **roles)
    lifelong_dask.explain("prior.json", out=f"{name}-explain.html")
    later = later if ruin == 1 else later.assign(**{roles["target"]: ruin * later[roles["target"]]})
    assert lifelong_dask.evaluate("prior.json", later, out=f"{name}-evaluate.html")["alarm"] == (ruin != 1)
    if name != "classes":
        lifelong_dask.forecast("prior.json", out=f"{name}-forecast.html", horizon=6)


def pages_of(name):
    if name == "run":
        lifelong_dask.run("exam", "run", repeats=3, methods="ridge,pl-g,pl-f", prefect=False, workers=1)
    elif name == "classes":
        frame = panel("multiclass", tasks=40).rename(columns={"y": "outcome", "task": "patient"})
        write_pages(name, frame, frame["t"] > 10, task="patient", target="outcome", time="t", method="pl-f")
    else:
        frame, method = (sales(30), "auto") if name == "alarm" else (sales(1000), "pl-f")
        roles = {"task": "city", "target": "sales", "time": "month", "method": method}
        write_pages(name, frame, frame["month"] > "2024-02", 3 if name == "alarm" else 1, **roles)
    return sorted(Path().rglob("*.html"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.mark.parametrize("name", ["alarm", "thousand", "classes", "run"])
def test_pages_fit_the_screen_and_find_a_task(browser, name):
    for path in pages_of(name):
        for width in (390, 1280):
            page, complaints = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
            page.on("console", complaints.append)
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.goto(path.resolve().as_uri())
            page.wait_for_selector(".matches button")
            for wanted in NAMES[::-1] if name in ("alarm", "thousand") else [page.locator("button").last.inner_text()]:
                page.fill("input", wanted)
                assert page.locator("section h3").text_content() == wanted.strip()
                assert page.evaluate(FAULTS) == [], (path, width)
            if name == "alarm":
                page.fill("input", "NORD koln")
                assert page.locator("section h3").text_content() == "Köln Nord"
                assert page.locator("section tr").count() > 2
                assert page.locator(".alarm").count() == ("evaluate" in path.name)
            if name != "run":
                assert not re.search("MSE|logit|month=", page.inner_text("body"))
            assert complaints == []
            if folder := os.environ.get("PAGE_SHOTS"):
                page.screenshot(path=f"{folder}/{path.stem}-{width}.png", full_page=True)
            page.close()


def test_a_page_of_ten_thousand_tasks_stays_under_5_mb():
    roles = {"task": "city", "target": "sales", "time": "month", "method": "regimes:scale=log"}
    lifelong_dask.forecast(sales(10_000, 60), out="page.html", **roles)
    assert Path("page.html").stat().st_size < 5_000_000
