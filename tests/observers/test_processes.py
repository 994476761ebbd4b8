"""Debug mode in whole programs: exits, crashes, forks, and the fallback to checksums."""

import signal
import textwrap

import pytest

from tests.support import PRELUDE, compiles_c, python, run

pytestmark = pytest.mark.slow

SETUP = f"""{PRELUDE}import ctypes, faulthandler, os
view = h.view(np.ndarray); cuda.memcpy_htod(d, h)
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
# This `write` calls libc through a pointer, which bypasses the hooks. Its file name keeps it out of
# reports, as if it were a C extension.
RAW_WRITE = """
    import ctypes
    from tests.observers.support import unhooked_libc
    def write(file, array):
        if unhooked_libc("write")(file, array.ctypes.data, 4) < 0:
            raise OSError(ctypes.get_errno(), "write")
    write.__code__ = write.__code__.replace(co_filename="<frozen raw>")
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


@compiles_c
@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
def test_with_no_runner_a_hazard_at_exit_still_fails_the_process(compiler):
    source = """
        import numpy as np, safecopy as sc
        host, device = sc.HostBuffer.zeros(8, np.int32), sc.DeviceBuffer.zeros(4, np.int32)
        view = host.array.view(np.ndarray)
        device.copy_from_async(host[:4], sc.Stream())
        view[0] = 1
        print("the end")
    """
    done = python("-c", textwrap.dedent(source), SAFECOPY_DEBUG="1", CC=compiler)
    assert done.returncode == 66 and done.stdout == "the end\n", done.stderr
    assert "WriteAfterReadError" in done.stderr and "safecopy: 1 hazard" in done.stderr


def test_work_that_is_never_waited_for_is_listed_and_its_guards_are_lifted(tmp_path):
    source = "class Late:\n    def __del__(self, write=os.write, view=view): write(1, view[:1])\n"
    source += DOWNLOAD + "late = Late()"
    done = debug(tmp_path, source)
    assert done.returncode == 0 and len(done.stdout) == 4, done.stderr
    assert done.coverage["never_waited"] == ["a download at main.py:7"]
    assert "--debug" not in done.stderr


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


def test_an_uncaught_failure_of_an_unhooked_system_call_in_any_thread(tmp_path):
    (tmp_path / "raw.py").write_text(textwrap.dedent(RAW_WRITE))
    source = """
        import atexit, safecopy, threading
        from raw import write
        def save(scores):
            write(1, scores)
        cuda.memcpy_dtoh_async(h, d, s)
        with safecopy.unchecked():
            write(os.pipe()[1], h)
        thread = threading.Thread(target=save, args=[h])
        thread.start(), thread.join()
        @atexit.register
        def last():
            write(1, view)
        write(1, h)
    """
    done = debug(tmp_path, source)
    assert done.returncode == 66 and done.stdout == ""
    assert [line for _, line in done.seen] == [
        f"write(1, {each})" for each in ("scores", "h", "view")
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
def test_a_real_crash_behaves_as_without_debug_mode(tmp_path, before, after, is_dumped):
    source = f"import faulthandler\n{before}\n{SETUP}{CATCH}races()\n{after}\nraces()\n{CRASH}"
    done = run(tmp_path, source, "--debug", PYTHONFAULTHANDLER="")
    assert done.returncode == -signal.SIGSEGV and done.stdout == "caught\n" * 2, done.stderr
    assert done.stderr.count("Fatal Python error: Segmentation fault") == is_dumped


def test_a_sigsegv_from_raise_ends_the_process(tmp_path):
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


def test_a_handler_that_is_set_while_work_is_in_flight_gets_only_real_crashes(tmp_path, extension):
    source = f"""
        import signal, subprocess
        library = ctypes.CDLL({extension!r})
        cuda.memcpy_dtoh_async(h, d, s)
        for number in signal.valid_signals() - {{signal.SIGKILL, signal.SIGSTOP}}:
            signal.signal(number, signal.SIG_DFL)
        view[0]
        cuda.Event().record(s)
        library.install_handler(1)
        subprocess.run("true")  # its vfork child shares our memory, and resets every handler
        library.poke_in_parallel(ctypes.c_void_p(view.ctypes.data))
        s.synchronize()
    """
    done = debug(tmp_path, textwrap.dedent(source) + CRASH, "--on-hazard", "warn")
    assert [kind for kind, _ in done.seen] == ["read-after-write", "write-after-write"]
    assert done.returncode == -signal.SIGSEGV and done.stderr.count("the library's handler") == 1


def test_a_thread_that_blocks_every_signal_is_caught_like_any_other(tmp_path):
    source = """
        import threading
        def work():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            view[1] = 1
        cuda.memcpy_dtoh_async(h, d, s)
        view[0]
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        s.synchronize()
    """
    block = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
    done = run(tmp_path, block + SETUP + textwrap.dedent(source), "--debug", "--on-hazard", "warn")
    sources = [each["second"]["source"] for each in done.hazards]
    assert done.returncode == 66 and sources == ["view[0]", "view[1] = 1"], done.stderr


def test_a_thread_may_block_every_signal_before_the_first_allocation(tmp_path):
    source = """
        import concurrent.futures, signal, pycuda.driver
        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, signal.valid_signals()).result()
    """
    race = f"{DOWNLOAD}pool.submit(view.sum).result()\ns.synchronize()\n"
    assert run(tmp_path, textwrap.dedent(source) + SETUP + race, "--debug").returncode == 66


def test_debug_mode_keeps_no_file_descriptor_open():
    source = """
        import os, numpy as np, safecopy as sc
        host, device = sc.HostBuffer.zeros(4, np.int32), sc.DeviceBuffer.zeros(4, np.int32)
        view, stream = host.array.view(np.ndarray), sc.Stream()
        device.copy_to_async(host, stream)
        view[0]
        stream.synchronize()
        print(sorted(os.listdir("/proc/self/fd")))
    """
    plain, debugged = (
        python("-c", textwrap.dedent(source), SAFECOPY_DEBUG=on, SAFECOPY_ON_HAZARD="warn")
        for on in "01"
    )
    assert plain.stdout and debugged.stdout == plain.stdout and "1 hazard" in debugged.stderr


@pytest.mark.sim  # a real driver needs its descriptors
@pytest.mark.parametrize(
    "change",
    [
        "os.closerange(3, 256)",
        "os.close(0)",
        "os.fork() and os._exit(os.waitstatus_to_exitcode(os.wait()[1]))\nos.setsid()\n"
        "os.closerange(3, 256)",
    ],
    ids=["closerange", "no stdin", "daemon"],
)
def test_races_are_caught_whatever_becomes_of_the_descriptors(tmp_path, change):
    source = """
        import safecopy
        log = os.open("log.txt", os.O_RDWR | os.O_CREAT)
        os.write(log, b"before, ")
        for number in range(3, 32):
            os.dup2(log, number)
        def race():
            cuda.memcpy_dtoh_async(h, d, s)
            try:
                view[0]
                s.synchronize()
            except safecopy.ReadAfterWriteError as error:
                print(error.report.second.source, flush=True)
            s.synchronize()
        race()
        if not os.fork():
            race()
            for number in range(3, 32):
                os.write(number, b".")
            os._exit(0)
        os.wait()
        os.write(log, b" after")
    """
    done = debug(tmp_path, f"{DOWNLOAD}s.synchronize()\n{change}\n{textwrap.dedent(source)}")
    assert done.stdout == "view[0]\n" * 2, done.stderr
    assert (tmp_path / "log.txt").read_text() == f"before, {'.' * 29} after"


def test_the_program_cannot_see_the_child_that_dumps_a_stack(tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
        races()
        try:
            os.waitpid(-1, os.WNOHANG | 0x40000000)  # __WALL, for children of every kind
        except ChildProcessError:
            print("no child")
    """
    assert debug(tmp_path, CATCH + textwrap.dedent(source)).stdout == "caught\nno child\n"


def test_a_finalizer_that_a_fork_runs_finds_no_lock_held():
    source = """
        import os, signal, threading
        from safecopy._system.locks import ForkSafeLock
        lock, local, is_held = ForkSafeLock(), threading.local(), threading.Event()
        class Buffer:
            def __del__(self):
                signal.alarm(20)
                with lock.held():
                    os.write(1, b"freed")
        def work():
            local.buffer = Buffer()
            with lock.held():
                is_held.set()
                threading.Event().wait()
        threading.Thread(target=work, daemon=True).start()
        is_held.wait()
        if os.fork():
            os.wait()
            os.write(1, b", still held" * (not lock.held().acquire(blocking=False)))
        os._exit(0)
    """
    assert python("-c", textwrap.dedent(source)).stdout == "freed, still held"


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


@compiles_c
def test_a_write_is_told_from_a_read_without_the_faults_write_bit(tmp_path):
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


@compiles_c
@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_with_no_compiler_debug_mode_prints_a_notice_and_uses_checksums(tmp_path, compiler):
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
    assert ["C compiler" in reason for reason in done.coverage["incomplete"]] == [True]


@compiles_c
def test_with_no_compiler_a_run_with_no_hazard_is_incomplete(tmp_path):
    done = debug(tmp_path, DOWNLOAD + "view[0]\ns.synchronize()\n", CC="no-such-compiler")
    assert done.returncode == 67 and "C compiler" in done.stderr.splitlines()[-1]


@compiles_c
def test_with_no_compiler_a_run_that_needs_no_guard_is_complete(tmp_path):
    source = (
        "import pycuda.autoinit, pycuda.driver as cuda; cuda.memset_d8(cuda.mem_alloc(8), 0, 8)"
    )
    done = run(tmp_path, source, "--debug", CC="no-such-compiler")
    assert done.returncode == 0 and not done.coverage["incomplete"]


@compiles_c
@pytest.mark.sim
@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
def test_where_the_gpu_uses_the_hosts_page_tables_no_page_is_protected(tmp_path, compiler):
    source = """
        from safecopy.sim._attributes import device_attribute
        device_attribute.PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES._device_value = 1
        import numpy as np, pycuda.autoinit, pycuda.driver as cuda
        from tests.observers.support import guards
        s, h, d = cuda.Stream(), cuda.pagelocked_zeros(8, np.int32), cuda.mem_alloc(32)
        view = h.view(np.ndarray)
        for repeat in range(5):
            cuda.memcpy_dtoh_async(h, d, s)
            print(guards(view), end="")
            s.synchronize()
            cuda.memcpy_htod_async(d, h, s)
            print(guards(view), end="")
            if repeat == 4:
                view[0] += 1
            s.synchronize()
    """
    done = run(tmp_path, source, "--debug", CC=compiler)
    assert done.stdout == "w" * 10 and done.returncode == 66, done.stderr
    assert [each["kind"] for each in done.hazards] == ["write-after-read"]
    assert "Not guarded: host memory, since the GPU uses the host's page tables" in done.stderr
    assert not done.coverage["incomplete"]


def test_debug_mode_runs_on_a_system_with_no_fork_and_no_page_guards(tmp_path):
    source = """
        import concurrent.futures.thread, faulthandler, os, random, signal, sys, numpy as np
        del os.register_at_fork, os.fork, faulthandler.register, signal.SIGRTMAX
        import safecopy as sc
        sc.Device.current()
        sys.platform = "win32"
        host, device = sc.HostBuffer.zeros(4, np.int32), sc.DeviceBuffer.zeros(4, np.int32)
        view, stream = host.array.view(np.ndarray), sc.Stream()
        device.copy_from_async(host, stream)
        view[0] = 1
        stream.synchronize()
    """
    done = python("-c", textwrap.dedent(source), SAFECOPY_DEBUG="1")
    assert "WriteAfterReadError" in done.stderr and "page guards need Linux" in done.stderr


@compiles_c
def test_the_handler_is_cached_and_a_damaged_one_is_built_again(tmp_path):
    def is_caught():
        source = DOWNLOAD + "view[0]\ns.synchronize()\n"
        return debug(tmp_path, source, XDG_CACHE_HOME=str(tmp_path)).returncode == 66

    assert is_caught()
    (cached,) = tmp_path.glob("safecopy/*.page_guards.so")
    whole, node = cached.read_bytes(), cached.stat().st_ino
    assert is_caught() and cached.stat().st_ino == node
    # Loading this truncated file would end the process with SIGBUS.
    cached.write_bytes(whole[:5000])
    assert is_caught() and cached.stat().st_size == len(whole)


@compiles_c
def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "a file").touch()
    done = debug(tmp_path, DOWNLOAD + "view[0]\n", XDG_CACHE_HOME=str(tmp_path / "a file"))
    assert done.returncode == 66 and "checksums" not in done.stderr


def test_a_fault_inside_numpy_does_not_hang_under_a_profiler(tmp_path):
    source = f"{SETUP}import cProfile; cProfile.Profile().enable()\n{DOWNLOAD}h.sum()\n"
    done = run(
        tmp_path, f"import signal; signal.alarm(60)\n{source}", "--debug", "--on-hazard", "warn"
    )
    assert done.returncode == 66 and len(done.hazards) == 1
