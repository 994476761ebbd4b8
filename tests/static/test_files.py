"""Which files `safecopy check` reads, which it passes over, and which it says that it cannot."""

import errno
import os

import pytest

from tests.support import RACE

CLEAN = {"clean.py": "x = 1\n"}


def paths(output):
    return [line.partition(":")[0] for line in output.splitlines()]


def test_a_linked_folder_is_checked(check, tmp_path):
    check({"project/clean.py": "", "real/race.py": RACE})
    (tmp_path / "project/lib").symlink_to("../real")
    status, output = check({}, "project")
    assert (status, paths(output)) == (1, ["project/lib/race.py"])


def test_each_file_is_counted_once_and_under_its_own_path(check, tmp_path):
    check({"z/race.py": RACE})
    links = {"a": "z", "b.py": "z/race.py", "z/up": "..", "z/here": ".", "loop": "loop"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    status, output = check({}, ".", "a", "b.py", "./z/race.py")
    assert (status, paths(output)) == (1, ["z/race.py"])
    assert check.last_line == "safecopy: 1 hazard in 1 file."


def test_what_editors_and_archivers_leave_is_passed_over(check, tmp_path):
    (tmp_path / ".#clean.py").symlink_to("user@host.1234:5678")
    (tmp_path / "data").symlink_to("not-mounted")
    leftovers = dict.fromkeys(["a.py~", "#a.py#", "a.py.bak", ".a.py.swp", ".~a.ipynb"], RACE)
    assert check({**CLEAN, **leftovers, "._a.py": b"\0\5\x16\7"}) == (0, "")
    assert check.last_line == "safecopy: no hazard found in 1 file."


def test_environments_and_hidden_folders_are_left_out(check):
    marks = {"env/pyvenv.cfg": "", "conda/conda-meta/history": ""}
    assert check({**marks, "env/a.py": RACE, "conda/a.py": RACE, ".git/a.py": RACE}) == (2, "")
    assert check.last_line.endswith("incomplete: there is no Python file to check.")
    assert check({}, "env")[0] == 1


def test_python_under_other_names_is_found(check, tmp_path):
    script = "#!/usr/bin/env python3\n" + RACE
    check({".a.py": RACE, "B.PY": RACE, "c.pyw": RACE, "sh": "#!/bin/sh\n(", "train": script})
    for name in "sh", "train":
        (tmp_path / name).chmod(0o755)
    assert paths(check({})[1]) == [".a.py", "B.PY", "c.pyw", "train"]
    assert check({"plain": RACE}, "plain")[0] == check({"a.v2": script}, "a.v2")[0] == 1


def test_a_broken_link_and_a_fifo_are_named(check, tmp_path):
    (tmp_path / "moved.py").symlink_to("gone.py")
    for name in "pipe.py", "pipe":
        os.mkfifo(tmp_path / name, 0o755)
    assert check(CLEAN) == (
        2,
        "pipe.py:1:1: error: not checked: it is not a regular file\n"
        "moved.py:1:1: error: not checked: it is a broken link to gone.py\n",
    )
    assert check.last_line == (
        "safecopy: no hazard found in 1 file. The check is incomplete: 2 paths not checked."
    )


def test_an_unreadable_folder_is_named(check, monkeypatch):
    def listdir(path, real=os.listdir):  # since root may read any folder
        if path == "secret":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    complaint = "secret:1:1: error: not checked: cannot read it: Permission denied\n"
    assert check({**CLEAN, "secret/a.py": RACE}) == (2, complaint)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.pyx", "x = 1", "Cython is not supported"),
        ("a.json", '{"a": 1}', "a .json file is not Python source"),
        ("requirements.txt", "pycuda\n", "a .txt file is not Python source"),
    ],
)
def test_a_named_file_that_is_not_python_does_not_pass(check, name, text, reason):
    status, output = check({**CLEAN, name: text}, "clean.py", name)
    assert status == 2 and output.startswith(f"{name}:1:1: error: not checked: {reason}")


def test_cython_in_a_folder_counts_if_it_can_lead_to_cuda(check):
    assert check({"engine.py": "import pycuda\n", "plot.pyx": "import json\n"}) == (0, "")
    status, output = check({"a.pyx": RACE, "b.PYX": "from engine import run\n"})
    assert (status, paths(output)) == (2, ["a.pyx", "b.PYX"])


def test_what_git_ignores_is_left_out_and_counted(check):
    files = dict.fromkeys(
        ["build/a.py", "gen_a.py", "gen_b.py", "src/old.py", "src/gen_c.py"], RACE
    )
    rules = {
        ".gitignore": "\ufeffbuild/\r\ngen_*\r\n!gen_b.py\r\n!\r\n",
        "src/.gitignore": "/old.py\n!gen_c.py",
    }
    assert paths(check({**files, **rules, "old.py": RACE})[1]) == [
        "gen_b.py",
        "old.py",
        "src/gen_c.py",
    ]
    assert "Left out by .gitignore or --exclude: 3 paths." in check.summary


def test_the_rules_of_the_repository_reach_a_folder_in_it_but_not_a_named_path(check):
    files = dict.fromkeys(["repo/src/gen_a.py", "repo/src/a.py", "repo/build/a.py"], RACE)
    rules = {".gitignore": "a.py", "repo/.gitignore": "gen_*\nbuild\n", "repo/.git/HEAD": ""}
    assert paths(check(files | rules, "repo/src")[1]) == ["repo/src/a.py"]
    assert paths(check({}, "repo/build", "repo/src/gen_a.py")[1]) == [
        "repo/build/a.py",
        "repo/src/gen_a.py",
    ]


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (". --exclude old", ["a.py", "src/a_test.py"]),
        (". --exclude ./src/old/ --exclude *_test.py", ["a.py"]),
        ("a.py src/old/b.py --exclude src/old", ["a.py"]),
        ("src --exclude old/*.py", ["src/a_test.py"]),
    ],
)
def test_exclude(check, arguments, left):
    files = dict.fromkeys(["a.py", "src/old/b.py", "src/a_test.py"], RACE)
    assert paths(check(files, *arguments.split())[1]) == left


def test_an_excluded_module_is_still_followed(check):
    vendor = RACE.replace("h[0]", "").replace("\ncuda.memcpy", "\ndef start(): cuda.memcpy")
    files = {"vendor.py": vendor, "a.py": "from vendor import h, start\nstart()\nh[0]\n"}
    assert paths(check(files, ".", "--exclude", "vendor.py")[1]) == ["a.py"]


def test_a_bad_pattern_is_named(check):
    assert check(CLEAN, ".", "--exclude", "!") == (2, "")
    assert "--exclude '!' is not a pattern" in check.last_line
