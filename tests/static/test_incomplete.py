"""A check that could not do its job says so in its last line, and does not pass."""

import os
import sys

import pytest

from safecopy._static import checker, entry_points, files
from safecopy._static.accesses import checks, unknown_code
from safecopy._static.project import sources
from tests.static.support import PLAIN, flagged, marked, verdict
from tests.support import RACE, python

START, READ = "cuda.memcpy_dtoh_async(h, d, s)\n", "h[0]\n"
RECURSION = f"{PLAIN}def count(n): return n and count(n - 1)\n{START}count(3)\n{READ}"


def lines(template, count):
    return "".join(template.format(i=i, next=i + 1, indent=" " * i) for i in range(count))


INTRICATE = " or ".join(f"elsewhere.a{i} and elsewhere.b{i}" for i in range(12))
SETS_X = lines("if elsewhere.a{i} and elsewhere.b{i}: x = 1\n", 12)
BUFFERS = lines("h{i} = cuda.pagelocked_empty(8, 'i4')\n", 20)
LIMITS = {
    "too many calls": lines("def f{i}(): f{next}(); f{next}()\n", 35) + f"def f35(): {START}f0()\n",
    "calls and passes": lines("{indent}for i{i} in range(9):\n", 19) + " " * 19 + START,
    "more than 40 deep": lines("def f{i}(): f{next}()\n", 45) + f"def f45(): {START}f0()\n",
    "a recursive call": RECURSION.removeprefix(PLAIN),
    "a choice of over 32": lines("if n == {i}: h = cuda.pagelocked_empty(8)\n", 34) + "h = g\n",
    "only 16 buffers": f"{BUFFERS}for h in {lines('h{i}, ', 20)}: {START}h = g\n",
    "broken.py, which is not checked: syntax error": "import broken\nbroken.run(h)\n",
}


@pytest.mark.parametrize("reason", LIMITS)
def test_each_limit_is_named_and_the_code_after_it_is_checked(reason, tmp_path):
    source = f"{PLAIN}{LIMITS[reason]}cuda.Context.synchronize()\n{START}{READ}"
    found = verdict(tmp_path, source, broken="def run(:")
    assert [each.line for each in found.findings] == [source.count("\n")]
    assert any(reason in each.message for each in found.limits), found.limits


def test_the_limits_on_objects_and_accesses_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(unknown_code, "MAX_REACH", 5)
    monkeypatch.setattr(checks, "MAX_IN_FLIGHT", 5)
    copies = lines("cuda.memcpy_dtoh_async(h{i}, d, s)\n", 9)
    source = f"{PLAIN}{BUFFERS}{copies}elsewhere.log({lines('h{i}, ', 9)})\n"
    accesses, objects = verdict(tmp_path, source).limits
    assert "latest 5 accesses" in accesses.message and "over 5 objects" in objects.message


def test_a_limit_that_loses_nothing_is_not_reported(tmp_path):
    source = RECURSION.replace(START, "") + f"x = 0\nif {INTRICATE}: x = 1\nprint(x)\n"
    source += f"{BUFFERS}{lines('x{i}, ', 20)} = {lines('h{i}, ', 20)}\n"
    assert verdict(tmp_path, source + "import bare.a\nbare.a.f()\n", bare__a="").limits == ()


@pytest.mark.parametrize(
    "code", ["n" + " + n" * 2000, "n" + " + n" * 100_000, "-" * 9000 + "n"], ids=len
)
def test_a_very_deep_expression_is_named(tmp_path, code):
    found = verdict(tmp_path, f"{PLAIN}{START}x = {code}")
    [gap] = found.refusals + found.limits
    assert "nested too deeply" in gap.message


def test_an_import_that_cannot_be_read_may_be_the_one_that_uses_cuda(check):
    status, output = check({"a.py": "import b\nb.run()\n", "b.py": "# coding: martian"}, "a.py")
    assert status == 2 and output.startswith("a.py:2:1: error: checked in part: it uses b.py")


def test_the_status_and_the_last_line(check):
    gap = "The check is incomplete: 1 file checked only in part."
    status, output = check({"a.py": RECURSION})
    assert status == 2 and output.startswith("a.py:8:1: error: checked in part: a recursive call")
    assert check.last_line == f"safecopy: no hazard found in 1 file. {gap}"
    assert check({"b.py": RACE})[0] == 1
    assert check.last_line == f"safecopy: 1 hazard in 2 files. {gap}"


def test_the_user_may_allow_it_but_not_a_path_that_does_not_exist(check, monkeypatch):
    monkeypatch.setenv("SAFECOPY_ALLOW_INCOMPLETE", "1")
    status, output = check({"a.py": RECURSION, "b.py": "("})
    assert status == 0 and output.count(": note: ") == 2
    assert check.last_line.endswith("incomplete: 1 file checked only in part; 1 path not checked.")
    assert check({}, "a.py", "typo.py")[0] == 2
    assert check({"c.py": RACE})[0] == 1


@pytest.mark.parametrize(
    ("error", "reason"),
    [(MemoryError, "there is not enough memory"), (KeyError, "the analysis failed with KeyError")],
)
def test_a_failure_in_one_file_is_named_and_the_rest_are_checked(check, monkeypatch, error, reason):
    def run(entries, real=checker.EntryPoints.run):
        if entries.m.source.path.endswith("a.py"):
            raise error
        return real(entries)

    monkeypatch.setattr(checker.EntryPoints, "run", run)
    status, output = check({"a.py": RACE, "b.py": RACE})
    assert status == 1 and f"a.py:1:1: error: not checked: {reason}" in output
    assert check({}, "a.py")[0] == 2


def test_no_memory_for_the_list_of_files(check, monkeypatch):
    monkeypatch.setattr(files, "find", lambda *_: bytearray(1 << 62))
    assert check({"a.py": ""}) == (2, "")
    assert check.last_line.endswith(f"it stopped early: {sources.OUT_OF_MEMORY}.")


def test_a_working_folder_that_is_gone(check, tmp_path):
    (tmp_path / "gone").mkdir()
    os.chdir("gone")
    (tmp_path / "gone").rmdir()
    assert check({"a.py": ""}, str(tmp_path))[0] == 2 and "stopped early" in check.last_line


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("source", "redirection", "status"),
    [(RACE, ">/dev/full", 1), (RACE, "2>/dev/full", 1), ("(", ">&-", 2), ("", "2>&-", 2)],
    ids=["full output", "full errors", "closed output", "closed errors"],
)
def test_an_output_that_cannot_be_written(tmp_path, source, redirection, status):
    (tmp_path / "a.py").write_text(source)
    shell = "sh", "-c", f'exec "$@" {redirection}', "sh"
    command = "-m", "safecopy", "check", "."
    done = python(*command, cwd=tmp_path, launcher=shell, SAFECOPY_ALLOW_INCOMPLETE="1")
    assert done.returncode == status and "Traceback" not in done.stderr
    if redirection.startswith(">"):
        assert done.stderr.endswith("it stopped early: its output cannot be written.\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_a_file_that_really_exhausts_the_memory(tmp_path):
    (tmp_path / "a.py").write_text(PLAIN + "x = [n, n, n, n]\n" * 200_000)
    (tmp_path / "b.py").write_text(RACE)
    program = """if True:
        import resource, safecopy._cli.main, safecopy._static.command
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20),) * 2)
        raise SystemExit(safecopy._cli.main.main(["check", "."]))
    """
    done = python("-c", program, cwd=tmp_path)
    assert f"a.py:1:1: error: not checked: {sources.OUT_OF_MEMORY}" in done.stdout
    assert done.stderr.endswith(
        "safecopy: 1 hazard in 1 file. The check is incomplete: 1 path not checked.\n"
    )


def test_ctrl_c_gives_one_line(check, monkeypatch):
    def run(entries):
        raise KeyboardInterrupt

    monkeypatch.setattr(checker.EntryPoints, "run", run)
    assert check({"a.py": RACE}) == (130, "")
    assert check.last_line == "safecopy: interrupted. The check is incomplete."


@pytest.mark.parametrize(("test", "is_race"), [("x", False), ("not x", True)])
@pytest.mark.parametrize("order", [START + SETS_X, SETS_X + START], ids=["in flight", "before"])
def test_an_intricate_flag_is_followed(tmp_path, order, test, is_race):
    source = f"{PLAIN}x = 0\n{order}if x: s.synchronize()\nif {test}: {READ}"
    assert bool(flagged(tmp_path, source)) == is_race


@pytest.mark.parametrize("count", [3, 10, 30])
def test_views_and_unknown_values_do_not_count_towards_the_limit_on_a_choice(tmp_path, count):
    options = lines("if n == {i}: x = h.reshape(n + {i})\nif n == -{next}: x = ({i}, n)\n", count)
    source = f"{PLAIN}x = g\n{options}{START}x.sum()\n"
    assert flagged(tmp_path, source) == [source.count("\n")]


def test_running_out_of_steps_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(entry_points, "STEPS", 0)
    monkeypatch.setattr(entry_points, "STEPS_PER_LINE", 1)
    [limit] = verdict(tmp_path, f"{PLAIN}x = 0\n{START}{SETS_X}").limits
    assert "too intricate" in limit.message


ENGINE = """\
class Engine:
    def __init__(self, model):
        self.model, self.stream, self.is_dynamic = model, None, False
        assert model.is_loaded
        for name in model.names():
            shape = model.shape(name)
            if any(size < 0 for size in shape) and model.profiles(name):
                if len(shape) != 4 or model.layout(name) not in ("NCHW", "NHWC"):
                    raise ValueError(name)
                self.is_dynamic = True
        self.inputs, self.outputs, self.stream = allocate(model)

    def infer(self, images):
        np.copyto(self.inputs[0][0], images)
        for host, device in self.inputs:
            cuda.memcpy_htod_async(device, host, self.stream)
        if self.is_dynamic:
            self.model.set_shape(images.shape)
        self.model.execute_async_v3(self.stream.handle)
        for host, device in self.outputs:
            cuda.memcpy_dtoh_async(host, device, self.stream)
        self.stream.synchronize()
        return [host.reshape(-1) for host, _ in self.outputs]

def allocate(model):
    inputs, outputs = [], []
    for name in model.names():
        shape = model.shape(name)
        if not all(size > 0 for size in shape):
            raise ValueError(name)
        host = cuda.pagelocked_empty(shape, model.dtype(name))
        if model.is_image(name):
            host = host.reshape(1, 3, -1)
        (inputs if model.is_input(name) else outputs).append((host, cuda.mem_alloc(host.nbytes)))
    return inputs, outputs, cuda.Stream()

@logs.logged
def main(path):
    engine = Engine(elsewhere.load(path))
    for images in elsewhere.batches():
        scores, boxes, masks = engine.infer(images)
        print(scores.argmax())  # hazard
"""
LOGS = """\
def logged(function):
    def wrapper(*arguments):
        try:
            function(*arguments)
        except Exception as error:
            print(error)
            raise
    return wrapper
"""


@pytest.mark.parametrize("end", ["", "main(sys.argv[1])"], ids=["not called", "called"])
def test_an_engine_that_validates_its_model_is_checked_whole(tmp_path, end):
    source = f"{PLAIN}import logs\n{ENGINE}{end}"
    assert flagged(tmp_path, source, logs=LOGS) == []
    racy = source.replace("self.stream.synchronize()", "pass")
    assert set(marked(source)) <= set(flagged(tmp_path, racy, logs=LOGS))
