"""`# safecopy: ignore` means the same to `run`, to `check` and to the mypy plugin.

Each case is a module that follows a download into `h`. Its lines marked `# hazard` are reported.
"""

import codecs
import re
import sys
from pathlib import Path

import pytest

from tests.support import PRELUDE, python, run

DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)\n"
AGAIN = f"s.synchronize(); {DOWNLOAD}"  # so that the next hazard lacks another wait
IGNORE = "# safecopy: ignore"
KEEP = "def keep(value): return lambda function: function\n"
PEEK = "def peek(function): return h[0]"

CODE = {
    "last_line": f"print(\n    h[0],\n)  {IGNORE}",
    "first_line": f"print(  {IGNORE}\n    h[0],\n)",
    "own_line_inside": f"print(\n    {IGNORE}\n\n    h[0],\n)",
    "line_before": f"{IGNORE}\nh[0]  # hazard",
    "line_after": f"h[0]  # hazard\n{IGNORE}",
    "first_access": f"s.synchronize()\nx = [  {IGNORE}\n    {DOWNLOAD}]\nh[0]",
    "if_header": f"if (h[0] >\n    0):  {IGNORE}\n    pass",
    "header_is_not_body": f"if s:  {IGNORE}\n    h[0]  # hazard",
    "body_is_not_header": f"if h[0]:  # hazard\n    pass  {IGNORE}",
    "body_on_header_line": f"if s: h[0]  {IGNORE}",
    "elif_header": f"if not s:  {IGNORE}\n    pass\nelif h[0]:  # hazard\n    pass",
    "for_header": f"for x in (\n    h\n):  {IGNORE}\n    pass",
    "while_header": f"while (h[0] >\n    9):  {IGNORE}\n    pass",
    "with_header": f"with (\n    memoryview(h[0]),\n):  {IGNORE}\n    pass",
    "match_header": f"match (\n    h[0]\n):  {IGNORE}\n    case _: pass",
    "default_argument": f"def f(\n    x=h[0],\n):  {IGNORE}\n    pass",
    "decorator": f"{KEEP}@keep(\n    h[0]\n)  {IGNORE}\ndef f(): pass",
    "def_is_not_decorator": f"{KEEP}@keep(h[0])  # hazard\ndef f(): pass  {IGNORE}",
    "inside_decorator": f"{PEEK}  {IGNORE}\n@peek\ndef f(): pass",
    "semicolons": f"h[0]; x = (\n    1)  {IGNORE}",
    "backslash": f"x = h[0] + \\\n    1  {IGNORE}",
    "augmented": f"h[0] += (\n    1\n)  {IGNORE}",
    "in_string": f"h[0], '{IGNORE}'  # hazard",
    "in_long_string": f"(h[0],  # hazard\n'''\n{IGNORE}\n''')",
    "after_long_string": f"h[0], '''\n\f\u2028\n'''  {IGNORE}",
    "in_f_string": f"f'{{h[0]}} {IGNORE}'  # hazard",
    "form_feeds": f"\f\n# \f \x1c \x85\n\fh[0]  {IGNORE}\n{AGAIN}h[1]  # hazard",
    "one_of_two_accesses": "s.synchronize()\ncuda.memcpy_htod_async(d, h, s)\n"
    f"cuda.memcpy_htod_async(d, h, cuda.Stream())  {IGNORE}\nh[0] = 1  # hazard",
    "free": f"(\n    d.free()\n)  {IGNORE}[free-in-flight]",
    "letter_case": "h[0]  # SafeCopy: IGNORE[Read-After-Write]",
    "no_spaces": "h[0]#safecopy:ignore[out-of-bounds,read-after-write]",
    "more_spaces": "h[0]  #\tsafecopy :  ignore [ read-after-write , ] why",
    "among_comments": f"h[0]  # noqa {IGNORE}[out-of-bounds] {IGNORE}[read-after-write]",
    "other_kind": f"h[0]  {IGNORE}[write-after-read]  # hazard",
    "other_word": f"h[0]  {IGNORE}d  # hazard",
    "mistake_unknown_kind": f"h[0]  {IGNORE}[raw]  # hazard",
    "mistake_one_of_two": f"h[0]  {IGNORE}[raw, read-after-write]",
    "mistake_no_kind": f"h[0]  {IGNORE}[]  # hazard",
    "mistake_unclosed": f"h[0]  # hazard {IGNORE}[read-after-write",
}
CASES = {name: f"{PRELUDE}{DOWNLOAD}{code}\n".encode() for name, code in CODE.items()}
CASES["graph"] = f"""\
import safecopy as sc
s, d, h = sc.Stream(), sc.DeviceBuffer.zeros(8, "i4"), sc.HostBuffer.zeros(8, "i4")
with sc.Graph.capture() as graph:
    d.copy_to_async(h, graph.stream)  {IGNORE}
graph.replay(s)
h[0]
s.synchronize()
""".encode()
CASES["end_of_block"] = f"""\
import safecopy as sc
s, d = sc.Stream(), sc.DeviceBuffer.zeros(8, "i4")
with (
    sc.HostBuffer.zeros(8, "i4") as h,
):  {IGNORE}
    d.copy_to_async(h, s)
""".encode()

SAVED = f"{PRELUDE}{DOWNLOAD}print(\n    h[0],\n)  {IGNORE} café\n{AGAIN}h[1]  # hazard"
CASES |= {
    "saved_bom": codecs.BOM_UTF8 + SAVED.encode(),
    "saved_crlf": SAVED.replace("\n", "\r\n").encode(),
    "saved_cr": SAVED.replace("\n", "\r").encode(),
    "saved_cookie": f"#!/bin/python\n# -*- coding: latin-1 -*-\n{SAVED}".encode("latin-1"),
}
# mypy refuses these files, and so does Python from 3.14.
NOT_FOR_MYPY = {
    "saved_stray_byte": SAVED.encode("latin-1"),
    "saved_stray_byte_first": f"# é\n{SAVED}".encode("latin-1"),
}
CASES |= NOT_FOR_MYPY if sys.version_info < (3, 14) else {}
MISTAKES = {name for name in CASES if name.startswith("mistake")}


def marked(names):
    return {
        (name, number)
        for name in names
        for number, line in enumerate(CASES[name].splitlines(), 1)
        if b"# hazard" in line
    }


def reported(output):
    found = re.findall(r"^(\w+)\.py:(\d+):.* error: .*\[cuda-hazard\]$", output, re.MULTILINE)
    return {(name, int(line)) for name, line in found}


def mistakes(output):
    return set(re.findall(r"(\w+)\.py:[\d:]+ \w+: safecopy: ignore\[\.\.\.\]", output))


@pytest.fixture
def folder(tmp_path):
    for name, source in CASES.items():
        (tmp_path / f"{name}.py").write_bytes(source)
    return tmp_path


def test_run(folder):
    program = "import pycuda.driver as cuda\n"
    program += "".join(f"import {name}; cuda.Context.synchronize()\n" for name in CASES)
    done = run(folder, program, "--on-hazard", "warn")
    assert "Traceback" not in done.stderr, done.stderr
    seconds = [each["second"] for each in done.hazards]
    assert {(Path(each["file"]).stem, each["line"]) for each in seconds} == marked(CASES)
    assert mistakes(done.stderr) == MISTAKES
    assert {each["source"] for each in seconds if "saved_" in Path(each["file"]).name} == {
        "h[1]  # hazard"
    }


def test_check(folder):
    done = python("-m", "safecopy", "check", ".", cwd=folder)
    assert reported(done.stdout) == marked(CASES) and "incomplete" not in done.stderr
    assert mistakes(done.stdout) == MISTAKES


def test_mypy(folder):
    pytest.importorskip("mypy")
    names = [name for name in CASES if name not in NOT_FOR_MYPY]
    (folder / "mypy.ini").write_text("[mypy]\nplugins = safecopy.mypy\nfollow_imports = skip\n")
    files = (f"{name}.py" for name in names)
    done = python("-m", "mypy", "--no-site-packages", *files, cwd=folder)
    assert reported(done.stdout) == marked(names), done.stdout
    assert mistakes(done.stdout) == MISTAKES


def test_a_statement_of_several_lines_in_a_very_long_file(tmp_path):
    source = "\n" * 60_000 + CASES["last_line"].decode()
    assert run(tmp_path, source).returncode == 0
