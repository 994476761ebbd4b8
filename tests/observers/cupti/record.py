"""Records the driver calls that PyTorch and CuPy make, for test_recorded.py. It needs a GPU.

    python tests/observers/cupti/record.py > tests/observers/cupti/recorded.json

Each scenario is given a buffer and a non-blocking stream of PyCUDA's. In the record, an address in
that buffer is ["buffer", OFFSET], any other in CUDA's memory is ["library", OFFSET], and the
stream's handle is "stream". What a parameter points to is a dictionary. The rest is as it was.
"""

import ctypes
import json
from ctypes import c_uint64, c_void_p

import cupy
import pycuda.autoprimaryctx  # noqa: F401
import pycuda.driver as cuda
import torch

from safecopy._observers.cupti.driver_calls import CALLS, Kind, split_name
from safecopy._observers.cupti.subscription import load_cupti
from tests.observers.cupti.fake_cupti import CallbackData

SIZE, MEMORY_TYPE = 64 * 64 * 4, 2
buffer, stream = cuda.mem_alloc(SIZE), cuda.Stream(1)
memory = cupy.cuda.UnownedMemory(int(buffer), SIZE, buffer)
array = cupy.ndarray((64, 64), "f4", cupy.cuda.MemoryPointer(memory, 0))
tensor, weights = torch.as_tensor(array, device="cuda"), torch.ones(64, 64, device="cuda")
in_torch, in_cupy = (
    torch.cuda.ExternalStream(stream.handle),
    cupy.cuda.ExternalStream(stream.handle),
)


def in_stream(context, function):
    with context:
        function()


SCENARIOS = {
    "torch: sum": lambda: tensor.sum().item(),
    "torch: matrix product": lambda: (weights @ tensor).cpu(),
    "torch: concatenation": lambda: torch.cat([weights, tensor]),
    "torch: copy": lambda: weights.copy_(tensor),
    "torch: other tensors": lambda: (weights @ weights).relu().sum().item(),
    "torch: wait_stream, then sum": lambda: (
        torch.cuda.current_stream().wait_stream(in_torch),
        tensor.sum().item(),
    ),
    "torch: sum in the stream": lambda: in_stream(torch.cuda.stream(in_torch), tensor.sum),
    "torch: synchronize": torch.cuda.synchronize,
    "cupy: ufunc": lambda: cupy.sin(array),
    "cupy: fft": lambda: cupy.fft.rfft(array),
    "cupy: get in the stream": lambda: in_stream(in_cupy, array.get),
    "cupy: event": lambda: in_cupy.record().synchronize(),
}

driver, cupti, calls, library_addresses = ctypes.PyDLL("libcuda.so.1"), load_cupti(), [], {}


def portable(word):
    if 0 <= word - int(buffer) < SIZE:
        return ["buffer", word - int(buffer)]
    if not driver.cuPointerGetAttribute(ctypes.byref(c_uint64()), MEMORY_TYPE, c_uint64(word)):
        return ["library", 512 * library_addresses.setdefault(word, len(library_addresses))]
    return "stream" if word == stream.handle else word


def words_at(address, size):
    return list(memoryview(ctypes.string_at(address, size) + bytes(-size % 8)).cast("Q"))


def parameter_sizes(function):
    for query in driver.cuFuncGetParamInfo, driver.cuKernelGetParamInfo:
        sizes, offset, size = [], c_uint64(), c_uint64()
        outputs = ctypes.byref(offset), ctypes.byref(size)
        while not query(c_void_p(function), c_uint64(len(sizes)), *outputs):
            sizes.append(size.value)
        if sizes:
            break
    return sizes


@ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, ctypes.c_uint, ctypes.POINTER(CallbackData))
def callback(user_data, domain, identity, pointer):
    data = pointer[0]
    call = CALLS.get(split_name(data.name.decode())[0])
    if not (call and data.is_exit) or call.kind is Kind.PROBE:
        return
    words = words_at(data.arguments, 8 * len(call.parameters)) if call.parameters else []
    named, arguments = dict(zip(call.parameters, words, strict=True)), []
    entry = {"name": data.name.decode(), "status": data.status[0], "arguments": arguments}
    if call.kind is Kind.LAUNCH:
        sizes = parameter_sizes(named["function"])
        entry["kernel"] = {"name": data.kernel_name.decode(), "sizes": sizes}
    for parameter, word in zip(call.parameters, words, strict=True):
        size = {"config": 40, "new_handle": 8, "copy_2d": 128, "copy_3d": 200}.get(parameter)
        if parameter == "parameters" and word:
            pointers = words_at(word, 8 * len(sizes))
            word = {"to": [pointee(*each) for each in zip(pointers, sizes, strict=True)]}
        elif parameter == "extra" and word:
            extra = dict(zip(words_at(word, 32)[::2], words_at(word, 32)[1::2], strict=True))
            [length] = words_at(extra[2], 8)
            word = {"to": [1, pointee(extra[1], length), 2, {"to": [length]}, 0]}
        else:
            word = pointee(word, size) if size else 0 if parameter == "-" else portable(word)
        arguments.append(word)
    calls.append(entry)


def pointee(address, size):
    return {"to": [portable(each) for each in words_at(address, size)]}


for scenario in SCENARIOS.values():  # the first call loads kernels, and allocates
    scenario()
subscriber, recorded = c_void_p(), {}
assert cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None) == 0
assert cupti.cuptiEnableDomain(1, subscriber, 1) == 0
for name, scenario in SCENARIOS.items():
    calls.clear()
    scenario()
    recorded[name] = calls[:]
cupti.cuptiUnsubscribe(subscriber)
versions = {"torch": torch.__version__, "cupy": cupy.__version__, "cuda": cuda.get_driver_version()}
lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in recorded.items()]
print(f'{{"versions": {json.dumps(versions)},\n' + ",\n".join(lines) + "}")
