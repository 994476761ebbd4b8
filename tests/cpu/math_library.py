"""Calls every function of CUDA's math library that gives one number, on any driver."""

import numpy as np

UNARY = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
    erfcinv erfcx erfinv exp exp10 exp2 expm1 floor ilogb j0 j1 lgamma llround log log10 log1p log2
    logb nearbyint normcdf normcdfinv rcbrt round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0
    y1
""".split()
BINARY = "atan2 copysign fdim fmax fmod hypot nextafter pow remainder rhypot".split()
NAMES = UNARY + BINARY
COUNT = 1024


def inputs(dtype):
    edges = [0, -0.0, 1, -1, 0.5, 2, 1e-40, 1e-20, 1e9, -1e30, np.inf, -np.inf, np.nan]
    random = np.random.RandomState(0)
    values = random.standard_normal((2, COUNT)) * random.choice([0.3, 3, 30], (2, COUNT))
    values[:, : len(edges) ** 2] = np.reshape(np.meshgrid(edges, edges), (2, -1))
    return values.astype(dtype)


def run(driver, compiler, dtype):
    """Return each function's results, by its name."""
    c_type, suffix = ("float", "f") if dtype == np.float32 else ("double", "")
    calls = [f"{name}{suffix}({'x' if name in UNARY else 'x, y'})" for name in NAMES]
    source = f"""
    __global__ void k({c_type} *out, const {c_type} *in) {{
        int i = blockIdx.x * 64 + threadIdx.x;
        {c_type} x = in[i], y = in[i + {COUNT}];
        {" ".join(f"out[i + {index * COUNT}] = {call};" for index, call in enumerate(calls))}
    }}"""
    results = np.zeros((len(calls), COUNT), dtype)
    kernel = compiler.SourceModule(source).get_function("k")
    kernel(driver.Out(results), driver.In(inputs(dtype)), block=(64, 1, 1), grid=(COUNT // 64, 1))
    return dict(zip(NAMES, results, strict=True))
