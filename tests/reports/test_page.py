"""The HTML report, in a real browser."""

import json

import pytest

from safecopy._cli.main import main
from tests.reports.browser import Browser
from tests.support import PRELUDE, ROOT, run_forked

pytestmark = [pytest.mark.chromium, pytest.mark.slow]

SHOWN = ".source:not([hidden])"
HOSTILE = "</script><img src=x onerror=alert(1)>\"'><style>*{display:none}</style>"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def browser(chromium):
    """Checks afterwards that the page loaded no other file, and logged no error."""
    yield chromium
    assert len(chromium.seen("Network.requestWillBeSent")) == 1
    assert chromium.seen("Log.entryAdded") == chromium.seen("Runtime.exceptionThrown") == []


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    source = (ROOT / "docs/examples/two_streams.py").read_text()
    assert run_forked(folder, source, "--debug", "--html", "out.html").returncode == 66
    return folder / "out.html"


def middle(box, axis):
    return box[axis] + box["width" if axis == "x" else "height"] / 2


def test_the_race_and_its_missing_wait_are_drawn(browser, example):
    browser.open(example)
    assert browser.each("thead th", "e.innerText") == ["the host", "stream work", "stream readback"]
    assert browser.each(".step .title", "e.innerText") == [
        *("upload", "record ready", "copy", "wait for ready", "wait for work", "download")
    ]
    columns = [middle(box, "x") for box in browser.boxes("thead th")]
    roles = ("record", "first", "near-miss", "missing", "second")
    record, first, near_miss, missing, second = (browser.boxes(f".step.{r}")[0] for r in roles)
    assert middle(first, "x") == columns[1]
    assert middle(second, "x") == middle(missing, "x") == columns[2]
    assert first["bottom"] < missing["top"] < missing["bottom"] < second["top"]
    for style, start, end in (("missing", first, missing), ("near-miss", record, near_miss)):
        (line,), (tip,) = (browser.boxes(f".arrow.{style} {each}") for each in ("path", "polygon"))
        ends = line["left"], line["top"], tip["right"], middle(tip, "y")
        expected = start["right"], middle(start, "y"), end["left"], middle(end, "y")
        assert ends == pytest.approx(expected, abs=2)
    borders = browser.each(".step.work", "getComputedStyle(e).borderColor")
    assert borders[0] != borders[1] == borders[2]


def test_a_click_or_a_key_shows_the_source(browser, example):
    def marked():
        (line,) = browser.each(f"{SHOWN} .here code, {SHOWN} .added code", "e.innerText.trim()")
        return line

    browser.open(example)
    assert marked().startswith("cuda.memcpy_dtoh_async(result")
    browser.click(".step.first")
    assert marked().startswith("cuda.memcpy_dtod_async(d_result")
    assert browser.each(f"{SHOWN} .stack li", "e.innerText")[1].endswith("in <module>: main()")
    browser.press("ArrowUp")
    assert marked() == "ready.record(work)"
    for key in ("Tab", "Tab", "Tab", "Enter"):
        browser.press(key)
    assert marked() == "# wait for work here"
    assert browser.each("[aria-expanded=true]", "e.classList.contains('missing')") == [True]


def test_the_programs_text_is_escaped(browser, tmp_path):
    key = HOSTILE + "\u202e\x1b\udc80"
    source = PRELUDE + f"streams = {{{key!a}: s}}; del s\n"
    source += f"cuda.memcpy_dtoh_async(h, d, streams[{key!a}])\nh[0]  # {HOSTILE}\u202e\x1b\n"
    folder = tmp_path / "<b>\udc80"
    folder.mkdir()
    run_forked(folder, source, "--html", "out.html")
    (tmp_path / "out.html").write_bytes((folder / "out.html").read_bytes())
    browser.open(tmp_path / "out.html")
    assert browser.each(f"{SHOWN} .here code", "e.innerText") == [f"h[0]  # {HOSTILE}\\u202e\\x1b"]
    assert browser.each("thead th", "e.textContent")[1] == f"streams[{key!r}]"
    assert browser.each("img, script, style", "e.localName") == ["style", "script"]


def test_every_string_of_a_saved_report_is_escaped(browser, example, tmp_path):
    def with_hostile_strings(value):
        if isinstance(value, dict):
            return {k: v if k == "certainty" else with_hostile_strings(v) for k, v in value.items()}
        if isinstance(value, list):
            return [with_hostile_strings(each) for each in value]
        return f"{HOSTILE}\u202e\0\ud800" if isinstance(value, str) else value

    saved, page = tmp_path / "saved.json", tmp_path / "page.html"
    saved.write_text(
        json.dumps(with_hostile_strings(json.loads(example.with_suffix(".json").read_text())))
    )
    assert main(["report", str(saved), "--html", str(page)]) == 66
    browser.open(page)
    assert browser.each("img, script, style", "e.localName") == ["style", "script"]
    assert browser.each("h2", "e.innerText") == [HOSTILE + r"\u202e\x00\ud800"]
    assert not browser.boxes("[onerror], [src]")
    assert page.read_text(encoding="utf-8").replace("\n", "").isprintable()


def test_the_policy_refuses_any_other_script(chromium, example, tmp_path):
    page = tmp_path / "tampered.html"
    extra = "<script>window.ran = true</script></body>"
    page.write_text(example.read_text("utf-8").replace("</body>", extra), "utf-8")
    chromium.open(page)
    assert chromium.value("[document.scripts.length, 'ran' in window]") == [2, False]


def test_many_streams_long_names_and_several_hazards(browser, tmp_path):
    name = "a_very_long_name_" * 12
    source = PRELUDE + f"{name} = [cuda.Stream() for _ in range(12)]\n"
    source += f"for each in {name}: cuda.memset_d8_async(cuda.mem_alloc(4), 0, 4, each)\n"
    source += f"cuda.memcpy_dtoh_async(h, d, {name}[0])\nh[0]\nh[1] = 0\n"
    source += "cuda.memcpy_dtoh_async(h, d, s)\n"
    run_forked(tmp_path, source, "--on-hazard", "warn", "--html", "out.html")
    browser.open(tmp_path / "out.html")
    assert browser.each("nav a", "!!document.querySelector(e.hash + ' .missing')") == [True, True]
    assert len(browser.boxes("#hazard-1 thead th")) > 6
    assert browser.value("document.documentElement.scrollWidth <= innerWidth")
    table, drawing = (browser.boxes(f"#hazard-1 .canvas {each}")[0] for each in ("table", "svg"))
    assert [table[side] for side in ("top", "right", "bottom")] == [
        drawing[side] for side in ("top", "right", "bottom")
    ]


@pytest.mark.parametrize("width", [360, 1400])
def test_line_numbers_stay_whole_and_a_group_is_one_section(browser, tmp_path, width):
    folder = tmp_path / "a_long_folder_name"
    folder.mkdir()
    race = PRELUDE + "\n" * 12_000 + "cuda.memcpy_dtoh_async(h, d, s)\nh[0]\nh[1]\n"
    (folder / "with_a_rather_long_module_name.py").write_text(race)
    source = "import a_long_folder_name.with_a_rather_long_module_name"
    run_forked(tmp_path, source, "--on-hazard", "warn", "--html", "out.html")
    size = dict(width=width, height=900, deviceScaleFactor=1, mobile=False)
    browser.call("Emulation.setDeviceMetricsOverride", **size)
    try:
        browser.open(tmp_path / "out.html")
        browser.click(".cured summary")
        lines = "(r => (r.selectNodeContents(e), r.getClientRects().length))(new Range)"
        assert set(browser.each(f".sides .number, .notes .number, {SHOWN} i", lines)) == {1}
        assert min(box["width"] for box in browser.boxes(".sides dd")) > 250
        assert browser.value("document.documentElement.scrollWidth <= innerWidth")
        assert (
            len(browser.boxes("section")) == 1 and len(browser.boxes(".cured .missing.step")) == 1
        )
        step, line = (browser.boxes(each)[0] for each in (".step.first", "svg .in-flight"))
        assert middle(step, "x") == pytest.approx(middle(line, "x"), abs=2)
    finally:
        browser.call("Emulation.clearDeviceMetricsOverride")


def test_a_clean_run(browser, tmp_path):
    source = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\ns.synchronize()"
    assert run_forked(tmp_path, source, "--html", "out.html").returncode == 0
    browser.open(tmp_path / "out.html")
    assert browser.each("h1", "e.innerText") == ["No hazard in the 1 operation checked."]
    assert browser.each(".step .title", "e.innerText") == ["download", "wait for s"]
    assert len(browser.boxes(".arrow")) == 1 and not browser.boxes(".badge")
