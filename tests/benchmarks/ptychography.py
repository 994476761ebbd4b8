"""A ptychography reconstruction in plain PyCUDA, with one race: python ptychography.py

It has three modules, of 48, 6 and 6 kernels, and PyCUDA's own elementwise kernels and reductions.
Its uploads, kernels and downloads have a stream each. In the last pass, a download does not wait
for the kernel that writes its source. Under safecopy, it prints where the time went, as JSON.
"""

import json
import time

import numpy as np

SIDE, FRAMES, OBJECT = 64, 16, 256
PIXELS = SIDE * SIDE

HEADER = """
#include <pycuda-complex.hpp>
#include <cuda_fp16.h>
#include <cuda/std/limits>
using pycuda::complex;
#define EACH(i, n) \\
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)
#define KERNEL extern "C" __global__ void
template <class T> __device__ int placed(const int *at, int i, int side, int width) {
    int frame = i / (side * side), y = i / side % side, x = i % side;
    return (at[2 * frame] + y) * width + at[2 * frame + 1] + x;
}
template <class T> __device__ T block_sum(T value) {
    __shared__ T sums[256];
    sums[threadIdx.x] = value;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    return sums[0];
}
"""
# Each is compiled for float and for double, as T. C is complex<T>.
UPDATES = {
    "exit_wave(C *wave, C *object, C *probe, int *at, int side, int width, int n)": """
        EACH(i, n) wave[i] = object[placed<T>(at, i, side, width)] * probe[i % (side * side)];""",
    "transform_rows(C *out, C *in, T sign, int side, int n)": """
        EACH(i, n) {
            C sum = 0;
            for (int k = 0; k < side; k++)
                sum += in[i - i % side + k] * exp(C(0, sign * k * (i % side) / side));
            out[i] = sum;
        }""",
    "transpose(C *out, C *in, int side, int n)": """
        EACH(i, n) out[i - i % (side * side) + i % side * side + i / side % side] = in[i];""",
    "project(C *wave, T *measured, T floor, int n)": """
        EACH(i, n) wave[i] *= sqrt(measured[i]) / (abs(wave[i]) + floor);""",
    "error(T *total, C *wave, T *measured, int n)": """
        T sum = 0;
        EACH(i, n) sum += pow(abs(wave[i]) - sqrt(measured[i]), T(2));
        sum = block_sum(sum);
        if (threadIdx.x == 0) atomicAdd(total, sum);""",
    "update_object(C *object, C *wave, C *probe, int *at, int side, int width, int n)": """
        EACH(i, n) {
            C change = conj(probe[i % (side * side)]) * wave[i];
            T *pixel = (T *)(object + placed<T>(at, i, side, width));
            atomicAdd(pixel, change.real());
            atomicAdd(pixel + 1, change.imag());
        }""",
    "update_probe(C *probe, C *wave, C *object, int *at, int side, int width, int n)": """
        EACH(i, side * side) for (int j = i; j < n; j += side * side)
            probe[i] += conj(object[placed<T>(at, j, side, width)]) * wave[j];""",
    "blur(C *out, C *in, T sigma, int side, int n)": """
        EACH(i, n) {
            C sum = 0;
            for (int k = -4; k <= 4; k++)
                sum += in[min(max(i + k, 0), n - 1)] * exp(-k * k / sigma);
            out[i] = sum;
        }""",
}
FILTERS = {
    f"{function}_{mix}": f"EACH(i, n) out[i] {operator} {function}(in[i]) * weight;"
    for function in ("log", "exp", "sqrt", "conj")
    for mix, operator in [("set", "="), ("add", "+="), ("times", "*="), ("over", "/=")]
}
UPDATES |= {f"{name}(C *out, C *in, T weight, int n)": body for name, body in FILTERS.items()}


def source_of(signatures):
    text = HEADER
    for real in "float", "double":
        text += f"#define T {real}\n#define C complex<{real}>\n"
        text += "".join(f"KERNEL {real}_{each} {{{UPDATES[each]}\n}}\n" for each in signatures)
        text += "#undef T\n#undef C\n"
    return text


def main():
    import pycuda.autoinit  # noqa: F401
    import pycuda.driver as cuda
    from pycuda import gpuarray
    from pycuda.compiler import SourceModule

    start, names = time.perf_counter(), list(UPDATES)
    engine, fourier, scoring = (
        SourceModule(source_of(each), no_extern_c=True) for each in (names, names[1:4], names[3:6])
    )
    compiled = time.perf_counter()
    up, compute, down = cuda.Stream(), cuda.Stream(), cuda.Stream()
    n, side, width = np.int32(FRAMES * PIXELS), np.int32(SIDE), np.int32(OBJECT)
    image, probe = (gpuarray.to_gpu(np.ones(k, np.complex64)) for k in (OBJECT**2, PIXELS))
    wave, scratch = (gpuarray.zeros(int(n), np.complex64) for _ in range(2))
    at = gpuarray.to_gpu(np.arange(2 * FRAMES, dtype=np.int32))
    measured, total = gpuarray.zeros(int(n), np.float32), gpuarray.zeros(1, np.float32)
    frames = cuda.pagelocked_zeros(int(n), np.float32)
    preview = cuda.pagelocked_empty(int(n), np.complex64)

    def launch(module, name, *arguments):
        kernel = module.get_function(f"float_{name}")
        kernel(*arguments, n, grid=(64, 1), block=(256, 1, 1), stream=compute)

    for is_last in False, False, True:
        measured.set_async(frames, up)
        launch(engine, "exit_wave", wave, image, probe, at, side, width)
        for _ in "xy":
            launch(fourier, "transform_rows", scratch, wave, np.float32(-2 * np.pi), side)
            launch(fourier, "transpose", wave, scratch, side)
        compute.wait_for_event(cuda.Event().record(up))
        launch(scoring, "error", total, wave, measured)
        launch(engine, "project", wave, measured, np.float32(1e-7))
        launch(engine, "update_object", image, wave, probe, at, side, width)
        launch(engine, "update_probe", probe, wave, image, at, side, width)
        for name in FILTERS:
            launch(engine, name, scratch, wave, np.float32(0.5))
        launch(engine, "blur", scratch, wave, np.float32(2), side)
        if is_last:
            break
        down.wait_for_event(cuda.Event().record(compute))
        scratch.get_async(down, preview)
        probe /= np.float32(1 + np.nan_to_num(gpuarray.max(abs(probe)).get()))
        gpuarray.sum(measured * 2 + 1).get()

    racing = time.perf_counter()
    try:
        scratch.get_async(down, preview)
        report = ""
    except Exception as error:
        report = str(error)
    end = time.perf_counter()
    times = {"compiling": compiled - start, "running": racing - compiled, "report": end - racing}
    print(json.dumps({**times, "is_reported": "float_blur" in report}), flush=True)
    cuda.Context.synchronize()


if __name__ == "__main__":
    main()
