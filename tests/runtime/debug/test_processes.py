"""Debug mode in whole programs: their ends, their crashes, their forks, and its fallbacks."""

import signal
import textwrap

import pytest

from tests.support import PRELUDE, python, run

SETUP = f"""{PRELUDE}import ctypes, faulthandler, os
view = np.asarray(h); cuda.memcpy_htod(d, h)
"""
DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)\n"
CATCH = """
import safecopy
def races():
    cuda.memcpy_dtoh_async(h, d, s)
    try:
        view[0]
        s.synchronize()
    except safecopy.ReadAfterWriteError:
        print("caught", flush=True)
    s.synchronize()
"""
CRASH = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda.memcpy_dtoh_async(h, d, s)
ctypes.string_at(8, 1)
"""


def debug(folder, source, *flags, **options):
    source = SETUP + textwrap.dedent(source)
    done = run(folder, source, "--debug", *flags, **options)
    lines = source.splitlines()
    done.seen = [(each["kind"], lines[each["second"]["line"] - 1].strip()) for each in done.hazards]
    return done


def test_an_access_on_the_last_line_is_reported_at_exit(tmp_path):
    done = debug(tmp_path, DOWNLOAD + "last = view[0]\n")
    assert done.returncode == 66 and done.seen == [("read-after-write", "last = view[0]")]
    assert (
        "read `h` while" in done.stderr
        and "Never waited for: a download at main.py:5" in done.stderr
    )


def test_with_no_runner_a_hazard_at_exit_still_fails_the_process(tmp_path):
    source = """
        import numpy as np, safecopy as sc
        host, device = sc.HostBuffer.zeros(8, np.int32), sc.DeviceBuffer.zeros(4, np.int32)
        view = np.asarray(host)
        device.copy_from_async(host[:4], sc.Stream())
        view[0] = 1
        print("the end")
    """
    done = python("-c", textwrap.dedent(source), SAFECOPY_DEBUG="1")
    assert done.returncode == 66 and done.stdout == "the end\n", done.stderr
    assert "WriteAfterReadError" in done.stderr and "safecopy: 1 hazard" in done.stderr


def test_work_that_is_never_waited_for_is_listed_and_its_guards_are_lifted(tmp_path):
    source = "class Late:\n    def __del__(self, write=os.write, view=view): write(1, view[:1])\n"
    source += DOWNLOAD + "late = Late()"
    done = debug(tmp_path, source)
    assert done.returncode == 0 and len(done.stdout) == 4, done.stderr
    assert done.coverage["never_waited"] == ["a download at main.py:7"]
    assert "--debug" not in done.stderr


def test_outside_debug_mode_the_summary_points_to_it_if_host_memory_was_in_flight(tmp_path):
    assert "Debug mode (--debug) sees them" in run(tmp_path, PRELUDE + DOWNLOAD).stderr
    assert "--debug" not in run(tmp_path, PRELUDE + "cuda.memset_d8_async(d, 0, 8, s)").stderr


def test_a_report_has_the_stacks_of_both_accesses_and_the_allocation(tmp_path):
    source = """
        def allocate(): return cuda.pagelocked_zeros(8, np.int32)
        def fetch(out): cuda.memcpy_dtoh_async(out, d, s)
        def größe(out): return np.array(out)
        def main():
            out = allocate()
            fetch(out)
            größe(out)
        main()
    """
    done = debug(tmp_path, source)
    (hazard,) = done.hazards
    stacks = hazard["allocation_stack"], hazard["first"]["stack"], hazard["second"]["stack"]
    for stack, name, line in zip(stacks, ("allocate", "fetch", "größe"), (10, 11, 12), strict=True):
        places = [frame.partition(": ")[0] for frame in stack]
        assert places == [
            f"main.py:{line - 4}, in {name}",
            f"main.py:{line}, in main",
            "main.py:13, in <module>",
        ]
    assert "The allocation, innermost first:" in done.stderr


def test_an_uncaught_failure_of_a_system_call_in_any_thread(tmp_path):
    source = """
        import atexit, safecopy, threading
        def save(scores):
            os.write(1, scores)
        cuda.memcpy_dtoh_async(h, d, s)
        with safecopy.unchecked():
            os.write(os.pipe()[1], h)
        thread = threading.Thread(target=save, args=[h])
        thread.start(), thread.join()
        @atexit.register
        def last():
            os.write(1, view)
        os.write(1, h)
    """
    done = debug(tmp_path, source)
    assert done.returncode == 66 and done.stdout == ""
    assert [line for _, line in done.seen] == [
        f"os.write(1, {each})" for each in ("scores", "h", "view")
    ]
    assert "ReadAfterWriteError: a system call read `scores`" in done.stderr


@pytest.mark.parametrize(
    ("before", "after", "is_dumped"),
    [
        ("", "", False),
        ("faulthandler.enable()", "", True),
        ("", "faulthandler.enable()", True),
        ("faulthandler.enable()", "faulthandler.disable()", False),
        ("from faulthandler import enable", "enable()", True),
    ],
)
def test_a_real_crash_is_as_it_would_have_been(tmp_path, before, after, is_dumped):
    source = f"import faulthandler\n{before}\n{SETUP}{CATCH}races()\n{after}\nraces()\n{CRASH}"
    done = run(tmp_path, source, "--debug", PYTHONFAULTHANDLER="")
    assert done.returncode == -signal.SIGSEGV and done.stdout == "caught\n" * 2, done.stderr
    assert done.stderr.count("Fatal Python error: Segmentation fault") == is_dumped


def test_a_signal_that_is_sent_is_no_fault(tmp_path):
    source = CRASH.replace("ctypes.string_at(8, 1)", "import signal; signal.raise_signal(11)")
    assert debug(tmp_path, source).returncode == -signal.SIGSEGV


@pytest.mark.parametrize("way", range(3), ids=["one shot", "raises", "hands back"])
def test_a_later_handler_gets_real_crashes_and_no_others(tmp_path, extension, way):
    install = f"ctypes.CDLL({extension!r}).install_handler({way})"
    done = debug(tmp_path, f"{CATCH}races()\n{install}\nraces()\n{CRASH}")
    assert done.returncode == -signal.SIGSEGV and done.stdout == "caught\n" * 2, done.stderr
    assert done.stderr.count("the library's handler") == 1


def test_a_handler_that_expects_its_faults_goes_on_working(tmp_path, extension):
    source = f"""
        races()
        library = ctypes.CDLL({extension!r})
        cuda.memcpy_dtoh_async(h, d, s)
        library.install_handler(3)
        s.synchronize()
        for _ in range(2):
            races()
            library.fault_on_purpose()
    """
    done = debug(tmp_path, CATCH + textwrap.dedent(source))
    assert done.returncode == 66 and done.stdout == "caught\n" * 3, done.stderr


def test_a_forked_child_has_no_guards_and_its_parent_keeps_them(tmp_path):
    source = """
        import mmap, safecopy as sc, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        array = np.frombuffer(mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE), np.int32)
        host = sc.HostBuffer.register(array)
        sc.DeviceBuffer.empty(array.shape, np.int32).copy_from_async(host, sc.Stream())
        if not os.fork():
            for line in open("/proc/self/maps"):
                start, end = (int(each, 16) for each in line.split()[0].split("-"))
                if start <= array[8000:].ctypes.data < end:  # the driver may keep it from children
                    array[8000] = 2
            os._exit(0)
        print(os.wait()[1])
        array[8000] = 1
    """
    done = debug(tmp_path, source)
    assert done.stdout == "0\n" and done.seen == [("write-after-read", "array[8000] = 1")]


def test_a_write_is_told_from_a_read_where_the_system_does_not_say(tmp_path):
    source = """
        cuda.memcpy_dtoh_async(h, d, s)
        view.sum()
        view.fill(1)
        s.synchronize()
    """
    options = {"CC": "cc -DNO_ERROR_CODE", "XDG_CACHE_HOME": str(tmp_path)}
    done = debug(tmp_path, source, "--on-hazard", "warn", **options)
    assert done.seen == [("read-after-write", "view.sum()"), ("write-after-write", "view.fill(1)")]
    assert done.returncode == 66


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_with_no_compiler_it_says_so_and_checksums_stand_in(tmp_path, compiler):
    source = """
        cuda.memcpy_htod_async(d, h, s)
        s.synchronize()
        view[0] = 1
        cuda.memcpy_htod_async(d, h, s)
        view[7] = 1
        cuda.Context.synchronize()
    """
    done = debug(tmp_path, source, CC=compiler)
    assert done.returncode == 66 and done.seen == [
        ("write-after-read", "cuda.Context.synchronize()")
    ]
    assert done.stderr.count("Debug mode falls back to checksums") == 1
    assert "Not guarded: host memory, since" in done.stderr and f"`{compiler}`" in done.stderr


def test_the_handler_is_cached_and_a_damaged_one_is_built_again(tmp_path):
    def is_caught():
        source = DOWNLOAD + "view[0]\ns.synchronize()\n"
        return debug(tmp_path, source, XDG_CACHE_HOME=str(tmp_path)).returncode == 66

    assert is_caught()
    (cached,) = tmp_path.glob("safecopy/*.so")
    whole, node = cached.read_bytes(), cached.stat().st_ino
    assert is_caught() and cached.stat().st_ino == node
    cached.write_bytes(whole[:5000])  # to load this would end the process with SIGBUS
    assert is_caught() and cached.stat().st_size == len(whole)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "a file").touch()
    done = debug(tmp_path, DOWNLOAD + "view[0]\n", XDG_CACHE_HOME=str(tmp_path / "a file"))
    assert done.returncode == 66 and "checksums" not in done.stderr
