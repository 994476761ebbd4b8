"""How many racy programs run clean and right once their report's fix is applied.

    python -m tests.benchmarks.fixes corpus [FOLDER]     the racy versions in tests/corpus/cases
    python -m tests.benchmarks.fixes programs [FOLDER]   recall/programs, less one wait at a time

Each program runs on the simulator, and gets the edit of its first definite hazard, or failing that,
of its first hazard. It is right if it then prints what its correct version prints.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests import fork_server
from tests.benchmarks.recall.measure import HERE, waits_in, without
from tests.support import ROOT, SOURCE, follow_fix


def run(folder, flags):
    """Return the program's output, or None if it failed, and its hazards, the definite first."""
    path = os.pathsep.join(map(str, [HERE / "stand_ins", SOURCE, ROOT]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    command = ["run", "--backend", "sim", "--json", "out.json", *flags, "main.py"]
    done = fork_server.run_safecopy(command, folder, environment)
    hazards = json.loads((folder / "out.json").read_text())["hazards"]
    hazards = [each for each in hazards if each["certainty"] != "advisory"]
    hazards.sort(key=lambda each: each["certainty"] != "definite")
    return None if done.returncode else re.sub(r".* ms\b.*", "", done.stdout), hazards


def outcome(folder, flags, expected):
    _, hazards = run(folder, flags)
    if not hazards:
        return "not reported", ""
    fix, edits = hazards[0]["fix"], hazards[0]["edits"]
    if not edits:
        return "a fix in words", fix
    file = Path(edits[0]["file"])
    assert folder.resolve() in file.resolve().parents, file
    file.write_text(follow_fix(file.read_text(), hazards[0]))
    output, hazards = run(folder, flags)
    if hazards:
        return "another hazard", f"{fix} Then: {hazards[0]['fix']}"
    return "clean and right" if output == expected else "wrong", fix


def corpus(folder, cases=ROOT / "tests/corpus/cases"):
    for case in sorted(cases.glob("*/*.py")):
        source = case.read_text()
        if case.parent.name != "foreign" and "# kind: none" not in source:  # those need a GPU
            shutil.copy(cases / "rig.py", folder)
            (folder / "main.py").write_text(re.sub(r".*# clean only.*\n", "", source))
            needs_debug = case.parent.name == "threads" or re.search("# tags:.*debug", source)
            flags = ["--debug"] if needs_debug else []
            yield f"{case.parent.name}/{case.stem}", *outcome(folder, flags, "result: right\n")


def programs(folder, originals=HERE / "programs"):
    for original in sorted(shutil.copytree(originals, folder / "seeded").iterdir()):
        main = original / "main.py"
        main.write_text(f"import numpy; numpy.random.seed(0); {main.read_text()}")
        copy = shutil.copytree(original, folder / original.name)
        expected, _ = run(copy, [])
        for file in sorted(original.rglob("*.py")):
            name, source = file.relative_to(original), file.read_text()
            for wait in waits_in(source):
                shutil.copytree(original, copy, dirs_exist_ok=True)
                (copy / name).write_text(without(source, wait))
                yield f"{original.name}/{name}:{wait.lineno}", *outcome(copy, [], expected)


if __name__ == "__main__":
    measure, totals = {"corpus": corpus, "programs": programs}[sys.argv[1]], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for name, result, fix in measure(Path(scratch), *map(Path, sys.argv[2:])):
            totals[result] += 1
            print(f"{name}: {result}: {fix}", flush=True)
    print(f"Of {totals.total()}:", ", ".join(f"{count} {each}" for each, count in totals.items()))
