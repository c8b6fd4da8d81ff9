"""Reports in Chromium: what pointing and clicking show is what Python computes."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import feasym as fs
from feasym._plot.maps import COLOURS, meanings
from feasym._report import runs

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")

_COLOUR_AT = """(image, [x, y]) => {
    const box = image.getBoundingClientRect(), canvas = new OffscreenCanvas(box.width, box.height).getContext("2d");
    canvas.drawImage(image, 0, 0, box.width, box.height);
    return [...canvas.getImageData(x - box.left, y - box.top, 1, 1).data.slice(0, 3)];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def opened(browser, path, width=1100):
    """The page must ask for nothing but itself, and log nothing."""
    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 900}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(path.as_uri())
    page.wait_for_selector("body.ready")
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert complaints == []


def point_at(page, shape, i, j):
    frame = page.locator(".sheet:not(.away) .frame")
    frame.scroll_into_view_if_needed()
    box = frame.bounding_box()
    where = box["x"] + box["width"] * (i + 0.5) / shape[0], box["y"] + box["height"] * (1 - (j + 0.5) / shape[1])
    page.mouse.move(*where)
    return where


def points(path):
    return np.array(re.findall(r"[ML]([^,]+),([^ML]+)", path.get_attribute("d")), float)


def drawn_run(page, region):
    """The line on the map, in the states' units."""
    frame = page.locator(".sheet:not(.away) .frame")
    left, top, width, height = (float(frame.get_attribute(key)) for key in ("x", "y", "width", "height"))
    shares = (points(page.locator(".path")) - [left, top + height]) / [width, -height]
    return np.transpose(
        [a[0] + (s * len(a) - 0.5) * (a[1] - a[0]) for a, s in zip(region.axes[:2], shares.T, strict=False)]
    )


def charted(page, index):
    """A chart's values, read off against the labels of its own grid lines."""
    chart = page.locator(".charts figure").nth(index)
    values = [float(text) for text in chart.locator("text[text-anchor=end]").all_text_contents()]
    heights = [float(re.search(r",(.*)H", line.get_attribute("d"))[1]) for line in chart.locator(".grid[d*=H]").all()]
    return np.polyval(np.polyfit(heights, values, 1), points(chart.locator(".curve"))[:, 1])


def test_pointing_gives_the_label_and_clicking_the_run(browser, tmp_path):
    problem = fs.load("braking")
    region = fs.feasibility_map(problem, grid=[11, 9])
    with opened(browser, fs.report(problem, tmp_path / "car.html", grid=[11, 9], jobs="map")) as page:
        assert page.locator("#model mfrac").first.bounding_box()["height"] > 24  # it is typeset, on two lines
        for label in (fs.Label.INFEASIBLE, fs.Label.INITIAL, fs.Label.ENDLESS):
            nodes = np.argwhere(region.labels == label)
            for i, j in (nodes[len(nodes) // 2], nodes[-1]):
                (d, v), lost_at = region.states[i, j], region.lost_at[i, j]
                where = point_at(page, (11, 9), i, j)
                state, verdict = page.locator(".tip").text_content().split("\n")
                assert state == f"d = {d:g} m, v = {v:g} m/s"
                assert verdict == meanings([region])[label] + f", at step {lost_at}" * int(lost_at > 0) + "; proven"
                assert bytes(page.locator(".sheet img").evaluate(_COLOUR_AT, where)).hex() == COLOURS[label][1:].lower()
                page.mouse.click(*where)
                if label == fs.Label.INFEASIBLE:
                    assert page.locator(".path, .curve").count() == 0
                    continue
                line = drawn_run(page, region)
                run = fs.simulate(problem, None, [d, v], 0.1 * len(line), on_failure="stop")
                assert run.stopped_at == lost_at
                assert len(line) == lost_at + 1 if lost_at > 0 else len(line) > 20
                assert page.locator(".sheet .cross").count() == (lost_at > 0)
                assert np.allclose(line, run.x[: len(line)], atol=1e-5)
                assert np.allclose(charted(page, 1), run.x[: len(line), 1], atol=1e-5)
                assert np.allclose(charted(page, 2)[::2], run.u[: len(line) - 1, 0], atol=1e-5)


def test_slices_a_disturbance_and_names_that_look_like_markup(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MOST_VALUES", 6000)
    name, unit, title = "</script><i>", "$m$ */ &amp;", "</title><img src=x> {{ 7 * 7 }} <!--"
    states = {"x": {"range": (-2, 2), "unit": unit}, "v": (-2, 2), name: (-1, 1)}
    dynamics = {"x": "x + 0.2*v", "v": f"0.9*v + 0.2*`{name}` + w", name: "u"}
    plant = fs.Plant(states, {"u": (-1, 1)}, dynamics, kind="discrete", disturbances={"w": (-0.1, 0.1)})
    problem = fs.Problem(plant, constraints={title: "x <= 1.5"}, name=title)
    asked = {"controller": "-0.5*x - 0.5*v", "grid": [9, 9, 2], "disturbance": {"w": 0.05}}
    region = fs.feasibility_map(problem, **asked)
    with opened(browser, fs.report(problem, tmp_path / "odd.html", jobs="map", **asked), width=380) as page:
        assert (page.title(), page.locator("h1").text_content()) == (f"{title}: feasym report", title)
        assert page.locator("i, img:not([src^='data:'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        page.get_by_role("button", name=f"{name} = -1").click()
        borrowed = 0
        for i in range(5):
            page.mouse.click(*point_at(page, (9, 9), i, 3))
            assert page.locator(".tip strong").text_content() == f"x = {i / 2 - 2:g} {unit}, v = -0.5, {name} = -1"
            story, line = page.locator(".story").text_content(), drawn_run(page, region)
            start = [float(value) for value in re.findall(r"= (-?[\d.]+)", story)]
            assert ("nearest node" in story) == (start != [i / 2 - 2, -0.5, -1])
            assert region.explain(start).label == region.labels[i, 3, 0]
            run = fs.simulate(problem, asked["controller"], start, len(line) - 1, disturbance=asked["disturbance"])
            assert np.allclose(line, run.x[:, :2], atol=1e-5)
            borrowed += "nearest node" in story
        assert borrowed
        page.emulate_media(media="print")
        assert page.locator(".sheet:visible").count() == 2


def test_one_state_and_the_keyboard(browser, tmp_path):
    """x' = 2 x + u with |u| <= 1 can be held from |x| <= 1 only."""
    plant = fs.Plant({"x": (-2, 2)}, {"u": (-1, 1)}, {"x": "2*x + u"}, kind="discrete")
    problem = fs.Problem(plant, constraints=["-5 <= x <= 5"])
    with opened(browser, fs.report(problem, tmp_path / "line.html", grid=11, jobs="largest")) as page:
        page.locator(".layers > svg").focus()
        tips = []
        for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
            page.keyboard.press(key)
            tips.append(page.locator(".tip").text_content())
        assert tips[1:3] == [
            "x = 0.8\nsome controller is safe for ever; proven",
            "x = 1.2\nlost under any controller; proven",
        ]
        assert np.allclose(charted(page, 0), 1 + 0.2 * 2.0 ** np.arange(6), atol=1e-5)
