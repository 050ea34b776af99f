"""The report in a real browser."""

import io
import shutil
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pandas as pd
import pypdf
import pytest
from conftest import shared, small_q
from test_conformance import FITS

import probcdm as pc
from probcdm.cli import main

SCRIPT, IMAGE = "</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def visit(request):
    """Opens a report, and fails if it errs, raises an alert or asks for anything beyond itself."""
    name = request.param
    if not (program := shutil.which(name) or shutil.which(f"{name}-browser")):
        pytest.skip(f"needs {name} on PATH")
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
        options = {"args": OFFLINE} if name == "chromium" else {"channel": "moz-firefox"}
        browser = getattr(driver, name).launch(executable_path=program, **options)
        try:
            browser.new_page().close()
        except api.Error as error:
            if "unknown command" not in str(error):
                raise
            pytest.skip(f"this Playwright cannot drive this {name}")
        yield visit
        browser.close()


def printed(page):
    """The text of each page."""
    if page.context.browser.browser_type.name != "chromium":
        pytest.skip("only Chromium is made to print")
    return [" ".join(own.extract_text().split()) for own in pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]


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
        assert 3 <= len(printed(page)) <= 8 and page.evaluate("rows") == 80
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.click("#student-list .link")
        assert len(printed(page)) == 1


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


LONG = [
    f"Solving word problems with fractions and decimals, part {word}"
    for word in ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"]
]


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    """Two classes with long names and private notes. Nobody in 7B gets item 0 right, and item 5's key is wrong."""
    random, q = (
        np.random.default_rng(0),
        pd.DataFrame(np.tile(np.eye(6, dtype=int), (4, 1)), columns=LONG).rename("q{}".format),
    )
    has = np.arange(6) < random.integers(0, 7, (120, 1))
    table = pd.DataFrame(1 * (np.tile(has, 4) ^ (random.random((120, 24)) < 0.1)), columns=q.index)
    table.loc[60:, "q0"], table["q5"] = 0, 1 - table["q5"]
    table.index = pd.Index([f"a{n}" for n in range(60)] + [f"x7a{n}" for n in range(60)], name="student")
    names = ["Łucja O\N{RIGHT SINGLE QUOTATION MARK}Brien"] + [f"Maximiliana Featherstonehaugh-{n}" for n in range(119)]
    table = table.assign(name=names, notes="private remark", **{"class": ["7A"] * 60 + ["7B"] * 60})
    fit = pc.fit(pc.LCDM(q, hierarchy=list(pairwise(LONG))), table, "em")
    return fit, pc.reporting.report(fit, tmp_path_factory.mktemp("school") / "r.html", title="Fractions", date="3 May")


def test_a_class_governs_every_section(visit, school):
    with visit(school[1]) as page:
        assert "private remark" not in school[1].read_text("utf-8")
        assert page.locator("#needs .chip[data-class='7B']").count() > 0
        page.fill("#student-search", "7a")
        assert page.inner_text("#student-count") == "First 50 of 60 students" and "Class 7A" in page.inner_text("#size")
        assert "x7a" not in page.inner_text("main") and "Nobody got it right" not in page.inner_text("#items")
        assert sum(map(int, page.locator(".stack").first.locator("span").all_inner_texts())) == 60
        page.select_option("#class", "7B")
        assert "Nobody got it right" in page.inner_text("#items")
        text = " ".join(printed(page))
        assert "x7a59" in text and "Brien" not in text


def test_a_classs_own_file_holds_nobody_else(visit, school, tmp_path):
    files = pc.reporting.class_reports(school[0], tmp_path)
    assert "x7a" not in files["7A"].read_text("utf-8")
    with visit(files["7B"]) as page:
        assert page.inner_text("#student-count") == "First 50 of 60 students" and "Brien" not in page.content()


def test_a_wrong_key_says_whose_results_would_change(visit, school):
    with visit(school[1]) as page:
        assert "re-mark" in page.inner_text("#trust") and "q5" in page.inner_text("#trust")
        assert "Yes" not in page.inner_text(".headlines") and page.locator("#changed .chip").count() > 0


def test_paper_has_every_column_and_a_students_page_explains_itself(visit, school):
    with visit(school[1]) as page:
        page.fill("#student-search", "lucja o'brien")
        row = page.locator("#student-list td.cell").all_inner_texts()
        text = " ".join(printed(page)).split("Each student")[1]
        assert " ".join(row) in text and all(name.split()[-1] in text for name in LONG) and "Learn next" in text
        page.click("#student-list .link")
        (own,) = printed(page)
        assert all(words in own for words in ("Fractions · 3 May", "not a mark", "answers on it were right"))


def test_back_reload_and_focus(visit, school):
    with visit(school[1]) as page:
        page.click("text=Show more students")
        assert page.evaluate("document.activeElement.textContent") == "a50"
        page.fill("#student-search", "haugh-11")
        page.click("#student-list .link")
        page.evaluate("history.back()")
        page.wait_for_selector("dialog", state="hidden")
        page.reload()
        page.wait_for_selector("body[data-ready]")
        assert page.input_value("#student-search") == "haugh-11" and page.inner_text("#student-count") == "10 students"


def test_a_phone_and_a_dark_room(visit, school):
    with visit(school[1]) as page:
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.locator("#student-list .scroll").evaluate("node => node.scrollTo(999, 0)")
        assert 0 <= page.locator("#student-list tbody th").first.bounding_box()["x"] < 40
        page.click("#student-list .link")
        assert page.locator("dialog .scroll").evaluate("node => node.scrollWidth <= node.clientWidth")
        if page.context.browser.browser_type.name == "chromium":
            page.emulate_media(color_scheme="dark")
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)")
            assert max(colour) < 60


def test_the_graph_is_named_searched_and_zoomed(visit, school):
    with visit(school[1]) as page:
        assert page.locator("#graph .box b").all_inner_texts() == LONG
        page.fill("#graph-search", "GAMMA")
        assert page.locator("#graph .box b").all_inner_texts() == LONG[1:4]
        before = page.locator("#graph .chosen").bounding_box()["width"]
        page.click("#zoom-in")
        assert page.locator("#graph .chosen").bounding_box()["width"] == pytest.approx(1.25 * before, 0.01)


@pytest.mark.parametrize(
    ("case", "where", "words"),
    [
        ("transition", "#growth", "95% range"),
        ("tracing", "dialog", "→"),
        ("marks", "dialog", "marks"),
        ("levels", "#levels", "level"),
        ("options", "#choices", "Wrong answers chosen"),
    ],
)
@pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
def test_progress_marks_levels_and_options_are_shown(visit, case, where, words, tmp_path):
    with visit(pc.reporting.report(FITS[case](), tmp_path / "report.html")) as page:
        page.click("#student-list .link")
        assert words in page.inner_text(where)
