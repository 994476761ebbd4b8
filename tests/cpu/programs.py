"""Runs the kernels in `kernels.cu`, on any driver."""

import re
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_name("kernels.cu").read_text()
NAMES = re.findall(r"^KERNEL\((\w+)", SOURCE, re.MULTILINE)


def build(compiler, *options):
    # Without -fmad=false, a GPU may fuse a multiplication and an addition that PTX lists apart.
    return compiler.SourceModule(SOURCE, options=["-w", "-fmad=false", *options], no_extern_c=True)


def run(driver, module, name):
    words = np.random.RandomState(0).randint(0, 1 << 32, 4096, np.uint32)
    results = np.zeros(16384, np.uint32)
    arguments = driver.In(words), driver.InOut(results)
    module.get_function(name)(*arguments, block=(128, 1, 1), grid=(4, 1), shared=1024)
    return results
