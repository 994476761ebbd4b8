"""A templated kernel writes managed memory through a functor passed by value. An event is recorded but not waited for."""
# kind: read-after-write

# fmt: off
import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
from pycuda.compiler import SourceModule
from rig import result, stall

module = SourceModule("""
struct Ramp {
    int *out;
    long long start;
    __device__ void operator()(int i) const { out[i] = start + i; }
};
template <typename Body> __global__ void each(Body body) { body(blockIdx.x * blockDim.x + threadIdx.x); }
template __global__ void each<Ramp>(Ramp);
""", no_extern_c=True)
each = module.get_function("_Z4eachI4RampEvT_")

values = cuda.managed_zeros(256, np.int32, mem_flags=cuda.mem_attach_flags.GLOBAL)
ramp = np.array([(values.ctypes.data, 10)], [("out", np.uintp), ("start", np.int64)])[0]
ended = cuda.Event()
stall(None)
each(ramp, block=(256, 1, 1))  # first
ended.record()
ended.synchronize()  # clean only
seen = values.tolist()  # second
result(seen == list(range(10, 266)))
