"""A run follows the Python programs that it starts, and counts those that it cannot follow."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from safecopy._runner.command_lines import hides_python
from tests.support import PRELUDE, RACE, ROOT, python, run

pytestmark = pytest.mark.slow

CLEAN = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\ns.synchronize()\n"
CAUGHT = PRELUDE + "cuda.memcpy_dtoh_async(h, d, s)\ntry: h[0]\nexcept Exception: s.synchronize()\n"
START = """\
import asyncio, os, subprocess, sys
from subprocess import run
py = sys.executable
worker = [py, "worker.py"]
bare = {name: value for name, value in os.environ.items() if not name.startswith(("PY", "SAFE"))}
"""
SIMULATED = "--backend", "sim"  # for a child that could not find a PyCUDA on the PYTHONPATH
PYTEST = "-m", "pytest", "-p", "safecopy.pytest_plugin", "-p", "no:cacheprovider"
NO_PLUGINS = dict(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def write_program(file, text):
    file.write_text(text)
    file.chmod(0o755)


def child_reports(folder, done):
    return [json.loads((folder / name).read_text()) for name in done.children]


STARTS = {
    "script": "run(worker)",
    "module": "run([py, '-m', 'worker'])",
    "command": "run([py, '-c', 'import worker'])",
    "console script": "run(['./tool'])",
    "shell": "run(f'true && {py} worker.py', shell=True)",
    "shell script": "run(['./job.sh'])",
    "os.system": "os.system(command=f'{py} worker.py')",
    "os.spawnv": "os.spawnv(os.P_WAIT, py, worker)",
    "os.execvpe": "os.wait() if os.fork() else os.execvpe('sh', ['sh', 'job.sh'], bare)",
    "os.posix_spawn": "os.posix_spawn(py, worker, bare); os.wait()",
    "os.posix_spawnp": "os.posix_spawnp('sh', ['sh', 'job.sh'], bare); os.wait()",
    "asyncio": "async def main(): await (await asyncio.create_subprocess_exec(*worker)).wait()\n"
    "asyncio.run(main())",
    "own environment": "run(worker, env=bare | {'PYTHONPATH': 'elsewhere'})",
    "grandchild": "run([py, '-c', f'import subprocess; subprocess.run({worker}, env={bare})'])",
}


@pytest.mark.parametrize("name", STARTS)
def test_a_hazard_in_a_child_program_fails_the_run(name, tmp_path):
    (tmp_path / "worker.py").write_text(CAUGHT)
    write_program(tmp_path / "tool", f"#!{sys.executable}\nimport worker\n")
    write_program(tmp_path / "job.sh", f"#!/bin/sh\n{sys.executable} worker.py\n")
    done = run(tmp_path, START + STARTS[name], *SIMULATED * ("bare" in STARTS[name]))
    assert done.returncode == 66 and done.stderr.count("safecopy:") == 1, done.stderr
    assert "1 hazard; 1 operation checked in 2 processes." in done.stderr
    assert "could not follow" not in done.stderr
    assert [len(each["hazards"]) for each in child_reports(tmp_path, done)] == [1]


def test_a_child_gets_the_flags_and_keeps_its_own_status(tmp_path):
    (tmp_path / "worker.py").write_text(RACE + "s.synchronize(); raise SystemExit(3)")
    source = START + "print(run(worker, env=bare).returncode)"
    done = run(tmp_path, source, "--on-hazard", "warn", *SIMULATED)
    assert (done.returncode, done.stdout) == (66, "3\n") and "HazardWarning" in done.stderr


def test_the_typed_api_and_an_early_exit_handler_are_checked(tmp_path):
    (tmp_path / "worker.py").write_text(
        "import atexit\natexit.register(lambda: [device.copy_to_async(host, stream), host[0]])\n"
        "import safecopy as sc\ndevice, stream = sc.DeviceBuffer.from_array([1]), sc.Stream()\n"
        "host = sc.HostBuffer.from_array([0])"
    )
    assert run(tmp_path, START + "run(worker)").returncode == 66


def test_a_child_keeps_its_own_modules_of_standard_names(tmp_path):
    (tmp_path / "app").mkdir()
    for name in "difflib", "shlex":
        (tmp_path / f"app/{name}.py").write_text("is_local = True")
    after = "import difflib, shlex; print(difflib is early, shlex.is_local)"
    (tmp_path / "app/worker.py").write_text("import difflib as early\n" + CAUGHT + after)
    done = run(tmp_path, START + "run([py, 'app/worker.py'])")
    assert (done.returncode, done.stdout) == (66, "True True\n"), done.stderr


BYSTANDER = """\
import os, sys
print(sys.path, sys.argv, sorted(os.environ.items()), os.system("echo $FROM_C"), flush=True)
print(sys.modules.get("sitecustomize"), {"numpy", "safecopy", "typing"} & {*sys.modules})
raise ValueError("the end")
"""


@pytest.mark.parametrize(
    "start",
    [
        "os.putenv('FROM_C', 'kept'); done = run(worker)",
        "done = run(worker, env=bare)",
        "done = run(worker, env=bare | {'PYTHONPATH': 'site'})",
        "done = run(f'PYTHONPATH=$PYTHONPATH:site {py} worker.py', shell=True, env=bare)",
    ],
)
def test_a_child_that_never_uses_cuda_is_as_without_safecopy(start, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customized')")
    (tmp_path / "worker.py").write_text(BYSTANDER)
    done = run(tmp_path, START + start + "\nprint(done.returncode, sorted(os.environ.items()))")
    plain = python("main.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    assert done.stderr.startswith(plain.stderr + "safecopy: nothing was checked.")
    assert [each.name for each in tmp_path.glob("out*")] == ["out.json"]
    assert done.coverage["unchecked_children"] == 0


def test_a_wrong_call_fails_as_usual_and_os_system_can_be_pickled(tmp_path):
    source = (
        START + "import pickle; print(pickle.loads(pickle.dumps(os.system)) is os.system)\n"
        "for call in ['run([py], env={1: 2})', 'run([\"absent\"])', 'os.execv(py, [])',\n"
        "             'os.system(None)', 'os.execve(py, worker, None)']:\n"
        "    try: eval(call)\n    except Exception as error: print(repr(error))"
    )
    done = run(tmp_path, source)
    assert done.stdout == python("main.py", cwd=tmp_path).stdout and done.returncode == 0


def test_children_that_cannot_be_followed_are_counted_and_still_run(tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    source = START + (
        "for start in [py, '-I'], [py, '-S'], [py, '-uE'], ['empty/bin/python']:\n"
        "    run([*start, '-c', 'print(1)'], env=bare)\n"
        "os.system(f'PYTHONPATH=src {py} -c \"print(1)\"')\n"
        "run(['true']); os.system('true -I'); run([py, '-c', 'pass', '-I'])"
    )
    done = run(tmp_path, source)
    assert (done.returncode, done.stdout) == (0, "1\n" * 5), done.stderr
    assert "Not checked: 5 child programs that safecopy could not follow." in done.stderr
    assert done.coverage["unchecked_children"] == 5


@pytest.mark.parametrize("name", ["python2.7", "python3.6", "python3.9"])
def test_a_python_that_is_too_old_is_counted(name, tmp_path):
    if not shutil.which(name) or subprocess.run([name, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs {name}")
    done = run(tmp_path, START + f"run([{name!r}, '-c', 'import sys; print(sys.path)'])")
    assert done.stdout == python("main.py", cwd=tmp_path).stdout
    assert done.stderr.startswith("safecopy: ") and done.coverage["unchecked_children"] == 1


def test_safecopys_own_helper_is_not_counted(tmp_path):
    source = "from safecopy._ptx.compiler import background\nbackground._daemon.send(True)"
    done = run(tmp_path, source)
    assert (done.returncode, done.coverage["unchecked_children"]) == (0, 0), done.stderr


@pytest.mark.parametrize(
    ("text", "is_hidden"),
    [
        ("python3.12 -u -W ignore -X dev -BI job.py", True),
        ("timeout 5 /usr/bin/python3 -S job.py", True),
        ("cd src&&python -E job.py", True),
        ("env -i python job.py", True),
        ("export PYTHONPATH=src\ntorchrun \\\n train", True),
        ('export PYTHONPATH="$(dirname $0):$PYTHONPATH"\npython job.py', False),
        ("PYTHONPATH=src make", False),
        ("PYTHONPATH=src python -m safecopy run job.py", False),
        ("python -Wignore::ImportWarning job.py -I", False),
        ("python -mSimple -I", False),
        ("# python -I job.py", False),
        ("nvcc -I python -o job job.cu", False),
    ],
)
def test_which_shell_commands_hide_python(text, is_hidden, tmp_path):
    write_program(tmp_path / "job.sh", f"#!/usr/bin/env bash\n{text}\n")
    assert hides_python(["/bin/sh", "-c", text]) == is_hidden
    assert hides_python([str(tmp_path / "job.sh"), "-c", "x"]) == is_hidden
    assert hides_python(["bash", "-euo", "pipefail", "job.sh"], str(tmp_path)) == is_hidden


def test_a_scripts_first_line_can_hide_python(tmp_path):
    write_program(tmp_path / "tool", "#!/usr/bin/python3 -sE\n")
    assert hides_python([str(tmp_path / "tool")])


@pytest.mark.parametrize(("first", "second"), [(CAUGHT, CLEAN), (CLEAN, CAUGHT)], ids=["1", "2"])
def test_the_run_goes_on_when_the_main_process_execs_python(first, second, tmp_path):
    (tmp_path / "tmp").mkdir()
    write_program(tmp_path / "worker.py", f"#!{sys.executable}\n{second}")
    start = "os.execv(py, worker)" if first is CLEAN else "os.execl('worker.py', 'worker.py')"
    done = run(tmp_path, START + first + start, TMPDIR=str(tmp_path / "tmp"))
    assert done.returncode == 66 and done.stderr.count("safecopy:") == 1, done.stderr
    assert (len(done.hazards), done.coverage["operations"], done.children) == (1, 2, [])
    assert not list(tmp_path.glob("tmp/safecopy-*"))


def test_the_run_reports_before_the_main_process_execs_another_program(tmp_path):
    (tmp_path / "worker.py").write_text(CAUGHT)
    done = run(tmp_path, START + CLEAN + "os.execlp('sh', 'sh', '-c', f'{py} worker.py; exit 3')")
    assert done.returncode == 3 and "the program replaced itself with " in done.stderr
    assert "safecopy: 1 hazard" in done.stderr and done.coverage["operations"] == 1


def test_a_child_saves_its_results_before_it_execs(tmp_path):
    (tmp_path / "worker.py").write_text(CLEAN + "import os; os.execlp('true', 'true')")
    done = run(tmp_path, START + "run(worker)")
    assert done.returncode == 0 and "the 1 operation checked" in done.stderr, done.stderr


TASK = f"def task(is_racy): exec({CAUGHT!r} if is_racy else {CLEAN!r}, {{}})\n"


def test_a_worker_that_first_imports_pycuda_in_its_last_task_loses_nothing(tmp_path):
    source = "import multiprocessing, os\n" + TASK + "if __name__ == '__main__':\n"
    source += "    pool = multiprocessing.get_context('spawn').Pool(1); pool.apply(task, [False])\n"
    # A replacement for the killed worker would outlive the program, and keep its pipes open.
    source += "    type(pool)._repopulate_pool_static = lambda *_: None\n"
    done = run(tmp_path, source + "    os.kill(pool._pool[0].pid, 9); os._exit(0)")
    assert done.returncode == 0 and "the 1 operation checked" in done.stderr, done.stderr


def test_joblibs_workers_are_reused_and_killed(tmp_path):
    pytest.importorskip("joblib")
    source = "from joblib import Parallel, delayed\n" + TASK
    source += "for racy in 1, 0: Parallel(2)(delayed(task)(racy) for _ in range(3))\n"
    source += "from joblib.externals.loky import reusable_executor\n"
    done = run(tmp_path, source + "reusable_executor._executor.shutdown(kill_workers=True)")
    assert done.returncode == 66 and "(definite, 3 times" in done.stderr, done.stderr
    assert "incomplete" not in done.stderr and "could not follow" not in done.stderr


def test_the_ranks_that_a_launcher_starts_are_named(tmp_path):
    (tmp_path / "worker.py").write_text(
        f"import os\nexec({CAUGHT!r} if os.environ['RANK'] == '1' else {CLEAN!r})"
    )
    launch = "for rank in '01':\n    variables = os.environ | dict(RANK=rank, WORLD_SIZE='2')\n"
    done = run(tmp_path, START + launch + "    run(worker, env=variables, start_new_session=True)")
    assert done.returncode == 66 and " of rank 1) at " in done.stderr, done.stderr
    assert [name.partition(".pid")[0] for name in done.children] == ["out.rank0", "out.rank1"]
    assert [len(each["hazards"]) for each in child_reports(tmp_path, done)] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-m", "safecopy", "run", "--json", "inner.json", "worker.py"], 66),
        ([*PYTEST, "--safecopy"], 1),
    ],
    ids=["run", "pytest"],
)
def test_a_child_that_is_a_run_of_its_own_stays_separate(arguments, status, tmp_path):
    (tmp_path / "worker.py").write_text(START + "run([py, 'racy.py'])")
    (tmp_path / "racy.py").write_text(CAUGHT)
    (tmp_path / "test_it.py").write_text("def test_it(): import worker")
    source = START + f"done = run([py, *{arguments}], capture_output=True, text=True)\n"
    source += "print(done.returncode, 'safecopy: 1 hazard' in done.stdout + done.stderr)"
    done = run(tmp_path, source, **NO_PLUGINS)
    assert (done.returncode, done.stdout, done.children) == (0, f"{status} True\n", []), done.stderr
    assert done.coverage["unchecked_children"] == 0
    assert (tmp_path / "inner.json").exists() == (status == 66)


def test_a_plain_pytest_that_rewrites_safecopys_modules_is_followed(tmp_path):
    (tmp_path / "early.py").write_text("import pytest; pytest.register_assert_rewrite('safecopy')")
    (tmp_path / "test_it.py").write_text(
        "import safecopy as sc\ndef test_it(): sc.DeviceBuffer.from_array([1]).to_array()"
    )
    start = f"run([py, '-m', 'pytest', '-p', 'early', *{PYTEST[2:]}], check=True)"
    done = run(tmp_path, START + start, **NO_PLUGINS)
    assert done.returncode == 0 and len(done.children) == 1, done.stdout + done.stderr


@pytest.mark.parametrize("flags", [[], ["-p", "xdist", "-n", "1"]], ids=["alone", "xdist"])
def test_under_pytest_a_child_programs_hazard_fails_its_test(flags, tmp_path):
    (tmp_path / "worker.py").write_text(CAUGHT)
    (tmp_path / "test_it.py").write_text(
        START + "def test_racy(): run(worker, check=True)\n"
        "def test_isolated(): run([py, '-I', '-c', 'pass'])\n"
    )
    done = python(*PYTEST, "--safecopy", *flags, cwd=tmp_path, **NO_PLUGINS)
    assert "1 failed, 1 passed" in done.stdout and "FAILED test_it.py::test_racy" in done.stdout
    assert "safecopy: 1 hazard; 1 operation checked." in done.stdout
    assert "Not checked: 1 child program that" in done.stdout


def test_programs_are_left_alone_after_pytest_has_ended(tmp_path):
    (tmp_path / "test_it.py").write_text("import os\ndef test_it(): os.system('true')")
    source = f"import os, pytest; pytest.main([*{PYTEST[2:]}, '--safecopy'])\n"
    source += "os.system('echo after: $SAFECOPY_RUN $PYTHONPATH')"
    done = python("-c", source, cwd=tmp_path, **NO_PLUGINS)
    (line,) = (each for each in done.stdout.splitlines() if each.startswith("after: "))
    assert line.startswith(f"after: {ROOT}") and "bootstrap" not in line
