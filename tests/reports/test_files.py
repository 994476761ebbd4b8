"""Only an earlier report is ever overwritten, and a failed write leaves that report intact."""

import json
import os
import shutil
import stat
import tempfile
import textwrap
from pathlib import Path

import pytest

from safecopy._reports.files import save
from safecopy._reports.model import Process, Results
from safecopy._runner.outputs import Outputs
from tests.support import PRELUDE, RACE, python, run_forked

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

EARLY, FINAL = (Results(processes=(Process("process 1", ended=each),)) for each in (False, True))
SAVED = Path(__file__).with_name("saved")
REPORT, PAGE = ((SAVED / f"3ccb69a-no-ptx.{each}").read_bytes() for each in ("json", "html"))
NOT_REPORTS = {
    "script": b"#!/usr/bin/env python\nprint('training')\n",
    "binary": bytes(range(256)),
    "settings": b'{"steps": 3}',
    "similar JSON": b'{"version": 1, "hazards": ["flood"]}',
    "deep": b"[" * 100_000,
    "page": b"<!doctype html>\n<html><head><title>safecopy: notes</title></head></html>",
    "report and log": REPORT + b"loss 0.3\n",
    "page and log": PAGE + b"loss 0.3\n",
}


@pytest.mark.parametrize("flag", ["json", "html"])
@pytest.mark.parametrize("content", NOT_REPORTS.values(), ids=NOT_REPORTS)
def test_no_other_file_is_replaced(report, flag, content):
    for name in ("train", "train.rank1"):
        Path(name).write_bytes(content)
    Path("link").symlink_to("train")
    outputs = Outputs(**{flag: Path("train").absolute()})
    for each in (outputs, outputs.tagged("rank1"), Outputs(**{flag: Path("link").absolute()})):
        (problem,) = each.write(FINAL, FINAL)
        assert f"overwrite {getattr(each, flag).name}, which is not a safecopy report" in problem
    status, _, errors = report("old.json", f"--{flag}", "train")
    assert status == 2 and "which is not a safecopy report" in errors
    assert Path("train").read_bytes() == Path("train.rank1").read_bytes() == content


@pytest.mark.parametrize(
    "content",
    [b"", REPORT, PAGE, PAGE.replace(b"\n", b"\r\n"), (SAVED / "release-0.1.0.json").read_bytes()],
    ids=["empty", "report", "page", "page from Windows", "oldest report"],
)
def test_an_empty_file_or_a_report_is_replaced(tmp_path, content):
    (tmp_path / "out").write_bytes(content)
    assert save(tmp_path / "out", "new") is None
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "new")]


def test_a_refused_command_line_changes_nothing(tmp_path):
    (tmp_path / "out.json").write_bytes(REPORT)
    (tmp_path / "train").write_text("print('the script')")
    done = run_forked(tmp_path, "print('started')", "--html", "train")
    assert (done.returncode, done.stdout) == (2, "") and "would overwrite train" in done.stderr
    assert (tmp_path / "out.json").read_bytes() == REPORT
    assert (tmp_path / "train").read_text() == "print('the script')"


@pytest.mark.parametrize("flushed", [False, True])
def test_a_file_that_the_program_has_since_written_is_kept(tmp_path, flushed):
    outputs = Outputs(tmp_path / "out.json", tmp_path / "out.html")
    assert outputs.write(EARLY, EARLY) == []
    with outputs.json.open("w") as programs_file:
        print("loss 0.3", file=programs_file, flush=flushed)
        (problem,) = outputs.write(FINAL, FINAL)
    assert "not a safecopy report" in problem and outputs.json.read_text() == "loss 0.3\n"
    assert "<h1>Nothing was checked" in outputs.html.read_text("utf-8")


def test_text_that_the_program_appends_and_has_not_flushed_is_kept(tmp_path):
    outputs = Outputs(tmp_path / "out.json")
    outputs.write(EARLY, None)
    with outputs.json.open("a") as programs_file:
        print("loss 0.3", file=programs_file)
        outputs.write(FINAL, None)
    assert outputs.json.read_text().endswith("}\nloss 0.3\n")


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "latest").symlink_to("monday.json")
    for text in (REPORT.decode(), "new"):
        assert save(tmp_path / "latest", text) is None
        assert (tmp_path / "monday.json").read_text() == text
    assert (tmp_path / "latest").is_symlink()


def test_permissions_come_from_the_umask_or_the_old_file(tmp_path):
    file, umask = tmp_path / ("long" * 63), os.umask(0o027)
    try:
        save(file, REPORT.decode())
    finally:
        os.umask(umask)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    file.chmod(0o606)
    owner = os.getuid() or 65534
    os.chown(file, owner, -1)
    assert save(file, "new") is None
    assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_uid) == (0o606, owner)


def test_a_folder_is_refused_at_the_start(tmp_path):
    assert Outputs(tmp_path).write(EARLY, None) == [f"cannot write {tmp_path}: it is a folder"]


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "size_limit", "problem"),
    [
        (0o777, 0o666, 3000, "File too large"),
        (0o777, 0o444, 9000, "it is read-only"),
        (0o555, 0o666, 9000, None),
        (0o555, 0o666, 3000, "File too large"),
        (0o555, 0o666, 1000, "File too large"),  # less than the old report takes
    ],
)
def test_a_write_succeeds_or_changes_nothing(folder_mode, file_mode, size_limit, problem):
    source = f"""
        import os, pathlib, resource
        from safecopy._reports.files import save
        os.getuid() or os.setuid(65534)  # root ignores permissions
        resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))
        print(save(pathlib.Path("out.json"), "x" * 5000))
    """
    with tempfile.TemporaryDirectory() as folder:  # other users cannot reach tmp_path
        file = Path(folder, "out.json")
        file.write_bytes(REPORT)
        file.chmod(file_mode)
        os.chmod(folder, folder_mode)
        done = python("-c", textwrap.dedent(source), cwd=folder)
        assert done.stdout == f"{problem and f'cannot write out.json: {problem}'}\n", done.stderr
        assert file.read_bytes() == (REPORT if problem else b"x" * 5000)
        assert os.listdir(folder) == ["out.json"]


def test_the_old_file_is_never_written_so_a_kill_cannot_damage_it(tmp_path):
    (tmp_path / "out.json").write_bytes(REPORT)
    os.link(tmp_path / "out.json", tmp_path / "old")
    assert save(tmp_path / "out.json", "new") is None
    assert (tmp_path / "old").read_bytes() == REPORT


def in_a_shell(folder, source, flags):
    (folder / "main.py").write_text(source)
    shell = (shutil.which("sh"), "-c", f'"$0" -m safecopy run {flags}')
    return python(cwd=folder, launcher=shell)


@pytest.mark.parametrize(
    "flags",
    [
        "--json /dev/stdout main.py >> log",
        "--json /dev/stdout main.py | cat >> log",
        "--json log main.py >> log",
        "--json /dev/stdout main.py > new; cat new >> log",
    ],
)
def test_standard_output_gets_the_programs_text_and_then_one_report(tmp_path, flags):
    (tmp_path / "log").write_text("earlier\n")
    in_a_shell(tmp_path, "print('flushed', flush=True); print('buffered')\n" + RACE, flags)
    *lines, rest = (tmp_path / "log").read_text().split("\n", 3)
    assert lines == ["earlier", "flushed", "buffered"] and len(json.loads(rest)["hazards"]) == 1


@pytest.mark.parametrize(
    "flags",
    [
        "--json /dev/fd/3 --html /dev/null main.py 3> log",
        "--json pipe main.py & cat pipe > log; wait $!",
    ],
)
def test_a_descriptor_or_a_named_pipe_gets_one_report(tmp_path, flags):
    os.mkfifo(tmp_path / "pipe")
    done = in_a_shell(tmp_path, PRELUDE, flags)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "log").read_text())["processes"][0]["ended"]
    assert sorted(os.listdir(tmp_path)) == ["log", "main.py", "pipe"]


def test_a_descriptor_that_the_program_has_taken_over_is_left_alone(tmp_path):
    source = "import os; os.close(3); log = os.open('log', os.O_WRONLY | os.O_CREAT)\n"
    in_a_shell(tmp_path, source + "os.write(log, b'%d' % log)", "--json /dev/fd/3 main.py 3> out")
    assert (tmp_path / "log").read_text() == "3"
