"""The report in a real browser."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from conftest import shared, small_q

import probcdm as pc
from probcdm.cli import main

SCRIPT, IMAGE = "</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def visit():
    """Opens a report, and fails if it errs, raises an alert or asks for anything beyond itself."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")

    @contextmanager
    def visit(path):
        page, trouble = browser.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or trouble.append(request))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        yield page
        page.close()
        assert not trouble

    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        yield visit
        browser.close()


def percentages(cells):
    return [{"<1": 0, ">99": 100}.get(text := cell.strip("()%"), text) for cell in cells]


@pytest.fixture(scope="module")
def odd(small, tmp_path_factory):
    """A fit of 80 students with awkward names, and its report."""
    answers = small.responses.to_frame().iloc[:80].rename(index={1: "<script>", 2: SCRIPT, 3: "Zoë"})
    answers.iloc[4] = np.nan
    answers = answers.assign(i0=answers["i0"].clip(1), room=[IMAGE, "south"] * 40).rename(columns={"i0": SCRIPT})
    q = small_q().rename(index={"i0": SCRIPT}, columns={"a": IMAGE})
    fit = pc.fit(pc.LCDM(q, hierarchy=[(IMAGE, "b")]), answers, engine="em")
    return fit, pc.reporting.report(fit, tmp_path_factory.mktemp("odd") / "report.html", title=SCRIPT)


def test_names_stay_text(visit, odd):
    with visit(odd[1]) as page:
        assert page.title() == page.inner_text("h1") == page.inner_text("#items tbody th") == SCRIPT
        page.fill("#student-search", "<script>")
        assert page.locator("#student-list tbody th").all_inner_texts() == ["<script>", SCRIPT]
        page.click("#student-list .link")
        assert page.inner_text("#student-name") == "<script>" and IMAGE in page.inner_text("dialog")
        assert (page.locator("script").count(), page.locator("img:not(figure img)").count()) == (2, 0)


def test_the_page_shows_the_fits_numbers(visit, odd):
    fit, path = odd
    percent = (100 * fit.mastery()).round()
    with visit(path) as page:
        page.click("text=Show more students")
        shown = percentages(page.locator("#student-list td.cell").all_inner_texts())
        np.testing.assert_array_equal(np.array(shown, dtype=int).reshape(80, 3), percent)
        low = percent.drop(index="5")["c"] <= 30
        need = page.locator(".need", has=page.get_by_role("heading", name="c", exact=True))
        assert sorted(need.locator(".chip.low").all_inner_texts()) == sorted(low.index[low])
        glance = page.locator(".glance tr", has=page.get_by_role("rowheader", name="c", exact=True))
        assert glance.locator(".low").inner_text() == str(low.sum())


def test_searching_and_opening_a_student(visit, odd):
    fit, path = odd
    with visit(path) as page:
        for query, count in (("SOUTH", "40 students"), ("nobody", "0 students"), ("zoe", "1 student")):
            page.fill("#student-search", query)
            assert page.inner_text("#student-count") == count
        page.fill("#student-search", "5")
        page.click("#student-list .link")
        assert "No answers" in page.inner_text("dialog .next")
        page.keyboard.press("Escape")
        student, step = next((s, k) for s, k in pc.reporting.student_table(fit)["learn_next"].items() if k == "c")
        page.fill("#student-search", student)
        page.click("#student-list .link")
        assert page.inner_text("dialog .next").startswith(f"Learn next: {step}")


def test_it_prints_every_student_or_the_open_one_and_fits_a_phone(visit, odd):
    with visit(odd[1]) as page:
        page.evaluate(
            "addEventListener('beforeprint', () => (window.rows = document.querySelectorAll('.even th .link').length))"
        )
        assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf())) <= 7 and page.evaluate("rows") == 80
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.click("#student-list .link")
        assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1


def test_students_beyond_the_limit_are_counted_but_not_named(visit, odd, tmp_path, monkeypatch):
    monkeypatch.setattr("probcdm.reporting.packing.MAX_STUDENTS", 10)
    with visit(pc.reporting.report(odd[0], tmp_path / "report.html")) as page:
        assert "first 10 of 80" in page.inner_text("#needs .notice")
        assert sum(map(int, page.locator(".stack").first.locator("span").all_inner_texts())) == 79


def test_ecpe(visit, ecpe, tmp_path):
    fit = pc.fit(pc.LCDM(ecpe.qmatrix, hierarchy=ecpe.hierarchy), ecpe.responses, engine="em")
    with visit(pc.reporting.report(fit, tmp_path / "report.html")) as page:
        assert page.inner_text(".headlines strong") == "morphosyntactic"
        assert page.inner_text("#student-count") == "First 50 of 2,922 students"


@pytest.mark.slow
def test_junyi_from_its_files(visit, tmp_path):
    folder = shared("data/junyi")
    line = ["fit", folder / "train.csv", "--model", "hiercdf", "--out", tmp_path]
    assert main(list(map(str, [*line, "-q", folder / "qmatrix.csv", "--hierarchy", folder / "hierarchy.csv"]))) == 0
    mastery = pd.read_csv(tmp_path / "mastery.csv", index_col=0)
    assert mastery.shape == (10_000, 734) and (tmp_path / "report.html").stat().st_size < 15e6
    with visit(tmp_path / "report.html") as page:
        page.fill("#student-search", "2493")
        page.click("#student-list .link")
        page.click("text=Show all 734 attributes")
        cells = page.locator("dialog td.n:not(.muted)").all_inner_texts()
        shown = np.array(percentages(cell.split(" ±")[0] for cell in cells), dtype=int)
        np.testing.assert_allclose(shown, 100 * mastery.loc[2493], atol=0.51)
        assert all("±" in cell for cell in cells)
