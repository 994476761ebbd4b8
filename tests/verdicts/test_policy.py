"""Warn mode, suppression, settings and the summary."""

import numpy as np
import pytest

import safecopy as sc
from safecopy._session.state import session
from safecopy._verdicts import kernel_conflicts
from tests.support import PRELUDE, RACE, python, run

DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)"


def test_warn_mode_reports_each_pair_of_lines_once_with_a_count(tmp_path):
    source = PRELUDE + f"{DOWNLOAD}\nfor i in range(5): h[i]\nh[0] = 1\nprint('went on')"
    done = run(tmp_path, source, "--on-hazard", "warn")
    assert (done.returncode, done.stdout) == (66, "went on\n")
    assert [(each["kind"], each["count"]) for each in done.hazards] == [
        ("read-after-write", 5),
        ("write-after-write", 1),
    ]
    assert (
        done.stderr.count("Fix:") == 2
        and "(definite, 5 times) at main.py:3 and main.py:4" in done.stderr
    )


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (f"{DOWNLOAD}  # safecopy: ignore[read-after-write]\nh[0]", 0),
        (f"{DOWNLOAD}\nh[0]  # noqa  # safecopy: ignore[out-of-bounds, read-after-write] why", 0),
        (f"{DOWNLOAD}\nif h[0]:  # safecopy: ignore\n    pass", 0),
        (f"{DOWNLOAD}\nprint(\n    h[0],\n)  # safecopy: ignore[read-after-write]", 0),
        (f"{DOWNLOAD}\nif (h[0]\n    > 0):  # safecopy: ignore - a progress bar\n    pass", 0),
        (f"{DOWNLOAD}\nh[0]  # safecopy: ignore[write-after-read]", 66),
        (f"{DOWNLOAD}\nh[0], '# safecopy: ignore[read-after-write]'", 66),
        (f"{DOWNLOAD}\nh[0]  # safecopy: ignore[read-after-write", 66),
        (
            "cuda.memcpy_dtoh_async(h[:4], d, s)\n"
            "cuda.memcpy_dtoh_async(h[4:], d, s)  # safecopy: ignore\nh.sum()",
            66,
        ),
    ],
)
def test_a_comment_suppresses_its_own_hazards_only(lines, status, tmp_path):
    done = run(tmp_path, PRELUDE + lines)
    assert done.returncode == status, done.stderr
    assert ("Suppressed: 1 hazard" in done.stderr) == (status == 0)


def test_a_comment_with_an_unknown_kind_is_named(tmp_path):
    done = run(tmp_path, PRELUDE + f"{DOWNLOAD}\nh[0]  # safecopy: ignore[raw]")
    assert (
        done.returncode == 66
        and "main.py:4: UserWarning: safecopy: ignore[...] names 'raw'" in done.stderr
    )


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ('files = ["vendor/*.py"]\nkinds = ["read-after-write"]', 0),
        ('files = ["*/vendor/lib.py"]', 0),
        ('files = ["vendor/"]', 0),
        ('files = ["vendor/*"]\nkinds = ["write-after-read"]', 66),
        ('files = ["lib.py"]', 66),
    ],
)
def test_files_can_be_ignored_in_pyproject(entry, status, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/lib.py").write_text(RACE)
    text = f"[[tool.safecopy.ignore]]\n{entry}\n".replace("\n", "\r\n")
    (tmp_path / "pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    assert run(tmp_path, "import vendor.lib").returncode == status


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[tool.safecopy]\non_hazard = 'warn'",
            "unknown key 'on_hazard'; did you mean 'on-hazard'",
        ),
        ("[tool.safecopy]\nbackend = 3", "backend has the bad value 3"),
        ("[tool.safecopy]\nignore = 'x'", "list of tables"),
        ("[tool.safecopy]\nignore = ['x']", "must be a table, not 'x'"),
        ("[[tool.safecopy.ignore]]\nfiles = 'a.py'", "files to be a list of strings, not 'a.py'"),
        ("[[tool.safecopy.ignore]]\nfile = ['a']", "unknown key 'file'"),
        ("[[tool.safecopy.ignore]]\nfiles = ['a']\nkinds = ['race']", "bad value 'race'"),
        ("[tool.safecopy", "not valid TOML"),
        pytest.param("[tool.safecopy]\nx = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * (2 << 20), "larger than", id="large"),
    ],
)
def test_a_bad_setting_is_named_before_the_program_starts(text, message, tmp_path):
    (tmp_path / "pyproject.toml").write_text(text)
    done = run(tmp_path, "print('started')")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "pyproject.toml" in done.stderr


def test_a_flag_overrides_the_environment_which_overrides_the_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.safecopy]\non-hazard = 'warn'")
    source = RACE + "print('went on')"
    assert run(tmp_path, source).stdout
    assert not run(tmp_path, source, SAFECOPY_ON_HAZARD="raise").stdout
    assert run(tmp_path, source, "--on-hazard", "warn", SAFECOPY_ON_HAZARD="raise").stdout
    assert (
        "SAFECOPY_ON_HAZARD has the bad value 'x'"
        in run(tmp_path, source, SAFECOPY_ON_HAZARD="x").stderr
    )


def test_the_back_end_cannot_change_once_in_use(stream):
    other = "cuda" if sc.Device.current().name == "safecopy simulator" else "sim"
    with pytest.raises(sc.ConfigError, match="already"):
        sc.configure(backend=other)


def test_a_pageable_async_copy_is_one_advisory_for_each_line(tmp_path):
    done = run(
        tmp_path,
        PRELUDE + "for _ in range(3): cuda.memcpy_htod_async(d, bytes(8), s)\ns.synchronize()",
    )
    assert done.returncode == 0
    assert [(each["kind"], each["certainty"], each["count"]) for each in done.hazards] == [
        ("pageable-copy", "advisory", 3)
    ]


def test_the_summary_says_when_nothing_was_checked(tmp_path):
    assert run(tmp_path, "pass").stderr.startswith("safecopy: nothing was checked.")


def test_the_summary_says_what_was_not_checked(tmp_path):
    done = run(
        tmp_path,
        PRELUDE + "import safecopy; from pycuda.compiler import SourceModule\n"
        "cuda.memset_d8(d, 0, 4); s.handle; s.handle\n"
        "module = SourceModule('__global__ void k(int *x) {}')\n"
        "k = module.get_function('k'); del k._safecopy_kernel  # as if loaded before the hooks\n"
        "k(d, block=(1, 1, 1))\n"
        "foreign = safecopy._session.state.get_backend().unhooked['mem_alloc'](8)\n"
        "cuda.memset_d8(int(foreign), 0, 4)\n"
        "with safecopy.unchecked(): cuda.memset_d8(d, 0, 4)",
    )
    for phrase in (
        "no hazard in the 2 operations checked",
        "1 access to memory that safecopy does not know",
        "1 launch of a kernel",
        "1 stream whose handle",
        "1 operation inside safecopy.unchecked()",
    ):
        assert phrase in done.stderr


def test_importing_changes_nothing_and_loads_nothing():
    code = "import sys, safecopy as sc, safecopy.pytest_plugin; print('numpy' in sys.modules)\n"
    done = python(
        "-c", code + "[getattr(sc, n) for n in sc.__all__]; print('pycuda' in sys.modules)"
    )
    assert (done.stdout, done.stderr) == ("False\nFalse\n", "")


def test_auto_with_no_pycuda_is_the_simulator_and_says_so_once():
    code = (
        "import sys; sys.modules['pycuda'] = None; import safecopy as sc; sc.Stream(); sc.Event()"
    )
    done = python("-c", code, SAFECOPY_BACKEND="auto")
    assert done.stderr == "safecopy: PyCUDA is not installed, so this runs on the simulator.\n"


@pytest.mark.parametrize("source", ["import pycuda.driver", "import safecopy as sc; sc.Stream()"])
def test_auto_with_a_broken_pycuda_is_an_error_that_names_the_simulator(source, tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/driver.py").write_text("raise ImportError('no libcuda.so.1')")
    done = run(tmp_path, source, "--backend", "auto")
    assert done.returncode == 1
    assert "no libcuda.so.1. To check the program without a GPU, use --backend sim" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["import pycuda.autoinit", "import safecopy as sc; sc.Stream()"])
def test_auto_with_no_device_is_an_error_that_names_the_simulator(source, tmp_path):
    done = run(tmp_path, source, "--backend", "auto", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "--backend sim" in done.stderr


@pytest.mark.parametrize("path", ["../vendor/lib.py", "../../link/vendor/lib.py"])
def test_a_file_is_ignored_however_its_path_is_spelled(path, tmp_path):
    for folder in ("vendor", "sub"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("project")
    (tmp_path / "project/vendor/lib.py").write_text(RACE)
    (tmp_path / "project/pyproject.toml").write_text("[[tool.safecopy.ignore]]\nfiles = ['vendor']")
    assert (
        "Suppressed" in python("-m", "safecopy", "run", path, cwd=tmp_path / "project/sub").stderr
    )


@pytest.mark.parametrize("hazard", ["advisory", "warned of"])
def test_a_warning_that_is_an_error_refuses_every_time(cuda, hazard):
    sc.configure(on_hazard="warn")
    stream, device = cuda.Stream(), cuda.to_device(np.int32([7]))
    host = np.int32([0]) if hazard == "advisory" else cuda.pagelocked_zeros(1, np.int32)
    if hazard == "warned of":
        cuda.memset_d32_async(device, 7, 1, cuda.Stream())

    def attempt():
        cuda.memcpy_dtoh_async(host, device, stream)

    def is_refused_three_times():
        for _ in range(3):
            with pytest.raises(sc.HazardWarning):
                attempt()

    is_refused_three_times()
    stream.synchronize()
    assert host[0] == 0
    with pytest.warns(sc.HazardWarning) as caught:
        attempt(), attempt()
    assert len(caught) == 1
    is_refused_three_times()
    cuda.Context.synchronize()
    assert [each.count for each in session.findings.values()] == [8]


def test_settings_load_in_a_working_directory_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert session.load().on_hazard == "raise"


@pytest.mark.parametrize("second", ["host", pytest.param("kernel", marks=pytest.mark.nvcc)])
@pytest.mark.filterwarnings("ignore::safecopy.HazardWarning")
def test_a_repeated_warning_looks_at_only_a_few_earlier_accesses(second, stream, monkeypatch):
    sc.configure(on_hazard="warn")
    host, device = sc.HostBuffer.zeros(300, np.int32), sc.DeviceBuffer.zeros(1, np.int32)
    source = "__global__ void total(int *x, int n) { for (int i = 1; i < n; i++) x[0] += x[i]; }"
    total, other = sc.Kernel(source, "total", stand_in=lambda *_: None), sc.Stream()
    sizes, resolve = [], kernel_conflicts.resolve
    monkeypatch.setattr(
        kernel_conflicts, "resolve", lambda some: sizes.append(len(some)) or resolve(some)
    )
    for i in range(1, 300):
        device.copy_to_async(host[i : i + 1], stream)
        np.max(host) if second == "host" else total(host, 300, grid=1, block=1, stream=other)
    assert max(sizes) < 100 and sum(each.count for each in session.findings.values()) >= 299
