"""`%load_ext safecopy`, in a real kernel."""

import html
import json
import os
import re
import textwrap
from html.parser import HTMLParser

import pytest

from tests.support import ROOT

pytestmark = [
    pytest.mark.notebook,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning"),
]

SET_UP = """\
import numpy as np, pycuda.autoinit, pycuda.driver as cuda
s, h, d = cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
"""
REFILL = "s = cuda.Stream()\nh[:] = 1\ncuda.memcpy_htod_async(d, h, s)\n{}h[:] = 2\n"


class Cell:
    def __init__(self, cell):
        outputs = cell.outputs
        self.text = "".join(each.get("text", "") for each in outputs)
        self.error = "".join(f"{x.ename}: {x.evalue}" for x in outputs if x.output_type == "error")
        self.traceback = "".join(line for x in outputs for line in x.get("traceback", ()))
        self.pictures = [x.data["text/html"] for x in outputs if "text/html" in x.get("data", ())]


def execute(folder, *sources, path=(), **variables):
    import nbclient
    import nbformat

    cells = [nbformat.v4.new_code_cell(textwrap.dedent(each)) for each in sources]
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT, *inherited])),
        "IPYTHONDIR": str(folder / "ipython"),
        **variables,
    }
    client = nbclient.NotebookClient(
        nbformat.v4.new_notebook(cells=cells), timeout=120, allow_errors=True
    )
    done = client.execute(cwd=str(folder), env=environment)
    return [None, *map(Cell, done.cells)]  # so that an index is the cell's number


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    return execute(
        tmp_path_factory.mktemp("notebook"),
        "%load_ext safecopy",
        SET_UP,
        "# download\ncuda.memcpy_dtoh_async(h, d, s)",
        "'\"></iframe><script>alert(1)</script>', h[0]",
        "h[0]",
        "s.synchronize()\nprint(h.size)",
        REFILL.format(""),
        REFILL.format(""),
        REFILL.format("s.synchronize()\n"),
        "%safecopy",
        """\
        from safecopy._reports import json_format
        from safecopy._session.state import session
        print(json_format.to_json(session.results()))
        """,
        "%safecopy reset\n%safecopy summary",
        "%safecopy rest",
        "%reload_ext safecopy",
        "cuda.memcpy_dtoh_async(h, d, s)\nh[1]",
        "%unload_ext safecopy",
        "cuda.memcpy_dtoh_async(h, d, s)\nh[2]\ns.synchronize()",
        "%safecopy",
    )


def test_a_hazard_names_its_cells_and_shows_their_source(cells):
    assert cells[4].error.startswith("ReadAfterWriteError")
    assert re.search(r"Cell 3, line 2 +cuda\.memcpy_dtoh_async\(h, d, s\)", cells[4].error)
    assert "Cell 4, line 1" in cells[4].error
    assert "ipykernel" not in cells[4].error
    assert "In[4]" in cells[4].traceback and "policy.py" not in cells[4].traceback


def test_the_picture_is_one_sandboxed_frame_in_which_the_source_stays_text(cells):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    (picture,) = cells[4].pictures
    parser.feed(picture)
    ((name, attributes),) = tags
    assert (name, attributes["sandbox"]) == ("iframe", "allow-scripts")
    page = attributes["srcdoc"]
    assert "<svg" in page and "Cell 3, line 2" in page
    assert "<script>alert" not in page and "<script>alert" in html.unescape(page)


def test_an_earlier_cells_work_stays_in_flight_until_a_wait(cells):
    assert cells[5].error.startswith("ReadAfterWriteError")
    assert (cells[6].error, cells[6].text, cells[6].pictures) == ("", "8\n", [])


def test_a_rerun_races_only_with_itself_and_passes_once_it_is_fixed(cells):
    for number in 7, 8:
        assert re.findall(r"Cell \d+, line \d", cells[number].error)[:2] == [
            f"Cell {number}, line 3",
            f"Cell {number}, line 4",
        ]
        assert len(cells[number].pictures) == 1
        assert "waited for the work that this cell left in flight" in cells[number].text
    assert (cells[9].error, cells[9].text) == ("", "")


def test_the_magic_prints_and_resets_the_summary(cells):
    assert "4 hazards" in cells[10].text
    assert "Cell 3, line 2 and Cell 4, line 1" in cells[10].text
    assert cells[12].text.startswith("safecopy: nothing was checked")
    assert "takes `summary` or `reset`, not 'rest'" in cells[13].text + cells[13].error


def test_a_stored_report_keeps_the_cells(cells, tmp_path, capsys):
    from safecopy._cli.main import main

    first = json.loads(cells[11].text)["hazards"][0]["first"]
    assert (first["file"], first["line"]) == ("Cell 3", 2)
    (tmp_path / "saved.json").write_text(cells[11].text)
    main(["report", str(tmp_path / "saved.json")])
    assert re.search(r"Cell 3, line 2 +cuda\.memcpy_dtoh_async", capsys.readouterr().out)


def test_reloading_keeps_checking_and_unloading_stops_it(cells):
    assert cells[15].error.startswith("ReadAfterWriteError") and len(cells[15].pictures) == 1
    assert (cells[17].error, cells[17].pictures) == ("", [])
    assert "not found" in cells[18].text + cells[18].error


def test_pycuda_may_be_imported_first(tmp_path):
    # On the simulator, installing and uninstalling leaves a `pycuda` that has no hooks.
    cells = execute(
        tmp_path,
        "import safecopy\nsafecopy.install()\nsafecopy.uninstall()",
        "import numpy as np, pycuda.autoinit, pycuda.driver as cuda\n"
        "from pycuda.driver import memcpy_dtoh_async\n"
        "s, d = cuda.Stream(), cuda.mem_alloc(32)",
        "%load_ext safecopy",
        "h = cuda.pagelocked_zeros(8, np.int32)\nmemcpy_dtoh_async(h, d, s)\nh[0]",
    )
    assert [each.error for each in cells[1:4]] == ["", "", ""]
    assert "Cell 4, line 2" in cells[4].error


def test_the_simulator_takes_over_from_a_pycuda_that_finds_no_gpu(tmp_path):
    (tmp_path / "site" / "pycuda").mkdir(parents=True)
    (tmp_path / "site" / "pycuda" / "__init__.py").touch()
    (tmp_path / "site" / "pycuda" / "driver.py").write_text(
        "class Error(Exception): pass\ndef init(): raise Error('cuInit failed: no device')\n"
    )
    sources = "%load_ext safecopy", SET_UP, REFILL.format("")
    cells = execute(tmp_path, *sources, path=[tmp_path / "site"], SAFECOPY_BACKEND="auto")
    assert "no device. This runs on the simulator." in cells[1].text
    assert cells[3].error.startswith("WriteAfterReadError")


def test_a_bad_setting_gets_one_line(tmp_path):
    cells = execute(tmp_path, "%load_ext safecopy", SAFECOPY_DEBUG="maybe")
    assert "safecopy: SAFECOPY_DEBUG has the bad value" in cells[1].text + cells[1].error
