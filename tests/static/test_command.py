"""`safecopy check`: its words, its statuses, imports and awkward files."""

import codecs
import os
import re
import subprocess
import sys

import pytest

from tests.static.support import PLAIN, flagged, verdict
from tests.support import RACE, ROOT, python

FINDING = (
    "4:1: error: read-after-write: the host reads `h` while the download at line 3 is still "
    "writing it. Fix: call s.synchronize() before this line.  [cuda-hazard]\n"
)
HELPER = """\
import pycuda.driver as cuda
class Engine:
    def __init__(self):
        self.stream, self.device = cuda.Stream(), cuda.mem_alloc(32)
        self.host = cuda.pagelocked_empty(8, "i4")
    def start(self):
        cuda.memcpy_dtoh_async(self.host, self.device, self.stream)
        return self.host
"""


def test_a_finding_and_its_fix(check):
    assert check({"a.py": RACE}) == (1, f"a.py:{FINDING}")
    assert check({"a.py": RACE.replace("h[0]", "s.synchronize(); h[0]")}) == (0, "")


def test_a_reader_that_has_gone_is_no_error(tmp_path):
    (tmp_path / "a.py").write_text(RACE)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "safecopy", "check", tmp_path]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1 and done.stderr.endswith("safecopy: 1 hazard in 1 file.\n")


def test_the_manual_shows_real_output(check):
    manual = (ROOT / "docs/static.md").read_text()
    output = check({"infer.py": (ROOT / "docs/examples/infer.py").read_text()})[1]
    assert output and output in manual


@pytest.mark.parametrize(
    ("comment", "status"),
    [
        ("# type: ignore", 0),
        ("# type: ignore[misc, cuda-hazard]  # why", 0),
        ("# type: ignore[misc]", 1),
        ("; '# type: ignore'", 1),
    ],
)
def test_ignore_comments(check, comment, status):
    assert check({"a.py": RACE.replace("h[0]", f"h[0]  {comment}")})[0] == status


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + RACE.encode(),
        RACE.replace("\n", "\r\n").encode(),
        RACE.replace("\n", "\r").encode(),
        RACE.replace("\n", "  # \f\u2028\n", 1).encode(),
    ],
)
def test_files_as_editors_save_them(check, data):
    assert check({"a.py": data}) == (1, f"a.py:{FINDING}")


def test_a_coding_line_and_other_alphabets(check):
    text = "# coding: latin-1\n" + re.sub(r"\bh\b", "é", RACE).replace("é[0]", "à = é[0]")
    status, output = check({"données.py": text.encode("latin-1")})
    assert status == 1 and output.startswith("données.py:5:5: ") and "`é`" in output


def test_a_bad_file_is_reported_and_the_rest_are_checked(check):
    files = {
        "a.py": "x = (\n",
        "b.py": "# coding: martian",
        "c.py": b"\n\nx = '\xff'",
        "d\x1b.py": RACE,
    }
    status, output = check(files, ".", "missing.py")
    assert status == 1 and f"d\\x1b.py:{FINDING}" in output
    assert re.findall(r"^(\S+):\d+:\d+: error: not checked: (\w+ \w+)", output, re.MULTILINE) == [
        ("a.py", "syntax error"),
        ("b.py", "cannot decode"),
        ("c.py", "syntax error"),
        ("missing.py", "cannot read"),
    ]
    assert check({}, "a.py")[0] == 2


def test_it_imports_neither_the_code_nor_mypy_nor_a_back_end(tmp_path):
    (tmp_path / "a.py").write_text(RACE + "open('ran', 'w')\n")
    done = python("-X", "importtime", "-m", "safecopy", "check", "a.py", cwd=tmp_path)
    assert done.stdout == f"a.py:{FINDING}" and not (tmp_path / "ran").exists()
    assert not re.search(r"\| +(mypy|pycuda|numpy|safecopy\.sim)\b", done.stderr)


@pytest.mark.parametrize(
    "first_line",
    [
        "from pack.engine import Engine",
        "import pack.engine; Engine = pack.engine.Engine",
        "from pack import Renamed as Engine",
        "from pack.engine import *",
    ],
)
def test_a_race_across_modules(tmp_path, first_line):
    source = f"{first_line}\ndef run():\n    model = Engine()\n    model.start().max()\n"
    others = dict(pack__init="from .engine import Engine as Renamed", pack__engine=HELPER)
    [finding] = verdict(tmp_path, source, **others).findings
    assert finding.line == 4
    assert "pack/engine.py:7" in finding.message and "model.stream.sync" in finding.message


def test_an_access_in_another_module_is_reported_at_the_call(tmp_path):
    source = "import helper\nhelper.peak(helper.Engine().start())\n"
    peak = HELPER + "def peak(values):\n    return values.max()"
    assert flagged(tmp_path, source, helper=peak) == [2]
    assert flagged(tmp_path, source, helper=peak + "  # type: ignore[cuda-hazard]") == []


def test_modules_that_import_each_other(tmp_path):
    assert flagged(tmp_path, "from a import x\nx.y()\n" + RACE, a="from main import x") == [6]


START, READ = "cuda.memcpy_dtoh_async(h, d, s)\n", "h[0]\n"


def test_long_code_is_followed_to_its_end(tmp_path):
    chain = "if n == 0: pass\n" + "".join(f"elif n == {i}: x = {i}\n" for i in range(1, 200))
    guards = "".join(f"if elsewhere.bad{i}: raise ValueError\n" for i in range(3000))
    polls = f"{START}while not s.is_done(): pass\n{READ}" * 500
    source = PLAIN + chain + guards + polls + START + READ
    assert flagged(tmp_path, source) == [source.count("\n")]
