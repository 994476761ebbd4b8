"""The cache and the worker processes change the time that a check takes, and nothing else."""

import os

import pytest

from safecopy._static import cache, checker, workers
from tests.support import PRELUDE, RACE

START = f"{PRELUDE}def start():\n    cuda.memcpy_dtoh_async(h, d, s)\n"
WAIT = "    s.synchronize()\n"
MAIN = "from pack.engine import h, start\nstart()\nh[0]\n"


@pytest.fixture
def analysed(monkeypatch):
    def run(entries, real=checker.EntryPoints.run):
        names.append(os.path.basename(entries.m.source.path))
        return real(entries)

    names = []
    monkeypatch.setattr(checker.EntryPoints, "run", run)
    return names


def test_only_what_has_changed_is_analysed_again(check, analysed):
    first = check({"a.py": RACE, "b.py": RACE}), check.summary
    assert (check({"a.py": RACE}), check.summary) == first and analysed == ["a.py", "b.py"]
    check({"b.py": RACE + "\n"})
    assert analysed[2:] == ["b.py"]
    check({}, ".", "--no-cache")
    assert analysed[3:] == ["a.py", "b.py"]


def test_a_module_that_appears_or_changes_is_noticed(check):
    assert check({"a.py": MAIN}, "a.py")[0] == 0
    assert check({"pack/engine.py": START}, "a.py")[0] == 1
    assert check({"pack/engine.py": START + WAIT}, "a.py")[0] == 0


def test_so_is_a_module_that_is_used_and_never_imported(check):
    main = "import pack, safecopy\nsafecopy.HostPool()\npack.engine.start()\npack.engine.h[0]\n"
    assert check({"a.py": main, "pack/engine.py": START + WAIT}, "a.py")[0] == 0
    assert check({"pack/engine.py": START}, "a.py")[0] == 1


def test_another_safecopy_analyses_afresh(check, analysed, monkeypatch):
    check({"a.py": RACE})
    monkeypatch.setattr(cache, "_own_code", lambda: "another")
    check({})
    assert analysed == ["a.py", "a.py"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"host", b"hose")],
)
def test_a_damaged_cache_is_harmless(check, tmp_path, damage):
    first = check({"a.py": RACE})
    [file] = tmp_path.glob(".cache/safecopy/*.verdict")
    file.write_bytes(damage(file.read_bytes()))
    assert check({}) == first


def test_a_cache_that_cannot_be_written_is_harmless(check):
    assert check({".cache": "a file", "a.py": RACE})[0] == check({})[0] == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("are_killed", [False, True])
def test_workers_give_the_same_output(check, analysed, monkeypatch, are_killed):
    files = {"a.py": MAIN, "b.py": MAIN, "c.py": "(", "pack/engine.py": START}
    alone = check(files, ".", "--no-cache"), check.summary
    analysed.clear()
    monkeypatch.setattr(workers, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    if are_killed:
        monkeypatch.setattr(workers, "_start_worker", lambda _: os._exit(1))
    assert (check({}), check.summary) == alone and bool(analysed) == are_killed


def test_a_changed_declaration_of_a_kernel_is_noticed(check):
    source = f"{PRELUDE}kernel = cuda.module_from_file('a.cubin').get_function('scale')\n"
    source += "kernel(d, block=(8, 1, 1), stream=s)\ncuda.memcpy_dtoh_async(h, d, cuda.Stream())\n"
    for role, status in ("reads", 0), ("writes", 1), ("reads", 0):
        settings = f"[tool.safecopy.kernels.scale]\n{role} = [0]"
        assert check({"a.py": source, "pyproject.toml": settings})[0] == status


def test_a_cuda_file_that_is_added_is_noticed(check):
    source = f"{PRELUDE}from pycuda.compiler import SourceModule\n"
    source += "kernel = SourceModule(open('scale.cu').read()).get_function('scale')\n"
    source += "kernel(d, block=(8, 1, 1), stream=s)\ncuda.memcpy_dtoh_async(h, d, cuda.Stream())\n"
    assert check({"a.py": source})[0] == 0
    assert check({"scale.cu": "__global__ void scale(int *x) { x[threadIdx.x] = 1; }"})[0] == 1
