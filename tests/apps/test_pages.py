"""The pages, in Chromium and in Firefox: wide and narrow, dark, and in print."""

import os
import shutil

import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from stoke_apps.cli import predict
from stoke_apps.cli.reports import forecast, review
from stoke_train import Forecast, Predictor, Review
from tests.support import invoke, steady_log

HOSTILE = "<img src=x onerror=alert(1)>$\\x$</script>" + "W" * 90
ARABIC = ("مصر", "يزور", "قطر")
COMMANDS = {
    "list": (forecast, "--ahead", "7,14"),
    "counts": (forecast, "--by", "subject", "--amount", "price", "--as-of", "2024-02-11"),
    "review": (review,),
    "explanation": (predict.main, HOSTILE, "<b>r</b>", "?", "2024-06-01", "--facts"),
    "times": (predict.main, HOSTILE, "<b>r</b>", "NA", "?", "--top", "1", "--facts"),
}
# The lightness, from 0 to 1, of a computed colour.
LIGHTNESS = "const light = c => c.match(/[\\d.]+/g).slice(0, 3).reduce((a, b) => +a + +b) / 765;"


# Firefox has no way to emulate print or a dark screen, so the page's own media queries are answered for it.
ANSWER_MEDIA_QUERIES = """const [media, scheme] = arguments;
for (const rule of [...document.styleSheets].flatMap(sheet => [...sheet.cssRules]).filter(rule => rule.media)) {
    rule.asWritten ??= rule.media.mediaText;
    window.rulesKept = [...window.rulesKept ?? [], rule];
    rule.media.mediaText = rule.asWritten
        .replace(/screen|print/g, word => word == media ? "screen" : "print")
        .replace(/prefers-color-scheme: (\\w+)/g, (_, word) => word == scheme ? "min-width: 0px" : "max-width: 0px");
}"""


def chromium(program):
    options = webdriver.ChromeOptions()
    for flag in ("headless", "disable-gpu", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    return webdriver.Chrome(options, webdriver.ChromeService(program))


def firefox(program):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.enable_bidi = True  # for a window as narrow as a phone's
    return webdriver.Firefox(options, webdriver.FirefoxService(program))


@pytest.fixture(
    scope="module", params=[("chromedriver", chromium), ("geckodriver", firefox)], ids=["chromium", "firefox"]
)
def driver(request):
    name, start = request.param
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not on the PATH")
    with start(program) as browser:
        yield browser


@pytest.fixture
def browser(driver):
    emulate(driver)
    return driver


def emulate(browser, width=1280, media="screen", scheme="light"):
    if browser.name == "firefox":
        browser.browsing_context.set_viewport(browser.current_window_handle, {"width": width, "height": 800})
        browser.execute_script(ANSWER_MEDIA_QUERIES, media, scheme)
        return
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})


@pytest.fixture
def log_file(tmp_path):
    log = steady_log(0, subjects=8, weeks=8, factor=4)
    days = log.unique("time", maintain_order=True)
    odd = [dict(zip(log.columns, map(pl.lit, names), strict=False)) for names in ((HOSTILE, "<b>r</b>", "NA"), ARABIC)]
    (folder := tmp_path / "private").mkdir()
    nameless = log.head(1).with_columns(subject=pl.lit(""))  # for a warning
    pl.concat([log, nameless, *(days.with_columns(**names) for names in odd * 2)]).write_csv(folder / "sales.csv")
    return folder / "sales.csv"


def opened(browser, kind, file, *more):
    """Returns the terminal's warnings."""
    (command, *words), page = COMMANDS[kind], file.with_name("page.html")
    terminal = invoke(command, *words, file, "--html", page, "--not-missing=NA", *more).stderr
    browser.get(page.as_uri())
    return [line.removeprefix("Warning: ") for line in terminal.splitlines() if line.startswith("Warning: ")]


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.slow
def test_a_page_names_its_data_keeps_every_warning_and_fits_any_screen(browser, quick, log_file, kind):
    said = [warning.replace(f"{log_file.parent}/", "") for warning in opened(browser, kind, log_file)]
    assert [warning.text for warning in browser.find_elements(By.CLASS_NAME, "warning")] == said != []
    assert (
        browser.find_element(By.TAG_NAME, "h1").text.startswith("sales.csv: ") and "private" not in browser.page_source
    )
    assert not browser.execute_script("return document.images.length + performance.getEntriesByType('resource').length")
    for width in (1280, 360):
        emulate(browser, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        widths = "return [...document.querySelectorAll('svg, .branches')].map(e => e.getBoundingClientRect().width)"
        assert min(browser.execute_script(widths)) > 220


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.slow
def test_a_page_can_be_read_in_the_dark_and_in_print(browser, quick, log_file, kind):
    opened(browser, kind, log_file)
    contrasts = (
        LIGHTNESS
        + """const paper = light(getComputedStyle(document.body).backgroundColor);
        const inks = [...document.querySelectorAll('h1, time, svg text')].map(
            e => light(getComputedStyle(e)[e.tagName == 'text' ? 'fill' : 'color']));
        return [paper, Math.min(...inks.map(ink => Math.abs(ink - paper)))]"""
    )
    for media, scheme, is_dark in (("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)):
        emulate(browser, 760, media, scheme)
        paper, contrast = browser.execute_script(contrasts)
        assert (paper < 0.5) == is_dark and contrast > 0.5
    for coloured in browser.find_elements(By.CSS_SELECTOR, ".key i, .bar"):
        assert coloured.value_of_css_property("print-color-adjust") == "exact"
    emulate(browser, 1280, "print")
    cut_off = "return [...document.querySelectorAll('.axis')].some(e => e.scrollHeight > e.clientHeight + 1)"
    assert not browser.execute_script(cut_off)


@pytest.mark.slow
def test_a_row_of_the_list(browser, quick, log_file):
    opened(browser, "list", log_file, "--top", 60)
    rows = {row.find_element(By.TAG_NAME, "bdi").text: row for row in browser.find_elements(By.CLASS_NAME, "row")}
    row = rows[HOSTILE]
    assert row.find_element(By.CLASS_NAME, "names").text == f"{HOSTILE} · <b>r</b> · NA"
    assert row.find_element(By.TAG_NAME, "summary").text == "112 times on 56 different days, last on 2024-02-25"
    assert [date.text for date in row.find_elements(By.TAG_NAME, "text")] == ["2024-01-01", "2024-03-03"]
    row.find_element(By.TAG_NAME, "summary").click()
    assert row.find_element(By.TAG_NAME, "time").text == "2024-02-25"
    subject, relation, target = (name.rect["x"] for name in rows[ARABIC[0]].find_elements(By.TAG_NAME, "bdi")[:3])
    assert subject > relation > target


def test_axis_labels_stay_apart(browser, quick, log_file):
    opened(browser, "list", log_file, "--new-only", "--top", 3)
    labels = """return [...document.querySelectorAll('figure')[1].querySelectorAll('[id^=xtick] text')].map(
        e => e.getBoundingClientRect()).map(box => [box.left, box.right])"""
    edges = [edge for box in browser.execute_script(labels) for edge in box]
    assert len(edges) >= 4 and edges == sorted(edges)


@pytest.mark.slow
def test_one_name_is_found_among_thousands_of_rows(browser, quick, tmp_path):
    log = steady_log(0, subjects=600, weeks=2)
    found = Forecast(log, each="subject", html=tmp_path / "page.html")
    assert len(found.events) > 2500 and (tmp_path / "page.html").stat().st_size < 4_000_000
    browser.get((tmp_path / "page.html").as_uri())
    browser.find_element(By.CSS_SELECTOR, "#find input").send_keys("S0")
    shown = browser.find_elements(By.CSS_SELECTOR, ".row:not([hidden])")
    assert [row.find_element(By.TAG_NAME, "bdi").text for row in shown] == ["s0"] * 5
    firsts = "return [...document.querySelectorAll('.own .row:first-child')].map(row => !!row.querySelector('svg'))"
    assert set(browser.execute_script(firsts)) == {True}


def names_shown(browser):
    rows = "[...document.querySelectorAll('.row:not([hidden])')]"
    return browser.execute_script(f"return {rows}.map(row => row.querySelector('.names').textContent)")


@pytest.fixture
def searched(browser, tmp_path, no_backtest):
    """Opens a page of counts by customer, and types into its box."""
    names = ["Philippines", "Police (Philippines)", "South Korea", "Head of South Korea", "12", "112", "shop 12", "a+b"]
    log = pl.DataFrame(
        [(name, "tea", day, 2.2e7) for name in names for day in range(30)],
        ["customer", "product", "day", "sum"],
        orient="row",
    )
    Forecast(log, columns="1,2,3", by="subject", amount="sum", html=tmp_path / "page.html")

    def searched(text):
        browser.get((tmp_path / "page.html").as_uri())
        browser.find_element(By.CSS_SELECTOR, "#find input").send_keys(text)
        return sorted(names_shown(browser))

    return searched


def test_the_search_matches_whole_words(searched):
    assert searched("philippines") == searched("Phil") == ["Philippines", "Police (Philippines)"]
    assert searched("South Korea") == ["Head of South Korea", "South Korea"]
    assert searched("12") == ["12", "shop 12"] and searched("11") == [] and searched("a+b") == ["a+b"]


def test_any_text_is_found_as_it_is_shown(searched):
    assert searched("customer 12") == ["12"]
    assert len(searched("154,000,000")) == len(searched("chance of at least")) == 8


def test_a_searched_names_own_list_comes_first_under_its_heading(browser, quick, no_backtest, tmp_path):
    pairs = [("Chad", "Iran"), ("Army (Iran)", "Chad"), ("Iran", "Peru"), ("Peru", "Chad")]
    log = pl.DataFrame([(*pair, day) for pair in pairs for day in range(20)], ["from", "to", "day"], orient="row")
    Forecast(log, each="subject", top=1, html=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())

    def headings():
        return [heading.text for heading in browser.find_elements(By.TAG_NAME, "h3") if heading.is_displayed()]

    unfiltered = headings()
    box = browser.find_element(By.CSS_SELECTOR, "#find input")
    box.send_keys("iran")
    assert headings() == ["subject Iran", "subject Army (Iran)", "subject Chad"]
    box.send_keys(Keys.BACKSPACE * 4)
    assert headings() == unfiltered and len(unfiltered) == 4


def test_each_answer_to_a_question_of_time_has_its_own_tree(browser, tmp_path):
    rows = [("Ana", "visits", name, day) for name, day in [("Bo", 3), ("Cy", 4), ("Bo", 30), ("Di", 31), ("Ed", 9)]]
    facts = pl.DataFrame(rows, ["subject", "relation", "object", "time"], orient="row")
    answers = Predictor(facts=facts).predict("Ana", "visits", "Bo", "?", top=2, html=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    for answer, label in zip(answers, browser.find_elements(By.TAG_NAME, "label"), strict=True):
        label.click()
        shown = [time.text for time in browser.find_elements(By.CSS_SELECTOR, ".now time") if time.is_displayed()]
        assert shown == [f"{answer.entity} (+0)"] and "recorded" in label.text


def test_a_filtered_page_says_so_in_print_and_agrees_with_its_box_after_back(browser, searched):
    searched("Korea")
    emulate(browser, media="print")
    assert "Filtered by “Korea”: 2 of 8 rows" in browser.find_element(By.TAG_NAME, "body").text
    emulate(browser)
    browser.get("about:blank")
    browser.back()
    typed = browser.find_element(By.CSS_SELECTOR, "#find input").get_property("value")
    assert len(names_shown(browser)) == {"Korea": 2, "": 8}[typed]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_long_figure_stays_on_one_line_under_the_files_own_words(browser, searched, width):
    emulate(browser, width)
    searched("")
    figure = browser.find_element(By.CLASS_NAME, "figure")
    lines = (
        "const all = document.createRange(); all.selectNodeContents(arguments[0]); return all.getClientRects().length"
    )
    assert len(figure.text) == 11 and browser.execute_script(lines, figure) == 1
    assert "for each customer" in browser.find_element(By.TAG_NAME, "h1").text


def test_a_list_for_each_customer_has_the_files_words_and_numbers_in_order(browser, quick, no_backtest, tmp_path):
    log = pl.DataFrame(
        [(n, "tea", day) for n in ("10", "9", "x1", "100") for day in range(20)],
        ["customer", "product", "day"],
        orient="row",
    )
    found = Forecast(log, columns="1,2,3", each="subject", top=1, html=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert names_shown(browser) == ["9 · tea", "10 · tea", "100 · tea", "x1 · tea"]
    assert "for each customer" in browser.page_source.replace("<bdi>", "") and "links to" not in found.text()


def test_a_surge_is_the_plainest_mark_of_its_timeline(browser, tmp_path):
    review = Review(steady_log(0, factor=3), html=tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    row = browser.find_element(By.CLASS_NAME, "row")
    assert "Higher than in any of its last 15 weeks." in row.text and "p =" not in browser.page_source
    assert row.find_element(By.CLASS_NAME, "scale").text == f"scale: 0 to {review.surges['seen'][0]:.1f}"
    seen, past = (row.find_element(By.CSS_SELECTOR, kind) for kind in (".seen.bar", ".past"))
    heights = [browser.execute_script("return arguments[0].getBBox().height", bars) for bars in (seen, past)]
    assert heights[0] > 1.5 * heights[1]
    assert float(seen.value_of_css_property("opacity")) > float(past.value_of_css_property("opacity"))


def test_a_notebook_shows_the_page_in_a_frame(browser, tmp_path):
    (tmp_path / "cell.html").write_text(Review(steady_log(0, factor=3))._repr_html_(), encoding="utf-8-sig")
    browser.get((tmp_path / "cell.html").as_uri())
    browser.switch_to.frame(0)
    assert browser.find_element(By.CLASS_NAME, "names").text == "s0"
    browser.switch_to.default_content()
