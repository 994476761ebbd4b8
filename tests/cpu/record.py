"""Writes `recorded.json`, the digests of a GPU's results: python -m tests.cpu.record [FILE]"""

import hashlib
import json
import sys
from pathlib import Path

from tests.cpu import instructions, programs

RECORDED = Path(__file__).with_name("recorded.json")


def digest(results):
    return hashlib.sha256(results.tobytes()).hexdigest()[:8]


def main(path=RECORDED):
    from pycuda import autoinit, compiler, driver

    module = programs.build(compiler)
    digests = {name: digest(programs.run(driver, module, name)) for name in programs.NAMES}
    for cases in instructions.BATCHES:
        rows = zip(cases, instructions.run(driver, cases), strict=True)
        digests |= {str(case): digest(row) for case, row in rows if case.is_exact}
    Path(path).write_text(
        json.dumps({"device": autoinit.device.name(), **digests}, indent=0) + "\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
