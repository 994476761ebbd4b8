import os
import subprocess
import time

import pytest

from safecopy.ptx.compiling import NoPtxError, Recipe, to_ptx

SOURCE = '#include "value.h"\nextern "C" __global__ void k(int *x) { *x = VALUE; } // é'


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.nvcc
def test_it_is_cached_until_a_header_changes_and_survives_a_damaged_cache(tmp_path, monkeypatch):
    header = tmp_path / "my headers" / "value.h"
    header.parent.mkdir()
    header.write_text("#define VALUE 12345")
    options = (f"-I{header.parent}", "-arch", "sm_90", "-code", "sm_90")
    old = Recipe(SOURCE, options)
    assert "12345" in to_ptx(old)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        assert "12345" in to_ptx(old)

    header.write_text("#define VALUE 54321")
    os.utime(header, ns=(time.time_ns(),) * 2)
    with pytest.raises(NoPtxError, match="changed since"):
        to_ptx(old)
    (cached,) = (tmp_path / "cache/safecopy").iterdir()
    cached.write_text("[1,")
    assert "54321" in to_ptx(Recipe(SOURCE, options))


@pytest.mark.nvcc
def test_a_failure_gives_the_compilers_reason():
    with pytest.raises(NoPtxError, match=r"value\.h"):
        to_ptx(Recipe(SOURCE, ()))


def test_no_compiler():
    with pytest.raises(NoPtxError, match="no-such-nvcc is not on the PATH"):
        to_ptx(Recipe("", (), "no-such-nvcc"))
