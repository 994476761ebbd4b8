from pycuda.compiler import SourceModule

TEMPLATE = """
#define N %(n)d
__global__ void diffuse(float *next, const float *u) {
    int x = threadIdx.x, y = blockIdx.x, i = y * N + x;
    if (x > 0 && x < N - 1 && y > 0 && y < N - 1)
        next[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - N] + u[i + N]);
}
__global__ void add_heat(float *u, float amount) { u[N * N / 2 + threadIdx.x] += amount; }
"""


def build(n):
    module = SourceModule(TEMPLATE % {"n": n})
    diffuse, add_heat = module.get_function("diffuse"), module.get_function("add_heat")
    diffuse.prepare("PP")
    add_heat.prepare("Pf")
    return diffuse, add_heat
