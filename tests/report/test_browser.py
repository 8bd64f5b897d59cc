"""The page and the picture, in a real browser."""

import json
import shutil
from itertools import pairwise

import pytest

import hcl
from examples.conv3x3 import convolution
from tests.report.programs import chain, product, streamed

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the browser extra")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, it must have said nothing and asked for nothing but itself."""
    page, said, requested, opened = browser.new_page(), [], [], []
    page.on("console", lambda message: said.append(message.text))
    page.on("pageerror", said.append)
    page.on("request", lambda request: requested.append(request.url))

    def open_file(path):
        opened.append(path.as_uri())
        page.goto(opened[-1])
        return page

    yield open_file
    page.close()
    assert not said and requested == opened


def report_of(schedule, target="fpga-sim"):
    return hcl.verify(schedule, target).report()


def lightness(page, selector, name):
    colour = page.eval_on_selector(selector, f"node => getComputedStyle(node).{name}")
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 765


@pytest.mark.parametrize(
    ("target", "make", "sections"),
    [
        ("fpga-sim", streamed, "Stages Loops Traffic Banks Timeline Dataflow Resources Roofline"),
        ("npu-sim", product, "Stages Units Traffic Timeline Resources Roofline"),
        ("cpu", streamed, "Stages Native code"),
    ],
)
def test_each_target_has_its_sections_in_light_and_dark(target, make, sections, visit, tmp_path):
    report_of(make(), target).save(tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert " ".join(page.locator("h3").all_inner_texts()) == sections
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        ground = lightness(page, "body", "backgroundColor")
        assert sign * (ground - lightness(page, "td", "color")) > 0.7
        assert sign * (ground - lightness(page, "svg text", "fill")) > 0.7


def test_names_stay_text(visit, tmp_path):
    markup = "</style>\"'><script>console.log(1)</script><img src=x>"
    report = report_of(streamed(lambda name: markup + name))
    for at, shown in enumerate((report, hcl.compare(**{markup: report, "other": report}))):
        shown.save(tmp_path / f"{at}.html")
        page = visit(tmp_path / f"{at}.html")
        assert page.locator("script, img").count() == 0
        assert f"{markup}lines" in page.locator("td").all_inner_texts()


def test_two_schedules_stand_side_by_side_on_one_scale(visit, tmp_path):
    plain, reuse = (report_of(convolution(each, 30, 40)) for each in (False, True))
    hcl.compare(plain=plain, reuse=reuse).save(tmp_path / "r.html")
    bars = visit(tmp_path / "r.html").locator(".lanes path").all()
    left, right = (bar.bounding_box() for bar in bars)
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    ratio = plain.to_dict()["cycles"] / reuse.to_dict()["cycles"]
    assert left["width"] / right["width"] == pytest.approx(ratio, rel=0.02)


def test_a_hundred_stages_stay_readable(visit, tmp_path):
    report_of(chain(100)).save(tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    boxes = page.eval_on_selector_all(
        "svg g text:first-of-type", "all => all.map(x => x.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 102 and min(box["height"] for box in boxes) >= 12
    assert all(a["bottom"] <= b["top"] for a, b in pairwise(boxes))
    width, height = page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]")
    assert width <= page.viewport_size["width"] and height < 4500


def test_in_a_notebook_it_leaves_its_surroundings_alone(visit, tmp_path):
    around = '<div id="host"><h2>a</h2><p class="tile legend">b</p><table><tr><td>c</table></div>'
    styles = """all => all.map(node => {
        const style = getComputedStyle(node);
        return [...style].map(name => style.getPropertyValue(name)).join();
    })"""
    seen = []
    for at, inline in enumerate(("", report_of(streamed())._repr_html_())):
        (tmp_path / f"{at}.html").write_text(f"<!DOCTYPE html><meta charset=utf-8>{around}{inline}")
        seen.append(visit(tmp_path / f"{at}.html").eval_on_selector_all("#host *", styles))
    assert seen[0] == seen[1]


def test_the_page_hands_out_its_trace(visit, tmp_path):
    (report := report_of(product(), "npu-sim")).save(tmp_path / "r.html")
    report.save_trace(tmp_path / "trace.json")
    page = visit(tmp_path / "r.html")
    with page.expect_download() as download:
        page.click("a")
    saved = json.loads(download.value.path().read_text())
    assert saved == json.loads((tmp_path / "trace.json").read_text())


def test_the_picture_plays_its_steps(visit, tmp_path):
    hcl.picture_reuse(convolution(True, 5, 6)).save(tmp_path / "p.svg")
    page = visit(tmp_path / "p.svg")
    caption = """seconds => {
        const svg = document.documentElement;
        svg.pauseAnimations();
        svg.setCurrentTime(seconds);
        const shown = x => getComputedStyle(x.parentNode).display != "none";
        return [...svg.querySelectorAll("g g text")].filter(shown).map(x => x.textContent);
    }"""
    (first,), (second,) = (page.evaluate(caption, seconds) for seconds in (0.1, 0.45))
    assert first.startswith("y = 2, x = 3: 1 fetched") and second.startswith("y = 2, x = 4:")
