"""How many of PyCUDA's own pointers have known roles, and what a footprint costs.

As a pytest plugin, it keeps the source of each kernel that a suite loads. From the project's root:

    KEPT_KERNELS=kept PYTHONPATH=. pytest --safecopy -p tests.benchmarks.roles $PYCUDA_SOURCE/test
    python tests/benchmarks/roles.py kept

With no folder, it gives only the cost of footprints. That needs nvcc, and no GPU.
"""

import hashlib
import json
import os
import struct
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safecopy._ptx.analysis import Launch, ModuleAnalysis
from safecopy._ptx.compiler.recipes import NoPtxError, Recipe, to_ptx
from safecopy._ptx.syntax import signatures

ROUNDS = 3
WIDTH = 1000
BODIES = {
    "one element each": "if (X < n) a[X] = b[X];",
    "grid-stride loop": "for (int i = X; i < n; i += blockDim.x * gridDim.x) a[i] = b[i];",
    "stencil": "if (X > 0 && X < n - 1) a[X] = b[X - 1] + b[X + 1];",
    "loop over a row": "float s = 0; for (int k = 0; k < w; ++k) s += b[X + k]; a[X] = s;",
    "index from a division": "if (X < n) a[X / w * (w + 8) + X % w] = 1;",
    "hashed index": "a[X * 2654435761u % n] = 1;",
}


def pytest_configure():
    from safecopy._kernels import modules

    folder, original = Path(os.environ["KEPT_KERNELS"]).resolve(), modules.register_function
    folder.mkdir(exist_ok=True)

    def register_and_save(function, module, name):
        original(function, module, name)
        if recipe := modules.module_info_of(module).recipe:
            text = json.dumps([recipe.source, recipe.options, name])
            (folder / f"{hashlib.sha256(text.encode()).hexdigest()}.json").write_text(text)

    modules.register_function = register_and_save


def ptx_of(source, options):
    try:
        return to_ptx(Recipe(source, options))
    except NoPtxError:
        return ""


def report_roles(folder):
    kept = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    recipes = list({(source, tuple(options)) for source, options, _ in kept})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        texts = dict(zip(recipes, pool.map(lambda each: ptx_of(*each), recipes), strict=True))
    pointers, resolved, doubts, started = 0, 0, Counter(), time.process_time()
    for source, options, name in kept:
        kernel = ModuleAnalysis(texts[source, tuple(options)]).kernel(name)
        declared = sum(bool(each.is_pointer) for each in signatures.parameters(source, name) or ())
        count = max(declared, sum(isinstance(root, int) for root in kernel.roles) if kernel else 0)
        pointers += count
        if kernel and not kernel.wild:
            resolved += count
        else:
            doubts[f"{name}: {kernel.doubt if kernel else 'no PTX that can be read'}"] += 1
    each = 1000 * (time.process_time() - started) / len(kept)
    print(f"{resolved} of {pointers} pointers resolved ({resolved / pointers:.1%})")
    print(f"{len(kept) - doubts.total()} of {len(kept)} kernels, at {each:.1f} ms each")
    for doubt, times in doubts.most_common():
        print(f"  {times} x {doubt}")


def report_footprints():
    source = "#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)\n" + "".join(
        f'extern "C" __global__ void k{index}(float *a, float *b, int n, int w) {{ {body} }}\n'
        for index, body in enumerate(BODIES.values())
    )
    module = ModuleAnalysis(to_ptx(Recipe(source, ("-arch", "sm_90"))))
    for index, title in enumerate(BODIES):
        for power in (20, 24):
            elements = (1 << power) * (4 if "stride" in title else 1) - 77
            packed = struct.pack("QQii", 1 << 40, 1 << 41, elements, WIDTH)
            launch = Launch((1 << power - 8, 1, 1), (256, 1, 1), packed, frozenset([0, 8]))
            times = []
            for _ in range(ROUNDS):
                kernel, started = module.kernel(f"k{index}"), time.process_time()
                uses = kernel.footprint(launch)
                times.append(1000 * (time.process_time() - started))
            outcome = "bounded" if any(use.doubt for use in uses) else "exact"
            print(f"{title:22} 2^{power} threads {min(times):7.1f} ms  {outcome}")


if __name__ == "__main__":
    if sys.argv[1:]:
        report_roles(Path(sys.argv[1]))
    report_footprints()
