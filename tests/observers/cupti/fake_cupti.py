"""Stands in for CUPTI and for another library's view of the driver, on top of the simulator.

A call goes to safecopy's real C callback, with its arguments laid out as CUPTI lays them out.
"""

import ctypes
import threading
from ctypes import POINTER, c_int, c_uint, c_uint64, c_void_p
from functools import partial
from itertools import count

from safecopy._observers.cupti.driver_calls import CALLS
from safecopy._session.state import get_backend
from tests.support import in_threads

NAMES = [name.encode() for each in CALLS for name in (each, f"{each}_ptsz")]
PER_THREAD, INVALID_VALUE, HAS_A_SUBSCRIBER = 2, 1, 39
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)
_handles = count(1 << 20, 64)


def as_library(cls):
    """Make the methods look like PyTorch's, so that reports name the lines that call them."""
    for each in vars(cls).values():
        if hasattr(each, "__code__"):
            each.__code__ = each.__code__.replace(co_filename="/site-packages/torch/library.py")
    return cls


class CallbackData(ctypes.Structure):
    _fields_ = (
        ("is_exit", c_int),
        ("name", ctypes.c_char_p),
        ("arguments", c_void_p),
        ("status", POINTER(c_int)),
        ("kernel_name", ctypes.c_char_p),
    )


@as_library
class FakeCupti:
    """Serves as both of the libraries that a `Listener` takes."""

    def __init__(self):
        self.callback, self.enabled = None, set()
        self.streams = {}  # the flags of those that the simulator does not have, by handle
        self.capturing, self.kernels, self.arrays, self.host_functions = set(), {}, {}, []
        self.during = None  # called between the two callbacks of the next call
        self.status = 0  # of the next call
        self.kept = {}
        queries, word = get_backend().queries, c_uint64

        def query(answer, kind=word):
            def store(handle, output):
                output[0] = answer(handle)
                return 0

            return ctypes.CFUNCTYPE(c_int, word, POINTER(kind))(store)

        def flags(stream):
            if stream in self.streams or stream == PER_THREAD:
                return self.streams.get(stream, 0)
            return not queries.stream_is_blocking(stream)

        def memory_type(output, attribute, address):
            c_uint.from_address(output).value = kind = queries.memory_type(address) or 0
            return not kind

        def parameter(kernel, index, offset, size):
            _, sizes = self.kernels[kernel]
            if index >= len(sizes):
                return INVALID_VALUE
            size[0] = sizes[index]
            return 0

        def describe_array(output, array):
            ctypes.memmove(output, self.arrays[array], len(self.arrays[array]))
            return 0

        def launch_host_function(stream, function, argument):
            self.host_functions.append((HostFunction(function), argument))
            return 0

        self.cuCtxGetId = query(lambda context: context or queries.context_id())
        self.cuStreamGetCtx = query(lambda stream: queries.context_id())
        self.cuStreamGetId = query(lambda s: threading.get_ident() if s == PER_THREAD else s)
        self.cuStreamGetFlags = query(flags, c_uint)
        self.cuStreamIsCapturing = query(lambda stream: stream in self.capturing, c_int)
        outputs = POINTER(word), POINTER(word)
        self.cuFuncGetParamInfo = ctypes.CFUNCTYPE(c_int, word, word, *outputs)(parameter)
        self.cuArray3DGetDescriptor_v2 = ctypes.CFUNCTYPE(c_int, word, word)(describe_array)
        self.cuPointerGetAttribute = ctypes.CFUNCTYPE(c_int, word, c_int, word)(memory_type)
        self.cuLaunchHostFunc = ctypes.CFUNCTYPE(c_int, word, word, word)(launch_host_function)

    # CUPTI

    def cuptiSubscribe(self, subscriber, callback, user_data):
        if self.callback:
            return HAS_A_SUBSCRIBER
        # Like a library's own call, this one releases the GIL.
        address = ctypes.cast(callback, c_void_p).value
        self.callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint, c_void_p)(address)
        return 0

    def cuptiUnsubscribe(self, subscriber):
        self.callback, self.enabled = None, set()

    def cuptiGetCallbackName(self, domain, identity, name):
        name._obj.value = NAMES[identity - 1] if identity <= len(NAMES) else None

    def cuptiEnableCallback(self, is_enabled, subscriber, domain, identity):
        self.enabled.add(identity)

    # The driver

    def cuCtxGetApiVersion(self, *_):
        self.call("cuCtxGetApiVersion")

    def new_kernel(self, name, sizes):
        self.kernels[handle := next(_handles)] = name.encode(), sizes
        return handle

    def call(self, name, *arguments):
        """Make a call whose arguments are ctypes values. Nothing runs, but outputs are filled."""
        packed = b""
        for each in arguments:
            packed += bytes(-len(packed) % ctypes.sizeof(each)) + bytes(each)
        words = memoryview(packed + bytes(-len(packed) % 8)).cast("Q")
        buffer, status = ctypes.create_string_buffer(packed), c_int(self.status)
        kernel = next((self.kernels[each][0] for each in words[:2] if each in self.kernels), None)
        data = CallbackData(0, None, ctypes.addressof(buffer), ctypes.pointer(status), kernel)
        identity = NAMES.index(name.encode()) + 1 if name.encode() in NAMES else 0
        during, self.during, self.status = self.during, None, 0
        for data.is_exit in (0, 1):
            if identity in self.enabled:
                self.callback(None, 1, identity, ctypes.addressof(data))
            if not data.is_exit:
                self._run(name, words)
                during and during()
        return status.value

    def _run(self, name, words):
        backend, created = get_backend(), next(_handles)
        if name == "cuMemAlloc_v2":
            memory = backend.unhooked["mem_alloc"](words[1])
            self.kept[created := int(memory)] = memory
        elif name == "cuMemHostAlloc":
            memory = backend.unhooked["pagelocked_empty"](words[1], "u1")
            self.kept[created := memory.ctypes.data] = memory
        elif name in ("cuMemFree_v2", "cuMemFreeHost"):
            self.kept.pop(words[0], None)
        elif name == "cuStreamCreate":
            self.streams[created] = words[1]
        elif name == "cuArray3DCreate_v2":
            self.arrays[created] = ctypes.string_at(words[1], 36)
        elif name == "cuStreamBeginCapture_v2":
            self.capturing.add(words[0])
        elif name == "cuStreamEndCapture":
            self.capturing.discard(words[0])
        elif name == "cuLaunchHostFunc":
            self.host_functions.append((HostFunction(words[1]), words[2]))
        elif name.endswith("Synchronize"):
            while self.host_functions:
                function, argument = self.host_functions.pop(0)
                in_threads(partial(function, argument))  # as the driver does
        if "Create" in name or "Alloc" in name:
            c_uint64.from_address(words[0]).value = created
