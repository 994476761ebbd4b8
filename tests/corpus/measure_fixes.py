"""Applies each racy program's first fix, and prints how many then run clean and right.

    python -m tests.corpus.measure_fixes [FOLDER OF CASES]

Each program runs on the simulator, in debug mode if its group needs that. Programs that need
another CUDA library are left out.
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import SOURCE, follow_fix, run_forked


def outcome(case, folder):
    shutil.copy(case.parent.parent / "rig.py", folder)
    lines = case.read_text().splitlines(keepends=True)
    source = "".join(line for line in lines if "# clean only" not in line)
    needs_debug = case.parent.name == "threads" or re.search("# tags:.*debug", source)
    flags = ["--backend", "sim", *["--debug"] * bool(needs_debug)]
    hazards = run_forked(folder, source, *flags, PYTHONPATH=SOURCE).hazards
    if not hazards:
        return "not reported", ""
    hazard = next((each for each in hazards if each["certainty"] == "definite"), hazards[0])
    if not hazard["edits"]:
        return "a fix in words", hazard["fix"]
    done = run_forked(folder, follow_fix(source, hazard), *flags, PYTHONPATH=SOURCE)
    is_clean = done.returncode == 0 and all(e["certainty"] == "advisory" for e in done.hazards)
    is_right = done.stdout.endswith("result: right\n")
    return "clean and right" if is_clean and is_right else "FAILED", hazard["fix"]


def main(cases):
    totals = Counter()
    for case in sorted(cases.glob("*/*.py")):
        if case.parent.name != "foreign" and "# kind: none" not in case.read_text():
            with tempfile.TemporaryDirectory() as folder:
                result, fix = outcome(case, Path(folder))
            totals[result] += 1
            print(f"{case.parent.name}/{case.stem}: {result}: {fix}", flush=True)
    print(f"Of {totals.total()}:", ", ".join(f"{count} {each}" for each, count in totals.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "cases")
