"""What the static analysis costs, in CPU time: python tests/benchmarks/static.py [FOLDER ...]"""

import argparse
import gc
import inspect
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safecopy._static.checker import Checker

ROUNDS = 3

IMPORTS = "import numpy as np\nimport pycuda.driver as cuda\n"
ON_THE_GPU = '''
class Engine{n}:
    def __init__(self, size, context):
        self.context = context
        self.stream = cuda.Stream()
        self.image = cuda.pagelocked_empty(size, np.float32)
        self.scores = cuda.pagelocked_empty(size, np.float32)
        self.device = cuda.mem_alloc(self.image.nbytes)

    def infer(self, batches):
        """The best label of each batch."""
        labels = []
        for batch in batches:
            self.image[:] = batch
            cuda.memcpy_htod_async(self.device, self.image, self.stream)
            self.context.execute([int(self.device)], self.stream.handle)
            cuda.memcpy_dtoh_async(self.scores, self.device, self.stream)
            self.stream.synchronize()
            labels.append(self.scores.argmax())
        return labels

'''


def on_the_gpu(lines):
    count = lines // ON_THE_GPU.count("\n")
    return IMPORTS + "".join(ON_THE_GPU.format(n=n) for n in range(count))


def ordinary(lines):
    """The functions and classes of `argparse`, with one line in ten on the GPU."""
    members = [each for each in vars(argparse).values() if inspect.isclass(each)]
    host = "\n".join(map(inspect.getsource, members))
    return on_the_gpu(lines // 10) + host * round(0.9 * lines / host.count("\n"))


def speed(label, files):
    def one_round():
        gc.collect()
        checker, start = Checker(), time.process_time()
        for file in files:
            checker.check(str(file))
        return time.process_time() - start

    lines = sum(file.read_bytes().count(b"\n") for file in files)
    seconds = min(one_round() for _ in range(ROUNDS))
    print(f"{label:<28}{lines:>9,} lines {lines / seconds:>9,.0f} a second")


def cold_mypy(folder, plugins):
    (folder / "mypy.ini").write_text(f"[mypy]\ncheck_untyped_defs = True\nplugins = {plugins}\n")
    shutil.rmtree(folder / ".mypy_cache", ignore_errors=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "program.py"], cwd=folder, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode in (0, 1)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as name:
        program = Path(name, "program.py")
        for make in (ordinary, on_the_gpu):
            for size in (5_000, 50_000):
                program.write_text(make(size))
                speed(make.__name__.replace("_", " "), [program])
        for given in sys.argv[1:]:
            speed(os.path.basename(given), sorted(Path(given).rglob("*.py")))

        program.write_text(ordinary(5_000))
        rounds = [[cold_mypy(Path(name), p) for p in ("", "safecopy.mypy")] for _ in range(ROUNDS)]
        plain, with_plugin = map(min, zip(*rounds, strict=True))
        print(
            f"cold mypy {plain:.2f} s, with the plugin {with_plugin:.2f} s:",
            f"{with_plugin / plain - 1:+.1%}",
        )


if __name__ == "__main__":
    main()
