"""Where a module's PTX comes from, and when a cached copy may be used."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import SimpleNamespace

import pytest

from safecopy._kernels import modules
from safecopy._ptx.compiler import recipes
from safecopy._ptx.compiler.recipes import NoPtxError, Recipe, to_ptx
from safecopy._typed.launch import modules as typed_modules
from safecopy.sim._pycuda import driver
from tests import support
from tests.support import python

pytestmark = pytest.mark.slow

KERNEL = 'extern "C" __global__ void k(int *x) { *x = VALUE; } // é'
SOURCE = f'#include "value.h"\n{KERNEL}'


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    recipes._compile_once.cache_clear()


@pytest.fixture
def header(tmp_path):
    return define(tmp_path / "my headers", 12345)


def define(folder, value):
    folder.mkdir(exist_ok=True)
    (folder / "value.h").write_text(f"#define VALUE {value}\n")
    return folder / "value.h"


def on_each_compile(monkeypatch, action):
    """Call `action` before each run of nvcc that makes PTX."""
    run = subprocess.run

    def spy(command, **options):
        if "--ptx" in command and "--dryrun" not in command:
            action()
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", spy)


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """PyCUDA's own `pycuda.compiler`, which needs no GPU once it is told the architecture."""
    home = PathFinder.find_spec("pycuda", [support.SOURCE, *sys.path]).submodule_search_locations
    spec = PathFinder.find_spec("compiler", home)
    spec.loader.exec_module(module := module_from_spec(spec))
    characterize = SimpleNamespace(platform_bits=lambda: 64)
    for name, each in dict(compiler=module, driver=driver, characterize=characterize).items():
        monkeypatch.setitem(sys.modules, f"pycuda.{name}", each)
    monkeypatch.setattr(module, "_find_pycuda_include_path", lambda: f"{home[0]}/cuda")
    monkeypatch.setattr(module, "DEFAULT_NVCC_FLAGS", [])
    monkeypatch.setenv("PYCUDA_CACHE_DIR", str(tmp_path))
    return module


def compile_recorded(compiler, source, **options):
    hook = modules.recording_recipes(compiler.compile_plain)
    image = recipes.with_globals(compiler.compile, compile_plain=hook)(
        source, arch="sm_90", **options
    )
    return image, modules.module_info_from_image(image).recipe


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
@pytest.mark.parametrize("options", [[], ["-use_fast_math", "--keep"], ["-rdc=true"]])
def test_the_programs_own_compile_gives_the_same_ptx_and_image(compiler, monkeypatch, options):
    source = "__global__ void k(float *x) { *x = sinf(*x); }"
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)  # PyCUDA itself uses Popen
        image, recipe = compile_recorded(compiler, source, options=options)
        ptx = to_ptx(recipe)
    assert image == compiler.compile(source, arch="sm_90", options=options, cache_dir=False)
    assert ptx == to_ptx(Recipe(recipe.source, recipe.options))


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
def test_an_image_from_pycudas_cache_finds_its_ptx_with_no_compiler(compiler, header, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    for value in 12345, 54321, 12345:
        define(header.parent, value)
        _, recipe = compile_recorded(compiler, SOURCE, include_dirs=[str(header.parent)])
        assert str(value) in to_ptx(recipe)


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
def test_an_image_that_pycuda_cached_unchecked_is_used_and_gets_ptx(compiler, monkeypatch):
    source = KERNEL.replace("VALUE", "12345")
    plain = compiler.compile(source, arch="sm_90")
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        image, recipe = compile_recorded(compiler, source)
    assert image == plain and "12345" in to_ptx(recipe)


@pytest.mark.nvcc
@pytest.mark.pycuda_modules
def test_a_typed_kernel_is_compiled_once(compiler, monkeypatch):
    class Loaded:
        def __init__(self, image):
            assert image.startswith(b"\x7fELF")

    backend = SimpleNamespace(simulated=False, driver=SimpleNamespace(module_from_buffer=Loaded))
    monkeypatch.setattr(subprocess, "run", None)
    context = driver.Device(0).make_context()
    try:
        module = typed_modules._load(backend, KERNEL, options=["-DVALUE=1"])
    finally:
        context.detach()
    assert [each.size for each in modules.module_info_of(module).parameters_of("k")] == [8]


@pytest.mark.nvcc
def test_an_installed_header_that_changes_between_runs_is_seen(tmp_path, monkeypatch):
    installed = tmp_path / "pycuda" / "cuda"
    installed.parent.mkdir()

    def next_run():
        recipes._compile_once.cache_clear()
        return to_ptx(Recipe(SOURCE, [f"-I{installed}"]))

    for value in 12345, 54321:
        define(installed, value)
        assert str(value) in next_run()
    monkeypatch.setattr(subprocess, "run", None)
    assert "54321" in next_run()


@pytest.mark.nvcc
def test_ptx_is_compiled_once_unless_the_cache_entry_is_damaged(header, tmp_path, monkeypatch):
    compiles = []
    on_each_compile(monkeypatch, lambda: compiles.append(1))
    options = (f"-I{header.parent}", "-arch", "sm_90", "-code", "sm_90", "-g", "-lineinfo")
    ptx = to_ptx(Recipe(SOURCE, options))
    os.utime(header)
    assert (to_ptx(Recipe(SOURCE, options)), len(compiles)) == (ptx, 1)
    (entry,) = (tmp_path / "cache/safecopy").iterdir()
    data = bytearray(entry.read_bytes())
    data[len(data) // 2] ^= 1
    for count, damaged in enumerate([data, b""], 2):
        entry.write_bytes(damaged)
        assert "12345" in to_ptx(Recipe(SOURCE, options)) and len(compiles) == count


@pytest.mark.nvcc
def test_a_header_that_changes_with_the_same_size_and_time_is_seen(header):
    options, before = [f"-I{header.parent}"], header.stat()
    assert "12345" in to_ptx(Recipe(SOURCE, options))
    define(header.parent, 54321)
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "54321" in to_ptx(Recipe(SOURCE, options))


@pytest.mark.nvcc
def test_a_header_that_comes_to_shadow_another_is_seen(header, tmp_path):
    options = [f"-I{tmp_path / 'local'}", f"-I{header.parent}"]
    assert "12345" in to_ptx(Recipe(SOURCE, options))
    define(tmp_path / "local", 54321)
    assert "54321" in to_ptx(Recipe(SOURCE, options))


@pytest.mark.nvcc
@pytest.mark.parametrize("route", ["-I", "-include", "CPATH", "flags", "absolute", "macro"])
def test_ptx_uses_the_headers_as_they_were_when_the_program_compiled(route, tmp_path, monkeypatch):
    header = define(tmp_path / "headers", 12345)
    source, options, variables = {
        "-I": (SOURCE, ["-I", header.parent], {}),
        "-include": (KERNEL, ["-include", header], {}),
        "CPATH": (SOURCE, [], {"CPATH": header.parent}),
        "flags": (SOURCE, [], {"NVCC_PREPEND_FLAGS": f"-I{header.parent}"}),
        "absolute": (f'#include "{header}"\n{KERNEL}', [], {}),
        "macro": (f'#define H "{header}"\n# include H\n{KERNEL}', [], {}),
    }[route]
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    recipe = Recipe(source, options)
    shutil.rmtree(header.parent)
    assert "12345" in to_ptx(recipe)


@pytest.mark.nvcc
def test_installed_headers_cost_nothing_until_ptx_is_needed(tmp_path, monkeypatch):
    source = f"#include <cuda/std/cstdint>\n#define VALUE 12345\n{KERNEL}"
    with monkeypatch.context() as patch:
        for name in recipes._OPTION_VARIABLES:
            patch.delenv(name, raising=False)
        patch.setattr(subprocess, "run", None)
        recipe = Recipe(source, [f"-I{tmp_path / 'pycuda' / 'cuda'}"])
    assert "12345" in to_ptx(recipe)


@pytest.mark.nvcc
def test_ptx_uses_the_environment_as_it_was_when_the_program_compiled(monkeypatch):
    by_value = {}
    for value in "12345", "54321":
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DVALUE={value}")
        by_value[value] = Recipe(KERNEL, ())
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
    monkeypatch.setenv("PATH", "")
    assert all(value in to_ptx(recipe) for value, recipe in by_value.items())


@pytest.mark.nvcc
def test_an_option_that_the_preprocessor_does_not_show_is_seen(tmp_path):
    source, options = "__global__ void k(float *x) { *x = 1 / *x; }", tmp_path / "options"
    for is_flushed in False, True:
        options.write_text(f"-ftz={str(is_flushed).lower()}")
        assert (".ftz" in to_ptx(Recipe(source, ["-optf", options]))) == is_flushed


@pytest.mark.nvcc
def test_a_header_that_is_saved_during_the_compile_leaves_no_wrong_entry(header, monkeypatch):
    options = [f"-I{header.parent}"]
    with monkeypatch.context() as patch:
        on_each_compile(patch, lambda: define(header.parent, 54321))
        Recipe(SOURCE, options)
    define(header.parent, 12345)
    assert "12345" in to_ptx(Recipe(SOURCE, options))


@pytest.mark.nvcc
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_a_compile_neither_hangs_the_child_nor_breaks_the_parent():
    program = """if True:
        import os, signal, subprocess, sys, threading
        from safecopy._ptx.compiler.recipes import Recipe
        from safecopy._kernels.modules import ModuleInfo, KernelInfo
        info = KernelInfo(ModuleInfo(Recipe('extern "C" __global__ void k() {}', ())), "k")
        started, forked, run = threading.Event(), threading.Event(), subprocess.run
        def held_up(*arguments, **options):
            started.set()
            forked.wait()
            return run(*arguments, **options)
        subprocess.run = held_up
        thread = threading.Thread(target=lambda: info.kernel)
        thread.start()
        started.wait()
        if os.fork() == 0:
            signal.alarm(60)
            subprocess.run = run
            sys.exit(info.kernel is None)
        _, status = os.wait()
        forked.set()
        thread.join()
        print(status, info.problem)
    """
    assert python("-c", program).stdout == "0 None\n"


@pytest.mark.nvcc
def test_a_failure_gives_the_compilers_reason():
    with pytest.raises(NoPtxError, match=r"value\.h"):
        to_ptx(Recipe(SOURCE, ()))


def test_no_compiler():
    with pytest.raises(NoPtxError, match="no-such-nvcc is not on the PATH"):
        to_ptx(Recipe("", (), "no-such-nvcc"))
