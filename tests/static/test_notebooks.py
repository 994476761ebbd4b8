"""Jupyter notebooks: their cells in order, without magics."""

import codecs
import json

import pytest

from tests.support import PRELUDE

DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)"


def notebook(*cells, language="python"):
    cells = [
        each if isinstance(each, dict) else {"cell_type": "code", "source": each.splitlines(True)}
        for each in cells
    ]
    return json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": language}}})


def test_a_finding_names_cells_and_lines(check):
    prose = {"cell_type": "markdown", "source": "s.synchronize()"}
    read = {"cell_type": "code", "source": "x = 1\r\nprint(h[0])"}
    text = notebook(PRELUDE, prose, "\n", f"# start\n\n{DOWNLOAD}", read)
    assert check({"a.IPYNB": codecs.BOM_UTF8 + text.encode()}) == (
        1,
        "a.IPYNB: Cell 3, line 2: error: read-after-write: the host reads `h` while the download "
        "at Cell 2, line 3 is still writing it. Fix: call s.synchronize() before this line.  "
        "[cuda-hazard]\n",
    )


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\n%load_ext safecopy",
        "!echo it's (here \\\n  and there",
        "if h is None:\n    !nvidia-smi\nfiles = !ls\nt = %who_ls",
        "h?\n??h\nnp.*load*?",
        "pip install pycuda\ncd ..",
        "%%bash\ns.synchronize()\necho $(",
        "%%writefile a.py\ns.synchronize()",
        "x = (7\n% 3)\ntext = '''\n%(n)s\n!'''\n%pwd",
        "  x = 1\n  y = 2",
        "import asyncio\nawait asyncio.sleep(0)",
    ],
)
def test_a_magic_is_skipped(check, cell):
    status, output = check({"a.ipynb": notebook(PRELUDE + DOWNLOAD, cell, "h[0]")})
    assert status == 1 and output.startswith("a.ipynb: Cell 3, line 1: error: read-after-write")


@pytest.mark.parametrize(
    "cell",
    ["%time {}", "x = %time {}", "%timeit -n 1 -r1 -q {}", "%%time\n{}", "\n%%capture out\n{}"],
)
def test_the_python_in_a_magic_is_checked(check, cell):
    assert check({"a.ipynb": notebook(PRELUDE + DOWNLOAD, cell.format("h[0]"))})[0] == 1
    wait = cell.format("s.synchronize()")
    assert check({"a.ipynb": notebook(PRELUDE + DOWNLOAD, wait, "h[0]")}) == (0, "")


def test_a_comment_silences_a_finding_and_a_module_beside_it_is_followed(check):
    files = {"engine.py": f"{PRELUDE}def start(): {DOWNLOAD}"}
    cells = "from engine import h, start\nstart()", "h[0]"
    assert "engine.py:3" in check({**files, "a.ipynb": notebook(*cells)})[1]
    assert check({"a.ipynb": notebook(cells[0], "h[0]  # safecopy: ignore")}) == (0, "")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (notebook(PRELUDE, "x = 1\nx = = 2"), ": Cell 2, line 2: error: not checked: syntax error"),
        (notebook(PRELUDE)[:-9], ":1:1: error: not checked: it is not valid JSON"),
        ('{"worksheets": ["pycuda"]}', ":1:1: error: not checked: it is not a notebook"),
        (notebook("# pycuda", language="R"), ":1:1: error: not checked: the notebook's language"),
    ],
)
def test_a_notebook_that_cannot_be_read_is_named(check, text, complaint):
    status, output = check({"a.ipynb": text})
    assert status == 2 and output.startswith(f"a.ipynb{complaint}")


def test_a_notebook_in_a_folder_that_cannot_lead_to_cuda_is_passed_over(check):
    files = {"a.ipynb": notebook("x = = 1"), "b.ipynb": "", "c.ipynb": notebook("x", language="R")}
    assert check({**files, "d.py": ""}) == (0, "")
    assert check({}, "b.ipynb")[0] == 2
